"""The few names that the workloads are written in, and varjit behind them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import varjit as vj
from workloads import Array, Parts, Workload, then


class Framework:
    """Subclasses also have the functions that Varjit borrows."""

    name: str
    sum: Callable[..., Array]
    softmax: Callable[..., Array]

    def runs(self, workload: Workload) -> bool:
        return True

    def prepare(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """A function that queues f's work."""
        return partial(f, self)

    def wait(self, result: Any) -> None:
        """Returns when the work that `result` comes from is done."""

    def sinkhorn_by_hand(self, x: Array) -> Array:
        m = self.softmax(x, -1) + 1e-6
        for axis in [-2] + [-1, -2] * 19:
            m = m / (self.sum(m, axis, keepdims=True) + 1e-6)
        return m

    def sinkhorn(self, x: Array) -> Array:
        return self.sinkhorn_by_hand(x)

    def recurrence(self, a: Array, b: Array) -> Array:
        return self.associative_scan(then, (a, b), axis=1)[1]

    def unit_rows(self, x: Array, weight: Array) -> Array:
        """RMSNorm by hand, before it is rounded."""
        y = self.cast(x, "float32")
        return y * self.rsqrt(self.mean(y * y, -1, keepdims=True) + 1e-5) * weight

    def rms_norm(self, x: Array, weight: Array) -> Array:
        return self.cast(self.unit_rows(x, weight), "float16")

    def cast(self, x: Array, dtype: str) -> Array:
        return x.astype(dtype)

    def permute(self, x: Array, axes: tuple[int, ...]) -> Array:
        return x.transpose(axes)

    def take_rows(self, x: Array, index: Array) -> Array:
        return x[index]

    def transpose(self, a: Any) -> Any:
        return a.T

    def borrow(self, library: Any, names: str) -> None:
        for name in names.split():
            setattr(self, name, getattr(library, name))


class Varjit(Framework):
    name = "varjit"

    def __init__(self) -> None:
        self.borrow(vj, "exp tanh rsqrt abs clip softmax cumsum sum mean max vjp rms_norm sinkhorn")
        self.borrow(vj, "take_along_axis scatter_add sort argsort topk associative_scan")

    def adopt(self, x: Array | Parts) -> Any:
        if not isinstance(x, Parts):
            return vj.from_dlpack(x)
        # Copies, since nothing is kept of memory that another library may write to.
        parts = tuple(vj.array(self.adopt(array)) for array in x.arrays)
        vj.eval(parts)
        return getattr(vj.sparse, x.format.upper())(parts, x.shape)

    def prepare(self, f: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            result = f(self, *args)
            vj.eval(result)
            return result

        return call

    def wait(self, result: Any) -> None:
        vj.synchronize()

    def unseen(self, a: vj.sparse.CSR) -> vj.sparse.CSR:
        return vj.sparse.CSR((a.data, a.indices.copy(), a.indptr.copy()), a.shape)

    def values_gradient(self, a: vj.sparse.CSR, b: Array, seed: Array) -> Array:
        return vj.grad(a @ b, a.data, seed)

    def todense(self, a: vj.sparse.CSR) -> Array:
        return a.todense()

    def fromdense(self, x: Array) -> tuple[Array, ...]:
        return vj.sparse.csr_fromdense(x)
