"""Variants of the scans, reductions and comparisons."""

import math
from collections.abc import Callable

from varjit import _core
from varjit._array.conversion import asarray, comparison_leader
from varjit._array.creation import full
from varjit._array.dtypes import finfo
from varjit._array.manipulation import along, operands, resized
from varjit._core import Var, _axis, _operand
from varjit._types import ArrayLike, DTypeLike, Ints, Number


def _cumulative(
    op: str,
    scan: Callable[..., Var],
    x: ArrayLike,
    axis: int | None,
    dtype: DTypeLike | None,
    initial: int | None,
) -> Var:
    x = _operand(op, x)
    if axis is None:
        if x.ndim > 1:
            raise ValueError(f"{op}: an array of shape {x.shape} needs an axis")
        x, axis = x.flatten(), 0
    axis = _axis(op, axis, x.ndim)
    y = scan(x, axis, dtype=dtype)
    if initial is None:
        return y
    return _core.concat(
        [full(resized(y.shape, axis, 1), initial, y.dtype, device=y.device), y], axis
    )


def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Var:
    """The standard's form of `cumsum`. With `include_initial` it starts with a 0."""
    return _cumulative(
        "cumulative_sum", _core.cumsum, x, axis, dtype, 0 if include_initial else None
    )


def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Var:
    """The standard's form of `cumprod`. With `include_initial` it starts with a 1."""
    return _cumulative(
        "cumulative_prod", _core.cumprod, x, axis, dtype, 1 if include_initial else None
    )


def diff(
    x: ArrayLike,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Var:
    """The `n`th differences of neighbours, once `prepend` and `append` are joined to the axis."""
    x, n = _operand("diff", x), _core._integer("diff", "n", n)
    axis = _axis("diff", axis, x.ndim)
    if n < 0:
        raise ValueError(f"diff: n must not be negative, got {n}")
    if n == 0:
        return x[...]

    def joinable(part: ArrayLike) -> Var:
        if isinstance(part, Number):
            part = asarray(part, _core._result_type("diff", x.dtype, [], [part]), device=x.device)
        part = _operand("diff", part, x)
        return part.broadcast_to(resized(x.shape, axis, 1)) if part.ndim == 0 else part

    y = _core.concat([joinable(part) for part in (prepend, x, append) if part is not None], axis)
    for _ in range(min(n, y.shape[axis])):
        later, earlier = y[along(axis, slice(1, None))], y[along(axis, slice(-1))]
        y = later != earlier if y.dtype == _core.bool else later - earlier
    return y


def nansum(x: ArrayLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """The sum of the elements that are not NaN."""
    x = _operand("nansum", x)
    return _core.where(x.isnan(), False, x).sum(axis, keepdims)


def nanmean(x: ArrayLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """The mean of the elements that are not NaN."""
    return _core._nanmean(x, axis, keepdims)


def nanvar(
    x: ArrayLike, axis: Ints | None = None, *, ddof: float = 0, keepdims: bool = False
) -> Var:
    """The variance of the elements that are not NaN."""
    return _core._nanvar(x, axis, keepdims, ddof)


def nanstd(
    x: ArrayLike, axis: Ints | None = None, *, ddof: float = 0, keepdims: bool = False
) -> Var:
    """The standard deviation of the elements that are not NaN."""
    return _core._nanstd(x, axis, keepdims, ddof)


def _nan_extreme(
    op: str,
    reduce: Callable[..., Var],
    loser: float,
    x: ArrayLike,
    axis: Ints | None,
    keepdims: bool,
) -> Var:
    x = _operand(op, x)
    if not x.dtype.is_float:
        return reduce(x, axis, keepdims)
    y = reduce(_core.where(x.isnan(), loser, x), axis, keepdims)
    return _core.where(x.isnan().all(axis, keepdims), math.nan, y)


def nanmax(x: ArrayLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """The greatest element that is not NaN, if there is one."""
    return _nan_extreme("nanmax", _core.max, -math.inf, x, axis, keepdims)


def nanmin(x: ArrayLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """The least element that is not NaN, if there is one."""
    return _nan_extreme("nanmin", _core.min, math.inf, x, axis, keepdims)


def nan_to_num(
    x: ArrayLike, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Var:
    """With numbers in the place of NaN and the infinities; for those, by default the extremes."""
    x = _operand("nan_to_num", x)
    if x.dtype.is_complex:
        parts = (
            nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (x.real, x.imag)
        )
        return _core.complex(*parts)
    if not x.dtype.is_float:
        return x[...]
    limits = finfo(x)
    y = _core.where(x == math.inf, limits.max if posinf is None else posinf, x)
    y = _core.where(x == -math.inf, limits.min if neginf is None else neginf, y)
    return _core.where(x.isnan(), nan, y)


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Var:
    """Whether abs(a - b) <= atol + rtol * abs(b), or both are the same infinity."""
    x, y = operands("isclose", (a, b), comparison_leader(a, b))
    if {x.dtype.kind, y.dtype.kind} in ({"i"}, {"u"}):  # a float64 may not tell them apart
        distance = x.maximum(y).astype(_core.uint64) - x.minimum(y).astype(_core.uint64)
        return (x == y) | (distance <= atol + rtol * abs(y.astype(_core.float64)))
    wide = _core.complex128 if x.dtype.is_complex or y.dtype.is_complex else _core.float64
    x, y = (
        asarray(given if isinstance(given, Number) else z, wide, device=z.device)
        for given, z in ((a, x), (b, y))
    )
    close = (x == y) | (y.isfinite() & (abs(x - y) <= atol + rtol * abs(y)))
    return close | (x.isnan() & y.isnan()) if equal_nan else close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere. Reads the arrays."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def array_equal(a: ArrayLike, b: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether two arrays have the same shape and elements. Reads them."""
    x, y = operands("array_equal", (a, b), comparison_leader(a, b))
    if x.shape != y.shape:
        return False
    return bool(((x == y) | (x.isnan() & y.isnan()) if equal_nan else x == y).all())
