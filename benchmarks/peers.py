"""The frameworks that varjit is compared with on a GPU."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._higher_order_ops import associative_scan  # a prototype, with no public name

import cub_device
import cusparse
from frameworks import Framework
from workloads import F64, Array, Parts, Workload, then


class Peer(Framework):
    def wait(self, result: Any) -> None:
        torch.cuda.synchronize()


class Torch(Peer):
    name = "PyTorch"

    def __init__(self) -> None:
        self.borrow(torch, "exp tanh rsqrt abs clip softmax cumsum")
        self.vjp = torch.func.vjp

    def adopt(self, x: torch.Tensor | Parts) -> Any:
        if not isinstance(x, Parts):
            return x
        data, first, second = x.arrays
        if x.format == "csr":
            return torch.sparse_csr_tensor(second, first, data, x.shape)
        cells = torch.stack([first, second]).long()
        return torch.sparse_coo_tensor(cells, data, x.shape, is_coalesced=True)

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

    def recurrence(self, a: Array, b: Array) -> Array:
        states = [0]
        for factor, term in zip(a.unbind(1), b.unbind(1), strict=True):
            states.append(factor * states[-1] + term)
        return torch.stack(states[1:], 1)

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

    def transpose(self, a: Any) -> Any:
        return a.t()

    def unseen(self, a: Any) -> Any:
        return a  # it keeps nothing from one call to the next

    def values_gradient(self, a: Any, b: Array, seed: Array) -> Array:
        return torch.sparse.sampled_addmm(a, seed, b.T, beta=0).values()

    def todense(self, a: Any) -> Array:
        return a.to_dense()

    def fromdense(self, x: Array) -> tuple[Array, ...]:
        a = x.to_sparse_csr()
        return a.values(), a.col_indices(), a.crow_indices()


class Reference(Torch):
    """PyTorch in float64, with no rounding on the way."""

    def adopt(self, x: torch.Tensor | Parts) -> Any:
        if isinstance(x, Parts):
            return super().adopt(x._replace(arrays=tuple(map(self.adopt, x.arrays))))
        return x.double() if x.is_floating_point() else x

    def topk(self, x: Array, k: int) -> tuple[Array, ...]:
        return tuple(part[..., :k] for part in x.sort(descending=True, stable=True))

    def cast(self, x: Array, dtype: str) -> Array:
        return x


class TorchCompile(Torch):
    name = "torch.compile"

    def __init__(self, forgets: bool = True) -> None:
        """Unless it `forgets` them, functions that were prepared earlier stay compiled."""
        super().__init__()
        self.forgets = forgets

    def runs(self, workload: Workload) -> bool:
        return not workload.is_sparse

    def recurrence(self, a: Array, b: Array) -> Array:
        return associative_scan(then, (a, b), 1)[1]

    def prepare(self, f: Callable[..., Any]) -> Callable[..., Any]:
        if self.forgets:
            torch.compiler.reset()
        return torch.compile(lambda *args: f(self, *args), dynamic=False)


class Jax(Peer):
    name = "JAX"

    def __init__(self) -> None:
        import jax

        self.jax = jax
        self.borrow(jax.numpy, "exp tanh abs clip cumsum sum mean max take_along_axis sort argsort")
        self.topk, self.associative_scan = jax.lax.top_k, jax.lax.associative_scan
        self.rsqrt, self.softmax, self.vjp = jax.lax.rsqrt, jax.nn.softmax, jax.vjp

    def runs(self, workload: Workload) -> bool:
        return not workload.is_sparse and F64 not in workload.operands  # which it would round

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

    def runs(self, workload: Workload) -> bool:
        return workload.is_sparse_product

    def adopt(self, x: torch.Tensor | Parts) -> Any:
        import cupy
        from cupyx.scipy.sparse import coo_matrix, csr_matrix

        if not isinstance(x, Parts):
            return cupy.from_dlpack(x)
        data, *index = map(self.adopt, x.arrays)
        if x.format == "csr":
            matrix = csr_matrix((data, *index), shape=x.shape)
        else:
            matrix = coo_matrix((data, tuple(index)), shape=x.shape)
        matrix.has_canonical_format = True  # or each product would sort the shared arrays
        return matrix


class Cusparse(Peer):
    name = "cuSPARSE"

    def runs(self, workload: Workload) -> bool:
        return workload.is_sparse_product

    def adopt(self, x: torch.Tensor | Parts) -> Any:
        return cusparse.Matrix(x) if isinstance(x, Parts) else x


class Cub(Peer):
    name = "CUB"

    def __init__(self) -> None:
        self.borrow(cub_device, "cumsum sum sort argsort")

    def runs(self, workload: Workload) -> bool:
        """Those that are one such op along the last axis."""
        names = r"(arg)?sort_.*|(cum)?sum_(1d|rows)|cumsum_(2000x3007|nd_2047)"
        return re.fullmatch(names, workload.name) is not None

    def adopt(self, x: torch.Tensor) -> Array:
        return x


PEERS = (Torch, TorchCompile, Jax, Cupy, Cusparse, Cub)
