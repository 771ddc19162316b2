"""Update rules in NumPy's float64, and schedules with their closed forms."""

import numpy as np

STEPS = np.arange(14)
RAMP = 0.25 + 0.75 * np.minimum(STEPS, 3) / 3


def sgd(w, g, state, lr, momentum=0.0, weight_decay=0.0, nesterov=False):
    g = g + weight_decay * w
    state["v"] = momentum * state.get("v", 0) + g
    return w - lr * (g + momentum * state["v"] if nesterov else state["v"])


def adamw(w, g, state, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01):
    t = state["t"] = state.get("t", 0) + 1
    m = state["m"] = betas[0] * state.get("m", 0) + (1 - betas[0]) * g
    v = state["v"] = betas[1] * state.get("v", 0) + (1 - betas[1]) * g * g
    change = m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)
    return w * (1 - lr * weight_decay) - lr * change


def adam(w, g, state, lr, weight_decay=0.0):
    return adamw(w, g + weight_decay * w, state, lr, weight_decay=0.0)


def rmsprop(w, g, state, lr, alpha=0.99, weight_decay=0.0, momentum=0.0, centered=False):
    g = g + weight_decay * w
    m = state["m"] = alpha * state.get("m", 0) + (1 - alpha) * g
    square = state["square"] = alpha * state.get("square", 0) + (1 - alpha) * g * g
    return sgd(w, g / (np.sqrt(square - centered * m * m) + 1e-8), state, lr, momentum)


def muon(w, g, state, lr):
    """By the singular values, which each step maps by one polynomial."""
    mean = state["mean"] = 0.95 * state.get("mean", 0) + 0.05 * g
    u, s, vt = np.linalg.svd((0.95 * mean + 0.05 * g).reshape(len(w), -1), full_matrices=False)
    s = s / np.linalg.norm(s)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    scale = max(1, len(w) / w[0].size) ** 0.5
    return w * (1 - lr * 0.1) - lr * scale * (u * s @ vt).reshape(w.shape)


def cosine(t, period, least=0.0):
    return least + (1 - least) * (1 + np.cos(np.pi * t / period)) / 2


def warm_cosine(lr, optimizer):
    parts = [lr.LinearLR(optimizer, 0.25, 1.0, 3), lr.CosineAnnealingLR(optimizer, 10)]
    return lr.SequentialLR(optimizer, parts, [3])


# Each makes a schedule from either library's module, and comes with its rates for a first one of 1.
SCHEDULES = {
    "warm cosine": (warm_cosine, np.where(STEPS < 3, RAMP, cosine(STEPS - 3, 10))),
    "step": (lambda lr, o: lr.StepLR(o, 3, 0.5), 0.5 ** (STEPS // 3)),
    "multi": (lambda lr, o: lr.MultiStepLR(o, [2, 5, 5]), 0.1 ** ((STEPS >= 2) + 2 * (STEPS >= 5))),
    "constant": (lambda lr, o: lr.ConstantLR(o, 0.3, 4), np.where(STEPS < 4, 0.3, 1)),
    "to zero": (lambda lr, o: lr.LinearLR(o, 1.0, 0.0, 5), np.maximum(1 - STEPS / 5, 0)),
    "polynomial": (lambda lr, o: lr.PolynomialLR(o, 6, 2.0), np.maximum(1 - STEPS / 6, 0) ** 2),
    "cosine": (lambda lr, o: lr.CosineAnnealingLR(o, 4, 0.1), cosine(STEPS, 4, 0.1)),
    "restarts": (lambda lr, o: lr.CosineAnnealingWarmRestarts(o, 4), cosine(STEPS % 4, 4)),
    "longer restarts": (
        lambda lr, o: lr.CosineAnnealingWarmRestarts(o, 1, 3, 0.1),
        np.concatenate([cosine(np.arange(n), n, 0.1) for n in (1, 3, 9, 27)])[:14],
    ),
    "lambda": (lambda lr, o: lr.LambdaLR(o, lambda t: (t + 1) ** -0.5), (STEPS + 1) ** -0.5),
    "chained": (
        lambda lr, o: lr.ChainedScheduler([lr.LinearLR(o, 0.25, 1.0, 3), lr.ExponentialLR(o, 0.9)]),
        RAMP * 0.9**STEPS,
    ),
}
