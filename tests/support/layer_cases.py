"""A case for each name of vj.nn.

A case's formula is plain NumPy in double precision, and is differentiated by complex steps. It
takes 1e60 for an infinity, and so gives the limit there.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

import varjit as vj
from tests.support import bfloat16
from varjit import nn

FINITE = ("usual", "large", "huge", "tiny", "offset", "tied")
ALL = (*FINITE, "infinite")


class Case(NamedTuple):
    names: str  # those that it covers
    f: Callable
    formula: Callable
    shapes: tuple  # of the arguments. The first is of each kind in turn, and the rest are usual
    kinds: tuple = FINITE
    dtypes: tuple = (np.float16, np.float32)
    floor: float | None = None  # errors are relative to an element plus this; None for the largest


def sigmoid(x):
    below = x.real < 0
    e = np.exp(np.where(below, x, -x))
    return np.where(below, e, 1) / (1 + e)


def softplus(x):
    above = x.real > 0
    e = np.exp(np.where(above, -x, x))
    return np.where(above, x, 0) + np.log1p(e.real) + 1j * e.imag / (1 + e.real)


def normal_cdf(x):
    return special.ndtr(x.real) + 1j * x.imag * np.exp(-(x.real**2) / 2) / np.sqrt(2 * np.pi)


def softmax(x):
    e = np.exp(x - x.real.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def normed(x, axes, centred=True):
    if centred:
        x = x - x.real.flat[0]
        x = x - x.mean(axes, keepdims=True)
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5)


TARGETS = np.array([0, 3, -100, 1, 2, 0])


def cross_entropies(x):
    rows, counted = np.arange(len(x)), TARGETS >= 0
    picked, others = x[rows, TARGETS * counted], x.copy()
    others[rows, TARGETS * counted] = -1e70
    peak = others.real.max(-1)
    rest = np.log(np.exp(others - peak[:, None]).sum(-1))
    return softplus(peak - picked + rest) * counted


def attended(q, k, v):
    return softmax(q @ k.mT / np.sqrt(q.shape[-1]) - 1e200 * ~np.tri(3, 4, 1, bool)) @ v


def rotated(x, start=99_990):
    angles = np.arange(start, start + len(x))[:, None] * 10000.0 ** (-np.arange(2) / 2)
    a, b, cos, sin = x[:, :2], x[:, 2:], np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def windows(x, size, fill=0.0):
    """With a stride of 2 and a padding of 1."""
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::2, ::2]


def max_pooled(x):
    each = windows(x, 3, -np.inf)
    wins = each.real == each.real.max((-2, -1), keepdims=True)
    return np.where(wins, each, 0).sum((-2, -1)) / wins.sum((-2, -1))


def using(layer, **parts):
    """`layer`, with these Vars in place of its own."""
    for path, part in parts.items():
        *owners, name = path.split("__")
        vars(getattr(layer, owners[0]) if owners else layer)[name] = part
    return layer


def self_attention(x, q, k, v, o):
    layer = nn.SelfAttention(4, 1)
    weights = {"q_proj__weight": q, "k_proj__weight": k, "v_proj__weight": v, "o_proj__weight": o}
    return using(layer, **{name: w / 16 for name, w in weights.items()})(x)


def self_attended(x, *weights):
    q, k, v, o = (w.T / 16 for w in weights)
    return softmax(x @ q @ (x @ k).T / 2) @ x @ v @ o


def hyper_connection(x, weight, bias):
    layer = nn.HyperConnection(lambda x: x * 0.5, 4, 2, iters=1)
    return using(layer, weight=weight / 16, bias=bias, gain=vj.ones(3, x.dtype))(x * 0.25)


def hyper_connected(x, weight, bias):
    x = x / 4
    logits = normed(x.reshape(-1, 8), -1, centred=False) @ weight.T / 16 + bias
    mix = softmax(logits[:, 4:].reshape(-1, 2, 2)) + 1e-6
    mix = mix / (mix.sum(-2, keepdims=True) + 1e-6)
    return mix @ x + sigmoid(logits[:, 2:4, None]) * (sigmoid(logits[:, None, :2]) @ x)


def dropped(x):
    vj.random.seed(0)
    return nn.Dropout(0.25)(x)


@functools.cache
def kept():
    return dropped(vj.ones(48)).numpy() != 0


def each_rank(names):
    """Those that share one formula for 1 to 3 axes."""
    return " ".join(f"{name}{rank}d" for name in names.split() for rank in (1, 2, 3))


def activation(names, layer, formula, floor=0.0, dtypes=(np.float16, np.float32)):
    return Case(names, layer, formula, [(48,)], ALL, dtypes, floor)


EVERY_FLOAT = (np.float16, bfloat16, np.float32, np.float64)
CASES = [
    activation("ReLU", nn.ReLU(), lambda x: x * (x.real > 0)),
    activation("LeakyReLU leaky_relu", nn.LeakyReLU(), lambda x: x * np.where(x.real > 0, 1, 0.01)),
    activation("leaky_relu", nn.LeakyReLU(0.0), lambda x: x * (x.real > 0)),
    activation("ELU elu", nn.ELU(), lambda x: np.where(x.real > 0, x, np.expm1(x * (x.real <= 0)))),
    activation("Softplus softplus", nn.Softplus(), softplus),
    activation("Sigmoid", nn.Sigmoid(), sigmoid),
    activation("Tanh", nn.Tanh(), np.tanh, 0.25),
    # Their slopes cross zero, and their tails magnify the rounding of the argument.
    activation("SiLU silu", nn.SiLU(), lambda x: x * sigmoid(x), 0.1),
    activation("GELU gelu", nn.GELU(), lambda x: x * normal_cdf(x), 0.1, EVERY_FLOAT),
    activation(
        "gelu",
        nn.GELU("tanh"),
        lambda x: x * sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
        0.1,
    ),
    activation("Dropout dropout", dropped, lambda x: np.where(kept(), x / 0.75, 0)),
    Case("Softmax", nn.Softmax(), softmax, [(6, 4)], floor=1),
    Case(
        "CrossEntropyLoss cross_entropy",
        lambda x: nn.CrossEntropyLoss()(x, TARGETS),
        lambda x: cross_entropies(x).sum() / 5,
        [(6, 4)],
        ("usual", "large", "tiny", "offset", "tied"),
        EVERY_FLOAT,
    ),
    Case("MSELoss mse_loss", nn.MSELoss(), lambda x, y: ((x - y) ** 2).mean(), [(6, 4), (6, 4)]),
    Case(
        "Linear linear",
        lambda x, w, b: using(nn.Linear(4, 3), weight=w / 16, bias=b)(x),
        lambda x, w, b: x @ w.T / 16 + b,
        [(6, 4), (3, 4), (3,)],
    ),
    Case(
        "Embedding",
        lambda w: using(nn.Embedding(3, 4), weight=w)([2, 0, 2, 2]),
        lambda w: w[[2, 0, 2, 2]],
        [(3, 4)],
        ALL,
        (np.float16,),
    ),
    Case(
        "RMSNorm",
        lambda x, w: using(nn.RMSNorm(4), weight=w)(x),
        lambda x, w: normed(x, -1, centred=False) * w,
        [(6, 4), (4,)],
    ),
    Case(
        "LayerNorm",
        lambda x, w, b: using(nn.LayerNorm(4), weight=w, bias=b)(x),
        lambda x, w, b: normed(x, -1) * w + b,
        [(6, 4), (4,), (4,)],
    ),
    Case(
        "BatchNorm BatchNorm1d BatchNorm2d BatchNorm3d batch_norm",
        lambda x, w, b: using(nn.BatchNorm(2), weight=w, bias=b)(x),
        lambda x, w, b: normed(x, (0, 2)) * w[:, None] + b[:, None],
        [(5, 2, 3), (2,), (2,)],
        dtypes=(np.float16, np.float32, np.float64),
    ),
    Case(
        "attention",
        lambda v, q, k: nn.attention(q, k, v, causal=True),
        lambda v, q, k: attended(q, k, v),
        [(1, 4, 3), (2, 3, 3), (1, 4, 3)],
        ("usual", "large"),
        EVERY_FLOAT,
    ),
    Case(
        "SelfAttention",
        self_attention,
        self_attended,
        [(3, 4), *[(4, 4)] * 4],
        ("usual",),
        (np.float16,),
    ),
    Case(
        "RotaryEmbedding",
        lambda x: nn.RotaryEmbedding(4, 100_000)(x * 0.5, 99_990),
        lambda x: rotated(x * 0.5),
        [(6, 4)],
    ),
    Case("HyperConnection", hyper_connection, hyper_connected, [(3, 2, 4), (8, 8), (8,)]),
    Case(
        "Conv2d conv2d Conv1d conv1d Conv3d conv3d",
        lambda x, w, b: using(nn.Conv2d(2, 3, 2, 2, 1), weight=w / 32, bias=b)(x),
        lambda x, w, b: np.einsum("chwij,fcij->fhw", windows(x, 2), w / 32) + b[:, None, None],
        [(2, 3, 3), (3, 2, 2, 2), (3,)],
    ),
    Case(
        "ConvTranspose1d conv_transpose1d ConvTranspose2d conv_transpose2d ConvTranspose3d "
        "conv_transpose3d",
        lambda x, w, b: using(nn.ConvTranspose1d(2, 3, 2), weight=w / 32, bias=b)(x),
        lambda x, w, b: (
            np.array([sum(map(np.convolve, x, f / 32)) for f in w.swapaxes(0, 1)]) + b[:, None]
        ),
        [(2, 4), (2, 3, 2), (3,)],
    ),
    Case(each_rank("MaxPool max_pool"), nn.MaxPool2d(3, 2, 1), max_pooled, [(2, 3, 3)], ALL),
    Case(
        each_rank("AvgPool avg_pool"),
        nn.AvgPool2d(3, 2, 1),
        lambda x: windows(x, 3).mean((-2, -1)),
        [(2, 3, 3)],
    ),
    Case(
        each_rank("AdaptiveAvgPool adaptive_avg_pool"),
        lambda x: nn.AdaptiveAvgPool2d((2, 1))(abs(x)) - nn.AdaptiveAvgPool2d(1)(abs(x)) * 0.5,
        lambda x: adaptive_means(x * np.sign(x.real)),
        [(2, 3, 3)],
    ),
]


def adaptive_means(x):
    halves = np.stack([x[:, :2].mean((1, 2)), x[:, 1:].mean((1, 2))], 1)[..., None]
    return halves - x.mean((1, 2), keepdims=True) / 2
