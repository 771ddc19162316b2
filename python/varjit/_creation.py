"""Making Vars. Each function takes `dtype`, `device` and `requires_grad`."""

from typing import Any, TypedDict, Unpack, cast

import numpy as np

from varjit import _core
from varjit._core import DType, Var
from varjit._floats import LiveFloat
from varjit._interchange import from_cuda_array_interface
from varjit._types import ArrayLike, DeviceLike, DTypeLike, Ints, Number

_MAX_RANK = 32

# NumPy rounds to these as varjit does. The other floats are rounded by a kernel.
_NOT_NUMPY_FLOATS = (_core.bfloat16, _core.float8_e4m3fn, _core.float8_e5m2)
_PYTHON_TYPES: dict[np.dtype[Any], type] = {np.dtype(float): float, np.dtype(complex): complex}


class Options(TypedDict, total=False):
    device: DeviceLike | None
    requires_grad: bool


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
    if not isinstance(data, list | tuple) or depth > _MAX_RANK:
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


def _shared(op: str, data: object, dtype: DType | None, device: DeviceLike | None) -> Var:
    try:
        x = data if isinstance(data, Var) else _borrowed(data)
    except BufferError as error:
        raise ValueError(f"{op}: copy is False, but {error}") from None
    if x is None or dtype not in (None, x.dtype) or device not in (None, x.device):
        raise ValueError(f"{op}: copy is False, but this {type(data).__name__} needs a copy")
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
        x = _shared("asarray", data, wanted, device)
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


def _filled(
    op: str,
    shape: Ints,
    value: ArrayLike,
    dtype: DTypeLike | None,
    **options: Unpack[Options],
) -> Var:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{op}: options are dtype, device and requires_grad; got {name!r}")
    x = _core._full(op, shape, value, dtype, options.get("device"))
    return marked(x, options.get("requires_grad", False))


def full(
    shape: Ints,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Var:
    """One value everywhere. It takes no memory unless it is evaluated itself."""
    if isinstance(fill_value, Var | np.ndarray | list | tuple):
        values = asarray(fill_value, dtype, device=options.get("device"))
        return asarray(values.broadcast_to(shape), **options)
    if dtype is None and isinstance(fill_value, np.generic):
        dtype = fill_value.dtype
    return _filled("full", shape, fill_value, dtype, **options)


def zeros(shape: Ints, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    """Zeros, in float32 by default."""
    return _filled("zeros", shape, 0.0, dtype, **options)


def ones(shape: Ints, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    """Ones, in float32 by default."""
    return _filled("ones", shape, 1.0, dtype, **options)


def empty(shape: Ints, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    """The same as `zeros`, which costs nothing either."""
    return _filled("empty", shape, 0.0, dtype, **options)


def full_like(
    x: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Var:
    """Like `full`, with the shape of `x` and by default its dtype and device."""
    model = x if isinstance(x, Var) else asarray(x)
    options["device"] = options.get("device") or model.device
    return full(model.shape, fill_value, model.dtype if dtype is None else dtype, **options)


def zeros_like(x: ArrayLike, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    """Zeros, with the shape of `x` and by default its dtype and device."""
    return full_like(x, 0, dtype, **options)


def empty_like(x: ArrayLike, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    """The same as `zeros_like`."""
    return full_like(x, 0, dtype, **options)


def ones_like(x: ArrayLike, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    """Ones, with the shape of `x` and by default its dtype and device."""
    return full_like(x, 1, dtype, **options)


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
    return marked(_core._arange(start, stop, step, dtype, device), requires_grad)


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
    steps, span = max(num - 1 if endpoint else num, 1), last - first
    index = index.reshape(num, *(1,) * span.ndim)
    values = _core.where(index == steps, last, index * (span / steps) + first)
    usual = complex if values.dtype.is_complex else float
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
    **options: Unpack[Options],
) -> Var:
    """`base` to the power of each value of `linspace`."""
    exponents = linspace(
        start, stop, num, "float64", endpoint=endpoint, device=options.get("device")
    )
    return asarray(base**exponents, float if dtype is None else dtype, **options)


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
        arange(n, device=device) for n in _filled("eye", shape, 0, None, device=device).shape
    )
    diagonal = rows[:, None] + _core._integer("eye", "k", k) == columns
    return marked(diagonal.astype(float if dtype is None else dtype), requires_grad)


def identity(n: int, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    """The square `eye`."""
    return eye(n, dtype=dtype, **options)
