"""The frameworks that varjit is compared with on a GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from frameworks import Framework
from workloads import Array, Csr


class Peer(Framework):
    def wait(self, result: Any) -> None:
        torch.cuda.synchronize()


class Torch(Peer):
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

    def take_rows(self, x: Array, index: Array) -> Array:
        return x.index_select(0, index)

    def take_along_axis(self, x: Array, index: Array, axis: int) -> Array:
        return x.gather(axis, index)

    def scatter_add(self, x: Array, index: Array, updates: Array) -> Array:
        return x.index_add(0, index, updates)

    def topk(self, x: Array, k: int) -> tuple[Array, ...]:
        return x.topk(k)

    def sort(self, x: Array) -> Array:
        return x.sort().values

    def argsort(self, x: Array) -> Array:
        return x.argsort(stable=True)

    def transposed_product(self, a: Any, v: Array) -> Array:
        return a.t() @ v


class Reference(Torch):
    """PyTorch in float64, with no rounding on the way."""

    def adopt(self, x: torch.Tensor | Csr) -> Any:
        if isinstance(x, Csr):
            return super().adopt(x._replace(data=x.data.double()))
        return x.double() if x.is_floating_point() else x

    def topk(self, x: Array, k: int) -> tuple[Array, ...]:
        return tuple(part[..., :k] for part in x.sort(descending=True, stable=True))

    def cast(self, x: Array, dtype: str) -> Array:
        return x


class TorchCompile(Torch):
    name = "torch.compile"
    sparse = False

    def prepare(self, f: Callable[..., Any]) -> Callable[..., Any]:
        torch.compiler.reset()
        return torch.compile(lambda *args: f(self, *args), dynamic=False)


class Jax(Peer):
    name = "JAX"

    def __init__(self) -> None:
        import jax

        self.jax = jax
        self.borrow(jax.numpy, "exp tanh abs clip cumsum sum mean max take_along_axis sort argsort")
        self.topk = jax.lax.top_k
        self.rsqrt, self.softmax, self.vjp = jax.lax.rsqrt, jax.nn.softmax, jax.vjp

    def adopt(self, x: torch.Tensor) -> Array:
        return self.jax.numpy.from_dlpack(x if x.is_floating_point() else x.int())  # its default

    def scatter_add(self, x: Array, index: Array, updates: Array) -> Array:
        return x.at[index].add(updates)

    def prepare(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return self.jax.jit(partial(f, self))

    def wait(self, result: Any) -> None:
        self.jax.block_until_ready(result)


class Cupy(Peer):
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
