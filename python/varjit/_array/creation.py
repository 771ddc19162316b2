"""Vars from nothing. Each function takes `dtype`, `device` and `requires_grad`."""

from typing import Any

import numpy as np

from varjit import _core
from varjit._array.conversion import asarray, leader, marked
from varjit._array.dtypes import iinfo
from varjit._array.host import host_array
from varjit._core import DType, Var
from varjit._text import brief
from varjit._types import ArrayLike, DeviceLike, DTypeLike, Ints, Number


def check_fill(op: str, value: ArrayLike, dtype: DType) -> None:
    """Refuses to truncate or wrap a value, for ops that take their dtype from another array."""
    if dtype.kind not in "biu" or (type(value) is int and value in (0, 1)):
        return
    given = value if isinstance(value, Var) else host_array(op, value)
    is_same_kind = given.dtype.kind in ("b" if dtype.kind == "b" else "biu")
    with np.errstate(invalid="ignore"):
        if isinstance(given, Var):
            is_kept = is_same_kind
        else:
            is_kept = bool((given.real.astype(dtype.dtype) == given).all())
    if not is_kept:
        error = ValueError if is_same_kind else TypeError
        raise error(f"{op}: {brief(value)} does not fit in {dtype}; cast the array with astype")


def full(
    shape: Ints,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """One value everywhere. It takes no memory unless it is evaluated itself."""
    if isinstance(fill_value, Var | np.ndarray | list | tuple):
        values = asarray(fill_value, dtype, device=device)
        return asarray(values.broadcast_to(shape), requires_grad=requires_grad)
    if dtype is None and isinstance(fill_value, np.generic):
        dtype = fill_value.dtype
    return marked(_core._full("full", shape, fill_value, dtype, device), requires_grad)


def zeros(
    shape: Ints,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """Zeros, in float32 by default."""
    return marked(_core._full("zeros", shape, 0.0, dtype, device), requires_grad)


def ones(
    shape: Ints,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """Ones, in float32 by default."""
    return marked(_core._full("ones", shape, 1.0, dtype, device), requires_grad)


def empty(
    shape: Ints,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """The same as `zeros`, which costs nothing either."""
    return marked(_core._full("empty", shape, 0.0, dtype, device), requires_grad)


def full_like(
    x: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """Like `full`, with the shape of `x` and by default its dtype and device."""
    model = x if isinstance(x, Var) else asarray(x)
    device = device or model.device
    if dtype is None:
        check_fill("full_like", fill_value, model.dtype)
        dtype = model.dtype
    return full(model.shape, fill_value, dtype, device=device, requires_grad=requires_grad)


def zeros_like(
    x: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """Zeros, with the shape of `x` and by default its dtype and device."""
    return full_like(x, 0, dtype, device=device, requires_grad=requires_grad)


empty_like = zeros_like


def ones_like(
    x: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """Ones, with the shape of `x` and by default its dtype and device."""
    return full_like(x, 1, dtype, device=device, requires_grad=requires_grad)


def _check_range(start: Any, step: Any, count: int, dtype: DType) -> None:
    first, step = (x if isinstance(x, int | float) else x.item() for x in (start, step))
    last, limits = first + step * (count - 1), iinfo(dtype)
    if first % 1 != 0 or (count > 1 and step % 1 != 0):
        raise TypeError(f"arange: {dtype} needs a whole start and step, got {first} and {step}")
    if min(first, last) < limits.min or max(first, last) > limits.max:
        raise ValueError(f"arange: the values from {first} to {last} do not fit in {dtype}")


def arange(
    start: Number | Var,
    stop: Number | Var | None = None,
    step: Number = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """From `start` up to but not including `stop`; with one argument, from 0 up to it."""
    if stop is None:
        start, stop = 0, start
    x = _core._arange(start, stop, step, dtype, device)
    if dtype is not None and x.dtype.kind in "iu" and x.size > 0:
        _check_range(start, step, x.size, x.dtype)
    return marked(x, requires_grad)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    dtype: DTypeLike | None = None,
    *,
    endpoint: bool = True,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """`num` evenly spaced values, computed in double precision. Arrays give a new axis 0."""
    if (num := _core._integer("linspace", "num", num)) < 0:
        raise ValueError(f"linspace: num must be an int of at least 0, got {num}")
    device = device or next((x.device for x in (start, stop) if isinstance(x, Var)), None)
    index = arange(num, dtype="float64", device=device)
    first, last = (
        _core._operand("linspace", end, index) + zeros((), "float64", device=device)
        for end in (start, stop)
    )
    unit = _core.where((last - first).isinf(), 0.5, 1)  # where the span would overflow
    steps, span = max(num - 1 if endpoint else num, 1), last * unit - first * unit
    index = index.reshape(num, *(1,) * span.ndim)
    values = _core.where(index == steps, last, (index * (span / steps) + first * unit) / unit)
    usual: DTypeLike = complex if values.dtype.is_complex else float
    model = leader([end for end in (start, stop) if not isinstance(end, Number)])
    if model is not None and model.dtype in (_core.float64, _core.complex128):
        usual = values.dtype
    wanted = _core._dtype_of("linspace", usual if dtype is None else dtype)
    rounds_down = wanted.kind in "biu" and not values.dtype.is_complex
    return marked((values.floor() if rounds_down else values).astype(wanted), requires_grad)


def logspace(
    start: float,
    stop: float,
    num: int = 50,
    dtype: DTypeLike | None = None,
    *,
    endpoint: bool = True,
    base: float = 10.0,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """`base` to the power of each value of `linspace`."""
    exponents = linspace(start, stop, num, "float64", endpoint=endpoint, device=device)
    return asarray(base**exponents, float if dtype is None else dtype, requires_grad=requires_grad)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    k: int = 0,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """Ones on diagonal `k`, zeros elsewhere."""
    shape = (n_rows, n_rows if n_cols is None else n_cols)
    rows, columns = (
        arange(n, device=device) for n in _core._full("eye", shape, 0, None, device).shape
    )
    diagonal = rows[:, None] + _core._integer("eye", "k", k) == columns
    return marked(diagonal.astype(float if dtype is None else dtype), requires_grad)


def identity(
    n: int,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """The square `eye`."""
    return eye(n, dtype=dtype, device=device, requires_grad=requires_grad)
