"""Reductions, scans and sorts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, Self, TypeAlias, overload

import varjit as vj
import varjit.jittor as jt
from varjit import _core
from varjit._array.dtypes import at_least_single
from varjit._text import check_choice
from varjit._types import DTypeLike, Ints
from varjit.jittor import _cub
from varjit.jittor._handle import narrowed, unwrap, wrap
from varjit.jittor._types import Data, sizes, vj_dtype

_Fold: TypeAlias = Callable[[vj.Var, tuple[int, ...], bool], vj.Var]


class Method(Protocol):
    def __call__(
        self,
        dim: Ints | None = None,
        keepdims: bool = False,
        *,
        dims: Ints | None = None,
        keepdim: bool = False,
    ) -> jt.Var: ...


class Reduction(Protocol):
    """The type of `sum` and its like, as functions and as methods."""

    def __call__(
        self,
        x: Data,
        dim: Ints | None = None,
        keepdims: bool = False,
        *,
        dims: Ints | None = None,
        keepdim: bool = False,
    ) -> jt.Var: ...
    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: jt.Var, owner: type) -> Method: ...


_BY_NAME: dict[str, Reduction] = {}


def _axes(op: str, rank: int, dim: Ints | None, dims: Ints | None) -> tuple[int, ...]:
    if dim is not None and dims is not None:
        raise TypeError(f"{op}: takes dim or dims, got both: {dim} and {dims}")
    given = dims if dim is None else dim
    listed = () if given is None else sizes(op, "dims", given)
    return tuple(sorted({_core._axis(op, axis, rank) for axis in listed or range(rank)}))


def _reduction(op: str, name: str, fold: _Fold) -> Reduction:
    def function(
        x: Data,
        dim: Ints | None = None,
        keepdims: bool = False,
        *,
        dims: Ints | None = None,
        keepdim: bool = False,
    ) -> jt.Var:
        value = unwrap(name, x)
        axes = _axes(name, value.ndim, dim, dims)
        return wrap(narrowed(fold(value, axes, bool(keepdims or keepdim)), value))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Reduces with {op} over `dim` or `dims`; over all axes if there are none."
    _BY_NAME[op] = function
    return function


def _widely(fold: _Fold) -> _Fold:
    return lambda x, axes, keep: fold(at_least_single(x), axes, keep)


def _parity(x: vj.Var, axes: tuple[int, ...], keep: bool) -> vj.Var:
    return x.astype(vj.bool).sum(axes, keep) % 2 == 1


def _bitwise(op: str, fold: _Fold) -> Reduction:
    name = f"reduce_{op}"

    def bitwise(x: vj.Var, axes: tuple[int, ...], keep: bool) -> vj.Var:
        if x.dtype == vj.bool:
            return fold(x, axes, keep)
        if x.dtype.kind not in "iu":
            raise TypeError(f"{name}: needs integers or bools, got {x.dtype}")
        places = vj.arange(8 * x.dtype.itemsize, dtype=x.dtype, device=x.device)
        bits = fold((x[..., None] >> places) & 1, axes, keep)
        return (bits.astype(x.dtype) << places).sum(-1).astype(x.dtype)

    return _reduction(op, name, bitwise)


sum: Reduction = _reduction("add", "sum", _widely(vj.sum))
prod: Reduction = _reduction("multiply", "prod", _widely(vj.prod))
mean: Reduction = _reduction("mean", "mean", _widely(vj.mean))
max: Reduction = _reduction("maximum", "max", vj.max)
min: Reduction = _reduction("minimum", "min", vj.min)
all: Reduction = _reduction("logical_and", "all", vj.all)
any: Reduction = _reduction("logical_or", "any", vj.any)
reduce_logical_xor: Reduction = _reduction("logical_xor", "reduce_logical_xor", _parity)
reduce_bitwise_and: Reduction = _bitwise("bitwise_and", vj.all)
reduce_bitwise_or: Reduction = _bitwise("bitwise_or", vj.any)
reduce_bitwise_xor: Reduction = _bitwise("bitwise_xor", _parity)


def reduce(
    x: Data,
    op: str,
    dim: Ints | None = None,
    keepdims: bool = False,
    *,
    dims: Ints | None = None,
    keepdim: bool = False,
) -> jt.Var:
    """The reduction with the binary op of that name, or "mean"."""
    check_choice("reduce", "op", op, _BY_NAME)
    return _BY_NAME[op](x, dim, keepdims, dims=dims, keepdim=keepdim)


def var(
    x: Data,
    dim: Ints | None = None,
    dims: Ints | None = None,
    unbiased: bool = False,
    keepdims: bool = False,
    *,
    keepdim: bool = False,
) -> jt.Var:
    """The variance, which divides by n unless `unbiased`."""
    value = at_least_single(unwrap("var", x))
    axes = _axes("var", value.ndim, dim, dims)
    return wrap(vj.var(value, axes, bool(keepdims or keepdim), correction=int(unbiased)))


def std(
    x: Data, dim: Ints | None = None, keepdims: bool = False, *, keepdim: bool = False
) -> jt.Var:
    """The standard deviation, which divides by n - 1."""
    value = at_least_single(unwrap("std", x))
    axes = _axes("std", value.ndim, dim, None)
    return wrap(vj.std(value, axes, bool(keepdims or keepdim), correction=1))


def norm(
    x: Data, p: int = 2, dim: Ints = -1, keepdims: bool = False, *, keepdim: bool = False
) -> jt.Var:
    """The 1-norm or 2-norm along `dim`. At zero its gradient is zero."""
    if p not in (1, 2):
        raise ValueError(f"norm: p must be 1 or 2, got {p}")
    value = at_least_single(unwrap("norm", x))
    axes, keep = _axes("norm", value.ndim, dim, None), bool(keepdims or keepdim)
    if p == 2:
        return wrap(vj.norm(value, None, axes, keep))
    return wrap(narrowed(abs(value).sum(axes, keep), value))


def arg_reduce(
    x: Data, op: str, dim: int, keepdims: bool = False, *, keepdim: bool = False
) -> tuple[jt.Var, jt.Var]:
    """The index of the first "max" or "min" along `dim`, and the value there."""
    check_choice("arg_reduce", "op", op, ("max", "maximum", "min", "minimum"))
    value = unwrap("arg_reduce", x)
    axis = _core._axis("arg_reduce", dim, value.ndim)
    index = value.argmax(axis, True) if op.startswith("max") else value.argmin(axis, True)
    found = vj.take_along_axis(value, index, axis)
    if not (keepdims or keepdim):
        index, found = index.squeeze(axis), found.squeeze(axis)
    return wrap(index.astype(vj.int32)), wrap(found)


def argmax(
    x: Data, dim: int, keepdims: bool = False, *, keepdim: bool = False
) -> tuple[jt.Var, jt.Var]:
    """The index of the first maximum along `dim`, and its value."""
    return arg_reduce(x, "max", dim, keepdims or keepdim)


def argmin(
    x: Data, dim: int, keepdims: bool = False, *, keepdim: bool = False
) -> tuple[jt.Var, jt.Var]:
    """The index of the first minimum along `dim`, and its value."""
    return arg_reduce(x, "min", dim, keepdims or keepdim)


def argsort(
    x: Data, dim: int = -1, descending: bool = False, dtype: DTypeLike = "int32"
) -> tuple[jt.Var, jt.Var]:
    """The indices that sort `x` along `dim`, and the sorted values."""
    value = unwrap("argsort", x)
    order = vj.argsort(value, dim, descending=descending)
    values = vj.take_along_axis(value, order, dim)
    wanted, last = vj_dtype("argsort", dtype), value.shape[dim] - 1
    if wanted.kind in "iu" and last > vj.iinfo(wanted).max:
        raise ValueError(f"argsort: {wanted} cannot hold the index {last}")
    return wrap(order.astype(wanted)), wrap(values)


def _scan(op: str, scan: Callable[[vj.Var, int], vj.Var], x: Data, dim: int | None) -> jt.Var:
    value = unwrap(op, x)
    axis = _core._axis(op, -1 if dim is None else dim, value.ndim)
    return wrap(narrowed(scan(value, axis), value))


def cumsum(x: Data, dim: int | None = None) -> jt.Var:
    """Running sums along `dim`, by default the last axis."""
    return _scan("cumsum", vj.cumsum, x, dim)


def cub_cumsum(x: Data, dim: int | None = None) -> jt.Var:
    """`cumsum`, by CUB's BlockScan on a GPU."""
    return _scan("cub_cumsum", _cub.cumsum, x, dim)


def cumprod(x: Data, dim: int | None = None) -> jt.Var:
    """Running products along `dim`, by default the last axis."""
    return _scan("cumprod", vj.cumprod, x, dim)
