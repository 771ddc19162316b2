"""The product of two sparse matrices.

A *term* is an entry of `a` times one of the matching row of `b`. There may be far more terms than
cells in the result, so they are taken a block at a time: once to find the cells, and once for the
values or each gradient. A block is about as large as the operands and the result.
"""

from collections.abc import Callable
from typing import NamedTuple

from varjit import _core
from varjit._array.creation import arange, full, zeros
from varjit._array.dtypes import result_type
from varjit._array.searching import unique_values
from varjit._core import Var, where
from varjit._custom.function import Function
from varjit._transforms.loops import while_loop
from varjit.sparse._rows import Rows, Runs, Stored, ended, fitted, room

_LEAST_BLOCK = 2**18  # terms
_ROOM_FOR_EACH_ENTRY = 16  # of the operands, where the result's cannot be counted


class _Terms(NamedTuple):
    """A cell's *key* is its position in the dense result."""

    runs: Runs  # for each entry of a, those of b
    row_keys: Var  # of the entries of a, and last the key past every cell
    columns: Var  # of the entries of b, and last 0
    most: int  # a bound on their number

    def block(self, first: Var | int, size: int) -> tuple[Var, Var, Var]:
        """The entry of a, that of b, and the key of each term. All are one past for no term."""
        left, right = self.runs.locate(size, first)
        return left, right, self.row_keys[left] + self.columns[right]

    def block_size(self, cells: int) -> int:
        return max(min(self.most, max(_LEAST_BLOCK, self.row_keys.size, cells)), 1)

    def fold(self, step: Callable[[Var, Var | int], Var], init: Var, size: int) -> Var:
        """`init = step(init, first)` for each block, in a loop on the device."""
        if self.most <= size:
            return step(init, 0)
        total = self.runs.total
        start = init, zeros((), _core.int64, device=init.device)
        steps = min(-(-self.most // size), 2**47)
        return while_loop(lambda s: s[1] < total, lambda s: (step(*s), s[1] + size), start, steps)[
            0
        ]


def _counted_keys(terms: _Terms) -> Var:
    keys, first = terms.row_keys[:0], 0
    while first < terms.most:
        size = min(terms.block_size(keys.size), terms.most - first)
        keys = unique_values(_core.concat([keys, terms.block(first, size)[2]]))
        _core.eval(keys)
        first += size
    return keys


def _least_keys(terms: _Terms, count: int, no_key: int) -> Var:
    """The first `count`, padded with `no_key`."""
    size, device = terms.block_size(count), terms.row_keys.device

    def merge(keys: Var, first: Var | int) -> Var:
        ordered = ended(_core.sort(_core.concat([keys, terms.block(first, size)[2]])), no_key)
        ranks = (ordered[1:] != ordered[:-1]).cumsum()
        return ordered[_core.searchsorted(ranks, arange(count, device=device), "right")]

    return terms.fold(merge, full(count, no_key, terms.row_keys.dtype, device=device), size)


class _Contract(Function):
    """A term joins three entries: of a, of b and of the result. This multiplies the values of two
    and sums by the third, which is `target`. So its gradients are such sums too."""

    def __init__(self, target: int) -> None:
        self.target = target

    def forward(self, x: Var, y: Var, terms: _Terms, keys: Var) -> Var:
        self.saved = x, y, terms, keys
        count = (terms.row_keys.size - 1, terms.columns.size - 1, keys.size)[self.target]
        size = terms.block_size(max(count, keys.size))
        factors = ended(x.detach()), ended(y.detach())

        def add(sums: Var, first: Var | int) -> Var:
            left, right, key = terms.block(first, size)
            entries = [left, right, _core.searchsorted(keys, key)]
            into = entries.pop(self.target)
            products = factors[0][entries[0]] * factors[1][entries[1]]
            return sums + _core.segment_sum(products, into, count + 1).astype(sums.dtype)

        return terms.fold(add, zeros(count + 1, x.dtype, device=x.device), size)[:count]

    def backward(self, *seeds: Var) -> tuple[Var | None, ...]:
        x, y, terms, keys = self.saved
        values = [x.conj(), y.conj()]
        values.insert(self.target, seeds[0])
        gradients = (
            _Contract(k)(*values[:k], *values[k + 1 :], terms, keys)
            for k in range(3)
            if k != self.target
        )
        return *gradients, None, None


def _terms(a: Rows, b: Rows) -> _Terms:
    _, row, col = a.stored().coordinates()
    (height, _), (_, width) = a.shape, b.shape
    dtype = _core.int32 if max(height, 1) * max(width, 1) < 2**31 else _core.int64
    row_keys = ended(row.astype(dtype), height) * width
    runs = Runs.of_rows(b, where(row < height, col, b.shape[0]))
    return _Terms(runs, row_keys, ended(b.indices.astype(dtype)), a.data.size * b.data.size)


def matmul(left: Stored, right: Stored, nnz: int | None) -> Rows:
    """Its rows are in order, with one entry for each cell that has a term."""
    height, width = left.shape[0], right.shape[1]
    if (cells := height * width) >= 2**63:
        raise ValueError(f"matmul: a sparse result needs under 2**63 cells, got {(height, width)}")
    dtype = result_type(left.data, right.data)
    wide = _core.float32 if dtype.is_float and dtype.itemsize == 2 else dtype
    wide = _core.int64 if dtype == _core.bool else wide
    a, b = (x._replace(data=x.data.astype(wide)).rows() for x in (left, right))
    terms, sizes = _terms(a, b), (a.data.size, b.data.size)
    most = min(cells, terms.most, sizes[0] * width, height * sizes[1])
    count = room("sparse.matmul", nnz, most, _ROOM_FOR_EACH_ENTRY * sum(sizes))
    if count is None:
        _core.eval(terms.runs.offsets, terms.runs.shifts, terms.row_keys, terms.columns)
        terms = terms._replace(most=int(terms.runs.total))
        keys = _counted_keys(terms)
    else:
        one_more = _least_keys(terms, count + 1, cells)
        keys = one_more[:count]

    row_starts = arange(height + 1, dtype=_core.int64, device=keys.device) * width
    index = result_type(a.indptr, b.indices) if keys.size < 2**31 else _core.int64
    product = Rows(
        _Contract(2)(a.data, b.data, terms, keys).astype(dtype),
        (keys % max(width, 1)).astype(index),
        _core.searchsorted(keys, row_starts.astype(keys.dtype)).astype(index),
        (height, width),
    )
    return product if count is None else fitted("sparse.matmul", product, one_more[-1] == cells)
