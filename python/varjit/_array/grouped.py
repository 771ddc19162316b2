"""Products with a matrix for each group of rows, as a mixture of experts needs.

Two products are each other's gradients. One takes each group of x's rows times its own matrix. The
other sums over each group's rows, and gives a matrix for it.
"""

from collections.abc import Sequence

from varjit import _core
from varjit._array.creation import arange, zeros
from varjit._array.dtypes import is_inexact, isdtype, result_type, working_dtype
from varjit._array.manipulation import operands
from varjit._core import Var, where
from varjit._types import ArrayLike


def _starts(ends: Var) -> Var:
    return _core.concat([ends[:1] * 0, ends[:-1]])


class _Tiles:
    """Cuts each group into tiles of one height, so that the products are a batch of equal ones.

    This is for doubles, complex numbers and old GPUs. Their library would need the groups' sizes on
    the host. The height is that of an average group. Whatever the groups' sizes, there are then at
    most two tiles for each, and their padding at most doubles the work.
    """

    def __init__(self, ends: Var, rows: int) -> None:
        self._rows, self._height = rows, -(-rows // len(ends))
        self._ends = _core.cummax(ends.clip(0, rows), 0)  # what is wrong with them is a fault
        starts = _starts(self._ends)
        counts = (self._ends - starts + self._height - 1) // self._height
        tile_ends = counts.cumsum(0)
        self._shifts = (tile_ends - counts) * self._height - starts  # from a row to its place
        tiles = self._range(min(rows, rows // self._height + len(ends)))
        self.groups = self._group_of(tiles, tile_ends)
        places = tiles[:, None] * self._height + self._range(self._height)
        self._sources = places - self._shifts[self.groups][:, None]

    def _range(self, count: int) -> Var:
        return arange(count, dtype=_core.int64, device=self._ends.device)

    @staticmethod
    def _group_of(items: Var, ends: Var) -> Var:
        """Items past the last end count to the last group."""
        return _core.minimum(ends.searchsorted(items, "right"), len(ends) - 1)

    def cut(self, x: Var) -> Var:
        """(rows, n) as (tiles, height, n), padded with zeros."""
        is_row = self._sources < self._ends[self.groups][:, None]
        return where(is_row[..., None], x[where(is_row, self._sources, 0)], 0)

    def join(self, tiles: Var) -> Var:
        rows = self._range(self._rows)
        is_grouped = rows < self._ends[-1]
        places = where(is_grouped, rows + self._shifts[self._group_of(rows, self._ends)], 0)
        return where(is_grouped[:, None], tiles.reshape((-1, tiles.shape[-1]))[places], 0)


def _compute_rows(x: Var, w: Var, ends: Var) -> Var:
    if 0 in (x.size, w.size):
        return zeros((len(x), w.shape[2]), x.dtype, device=x.device)
    if _core._has_own_products(x):
        return _core._grouped_rows(x, w, ends).astype(x.dtype, copy=False)
    tiles = _Tiles(ends, len(x))
    return tiles.join(tiles.cut(x) @ w[tiles.groups])


def _compute_sums(x: Var, y: Var, ends: Var) -> Var:
    if 0 in (x.size, y.size, ends.size):
        return zeros((len(ends), x.shape[1], y.shape[1]), x.dtype, device=x.device)
    if _core._has_own_products(x):
        sums = _core._grouped_sums(x, y, ends)
    else:
        tiles = _Tiles(ends, len(x))
        parts = _core.matmul(tiles.cut(x).mT, tiles.cut(y), dtype=working_dtype(x))
        sums = _core.segment_sum(parts, tiles.groups, len(ends))
    return sums.astype(x.dtype, copy=False)


def _conj(x: Var) -> Var:
    """That of a real array would be a copy."""
    return x if x.dtype.is_float else x.conj()


def _rows_gradient(seed: Var, _: Var, x: Var, w: Var, ends: Var) -> Sequence[Var]:
    return _by_rows(seed, _conj(w).mT, ends), _summed(_conj(x), seed, ends)


def _sums_gradient(seed: Var, _: Var, x: Var, y: Var, ends: Var) -> Sequence[Var]:
    return _by_rows(_conj(y), seed.mT, ends), _by_rows(_conj(x), seed, ends)


_rows = _core._composite("grouped_matmul", _rows_gradient)
_sums = _core._composite("grouped_matmul", _sums_gradient)


def _by_rows(x: Var, w: Var, ends: Var) -> Var:
    """x[group] @ w[i], for each group i."""
    return _rows(lambda: _compute_rows(x, w, ends), x, w, ends)


def _summed(x: Var, y: Var, ends: Var) -> Var:
    """The stack of x[group].T @ y[group]."""
    return _sums(lambda: _compute_sums(x, y, ends), x, y, ends)


def grouped_matmul(x: ArrayLike, w: ArrayLike, ends: ArrayLike) -> Var:
    """Multiplies each group of the rows of x (rows, k) by its own matrix of w (groups, k, n).

    Group i has the rows from ends[i - 1], or 0, up to ends[i]. It may be empty. Rows past the last
    end give zeros. Nothing is read to the host, so ends that fall or lie outside x raise ValueError
    when the result is read.
    """
    op = "grouped_matmul"
    x, w, ends = operands(op, (x, w, ends))
    if x.ndim != 2 or w.ndim != 3 or x.shape[1] != w.shape[1] or ends.shape != w.shape[:1]:
        raise ValueError(
            f"{op}: needs x (rows, k), w (groups, k, n) and ends (groups,), got {x.shape}, "
            f"{w.shape} and {ends.shape}"
        )
    for operand in (x, w):
        if not is_inexact(operand.dtype) or operand.dtype.itemsize < 2:
            raise TypeError(f"{op}: needs floats of 16 bits or more, got {operand.dtype}")
    if ends.size > 0 and not isdtype(ends.dtype, "integral"):
        raise TypeError(f"{op}: ends must be integers, got {ends.dtype}")
    if not x.device == w.device == ends.device:
        raise ValueError(f"{op}: x, w and ends are on {x.device}, {w.device} and {ends.device}")
    ends = ends.astype(_core.int64, copy=False)
    message = f"{op}: ends must not fall, and must lie from 0 to the {len(x)} rows; got {{}}"
    ends = _core._checked(ends, (_starts(ends) <= ends) & (ends <= len(x)), message)
    dtype = result_type(x, w)
    return _by_rows(x.astype(dtype, copy=False), w.astype(dtype, copy=False), ends)
