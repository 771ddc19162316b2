"""Linear algebra on stacks of matrices: the array API's extension, and a few of SciPy's names."""

from numpy.linalg import LinAlgError

from varjit._array.manipulation import matrix_transpose
from varjit._array.products import cross, tensordot, vecdot
from varjit._core import matmul
from varjit.linalg._decompositions import (
    EighResult,
    EigResult,
    QRResult,
    SVDResult,
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    svd,
    svdvals,
)
from varjit.linalg._derived import (
    LstsqResult,
    cond,
    diagonal,
    lstsq,
    matrix_norm,
    matrix_power,
    matrix_rank,
    norm,
    outer,
    pinv,
    trace,
    vector_norm,
)
from varjit.linalg._lu import SlogdetResult, det, inv, lu_factor, lu_solve, slogdet, solve
from varjit.linalg._triangular import solve_triangular

__all__ = [
    "EigResult",
    "EighResult",
    "LinAlgError",
    "LstsqResult",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu_factor",
    "lu_solve",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
