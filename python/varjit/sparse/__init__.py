"""Sparse matrices, whose time and memory follow their stored entries."""

from varjit.sparse._formats import COO, CSC, CSR, Matrix
from varjit.sparse._functions import (
    coo_fromdense,
    coo_matmat,
    coo_matvec,
    coo_todense,
    csr_fromdense,
    csr_matmat,
    csr_matvec,
    csr_todense,
    from_scipy,
    matmul,
    sddmm,
)

__all__ = [
    "COO",
    "CSC",
    "CSR",
    "Matrix",
    "coo_fromdense",
    "coo_matmat",
    "coo_matvec",
    "coo_todense",
    "csr_fromdense",
    "csr_matmat",
    "csr_matvec",
    "csr_todense",
    "from_scipy",
    "matmul",
    "sddmm",
]
