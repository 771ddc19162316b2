"""Sparse matrices."""

import copy
from collections.abc import Sequence
from typing import Self

from varjit import _core
from varjit._conversion import asarray
from varjit._core import Device, DType, Var
from varjit._types import ArrayLike, DeviceLike

__all__ = ["CSR", "csr_matmat", "csr_matvec"]


class CSR:
    """A matrix in compressed rows: row i holds data[indptr[i]:indptr[i + 1]], in those `indices`.

    Repeated columns add up. Entries past indptr[-1] are padding, and are skipped. A bad pattern
    raises ValueError when a product is read. Products are differentiable in both `data` and the
    dense operand; the transposed pattern that this needs is built once and kept.
    """

    __array_ufunc__ = None  # so that ndarray @ CSR comes here

    def __init__(
        self,
        parts: tuple[ArrayLike, ArrayLike, ArrayLike],
        shape: Sequence[int],
        *,
        device: DeviceLike | None = None,
    ) -> None:
        if not isinstance(parts, tuple | list) or len(parts) != 3:
            raise TypeError("CSR: needs the three parts (data, indices, indptr)")
        devices = {str(part.device) for part in parts if isinstance(part, Var)}
        if device is None and len(devices) > 1:
            raise ValueError(f"CSR: parts are on both {' and '.join(sorted(devices))}")
        device = device or next(iter(devices), None)
        self._data, self._indices, self._indptr = (asarray(part, device=device) for part in parts)
        if self._indices.size == 0:  # an empty list has no dtype to speak of
            self._indices = self._indices.astype(self._indptr.dtype)
        if self._data.shape != self._indices.shape:
            raise ValueError(
                f"CSR: data has shape {self._data.shape}, but indices has {self._indices.shape}"
            )
        self._pattern = _core._Pattern(self._indices, self._indptr, shape)

    @property
    def data(self) -> Var:
        return self._data

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self._data = self._values(values)

    @property
    def indices(self) -> Var:
        return asarray(self._indices)

    @property
    def indptr(self) -> Var:
        return asarray(self._indptr)

    @property
    def shape(self) -> tuple[int, int]:
        return self._pattern.shape

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def device(self) -> Device:
        return self._data.device

    @property
    def nnz(self) -> int:
        """The stored entries, padding included."""
        return self._data.size

    def _beside(self, x: ArrayLike) -> Var:
        if isinstance(x, CSR):
            raise TypeError("matmul: one operand must be dense, got two sparse matrices")
        return x if isinstance(x, Var) else asarray(x, device=self.device)

    def _values(self, values: ArrayLike) -> Var:
        data = self._beside(values)
        if (data.shape, data.device) != (self._data.shape, self.device):
            raise ValueError(
                f"CSR: data needs shape {self._data.shape} on {self.device}, "
                f"got {data.shape} on {data.device}"
            )
        return data

    def with_data(self, values: ArrayLike) -> Self:
        """A matrix of other values that shares this one's pattern, and so its transpose."""
        other = copy.copy(self)
        other.data = values
        return other

    def _times(self, dense: ArrayLike, transpose: bool) -> Var:
        return self._pattern.matmul(self._data, self._beside(dense), transpose)

    def __matmul__(self, dense: ArrayLike) -> Var:
        return self._times(dense, transpose=False)

    def __rmatmul__(self, dense: ArrayLike) -> Var:
        left = self._beside(dense)
        if left.ndim not in (1, 2) or left.shape[-1] != self.shape[0]:
            raise ValueError(
                f"matmul: a sparse {self.shape} needs a vector or matrix of {self.shape[0]} "
                f"columns before it, got {left.shape}"
            )
        return self._times(left.T, transpose=True).T

    def __repr__(self) -> str:
        return (
            f"CSR(shape={self.shape}, nnz={self.nnz}, dtype={self.dtype}, device='{self.device}')"
        )


def _product(
    op: str,
    rank: int,
    parts: tuple[ArrayLike, ArrayLike, ArrayLike],
    dense: ArrayLike,
    shape: Sequence[int],
    transpose: bool,
) -> Var:
    on_host = isinstance(dense, Var) and not any(isinstance(part, Var) for part in parts)
    matrix = CSR(parts, shape, device=asarray(dense).device if on_host else None)
    operand = matrix._beside(dense)
    if operand.ndim != rank:
        raise ValueError(f"{op}: needs a dense operand of {rank} axes, got shape {operand.shape}")
    return matrix._times(operand, bool(transpose))


def csr_matvec(
    data: ArrayLike,
    indices: ArrayLike,
    indptr: ArrayLike,
    v: ArrayLike,
    *,
    shape: Sequence[int],
    transpose: bool = False,
) -> Var:
    """The CSR matrix of these parts, or its transpose, times a vector."""
    return _product("csr_matvec", 1, (data, indices, indptr), v, shape, transpose)


def csr_matmat(
    data: ArrayLike,
    indices: ArrayLike,
    indptr: ArrayLike,
    b: ArrayLike,
    *,
    shape: Sequence[int],
    transpose: bool = False,
) -> Var:
    """The CSR matrix of these parts, or its transpose, times a matrix."""
    return _product("csr_matmat", 2, (data, indices, indptr), b, shape, transpose)
