"""Finding elements: the nonzero ones, the greatest, the distinct ones and those in a set.

Where a result's shape depends on values, the function reads them, so it cannot be under `jit`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from varjit import _core
from varjit._array.conversion import comparison_leader, leader
from varjit._array.creation import arange, full, zeros
from varjit._array.manipulation import resized
from varjit._core import Var, _operand
from varjit._types import ArrayLike, Ints, Number

_FEW = 32  # candidates, which are quicker to compare with than to sort and search


class TopK(NamedTuple):
    """What `topk` returns."""

    values: Var
    indices: Var


class UniqueAll(NamedTuple):
    """What `unique_all` returns."""

    values: Var
    indices: Var
    inverse_indices: Var
    counts: Var


class UniqueCounts(NamedTuple):
    """What `unique_counts` returns."""

    values: Var
    counts: Var


class UniqueInverse(NamedTuple):
    """What `unique_inverse` returns."""

    values: Var
    inverse_indices: Var


def topk(x: ArrayLike, k: int, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` greatest (or least) elements along an axis in order, and their indices.

    NaN is the greatest, and of equal elements the first comes first.
    """
    return TopK(*_core._topk(x, k, axis, largest))


def flatnonzero(x: ArrayLike) -> Var:
    """The indices of the nonzero elements of the flattened array. Reads `x`."""
    return _core._flat_nonzero("flatnonzero", x)


def _coordinates(positions: Var, shape: tuple[int, ...]) -> tuple[Var, ...]:
    later = []
    for size in shape[:0:-1]:
        later.append(positions % size)
        positions = positions // size
    return (positions, *reversed(later))


def nonzero(x: ArrayLike, /) -> tuple[Var, ...]:
    """For each axis, the indices of the nonzero elements. Reads `x`."""
    x = _operand("nonzero", x)
    if x.ndim == 0:
        raise ValueError("nonzero: x needs at least one axis, got shape ()")
    return _coordinates(_core._flat_nonzero("nonzero", x), x.shape)


def argwhere(x: ArrayLike) -> Var:
    """A row of indices for each nonzero element. Reads `x`."""
    return _core.stack(nonzero(x), 1)


def count_nonzero(x: ArrayLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """How many elements are nonzero."""
    x = _operand("count_nonzero", x)
    axes = None if axis is None else _core._axes("count_nonzero", axis, x.ndim)
    return x.astype(_core.bool).sum(axes, keepdims)


def unravel_index(indices: ArrayLike, shape: Ints) -> tuple[Var, ...]:
    """For each axis of `shape`, the coordinates of these row-major positions."""
    sizes = _core._integers("unravel_index", "shape", shape)
    given = _operand("unravel_index", indices)
    # Unlike an index, a position does not count from the end.
    every = arange(math.prod(sizes), device=given.device)
    return _coordinates(_core._checked_index("unravel_index", given, every, 0), sizes)


def put_along_axis(x: Var, indices: ArrayLike, values: ArrayLike, axis: int) -> None:
    """Updates `x` in place at the elements that `take_along_axis` would read."""
    if not isinstance(x, Var):
        raise TypeError(f"put_along_axis: x must be a Var, got {type(x).__name__}")
    shape = _operand("put_along_axis", indices, x).shape
    if len(shape) != x.ndim:
        raise ValueError(f"put_along_axis: indices {shape} must have as many axes as x {x.shape}")
    ones = (1,) * x.ndim
    key: list[ArrayLike] = [
        arange(size, device=x.device).reshape(resized(ones, d, size))
        for d, size in enumerate(x.shape)
    ]
    key[_core._axis("put_along_axis", axis, x.ndim)] = indices
    x[tuple(key)] = values


def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Var:
    """The choice whose condition is the first that holds, or else `default`."""
    if len(condlist) != len(choicelist) or len(condlist) == 0:
        raise ValueError(
            f"select: needs a choice for each condition, got {len(choicelist)} for {len(condlist)}"
        )
    beside = leader([*choicelist, default, *condlist])
    choices = [
        x if isinstance(x, Number) else _operand("select", x, beside)
        for x in (*choicelist, default)
    ]
    # Numbers take the dtype of all the arrays, also where two of them meet first.
    dtypes = [x.dtype for x in choices if isinstance(x, Var)]
    numbers = [x for x in choices if not isinstance(x, Var)]
    result: Any = choices.pop()
    if not isinstance(result, Var):
        dtype = _core._result_type("select", dtypes[0] if dtypes else bool, dtypes, numbers)
        result = full((), result, dtype, device=None if beside is None else beside.device)
    for condition, choice in zip(condlist[::-1], choices[::-1], strict=True):
        result = _core.where(condition, choice, result)
    return cast(Var, result)


def _openings(ordered: Var, equal_nan: bool) -> Var:
    """Whether each element of a sorted vector differs from the one before."""
    later, earlier = ordered[1:], ordered[:-1]
    differs = later != earlier
    if equal_nan:
        differs &= ~(later.isnan() & earlier.isnan())
    return _core.concat([full(min(ordered.size, 1), True, device=ordered.device), differs])


def _group_numbers(order: Var, openings: Var) -> Var:
    return order.scatter(order, openings.cumsum() - 1)


def _unique(op: str, x: ArrayLike, traced: bool, equal_nan: bool = False) -> UniqueAll:
    """Results are computed only when wanted. The indices and the inverse should be `traced` if
    they will be, or the elements are sorted twice.
    """
    x = _operand(op, x)
    order = x.flatten().argsort()
    ordered = x.take(order) if traced else _core.sort(x, None)
    openings = _openings(ordered, equal_nan)
    starts = _core._flat_nonzero(op, openings)
    firsts = order.take(starts)
    ends = _core.concat([starts, full(1, x.size, device=x.device)])[1:]
    inverse = _group_numbers(order, openings).reshape(x.shape)
    return UniqueAll(ordered.take(starts), firsts, inverse, ends - starts)


def unique_all(x: ArrayLike, /) -> UniqueAll:
    """The distinct elements in order, where each first occurs, which each element is, and how often
    each occurs. Every NaN is distinct. Reads `x`.
    """
    return _unique("unique_all", x, traced=True)


def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    """The `values` and `counts` of `unique_all`."""
    found = _unique("unique_counts", x, traced=False)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    """The `values` and `inverse_indices` of `unique_all`."""
    found = _unique("unique_inverse", x, traced=True)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: ArrayLike, /) -> Var:
    """The `values` of `unique_all`."""
    return _unique("unique_values", x, traced=False).values


def unique(
    x: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    equal_nan: bool = True,
) -> Any:
    """NumPy's form of `unique_all`: the values, or a tuple of them and what else is asked for."""
    values, *others = _unique("unique", x, return_index or return_inverse, equal_nan)
    flags = return_index, return_inverse, return_counts
    wanted = [other for other, flag in zip(others, flags, strict=True) if flag]
    return (values, *wanted) if wanted else values


def _isin(x: Var, candidates: Var) -> Var:
    if candidates.size <= _FEW:
        return (x[..., None] == candidates).any(-1)
    if x.dtype.is_complex or candidates.dtype.is_complex:
        both = _core.concat([x.flatten(), candidates])
        order = both.argsort()
        groups = _group_numbers(order, _openings(both.take(order), False))
        present = zeros(both.size, bool, device=x.device).scatter(groups[x.size :], True)
        return present.take(groups[: x.size]).reshape(x.shape)
    ordered = _core.sort(
        candidates.astype(_core._result_type("isin", x.dtype, [candidates.dtype], []))
    )
    return (
        ordered.take(ordered.searchsorted(x.astype(ordered.dtype)).minimum(ordered.size - 1)) == x
    )


def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Var:
    """Whether each element of `x1` equals one of `x2`."""
    beside = comparison_leader(x1, x2)
    if isinstance(x2, Number):
        found = _core.equal(_operand("isin", x1, beside), x2)
    elif isinstance(x1, Number):
        found = _core.equal(x1, _operand("isin", x2, beside)).any()
    else:
        found = _isin(_operand("isin", x1, beside), _operand("isin", x2, beside).flatten())
    return ~found if invert else found
