"""Parts of a sparse matrix: rows, columns, elements and diagonals."""

import numbers
from typing import Any

import numpy as np

from varjit import _core
from varjit._array.creation import arange, zeros_like
from varjit._array.manipulation import broadcast_arrays
from varjit._core import Var, where
from varjit._text import brief
from varjit.sparse._rows import Rows, Runs, Stored, ended, fitted, room

_ROOM_FOR_EACH_ENTRY = 2  # of the matrix, where those of gathered rows cannot be counted


def split_key(key: Any) -> tuple[Any, Any]:
    """An index for the rows, and one for the columns."""
    parts = list(key) if isinstance(key, tuple) else [key]
    gap = next((k for k, part in enumerate(parts) if part is Ellipsis), len(parts))
    parts[gap : gap + 1] = [slice(None)] * (2 - len(parts) + (gap < len(parts)))
    if len(parts) != 2 or any(x is None or x is Ellipsis or isinstance(x, bool) for x in parts):
        raise IndexError(f"sparse: a matrix takes an index for each of 2 axes, got {brief(key)}")
    return parts[0], parts[1]


def is_whole(index: object, size: int) -> bool:
    return isinstance(index, slice) and range(size)[index] == range(size)


def _positions(a: Stored, index: Any, axis: int) -> Var:
    """The rows or columns that an index picks, by the rules for a Var."""
    size = a.shape[axis]
    if isinstance(index, numbers.Integral) and not -size <= int(index) < size:
        raise IndexError(f"sparse: index {index} is out of range for axis {axis} of {a.shape}")
    return arange(size, dtype=_core.int64, device=a.data.device)[index]


def lines(a: Stored, index: Any, axis: int, nnz: int | None = None) -> Rows:
    """The chosen rows, or with axis=1 the chosen columns as rows. An int picks one."""
    chosen = _positions(a, np.asarray(index) if isinstance(index, tuple) else index, axis)
    if chosen.ndim > 1:
        raise IndexError(f"sparse: rows or columns are picked by a vector, got {chosen.shape}")
    rows = (a.T if axis else a).rows()
    runs = Runs.of_rows(rows, chosen.flatten())
    most = rows.data.size * (min(chosen.size, 1) if isinstance(index, slice) else chosen.size)
    count = room("take", nnz, most, _ROOM_FOR_EACH_ENTRY * rows.data.size)
    if count is None:
        return rows.at(runs.locate(int(runs.total))[1], runs.offsets)
    picked = rows.at(runs.locate(count)[1], _core.minimum(runs.offsets, count))
    return fitted("take", picked, runs.total <= count)


def elements(a: Stored, rows: Any, columns: Any) -> Var:
    """Those at each pair of coordinates."""
    height, width = a.shape
    if height * width >= 2**62:
        raise ValueError(f"sparse: picking elements needs under 2**62 cells, got {a.shape}")
    i, j = broadcast_arrays(_positions(a, rows, 0), _positions(a, columns, 1))
    data, row, col = a.cells().stored().coordinates()
    keys, wanted = row.astype(_core.int64) * width + col, i * width + j
    places = _core.searchsorted(keys, wanted)
    return ended(data)[where(ended(keys, -1)[places] == wanted, places, keys.size)]


def diagonal(a: Stored, k: int) -> Var:
    height, width = a.shape
    k = max(min(_core._integer("diagonal", "k", k), width), -height)
    length = min(height + min(k, 0), width - max(k, 0))
    data, row, col = a.coordinates()
    is_on = (row < height) & (col.astype(_core.int64) - row == k)
    places = where(is_on, _core.minimum(row, col), length)
    column = Stored.of_coordinates(data, places, zeros_like(places), (length, 1))
    return column.pattern.row_sums(data).astype(data.dtype)
