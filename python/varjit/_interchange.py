"""A Var outside varjit: in NumPy's ufuncs, as text, in pickles and __cuda_array_interface__."""

import sys
import warnings
from typing import Any

import numpy as np

from varjit import _core
from varjit._core import Var

_READ_WHOLE = 1 << 20  # elements; of a larger array, only those that are printed leave the device
_SAME_NAMES = """add subtract multiply divide floor_divide remainder matmul equal not_equal less
    less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor""".split()
_OPERATORS = {name: name for name in _SAME_NAMES} | {
    "power": "pow",
    "left_shift": "bitwise_left_shift",
    "right_shift": "bitwise_right_shift",
}


def represent(x: Var) -> str:
    return str(_core._with_reads(lambda: _as_text(x))[0])  # no gradient depends on text


def _as_text(x: Var) -> str:
    options = np.get_printoptions()
    abridged = x.size > options["threshold"]
    shown, edge = x, options["edgeitems"]
    if abridged and x.size > _READ_WHOLE:
        _core.eval(x)
        for axis, size in enumerate(x.shape):
            if size > 2 * edge:  # with one more in the middle, for NumPy to leave out
                shown = shown.take([*range(edge + 1), *range(size - edge, size)], axis)
    values = np.array2string(
        shown.numpy(), separator=", ", prefix="Var(", threshold=0 if abridged else sys.maxsize
    )
    shape = f"shape={x.shape}, " if abridged or x.size == 0 else ""
    marked = ", requires_grad=True" if x.requires_grad else ""
    return f"Var({values}, {shape}dtype={x.dtype}, device='{x.device}'{marked})"


def array_ufunc(x: Var, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Makes `array + x` and the other operators give Vars. All else, as `array += x`, reads `x`."""
    if method == "__call__" and not options and ufunc.__name__ in _OPERATORS:
        return getattr(_core, _OPERATORS[ufunc.__name__])(*inputs)
    if any(isinstance(y, Var) for y in (*options.get("out", ()), *inputs[: method == "at"])):
        raise TypeError(f"{ufunc.__name__}: NumPy cannot write to a Var; use its assign")

    def read(y: Any) -> Any:
        return y.numpy() if isinstance(y, Var) else y

    return getattr(ufunc, method)(
        *map(read, inputs), **{key: read(y) for key, y in options.items()}
    )


def reduce(x: Var) -> tuple[Any, ...]:
    """The elements are little-endian and row-major."""
    host = x.numpy()
    if sys.byteorder == "big":
        host = host.byteswap()
    return restore, (host.tobytes(), x.dtype.name, x.shape, str(x.device), x.requires_grad)


def restore(data: bytes, dtype: str, shape: tuple[int, ...], device: str, marked: bool) -> Var:
    """Stored pickles name this function, so its place and its arguments must stay."""
    host = np.frombuffer(data, _core._dtype_of("pickle", dtype).dtype).reshape(shape)
    if device != "cpu" and _core._parse_device(device).index >= _core._count_gpus():
        warnings.warn(f"pickle: there is no {device}, so a Var goes to the CPU", stacklevel=2)
        device = "cpu"
    x = _core._from_host(host.byteswap() if sys.byteorder == "big" else host, device)
    x.requires_grad = marked
    return x


def cuda_array_interface(x: Var) -> dict[str, Any]:
    """Version 3 of the interface, for a Var on a GPU. It waits for the value."""
    if x.device.type != "cuda" or x.dtype.dtype.type.__module__ != "numpy":
        raise AttributeError(
            f"__cuda_array_interface__: needs one of NumPy's own dtypes on a GPU, got {x.dtype} on "
            f"{x.device}; use DLPack"
        )
    address, read_only, strides = _core._lend_pointer(x)
    return {
        "version": 3,
        "shape": x.shape,
        "typestr": x.dtype.dtype.str,
        "data": (address, read_only),
        "strides": strides,
        "stream": None,
    }


def from_cuda_array_interface(owner: Any) -> Var:
    """Shares the memory, and keeps `owner` alive."""
    given = owner.__cuda_array_interface__
    dtype = np.dtype(given["typestr"])
    if given.get("mask") is not None or not dtype.isnative:
        raise BufferError("__cuda_array_interface__: cannot take a mask, or another byte order")
    address, read_only = given["data"]
    shape, strides = given["shape"], given.get("strides")
    return _core._adopt_pointer(
        owner, address, read_only, dtype, shape, strides, given.get("stream")
    )
