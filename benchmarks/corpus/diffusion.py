"""Diffusion models and their samplers."""

from .layers import normal_cdf, silu, standardised
from .program import BF16, F32, Kind, program

ADAPTER_SHAPES = ["~640 16", "16 ~640", "~1280 64", "64 ~5120", "~1280", "~2560 320"] * 14


@program(Kind.ROWS, "bf16 ~42 ~1024 1152", "f32 ~42 2304", "bf16 ~42 ~1024 1152", gradients=2)
def adaptive_norm(o, x, modulation):
    shift, scale = modulation[:, None, :1152], modulation[:, None, 1152:]
    return o.cast(standardised(o, o.cast(x, F32), -1) * (1 + scale) + shift, BF16)


@program(Kind.ROWS, "f32 ~430 16 ~52 ~76", "f32 ~430 16 ~52 ~76")
def rescaled_guidance(o, conditional, unconditional):
    def deviation(x):
        return o.sqrt(o.mean((x - o.mean(x, (1, 2, 3), True)) ** 2, (1, 2, 3), True))

    guided = unconditional + 7.5 * (conditional - unconditional)
    return 0.7 * guided * deviation(conditional) / deviation(guided) + 0.3 * guided


@program(Kind.COLUMNS, "bf16 ~22 ~96 ~96 320", "f32 320", "f32 320")
def group_norm_nhwc(o, x, w, b):
    groups = o.cast(x, F32).reshape(x.shape[0], -1, 32, 10)
    return o.cast(silu(o, standardised(o, groups, (1, 3)).reshape(x.shape) * w + b), BF16)


@program(Kind.LAYOUT, "bf16 ~280 ~52 ~38 64", "f32 ~280 16 ~104:2 ~76:2")
def unpatchify_step(o, tokens, latents):
    """An Euler step, from a velocity that comes as 2 × 2 patches."""
    n, h, w, _ = tokens.shape
    velocity = o.permute(tokens.reshape(n, h, w, 2, 2, 16), (0, 5, 1, 3, 2, 4))
    return latents - 0.04 * o.cast(velocity.reshape(latents.shape), F32)


@program(
    Kind.PIECES,
    "bf16 ~14 640 ~38 ~38",
    "bf16 ~14 320 ~76:2 ~76:2",
    "bf16 ~14 960 ~76:2 ~76:2",
    gradients=2,
)
def upsample_and_skip(o, x, skip):
    return o.cat([o.repeat(o.repeat(x, 2, 2), 2, 3), skip * 0.7071], 1)


@program(Kind.UPDATE, "f32 ~6 ~16 ~600:100 ~900:160", "f32 ~6 ~16 96 96", "f32 96 96 +")
def blend_tile(o, canvas, tile, weight):
    return o.add_(
        canvas, (slice(None), slice(None), slice(72, 168), slice(217, 313)), tile * weight
    )


@program(
    Kind.ARITHMETIC, *["f32 ~1700 3 64 64"] * 2, "f32 ~1700 3 64 64 +", "f32 ~1700", gradients=2
)
def pixel_likelihood(o, mean, log_scale, x):
    """The discretised Gaussian of a diffusion model's last step."""
    inverse, centred = o.exp(-0.2 * o.tanh(log_scale)), x - o.tanh(mean)
    mass = normal_cdf(o, inverse * (centred + 1 / 32)) - normal_cdf(o, inverse * (centred - 1 / 32))
    return -o.mean(o.log(o.clip(mass, 1e-12, None)), (1, 2, 3))


@program(Kind.MANY, *(f"{dtype} {shape}" for shape in ADAPTER_SHAPES for dtype in ("f32", "bf16")))
def ema_many(o, *args):
    pairs = zip(args[0::2], args[1::2], strict=True)
    return tuple(0.999 * average + 0.001 * o.cast(p, F32) for average, p in pairs)
