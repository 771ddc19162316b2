"""Norms, ranks, powers and least squares, which are composed of the decompositions."""

import math
from typing import NamedTuple

from varjit import _core
from varjit._array import manipulation, products
from varjit._array.dtypes import finfo
from varjit._array.manipulation import matrices, moveaxis, operands
from varjit._core import Var, _axes, _integer, _operand, where
from varjit._text import brief
from varjit._types import ArrayLike, DTypeLike, Ints, Number
from varjit.linalg._decompositions import svd, svdvals
from varjit.linalg._lu import inv, solve_unchecked
from varjit.linalg._support import (
    adjoint,
    check_matrices,
    float_matrices,
    floats,
    for_right_side,
    identity_like,
    narrowed,
    over,
)

Order = float | str | None

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


class LstsqResult(NamedTuple):
    solution: Var
    residuals: Var
    rank: Var
    singular_values: Var


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Var:
    """That of each matrix in the last two axes."""
    return manipulation.diagonal(matrices("diagonal", x), offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Var:
    """That of each matrix in the last two axes."""
    return diagonal(matrices("trace", x), offset=offset).sum(-1, dtype=dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """The matrix of each element of the vector x1 times each of the vector x2."""
    a, b = operands("outer", (x1, x2))
    if (a.ndim, b.ndim) != (1, 1):
        raise ValueError(f"outer: needs two vectors, got shapes {a.shape} and {b.shape}")
    return products.outer(a, b)


def vector_norm(
    x: ArrayLike, /, *, axis: Ints | None = None, keepdims: bool = False, ord: float = 2
) -> Var:
    """The norm of order `ord` over some axes, by default all."""
    op = "vector_norm"
    x = _operand(op, x)
    if not isinstance(ord, Number) or isinstance(ord, complex) or ord != ord:
        raise ValueError(f"{op}: ord must be a real number, got {brief(ord)}")
    axes = tuple(range(x.ndim)) if axis is None else _axes(op, axis, x.ndim)
    y = products.norm_over(op, x, lambda wide: products.vector_norm(wide, float(ord), axes))
    return y if keepdims else y.squeeze(axes)


def _check_order(op: str, name: str, order: Order) -> None:
    if not isinstance(order, str | Number) or order not in _MATRIX_ORDERS:
        raise ValueError(f"{op}: {name} must be one of {_MATRIX_ORDERS}, got {brief(order)}")


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Order = "fro") -> Var:
    """Of order "fro", "nuc", 1, 2, inf, or the negative of one of those numbers."""
    x = matrices("matrix_norm", x)
    _check_order("matrix_norm", "ord", ord)
    if ord not in ("nuc", 2, -2):
        return products.norm(x, ord, (-2, -1), keepdims)
    s = svdvals(x)
    y = s.sum(-1) if ord == "nuc" or s.shape[-1] == 0 else s[..., 0 if ord == 2 else -1]
    return y[..., None, None] if keepdims else y


def norm(x: ArrayLike, ord: Order = None, axis: Ints | None = None, keepdims: bool = False) -> Var:
    """As in NumPy. It is `vj.norm`, with the matrix norms that need singular values."""
    x = _operand("norm", x)
    axes = tuple(range(x.ndim)) if axis is None else _axes("norm", axis, x.ndim)
    if len(axes) != 2 or ord not in ("nuc", 2, -2):
        return products.norm(x, ord, axis, keepdims)
    y = matrix_norm(moveaxis(x, axes, (-2, -1)), keepdims=keepdims, ord=ord)
    return moveaxis(y, (-2, -1), axes) if keepdims else y


def cond(x: ArrayLike, p: Order = None) -> Var:
    """The condition numbers in a matrix norm, by default that of order 2."""
    _check_order("cond", "p", p := 2 if p is None else p)
    a, dtype = float_matrices("cond", x, is_square=p not in (2, -2))
    if 0 in a.shape[-2:]:
        raise ValueError(f"cond: needs matrices that are not empty, got shape {a.shape}")
    if p in (2, -2):
        s = svdvals(a)
        ratio = over(s[..., -1], s[..., 0])
        return narrowed(ratio if p == -2 else 1 / ratio, dtype)
    inverse = solve_unchecked(a, identity_like(a))
    is_singular = ~_core.isfinite(inverse).all((-2, -1)) & _core.isfinite(a).all((-2, -1))
    inverse = where(is_singular[..., None, None], 0, inverse)
    found = matrix_norm(a, ord=p) * matrix_norm(inverse, ord=p)
    return narrowed(where(is_singular, math.inf, found), dtype)


def matrix_power(x: ArrayLike, n: int, /) -> Var:
    """By repeated squaring. A negative power is one of the inverse."""
    a, power = _operand("matrix_power", x), _integer("matrix_power", "n", n)
    check_matrices("matrix_power", a, is_square=True)
    if power == 0:
        return where(False, a, identity_like(a))
    square, result = inv(a) if power < 0 else a, None
    for bit in range(abs(power).bit_length()):
        square = square @ square if bit > 0 else square
        if abs(power) >> bit & 1:
            result = square if result is None else result @ square
    assert result is not None
    return result.copy() if result is a else result


def _are_kept(op: str, a: Var, s: Var, rtol: ArrayLike | None) -> Var:
    """Whether each singular value counts."""
    default = max(a.shape[-2:]) * finfo(a.dtype).eps
    share = _operand(op, default if rtol is None else rtol, s).astype(s.dtype)
    return s > s[..., :1] * where(share < 0, finfo(a.dtype).eps, share)[..., None]


def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Var:
    """How many singular values are above `rtol` times the greatest: by default eps * max(m, n)."""
    a, _ = float_matrices("matrix_rank", x)
    return _are_kept("matrix_rank", a, svdvals(a), rtol).sum(-1)


def _pinv_gradient(seed: Var, p: Var, a: Var, u: Var, s: Var, vh: Var, is_kept: Var) -> tuple[Var]:
    """For a rank that stays as it is, of a matrix that is not wide.

    Its value is taken in the singular vectors' bases, where nothing cancels. Its own gradient is
    that of Golub and Pereyra's formula (1973), which holds at repeated singular values too.
    """
    inverses = over(is_kept.astype(s.dtype), s)
    rows, columns = inverses[..., :, None], inverses[..., None, :]
    back = adjoint(vh @ seed)
    inner = adjoint(back) @ u
    # For a value that is kept and one that is not: the first's inverse, and their ratio.
    is_across = is_kept[..., :, None] != is_kept[..., None, :]
    kept = where(is_across, rows + columns, 0)
    ratio = where(is_kept[..., :, None], s[..., None, :], s[..., :, None]) * kept
    of_dropped = (inner + adjoint(inner) * ratio) * kept * kept * ratio / (1 - ratio * ratio)

    found = u @ (adjoint(inner) * kept * kept - inner * rows * columns + of_dropped)
    if a.shape[-2] > a.shape[-1]:
        found = found + (back - u @ adjoint(inner)) * columns * columns
    ph = adjoint(p)
    left, right = adjoint(seed) @ p @ ph, ph @ (p @ adjoint(seed))
    formula = left - a @ (p @ left) + right - right @ (p @ a) - ph @ (seed @ ph)
    return (_core._with_gradient_of(found @ vh, formula + u @ of_dropped @ vh),)


_pinv = _core._composite("pinv", _pinv_gradient)


def _pseudoinverse(op: str, a: Var, rtol: ArrayLike | None) -> tuple[Var, Var, Var]:
    """Also the singular values, and whether each counts."""
    if a.shape[-2] < a.shape[-1]:
        p, s, is_kept = _pseudoinverse(op, a.mT, rtol)
        return p.mT, s, is_kept
    u, s, vh = svd(a, full_matrices=False)
    is_kept = _are_kept(op, a, s, rtol)
    if is_kept.shape != s.shape:
        raise ValueError(f"{op}: the tolerance must broadcast to the batch's shape {s.shape[:-1]}")
    inverses = over(is_kept.astype(s.dtype), s)[..., None]
    p = _pinv(lambda: adjoint(vh) @ (adjoint(u) * inverses), a, u, s, vh, is_kept)
    return p, s, is_kept


def pinv(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Var:
    """The pseudo-inverses. `rtol` is as in `matrix_rank`."""
    a, dtype = float_matrices("pinv", x)
    return narrowed(_pseudoinverse("pinv", a, rtol)[0], dtype)


def lstsq(a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None) -> LstsqResult:
    """The shortest x that minimises the norm of a @ x - b, as in NumPy. `rcond` is pinv's `rtol`.

    The residuals are that norm's square for each column of b, whatever the rank.
    """
    (a, b), dtype = floats("lstsq", a, b)
    check_matrices("lstsq", a, is_square=False)
    p, s, is_kept = _pseudoinverse("lstsq", a, rcond)

    def refined(y: Var) -> Var:
        """Rounding the pseudo-inverse leaves a residual, which one more step takes out."""
        first = p @ y
        return _core._with_gradient_of(first + p @ (y - a @ first), first)

    x = for_right_side("lstsq", a, b, refined)
    errors = a @ (x[..., None] if b.ndim == 1 else x) - (b[:, None] if b.ndim == 1 else b)
    residuals = (errors * errors.conj()).real.sum(-2)
    return LstsqResult(
        narrowed(x, dtype), narrowed(residuals, dtype), is_kept.sum(-1), narrowed(s, dtype)
    )
