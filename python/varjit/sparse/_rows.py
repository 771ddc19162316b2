"""A matrix's parts by rows, and the steps that ops which make a new pattern share."""

from typing import NamedTuple, Self

from varjit import _core
from varjit._array.creation import arange, full
from varjit._core import Var, _Pattern

Shape = tuple[int, int]

_LEAST_ROOM = 2**16  # entries


class Stored(NamedTuple):
    """A matrix of any format."""

    pattern: _Pattern
    data: Var

    @property
    def shape(self) -> Shape:
        return self.pattern.shape

    @property
    def T(self) -> "Stored":
        return Stored(self.pattern.transpose(), self.data)

    @classmethod
    def of_coordinates(cls, data: Var, row: Var, col: Var, shape: Shape) -> Self:
        return cls(_Pattern("sparse", False, row, col, shape, False), data)

    def coordinates(self) -> tuple[Var, Var, Var]:
        """(data, row, col). Padding has the row past the last."""
        return self.pattern.to_coordinates(self.data)

    def rows(self) -> "Rows":
        return Rows(*self.pattern.to_compressed_rows(self.data), self.shape)

    def cells(self) -> "Rows":
        """With each row in order, and a cell's entries added up."""
        return self.of_coordinates(*self.coordinates(), self.shape).rows()


class Rows(NamedTuple):
    """The parts of a CSR matrix, whose indices have been checked."""

    data: Var
    indices: Var
    indptr: Var
    shape: Shape

    def stored(self) -> Stored:
        pattern = _Pattern("sparse", True, self.indices, self.indptr, self.shape, False)
        return Stored(pattern, self.data)

    def first(self, count: int) -> "Rows":
        """Without the padding past so many entries."""
        return self._replace(data=self.data[:count], indices=self.indices[:count])

    def at(self, places: Var, indptr: Var) -> "Rows":
        """New rows of these entries. The place past the last gives padding."""
        wide = _core.int64 if places.size >= 2**31 else self.indptr.dtype
        data, indices = (ended(x)[places] for x in (self.data, self.indices))
        return Rows(data, indices, indptr.astype(wide), (indptr.size - 1, self.shape[1]))


def ended(x: Var, value: int = 0) -> Var:
    """With one more element, for indices that stand for nothing."""
    return _core.concat([x, full(1, value, x.dtype, device=x.device)])


class Runs(NamedTuple):
    """Ranges of an array's places, laid end to end."""

    offsets: Var  # where each begins, and the last one ends
    shifts: Var  # from a position to its place
    past: int  # the size of that array

    @classmethod
    def of(cls, starts: Var, lengths: Var, past: int) -> Self:
        offsets = ended(lengths.astype(_core.int64)).cumsum(exclusive=True)
        return cls(offsets, ended(starts) - offsets, past)

    @classmethod
    def of_rows(cls, rows: Rows, chosen: Var) -> Self:
        """The entries of each chosen row. The row past the last has none."""
        starts, ends = (
            rows.indptr[chosen],
            _core.concat([rows.indptr[1:], rows.indptr[-1:]])[chosen],
        )
        return cls.of(starts, ends - starts, rows.data.size)

    @property
    def total(self) -> Var:
        return self.offsets[-1]

    def locate(self, count: int, first: Var | int = 0) -> tuple[Var, Var]:
        """The run and the place at each of some positions. Beyond the total, both are one past."""
        positions = first + arange(count, dtype=_core.int64, device=self.offsets.device)
        runs = _core.searchsorted(self.offsets, positions, "right") - 1
        return runs, _core.where(positions < self.total, self.shifts[runs] + positions, self.past)


def room(op: str, nnz: int | None, most: int, usual: int) -> int | None:
    """The entries to pad a result to, or None if they can be counted."""
    if nnz is None:
        return min(most, max(usual, _LEAST_ROOM)) if _core._is_recording() else None
    if (count := _core._integer(op, "nnz", nnz)) < 0:
        raise ValueError(f"{op}: nnz must be at least 0, got {count}")
    return count


def fitted(op: str, rows: Rows, fits: Var) -> Rows:
    """`rows`, which cannot be read unless it `fits` its room."""
    message = f"{op}: the result has more than {rows.data.size} entries. Give {op} a larger nnz"
    data, indptr = (_core._required(x, fits, message) for x in (rows.data, rows.indptr))
    return rows._replace(data=data, indptr=indptr)


def kept(rows: Rows, keeps: Var, count: int | None) -> Rows:
    """The entries that it `keeps`, padded to `count`. Without that, they are counted."""
    places = arange(keeps.size, device=keeps.device)
    runs = Runs.of(places, keeps & (places < rows.indptr[-1]), keeps.size)
    _, sources = runs.locate(int(runs.total) if count is None else count)
    return rows.at(sources, runs.offsets[rows.indptr])
