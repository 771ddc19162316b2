"""The second set of programs written without sight of the compiler or of the other programs."""

import math

from .program import BF16, F32, Kind, program


@program(Kind.LAYOUT, "bf16 ~10 8 3 ~448:28 ~588:28")
def video_tubelet_tokens(o, video):
    """Qwen2-VL's 2x14x14 video patches, ordered so that each 2x2 group of them is adjacent."""
    n, t, c, h, w = video.shape
    x = video.reshape(n * t // 2, 2, c, h // 28, 2, 14, w // 28, 2, 14)
    return o.permute(x, (0, 3, 6, 4, 7, 2, 1, 5, 8)).reshape(n, -1, c * 2 * 14 * 14)


@program(Kind.PIECES, "bf16 ~22 8 232 28 28", "bf16 ~22 8 232 28 28", gradients=1)
def temporal_channel_shift(o, x):
    """The temporal shift module: an eighth of the channels move a frame on, an eighth back."""
    fold = x.shape[2] // 8
    rest = [(0, 0)] * 3
    early = o.pad(x[:, 1:, :fold], [(0, 0), (0, 1), *rest])
    late = o.pad(x[:, :-1, fold : 2 * fold], [(0, 0), (1, 0), *rest])
    return o.cat([early, late, x[:, :, 2 * fold :]], 2)


@program(Kind.INTERLEAVING, *["bf16 ~900 30 384"] * 4, "bf16 ~900 90 384", gradients=4)
def decision_transformer_sequence(o, returns, states, actions, times):
    """Return, state and action embeddings, each with its time added, woven into one sequence."""
    n, t, d = states.shape
    return o.stack([returns + times, states + times, actions + times], 2).reshape(n, 3 * t, d)


@program(Kind.SLICES, *["f32 ~320 12 60 60"] * 3, gradients=2)
def glow_affine_coupling(o, x, net):
    """Glow's coupling layer: half the channels are shifted and scaled by the network's output."""
    half = x.shape[1] // 2
    shift, scale = net[:, 0::2], o.sigmoid(net[:, 1::2] + 2.0)
    return o.cat([x[:, :half], (x[:, half:] + shift) * scale], 1)


@program(Kind.UPDATE, "f32 ~401 ~401 341", "f32 24 +")
def absorbing_sponge_layer(o, pressure, damping):
    """A seismic solver damps the wavefield in the deepest cells, so that nothing reflects."""
    key = (slice(None), slice(None), slice(pressure.shape[2] - damping.shape[0], None))
    return o.put_(pressure, key, pressure[key] * o.exp(-damping * damping))


@program(Kind.STENCIL, *["f32 ~230 ~210 ~190"] * 6, "f32 ~230 ~210 ~190 +")
def maxwell_yee_step(o, ex, ey, ez, hx, hy, hz, permittivity):
    """A leapfrog step of the finite-difference time-domain method in a periodic cell."""

    def ahead(f, axis):
        return o.roll(f, -1, axis) - f

    def behind(f, axis):
        return f - o.roll(f, 1, axis)

    hx = hx - 0.5 * (ahead(ez, 1) - ahead(ey, 2))
    hy = hy - 0.5 * (ahead(ex, 2) - ahead(ez, 0))
    hz = hz - 0.5 * (ahead(ey, 0) - ahead(ex, 1))
    c = 0.5 / (1.0 + permittivity)
    ex = ex + c * (behind(hz, 1) - behind(hy, 2))
    ey = ey + c * (behind(hx, 2) - behind(hz, 0))
    ez = ez + c * (behind(hy, 0) - behind(hx, 1))
    return ex, ey, ez, hx, hy, hz


@program(Kind.WINDOWS, "f32 ~70 ~480:4 ~848:4 +")
def bilateral_depth_filter(o, depth):
    """KinectFusion's edge-preserving 5x5 smoothing of depth frames."""
    _, h, w = depth.shape
    padded = o.pad(depth, [(0, 0), (2, 2), (2, 2)], "edge")
    total = weights = 0.0
    for i in range(5):
        for j in range(5):
            tap = padded[:, i : i + h, j : j + w]
            weight = o.exp(-((i - 2) ** 2 + (j - 2) ** 2) / 4.5 - 8.0 * (tap - depth) ** 2)
            total, weights = total + weight * tap, weights + weight
    return total / weights


@program(Kind.POOLING, "f32 ~44 48 112 112", "f32 ~44 1 56 56 +", "f32 ~44 48 56 56", gradients=2)
def masked_generalised_mean_pool(o, x, mask):
    """Power-mean downsampling of softplus activations in 3x3 windows, under a soft mask."""
    active = o.log(1.0 + o.exp(x))
    return mask * (o.avg_pool(active**3, 3, 2, 1) + 1e-6) ** (1 / 3)


@program(Kind.TINY, "f32 ~1900000 3 4", "f32 ~1900000 3", "f32 4 +", "f32 ~1900000 2", gradients=2)
def bundle_reprojection(o, poses, points, lens):
    """Bundle adjustment's pinhole projection with radial distortion, for each observation."""
    p = o.sum(poses[:, :, :3] * points[:, None, :], 2) + poses[:, :, 3]
    xy = p[:, :2] / (60.0 + p[:, 2:])
    r2 = o.sum(xy * xy, 1, True)
    return 800.0 * lens[:2] * xy * (1.0 + r2 * (lens[2] + r2 * lens[3]))


@program(Kind.MIXING, "f32 ~98000 5 5 5", "f32 5 5", "f32 ~98000 3 5 5 5 +")
def spectral_element_laplacian(o, u, d, metric):
    """The local stiffness operator of fourth-order hexahedral elements, as in Nek5000."""
    r = metric[:, 0] * o.einsum("il,eljk->eijk", d, u)
    s = metric[:, 1] * o.einsum("jl,eilk->eijk", d, u)
    t = metric[:, 2] * o.einsum("kl,eijl->eijk", d, u)
    out = o.einsum("li,eljk->eijk", d, r) + o.einsum("lj,eilk->eijk", d, s)
    return out + o.einsum("lk,eijl->eijk", d, t)


@program(Kind.MATVEC, "bf16 ~37900 3584", "bf16 3584", "f32 3584")
def softcapped_decode_logits(o, embedding, hidden, gain):
    """One decoded token's final norm and capped logits over a shard of the vocabulary."""
    h = o.cast(hidden, F32)
    h = o.cast(0.1 * h * o.rsqrt(o.mean(h * h) + 1e-6) * (1.0 + gain), BF16)
    return 30.0 * o.tanh(o.cast(embedding @ h, F32) / 30.0)


@program(Kind.ROWS, "f32 ~520 44100", "f32 ~520 44100", "f32 ~520", gradients=1)
def scale_invariant_sdr(o, correction, target):
    """Source separation's loss, in decibels, for an estimate that is near its target."""
    estimate = target + 0.5 * correction
    estimate = estimate - o.mean(estimate, 1, True)
    target = target - o.mean(target, 1, True)
    projected = target * o.sum(estimate * target, 1, True) / o.sum(target * target, 1, True)
    ratio = o.sum(projected**2, 1) / (o.sum((estimate - projected) ** 2, 1) + 1e-8)
    return -10.0 / math.log(10.0) * o.log(ratio)


@program(Kind.COLUMNS, "f32 516 ~65160")
def detrended_climate_anomalies(o, series):
    """Each grid cell's linear trend over 43 years of months, and its standardised residuals."""
    months = series.shape[0]
    t = (o.cast(o.arange(months), F32)[:, None] - (months - 1) / 2) / 120.0
    centred = series - o.mean(series, 0, True)
    trend = o.sum(t * centred, 0) / o.sum(t * t)
    residual = centred - t * trend
    return trend, residual * o.rsqrt(o.sum(residual * residual, 0) / (months - 2))


@program(Kind.STRIDED, "bf16 ~40 48 ~136 ~240", "f32 ~40 ~136 ~240", gradients=1)
def soft_argmin_disparity(o, cost):
    """A stereo network's expected disparity under the softmax of its cost volume."""
    levels = o.cast(o.arange(cost.shape[1]), F32)[:, None, None]
    return 4.0 * o.sum(o.softmax(-o.cast(cost, F32), 1) * levels, 1)


@program(
    Kind.TWO_AXES, "bf16 ~140 14 14 1280", *["f32 1280"] * 2, "bf16 ~140 14 14 1280", gradients=3
)
def global_response_norm(o, x, gamma, beta):
    """ConvNeXt V2 scales each channel by its spatial norm over the mean of those norms."""
    x = o.cast(x, F32)
    norms = o.sqrt(o.sum(x * x, (1, 2), True))
    return o.cast(gamma * x * norms / (o.mean(norms, 3, True) + 1e-6) + beta + x, BF16)


@program(Kind.GATHER, "f32 ~864000 3", "i32 ~864000 54 <~864000")
def neighbour_list_forces(o, positions, neighbours):
    """Soft-core Lennard-Jones forces and energies from a neighbour list in a periodic box."""
    d = positions[:, None, :] - positions[neighbours]
    d = d - 5.0 * o.floor(d / 5.0 + 0.5)
    r2 = o.sum(d * d, 2)
    inverse = 1.0 / (0.5 + r2**3)
    inside = o.cast(r2 < 6.25, F32)
    strength = inside * 24.0 * r2 * r2 * inverse * inverse * (2.0 * inverse - 1.0)
    return o.sum(strength[:, :, None] * d, 1), o.sum(inside * 2.0 * inverse * (inverse - 1.0), 1)


@program(Kind.ARITHMETIC, "f32 ~52000 5 +", "f32 730", "f32 ~52000 730", gradients=1)
def keplerian_radial_velocity(o, orbits, times):
    """An exoplanet sampler's velocity curves, with Kepler's equation solved by Newton's method."""
    rate, e, phase, omega, amplitude = (orbits[:, k : k + 1] for k in range(5))
    e, omega = 0.5 * e, 2.0 * math.pi * omega
    mean = 2.0 * math.pi * (rate * times + phase)
    anomaly = mean + e * o.sin(mean)
    for _ in range(3):
        anomaly = anomaly - (anomaly - e * o.sin(anomaly) - mean) / (1.0 - e * o.cos(anomaly))
    radius = 1.0 - e * o.cos(anomaly)
    cos_true = (o.cos(anomaly) - e) / radius
    sin_true = o.sqrt(1.0 - e * e) * o.sin(anomaly) / radius
    return amplitude * ((cos_true + e) * o.cos(omega) - sin_true * o.sin(omega))


_SMALL_LM_LAYER = ("~576 576", "~192 576", "~192 576", "~576 576", "~3072 576", "~576 1536", "576")


@program(Kind.MANY, *[f"bf16 {shape}" for shape in _SMALL_LM_LAYER * 7] * 3)
def merge_task_vectors(o, *arrays):
    """Two fine-tunings merged into their base: changes are averaged, or the larger one wins."""
    n = len(arrays) // 3
    merged = []
    for k in range(n):
        base, first, second = (o.cast(x, F32) for x in arrays[k::n])
        a, b = first - base, second - base
        change = o.where(a * b > 0.0, 0.5 * (a + b), o.where(o.abs(a) >= o.abs(b), a, b))
        merged.append(o.cast(base + 0.7 * change, BF16))
    return tuple(merged)


@program(Kind.STENCIL, *["f32 ~9 ~1030 ~1300"] * 4)
def total_variation_primal_dual(o, u, px, py, noisy):
    """One Chambolle-Pock iteration of total-variation denoising."""
    px = px + 0.35 * o.pad(u[:, :, 1:] - u[:, :, :-1], [(0, 0), (0, 0), (0, 1)])
    py = py + 0.35 * o.pad(u[:, 1:] - u[:, :-1], [(0, 0), (0, 1), (0, 0)])
    length = o.sqrt(px * px + py * py)
    shrink = o.where(length > 1.0, length, 1.0)
    px, py = px / shrink, py / shrink
    wide = o.pad(px[:, :, :-1], [(0, 0), (0, 0), (1, 1)])
    tall = o.pad(py[:, :-1], [(0, 0), (1, 1), (0, 0)])
    divergence = wide[:, :, 1:] - wide[:, :, :-1] + tall[:, 1:] - tall[:, :-1]
    return (u + 0.35 * divergence + 2.8 * noisy) / 3.8, px, py


@program(Kind.ARITHMETIC, "bf16 ~12 192 ~22050", "f32 192 1", "f32 192 1")
def snake_beta_activation(o, x, log_alpha, log_beta):
    """BigVGAN's periodic activation, with a learnt frequency and magnitude for each channel."""
    x = o.cast(x, F32)
    return o.cast(x + o.sin(x * o.exp(log_alpha)) ** 2 / (o.exp(log_beta) + 1e-9), BF16)
