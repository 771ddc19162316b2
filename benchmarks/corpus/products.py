"""Programs around large matrix products, which `everyday.py --products` times."""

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


def sized(f, name, *specs, gradients=0):
    name = f"{f.__name__}{'_grad' * bool(gradients)}_{name}"
    return Program(name, Kind.PRODUCT, f, specs, gradients, None)


def layer(m, k, n):
    """Its programs, for `m` tokens of `k` features and `n` hidden ones."""
    x, w, y, name = f"bf16 ~{m} {k}", f"bf16 {k} {n}", f"bf16 ~{m} {n}", f"{m}x{k}x{n}"
    return [
        sized(linear_gelu, name, x, w, f"f32 {n}"),
        sized(mlp, name, x, w, f"f32 {n}", f"bf16 {n} {k}", x, gradients=4),
        sized(gated, name, x, w, w),
        sized(residual, name, x, f"bf16 {n} {k}", f"bf16 {n}", y),
    ]


PRODUCTS = {
    each.name: each
    for each in (
        sized(matmul, "4k", "bf16 ~4096 4096", "bf16 4096 4096"),
        sized(nearest, "262144x128x4096", "bf16 ~262144 128", "bf16 4096 128"),
        sized(nearest, "100003x200x3001", "bf16 ~100003 200", "bf16 3001 200"),
        *layer(16384, 768, 3072),
        *layer(8192, 2048, 5632),
        *layer(5003, 1000, 2600),
    )
}
