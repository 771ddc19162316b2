"""The workloads in NumPy and SciPy, as their users would write them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse, special

from frameworks import Framework
from workloads import Array, Parts, Workload


class NumPy(Framework):
    name = "NumPy"

    def __init__(self) -> None:
        self.borrow(np, "exp tanh abs clip cumsum sum mean max take_along_axis sort")

    def runs(self, workload: Workload) -> bool:
        """Of the sparse ones, those that have a target."""
        return bool(workload.over_floor) if workload.is_sparse else not workload.is_small

    def adopt(self, x: Array | Parts) -> Any:
        return sparse.csr_array(x.arrays, shape=x.shape) if isinstance(x, Parts) else x

    def function_for(self, workload: Workload) -> Callable[..., Any]:
        return self.prepare(GRADIENTS.get(workload.name, workload.f))

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype, copy=False)

    def scatter_add(self, x: Array, index: Array, updates: Array) -> Array:
        result = x.copy()
        np.add.at(result, index, updates)
        return result

    def argsort(self, x: Array) -> Array:
        return np.argsort(x, stable=True)

    def topk(self, x: Array, k: int) -> tuple[Array, ...]:
        found = np.sort(np.argpartition(x, -k)[..., -k:])
        found = np.take_along_axis(found, self.argsort(-np.take_along_axis(x, found)))
        return np.take_along_axis(x, found), found

    def recurrence(self, a: Array, b: Array) -> Array:
        h = b.copy()
        for t in range(1, h.shape[1]):
            h[:, t] += a[:, t] * h[:, t - 1]
        return h

    def rsqrt(self, x: Array) -> Array:
        return 1 / np.sqrt(x)

    def softmax(self, x: Array, axis: int) -> Array:
        return self.cast(special.softmax(self.cast(x, "float32"), axis), x.dtype)

    def unit_rows(self, x: Array, weight: Array) -> Array:
        return super().unit_rows(x, self.cast(weight, "float32"))  # or it is cast for every row


class Reference(NumPy):
    """NumPy in float64, with no rounding on the way."""

    def adopt(self, x: Array | Parts) -> Any:
        adopted = super().adopt(x)
        return adopted if adopted.dtype.kind == "i" else adopted.astype(np.float64)

    def cast(self, x: Array, dtype: str) -> Array:
        return x


def cumsum_grad(xp: NumPy, seed: Array, x: Array) -> tuple[Array, ...]:
    e = np.exp(x)
    return np.cumsum(e, 1), np.cumsum(seed[:, ::-1], 1)[:, ::-1] * e


def recurrence_grad(xp: NumPy, seed: Array, a: Array, b: Array) -> tuple[Array, ...]:
    h = xp.recurrence(a, b)
    by_b = xp.recurrence(np.roll(a, -1, 1)[:, ::-1], seed[:, ::-1])[:, ::-1]
    by_a = np.zeros_like(a)
    np.multiply(by_b[:, 1:], h[:, :-1], out=by_a[:, 1:])
    return h, by_a, by_b


def rms_norm_grad(xp: NumPy, seed: Array, x: Array, weight: Array) -> tuple[Array, ...]:
    seed, x, weight = (xp.cast(a, "float32") for a in (seed, x, weight))
    scale = xp.rsqrt(np.mean(x * x, -1, keepdims=True) + 1e-5)
    unit, g = x * scale, seed * weight
    by_x = (g - unit * np.mean(g * unit, -1, keepdims=True)) * scale
    return tuple(xp.cast(a, "float16") for a in (unit * weight, by_x, np.sum(seed * unit, 0)))


def sinkhorn_grad(xp: NumPy, seed: Array, x: Array) -> tuple[Array, ...]:
    start = xp.softmax(x, -1)
    m, steps = start + 1e-6, []
    for axis in [-2] + [-1, -2] * 19:
        divisor = m.sum(axis, keepdims=True) + 1e-6
        m = m / divisor
        steps.append((axis, divisor, m))
    g = seed
    for axis, divisor, out in reversed(steps):
        g = (g - (g * out).sum(axis, keepdims=True)) / divisor
    return m, start * (g - (g * start).sum(-1, keepdims=True))


GRADIENTS = {
    "cumsum_grad": cumsum_grad,
    "recurrence_grad": recurrence_grad,
    "rms_norm_grad": rms_norm_grad,
    "sinkhorn_1m_grad": sinkhorn_grad,
}
