"""The first set of programs written without sight of the compiler or of the other programs."""

import math

from .program import BF16, F32, Kind, program


@program(Kind.LAYOUT, "i16 ~4 ~3024:2 ~4032:2 <16384", "f32 4 +")
def pack_bayer_raw(o, raw, gains):
    """A 14-bit sensor mosaic as four white-balanced channels, the input of a raw denoiser."""
    n, h, w = raw.shape
    x = o.permute(raw.reshape(n, h // 2, 2, w // 2, 2), (0, 1, 3, 2, 4))
    x = o.cast(x.reshape(n, h // 2, w // 2, 4), F32)
    return o.clip((x - 512.0) / (16383.0 - 512.0) * (1.0 + gains), 0.0, 1.0)


@program(Kind.PIECES, "f32 ~786000 3", "f32 ~786000 3")
def nerf_fourier_features(o, points, directions):
    """NeRF's encoding of sample positions in ten octaves and of view directions in four."""
    unit = directions * o.rsqrt(o.sum(directions * directions, -1, True) + 1e-6)
    pieces = []
    for x, octaves in ((points, 10), (unit, 4)):
        pieces.append(x)
        for k in range(octaves):
            pieces += [o.sin(x * 2.0**k), o.cos(x * 2.0**k)]
    return o.cat(pieces, -1)


@program(
    Kind.INTERLEAVING,
    "u8 ~30 ~540 2 ~960 2 <256",
    "u8 ~30 ~540 ~960 <256",
    "u8 ~30 ~540 ~960 <256",
)
def planar_video_to_yuyv(o, luma, u, v):
    """Planar 4:2:0 video repacked as the 4:2:2 bytes that a capture card takes."""
    n, h, w = u.shape
    y = luma.reshape(n, 2 * h, 2 * w)
    u, v = o.repeat(u, 2, 1), o.repeat(v, 2, 1)
    return o.stack([y[:, :, 0::2], u, y[:, :, 1::2], v], -1).reshape(n, 2 * h, 4 * w)


@program(
    Kind.SLICES, "bf16 ~12800 2600", "bf16 ~12800 650", "f32 2600", "bf16 ~12800 1300", gradients=3
)
def lstm_cell(o, gates, cell, bias):
    """The pointwise part of an LSTM step, giving the hidden and cell states side by side."""
    d = cell.shape[1]
    z = o.cast(gates, F32) + bias
    i, f, g, out = (z[:, k * d : (k + 1) * d] for k in range(4))
    c = o.sigmoid(f + 1.0) * o.cast(cell, F32) + o.sigmoid(i) * o.tanh(g)
    return o.cast(o.cat([o.sigmoid(out) * o.tanh(c), c], 1), BF16)


@program(Kind.UPDATE, "f32 ~6500000 7", "i64 ~120000 <~6500000 distinct", "f32 ~120000 6", "f32 3")
def respawn_particles(o, particles, dead, noise, emitter):
    """A particle system gives its dead slots a new position, velocity and lifetime."""
    position = emitter + 0.05 * noise[:, :3]
    velocity = 2.5 * noise[:, 3:]
    life = 4.0 * o.rsqrt(1.0 + o.sum(velocity * velocity, 1, True))
    return o.put_(particles, dead, o.cat([position, velocity, life], 1))


@program(Kind.STENCIL, *["f32 ~2400 ~3600"] * 3, "f32 ~2400 ~3600 +", "f32 ~2400 1")
def shallow_water_step(o, eta, u, v, depth, coriolis):
    """A forward-backward step of rotating shallow water on a periodic staggered grid."""
    dt, g = 0.02, 9.81
    h = 10.0 * depth + 0.1 * eta
    flux_x = u * 0.5 * (h + o.roll(h, -1, 1))
    flux_y = v * 0.5 * (h + o.roll(h, -1, 0))
    eta = eta - dt * (flux_x - o.roll(flux_x, 1, 1) + flux_y - o.roll(flux_y, 1, 0))
    v_pair = v + o.roll(v, -1, 1)
    u = u + dt * (0.25 * coriolis * (v_pair + o.roll(v_pair, 1, 0)))
    u = u - dt * g * (o.roll(eta, -1, 1) - eta)
    u_pair = u + o.roll(u, -1, 0)
    v = v - dt * (0.25 * coriolis * (u_pair + o.roll(u_pair, 1, 1)))
    return eta, u, v - dt * g * (o.roll(eta, -1, 0) - eta)


@program(Kind.WINDOWS, *["f32 ~24 3 ~376:4 ~620:4 +"] * 2, "f32 ~24 ~376:4 ~620:4", gradients=1)
def photometric_ssim_loss(o, warped, target):
    """Monodepth's reprojection error: SSIM over 3x3 windows and a robust difference."""
    widths = [(0, 0), (0, 0), (1, 1), (1, 1)]
    x, y = o.pad(warped, widths, "reflect"), o.pad(target, widths, "reflect")
    mx, my = o.avg_pool(x, 3, 1, 0), o.avg_pool(y, 3, 1, 0)
    vx = o.avg_pool(x * x, 3, 1, 0) - mx * mx
    vy = o.avg_pool(y * y, 3, 1, 0) - my * my
    cov = o.avg_pool(x * y, 3, 1, 0) - mx * my
    top = (2.0 * mx * my + 1e-4) * (2.0 * cov + 9e-4)
    ssim = top / ((mx * mx + my * my + 1e-4) * (vx + vy + 9e-4))
    distance = o.sqrt((warped - target) ** 2 + 1e-4)
    return o.mean(0.425 * (1.0 - ssim) + 0.15 * distance, 1)


@program(Kind.POOLING, "bf16 ~112 96 56 56", "f32 96 1 1", "bf16 ~112 96 56 56", gradients=2)
def poolformer_token_mixer(o, x, layer_scale):
    """PoolFormer's residual branch: the local average less the token, with a layer scale."""
    x = o.cast(x, F32)
    return o.cast(x + layer_scale * (o.avg_pool(x, 3, 1, 1) - x), BF16)


@program(Kind.TINY, "f32 ~3300000 4", "f32 ~3300000 3", "f32 ~3300000 3", "f32 ~3300000 3 +")
def rigid_body_spin(o, q, omega, torque, inertia):
    """Euler's equations and the quaternion update of a physics engine's bodies."""

    def cross(a, b):
        pairs = ((1, 2), (2, 0), (0, 1))
        return o.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in pairs], 1)

    dt = 1 / 60
    omega = omega + dt * (torque - cross(omega, inertia * omega)) / inertia
    w, v = q[:, :1], q[:, 1:]
    rate = o.cat([-o.sum(omega * v, 1, True), w * omega + cross(omega, v)], 1)
    q = q + 0.5 * dt * rate
    return q * o.rsqrt(o.sum(q * q, 1, True)), omega


@program(Kind.MIXING, "bf16 13 ~5990 768", "f32 13", "bf16 ~5990 768", gradients=2)
def weighted_layer_sum(o, hidden, logits):
    """A learnt softmax mixture of a speech encoder's layers, as SUPERB's probes use."""
    weights = o.softmax(logits, 0)
    return o.cast(o.sum(weights[:, None, None] * o.cast(hidden, F32), 0), BF16)


@program(Kind.MATVEC, "f32 ~184000 387", "f32 387", "i32 ~184000 <2")
def logistic_regression_objective(o, features, w, labels):
    """The loss and hand-written gradient that L-BFGS asks of a ridge logistic regression."""
    y = o.cast(labels, F32)
    z = features @ (0.05 * w)
    loss = o.mean(o.log(1.0 + o.exp(z)) - y * z) + 5e-5 * o.sum(w * w)
    return loss, 0.05 * ((o.sigmoid(z) - y) @ features) / y.shape[0] + 1e-4 * w


@program(Kind.ROWS, "bf16 ~1700 30522", "bf16 ~1700 30522", "f32 ~1700", gradients=1)
def distillation_divergence(o, student, teacher):
    """DistilBERT's divergence between softened teacher and student predictions."""
    log_q = o.log_softmax(o.cast(student, F32) / 2.0, -1)
    log_p = o.log_softmax(o.cast(teacher, F32) / 2.0, -1)
    return 4.0 * o.sum(o.exp(log_p) * (log_p - log_q), -1)


@program(Kind.COLUMNS, "f32 ~97000:8 743 +")
def feature_moments(o, x):
    """A data profiler's mean, deviation, skewness and kurtosis of each logged feature."""
    x = o.log(x)
    mean = o.mean(x, 0)
    d = x - mean
    variance = o.mean(d * d, 0)
    z = d * o.rsqrt(variance)
    return mean, o.sqrt(variance), o.mean(z**3, 0), o.mean(z**4, 0)


@program(
    Kind.STRIDED, "f32 ~8 21 ~513 ~513", "i64 ~8 ~513 ~513 <21", "f32 ~8 ~513 ~513", gradients=1
)
def segmentation_focal_loss(o, logits, labels):
    """The focal loss of each pixel over Pascal VOC's classes, channels first."""
    log_p = o.along(o.log_softmax(logits, 1), labels[:, None], 1)[:, 0]
    return -0.25 * (1.0 - o.exp(log_p)) ** 2 * log_p


@program(Kind.TWO_AXES, "f32 ~7400 65 65")
def sinkhorn_patch_matching(o, scores):
    """Three Sinkhorn iterations on the point scores of each pair of patches in registration."""
    p = o.exp(scores - o.max(scores, (1, 2), True))
    for _ in range(3):
        p = p / o.sum(p, 2, True)
        p = p / o.sum(p, 1, True)
    return p


@program(Kind.GATHER, "f32 ~5 ~1080 ~1920 3 +", "f32 33 33 33 3 +")
def colour_cube_lookup(o, image, cube):
    """Colour grading through a 3D lookup table with trilinear interpolation."""
    n = cube.shape[0]
    table = cube.reshape(n**3, 3)
    position = o.clip(image - 0.1, 0.0, 1.0) * (n - 1)
    corner = o.clip(o.floor(position), 0.0, n - 2.0)
    t, i = position - corner, o.cast(corner, "int64")
    base = (i[..., 0] * n + i[..., 1]) * n + i[..., 2]

    def lerp(a, b, axis):
        return a + (b - a) * t[..., axis : axis + 1]

    def line(offset):
        return lerp(table[base + offset], table[base + offset + 1], 2)

    return lerp(lerp(line(0), line(n), 1), lerp(line(n * n), line(n * n + n), 1), 0)


@program(Kind.ARITHMETIC, "f32 13 ~721 ~1440", "f32 13 ~721 ~1440 +", "f32 13 1 1 +")
def saturation_adjustment(o, anomaly, humidity, level):
    """A weather model condenses excess vapour by Newton steps, and diagnoses theta-e."""
    t, q, p = 275.0 + 8.0 * anomaly, 0.012 * humidity, 45000.0 + 50000.0 * level
    heating = 2.501e6 / 1004.0
    liquid = 0.0 * q
    for _ in range(3):
        warmed = t + heating * liquid
        e = 611.2 * o.exp(17.67 * (warmed - 273.15) / (warmed - 29.65))
        saturated = 0.622 * e / (p - 0.378 * e)
        slope = saturated * 17.67 * 243.5 / (warmed - 29.65) ** 2
        liquid = o.clip(liquid + (q - liquid - saturated) / (1.0 + heating * slope), 0.0, 0.05)
    t, q = t + heating * liquid, q - liquid
    return t, q, liquid, t * (1e5 / p) ** 0.2854 * o.exp(heating * q / t)


_VIT_BLOCK = ("~1152 384", "1152", "~384 384", "384", "~1536 384", "1536", "~384 1536", "384")


@program(Kind.MANY, *[f"f32 {shape}" for shape in _VIT_BLOCK * 6] * 3)
def nesterov_momentum_many(o, *arrays):
    """SGD with Nesterov momentum and weight decay on six blocks of a small vision transformer."""
    n = len(arrays) // 3
    results = []
    for w, g, velocity in zip(arrays[:n], arrays[n : 2 * n], arrays[2 * n :], strict=True):
        if len(w.shape) > 1:
            g = g + 5e-4 * w
        velocity = 0.9 * velocity + g
        results += [w - 0.1 * (g + 0.9 * velocity), velocity]
    return tuple(results)


@program(Kind.ROWS, *["bf16 ~9400 2304"] * 2, *["f32 2304"] * 2, "bf16 ~9400 2304", gradients=4)
def sandwich_rms_norm(o, branch, residual, post, pre):
    """Gemma 2 between sublayers: normalise the branch, add the residual, normalise again."""

    def norm(x, w):
        return x * o.rsqrt(o.mean(x * x, -1, True) + 1e-6) * (1.0 + w)

    return o.cast(norm(o.cast(residual, F32) + norm(o.cast(branch, F32), post), pre), BF16)


@program(Kind.GATHER, "bf16 ~50265 768", "bf16 514 768", "i64 ~170 384 <~50265")
def roberta_input_embeddings(o, words, positions, tokens):
    """Word embeddings plus those of positions, which count only the tokens that are not padding."""
    real = o.cast(tokens != 1, "int64")
    index = o.cumsum(real, 1) * real + 1
    scale = math.sqrt(words.shape[1])
    return o.cast(scale * o.cast(words[tokens], F32) + o.cast(positions[index], F32), BF16)
