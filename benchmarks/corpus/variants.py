"""Ten kinds of attention from the literature, in plain ops.

A model wrote them without sight of the compiler. They are a held-out set, so do not adapt them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import varjit as vj

BF16, F16, F32 = "bfloat16", "float16", "float32"
T5_MAX_DISTANCE = 128
LAMBDA_INIT = 0.8 - 0.6 * math.exp(-0.3 * 5)  # of the sixth layer
MOBA_BLOCKS, MOBA_CHOSEN = 16, 3


class Input(NamedTuple):
    """Of kind "normal", "integers" (from low to high, inclusive) or "flags" (mostly true)."""

    shape: tuple[int, ...]
    dtype: str
    kind: str = "normal"
    mean: float = 0
    deviation: float = 1
    low: int = 0
    high: int = 0

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.kind == "integers":
            x = rng.integers(self.low, self.high + 1, self.shape)
        elif self.kind == "flags":
            x = rng.random(self.shape) < 0.9
        else:
            x = self.mean + self.deviation * rng.standard_normal(self.shape, np.float32)
        return x.astype(getattr(ml_dtypes, self.dtype, self.dtype))


Inputs = dict[str, Input]


class Variant(NamedTuple):
    name: str
    forward: Callable[..., vj.Var]  # its result has the shape and dtype of the input `like`
    describe: Callable[..., Inputs]
    full: tuple[int, ...]
    tiny: tuple[int, ...]
    gradients: tuple[str, ...]
    like: str

    def inputs(self, tiny: bool = False) -> Inputs:
        """The arguments of `forward` by name, and then the seed of the gradients."""
        described = self.describe(*(self.tiny if tiny else self.full))
        result = described[self.like]
        return described | {"seed": Input(result.shape, result.dtype)}

    def draw(self, tiny: bool = False) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)
        return {name: x.draw(rng) for name, x in self.inputs(tiny).items()}

    def results(self, seed: vj.Var, **arrays: vj.Var) -> list[vj.Var]:
        """The value and then the gradients, unevaluated."""
        y = self.forward(**arrays)
        return [y, *vj.grad(y, [arrays[name] for name in self.gradients], seed)]


VARIANTS: dict[str, Variant] = {}


def variant(
    describe: Callable[..., Inputs],
    full: tuple[int, ...],
    tiny: tuple[int, ...],
    learned: str = "",
    like: str = "v",
) -> Callable[[Any], Any]:
    def register(f: Any) -> Any:
        gradients = ("q", "k", "v", *learned.split())
        VARIANTS[f.__name__] = Variant(f.__name__, f, describe, full, tiny, gradients, like)
        return f

    return register


def qkv(*shape: int, dtype: str = BF16) -> Inputs:
    return dict.fromkeys("qkv", Input(shape, dtype))


def t5_inputs(b: int, h: int, n: int, d: int) -> Inputs:
    return qkv(b, n, h, d) | {
        "q": Input((b, n, h, d), BF16, deviation=d**-0.5),  # T5 has the scale in its weights
        "table": Input((32, h), F32),
        "lengths": Input((b,), "int32", "integers", low=n // 2, high=n),
    }


@variant(t5_inputs, (4, 12, 2048, 64), (2, 3, 150, 16), "table")
def t5_buckets(q: vj.Var, k: vj.Var, v: vj.Var, table: vj.Var, lengths: vj.Var) -> vj.Var:
    """T5's encoder, with a learned bias by bucketed distance (Raffel et al., 2020)."""
    positions = vj.arange(q.shape[1])
    relative = positions[None, :] - positions[:, None]
    half = table.shape[0] // 2
    exact = half // 2
    distance = vj.abs(relative)
    ratio = vj.log(vj.maximum(distance, 1).astype(F32) / exact) / math.log(T5_MAX_DISTANCE / exact)
    # The small term keeps a power of two in its bucket however the logarithm rounds.
    far = vj.minimum(exact + (ratio * (half - exact) + 1e-4).astype("int64"), half - 1)
    buckets = vj.where(relative > 0, half, 0) + vj.where(distance < exact, distance, far)
    bias = vj.permute_dims(table[buckets], (2, 0, 1))
    padding = (positions >= lengths[:, None]).astype(F32) * -1e9
    scores = vj.einsum("bqhd,bkhd->bhqk", q, k) + bias + padding[:, None, None, :]
    return vj.einsum("bhqk,bkhd->bqhd", vj.softmax(scores, -1).astype(v.dtype), v)


def alibi_inputs(b: int, h: int, n: int, d: int) -> Inputs:
    prefix = Input((b,), "int32", "integers", low=n // 8, high=n // 2)
    return qkv(b, h, n, d, dtype=F16) | {"prefix": prefix}


@variant(alibi_inputs, (2, 32, 2048, 128), (2, 4, 45, 16))
def alibi_prefix(q: vj.Var, k: vj.Var, v: vj.Var, prefix: vj.Var) -> vj.Var:
    """ALiBi (Press et al., 2022) under a prefix language model's mask, as in MPT."""
    _, h, n, d = q.shape
    slopes = 2.0 ** (-8.0 * vj.arange(1, h + 1) / h)
    i, j = vj.arange(n)[:, None], vj.arange(n)[None, :]
    scores = q @ k.mT / math.sqrt(d)
    scores = scores - (slopes[:, None, None] * vj.abs(i - j)).astype(q.dtype)
    hidden = (j > i) & (j >= prefix[:, None, None, None])
    scores = vj.where(hidden, float(vj.finfo(q.dtype).min), scores)
    return vj.softmax(scores.astype(F32), -1).astype(q.dtype) @ v


def sinks_inputs(groups: int, members: int, n: int, d: int) -> Inputs:
    return qkv(n, groups, d) | {
        "q": Input((n, groups, members, d), BF16),
        "sinks": Input((groups * members,), BF16, mean=2),
    }


@variant(sinks_inputs, (8, 8, 3000, 64), (2, 4, 37, 16), "sinks", like="q")
def learned_sinks(q: vj.Var, k: vj.Var, v: vj.Var, sinks: vj.Var) -> vj.Var:
    """gpt-oss's grouped heads, each with a learned logit that takes weight (OpenAI, 2025)."""
    n, groups, members, d = q.shape
    mask = vj.triu(vj.full((n, n), -math.inf, dtype=q.dtype), k=1)
    scores = vj.einsum("qhmd,khd->hmqk", q, k) * d**-0.5 + mask
    column = vj.broadcast_to(sinks.reshape((groups, members, 1, 1)), (groups, members, n, 1))
    weights = vj.softmax(vj.concat([scores, column], axis=-1), -1)[..., :-1]
    return vj.einsum("hmqk,khd->qhmd", weights, v)


def differential_inputs(b: int, h: int, n: int, d: int) -> Inputs:
    return qkv(b, 2 * h, n, d) | {
        "v": Input((b, h, n, 2 * d), BF16),
        "lambdas": Input((4, d), F32, deviation=0.1),
    }


@variant(differential_inputs, (2, 8, 4096, 64), (2, 2, 40, 16), "lambdas")
def differential(q: vj.Var, k: vj.Var, v: vj.Var, lambdas: vj.Var) -> vj.Var:
    """The Differential Transformer's learned difference of two softmaxes (Ye et al., 2025)."""
    b, h, n, _ = v.shape
    share = vj.exp((lambdas[0] * lambdas[1]).sum()) - vj.exp((lambdas[2] * lambdas[3]).sum())
    scores = (q * q.shape[-1] ** -0.5) @ vj.swapaxes(k, -1, -2)
    scores = vj.where(vj.tril(vj.ones((n, n), dtype="bool")), scores, -math.inf)
    maps = vj.softmax(scores.astype(F32), -1).reshape((b, h, 2, n, n))
    weights = maps[:, :, 0] - (share + LAMBDA_INIT) * maps[:, :, 1]
    return vj.rms_norm(weights.astype(v.dtype) @ v, eps=1e-5) * (1 - LAMBDA_INIT)


def sigmoid_inputs(b: int, h: int, n: int, d: int) -> Inputs:
    return qkv(b, n, h, d) | {
        "gain": Input((h,), F32, mean=1, deviation=0.1),
        "bias": Input((h,), F32, mean=-math.log(n), deviation=0.1),
    }


@variant(sigmoid_inputs, (8, 16, 1370, 64), (2, 3, 50, 16), "gain bias")
def sigmoid(q: vj.Var, k: vj.Var, v: vj.Var, gain: vj.Var, bias: vj.Var) -> vj.Var:
    """Sigmoid attention in a ViT, with a learned temperature and bias (Ramapuram et al., 2025)."""
    q, k, v = (vj.swapaxes(x, 1, 2) for x in (q, k, v))
    scores = (q @ k.mT) * q.shape[-1] ** -0.5
    weights = vj.sigmoid(scores * gain[:, None, None] + bias[:, None, None])
    return vj.swapaxes(weights.astype(v.dtype) @ v, 1, 2)


def forgetting_inputs(b: int, h: int, n: int, d: int) -> Inputs:
    return qkv(b, h, n, d) | {"gates": Input((b, h, n), F32, mean=4)}


@variant(forgetting_inputs, (1, 12, 6000, 128), (2, 2, 43, 16), "gates")
def forgetting(q: vj.Var, k: vj.Var, v: vj.Var, gates: vj.Var) -> vj.Var:
    """The Forgetting Transformer, whose scores decay by gates from the data (Lin et al., 2025)."""
    n, d = q.shape[-2:]
    kept = vj.cumsum(vj.log(vj.sigmoid(gates)), axis=-1)
    scores = vj.matmul(q, k.mT, dtype=F32) / math.sqrt(d) + kept[..., :, None] - kept[..., None, :]
    scores = vj.where(vj.arange(n)[:, None] >= vj.arange(n), scores, -math.inf)
    weights = vj.exp(scores - scores.max(axis=-1, keepdims=True).detach())
    return ((weights.astype(v.dtype) @ v) / weights.sum(axis=-1, keepdims=True)).astype(v.dtype)


def neighbourhood_inputs(b: int, h: int, side: int, d: int, size: int) -> Inputs:
    table = Input((h, 2 * size - 1, 2 * size - 1), F16, deviation=0.5)
    return qkv(b, h, side, side, d, dtype=F16) | {"table": table}


@variant(neighbourhood_inputs, (8, 4, 56, 32, 7), (2, 2, 7, 16, 3), "table")
def neighbourhood(q: vj.Var, k: vj.Var, v: vj.Var, table: vj.Var) -> vj.Var:
    """Neighborhood attention on an image, with a learned relative bias (Hassani et al., 2023)."""
    b, h, height, width, d = q.shape
    size = (table.shape[-1] + 1) // 2
    q, k, v = (x.reshape((b, h, height * width, d)) for x in (q, k, v))
    pixels = vj.arange(height * width)
    y, x = pixels // width, pixels % width
    top = vj.clip(y - size // 2, 0, height - size)[:, None]
    left = vj.clip(x - size // 2, 0, width - size)[:, None]
    near = (y >= top) & (y < top + size) & (x >= left) & (x < left + size)
    dy = vj.clip(y - y[:, None] + size - 1, 0, 2 * size - 2)
    dx = vj.clip(x - x[:, None] + size - 1, 0, 2 * size - 2)
    scores = (q * d**-0.5) @ k.mT + table[:, dy, dx]
    weights = vj.softmax(vj.where(near, scores, -math.inf), -1)
    return (weights @ v).reshape((b, h, height, width, d))


@variant(qkv, (2, 24, 2500, 64), (2, 2, 35, 16))
def stick_breaking(q: vj.Var, k: vj.Var, v: vj.Var) -> vj.Var:
    """Stick-breaking attention, where each key takes a share of what is left (Tan et al., 2025)."""
    n, d = q.shape[-2:]
    z = vj.einsum("bhid,bhjd->bhij", q, k).astype(F32) / math.sqrt(d)
    earlier = vj.arange(n)[None, :] < vj.arange(n)[:, None]
    softplus = vj.logaddexp(z, 0.0) * earlier
    weights = vj.where(earlier, vj.exp(z - vj.cumsum(softplus, axis=-1, reverse=True)), 0.0)
    return vj.einsum("bhij,bhjd->bhid", weights.astype(v.dtype), v)


def moba_inputs(b: int, h: int, groups: int, n: int, d: int) -> Inputs:
    return qkv(b, groups, n, d) | {"q": Input((b, h, n, d), BF16)}


@variant(moba_inputs, (1, 8, 2, 8192, 128), (2, 4, 2, 64, 16), like="q")
def block_mixture(q: vj.Var, k: vj.Var, v: vj.Var) -> vj.Var:
    """MoBA, where a query sees its own block and the best earlier ones (Lu et al., 2025)."""
    b, h, n, d = q.shape
    k, v = (vj.repeat(x, h // x.shape[1], axis=1) for x in (k, v))
    size = n // MOBA_BLOCKS
    positions, blocks = vj.arange(n), vj.arange(MOBA_BLOCKS)
    own = (positions // size)[:, None]
    means = k.astype(F32).reshape((b, h, MOBA_BLOCKS, size, d)).mean(axis=3)
    affinity = vj.where(blocks < own, q.astype(F32) @ means.mT, -math.inf)
    affinity = vj.where(blocks == own, math.inf, affinity)
    chosen = affinity >= vj.topk(affinity, MOBA_CHOSEN).values[..., -1:]
    seen = vj.repeat(chosen, size, axis=-1) & (positions <= positions[:, None])
    scores = vj.where(seen, vj.matmul(q, k.mT, dtype=F32) * d**-0.5, -math.inf)
    return vj.softmax(scores, -1).astype(v.dtype) @ v


def pair_inputs(samples: int, h: int, n: int, d: int) -> Inputs:
    return qkv(samples, n, h, d) | {
        "pair": Input((n, n, h), BF16),
        "gate": Input((samples, n, h, d), BF16),
        "present": Input((n,), "bool", "flags"),
    }


@variant(pair_inputs, (12, 16, 1000, 48), (3, 2, 30, 24), "pair gate")
def pair_bias(
    q: vj.Var, k: vj.Var, v: vj.Var, pair: vj.Var, gate: vj.Var, present: vj.Var
) -> vj.Var:
    """AlphaFold 3's gated attention, whose samples share a pair bias (Abramson et al., 2024)."""
    logits = vj.einsum("sqhc,skhc->shqk", q * q.shape[-1] ** -0.5, k).astype(F32)
    logits += 1e9 * (present.astype(F32) - 1)
    logits += vj.moveaxis(pair, -1, 0)
    weights = vj.exp(logits - vj.logsumexp(logits, axis=-1, keepdims=True))
    return vj.einsum("shqk,skhc->sqhc", weights.astype(v.dtype), v) * vj.sigmoid(gate)
