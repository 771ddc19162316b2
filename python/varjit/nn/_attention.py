"""Attention, and rotary position embeddings."""

import math

from varjit import _core
from varjit._array.creation import arange
from varjit._array.dtypes import finfo, result_type
from varjit._array.manipulation import flip
from varjit._core import Var
from varjit.nn._attend import attend
from varjit.nn._layers import Linear, dropout_mask
from varjit.nn._module import Module
from varjit.nn._support import beside, floats, positive, widened

Positions = Var | int | tuple[Var, ...]  # the last is from RotaryEmbedding.turns


def attention(
    q: Var,
    k: Var,
    v: Var,
    mask: Var | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    dropout_p: float = 0.0,
) -> Var:
    """softmax(scale * q @ k.mT) @ v, on arrays of shape (..., heads, positions, features).

    `k` and `v` may have fewer heads than `q`; each then serves a group of neighbouring heads.
    `scale` defaults to 1 / sqrt(features). `mask` broadcasts to (..., heads, queries, keys), and is
    true where a query may look, or floats to add. With `causal`, the last query sees every key, and
    each before it one fewer. A query that may see no key gives zeros.

    The scores and their softmax are computed in at least float32.
    """
    q, k, v = (floats("attention", x) for x in (q, k, v))
    if (
        not 3 <= q.ndim == k.ndim
        or k.shape[:-1] != v.shape[:-1]
        or (q.shape[:-3], q.shape[-1]) != (k.shape[:-3], k.shape[-1])
        or 0 in (k.shape[-3], k.shape[-1])
        or q.shape[-3] % k.shape[-3] != 0
    ):
        raise ValueError(
            "attention: needs q (..., h * g, n, d), k (..., h, m, d) and v (..., h, m, e), "
            f"got {q.shape}, {k.shape} and {v.shape}"
        )
    dtype = result_type(q, k, v)
    q, k, v = (x.astype(dtype, copy=False) for x in (q, k, v))
    (queries, features), keys = q.shape[-2:], k.shape[-2]
    scores = (*q.shape[:-1], keys)
    bias = seen = None
    if mask is not None:
        seen = mask = _checked_mask(mask, q, scores)
        if mask.dtype != _core.bool:
            bias, seen = mask, mask != -math.inf
        if mask.dtype == _core.float64 != dtype:
            limit = finfo(_core.float32).max
            bias = _core.clip(mask, -limit, limit).astype(_core.float32)
    if causal:
        last = arange(keys - queries, keys, device=q.device)[:, None]
        earlier = arange(keys, device=q.device).astype("int32") <= last.astype("int32")
        seen = earlier if seen is None else earlier & seen
    scale = features**-0.5 if scale is None else scale
    if dropout_p == 0:
        return attend(q, k, v, scale, bias, seen, None)
    kept, growth = dropout_mask(scores, dropout_p, q.device)
    return attend(q, k, v, scale, bias, seen, kept) * growth


def _checked_mask(mask: Var, q: Var, scores: tuple[int, ...]) -> Var:
    mask = _core._operand("attention", mask, q)
    if mask.dtype != _core.bool and not mask.dtype.is_float:
        raise TypeError(f"attention: mask must be bools or floats, got {mask.dtype}")
    ends = zip(mask.shape[::-1], scores[::-1], strict=False)
    if not 1 <= mask.ndim <= len(scores) or any(own not in (1, size) for own, size in ends):
        raise ValueError(f"attention: mask {mask.shape} does not broadcast to {scores}")
    return mask


class RotaryEmbedding(Module):
    """Turns features i and i + features / 2 together, by position * base^(-2i / features)."""

    keeps_dtype = ("_cos", "_sin")
    base: float | None = None  # a pickle may hold only the tables

    def __init__(self, features: int, max_positions: int, base: float = 10000.0) -> None:
        self.features = positive("RotaryEmbedding", "features", features)
        self.max_positions = positive("RotaryEmbedding", "max_positions", max_positions)
        if features % 2 != 0 or not base > 0:
            raise ValueError(
                f"RotaryEmbedding: needs even features and a base above 0, got {features}, {base}"
            )
        self.base = base
        self._cos, self._sin = (
            table.astype("float32") for table in self._exact(arange(max_positions), base)
        )
        _core.eval(self._cos, self._sin)

    def _exact(self, positions: Var, base: float) -> tuple[Var, Var]:
        """The cosines and signed sines, in float64."""
        pairs = arange(0, self.features, 2, dtype="float64", device=positions.device)
        angles = positions.astype("float64")[..., None, None] * base ** (pairs / -self.features)
        signs = arange(-1, 2, 2, dtype="float64", device=positions.device)[:, None]
        return _core.cos(angles), _core.sin(angles) * signs

    def turns(self, positions: Var) -> tuple[Var, ...]:
        """What `forward` looks up for `positions`. Layers that are given this share the look-up."""
        rows = _core._checked_index("RotaryEmbedding", positions, self._cos, 0)
        return self._cos[rows], self._sin[rows], rows

    def forward(self, x: Var, positions: Positions = 0) -> Var:
        """For x (..., n, features). `positions` broadcasts to (..., n); a scalar is the first."""
        x = floats("RotaryEmbedding", x)
        if x.ndim < 2 or x.shape[-1] != self.features:
            raise ValueError(f"RotaryEmbedding: needs (..., n, {self.features}), got {x.shape}")
        if isinstance(positions, int):
            end = positions + x.shape[-2]
            if positions < 0 or end > self.max_positions:
                raise IndexError(
                    f"RotaryEmbedding: positions {positions} to {end - 1} are not all among the "
                    f"{self.max_positions} that it was made for"
                )
            cos, sin = self._cos[positions:end], self._sin[positions:end]
            rows = arange(positions, end, device=x.device)
        elif isinstance(positions, tuple):
            cos, sin, rows = positions
        else:
            given = beside(positions, x)
            cos, sin, rows = self.turns(
                given if given.ndim else given + arange(x.shape[-2], device=x.device)
            )
        if x.dtype == _core.float64 and self.base is not None:  # the tables are float32
            cos, sin = self._exact(rows, self.base)
        halves = widened(x).reshape((*x.shape[:-1], 2, self.features // 2))
        return (halves * cos + flip(halves, axis=-2) * sin).astype(x.dtype).reshape(x.shape)


def _for_all_heads(given: Var, x: Var, rank: int, own_axes: int) -> Var:
    """With an axis for the heads before its own, if it has the `rank` of one without."""
    given = beside(given, x)
    return _core.expand_dims(given, -1 - own_axes) if own_axes < given.ndim == rank else given


class SelfAttention(Module):
    """Projects x (..., n, features) to heads, applies `attention`, and projects back.

    With fewer `kv_heads` than `heads`, groups of heads share their keys and values. A mask
    (..., n, n) and positions (..., n) with the batch axes of x apply to every head; with one more
    axis, that is the heads'.
    """

    def __init__(
        self,
        features: int,
        heads: int,
        kv_heads: int | None = None,
        *,
        causal: bool = False,
        rotary: RotaryEmbedding | None = None,
        bias: bool = False,
        dropout_p: float = 0.0,
    ) -> None:
        self.heads = positive("SelfAttention", "heads", heads)
        self.kv_heads = positive(
            "SelfAttention", "kv_heads", heads if kv_heads is None else kv_heads
        )
        if positive("SelfAttention", "features", features) % heads or heads % self.kv_heads:
            raise ValueError(
                "SelfAttention: heads must divide features, and kv_heads must divide heads; "
                f"got {features} features, {heads} heads and {self.kv_heads} kv_heads"
            )
        self.causal, self.rotary, self.dropout_p = causal, rotary, dropout_p
        shared = features // heads * self.kv_heads
        self.q_proj = Linear(features, features, bias)
        self.k_proj = Linear(features, shared, bias)
        self.v_proj = Linear(features, shared, bias)
        self.o_proj = Linear(features, features, bias)

    def project(self, x: Var, positions: Positions = 0) -> tuple[Var, Var, Var]:
        """The queries, keys and values, each (..., heads, n, features / heads)."""
        if x.ndim < 2:
            raise ValueError(f"SelfAttention: needs (..., n, features), got {x.shape}")
        size = self.q_proj.out_features // self.heads
        q, k, v = (
            f(x).reshape((*x.shape[:-1], f.out_features // size, size)).swapaxes(-2, -3)
            for f in (self.q_proj, self.k_proj, self.v_proj)
        )
        if self.rotary is not None:
            if not isinstance(positions, int | tuple):
                positions = _for_all_heads(positions, x, x.ndim - 1, 1)
            q, k = self.rotary(q, positions), self.rotary(k, positions)
        return q, k, v

    def attend(self, q: Var, k: Var, v: Var, mask: Var | None = None) -> Var:
        """The rest of `forward`. A key-value cache goes between `project` and this."""
        mask = None if mask is None else _for_all_heads(mask, q, q.ndim - 1, 2)
        p = self.dropout_p if self.training else 0.0
        mixed = attention(q, k, v, mask, causal=self.causal, dropout_p=p).swapaxes(-2, -3)
        return self.o_proj.forward(mixed.reshape((*mixed.shape[:-2], self.o_proj.in_features)))

    def forward(self, x: Var, mask: Var | None = None, positions: Positions = 0) -> Var:
        return self.attend(*self.project(x, positions), mask)
