"""The greatest and least elements of a sparse matrix. A cell with no entry counts as 0."""

from varjit import _core
from varjit._array.creation import arange, zeros_like
from varjit._core import Var, where
from varjit.sparse._rows import Stored, ended


def _of_rows(a: Stored, greatest: bool) -> tuple[Var, Var]:
    """Each row's extreme, and the first column that has it."""
    (height, width), cells = a.shape, a.cells()
    data, row, col = cells.stored().coordinates()

    def first_column(is_found: Var, columns: Var) -> Var:
        return _core.segment_min(where(is_found, columns, width), row, height + 1)[:height]

    counts = (cells.indptr[1:] - cells.indptr[:-1]).astype(_core.int64)
    reduce = _core.segment_max if greatest else _core.segment_min
    stored = reduce(data.detach(), row, height + 1)[:height]
    clamp = _core.maximum if greatest else _core.minimum
    best = where(counts < width, clamp(stored, zeros_like(stored)), stored)
    is_best = (data == ended(best)[row]) | (data != data)
    hit = first_column(is_best, col)
    # Columns are in order, so the first gap is where one leaves its rank in the row.
    ranks = arange(data.size, dtype=_core.int64, device=data.device) - cells.indptr[row]
    gap = _core.minimum(first_column(col != ranks, ranks), counts)
    place = _core.minimum(hit, where(best == 0, gap, width))
    is_chosen = (row < height) & (col == ended(place)[row])
    values = cells.stored().pattern.row_sums(where(is_chosen, data, zeros_like(data)))
    return values.astype(data.dtype), place


def extreme(op: str, a: Stored, axis: int | None, keepdims: bool) -> Var:
    """For "max", "min", "argmax" or "argmin". With an axis, the rows of `a` must run along it."""
    if a.data.dtype.is_complex:
        raise TypeError(f"{op}: needs real values, got {a.data.dtype}")
    if a.shape[1] == 0 or (axis is None and a.shape[0] == 0):
        raise ValueError(f"{op}: a sparse matrix has no element along an axis of size 0")
    greatest = op.endswith("max")
    values, places = _of_rows(a, greatest)
    if axis is None:
        row = values.argmax() if greatest else values.argmin()
        values, places = values[row], row * a.shape[1] + places[row]
    found = places if op.startswith("arg") else values
    if not keepdims:
        return found
    return found.reshape(1, 1) if axis is None else _core.expand_dims(found, axis)
