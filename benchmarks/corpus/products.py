"""Programs around large matrix products and pairwise sums, which `everyday.py --products` times."""

import dataclasses
import functools

from .program import BF16, F32, Kind, Program


def gelu(o, h):
    return 0.5 * h * (1 + o.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))


def matmul(o, a, b):
    return a @ b


def linear_gelu(o, x, w, bias):
    return o.cast(gelu(o, o.cast(x @ w, F32) * 0.03 + bias), BF16)


def mlp(o, x, up, bias, down):
    return x + linear_gelu(o, x, up, bias) @ down


def gated(o, x, gate, up):
    h = o.cast(x @ gate, F32) * 0.02
    return o.cast(h * o.sigmoid(h) * o.cast(x @ up, F32), BF16)


def residual(o, x, w, bias, skip):
    return x @ o.permute(w, (1, 0)) + bias + skip


def nearest(o, x, centres):
    c = o.cast(centres, F32)
    return o.min(o.sum(c * c, 1) - 2.0 * o.cast(x @ o.permute(centres, (1, 0)), F32), 1)


def linear_xent(o, x, w, targets):
    """A language model's head."""
    return o.cast(o.cross_entropy((x * 0.03) @ o.permute(w, (1, 0)), targets), F32)


def normed_gemv(o, x, scale, gate, up, down):
    h = o.cast(x, F32)
    h = o.cast(h * o.rsqrt(o.mean(h * h, -1, True) + 1e-5) * scale, BF16)
    return x + gated(o, h, gate, up) @ down


def int8_linear(o, x, w, scale):
    return x @ o.permute(o.cast((o.cast(w, F32) - 128) * scale, BF16), (1, 0))


def int4_linear(o, x, words, scale):
    """Each word holds eight weights, and each 128 of those have a scale."""
    parts = o.stack([(words >> 4 * i) & 15 for i in range(8)], -1).reshape((*scale.shape, 128))
    w = o.cast((o.cast(parts, F32) - 8) * scale[..., None], BF16)
    return x @ o.permute(w.reshape((words.shape[0], -1)), (1, 0))


def grouped(o, x, w, ends):
    return o.grouped(x, w, ends)


def scaled_rows(o, a, a_scale, b, b_scale):
    return o.scaled(a, a_scale, o.permute(b, (1, 0)), b_scale)


def scaled_blocks(o, a, a_scale, b, b_scale):
    """All but `a` are transposed in memory, as PyTorch needs."""
    return o.scaled(a, *(o.permute(x, (1, 0)) for x in (a_scale, b, b_scale)))


def distances(o, x, y):
    return o.sum((x[:, None] - y[None]) ** 2, -1)


def gaussian_sum(o, x, y, features):
    return o.exp(-distances(o, x, y)) @ features


def n_body(o, x, mass):
    d = x[None] - x[:, None]
    return o.sum(d * (mass * o.rsqrt(o.sum(d * d, -1) + 0.01) ** 3)[:, :, None], 1)


def transport(o, x, y):
    """Ten rounds of Sinkhorn's iteration in the log domain."""
    g = y[:, 0] * 0.0
    for _ in range(10):
        f = -0.1 * o.logsumexp((g[None] - distances(o, x, y)) / 0.1, 1)
        g = -0.1 * o.logsumexp((f[:, None] - distances(o, x, y)) / 0.1, 0)
    return f, g


def conv_stem(o, x, w):
    return o.clip(o.conv2d(x, w, 2, 3), 0.0, None)


def convolution(name, size, channels, filters, taps, stride=1, gradients=2, clips=False, batch=128):
    """With the channels last in memory."""

    def f(o, x, w):
        y = o.conv2d(o.permute(x, (0, 3, 1, 2)), o.permute(w, (0, 3, 1, 2)), stride, taps // 2)
        return o.permute(o.clip(y, 0.0, None) if clips else y, (0, 2, 3, 1))

    side = -(-size // stride)
    specs = f"bf16 ~{batch} {size} {size} {channels}", f"bf16 {filters} {taps} {taps} {channels}"
    seed = [f"bf16 ~{batch} {side} {side} {filters}"] * bool(gradients)
    return Program(name, Kind.PRODUCT, f, (*specs, *seed), gradients, None)


def resnet_50():
    """Each distinct convolution but the first, with both gradients."""
    found = {(56, 64, 64, 1, 1), (56, 64, 256, 1, 1)}
    for size, width in ((56, 64), (28, 128), (14, 256), (7, 512)):
        found |= {
            (size, width, width, 3, 1),
            (size, width, 4 * width, 1, 1),
            (size, 4 * width, width, 1, 1),
        }
        if size < 56:
            found |= {
                (2 * size, 2 * width, width, 1, 1),
                (2 * size, width, width, 3, 2),
                (2 * size, 2 * width, 4 * width, 1, 2),
            }
    return [convolution("resnet_{}_{}_{}_{}x_by{}".format(*each), *each) for each in sorted(found)]


def stem_of_resnet(o, w, x):
    """Only its weight has a gradient."""
    y = o.conv2d(o.permute(x, (0, 3, 1, 2)), o.permute(w, (0, 3, 1, 2)), 2, 3)
    return o.permute(y, (0, 2, 3, 1))


def sized(f, name, *specs, gradients=0, sitting_out=()):
    name = f"{f.__name__}{'_grad' * bool(gradients)}_{name}"
    return Program(name, Kind.PRODUCT, f, specs, gradients, None, sitting_out)


def layer(m, k, n):
    """Its programs, for `m` tokens of `k` features and `n` hidden ones."""
    x, w, y, name = f"bf16 ~{m} {k}", f"bf16 {k} {n}", f"bf16 ~{m} {n}", f"{m}x{k}x{n}"
    return [
        sized(linear_gelu, name, x, w, f"f32 {n}"),
        sized(mlp, name, x, w, f"f32 {n}", f"bf16 {n} {k}", x, gradients=4),
        sized(gated, name, x, w, w),
        sized(residual, name, x, f"bf16 {n} {k}", f"bf16 {n}", y),
    ]


def decoding(rows, k, n):
    x, w = f"bf16 {rows} {k}", f"bf16 {k} ~{n}"
    return sized(normed_gemv, f"{rows}x{k}x{n}", x, f"f32 {k}", w, w, f"bf16 ~{n} {k}")


def quantised(rows, k, n):
    x, name = f"bf16 {rows} {k}", f"{rows}x{k}x{n}"
    return [
        sized(int8_linear, name, x, f"u8 ~{n} {k} <256", f"f32 ~{n} 1 +"),
        sized(int4_linear, name, x, f"i32 ~{n} {k // 8} <{2**31 - 1}", f"f32 ~{n} {k // 128} +"),
    ]


def experts(count, m, k, n):
    """JAX's ragged_dot takes several times as long, and tens of gigabytes."""
    specs = f"bf16 ~{m} {k}", f"bf16 {count} {k} {n}", f"i32 {count} <~{m} ends"
    program = functools.partial(
        sized, grouped, f"{count}x{m}x{k}x{n}", *specs, sitting_out=("JAX",)
    )
    return [program(), program(f"bf16 ~{m} {n}", gradients=2)]


def fp8(m, k, n):
    a, b, name = f"e4m3 ~{m} {k}", f"e4m3 {n} {k}", f"{m}x{k}x{n}"
    return [
        sized(scaled_rows, name, a, f"f32 ~{m} 1 +", b, f"f32 1 {n} +"),
        sized(scaled_blocks, name, a, f"f32 {k // 128} ~{m} +", b, f"f32 {n // 128} {k // 128} +"),
    ]


PRODUCTS = {
    each.name: each
    for each in (
        sized(matmul, "4k", "bf16 ~4096 4096", "bf16 4096 4096"),
        sized(nearest, "262144x128x4096", "bf16 ~262144 128", "bf16 4096 128"),
        sized(nearest, "100003x200x3001", "bf16 ~100003 200", "bf16 3001 200"),
        sized(gaussian_sum, "32768", "f32 ~32768 3", "f32 32768 3", "f32 32768 4"),
        sized(n_body, "16384", "f32 ~16384 3", "f32 ~16384 +"),
        dataclasses.replace(
            sized(transport, "16384", "f32 ~16384 3", "f32 16384 3"),
            sitting_out=("torch.compile", "JAX"),  # too slow to compile
        ),
        Program(
            "linear_xent_grad",
            Kind.PRODUCT,
            linear_xent,
            ("bf16 ~16384 768", "bf16 50304 768", "i64 ~16384 <50304", "f32"),
            2,
            None,
        ),
        *layer(16384, 768, 3072),
        *layer(8192, 2048, 5632),
        *layer(5003, 1000, 2600),
        *layer(5003, 1001, 2601),
        decoding(1, 2048, 8192),
        decoding(1, 3000, 11000),
        decoding(8, 2048, 8192),
        *quantised(1, 4096, 11008),
        *quantised(16, 4096, 11008),
        *experts(8, 16384, 2048, 5632),
        *experts(64, 32768, 2048, 1408),
        *fp8(4096, 4096, 4096),
        *fp8(8192, 2048, 5632),
        convolution("conv_56", 56, 64, 64, 3, gradients=0, clips=True),
        convolution("conv_14_grad", 14, 256, 256, 3, clips=True),
        convolution("conv_37", 37, 96, 160, 3, gradients=0, clips=True, batch=101),
        convolution("conv_19_grad", 19, 200, 328, 3, clips=True, batch=51),
        Program(
            "conv_stem", Kind.PRODUCT, conv_stem, ("bf16 ~128 3 224 224", "bf16 64 3 7 7"), 0, None
        ),
        Program(
            "resnet_stem",
            Kind.PRODUCT,
            stem_of_resnet,
            ("bf16 64 7 7 3", "bf16 ~128 224 224 3", "bf16 ~128 112 112 64"),
            1,
            None,
        ),
        *resnet_50(),
    )
}
