"""The frameworks, behind the few names that the workloads are written in."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import varjit as vj
from workloads import Csr

Array = Any


class Framework:
    """Subclasses also have exp, tanh, rsqrt, abs, clip, softmax, cumsum, sum, mean and max."""

    name: str
    dense = True
    sparse = False
    sum: Callable[..., Array]
    softmax: Callable[..., Array]

    def prepare(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """A function that queues f's work."""
        return partial(f, self)

    def wait(self, result: Any) -> None:
        torch.cuda.synchronize()

    def sinkhorn_by_hand(self, x: Array) -> Array:
        m = self.softmax(x, -1) + 1e-6
        for axis in [-2] + [-1, -2] * 19:
            m = m / (self.sum(m, axis, keepdims=True) + 1e-6)
        return m

    def sinkhorn(self, x: Array) -> Array:
        return self.sinkhorn_by_hand(x)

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

    def transposed_product(self, a: Any, v: Array) -> Array:
        return a.T @ v

    def borrow(self, library: Any, names: str) -> None:
        for name in names.split():
            setattr(self, name, getattr(library, name))


class Varjit(Framework):
    name = "varjit"
    sparse = True

    def __init__(self) -> None:
        self.borrow(vj, "exp tanh rsqrt abs clip softmax cumsum sum mean max vjp rms_norm sinkhorn")

    def adopt(self, x: torch.Tensor | Csr) -> Any:
        if isinstance(x, Csr):
            return vj.sparse.CSR(tuple(map(self.adopt, x)), shape=x.shape)
        return vj.from_dlpack(x)

    def prepare(self, f: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            result = f(self, *args)
            vj.eval(result)
            return result

        return call

    def wait(self, result: Any) -> None:
        vj.synchronize()

    def transposed_product(self, a: Any, v: Array) -> Array:
        return v @ a


class Torch(Framework):
    name = "PyTorch"
    sparse = True

    def __init__(self) -> None:
        self.borrow(torch, "exp tanh rsqrt abs clip softmax cumsum")
        self.vjp = torch.func.vjp

    def adopt(self, x: torch.Tensor | Csr) -> Any:
        if isinstance(x, Csr):
            return torch.sparse_csr_tensor(x.indptr, x.indices, x.data, x.shape)
        return x

    def sum(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return x.sum(axis, keepdim=keepdims)

    def mean(self, x: Array, axis: int, keepdims: bool = False) -> Array:
        return x.mean(axis, keepdim=keepdims)

    def max(self, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        return x.amax(() if axis is None else axis, keepdim=keepdims)

    def cast(self, x: Array, dtype: str) -> Array:
        return x.to(getattr(torch, dtype))

    def permute(self, x: Array, axes: tuple[int, ...]) -> Array:
        return x.permute(axes)

    def rms_norm(self, x: Array, weight: Array) -> Array:
        return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-5)

    def transposed_product(self, a: Any, v: Array) -> Array:
        return a.t() @ v


class Reference(Torch):
    """PyTorch in float64, with no rounding on the way."""

    def adopt(self, x: torch.Tensor | Csr) -> Any:
        return super().adopt(x._replace(data=x.data.double()) if isinstance(x, Csr) else x.double())

    def cast(self, x: Array, dtype: str) -> Array:
        return x


class TorchCompile(Torch):
    name = "torch.compile"
    sparse = False

    def prepare(self, f: Callable[..., Any]) -> Callable[..., Any]:
        torch.compiler.reset()
        return torch.compile(lambda *args: f(self, *args), dynamic=False)


class Jax(Framework):
    name = "JAX"

    def __init__(self) -> None:
        import jax

        self.jax = jax
        self.borrow(jax.numpy, "exp tanh abs clip cumsum sum mean max")
        self.rsqrt, self.softmax, self.vjp = jax.lax.rsqrt, jax.nn.softmax, jax.vjp

    def adopt(self, x: torch.Tensor) -> Array:
        return self.jax.numpy.from_dlpack(x)

    def prepare(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return self.jax.jit(partial(f, self))

    def wait(self, result: Any) -> None:
        self.jax.block_until_ready(result)


class Cupy(Framework):
    name = "CuPy"
    dense = False
    sparse = True

    def adopt(self, x: torch.Tensor | Csr) -> Any:
        import cupy
        from cupyx.scipy.sparse import csr_matrix

        if not isinstance(x, Csr):
            return cupy.from_dlpack(x)
        matrix = csr_matrix(tuple(map(self.adopt, x)), shape=x.shape)
        matrix.has_canonical_format = True  # or each product would sort the shared arrays
        return matrix


PEERS = (Torch, TorchCompile, Jax, Cupy)
