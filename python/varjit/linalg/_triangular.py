"""Triangular systems."""

import functools
from collections.abc import Callable

from varjit import _core
from varjit._array.manipulation import tril, triu
from varjit._core import Var
from varjit._text import brief
from varjit._types import ArrayLike
from varjit.linalg import _tiny
from varjit.linalg._support import (
    adjoint,
    check_matrices,
    diagonals,
    floats,
    for_right_side,
    narrowed,
    required,
    solve_columns,
)

Trans = int | str


def _compute(op: str | None, a: Var, b: Var, is_lower: bool, is_unit: bool) -> Var:
    if _tiny.is_tiny(a):
        x, is_regular = _tiny.solve_triangular(a, b, is_lower, is_unit)
    else:  # the library sees the transpose of a
        options = {"transposes": True, "lower": not is_lower, "unit": is_unit}
        x = solve_columns("solve_triangular", a.shape[:-2], [a], b, **options)
        is_regular = (diagonals(a) != 0).all(-1)[..., None, None]
    return x if is_unit else required(op, x, is_regular, "the matrix is singular")


@functools.cache
def _op(is_lower: bool, is_unit: bool) -> Callable[..., Var]:
    def gradient(seed: Var, x: Var, a: Var, _: Var) -> tuple[Var, Var]:
        for_b = substitute(adjoint(a), seed, not is_lower, is_unit)
        for_a = -(for_b @ adjoint(x))
        return tril(for_a, -int(is_unit)) if is_lower else triu(for_a, int(is_unit)), for_b

    return _core._composite("solve_triangular", gradient)


def substitute(a: Var, b: Var, is_lower: bool, is_unit: bool = False, op: str | None = None) -> Var:
    """The solution of a @ x = b, for matrices of one dtype. `op` is as in `required`."""
    return _op(is_lower, is_unit)(lambda: _compute(op, a, b, is_lower, is_unit), a, b)


def substitute_right(b: Var, a: Var, is_lower: bool) -> Var:
    """That of x @ a = b."""
    return substitute(a.mT, b.mT, not is_lower).mT


def transposed_by(op: str, a: Var, trans: Trans) -> tuple[Var, bool]:
    """The matrices that SciPy's `trans` stands for, and whether they are transposed."""
    if not isinstance(trans, int | str) or trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"{op}: trans must be 0, 1, 2, 'N', 'T' or 'C', got {brief(trans)}")
    return (a, False) if trans in (0, "N") else (a.mT if trans in (1, "T") else adjoint(a), True)


def solve_triangular(
    a: ArrayLike, b: ArrayLike, trans: Trans = 0, lower: bool = False, unit_diagonal: bool = False
) -> Var:
    """The solution of a @ x = b, as in SciPy. Only the upper part of `a` is read, or its lower.

    A `trans` of 1 or "T" takes its transpose, and 2 or "C" its conjugate transpose.
    """
    op = "solve_triangular"
    (a, b), dtype = floats(op, a, b)
    check_matrices(op, a, is_square=True)
    a, is_transposed = transposed_by(op, a, trans)
    is_lower, is_unit = bool(lower) != is_transposed, bool(unit_diagonal)
    return narrowed(
        for_right_side(op, a, b, lambda y: substitute(a, y, is_lower, is_unit, op)), dtype
    )
