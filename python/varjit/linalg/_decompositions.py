"""Cholesky, QR, singular values and eigenvalues.

Their gradients follow Giles (2008) and Seeger et al. (2017). They take a loss not to depend on what
a decomposition leaves open: a vector's sign or phase, or the basis for a repeated value.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from varjit import _core
from varjit._array.creation import eye, zeros_like
from varjit._array.manipulation import roll, tril, triu
from varjit._core import Var, where
from varjit._custom.function import with_rule
from varjit._text import check_choice
from varjit._types import ArrayLike
from varjit.linalg import _tiny
from varjit.linalg._lu import solve_unchecked
from varjit.linalg._support import (
    adjoint,
    conj,
    diagonals,
    float_matrices,
    narrowed,
    nothing_from,
    on_diagonal,
    over,
    required,
    routine,
    with_rows,
)
from varjit.linalg._triangular import substitute, substitute_right

Seed = Var | None


class EighResult(NamedTuple):
    eigenvalues: Var
    eigenvectors: Var


class EigResult(NamedTuple):
    eigenvalues: Var
    eigenvectors: Var


class QRResult(NamedTuple):
    Q: Var
    R: Var


class SVDResult(NamedTuple):
    U: Var
    S: Var
    Vh: Var


def _differentiable(op: str, a: Var, outputs: list[Var], gradient: Callable[..., Var]) -> list[Var]:
    """gradient(a, *outputs, *seeds) is given outputs that can be differentiated again."""

    def rule(seeds: list[Any], given: list[Var], kept: list[Var]) -> list[Var]:
        found = gradient(given[0], *_differentiable(op, given[0], kept, gradient), *seeds)
        return [found if given[0].dtype.is_complex else found.real]

    return with_rule(op, [a], outputs, outputs, rule, fill_seeds=False)


def _hermitian(a: Var) -> Var:
    """The mean of `a` and its adjoint, which leaves a Hermitian matrix exactly as it is."""
    mean = a / 2 + adjoint(a) / 2
    return _core._with_gradient_of(where(a == adjoint(a), a, mean), mean)


def _finite(op: str, a: Var) -> Var:
    return required(op, a.detach(), _core.isfinite(a), "the matrix has an infinity or a NaN")


def _in_range(op: str, a: Var, axes: tuple[int, ...] = (-2, -1)) -> tuple[Var, Var]:
    """For the libraries: times a power of two, so that no square overflows, and that power."""
    scale = _core._scale_for(op, finite := _finite(op, a), axes)
    return finite * scale, scale


def _converged(op: str, status: Var, *outputs: Var) -> list[Var]:
    return [required(op, x, status == 0, "the iteration did not converge") for x in outputs]


def _over_gaps(x: Var, values: Var, for_values: Seed, *in_bases: Var) -> Var:
    """x[i, j] / (values[j] - values[i]), or 0 where those are equal.

    A loss that uses both such values and their vectors has a term there that its seeds do not
    tell, so it gets a NaN. `in_bases` are the vectors' seeds in their own bases, by default `x`.
    """
    gaps = values[..., None, :] - values[..., :, None]
    found = over(x, gaps)
    for seed in (in_bases or [x]) if for_values is not None else []:
        found = where((gaps == 0) & (seed != 0) & ~on_diagonal(gaps), math.nan, found)
    return found


def _plus_diagonal(x: Var, values: Seed) -> Var:
    return x if values is None else x + where(on_diagonal(x), values[..., None], 0)


def _empty_bases(a: Var, side: int, count: int) -> Var:
    zeros = nothing_from(a, (*a.shape[:-2], side, count))
    return zeros + eye(side, count, dtype=a.dtype, device=a.device)


def _cholesky_gradient(seed: Var, factor: Var, _: Var) -> tuple[Var]:
    inner = tril(adjoint(factor) @ seed)
    inner = where(on_diagonal(inner), inner / 2, inner)
    return (substitute_right(substitute(adjoint(factor), inner, False), factor, True),)


_cholesky = _core._composite("cholesky", _cholesky_gradient)


def _lower_factor(a: Var) -> Var:
    if _tiny.is_tiny(a):
        factor, is_definite = _tiny.cholesky(a)
    else:
        packed, status = routine(
            "cholesky", adjoint(a)
        )  # the same matrices, in the library's order
        factor = tril(with_rows(packed, a.shape[-1]))
        is_positive = (packed[..., :: a.shape[-1] + 1].real > 0).all(-1, keepdims=True)  # no NaN
        is_definite = ((status == 0) & is_positive)[..., None]
    return required("cholesky", factor, is_definite, "the matrix is not positive definite")


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Var:
    """The lower triangular L with L @ L.mT.conj() == x, or with `upper` its conjugate transpose.

    Reading it raises LinAlgError unless each matrix is positive definite.
    """
    a, dtype = float_matrices("cholesky", x, is_square=True)
    a = _hermitian(a)
    factor = _cholesky(lambda: _lower_factor(a), a) if a.size > 0 else a
    return narrowed(adjoint(factor) if upper else factor, dtype)


def _for_first_columns(basis: Var, seed: Seed, count: int) -> tuple[Var, Var]:
    """The first columns of a unitary matrix, and their seed. The others only follow them."""
    first, others = basis[..., :count], basis[..., count:]
    if seed is None or others.size == 0:
        return first, zeros_like(first) if seed is None else seed
    return first, seed[..., :count] - others @ (adjoint(seed[..., count:]) @ first)


def _qr_gradient(a: Var, q: Var, r: Var, for_q: Seed, for_r: Seed) -> Var:
    k = min(a.shape[-2:])
    q, for_q = _for_first_columns(q, for_q, k)
    for_r = (zeros_like(r) if for_r is None else triu(for_r))[..., :k, :]
    r, for_rest = r[..., :k, :k], for_r[..., k:]
    if for_rest.size > 0:
        for_q = for_q + a[..., k:] @ adjoint(for_rest)
    inner = r @ adjoint(for_r[..., :k]) - adjoint(for_q) @ q
    mirrored = _plus_diagonal(tril(inner, -1) + adjoint(tril(inner, -1)), diagonals(inner).real)
    first = substitute_right(for_q + q @ mirrored, adjoint(r), True)
    return _core.concat([first, q @ for_rest], -1) if for_rest.size > 0 else first


def qr(x: ArrayLike, /, *, mode: str = "reduced") -> QRResult:
    """Q with orthonormal columns and upper triangular R. In the mode "complete", Q is square."""
    check_choice("qr", "mode", mode, ("reduced", "complete"))
    a, dtype = float_matrices("qr", x)
    *batch, m, n = a.shape
    count = m if mode == "complete" else min(m, n)
    if a.size == 0:
        q, r = _empty_bases(a, m, count), nothing_from(a, (*batch, count, n))
    else:
        scaled, scale = _in_range("qr", a, (-2,))
        packed, vectors = routine("qr", scaled, full=mode == "complete")
        r = triu(with_rows(packed, m)[..., :count, :]) / scale
        q, r = _differentiable("qr", a, [with_rows(vectors, m), r], _qr_gradient)
    return QRResult(narrowed(q, dtype), narrowed(r, dtype))


def _eigh_gradient(_: Var, values: Var, vectors: Var, for_values: Seed, for_vectors: Seed) -> Var:
    if for_vectors is None:
        assert for_values is not None
        return (vectors * for_values[..., None, :]) @ adjoint(vectors)
    inner = _plus_diagonal(
        _over_gaps(adjoint(vectors) @ for_vectors, values, for_values), for_values
    )
    return vectors @ inner @ adjoint(vectors)


def _eigh(op: str, a: Var, has_vectors: bool) -> list[Var]:
    scaled, scale = _in_range(op, a)
    vectors, values, status = routine("eigh", adjoint(scaled), vectors=has_vectors)
    vectors, values = _converged(op, status, vectors, values)
    outputs = [values / scale[..., 0], with_rows(vectors, a.shape[-1])]
    return _differentiable(op, a, outputs, _eigh_gradient) if has_vectors else outputs


def eigh(x: ArrayLike, /) -> EighResult:
    """The eigenvalues of Hermitian matrices in rising order, and their vectors as columns."""
    a, dtype = float_matrices("eigh", x, is_square=True)
    found = _eigh("eigh", _hermitian(a), True) if a.size > 0 else [diagonals(a).real, a.copy()]
    return EighResult(*(narrowed(y, dtype) for y in found))


def _values_only(
    op: str, decompose: Callable[[Var, bool], list[Var]], gradient: Callable[..., Var], place: int
) -> Callable[[Var], Var]:
    """Output `place` of a decomposition, whose vectors are computed only for a gradient."""

    def rule(seed: Var, _: Var, a: Var) -> tuple[Var]:
        outputs = decompose(a, True)
        found = gradient(a, *outputs, *(seed if k == place else None for k in range(len(outputs))))
        return (found if a.dtype.is_complex else found.real,)

    composite = _core._composite(op, rule)
    return lambda a: composite(lambda: decompose(a, False)[place], a)


_eigvalsh = _values_only("eigvalsh", functools.partial(_eigh, "eigvalsh"), _eigh_gradient, 0)


def eigvalsh(x: ArrayLike, /) -> Var:
    """The eigenvalues of Hermitian matrices, in rising order."""
    a, dtype = float_matrices("eigvalsh", x, is_square=True)
    return narrowed(_eigvalsh(_hermitian(a)) if a.size > 0 else diagonals(a).real, dtype)


def _svd_gradient(_: Var, u: Var, s: Var, vh: Var, for_u: Seed, for_s: Seed, for_vh: Seed) -> Var:
    k = s.shape[-1]
    if for_u is None and for_vh is None:
        assert for_s is not None
        return (u[..., :k] * for_s[..., None, :]) @ vh[..., :k, :]
    u, for_u = _for_first_columns(u, for_u, k)
    v, for_v = _for_first_columns(adjoint(vh), None if for_vh is None else adjoint(for_vh), k)
    in_u, in_v = adjoint(u) @ for_u, adjoint(v) @ for_v
    turn_u, turn_v = in_u - adjoint(in_u), in_v - adjoint(in_v)

    # The two bases turn together at a rate that their gaps set, and apart at one that sums do.
    inner = (
        _over_gaps(turn_u + turn_v, s, for_s, in_u, in_v)
        + over(turn_u - turn_v, s[..., None, :] + s[..., None])
    ) / 2
    left = u @ _plus_diagonal(inner, for_s)
    if u.shape[-2] > k:
        left = left + over(for_u - u @ in_u, s[..., None, :])
    found = left @ adjoint(v)
    if v.shape[-2] > k:
        found = found + u @ adjoint(over(for_v - v @ in_v, s[..., None, :]))
    return found


def _svd(op: str, a: Var, has_vectors: bool, is_full: bool = False) -> list[Var]:
    m, n = a.shape[-2:]
    if m < n:
        v, s, uh = _svd(op, a.mT, has_vectors, is_full)
        return [uh.mT, s, v.mT]
    scaled, scale = _in_range(op, a)
    *outputs, status = routine("svd", scaled, vectors=has_vectors, full=is_full)
    u, s, v = _converged(op, status, *outputs)
    s = s / scale[..., 0]
    if not has_vectors:
        return [u[..., None], s, v[..., None]]
    vh = with_rows(v, n) if str(a.device) == "cpu" else adjoint(with_rows(v, n))
    return _differentiable(op, a, [with_rows(u, m), s, vh], _svd_gradient)


def svd(x: ArrayLike, /, *, full_matrices: bool = True) -> SVDResult:
    """U, the singular values in falling order, and Vh. With `full_matrices`, both are square."""
    a, dtype = float_matrices("svd", x)
    m, n = a.shape[-2:]
    if a.size > 0:
        found = _svd("svd", a, True, bool(full_matrices))
    else:
        u, v = (_empty_bases(a, side, side if full_matrices else min(m, n)) for side in (m, n))
        found = [u, diagonals(a).real, v.mT]
    return SVDResult(*(narrowed(y, dtype) for y in found))


_svdvals = _values_only("svdvals", functools.partial(_svd, "svdvals"), _svd_gradient, 1)


def svdvals(x: ArrayLike, /) -> Var:
    """The singular values, in falling order."""
    a, dtype = float_matrices("svdvals", x)
    return narrowed(_svdvals(a) if a.size > 0 else diagonals(a).real, dtype)


def _eig_gradient(_: Var, values: Var, vectors: Var, for_values: Seed, for_vectors: Seed) -> Var:
    inner = zeros_like(vectors)
    if for_vectors is not None:  # each vector keeps its length
        inner = adjoint(vectors) @ for_vectors
        inner = inner - adjoint(vectors) @ (vectors * diagonals(inner).real[..., None, :])
        inner = _over_gaps(inner, conj(values), for_values)
    return solve_unchecked(adjoint(vectors), _plus_diagonal(inner, for_values) @ adjoint(vectors))


def _eig(op: str, a: Var, has_vectors: bool) -> list[Var]:
    n = a.shape[-1]
    *outputs, status = routine("eig", _finite(op, a), vectors=has_vectors)
    vectors, values = _converged(op, status, *outputs)
    if a.dtype.is_float:
        values = _core.complex(values[..., :n], values[..., n:])
    if not has_vectors:
        return [values, vectors]
    vectors = with_rows(vectors, n)
    if a.dtype.is_float:  # a conjugate pair's two columns are the parts of its first vector
        side = values.imag[..., None, :]
        imaginary = where(side > 0, roll(vectors, -1, -1), where(side < 0, -vectors, 0))
        vectors = _core.complex(where(side < 0, roll(vectors, 1, -1), vectors), imaginary)
    return _differentiable(op, a, [values, vectors], _eig_gradient)


def eig(x: ArrayLike, /) -> EigResult:
    """The complex eigenvalues, in no set order, and their unit vectors as columns."""
    a, _ = float_matrices("eig", x, is_square=True)
    return EigResult(*(_eig("eig", a, True) if a.size > 0 else (diagonals(a) + 0j, a + 0j)))


_eigvals = _values_only("eigvals", functools.partial(_eig, "eigvals"), _eig_gradient, 0)


def eigvals(x: ArrayLike, /) -> Var:
    """The complex eigenvalues of any square matrices, in no set order."""
    a, _ = float_matrices("eigvals", x, is_square=True)
    return _eigvals(a) if a.size > 0 else diagonals(a) + 0j
