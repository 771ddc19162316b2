"""Reads Python's and NumPy's data, and refuses what would be misread."""

from collections import deque
from typing import Any, TypeAlias

import numpy as np

from varjit._array.dtypes import MAX_RANK
from varjit._array.floats import LiveFloat

Host: TypeAlias = np.ndarray[Any, Any]

NESTS = (list, tuple, deque)
_WHOLE = (int, np.integer, np.bool_)


def refuse_masked(op: str, data: object) -> None:
    """Every way to read a masked array as a plain one gives the values under its mask."""
    # The first test keeps numpy.ma from being imported.
    if type(data) is not np.ndarray and isinstance(data, np.ndarray) and np.ma.is_masked(data):
        raise TypeError(
            f"{op}: a Var has no mask, but this array has masked elements; fill them first, as "
            "with a.filled(0)"
        )


def refuse_matrix(data: object) -> None:
    if isinstance(data, np.matrix):
        raise TypeError(
            "multiply: * is the matrix product for np.matrix, but elementwise for a Var; use @, or "
            "np.asarray(matrix)"
        )


def leaf_types(op: str, data: object, depth: int = 0) -> set[type]:
    """The types of the items in nested lists. An array gives that of its elements."""
    if isinstance(data, np.ndarray):
        refuse_masked(op, data)
        return {data.dtype.type}
    if not isinstance(data, NESTS):
        return {data.__class__}  # which for a LiveFloat is its value's
    if depth >= MAX_RANK:
        raise ValueError(f"{op}: lists nest more than {MAX_RANK} deep, or hold themselves")
    types = set(map(type, data))
    if any(issubclass(kind, (*NESTS, np.ndarray, LiveFloat)) for kind in types):
        return set().union(*(leaf_types(op, item, depth + 1) for item in data))
    return types


def _advice(kinds: set[type]) -> str:
    """For data that NumPy holds as objects."""
    odd = [kind for kind in kinds if not issubclass(kind, int | float | complex | np.number)]
    if not odd:
        return "an int that does not fit in 64 bits; pass a float instead"
    kind = min(odd, key=str)
    if kind.__module__.startswith("scipy.sparse"):
        return f"SciPy's {kind.__name__}; use vj.sparse.from_scipy, or its toarray()"
    return "object" if kind is np.object_ else kind.__name__


def host_array(op: str, data: object, kinds: set[type] | None = None) -> Host:
    """`data` as a plain array of numbers. `kinds` are its `leaf_types`, if they are known."""
    kinds = leaf_types(op, data) if kinds is None else kinds
    try:
        host = np.asanyarray(data)
        if host.dtype.kind == "f" and kinds and all(issubclass(kind, _WHOLE) for kind in kinds):
            # NumPy rounds a mixture of int64 and uint64.
            exact = np.asarray(data, object).tolist()
            host = np.asarray(exact, np.int64 if (host < 0).any() else np.uint64)
    except TypeError as error:
        raise TypeError(f"{op}: {error}") from None
    except OverflowError:
        raise ValueError(f"{op}: no integer dtype holds both negative ints and 2**63") from None
    except ValueError as error:
        raise ValueError(f"{op}: {error}") from None
    refuse_masked(op, host)  # which an object's __array__ may give
    if host.dtype.kind not in "biufc" and host.dtype.type.__module__ != "ml_dtypes":
        got = _advice(kinds) if host.dtype == object else host.dtype.type.__name__.rstrip("_")
        raise TypeError(f"{op}: needs bools, 64-bit integers, floats or complex numbers, got {got}")
    return np.asarray(host)
