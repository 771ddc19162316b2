"""Manifold-constrained hyper-connections: Xie et al., arXiv 2512.24880."""

import math
from collections.abc import Callable
from typing import Any

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.creation import arange, eye, full, ones_like, zeros
from varjit._array.dtypes import finfo, result_type
from varjit._core import Var
from varjit.nn._module import Module
from varjit.nn._support import floats, initial, positive, widened

_GAIN = 0.01  # of the part that depends on the token, at first; the paper's
_SELF_BIAS = 4.0  # so that each stream at first keeps most of itself
_EPS = 1e-5


def _over_rms(y: Var, x: Var) -> Var:
    """y / sqrt(mean(x**2) + eps) for each row, from one pass over `x`, even if squares overflow."""
    fixed, shrink = x.detach(), finfo(x.dtype).smallest_normal ** 0.5 * 2**-16
    plain = _core.square(fixed).mean(-1, keepdims=True)
    shrunk = _core.square(fixed * shrink).mean(-1, keepdims=True)
    scale = _core.where(_core.isinf(plain), _core.rsqrt(shrunk) * shrink, _core.rsqrt(plain + _EPS))
    # This is 1. The gradient goes through it, so that no term of the gradient grows with `x`.
    unit = _core.square(x * scale).mean(-1, keepdims=True) + scale * scale * _EPS
    one = ones_like(unit)
    factor = _core.rsqrt(_core._with_gradient_of(one, unit))
    return y * scale * _core._with_gradient_of(one, factor)


class HyperConnection(Module):
    """A residual connection around `branch`, over x (..., streams, features).

    Each token gives weights `pre` and `post` for its streams, and a doubly stochastic matrix `mix`.
    The result is mix @ x + post * branch(pre @ x).
    """

    def __init__(
        self, branch: Callable[..., Var], features: int, streams: int = 4, iters: int = 20
    ) -> None:
        self.features = positive("HyperConnection", "features", features)
        self.streams = n = positive("HyperConnection", "streams", streams)
        self.iters = positive("HyperConnection", "iters", iters)
        self.branch = branch
        # The rows of `weight` and `bias` are those of pre, post and mix; `gain` has one for each.
        self.weight = initial((n * (n + 2), n * features), n * features)
        self.gain = full(3, _GAIN, requires_grad=True)
        biases = [full(n, -math.log(max(n - 1, 1))), zeros(n), eye(n).flatten() * _SELF_BIAS]
        self.bias = asarray(_core.concat(biases), requires_grad=True)

    def coefficients(self, x: Var) -> tuple[Var, Var, Var]:
        """`pre` and `post` (..., streams), and `mix` (..., streams, streams): at least float32."""
        n, x = self.streams, floats("HyperConnection", x)
        if x.shape[-2:] != (n, self.features):
            raise ValueError(f"HyperConnection: needs (..., {n}, {self.features}), got {x.shape}")
        flat = x.reshape((*x.shape[:-2], n * self.features))
        # RMSNorm's scale is applied after the product, where the rows are short.
        sums = _core.matmul(flat, self.weight.T, dtype=result_type(x, self.weight, _core.float32))
        row, gain = arange(n * (n + 2), dtype="int32", device=x.device), widened(self.gain)
        gains = _core.where(row < n, gain[0], _core.where(row < 2 * n, gain[1], gain[2]))
        logits = _over_rms(sums, widened(flat)) * gains + self.bias
        gates = _core.sigmoid(logits[..., : 2 * n]) * _core.where(row[: 2 * n] < n, 1, 2)
        mix = _core.sinkhorn(logits[..., 2 * n :].reshape((*x.shape[:-2], n, n)), self.iters)
        return gates[..., :n], gates[..., n:], mix

    def forward(self, x: Var, *args: Any, **kwargs: Any) -> Var:
        """Other arguments go to `branch`."""
        pre, post, mix = self.coefficients(x)
        wide = widened(x)
        y = self.branch((pre[..., None] * wide).sum(-2).astype(x.dtype), *args, **kwargs)
        if y.shape != (*x.shape[:-2], self.features):
            raise ValueError(
                f"HyperConnection: branch must keep the shape {(*x.shape[:-2], self.features)}, "
                f"got {y.shape}"
            )
        mixed = (mix[..., None] * wide[..., None, :, :]).sum(-2)
        return (mixed + post[..., None] * widened(y)[..., None, :]).astype(x.dtype)
