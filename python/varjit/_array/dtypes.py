"""Questions about dtypes, and about what this namespace supports."""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from varjit import _core
from varjit._core import Device, DType, Var
from varjit._text import brief
from varjit._types import DeviceLike, DTypeLike, Number

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
MAX_RANK = 32

_SIGNED = (_core.int8, _core.int16, _core.int32, _core.int64)
_UNSIGNED = (_core.uint8, _core.uint16, _core.uint32, _core.uint64)
_STANDARD_FLOATS = (_core.float32, _core.float64)
_OTHER_FLOATS = (_core.float16, _core.bfloat16, _core.float8_e4m3fn, _core.float8_e5m2)
_COMPLEX = (_core.complex64, _core.complex128)
_KINDS = {
    "bool": (_core.bool,),
    "signed integer": _SIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": _SIGNED + _UNSIGNED,
    "real floating": _STANDARD_FLOATS + _OTHER_FLOATS,
    "complex floating": _COMPLEX,
    "numeric": _SIGNED + _UNSIGNED + _STANDARD_FLOATS + _OTHER_FLOATS + _COMPLEX,
}
PARTS = dict(zip(_COMPLEX, _STANDARD_FLOATS, strict=True))

Kind = DTypeLike | tuple[DTypeLike, ...]


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a float dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's name for `smallest_normal`."""
        return self.smallest_normal


@dataclass(frozen=True)
class IntInfo:
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(op: str, x: object) -> DType:
    return _core._dtype_of(op, x.dtype if isinstance(x, Var | np.ndarray) else cast(DTypeLike, x))


def is_inexact(dtype: DType) -> bool:
    return dtype.is_float or dtype.is_complex


def working_dtype(x: Var) -> DType:
    return _core.float32 if x.dtype.itemsize < 4 else x.dtype


def at_least_single(x: Var) -> Var:
    """A 16-bit float in float32, where it would soon overflow or lose its small terms."""
    return x.astype(_core.float32) if x.dtype.is_float and x.dtype.itemsize == 2 else x


def finfo(type: DTypeLike | Var, /) -> FloatInfo:
    """The limits of a float dtype, or of each part of a complex one."""
    import ml_dtypes

    dtype = _dtype_of("finfo", type)
    if not is_inexact(dtype):
        raise TypeError(f"finfo: needs a float or complex dtype, got {dtype}")
    dtype = PARTS.get(dtype, dtype)
    limits = cast(Any, ml_dtypes).finfo(dtype.dtype)
    numbers = limits.eps, limits.max, limits.min, limits.smallest_normal
    eps, most, least, normal = map(float, numbers)
    return FloatInfo(limits.bits, eps, most, least, normal, dtype)


def iinfo(type: DTypeLike | Var, /) -> IntInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of("iinfo", type)
    if dtype not in _KINDS["integral"]:
        raise TypeError(f"iinfo: needs an integer dtype, got {dtype}")
    limits = np.iinfo(dtype.dtype)
    return IntInfo(limits.bits, limits.max, limits.min, dtype)


def isdtype(dtype: DTypeLike, kind: Kind) -> bool:
    """Whether `dtype` is a given dtype, or of a kind such as "integral", or any of a tuple."""
    given = _core._dtype_of("isdtype", dtype)
    if isinstance(kind, tuple):
        return any(isdtype(given, each) for each in kind)
    if not isinstance(kind, str):
        return given == _core._dtype_of("isdtype", kind)
    if kind not in _KINDS and kind not in map(str, _KINDS["numeric"]):
        raise ValueError(
            f"isdtype: kind must be a dtype or one of {list(_KINDS)}, got {brief(kind)}"
        )
    return given in _KINDS.get(kind, (kind,))


def result_type(*arrays_and_dtypes: DTypeLike | Var | Number) -> DType:
    """The dtype of an op on all of these. Numbers count only by their kind."""
    numbers = [x for x in arrays_and_dtypes if isinstance(x, Number)]
    dtypes = [_dtype_of("result_type", x) for x in arrays_and_dtypes if not isinstance(x, Number)]
    if not arrays_and_dtypes:
        raise ValueError("result_type: needs at least one array, dtype or number")
    return _core._result_type("result_type", _core.bool, dtypes, numbers)


def _holds_floats(source: FloatInfo, target: FloatInfo) -> bool:
    return target.eps <= source.eps and target.max >= source.max


def can_cast(from_: DTypeLike | Var, to: DTypeLike, /) -> bool:
    """Whether `to` holds every value of `from_` exactly."""
    source, target = _dtype_of("can_cast", from_), _core._dtype_of("can_cast", to)
    if _core.bool in (source, target):
        return source == _core.bool
    if is_inexact(source):
        keeps_kind = target.is_complex or (source.is_float and target.is_float)
        return keeps_kind and _holds_floats(finfo(source), finfo(target))
    given = iinfo(source)
    if is_inexact(target):
        return given.max.bit_length() <= 1 - math.log2(finfo(target).eps)
    return iinfo(target).min <= given.min and given.max <= iinfo(target).max


class __array_namespace_info__:
    """What varjit supports, as the array API standard asks for it."""

    def capabilities(self) -> dict[str, Any]:
        """Masks and data-dependent shapes work, though not under `jit`."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        """Where new Vars go."""
        return _core.flags.device

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        """The dtypes that Python's numbers become, on every device."""
        return {
            "real floating": _core.float32,
            "complex floating": _core.complex64,
            "integral": _core.int64,
            "indexing": _core.int64,
        }

    def dtypes(
        self, *, device: DeviceLike | None = None, kind: Kind | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes by name, which every device has."""
        standard = (_core.bool, *_SIGNED, *_UNSIGNED, *_STANDARD_FLOATS, *_COMPLEX)
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}

    def devices(self) -> tuple[Device, ...]:
        """The CPU, and each GPU."""
        names = ["cpu", *(f"cuda:{index}" for index in range(_core._count_gpus()))]
        return tuple(map(_core._parse_device, names))
