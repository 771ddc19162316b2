"""Factorisations of tiny matrices, written out in elementwise ops, so that one thread does each."""

import functools
import operator

from varjit import _core
from varjit._array.creation import arange, zeros_like
from varjit._core import Var, where
from varjit.linalg._support import conj

MAX_SIDE = 4

Rows = list[list[Var]]


def is_tiny(a: Var) -> bool:
    return a.shape[-1] <= MAX_SIDE


def _elements(a: Var) -> Rows:
    """Each keeps one axis, so that it broadcasts with a row of right-hand sides."""
    side = range(a.shape[-1])
    return [[a[..., i, j : j + 1] for j in side] for i in side]


def _all(conditions: list[Var]) -> Var:
    return functools.reduce(operator.and_, conditions)


def _eliminate(rows: Rows) -> list[Var]:
    """With partial pivoting, in place. Returns whether each exchange of rows has been made."""
    swaps = []
    for c, top in enumerate(rows):
        for row in rows[c + 1 :]:
            swaps.append(swap := abs(row[c]) > abs(top[c]))
            for j in range(c, len(row)):
                top[j], row[j] = where(swap, row[j], top[j]), where(swap, top[j], row[j])
        for row in rows[c + 1 :]:
            factor = row[c] / where(top[c] == 0, 1, top[c])
            for j in range(c + 1, len(row)):
                row[j] = row[j] - factor * top[j]
    return swaps


def _substitute(rows: Rows, is_lower: bool, is_unit: bool) -> tuple[Var, Var]:
    """Each row ends with its right-hand sides."""
    found: dict[int, Var] = {}
    for i in range(len(rows))[:: 1 if is_lower else -1]:
        rest = rows[i][-1]
        for j, x in found.items():
            rest = rest - rows[i][j] * x
        found[i] = rest if is_unit else rest / rows[i][i]
    shape = _core._broadcast("solve", rows[0][0].shape, rows[0][-1].shape)
    solution = _core.stack([_core.broadcast_to(found[i], shape) for i in sorted(found)], -2)
    return solution, _all([row[i] != 0 for i, row in enumerate(rows)])[..., None]


def _with_right_sides(a: Var, b: Var) -> Rows:
    return [[*row, b[..., i, :]] for i, row in enumerate(_elements(a))]


def solve_triangular(a: Var, b: Var, is_lower: bool, is_unit: bool) -> tuple[Var, Var]:
    """Also whether each matrix is regular, with two more axes. Likewise the next two."""
    return _substitute(_with_right_sides(a, b), is_lower, is_unit)


def solve(a: Var, b: Var) -> tuple[Var, Var]:
    _eliminate(rows := _with_right_sides(a, b))
    return _substitute(rows, False, False)


def cholesky(a: Var) -> tuple[Var, Var]:
    rows = _elements(a)
    are_positive = []
    for j, own in enumerate(rows):
        for row in rows[j:]:
            for k in range(j):
                row[j] = row[j] - row[k] * conj(own[k])
        square = own[j].real if a.dtype.is_complex else own[j]
        are_positive.append(square > 0)
        root = _core.sqrt(square)
        own[j:] = [root.astype(a.dtype, copy=False), *map(zeros_like, own[j + 1 :])]
        for row in rows[j + 1 :]:
            row[j] = row[j] / root
    factor = _core.concat([x for row in rows for x in row], -1).reshape(a.shape)
    return factor, _all(are_positive)[..., None]


def pivots(a: Var) -> list[Var]:
    """Their product is the determinant."""
    rows = _elements(a)
    swaps = _eliminate(rows)
    first, *others = (row[i] for i, row in enumerate(rows))
    if swaps:
        first = where(functools.reduce(operator.xor, swaps), -first, first)
    return [x[..., 0] for x in (first, *others)]


def minors(a: Var) -> tuple[Var, Var]:
    """For each element, the matrix without its row and column, and its cofactor's sign.

    The other rows and columns are in cyclic order, so each is a slice of `a` repeated.
    """
    n = a.shape[-1]
    repeated = _core.concat([a, a], -2)
    rows = _core.stack([repeated[..., i + 1 : i + n, :] for i in range(n)], -3)
    repeated = _core.concat([rows, rows], -1)
    places = arange(n, device=a.device)
    signs = where((places[:, None] + places) * (n - 1) % 2 == 0, 1, -1)
    return _core.stack([repeated[..., j + 1 : j + n] for j in range(n)], -3), signs
