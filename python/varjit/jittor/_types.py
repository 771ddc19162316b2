"""Shapes and dtypes that compare and print as Jittor's do."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias, cast, overload

import ml_dtypes
import numpy as np

import varjit as vj
import varjit.jittor as jt
from varjit import _core
from varjit._types import DTypeLike, Number

Data: TypeAlias = "jt.Var | Number | np.ndarray[Any, Any] | Sequence[Any]"

_SPELLINGS = {"float": "float32", "double": "float64", "half": "float16", "int": "int32"}


class NanoVector(tuple[int, ...]):
    """A shape: a tuple that also equals, and adds to, a list."""

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, list | tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> NanoVector: ...
    def __getitem__(self, key: SupportsIndex | slice) -> int | NanoVector:
        sizes = tuple(self)
        return NanoVector(sizes[key]) if isinstance(key, slice) else sizes[key]

    def __add__(self, other: Iterable[Any]) -> NanoVector:
        return NanoVector((*self, *other))

    def __radd__(self, other: Iterable[int]) -> NanoVector:
        return NanoVector((*other, *self))

    def __repr__(self) -> str:
        return "[" + "".join(f"{size}," for size in self) + "]"

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)


class NanoString(str):
    """A dtype: its name, which also casts when called."""

    def __call__(self, data: Data) -> jt.Var:
        return jt.array(data, self)

    def __eq__(self, other: object) -> bool:
        return vj_dtype("dtype", self) == (
            _SPELLINGS.get(other, other) if isinstance(other, str) else other
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()

    def __repr__(self) -> str:
        return str(self)

    def is_float(self) -> bool:
        """Whether it is a floating-point dtype."""
        return vj_dtype("dtype", self).is_float

    def is_int(self) -> bool:
        """Whether it is an integer dtype, signed or not."""
        return vj_dtype("dtype", self).kind in "iu"

    def is_bool(self) -> bool:
        """Whether it is bool."""
        return self == "bool"


def vj_dtype(op: str, dtype: DTypeLike) -> vj.DType:
    if isinstance(dtype, str):
        dtype = _SPELLINGS.get(str(dtype), str(dtype))
    return vj.int32 if dtype is int else _core._dtype_of(op, dtype)


def finfo(dtype: DTypeLike) -> np.finfo[Any]:
    """NumPy's limits of a float dtype, also for bfloat16."""
    name = vj.finfo(vj_dtype("finfo", dtype)).dtype.name
    limits: np.finfo[Any] = cast(Any, ml_dtypes).finfo(name)
    return limits


def iinfo(dtype: DTypeLike) -> np.iinfo[Any]:
    """NumPy's limits of an integer dtype."""
    return np.iinfo(np.dtype(vj.iinfo(vj_dtype("iinfo", dtype)).dtype.name))


def sizes(op: str, name: str, values: object) -> tuple[int, ...]:
    """An int or several, of which any may be a Var of one element."""
    if isinstance(values, jt.Var):
        values = values.tolist()
    elif isinstance(values, list | tuple | range):
        values = [v.item() if isinstance(v, jt.Var) else v for v in values]
    return _core._integers(op, name, values)


def spread_sizes(op: str, name: str, arguments: tuple[object, ...]) -> tuple[int, ...]:
    """Sizes that were passed either one by one or as a sequence."""
    return sizes(op, name, arguments[0] if len(arguments) == 1 else arguments)
