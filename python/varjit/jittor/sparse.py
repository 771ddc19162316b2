"""Sparse Vars, as lists of coordinates."""

from __future__ import annotations

import varjit as vj
from varjit import _core
from varjit._types import Ints
from varjit.jittor._handle import as_var, unwrap, wrap
from varjit.jittor._types import Data, NanoVector, sizes
from varjit.jittor._var import Var


class SparseVar:
    """values[i] lies at the coordinates indices[:, i]. Entries that share a cell add up."""

    def __init__(self, indices: Data, values: Data, shape: Ints) -> None:
        self.indices, self.values = as_var("sparse_array", indices), as_var("sparse_array", values)
        self.shape = NanoVector(sizes("sparse_array", "shape", shape))
        self.ndim = len(self.shape)
        if not self.indices.dtype.is_int():
            raise TypeError(f"sparse_array: indices must be integers, got {self.indices.dtype}")
        if self.values.ndim != 1 or self.indices.shape != (self.ndim, len(self.values)):
            raise ValueError(
                f"sparse_array: needs indices ({self.ndim}, entries) and values (entries,), "
                f"got {self.indices.shape} and {self.values.shape}"
            )
        self._kept: tuple[object, list[vj.Var]] = None, []

    def _indices(self) -> Var:
        return self.indices

    def _values(self) -> Var:
        return self.values

    def _coordinates(self) -> list[vj.Var]:
        """The same Vars each time, since varjit keeps the sorted pattern with them."""
        indices = self.indices._use()
        key = self.indices._born, indices.device, self.shape
        if key != self._kept[0]:
            cells = vj.zeros((), device=indices.device).broadcast_to(self.shape)
            rows = enumerate(vj.unstack(indices))
            self._kept = key, [_core._checked_index("sparse_array", x, cells, d) for d, x in rows]
        return self._kept[1]

    def t(self) -> SparseVar:
        """Swaps the last two axes."""
        if self.ndim < 2:
            raise ValueError(f"t: needs two axes or more, got shape {self.shape}")
        order = [*range(self.ndim - 2), self.ndim - 1, self.ndim - 2]
        return SparseVar(self.indices[order], self.values, [self.shape[d] for d in order])

    def to_dense(self) -> Var:
        """A Var, with zeros where there is no entry."""
        values = self.values._use()
        places = vj.zeros(values.shape, vj.int64, device=values.device)
        for size, coordinate in zip(self.shape, self._coordinates(), strict=True):
            places = places * size + coordinate
        cells = vj.zeros(self.shape.numel(), values.dtype, device=values.device)
        return wrap(cells.scatter_add(places, values).reshape(self.shape))


def sparse_array(indices: Data, values: Data, shape: Ints) -> SparseVar:
    """A SparseVar of indices (axes, entries) and their values."""
    return SparseVar(indices, values, shape)


def spmm(spase_x: SparseVar, y: Data) -> Var:
    """A sparse matrix times a Var. Its time and memory follow the entries."""
    if not isinstance(spase_x, SparseVar) or spase_x.ndim != 2:
        got = spase_x.shape if isinstance(spase_x, SparseVar) else type(spase_x).__name__
        raise TypeError(f"spmm: needs a SparseVar of two axes, got {got}")
    (rows, columns), (height, width) = spase_x._coordinates(), spase_x.shape
    matrix = vj.sparse.COO((spase_x.values._use(), rows, columns), (height, width))
    return wrap(matrix @ unwrap("spmm", y))
