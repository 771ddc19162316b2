"""Contractions and norms. Whatever is a matrix product goes to `matmul`."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from varjit import _core
from varjit._array.contraction import parse_subscripts, plan_einsum, plan_tensordot
from varjit._array.dtypes import at_least_single, finfo, is_inexact, result_type
from varjit._array.manipulation import diagonal, matrices, moveaxis, operands
from varjit._core import Var, _axes, _axis, _operand
from varjit._text import brief
from varjit._types import ArrayLike, Ints, Number

MAX_OPERANDS = 64  # of einsum, which weighs every pair at each step


def einsum(subscripts: str, /, *arrays: ArrayLike, optimize: Any = True) -> Var:
    """Einstein summation, as in NumPy: einsum("bij,bjk->bik", a, b) is a batch of products.

    Operands are always contracted in pairs, the one with the smallest result first. Each such
    product rounds to the dtype, as `matmul` does; but three or more float16 operands are
    multiplied in float32, since the product of two may not fit.
    """
    if not isinstance(subscripts, str):
        raise TypeError(f"einsum: subscripts must be a str, got {type(subscripts).__name__}")
    if len(arrays) > MAX_OPERANDS:
        raise ValueError(f"einsum: takes up to {MAX_OPERANDS} arrays, got {len(arrays)}")
    parse_subscripts(subscripts, len(arrays))  # to refuse them before any array is converted
    xs = operands("einsum", arrays)
    dtype = _core._result_type("einsum", _core.bool, [x.dtype for x in xs], [])
    working = _core.float32 if len(xs) > 2 and dtype == _core.float16 else dtype
    plan = plan_einsum(subscripts, *[x.shape for x in xs])
    y = plan.run([x.astype(working, copy=False) for x in xs]).astype(dtype, copy=False)
    return y[...] if y is xs[0] else y


def _tensordot(op: str, x1: Var, x2: Var, first: Ints, second: Ints) -> Var:
    left, right = _axes(op, first, x1.ndim), _axes(op, second, x2.ndim)
    if [x1.shape[d] for d in left] != [x2.shape[d] for d in right]:
        raise ValueError(f"{op}: axes {left} of {x1.shape} do not match axes {right} of {x2.shape}")
    return plan_tensordot(x1.shape, x2.shape, left, right).run((x1, x2))


def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: int | tuple[Ints, Ints] = 2) -> Var:
    """Sums products over the last `axes` axes of x1 and the first of x2, or over two lists."""
    a, b = operands("tensordot", (x1, x2))
    if isinstance(axes, Sequence):
        if len(axes) != 2:
            raise ValueError(f"tensordot: axes must be an int or a pair, got {brief(axes)}")
        return _tensordot("tensordot", a, b, *axes)
    if not 0 <= (count := _core._integer("tensordot", "axes", axes)) <= min(a.ndim, b.ndim):
        raise ValueError(f"tensordot: cannot sum over {axes} axes of {a.shape} and {b.shape}")
    return _tensordot("tensordot", a, b, range(-count, 0), range(count))


def dot(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """Sums products over the last axis of x1 and the last but one (or only) axis of x2."""
    a, b = operands("dot", (x1, x2))
    if 0 in (a.ndim, b.ndim):
        return _core.multiply(x1, x2)
    return _tensordot("dot", a, b, -1, max(b.ndim - 2, 0))


def inner(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """Sums products over the last axis of each."""
    a, b = operands("inner", (x1, x2))
    return _core.multiply(x1, x2) if 0 in (a.ndim, b.ndim) else _tensordot("inner", a, b, -1, -1)


def vdot(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """Sums conj(x1) * x2 over the flattened arrays."""
    a, b = operands("vdot", (x1, x2))
    return _tensordot("vdot", a.conj().flatten(), b.flatten(), 0, 0)


def kron(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """The Kronecker product: a block of x2 for each element of x1."""
    a, b = operands("kron", (x1, x2))
    sizes = [*itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1)][::-1]
    left = a.reshape([size for m, _ in sizes for size in (m, 1)])
    right = b.reshape([size for _, n in sizes for size in (1, n)])
    return (left * right).reshape([m * n for m, n in sizes])


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Var:
    """The cross product of the vectors of 3 elements along an axis."""
    a, b = (moveaxis(x, _axis("cross", axis, x.ndim), -1) for x in operands("cross", (x1, x2)))
    if (a.shape[-1], b.shape[-1]) != (3, 3):
        raise ValueError(f"cross: needs vectors of 3, got {a.shape[-1]} and {b.shape[-1]}")
    dtype = result_type(a, b)
    if is_inexact(dtype):  # exact products, since those of parallel vectors cancel
        a = a.astype(result_type(dtype, float if dtype == _core.float16 else _core.float64))
    y = (a * b.roll(-1, -1) - a.roll(-1, -1) * b).astype(dtype)
    return moveaxis(y.roll(-1, -1), -1, axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Var:
    """The matrix of each element of x1 times each of x2."""
    a, b = operands("outer", (x1, x2))
    return a.flatten()[:, None] * b.flatten()


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Var:
    """Sums conj(x1) * x2 along an axis. The other axes broadcast."""
    a, b = operands("vecdot", (x1, x2))
    first, second = _axis("vecdot", axis, a.ndim), _axis("vecdot", axis, b.ndim)
    if a.shape[first] != b.shape[second] or first - a.ndim != second - b.ndim:
        raise ValueError(f"vecdot: {a.shape} and {b.shape} do not match on axis {axis}")
    dtype = _core._result_type("vecdot", a.dtype, [b.dtype], [])
    return (at_least_single(a).conj() * at_least_single(b)).sum(first - a.ndim).astype(dtype)


def trace(x: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Var:
    """The sum of a diagonal."""
    return diagonal(matrices("trace", x), offset, axis1, axis2).sum(-1)


def vector_norm(x: Var, ord: float, axes: tuple[int, ...]) -> Var:
    if math.isinf(ord):
        return abs(x).max(axes, True) if ord > 0 else abs(x).min(axes, True)
    if ord in (0, 1):
        return (abs(x) if ord == 1 else x != 0).sum(axes, True)
    return _core._vector_norm(x, axes, ord)


def norm_over(op: str, x: Var, compute: Callable[[Var], Var]) -> Var:
    """A norm that is computed from floats of at least 32 bits, in the dtype that `x` calls for."""
    dtype = finfo(_core._result_type(op, x.dtype, [], [1.0])).dtype
    return compute(at_least_single(x) if is_inexact(x.dtype) else x.astype(dtype)).astype(dtype)


def norm(
    x: ArrayLike, ord: float | str | None = None, axis: Ints | None = None, keepdims: bool = False
) -> Var:
    """As numpy.linalg.norm: by default the root of the sum of all squares.

    Over one axis `ord` is any number. Over two it is "fro", 1, -1, inf or -inf.
    """
    x = _operand("norm", x)
    axes = tuple(range(x.ndim)) if axis is None else _axes("norm", axis, x.ndim)

    def compute(wide: Var) -> Var:
        if ord is None or (ord == "fro" and len(axes) == 2):
            return vector_norm(wide, 2, axes)
        if isinstance(ord, Number) and ord == ord and len(axes) == 1:
            return vector_norm(wide, float(ord), axes)
        if not isinstance(ord, str) and abs(ord) in (1, math.inf) and len(axes) == 2:
            summed, compared = axes if abs(ord) == 1 else axes[::-1]
            return vector_norm(
                abs(wide).sum(summed, True), math.copysign(math.inf, ord), (compared,)
            )
        raise ValueError(
            "norm: ord must be a number over one axis, or 'fro', 1, -1, inf or -inf over two; "
            f"got {brief(ord)} over axes {axes}"
        )

    y = norm_over("norm", x, compute)
    return y if keepdims else y.squeeze(axes)
