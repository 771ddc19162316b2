"""Making Vars. Each function takes `dtype`, `device` and `requires_grad`."""

from typing import Any, TypedDict, Unpack, cast

import numpy as np

from varjit import _core
from varjit._core import DType, Var
from varjit._floats import LiveFloat
from varjit._types import ArrayLike, DeviceLike, DTypeLike, Ints, Number

_MAX_RANK = 32

# NumPy rounds to these as varjit does. The other floats are rounded by a kernel.
_NOT_NUMPY_FLOATS = (_core.bfloat16, _core.float8_e4m3fn, _core.float8_e5m2)


class Options(TypedDict, total=False):
    device: DeviceLike | None
    requires_grad: bool


def marked(x: Var, requires_grad: bool) -> Var:
    x.requires_grad = requires_grad
    return x


def _holds_python_numbers(data: object) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, int | float | list | tuple) and not isinstance(data, np.generic)


def _holds_vars(data: object, depth: int = 0) -> bool:
    if not isinstance(data, list | tuple) or depth > _MAX_RANK:
        return False
    types = set(map(type, data))
    nested = any(issubclass(kind, list | tuple) for kind in types)
    return Var in types or (nested and any(_holds_vars(item, depth + 1) for item in data))


def _to_host(data: object, dtype: DType | None) -> np.ndarray[Any, Any]:
    try:
        host = np.asarray(data)
        if host.dtype.kind not in "biuf" and host.dtype.type.__module__ != "ml_dtypes":
            raise TypeError(f"needs bools, 64-bit integers or real floats, got {host.dtype}")
        if dtype is None and host.dtype == np.float64 and _holds_python_numbers(data):
            dtype = _core._dtype_of("asarray", float)
        native = host.dtype.newbyteorder("=")
        if dtype is None or dtype in _NOT_NUMPY_FLOATS:
            return np.asarray(host, native, order="C")
        with np.errstate(over="ignore"):
            # From `data` again, so that a Python int out of range is refused.
            return np.asarray(host if dtype.is_float else data, dtype.name, order="C")
    except TypeError as error:
        raise TypeError(f"asarray: {error}") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"asarray: {error}") from None


def asarray(
    data: object,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """A Var of a copy of `data`. Python floats become float32; an array keeps its dtype.

    Gradients flow to the Vars in `data`.
    """
    wanted = None if dtype is None else _core._dtype_of("asarray", dtype)
    if type(data) is LiveFloat:
        data = _core._full("asarray", (), cast(float, data), wanted, device)
    elif _holds_vars(data):
        data = _core.stack(cast(list[Any], data))
    if isinstance(data, Var):
        x = data.to_device(data.device if device is None else device)
    elif hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray | np.generic):
        x = _core._from_dlpack(data).copy().to_device(device)
        _core.eval(x)
    else:
        x = _core._from_host(_to_host(data, wanted), device)
    return marked(x if wanted is None or wanted == x.dtype else x.astype(wanted), requires_grad)


array = asarray


def from_dlpack(
    data: object,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """A Var that shares `data`'s memory, unless `dtype` or `device` asks for a change.

    Pending work sees later writes to that memory, so evaluate it before writing.
    """
    return asarray(_core._from_dlpack(data), dtype, device=device, requires_grad=requires_grad)


def _filled(
    op: str,
    shape: Ints,
    value: Number,
    dtype: DTypeLike | None,
    **options: Unpack[Options],
) -> Var:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{op}: options are dtype, device and requires_grad; got {name!r}")
    x = _core._full(op, shape, value, dtype, options.get("device"))
    return marked(x, options.get("requires_grad", False))


def full(
    shape: Ints, fill_value: Number, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Var:
    """One value everywhere. It takes no memory unless it is evaluated itself."""
    return _filled("full", shape, fill_value, dtype, **options)


def zeros(shape: Ints, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    return _filled("zeros", shape, 0.0, dtype, **options)


def ones(shape: Ints, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    return _filled("ones", shape, 1.0, dtype, **options)


def full_like(
    x: ArrayLike, fill_value: Number, dtype: DTypeLike | None = None, **options: Unpack[Options]
) -> Var:
    """Like `full`, with the shape of `x` and by default its dtype and device."""
    model = x if isinstance(x, Var) else asarray(x)
    options["device"] = options.get("device") or model.device
    return full(model.shape, fill_value, model.dtype if dtype is None else dtype, **options)


def zeros_like(x: ArrayLike, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    return full_like(x, 0, dtype, **options)


def ones_like(x: ArrayLike, dtype: DTypeLike | None = None, **options: Unpack[Options]) -> Var:
    return full_like(x, 1, dtype, **options)


def arange(
    start: Number,
    stop: Number | None = None,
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
    start: float,
    stop: float,
    num: int,
    dtype: DTypeLike | None = None,
    *,
    endpoint: bool = True,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """`num` evenly spaced values, computed in float64."""
    if not isinstance(num, int | np.integer) or num < 0:
        raise ValueError(f"linspace: num must be an int of at least 0, got {num!r}")
    steps = max(num - 1 if endpoint else num, 1)
    index = arange(num, dtype="float64", device=device)
    values = _core.where(index == steps, stop, index * ((stop - start) / steps) + start)
    wanted = _core._dtype_of("linspace", float if dtype is None else dtype)
    return marked((values if wanted.is_float else values.floor()).astype(wanted), requires_grad)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """Ones on diagonal `k`, zeros elsewhere."""
    shape = (n_rows, n_rows if n_cols is None else n_cols)
    rows, columns = (
        arange(n, device=device) for n in _filled("eye", shape, 0, None, device=device).shape
    )
    diagonal = rows[:, None] + k == columns
    return marked(diagonal.astype(float if dtype is None else dtype), requires_grad)
