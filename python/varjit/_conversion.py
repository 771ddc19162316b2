"""Vars from data: Python's numbers, NumPy's arrays and those of other libraries."""

from typing import Any, cast

import numpy as np

from varjit import _core
from varjit._core import DType, Var
from varjit._dtypes import MAX_RANK
from varjit._floats import LiveFloat
from varjit._interchange import from_cuda_array_interface
from varjit._types import DeviceLike, DTypeLike

# NumPy rounds to these as varjit does. The other floats are rounded by a kernel.
_NOT_NUMPY_FLOATS = (_core.bfloat16, _core.float8_e4m3fn, _core.float8_e5m2)
_PYTHON_TYPES: dict[np.dtype[Any], type] = {np.dtype(float): float, np.dtype(complex): complex}


def marked(x: Var, requires_grad: bool) -> Var:
    """`x` itself, with that setting."""
    x.requires_grad = requires_grad
    return x


def _holds_python_numbers(data: object) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, int | float | complex | list | tuple) and not isinstance(
        data, np.generic
    )


def _holds_vars(data: object, depth: int = 0) -> bool:
    if not isinstance(data, list | tuple) or depth > MAX_RANK:
        return False
    types = set(map(type, data))
    nested = any(issubclass(kind, list | tuple) for kind in types)
    return Var in types or (nested and any(_holds_vars(item, depth + 1) for item in data))


def _to_host(data: object, dtype: DType | None) -> np.ndarray[Any, Any]:
    try:
        host = np.asarray(data)
        if host.dtype.kind not in "biufc" and host.dtype.type.__module__ != "ml_dtypes":
            raise TypeError(
                f"needs bools, 64-bit integers, floats or complex numbers, got {host.dtype}"
            )
        if dtype is None and host.dtype in _PYTHON_TYPES and _holds_python_numbers(data):
            dtype = _core._dtype_of("asarray", _PYTHON_TYPES[host.dtype])
        if host.dtype.kind == "c" and dtype not in (None, bool, _core.complex64, _core.complex128):
            raise TypeError(f"complex numbers would lose their imaginary parts in {dtype}")
        native = host.dtype.newbyteorder("=")
        saturates = (
            isinstance(data, np.ndarray)
            and host.dtype.kind in "fV"
            and dtype is not None
            and dtype.kind in "iu"
        )
        if dtype is None or dtype in _NOT_NUMPY_FLOATS or saturates:
            return np.asarray(host, native, order="C")
        with np.errstate(over="ignore"):
            # From `data` again, so that a Python int out of range is refused.
            return np.asarray(host if dtype.is_float else data, dtype.name, order="C")
    except TypeError as error:
        raise TypeError(f"asarray: {error}") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"asarray: {error}") from None


def _borrowed(data: object) -> Var | None:
    """A Var over the memory of another library's array, if `data` is one."""
    if hasattr(data, "__dlpack__"):
        return _core._from_dlpack(data)
    return from_cuda_array_interface(data) if hasattr(data, "__cuda_array_interface__") else None


def _shared(data: object, dtype: DType | None, device: DeviceLike | None) -> Var:
    try:
        x = data if isinstance(data, Var) else _borrowed(data)
    except BufferError as error:
        raise ValueError(f"asarray: copy is False, but {error}") from None
    if x is None or dtype not in (None, x.dtype) or device not in (None, x.device):
        raise ValueError(f"asarray: copy is False, but this {type(data).__name__} needs a copy")
    return x


def asarray(
    data: object,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Var:
    """A Var of a copy of `data`. Python floats become float32; an array keeps its dtype.

    Gradients flow to the Vars in `data`. With `copy=False` a Var is returned itself, and another
    library's array shares its memory, as with `from_dlpack`.
    """
    wanted = None if dtype is None else _core._dtype_of("asarray", dtype)
    if copy is not None and not copy:
        x = _shared(data, wanted, device)
        return marked(x, True) if requires_grad else x
    if type(data) is LiveFloat:
        data = _core._full("asarray", (), cast(float, data), wanted, device)
    elif _holds_vars(data):
        data = _core.stack(cast(list[Any], data))
    if isinstance(data, Var):
        x = _core._snapshot(data) if copy else data
        x = x.to_device(data.device if device is None else device)
    elif not isinstance(data, np.ndarray | np.generic) and (lent := _borrowed(data)) is not None:
        x = lent.copy().to_device(device)
        _core.eval(x)
    else:
        x = _core._from_host(_to_host(data, wanted), device)
    return marked(x if wanted is None or wanted == x.dtype else x.astype(wanted), requires_grad)


def array(
    data: object,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    copy: bool | None = True,
    requires_grad: bool = False,
) -> Var:
    """`asarray`, but by default a Var's memory is copied too."""
    return asarray(data, dtype, device=device, copy=copy, requires_grad=requires_grad)


def as_operand(data: object, beside: Var | None, assigned: bool) -> Var:
    """Host data as an op takes it. Python's numbers lose nothing that `beside` could hold."""
    if beside is None or not _holds_python_numbers(data) or _holds_vars(data):
        return asarray(data, device=None if beside is None else beside.device)
    dtype, flat = beside.dtype, np.asarray(data, object).ravel()
    kinds = set(map(type, flat))
    wanted: DTypeLike | None = None
    if dtype.kind in "iu" and kinds == {int}:
        wanted = dtype if assigned or (dtype == _core.uint64 and min(flat) >= 0) else None
    elif dtype in (_core.float64, _core.complex128) and kinds & {float, complex}:
        wanted = _core.complex128 if complex in kinds else _core.float64
    return asarray(data, wanted, device=beside.device)


def from_dlpack(
    data: object,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Var:
    """A Var that shares `data`'s memory, unless `dtype`, `device` or `copy` asks for a change.

    Pending work sees later writes to that memory, so evaluate it before writing.
    """
    x = _core._from_dlpack(data)
    return asarray(x, dtype, device=device, copy=copy, requires_grad=requires_grad)
