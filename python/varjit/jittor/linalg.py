"""vj.linalg under Jittor's names. Each takes stacks of matrices, as a Var or a ComplexNumber."""

from __future__ import annotations

from typing import Any

import varjit as vj
from varjit import _core, linalg
from varjit._array.dtypes import is_inexact
from varjit.jittor._maths import einsum  # noqa: F401
from varjit.jittor._table import Row, lift, lifted


def _mirrored(x: vj.Var) -> vj.Var:
    """Jittor reads only the lower triangle, and gives the gradient of the whole matrix."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        return x  # for varjit to refuse
    whole = vj.tril(x) + vj.tril(x, -1).mT.conj()
    return _core._with_gradient_of(whole, x) if is_inexact(x.dtype) else whole


inv: Row = lift("inv", lambda x: linalg.inv(x), "The inverse.")
pinv: Row = lift("pinv", lambda x: linalg.pinv(x), "The pseudo-inverse.")
det: Row = lift("det", lambda x: linalg.det(x), "The determinant.")
slogdet: Row = lift(
    "slogdet",
    lambda x: tuple(linalg.slogdet(x)),
    "The determinant's sign, and the log of its size.",
)
cholesky: Row = lift(
    "cholesky", lambda x: linalg.cholesky(_mirrored(x)), "The lower L of x = L @ L.t()."
)
qr: Row = lift("qr", lambda x: tuple(linalg.qr(x)), "An orthonormal q and an upper triangular r.")
eigh: Row = lift(
    "eigh",
    lambda x: tuple(linalg.eigh(_mirrored(x))),
    "The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns.",
)
eig: Row = lift(
    "eig",
    lambda x: tuple(linalg.eig(x)),
    "The eigenvalues, and the eigenvectors as columns, as two ComplexNumbers.",
)


@lifted()
def svd(x: vj.Var) -> Any:
    """u, s and v with x = (u * s) @ v, for the min(rows, columns) singular values."""
    u, s, v = linalg.svd(x, full_matrices=False)
    return u, s.astype(u.dtype), v


@lifted("a b")
def solve(a: vj.Var, b: vj.Var) -> vj.Var:
    """The x of a @ x = b. A `b` of one axis fewer than `a` holds vectors."""
    if b.ndim == a.ndim - 1:
        return linalg.solve(a, b[..., None])[..., 0]
    return linalg.solve(a, b)
