"""Vars from data: Python's numbers, NumPy's arrays and those of other libraries."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from varjit import _core
from varjit._array.floats import LiveFloat
from varjit._array.host import NESTS, Host, host_array, leaf_types, refuse_masked
from varjit._core import DType, Var
from varjit._interchange import from_cuda_array_interface
from varjit._types import DeviceLike, DTypeLike

# NumPy rounds to these as varjit does. The other floats are rounded by a kernel.
_NOT_NUMPY_FLOATS = (_core.bfloat16, _core.float8_e4m3fn, _core.float8_e5m2)
_PYTHON_TYPES: dict[np.dtype[Any], type] = {np.dtype(float): float, np.dtype(complex): complex}
_NUMBERS = (int, float, complex, np.generic)
_DOUBLES = ("float64", "complex128")


def marked(x: Var, requires_grad: bool) -> Var:
    """`x` itself, with that setting."""
    x.requires_grad = requires_grad
    return x


def _is_weak(data: object, kinds: set[type]) -> bool:
    """Whether it is Python's numbers or lists, with no NumPy double to set their precision."""
    is_python = isinstance(data, (int, float, complex, *NESTS))
    return is_python and all(
        issubclass(kind, _NUMBERS) and not issubclass(kind, np.float64 | np.complex128)
        for kind in kinds
    )


def _to_host(data: object, kinds: set[type], dtype: DType | None) -> Host:
    host = host_array("asarray", data, kinds)
    if dtype is None and host.dtype in _PYTHON_TYPES and _is_weak(data, kinds):
        dtype = _core._dtype_of("asarray", _PYTHON_TYPES[host.dtype])
    if host.dtype.kind == "c" and dtype not in (None, bool, _core.complex64, _core.complex128):
        raise TypeError(f"asarray: complex numbers would lose their imaginary parts in {dtype}")
    saturates = (
        not isinstance(data, (int, float, *NESTS))
        and host.dtype.kind in "fV"
        and dtype is not None
        and dtype.kind in "iu"
    )
    if dtype is None or dtype in _NOT_NUMPY_FLOATS or saturates:
        return np.asarray(host, host.dtype.newbyteorder("="), order="C")
    try:
        with np.errstate(over="ignore"):
            # This converts `data` again, so that a Python int out of range is refused.
            return np.asarray(host if dtype.is_float else data, dtype.name, order="C")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"asarray: {error}") from None


def _own_dtype(x: object) -> str:
    """The name of an array's dtype, in any library. It is "" for Python's numbers and lists."""
    return str(getattr(x, "dtype", ""))


def _double_beside(x: Var | None) -> Var:
    return _core._full("asarray", (), 0.0, _core.float64, None if x is None else x.device)


def leader(items: Sequence[object]) -> Var | None:
    """A Var with the device and the precision that Python's numbers take among an op's arguments.

    The device is the first Var's. The precision is double if any array's is; NumPy's scalars count
    only where there is no array.
    """
    first = next((x for x in items if isinstance(x, Var)), None)
    if first is not None and first.dtype.name in _DOUBLES:
        return first
    arrays = [name for x in items if not isinstance(x, np.generic) and (name := _own_dtype(x))]
    is_double = any(name.endswith(_DOUBLES) for name in arrays or map(_own_dtype, items))
    return _double_beside(first) if is_double else first


def comparison_leader(*items: object, beside: Var | None = None) -> Var | None:
    """As `leader`, for a search. Python's floats are rounded only to meet an array of floats.

    `beside` is a further argument of the op, with which they are not compared.
    """
    usual = leader([*items, beside])
    if any("float" in name or "complex" in name for name in map(_own_dtype, items)):
        return usual
    has_floats = any(leaf_types("asarray", x) & {float, complex} for x in items)
    return _double_beside(usual) if has_floats else usual


def _leaves(data: object) -> list[object]:
    return [x for item in data for x in _leaves(item)] if isinstance(data, NESTS) else [data]


def _stacked(data: object, beside: Var | None) -> Var:
    if isinstance(data, NESTS) and Var in leaf_types("asarray", data):
        return _core.stack([_stacked(item, beside) for item in data])
    return _core._operand("asarray", list(data) if isinstance(data, NESTS) else data, beside)


def _borrowed(data: object) -> Var | None:
    """A Var over the memory of another library's array, if `data` is one."""
    refuse_masked("asarray", data)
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
        own = wanted or getattr(data, "dtype", None)
        data = _core._full("asarray", (), cast(float, data), own, device)
    kinds = set() if isinstance(data, Var) else leaf_types("asarray", data)
    if Var in kinds:
        data = _stacked(data, leader([*_leaves(data), wanted]))
    if isinstance(data, Var):
        x = _core._snapshot(data) if copy else data
        x = x.to_device(data.device if device is None else device)
    elif not isinstance(data, np.ndarray | np.generic) and (lent := _borrowed(data)) is not None:
        x = lent.copy().to_device(device)
        _core.eval(x)
    else:
        x = _core._from_host(_to_host(data, kinds, wanted), device)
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


def as_operand(data: object, other: object, assigned: bool) -> Var:
    """Host data as an op takes it. Python's numbers lose nothing that `other` could hold."""
    beside = other if isinstance(other, Var | None) else leader([other])
    device = None if beside is None else beside.device
    kinds = leaf_types("asarray", data)
    if Var in kinds:
        return asarray(_stacked(data, leader([*_leaves(data), beside])), device=device)
    if beside is None or not _is_weak(data, kinds):
        return asarray(data, device=device)
    wanted: DTypeLike | None = None
    if beside.dtype.kind in "iu" and kinds == {int}:
        is_unsigned = beside.dtype == _core.uint64 and host_array("asarray", data).min() >= 0
        wanted = beside.dtype if assigned or is_unsigned else None
    elif beside.dtype.name in _DOUBLES:
        if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
            wanted = _core.complex128
        elif any(issubclass(kind, float) for kind in kinds):
            wanted = _core.float64
    return asarray(data, wanted, device=device)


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
    refuse_masked("from_dlpack", data)
    x = _core._from_dlpack(data)
    return asarray(x, dtype, device=device, copy=copy, requires_grad=requires_grad)
