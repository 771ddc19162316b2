"""Sums and elementwise products of two sparse matrices. They read nothing, and so are padded."""

import math

from varjit import _core
from varjit._array.creation import full_like, zeros_like
from varjit._array.dtypes import is_inexact, result_type
from varjit._core import Var
from varjit.sparse._rows import Rows, Stored, kept

# The sum of a cell's marks tells which operands have it.
_LEFT, _RIGHT = 1, 2**32


class _Union:
    """The cells of either matrix."""

    def __init__(self, a: Stored, b: Stored, alike: bool) -> None:
        self.dtype, self._alike = result_type(a.data, b.data), alike
        parts = [x.coordinates() for x in ((a,) if alike else (a, b))]
        data, row, col = map(_core.concat, zip(*parts, strict=True))
        self._pattern = Stored.of_coordinates(data, row, col, a.shape).pattern

    def sums(self, left: Var, right: Var) -> Rows:
        """From a value for each entry of each matrix."""
        data = left + right if self._alike else _core.concat([left, right])
        return Stored(self._pattern, data).rows().first(math.prod(self._pattern.shape))


def add(op: str, a: Stored, b: Stored, alike: bool) -> Rows:
    """For "add" or "subtract". Matrices are `alike` if they share their pattern."""
    union = _Union(a, b, alike)
    left, right = a.data.astype(union.dtype), b.data.astype(union.dtype)
    return union.sums(left, zeros_like(right) - right if op == "subtract" else right)


def _marks(data: Var, own: int) -> Var:
    """A NaN or an infinity times a missing entry is NaN, so its cell counts as in both."""
    marks = full_like(data, own, _core.int64)
    return _core.where(data.isfinite(), marks, _LEFT + _RIGHT) if is_inexact(data.dtype) else marks


def multiply(a: Stored, b: Stored, alike: bool) -> Rows:
    union = _Union(a, b, alike)
    left, right = a.data.astype(union.dtype), b.data.astype(union.dtype)
    cells = union.sums(left, zeros_like(right))
    cells = cells._replace(data=cells.data * union.sums(zeros_like(left), right).data)
    if alike:
        return cells
    marks = union.sums(_marks(left, _LEFT), _marks(right, _RIGHT)).data
    most = marks.size if is_inexact(union.dtype) else min(marks.size, left.size, right.size)
    return kept(cells, (marks >= _RIGHT) & (marks % _RIGHT > 0), most)
