"""Rows that gather, scatter, sort and search."""

from __future__ import annotations

import math

import varjit as vj
from varjit import _core
from varjit._array.searching import _group_numbers
from varjit._text import check_choice
from varjit._types import Number
from varjit.jittor._table import as_index, as_row, row
from varjit.jittor._types import sizes


def _corner(shape: tuple[int, ...], but: int | None = None) -> tuple[slice, ...]:
    return tuple(slice(None if d == but else size) for d, size in enumerate(shape))


def _covered(op: str, x: vj.Var, dim: int, index: vj.Var) -> tuple[int, tuple[slice, ...]]:
    """The axis, and the key of the part of `x` that `index` can reach."""
    axis = _core._axis(op, dim, x.ndim)
    pairs = enumerate(zip(index.shape, x.shape, strict=False))
    if index.ndim != x.ndim or any(n > size and d != axis for d, (n, size) in pairs):
        raise ValueError(
            f"{op}: index must have the rank of x, and be no larger but along dim {dim}; "
            f"got {index.shape} for {x.shape}"
        )
    return axis, _corner(index.shape, axis)


@as_row("x index")
def gather(x: vj.Var, dim: int, index: vj.Var) -> vj.Var:
    """The elements that `index` picks along `dim`, in its shape."""
    axis, key = _covered("gather", x, dim, index)
    return vj.take_along_axis(x[key], index, axis)


def _scatter_multiply(x: vj.Var, index: vj.Var, src: vj.Var, axis: int) -> vj.Var:
    wrapped = vj.where(index < 0, index.astype(vj.int64) + x.shape[axis], index)
    places = [f"i{d}" for d in range(x.ndim)]
    places[axis] = f"@e0({','.join(places)})"
    extras = [_core._checked_index("scatter", wrapped, x, axis)]
    return x * vj.reindex_reduce(src, "multiply", x.shape, places, extras=extras)


_SCATTERS = {
    "void": vj.scatter,
    "add": vj.scatter_add,
    "multiply": _scatter_multiply,
    "maximum": vj.scatter_max,
    "minimum": vj.scatter_min,
}


@as_row("x index", operands="src")
def scatter(
    x: vj.Var, dim: int, index: vj.Var, src: vj.Var | Number, reduce: str = "void"
) -> vj.Var:
    """`x` with `src` where `gather` would read, or combined with it by the op `reduce`."""
    check_choice("scatter", "reduce", reduce, _SCATTERS)
    axis, key = _covered("scatter", x, dim, index)
    values = vj.asarray(src, x.dtype, device=x.device)
    if values.size == 1:
        values = values.reshape(()).broadcast_to(index.shape)
    if values.ndim != x.ndim or (part := values[_corner(index.shape)]).shape != index.shape:
        raise ValueError(f"scatter: src must cover index {index.shape}, got {values.shape}")
    changed = _SCATTERS[reduce](x[key], index, part, axis)
    if changed.shape == x.shape:
        return changed
    result = vj.asarray(x)
    result[key] = changed
    return result


@as_row("x index tensor")
def index_add(x: vj.Var, dim: int, index: vj.Var, tensor: vj.Var) -> vj.Var:
    """`x` with the slices of `tensor` added to those that `index` picks along `dim`."""
    if index.ndim != 1:
        raise ValueError(f"index_add: index must be a vector, got shape {index.shape}")
    return vj.scatter_add(x, index, tensor.astype(x.dtype), dim)


index_fill = row(
    "index_fill",
    lambda x, dim, indexs, val: vj.scatter(x, indexs.flatten(), val, dim),
    "`x` with `val` in the slices that `indexs` picks along `dim`.",
    "x indexs",
    operands="val",
)
index_select = row(
    "index_select",
    lambda input, dim, index: vj.take(input, index, dim),
    "The slices that `index` picks along `dim`.",
    "input index",
)
nonzero = row(
    "nonzero", lambda x: as_index(vj.argwhere(x)), "A row of indices for each nonzero element."
)
isin = row(
    "isin",
    lambda elements, test_elements, assume_unique=False, invert=False: vj.isin(
        elements, test_elements, invert=invert
    ),
    "Whether each element is one of `test_elements`.",
    operands="test_elements",
)


@as_row()
def sort(
    input: vj.Var, dim: int = -1, descending: bool = False, stable: bool = False
) -> tuple[vj.Var, vj.Var]:
    """The sorted values along `dim`, and their indices. It is always stable."""
    order = vj.argsort(input, dim, descending=descending)
    return vj.take_along_axis(input, order, dim), as_index(order)


@as_row()
def topk(
    input: vj.Var, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True
) -> tuple[vj.Var, vj.Var]:
    """The `k` greatest or least along `dim` in order, or all if they are fewer; and the indices."""
    axis = _core._axis("topk", -1 if dim is None else dim, input.ndim)
    count = min(*sizes("topk", "k", [k]), input.shape[axis])
    values, indices = vj.topk(input, count, axis, largest=bool(largest))
    return values, as_index(indices)


def _ranked(op: str, x: vj.Var, k: int, axis: int, keep: bool) -> tuple[vj.Var, vj.Var]:
    if not 1 <= k <= x.shape[axis]:
        raise ValueError(f"{op}: needs element {k}, counting from 1, of {x.shape[axis]}")
    index = vj.argsort(x, axis)[(slice(None),) * axis + (slice(k - 1, k),)]
    value, index = vj.take_along_axis(x, index, axis), as_index(index)
    return (value, index) if keep else (value.squeeze(axis), index.squeeze(axis))


@as_row()
def kthvalue(
    input: vj.Var, k: int, dim: int | None = None, keepdim: bool = False, keepdims: bool = False
) -> tuple[vj.Var, vj.Var]:
    """The k-th least element along `dim`, counting from 1, and its index."""
    axis = _core._axis("kthvalue", -1 if dim is None else dim, input.ndim)
    return _ranked("kthvalue", input, k, axis, keepdim or keepdims)


@as_row()
def median(
    x: vj.Var, dim: int | None = None, keepdim: bool = False, keepdims: bool = False
) -> vj.Var:
    """The middle element along `dim`, or of all. Of two it is the lower."""
    x, axis = (x.flatten(), 0) if dim is None else (x, _core._axis("median", dim, x.ndim))
    return _ranked("median", x, max((x.shape[axis] + 1) // 2, 1), axis, keepdim or keepdims)[0]


def _slice_numbers(x: vj.Var, axis: int) -> vj.Var:
    """For each slice along an axis, its place among the distinct ones in order."""
    count = x.shape[axis]
    if x.size == 0:
        return vj.zeros(count, vj.int64, device=x.device)
    rows = vj.moveaxis(x, axis, 0).reshape((count, -1))
    order = vj.lexsort(rows.T[::-1])
    differs = (rows[order[1:]] != rows[order[:-1]]).any(1)
    return _group_numbers(order, vj.pad(differs, (1, 0), constant_values=True))


@as_row()
def unique(
    input: vj.Var, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> vj.Var | tuple[vj.Var, ...]:
    """The distinct elements in order, or slices along `dim`; then what else is asked for."""
    if dim is not None:
        axis = _core._axis("unique", dim, input.ndim)
        _, firsts, inverse, counts = vj.unique_all(_slice_numbers(input, axis))
        values = vj.take(input, firsts, axis)
    elif return_inverse or return_counts:
        values, _, inverse, counts = vj.unique_all(input)
    else:
        return vj.unique_values(input)
    asked = ((inverse, return_inverse), (counts, return_counts))
    others = [as_index(x) for x, is_wanted in asked if is_wanted]
    return (values, *others) if others else values


def places_in_rows(rows: vj.Var, values: vj.Var, side: str) -> vj.Var:
    """varjit.searchsorted in each row of `rows`, for that row of `values`."""
    if rows.ndim == 1:
        return vj.searchsorted(rows, values, side)
    count = math.prod(rows.shape[:-1])
    search = vj.vmap(lambda row, wanted: vj.searchsorted(row, wanted, side))
    found: vj.Var = search(*(x.reshape((count, x.shape[-1])) for x in (rows, values)))
    return found.reshape(values.shape)


@as_row("sorted values")
def searchsorted(sorted: vj.Var, values: vj.Var, right: bool = False) -> vj.Var:
    """Where each value would go into a sorted vector, or into its own row of `sorted`."""
    if sorted.ndim > 1 and sorted.shape[:-1] != values.shape[:-1]:
        raise ValueError(
            "searchsorted: needs a vector, or shapes that differ only in the last axis; "
            f"got {sorted.shape} and {values.shape}"
        )
    return as_index(places_in_rows(sorted, values, "right" if right else "left"))


@as_row()
def histc(input: vj.Var, bins: int, min: float = 0.0, max: float = 0.0) -> vj.Var:
    """The float32 counts in equal bins from `min` to `max`; if both are 0, over all elements."""
    ends = float(min), float(max)
    count = _core._integer("histc", "bins", bins)
    return vj.histogram(input, count, ends if any(ends) else None)[0].astype(vj.float32)
