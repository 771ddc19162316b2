"""Sparse matrices for the tests, each with SciPy's own in double precision."""

import numpy as np
import scipy.sparse
from hypothesis import strategies as st

import varjit as vj
from tests.support import wide

CSR, CSC, COO = FORMATS = vj.sparse.CSR, vj.sparse.CSC, vj.sparse.COO
SCIPY = {CSR: scipy.sparse.csr_array, CSC: scipy.sparse.csc_array, COO: scipy.sparse.coo_array}


def index_parts(a):
    return (a.row, a.col) if hasattr(a, "row") else (a.indices, a.indptr)


def numbers(rng, shape, dtype=np.float32):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def half_zeros(rng, shape, dtype=np.float32):
    x = numbers(rng, shape, dtype)
    x[rng.random(shape) < 0.5] = 0
    return x


class Entries:
    """Entries in the order that a format stores them, which may repeat cells, and then padding."""

    def __init__(self, kind, shape, row, col, data, padding=0, index=np.int32):
        major = col if kind is CSC else row
        order = np.arange(len(row)) if kind is COO else np.argsort(major, kind="stable")
        self.kind, self.shape, self.padding = kind, shape, padding
        self.row, self.col = np.asarray(row, index)[order], np.asarray(col, index)[order]
        self.values = data[order]
        # What padding holds must not matter.
        self.data = self.padded(self.values, np.nan if data.dtype.kind not in "biu" else 1)
        if kind is COO:
            self.index = self.padded(self.row, shape[0]), self.padded(self.col, -7)
        else:
            counts = np.bincount(np.asarray(major, int), minlength=shape[kind is CSC])
            indptr = np.concatenate([[0], np.cumsum(counts)]).astype(index)
            self.index = self.padded(self.row if kind is CSC else self.col, 2**30), indptr
        self.scipy = self.reference(wide(self.values))

    def padded(self, x, value=0):
        return np.concatenate([x, np.full(self.padding, value, x.dtype)])

    def reference(self, values):
        return scipy.sparse.coo_array((values, (self.row, self.col)), self.shape)

    def matrix(self, data=None):
        """From Vars, since padding that comes from the host must hold zeros."""
        index = map(vj.asarray, self.index)
        return self.kind((self.data if data is None else data, *index), self.shape)


def scattered(rng, kind, shape, count, dtype=np.float32, **options):
    """With repeated cells, unsorted lines and stored zeros."""
    count = count if all(shape) else 0
    row, col = (rng.integers(0, max(size, 1), count) for size in shape)
    data = numbers(rng, count, dtype)
    data[rng.random(count) < 0.1] = 0
    return Entries(kind, shape, row, col, data, **options)


def of_lengths(rng, lengths, columns, dtype=np.float32):
    """Rows of these lengths. The values are small integers, so every sum of them is exact."""
    row = np.repeat(np.arange(len(lengths)), lengths)
    col, data = rng.integers(0, columns, len(row)), rng.integers(-3, 4, len(row))
    return Entries(CSR, (len(lengths), columns), row, col, data.astype(dtype))


@st.composite
def any_entries(draw, dtype=np.float64):
    """Few sizes are drawn, so that the kernels are few."""
    return scattered(
        np.random.default_rng(draw(st.integers(0, 2**16))),
        draw(st.sampled_from(FORMATS)),
        draw(st.sampled_from([(7, 5), (5, 7), (40, 33), (1, 6), (6, 1), (0, 4), (4, 0)])),
        draw(st.sampled_from([20, 6, 300, 1, 0])),
        dtype,
        padding=draw(st.sampled_from([0, 3])),
    )
