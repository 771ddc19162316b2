"""Cases as in layer_cases.py, for the losses, recurrent layers and resampling."""

import functools

import numpy as np
from scipy import special

import varjit as vj
from tests.support.layer_cases import (
    ALL,
    FINITE,
    TARGETS,
    Case,
    cross_entropies,
    each_rank,
    normed,
    sigmoid,
    softplus,
    using,
    windows,
)
from varjit import nn

SINGLE, HALF = (np.float32,), (np.float16,)
MODERATE = ("usual", "large", "tiny", "offset", "tied")
WEIGHTS = np.float32([0.5, 2, 0, 1.25])
CHANCES = np.float32([[0, 1, 0, 0], [0.25, 0.5, 0.125, 0.125]] * 3)
GRID = np.float32([[[-0.75, 0.25], [0.125, -0.875]], [[1.125, 0.5], [3, 0]]])


def magnitude(x):
    return x * np.sign(x.real)


def surprises(x):
    """-log_softmax(x)."""
    x = x - x.real.max(-1, keepdims=True)
    return np.log(np.exp(x).sum(-1, keepdims=True)) - x


def smoothed(x):
    counted = TARGETS >= 0
    own = WEIGHTS[TARGETS * counted] * counted
    even = (surprises(x) * WEIGHTS).mean(-1) * counted
    return (0.75 * own * cross_entropies(x) + 0.25 * even).sum() / own.sum()


def huber(d, delta):
    return np.where(abs(d.real) < delta, d * d / 2, delta * (magnitude(d) - delta / 2))


def elman(from_x, from_h, h, c):
    return np.tanh(from_x + from_h), c


def lstm(from_x, from_h, h, c):
    i, f, g, o = np.split(from_x + from_h, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru(from_x, from_h, h, c):
    (xr, xz, xn), (hr, hz, hn) = np.split(from_x, 3, -1), np.split(from_h, 3, -1)
    z = sigmoid(xz + hz)
    return (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn) + z * h, c


def recurrent(name, gates, step, dtypes):
    def f(x, w, u, b):
        parts = {"weight_ih": w / 8, "weight_hh": u / 8, "bias_ih": b / 8, "bias_hh": b / 4}
        layer = using(getattr(nn, name)(2, 2), **{f"{k}_l0": p for k, p in parts.items()})
        y, state = layer(x[:-1])
        state = tuple(s[0] for s in state) if name == "LSTM" else state[0]
        last = using(getattr(nn, f"{name}Cell")(2, 2), **parts)(x[-1], state)
        return vj.concat([y, (last[0] if name == "LSTM" else last)[None]])

    def formula(xs, w, u, b):
        h = c = np.zeros((2, 2))
        found = []
        for x in xs:
            h, c = step((x @ w.T + b) / 8, h @ u.T / 8 + b / 4, h, c)
            found.append(h)
        return np.array(found)

    shapes = [(3, 2, 2), (2 * gates, 2), (2 * gates, 2), (2 * gates,)]
    return Case(f"{name} {name}Cell", f, formula, shapes, ("usual", "tiny"), dtypes)


def tent(d):
    return np.where(abs(d.real) < 1, 1 - magnitude(d), 0)


def keys_cubic(d):
    near, far = np.polyval([1.25, -2.25, 0, 1], d), np.polyval([-0.75, 3.75, -6, 3], d)
    return np.where(d < 1, near, np.where(d < 2, far, 0))


def resizing(length, count, kernel):
    """The matrix that resizes an axis, whose edges repeat."""
    places, pixels = (np.arange(count) + 0.5) * length / count - 0.5, np.arange(-2, length + 2)
    return kernel(abs(places[:, None] - pixels)) @ np.eye(length)[pixels.clip(0, length - 1)]


def sampled(x, shift):
    across, down = np.moveaxis(((GRID + shift / 64 + 1) * [4, 3] - 1) / 2, -1, 0)[..., None]
    weights = tent(down - np.arange(3)), tent(across - np.arange(4))
    return np.einsum("nchw,ijh,ijw->ncij", x, *weights)


def channels_dropped(x):
    vj.random.seed(0)
    return nn.Dropout2d(0.5)(x * 0.5)


@functools.cache
def kept_channels():
    return channels_dropped(vj.ones((8, 1, 1))).numpy() != 0


def shuffled(x):
    return x.reshape(2, 2, 2, 3).transpose(2, 0, 3, 1).reshape(1, 4, 6)


def overlapping_maxima(x):
    pairs = np.stack([x[:, :2], x[:, 1:]], 1)
    return np.take_along_axis(pairs, pairs.real.argmax(-1)[..., None], -1)[..., 0]


def only_maxima(x):
    pairs = x.reshape(2, 2, 2)
    return np.where(pairs.real.argmax(-1)[..., None] == [0, 1], pairs, 0).reshape(2, 4)


CASES = [
    Case(
        "PReLU prelu",
        lambda x, w: using(nn.PReLU(4), weight=w / 4)(x),
        lambda x, w: np.where(x.real > 0, x, x * w / 4),
        [(6, 4), (4,)],
    ),
    Case(
        each_rank("Dropout dropout"),
        channels_dropped,
        lambda x: np.where(kept_channels(), x, 0),
        [(8, 2, 3)],
        ALL,
        SINGLE,
    ),
    Case(
        "GroupNorm group_norm",
        lambda x, w, b: using(nn.GroupNorm(2, 4), weight=w, bias=b)(x),
        lambda x, w, b: normed(x.reshape(2, 2, 6), -1).reshape(x.shape) * w[:, None] + b[:, None],
        [(2, 4, 3), (4,), (4,)],
    ),
    Case(
        each_rank("InstanceNorm") + " instance_norm",
        nn.InstanceNorm2d(2),
        lambda x: normed(x, (1, 2)),
        [(2, 2, 3)],
        dtypes=SINGLE,
    ),
    Case(
        "cross_entropy",
        lambda x: nn.cross_entropy(x, TARGETS, WEIGHTS, label_smoothing=0.25),
        smoothed,
        [(6, 4)],
        MODERATE,
    ),
    Case(
        "cross_entropy",
        lambda x: nn.cross_entropy(x, CHANCES, WEIGHTS),
        lambda x: (surprises(x) * CHANCES * WEIGHTS).sum() / 6,
        [(6, 4)],
        MODERATE,
        SINGLE,
    ),
    Case(
        "NLLLoss nll_loss",
        lambda x: nn.NLLLoss(reduction="none")(x, TARGETS),
        lambda x: np.where(TARGETS >= 0, -x[np.arange(6), TARGETS.clip(0)], 0),
        [(6, 4)],
        ALL,
        SINGLE,
        0,
    ),
    Case(
        "KLDivLoss kl_div",
        lambda x: nn.KLDivLoss(reduction="none")(x, CHANCES),
        lambda x: special.xlogy(CHANCES, CHANCES) - CHANCES * x,
        [(6, 4)],
        ALL,
        SINGLE,
        1,
    ),
    Case(
        "BCEWithLogitsLoss binary_cross_entropy_with_logits",
        lambda x: nn.BCEWithLogitsLoss(reduction="none")(x, CHANCES.round()),
        lambda x: softplus(x * (1 - 2 * CHANCES.round())),
        [(6, 4)],
        ALL,
        floor=0,
    ),
    Case(
        "BCELoss binary_cross_entropy",
        lambda x: nn.BCELoss()(x / 4 * (x > 0) + 0.125, CHANCES),
        lambda x: (
            -np.mean(
                CHANCES * np.log(p := x / 4 * (x.real > 0) + 0.125) + (1 - CHANCES) * np.log(1 - p)
            )
        ),
        [(6, 4)],
        ("usual", "tiny"),
        SINGLE,
    ),
    Case("L1Loss l1_loss", nn.L1Loss(), lambda x, y: magnitude(x - y).mean(), [(6, 4)] * 2),
    Case(
        "HuberLoss huber_loss SmoothL1Loss smooth_l1_loss",
        lambda x: (
            nn.HuberLoss("none", 0.5)(x, 0) + nn.SmoothL1Loss(reduction="none", beta=2)(x / 4, 0)
        ),
        lambda x: huber(x, 0.5) + huber(x / 4, 2) / 2,
        [(6, 4)],
        ALL,
        SINGLE,
        0,
    ),
    recurrent("RNN", 1, elman, SINGLE),
    recurrent("LSTM", 4, lstm, HALF),
    recurrent("GRU", 3, gru, SINGLE),
    Case(
        "Upsample interpolate",
        nn.Upsample((5, 3), mode="bilinear"),
        lambda x: resizing(3, 5, tent) @ x @ resizing(4, 3, tent).T,
        [(1, 2, 3, 4)],
    ),
    Case(
        "interpolate",
        lambda x: nn.interpolate(x * 0.5, scale_factor=(1, 2), mode="bicubic"),
        lambda x: x * 0.5 @ resizing(4, 8, keys_cubic).T,
        [(1, 1, 3, 4)],
        dtypes=SINGLE,
    ),
    Case(
        "grid_sample",
        lambda x, shift: nn.grid_sample(x / 2, (GRID + shift / 64)[None]),
        lambda x, shift: sampled(x / 2, shift),
        [(1, 2, 3, 4), (2, 2, 2)],
        ("usual", "large", "huge", "tiny"),
        SINGLE,
    ),
    Case(
        "affine_grid",
        lambda theta: nn.affine_grid(theta / 4, (1, 1, 2, 3), True),
        lambda theta: np.array([[[[x, y, 1] for x in (-1, 0, 1)] for y in (-1, 1)]]) @ theta.mT / 4,
        [(1, 2, 3)],
        dtypes=SINGLE,
    ),
    Case(
        "Unfold unfold",
        nn.Unfold(3, 1, 1, 2),
        lambda x: windows(x, 3).transpose(0, 3, 4, 1, 2).reshape(18, 4),
        [(2, 3, 3)],
        ALL,
        SINGLE,
    ),
    Case(
        "Fold fold",
        lambda x: nn.Fold((1, 4), (1, 2))(x / 2),
        lambda x: (np.append(x[0], 0) + np.append(0, x[1]))[None, None] / 2,
        [(2, 3)],
        FINITE,
        SINGLE,
    ),
    Case("PixelShuffle pixel_shuffle", nn.PixelShuffle(2), shuffled, [(4, 2, 3)], ALL, SINGLE),
    Case(
        "PixelUnshuffle pixel_unshuffle",
        lambda x: nn.PixelUnshuffle(2)(nn.pixel_shuffle(x, 2)),
        lambda x: x.copy(),
        [(4, 2, 3)],
        ALL,
        SINGLE,
    ),
    Case(
        each_rank("AdaptiveMaxPool adaptive_max_pool"),
        lambda x: nn.AdaptiveMaxPool1d(2, return_indices=True)(x)[0],
        overlapping_maxima,
        [(4, 3)],
        ALL,
        SINGLE,
    ),
    Case(
        each_rank("MaxUnpool max_unpool"),
        lambda x: nn.MaxUnpool1d(2)(*nn.MaxPool1d(2, return_indices=True)(x)),
        only_maxima,
        [(2, 4)],
        ALL,
        SINGLE,
    ),
]
