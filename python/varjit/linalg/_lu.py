"""Solves, inverses and determinants, by elimination with partial pivoting.

The *factors* of a stack of matrices are the library's two arrays, each with one axis after the
batch's. They have no gradient, and serve the gradient's solves too. Tiny matrices have none.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from varjit import _core
from varjit._array.creation import arange
from varjit._array.dtypes import finfo, isdtype
from varjit._array.manipulation import tril, triu
from varjit._core import Var, _operand, where
from varjit._types import ArrayLike
from varjit.linalg import _tiny
from varjit.linalg._support import (
    adjoint,
    check_matrices,
    conj,
    diagonals,
    float_matrices,
    floats,
    for_right_side,
    identity_like,
    narrowed,
    nothing_from,
    on_diagonal,
    required,
    routine,
    solve_columns,
    with_rows,
)
from varjit.linalg._triangular import Trans, substitute, substitute_right, transposed_by


class SlogdetResult(NamedTuple):
    sign: Var
    logabsdet: Var


def _factors(a: Var) -> list[Var]:
    return [] if _tiny.is_tiny(a) else routine("lu", a)[:2]


def _pivot_values(factors: list[Var] | tuple[Var, ...]) -> Var:
    packed, pivots = factors
    return packed[..., :: pivots.shape[-1] + 1]


@functools.cache
def _solver(op: str | None, by_adjoint: bool) -> Callable[..., Var]:
    """The function of (a, b, *factors) that solves a @ x = b, or the same with a's adjoint."""

    def gradient(seed: Var, x: Var, a: Var, _: Var, *factors: Var) -> tuple[Var, Var]:
        for_b = _solver(None, not by_adjoint)(a, seed, *factors)
        return -(x @ adjoint(for_b) if by_adjoint else for_b @ adjoint(x)), for_b

    def compute(a: Var, b: Var, *factors: Var) -> Var:
        if factors:
            x = solve_columns("lu_solve", a.shape[:-2], [*factors], b, transposes=by_adjoint)
            is_regular = (_pivot_values(factors) != 0).all(-1)[..., None, None]
        else:
            x, is_regular = _tiny.solve(adjoint(a) if by_adjoint else a, b)
        return required(op, x, is_regular, "the matrix is singular")

    composite = _core._composite(op or "solve", gradient)
    return lambda *arguments: composite(lambda: compute(*arguments), *arguments)


def solve_unchecked(a: Var, b: Var) -> Var:
    """For matrices of one dtype. A singular one gives NaNs."""
    return _solver(None, False)(a, b, *_factors(a))


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """The solution of x1 @ x = x2. An x2 with one axis is a vector, and any other has matrices.

    Reading the result raises LinAlgError if a matrix is singular.
    """
    (a, b), dtype = floats("solve", x1, x2)
    check_matrices("solve", a, is_square=True)
    x = for_right_side("solve", a, b, lambda y: _solver("solve", False)(a, y, *_factors(a)))
    return narrowed(x, dtype)


def inv(x: ArrayLike, /) -> Var:
    """The inverses. Reading them raises LinAlgError if a matrix is singular."""
    a, dtype = float_matrices("inv", x, is_square=True)
    if a.size == 0:
        return narrowed(a.copy(), dtype)
    return narrowed(_solver("inv", False)(a, identity_like(a), *_factors(a)), dtype)


def _signed_pivots(a: Var, *factors: Var) -> Var:
    """Their product along the last axis is the determinant."""
    if not factors:
        return _core.stack(_tiny.pivots(a), -1)
    values, places = _pivot_values(factors), arange(1, a.shape[-1] + 1, device=a.device)
    return where(factors[1] == places, values, -values)


def _inverse_adjoint(a: Var, *factors: Var) -> Var:
    return _solver(None, True)(a, identity_like(a), *factors)


def _det_gradient(seed: Var, _: Var, a: Var, *factors: Var) -> tuple[Var]:
    """The cofactors. Those of a tiny matrix are determinants too."""
    seed = seed[..., None, None]
    if a.shape[-1] == 1:
        return (seed,)
    if not factors:
        minors, signs = _tiny.minors(a)
        return (seed * conj(_determinant(minors)) * signs,)
    # A zero pivot becomes a rounding error of the least other, which changes them by as little.
    packed, pivots = factors
    sizes, limits = abs(_pivot_values(factors)), finfo(a.dtype)
    least = where(sizes > 0, sizes, math.inf).min(-1)[..., None, None]
    least = _core.maximum(where(least < math.inf, least, limits.eps) * limits.eps, limits.tiny)
    lu = with_rows(packed, a.shape[-1])
    moved = where(on_diagonal(lu) & (lu == 0), least, lu).mT.reshape(packed.shape).detach()
    scale = seed * conj(_determinant(a, moved, pivots))[..., None, None]
    return (scale * _inverse_adjoint(a, moved, pivots),)


_det = _core._composite("det", _det_gradient)


def _determinant(a: Var, *factors: Var) -> Var:
    """In double precision, since it may overflow where its cofactors do not."""
    wide = _core.complex128 if a.dtype.is_complex else _core.float64

    def compute() -> Var:
        if not factors:
            return functools.reduce(operator.mul, (x.astype(wide) for x in _tiny.pivots(a)))
        pivots = _signed_pivots(a, *factors).astype(wide)
        product, size = pivots.prod(-1), _core.exp(_core.log(abs(pivots)).sum(-1))
        has_left_range = ~_core.isfinite(product) | (product == 0)  # perhaps only part of the way
        return where(has_left_range, _core.sign(pivots).prod(-1) * size, product)

    return _det(compute, a, *factors)


def det(x: ArrayLike, /) -> Var:
    """The determinants. They have gradients at singular matrices too."""
    a, dtype = float_matrices("det", x, is_square=True)
    found = _determinant(a, *_factors(a)) if a.size > 0 else nothing_from(a, a.shape[:-2], 1)
    return found.astype(dtype, copy=False)


def _log_gradient(seed: Var, _: Var, a: Var, *factors: Var) -> tuple[Var]:
    return (seed[..., None, None] * _inverse_adjoint(a, *factors),)


def _sign_gradient(seed: Var, sign: Var, a: Var, *factors: Var) -> tuple[Var]:
    if not a.dtype.is_complex:
        return (nothing_from(a.flatten()[:0], a.shape),)
    return _log_gradient((seed * sign.conj()).imag * 1j, sign, a, *factors)


_log = _core._composite("slogdet", _log_gradient)
_sign = _core._composite("slogdet", _sign_gradient)


def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """The determinants' signs, and the logarithms of their magnitudes: 0 and -inf if singular."""
    a, dtype = float_matrices("slogdet", x, is_square=True)
    if a.size == 0:
        sign, logarithm = nothing_from(a, a.shape[:-2], 1), nothing_from(a.real, a.shape[:-2])
    else:
        factors = _factors(a)
        pivots = _signed_pivots(a.detach(), *factors)
        sign = _sign(lambda: _core.sign(_core.sign(pivots).prod(-1)), a, *factors)
        logarithm = _log(lambda: _core.log(abs(pivots)).sum(-1), a, *factors)
    return SlogdetResult(narrowed(sign, dtype), narrowed(logarithm, dtype))


def _row_order(pivots: Var) -> Var:
    """The row that the exchanges, counted from 1, bring to each place. The library makes them."""
    side = pivots.shape[-1]
    places = arange(side, dtype=_core.float32, device=pivots.device)
    identity = (places[:, None] == places).astype(places.dtype)
    identities = _core.broadcast_to(identity, (*pivots.shape, side))
    order = solve_columns("lu_solve", pivots.shape[:-1], [identities, pivots], places[:, None])
    return order[..., 0].astype(_core.int64)


def _take_rows(x: Var, order: Var) -> Var:
    shape = (*_core._broadcast("lu_solve", x.shape[:-2], order.shape[:-1]), *x.shape[-2:])
    rows = _core.broadcast_to(order[..., None], shape)
    return _core.take_along_axis(_core.broadcast_to(x, shape), rows, -2)


def _factor_gradient(seed: Var, lu: Var, _: Var, pivots: Var) -> tuple[Var]:
    lower = tril(lu, -1) + identity_like(lu)
    inner = tril(adjoint(lower) @ tril(seed, -1), -1) + triu(triu(seed) @ adjoint(triu(lu)))
    permuted = substitute_right(substitute(adjoint(lu), inner, False, True), adjoint(lu), True)
    return (_take_rows(permuted, _row_order(pivots).argsort(-1)),)


_factor = _core._composite("lu_factor", _factor_gradient)


def lu_factor(a: ArrayLike) -> tuple[Var, Var]:
    """As in SciPy: both factors in one matrix, and the row that each row was exchanged with."""
    x, dtype = float_matrices("lu_factor", a, is_square=True)
    if x.size == 0:
        return narrowed(x.copy(), dtype), diagonals(x.real).astype(_core.int32)
    packed, pivots, _ = routine("lu", x)
    return narrowed(_factor(lambda: with_rows(packed, x.shape[-1]), x, pivots), dtype), pivots - 1


def lu_solve(lu_and_piv: tuple[ArrayLike, ArrayLike], b: ArrayLike, trans: Trans = 0) -> Var:
    """The solution of a @ x = b, from `lu_factor(a)`. `trans` is as in `solve_triangular`."""
    op = "lu_solve"
    if not isinstance(lu_and_piv, tuple | list) or len(lu_and_piv) != 2:
        raise TypeError(f"{op}: lu_and_piv must be the pair that lu_factor gives")
    (lu, b), dtype = floats(op, lu_and_piv[0], b)
    check_matrices(op, lu, is_square=True)
    pivots, side = _operand(op, lu_and_piv[1], lu), lu.shape[-1]
    if pivots.shape != lu.shape[:-1] or not isdtype(pivots.dtype, "integral"):
        raise ValueError(
            f"{op}: piv must be integers of shape {lu.shape[:-1]}, "
            f"got {pivots.dtype} of shape {pivots.shape}"
        )
    lu, is_transposed = transposed_by(op, lu, trans)

    def solve_matrices(y: Var) -> Var:
        message = f"{op}: piv must be from 0 to {side - 1}, got {{}}"
        given = pivots.astype(_core.int64)
        rows = _core._checked(given, (given >= 0) & (given < side), message).clip(0, side - 1)
        order = _row_order(rows.astype(_core.int32) + 1)
        if not is_transposed:
            return substitute(lu, substitute(lu, _take_rows(y, order), True, True), False, op=op)
        return _take_rows(
            substitute(lu, substitute(lu, y, True, op=op), False, True), order.argsort(-1)
        )

    return narrowed(for_right_side(op, lu, b, solve_matrices), dtype)
