"""Language models, between their matrix products."""

from .layers import silu, standardised
from .program import BF16, F32, Kind, program


@program(
    Kind.ROWS,
    "bf16 ~24000 2560",
    "f32 2560",
    "f32 2560",
    "bf16 ~24000 2560",
    gradients=3,
    aim_us=210,
)
def layer_norm(o, x, w, b):
    return o.cast(standardised(o, o.cast(x, F32), -1) * w + b, BF16)


@program(Kind.ROWS, "bf16 ~1500 ~50257", "i64 ~1500 1 <~50257", "f32 ~1500", gradients=1)
def smoothed_loss(o, logits, targets):
    logp = o.log_softmax(o.cast(logits, F32), -1)
    return -0.9 * o.along(logp, targets, 1)[:, 0] - 0.1 * o.mean(logp, -1)


@program(Kind.SLICES, "bf16 ~6000 ~22016:2", "bf16 ~6000 ~11008", gradients=1, aim_us=290)
def swiglu(o, x):
    n = x.shape[1] // 2
    return silu(o, x[:, :n]) * x[:, n:]


@program(
    Kind.SLICES,
    "bf16 ~6 ~2100 ~28 128",
    "bf16 ~2100 128",
    "bf16 ~2100 128",
    "bf16 ~6 ~2100 ~28 128",
    gradients=1,
)
def rotate_half(o, q, cos, sin):
    rotated = o.cat([-q[..., 64:], q[..., :64]], -1)
    return q * cos[:, None] + rotated * sin[:, None]


@program(Kind.INTERLEAVING, "bf16 ~10 ~3001 ~24 80", "f32 ~3001 40")
def rotary_pairs(o, q, angles):
    x, cos, sin = o.cast(q, F32), o.cos(angles)[:, None], o.sin(angles)[:, None]
    even, odd = x[..., 0::2], x[..., 1::2]
    pairs = o.stack([even * cos - odd * sin, even * sin + odd * cos], -1)
    return o.cast(pairs.reshape(q.shape), BF16)


@program(Kind.INTERLEAVING, "i32 ~57344 256 <2000000000", "f32 ~57344 16 1", aim_us=115)
def int4_unpack(o, packed, scale):
    nibbles = o.stack([(packed >> s) & 15 for s in range(0, 32, 4)], -1)
    return o.cast((o.cast(nibbles.reshape(packed.shape[0], -1, 128), F32) - 8.0) * scale, BF16)


@program(Kind.UPDATE, "bf16 ~24 ~8 ~3000:100 128", "bf16 ~24 ~8 1 128", aim_us=8)
def cache_write(o, cache, new):
    return o.put_(cache, (slice(None), slice(None), slice(77, 78)), new)


@program(Kind.UPDATE, "bf16 ~36 ~2500 8 128", "i64 ~36 <~2500", "bf16 ~36 8 128")
def ragged_cache_write(o, cache, lengths, new):
    return o.put_(cache, (o.arange(cache.shape[0]), lengths), new)


@program(
    Kind.MIXING,
    "bf16 ~6000 4 2560",
    "f32 ~6000 4 4",
    "f32 ~6000 4",
    "bf16 ~6000 2560",
    "bf16 ~6000 4 2560",
    gradients=4,
    aim_us=280,
)
def stream_mix(o, x, mix, post, y):
    mixed = o.einsum("tij,tjc->tic", o.cast(mix, BF16), x)
    return o.cast(o.cast(mixed, F32) + post[:, :, None] * o.cast(y, F32)[:, None], BF16)


@program(Kind.MIXING, "bf16 ~7000 6 2048", "f32 ~7000 6", "bf16 ~7000 2048", gradients=2)
def combine_experts(o, outputs, logits):
    return o.einsum("tk,tkc->tc", o.cast(o.softmax(logits, -1), BF16), outputs)


@program(Kind.TWO_AXES, "bf16 ~12288:32 ~7168:32", aim_us=170)
def fp8_both_ways(o, x):
    def quantised(blocks, axis):
        scale = o.max(o.abs(blocks), axis, True) / 448.0
        scaled = o.clip(blocks / scale, -448.0, 448.0)
        return o.cast(scaled, "float8_e4m3fn").reshape(x.shape), scale

    h, (m, n) = o.cast(x, F32), x.shape
    return (*quantised(h.reshape(m, -1, 32), 2), *quantised(h.reshape(-1, 32, n), 1))


@program(Kind.POOLING, "bf16 ~7 ~3000 ~1792", "f32 4 ~1792", "bf16 ~7 ~3000 ~1792", gradients=2)
def causal_conv(o, x, w):
    """Mamba's short convolution over time."""
    length, past = x.shape[1], o.pad(o.cast(x, F32), [(0, 0), (3, 0), (0, 0)])
    return o.cast(silu(o, sum(past[:, i : i + length] * w[i] for i in range(4))), BF16)


@program(Kind.MATVEC, "bf16 ~9500 ~5120", "bf16 ~9500 ~5120", "bf16 ~5120")
def gated_decode(o, gate, up, x):
    return silu(o, gate @ x) * (up @ x)
