"""Functions that make or take sparse matrices, or work on their parts."""

from collections.abc import Sequence
from typing import Any, TypeVar

from varjit import _core
from varjit._array.conversion import as_operand
from varjit._core import Var
from varjit._types import ArrayLike, DeviceLike, DTypeLike
from varjit.sparse._formats import COO, CSC, CSR, Matrix
from varjit.sparse._padding import Parts

_M = TypeVar("_M", bound=Matrix)


def from_scipy(matrix: Any, *, device: DeviceLike | None = None) -> CSR | CSC | COO:
    """A copy of one of SciPy's sparse matrices or arrays. Formats that varjit lacks become CSR."""
    import scipy.sparse

    if not scipy.sparse.issparse(matrix):
        raise TypeError(f"from_scipy: needs a SciPy sparse matrix, got {type(matrix).__name__}")
    if matrix.ndim != 2:
        raise ValueError(f"from_scipy: needs a matrix, got shape {matrix.shape}")
    if matrix.format == "coo":
        return COO((matrix.data, matrix.row, matrix.col), matrix.shape, device=device)
    kind, source = (CSC, matrix) if matrix.format == "csc" else (CSR, matrix.tocsr())
    used = slice(source.indptr[-1])  # SciPy may keep stale entries past the end
    parts = source.data[used], source.indices[used], source.indptr
    return kind(parts, matrix.shape, device=device)


def matmul(a: Matrix, b: Matrix, *, nnz: int | None = None) -> CSR | CSC:
    """`a @ b` of two sparse matrices, padded to `nnz`. Without that the entries are counted."""
    for x in (a, b):
        if not isinstance(x, Matrix):
            raise TypeError(f"sparse.matmul: needs two sparse matrices, got {type(x).__name__}")
    return a._times(b, nnz)


def sddmm(pattern: _M, a: ArrayLike, b: ArrayLike) -> _M:
    """The elements of `a @ b` at the entries of `pattern`, as a matrix on that pattern.

    The values of `pattern` play no part.
    """
    if not isinstance(pattern, Matrix):
        raise TypeError(f"sddmm: pattern must be a sparse matrix, got {type(pattern).__name__}")
    left, right = pattern._beside("sddmm", a), pattern._beside("sddmm", b)
    return pattern.with_data(pattern._pattern.sample(left, right))


def _product(
    op: str,
    kind: type[CSR | COO],
    parts: Parts,
    dense: ArrayLike,
    shape: Sequence[int],
    transpose: bool,
) -> Var:
    on_host = not any(isinstance(part, Var) for part in parts)
    device = dense.device if on_host and isinstance(dense, Var) else None
    matrix = kind(parts, shape, device=device)
    if isinstance(parts[0], list | tuple):  # Python's numbers are as precise as the dense operand
        matrix = matrix.with_data(as_operand(parts[0], dense, False).to_device(matrix.device))
    operand = matrix._beside(op, dense)
    rank, noun = (1, "vector") if op.endswith("vec") else (2, "matrix")
    if operand.ndim != rank:
        raise ValueError(f"{op}: needs a dense {noun}, got shape {operand.shape}")
    applied = matrix.T if transpose else matrix
    if len(operand) != applied.shape[1]:
        raise ValueError(
            f"{op}: shape {matrix.shape} with transpose={transpose} needs a {noun} of length "
            f"{applied.shape[1]}, got shape {operand.shape}"
        )
    return applied @ operand


def csr_todense(
    data: ArrayLike, indices: ArrayLike, indptr: ArrayLike, *, shape: Sequence[int]
) -> Var:
    return CSR((data, indices, indptr), shape).todense()


def csr_fromdense(
    x: ArrayLike, *, nnz: int | None = None, index_dtype: DTypeLike = _core.int32
) -> tuple[Var, Var, Var]:
    """(data, indices, indptr) of the nonzero elements, padded to `nnz`."""
    matrix = CSR.fromdense(x, nnz, index_dtype)
    return matrix.data, matrix.indices, matrix.indptr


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
    return _product("csr_matvec", CSR, (data, indices, indptr), v, shape, transpose)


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
    return _product("csr_matmat", CSR, (data, indices, indptr), b, shape, transpose)


def coo_todense(data: ArrayLike, row: ArrayLike, col: ArrayLike, *, shape: Sequence[int]) -> Var:
    return COO((data, row, col), shape).todense()


def coo_fromdense(
    x: ArrayLike, *, nnz: int | None = None, index_dtype: DTypeLike = _core.int32
) -> tuple[Var, Var, Var]:
    """(data, row, col) of the nonzero elements, padded to `nnz`."""
    matrix = COO.fromdense(x, nnz, index_dtype)
    return matrix.data, matrix.row, matrix.col


def coo_matvec(
    data: ArrayLike,
    row: ArrayLike,
    col: ArrayLike,
    v: ArrayLike,
    *,
    shape: Sequence[int],
    transpose: bool = False,
) -> Var:
    """The COO matrix of these parts, or its transpose, times a vector."""
    return _product("coo_matvec", COO, (data, row, col), v, shape, transpose)


def coo_matmat(
    data: ArrayLike,
    row: ArrayLike,
    col: ArrayLike,
    b: ArrayLike,
    *,
    shape: Sequence[int],
    transpose: bool = False,
) -> Var:
    """The COO matrix of these parts, or its transpose, times a matrix."""
    return _product("coo_matmat", COO, (data, row, col), b, shape, transpose)
