"""Rendering, geometry and image processing."""

from .layers import relu, unit
from .program import F32, Kind, program


@program(Kind.STENCIL, "f32 ~24 ~1080 ~1920", aim_us=180)
def blur(o, x):
    taps = (1.0, 4.0, 6.0, 4.0, 1.0)
    p, (h, w) = o.pad(x, [(0, 0), (2, 2), (2, 2)]), x.shape[1:]
    rows = sum(c * p[:, i : i + h] for i, c in enumerate(taps))
    return sum(c * rows[:, :, i : i + w] for i, c in enumerate(taps)) / 256.0


@program(Kind.STENCIL, "f32 ~21 ~721 ~1283", "f32 ~21 ~721 ~1283", gradients=1)
def sobel(o, x):
    p = o.pad(x, [(0, 0), (1, 1), (1, 1)], "edge")
    across, down = p[:, :, 2:] - p[:, :, :-2], p[:, 2:] - p[:, :-2]
    gx = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    gy = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    return o.sqrt(gx * gx + gy * gy + 1e-3)


@program(Kind.WINDOWS, "f32 ~14 3 ~750 ~1001")
def closing(o, x):
    """Dilation, and then erosion."""
    return -o.max_pool(-o.max_pool(x, 5, 1, 2), 5, 1, 2)


@program(Kind.GATHER, "f32 ~1024 ~1024 16", "f32 ~3000000", "f32 ~3000000", aim_us=250)
def bilinear(o, image, y, x):
    y, x = o.sigmoid(y) * (image.shape[0] - 1.001), o.sigmoid(x) * (image.shape[1] - 1.001)
    i, j = o.cast(o.floor(y), "int32"), o.cast(o.floor(x), "int32")
    a, b = (y - i)[:, None], (x - j)[:, None]
    top = (1 - b) * image[i, j] + b * image[i, j + 1]
    return (1 - a) * top + a * ((1 - b) * image[i + 1, j] + b * image[i + 1, j + 1])


@program(Kind.GATHER, "f32 ~2700001 3", "i32 ~2700001 4 <67", "f32 ~2700001 4 +", "f32 67 3 4")
def skinning(o, vertices, joints, weights, bones):
    blended = o.sum(weights[:, :, None, None] * bones[joints], 1)
    return o.sum(blended[:, :, :3] * vertices[:, None], -1) + blended[:, :, 3]


@program(Kind.TINY, "f32 ~3000000 3 3", "f32 ~3000000 3 3", aim_us=130)
def tiny_products(o, a, b):
    return a @ b @ a


@program(Kind.TINY, "f32 ~2300000 4", "f32 ~2300000 3 +", "f32 ~2300000 3 3", gradients=2)
def splat_covariance(o, quaternions, scales):
    q = unit(o, quaternions)
    w, x, y, z = q[:, 0], q[:, 1], q[:, 2], q[:, 3]
    entries = [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)]
    entries += [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)]
    entries += [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)]
    m = o.stack(entries, -1).reshape(-1, 3, 3) * scales[:, None]
    return m @ m.mT


@program(Kind.MIXING, "f32 ~1500001 9 3", "f32 ~1500001 3", "f32 ~1500001 3", gradients=1)
def spherical_harmonics(o, coefficients, directions):
    d = unit(o, directions)
    x, y, z = d[:, 0], d[:, 1], d[:, 2]
    basis = [-0.4886 * y, 0.4886 * z, -0.4886 * x, 1.0925 * x * y, -1.0925 * y * z]
    basis += [0.3154 * (3 * z * z - 1), -1.0925 * x * z, 0.5463 * (x * x - y * y)]
    varying = o.einsum("nk,nkc->nc", o.stack(basis, -1), coefficients[:, 1:])
    return o.sigmoid(0.2821 * coefficients[:, 0] + varying)


@program(Kind.SLICES, "f32 ~110000 96 4", "f32 ~110000 96 +", "f32 ~110000 3", gradients=1)
def volume_render(o, raw, steps):
    colour, depth = o.sigmoid(raw[..., :3]), 0.1 * relu(o, raw[..., 3]) * steps
    weights = (1 - o.exp(-depth)) * o.exp(depth - o.cumsum(depth, 1))
    return o.sum(weights[..., None] * colour, 1)


@program(Kind.ARITHMETIC, *["f32 ~2160 ~2561 3"] * 3, "u8 ~2160 ~2561 4 <256")
def ggx_shading(o, normal, view, light, material):
    def cosine(a, b):
        return o.clip(o.sum(a * b, -1, True), 1e-3, 1.0)

    n, v, to_light = unit(o, normal), unit(o, view), unit(o, light)
    half, texel = unit(o, v + to_light), o.cast(material, F32) / 255.0
    albedo, alpha = texel[..., :3] ** 2.2, (0.3 + 0.7 * texel[..., 3:]) ** 2
    nl, nv = cosine(n, to_light), cosine(n, v)
    d = alpha**2 / (3.14159 * (cosine(n, half) ** 2 * (alpha**2 - 1) + 1) ** 2)
    fresnel = 0.04 + 0.96 * (1 - cosine(v, half)) ** 5
    g = 0.25 / ((nl * (1 - alpha / 2) + alpha / 2) * (nv * (1 - alpha / 2) + alpha / 2))
    radiance = ((1 - fresnel) * albedo / 3.14159 + d * fresnel * g) * nl
    return (radiance / (1 + radiance)) ** (1 / 2.2)
