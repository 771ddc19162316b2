"""The third set of programs written without sight of the compiler."""

import math

from .program import BF16, F32, Kind, program


@program(Kind.LAYOUT, "bf16 ~22 255 76 76", "f32 3 1 1 1 +", "f32 ~22 17328 85", gradients=1)
def detection_head_to_rows(o, head, temperature):
    """A YOLO head's channels regrouped as one row of probabilities for each anchor and cell."""
    n, c, h, w = head.shape
    x = o.permute(head.reshape(n, 3, c // 3, h, w), (0, 1, 3, 4, 2))
    return o.sigmoid(o.cast(x, F32) * temperature).reshape(n, 3 * h * w, c // 3)


@program(
    Kind.PIECES,
    "f32 ~330000 13",
    "f32 ~330000 23",
    "f32 ~330000 23",
    "f32 ~330000 12",
    "f32 ~330000 23",
    "f32 ~330000 17",
    "f32 23",
)
def locomotion_observation(o, root, angles, speeds, contacts, actions, heights, rest):
    """The scaled and clipped observation vector of a batched legged-robot simulator."""
    x, y, z, w = (root[:, k] for k in range(3, 7))
    gravity = [2.0 * (w * y - x * z), -2.0 * (w * x + y * z), 2.0 * (x * x + y * y) - 1.0]
    pieces = [
        root[:, 2:3],
        2.0 * root[:, 7:10],
        0.25 * root[:, 10:],
        o.stack(gravity, 1),
        angles - rest,
        0.05 * speeds,
        o.cast(contacts > 1.0, F32),
        actions,
        5.0 * o.clip(root[:, 2:3] - 0.5 - heights, -1.0, 1.0),
    ]
    return o.clip(o.cat(pieces, 1), -18.0, 18.0)


@program(Kind.INTERLEAVING, "f32 ~150000 127", "f32 ~150000 126", "f32 126 +")
def brownian_bridge_refinement(o, path, noise, dt):
    """Multilevel Monte Carlo halves the steps of its paths by sampling their midpoints."""
    n, steps = noise.shape
    middle = 0.5 * (path[:, :-1] + path[:, 1:] + o.sqrt(dt) * noise)
    return o.cat([path[:, :1], o.stack([middle, path[:, 1:]], 2).reshape(n, 2 * steps)], 1)


@program(Kind.SLICES, "f32 ~290000 120", "f32 ~290000 2", "f32 ~290000", gradients=1)
def mixture_density_likelihood(o, head, pen):
    """Sketch-RNN's loss for a pen offset under twenty correlated Gaussians."""
    logits, mx, my, log_sx, log_sy, raw = (head[:, 20 * k : 20 * (k + 1)] for k in range(6))
    log_sx, log_sy, rho = 0.3 * log_sx, 0.3 * log_sy, 0.9 * o.tanh(raw)
    dx, dy = (pen[:, :1] - mx) * o.exp(-log_sx), (pen[:, 1:] - my) * o.exp(-log_sy)
    spare = 1.0 - rho * rho
    exponent = -(dx * dx + dy * dy - 2.0 * rho * dx * dy) / (2.0 * spare) - log_sx - log_sy
    density = o.exp(exponent) * o.rsqrt(spare) / (2.0 * math.pi)
    return -o.log(o.sum(o.softmax(logits, 1) * density, 1) + 1e-6)


@program(
    Kind.UPDATE, "bf16 ~26000 3584", "i64 ~2916 <~26000 distinct", "bf16 ~2916 3584", "f32 3584"
)
def splice_image_features(o, tokens, slots, features, gain):
    """A vision-language model writes normalised image features over its placeholder tokens."""
    x = o.cast(features, F32)
    return o.put_(tokens, slots, o.cast(x * o.rsqrt(o.mean(x * x, 1, True) + 1e-6) * gain, BF16))


@program(
    Kind.STENCIL,
    *["f32 ~16 ~467:4 ~1361:4"] * 2,
    "f32 ~467:4 ~1361:4 +",
    "f32 ~16 ~467:4 ~1361:4",
    gradients=3,
)
def acoustic_wave_two_steps(o, now, before, velocity):
    """Two fourth-order steps of many shots, differentiated for full-waveform inversion."""
    _, h, w = now.shape
    courant = (0.15 + 0.3 * velocity) ** 2
    for _ in range(2):
        p = o.pad(now, [(0, 0), (2, 2), (2, 2)])
        laplacian = -5.0 * now
        for k, c in ((0, -1 / 12), (1, 4 / 3), (3, 4 / 3), (4, -1 / 12)):
            laplacian = laplacian + c * (p[:, k : k + h, 2 : 2 + w] + p[:, 2 : 2 + h, k : k + w])
        now, before = 2.0 * now - before + courant * laplacian, now
    return now


@program(Kind.WINDOWS, *["f32 ~36 1 ~375:4 ~1242:4 +"] * 2)
def lucas_kanade_flow(o, first, second):
    """Dense optical flow by damped least squares in 5x5 windows."""
    p = o.pad(first, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
    ix = 0.5 * (p[:, :, 1:-1, 2:] - p[:, :, 1:-1, :-2])
    iy = 0.5 * (p[:, :, 2:, 1:-1] - p[:, :, :-2, 1:-1])
    it = second - first
    products = (ix * ix, ix * iy, iy * iy, ix * it, iy * it)
    xx, xy, yy, xt, yt = (o.avg_pool(x, 5, 1, 2) for x in products)
    xx, yy = xx + 0.01, yy + 0.01
    return o.cat([xy * yt - yy * xt, xy * xt - xx * yt], 1) / (xx * yy - xy * xy)


@program(Kind.POOLING, "bf16 ~170 144 38 38", "bf16 144 1 3 3", "bf16 ~170 144 19 19", gradients=2)
def local_importance_pool(o, x, w):
    """LIP downsampling: a 3x3 average weighted by importances from a depthwise convolution."""
    importance = o.exp(3.0 * o.sigmoid(0.3 * o.cast(o.conv(x, w, 1, 1), F32)))
    weighted = o.avg_pool(o.cast(x, F32) * importance, 3, 2, 1)
    return o.cast(weighted / o.avg_pool(importance, 3, 2, 1), BF16)


@program(Kind.TINY, "f32 ~2700000 3 3", "f32 ~2700000 3 3", "f32 ~2700000 +")
def von_mises_radial_return(o, stress, velocity_gradient, plastic):
    """The stress update of hardening plasticity at each quadrature point."""
    axis = o.arange(3)
    eye = o.cast(axis[:, None] == axis[None, :], F32)
    shear, lame, hardening = 0.8, 1.2, 0.3
    strain = 0.05 * (velocity_gradient + o.permute(velocity_gradient, (0, 2, 1)))
    trial = stress + 2.0 * shear * strain + lame * o.sum(strain * eye, (1, 2), True) * eye
    deviator = trial - o.sum(trial * eye, (1, 2), True) / 3.0 * eye
    mises = o.sqrt(1.5 * o.sum(deviator * deviator, (1, 2)))
    excess = mises - (2.5 + hardening * plastic)
    slip = o.where(excess > 0.0, excess, 0.0) / (3.0 * shear + hardening)
    return trial - (3.0 * shear * slip / mises)[:, None, None] * deviator, plastic + slip


@program(Kind.MIXING, "f32 ~5 13 ~1098 ~1098 +", "f32 6 13", "f32 6 1 1")
def multispectral_unmixing(o, bands, unmix, offset):
    """Sentinel-2 reflectances projected on six land covers, as fractions that sum to one."""
    scores = o.einsum("kc,nchw->nkhw", unmix, bands) + offset
    fractions = o.clip(0.2 * scores, 0.01, 1.0)
    return fractions / o.sum(fractions, 1, True)


@program(Kind.MATVEC, "bf16 ~190000 768", "f32 768", "f32 ~190000 +")
def cosine_retrieval_scores(o, documents, query, age):
    """One query's cosine similarity to every stored embedding, with a bonus for recency."""
    d = o.cast(documents, F32)
    cosine = o.sum(d * query, 1) * o.rsqrt(o.sum(d * d, 1) * o.sum(query * query))
    return cosine + 0.05 * o.exp(-3.0 * age)


@program(
    Kind.ROWS,
    "bf16 ~1300 50257",
    "i64 ~1300 1 <50257",
    "f32 ~1300",
    "f32 ~1300",
    "f32 ~1300",
    gradients=1,
)
def policy_loss_with_entropy(o, logits, tokens, advantage, reference):
    """Policy gradient for a language model, with an entropy bonus and GRPO's KL estimate."""
    log_p = o.log_softmax(o.cast(logits, F32), 1)
    chosen = o.along(log_p, tokens, 1)[:, 0]
    entropy = -o.sum(o.exp(log_p) * log_p, 1)
    gap = 0.3 * reference - 11.3 - chosen
    return -advantage * chosen + 0.04 * (o.exp(gap) - gap - 1.0) - 0.01 * entropy


@program(Kind.COLUMNS, *["bf16 ~56 301 1536"] * 2, "f32 ~56 3072", gradients=2)
def weighted_statistics_pooling(o, frames, scores):
    """A speaker encoder's weighted mean and deviation of each channel over time."""
    x, weights = o.cast(frames, F32), o.softmax(o.cast(scores, F32), 1)
    mean = o.sum(weights * x, 1)
    variance = o.sum(weights * (x - mean[:, None]) ** 2, 1)
    return o.cat([mean, o.sqrt(variance + 1e-6)], 1)


@program(Kind.STRIDED, *["f32 ~6 51 ~181 ~360"] * 2)
def relax_ensemble_spread(o, prior, analysis):
    """Data assimilation inflates its 51 members towards the spread that they had before."""

    def statistics(x):
        mean = o.mean(x, 1, True)
        return mean, o.sqrt(o.sum((x - mean) ** 2, 1, True) / (x.shape[1] - 1))

    _, old = statistics(prior)
    mean, new = statistics(analysis)
    return mean + (analysis - mean) * (1.0 + 0.85 * (old - new) / new), new[:, 0]


@program(Kind.TWO_AXES, "f32 ~1700 100 100", "f32 ~1700 100 100", gradients=1)
def dual_softmax_confidence(o, similarity):
    """A keypoint matcher's confidence: the softmax along rows times that down columns."""
    return o.softmax(2.0 * similarity, 1) * o.softmax(2.0 * similarity, 2)


@program(Kind.GATHER, "f32 ~159 180 736", "f32 180", "f32 ~159 ~344 ~344 +")
def tomography_subset_backprojection(o, sinogram, angles, volume):
    """An ordered-subset step of emission tomography, back-projecting twelve of the views."""
    _, h, w = volume.shape
    y = o.cast(o.arange(h), F32)[:, None] - (h - 1) / 2
    x = o.cast(o.arange(w), F32)[None, :] - (w - 1) / 2
    views = range(0, sinogram.shape[1], 15)
    total = 0.0
    for k in views:
        position = x * o.cos(angles[k]) + y * o.sin(angles[k]) + (sinogram.shape[2] - 1) / 2
        left = o.floor(position)
        i, t, view = o.cast(left, "int64"), position - left, sinogram[:, k]
        total = total + (1.0 - t) * view[:, i] + t * view[:, i + 1]
    return volume * o.exp(total / len(views))


@program(Kind.ARITHMETIC, "f32 ~480000 4 +", "f32 ~480000 41", "f32 ~480000 1 +")
def sabr_implied_volatility(o, parameters, moneyness, expiry):
    """Hagan's expansion of the SABR smile at each scenario's strikes."""
    forward, alpha, nu, rho = (parameters[:, k : k + 1] for k in range(4))
    alpha, rho, beta = 0.2 * alpha, rho - 0.8, 0.5
    log_ratio = 0.25 * moneyness
    strike = forward * o.exp(-log_ratio)
    level = (forward * strike) ** ((1.0 - beta) / 2)
    z = nu / alpha * level * log_ratio
    near = o.abs(z) < 0.01
    safe = o.where(near, 1.0, z)
    chi = o.log((o.sqrt(1.0 - 2.0 * rho * safe + safe * safe) + safe - rho) / (1.0 - rho))
    skew = o.where(near, 1.0 - 0.5 * rho * z, safe / chi)
    wing = ((1.0 - beta) * log_ratio) ** 2
    drift = ((1.0 - beta) * alpha / level) ** 2 / 24 + rho * beta * nu * alpha / (4.0 * level)
    drift = drift + (2.0 - 3.0 * rho * rho) * nu * nu / 24
    return alpha / (level * (1.0 + wing / 24 + wing * wing / 1920)) * skew * (1.0 + drift * expiry)


_RESNET_TAIL = (
    *("~256 1024", "256", "~256 256 3 3", "256", "~1024 256", "1024") * 4,
    *("~512 2048", "512", "~512 512 3 3", "512", "~2048 512", "2048") * 2,
    *("~1000 2048", "1000"),
)


@program(
    Kind.MANY,
    *[f"f32 {shape}" for shape in _RESNET_TAIL] * 2,
    *[f"f32 {shape} +" for shape in _RESNET_TAIL],
    f"f32 {len(_RESNET_TAIL)}",
    gradients=len(_RESNET_TAIL),
)
def elastic_weight_consolidation(o, *arrays):
    """Continual learning's penalty on each tensor's drift, weighted by its Fisher information."""
    n = len(arrays) // 3
    triples = (arrays[k::n] for k in range(n))
    return o.stack([0.5 * o.sum(fisher * (w - old) ** 2) for w, old, fisher in triples], 0)


@program(Kind.GATHER, "bf16 ~1100000 96", "i64 ~41000 30 <~1100000", "i64 ~41000 1 <30")
def mean_embedding_bag(o, table, history, last):
    """A recommender averages the embeddings of each user's padded history of items."""
    valid = o.cast(o.arange(history.shape[1])[None, :] <= last, F32)
    total = o.sum(o.cast(table[history], F32) * valid[:, :, None], 1)
    return o.cast(total / o.sum(valid, 1, True), BF16)


@program(Kind.TINY, "f32 ~1900000 3 3", "f32 ~1900000 3", "f32 ~1900000 3", "f32 ~1900000 2 +")
def triangle_hit_attributes(o, corners, light, eye, uv):
    """A path tracer's hit point, face normal and Blinn-Phong term from barycentric coordinates."""

    def unit(v):
        return v * o.rsqrt(o.sum(v * v, 1, True) + 1e-6)

    a, b = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    point = corners[:, 0] + 0.45 * (uv[:, :1] * a + uv[:, 1:] * b)
    pairs = ((1, 2), (2, 0), (0, 1))
    normal = unit(o.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in pairs], 1))
    half = unit(unit(light - point) + unit(eye - point))
    return point, normal, o.clip(o.sum(normal * half, 1), 0.0, 1.0) ** 16
