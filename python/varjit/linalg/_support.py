"""Arguments, and the column-major arrays that the libraries take and give."""

import math
from collections.abc import Callable, Sequence

from varjit import _core
from varjit._array.creation import eye
from varjit._array.dtypes import finfo, is_inexact
from varjit._array.manipulation import diagonal, operands
from varjit._core import DType, Var, where
from varjit._types import ArrayLike


def floats(op: str, *arrays: ArrayLike) -> tuple[list[Var], DType]:
    """In one dtype that the libraries have, and that of the results."""
    xs = operands(op, arrays)
    dtype = _core._result_type(op, xs[0].dtype, [x.dtype for x in xs[1:]], [])
    if not is_inexact(dtype):
        dtype = _core._result_type(op, dtype, [], [1.0])
    if dtype.itemsize < 2:
        raise TypeError(f"{op}: {dtype} is for storage only; cast it first")
    if any(x.device != xs[0].device for x in xs):
        raise ValueError(f"{op}: the arrays are on {xs[0].device} and {xs[-1].device}")
    working = _core.float32 if dtype.itemsize == 2 else dtype
    return [x.astype(working, copy=False) for x in xs], dtype


def check_matrices(op: str, x: Var, is_square: bool) -> None:
    if x.ndim < 2 or (is_square and x.shape[-1] != x.shape[-2]):
        raise ValueError(f"{op}: needs {'square ' * is_square}matrices, got shape {x.shape}")


def float_matrices(op: str, x: ArrayLike, is_square: bool = False) -> tuple[Var, DType]:
    (a,), dtype = floats(op, x)
    check_matrices(op, a, is_square)
    return a, dtype


def narrowed(x: Var, dtype: DType) -> Var:
    """A result for arguments of this dtype, which may have been widened."""
    return x.astype(dtype) if dtype.itemsize == 2 and x.dtype.is_float else x


def conj(x: Var) -> Var:
    """That of a real array would be a copy."""
    return x.conj() if x.dtype.is_complex else x


def adjoint(x: Var) -> Var:
    return conj(x).mT


def diagonals(x: Var) -> Var:
    return diagonal(x, 0, -2, -1)


def on_diagonal(x: Var) -> Var:
    return eye(*x.shape[-2:], dtype=_core.bool, device=x.device)


def identity_like(x: Var) -> Var:
    return eye(x.shape[-1], dtype=x.dtype, device=x.device)


def real_dtype(x: Var) -> DType:
    return finfo(x.dtype).dtype


def nothing_from(x: Var, shape: Sequence[int], value: float = 0) -> Var:
    """A constant for an empty `x`, which counts as depending on it."""
    return _core.broadcast_to(x.sum() + value, shape)


def required(op: str | None, x: Var, ok: Var, problem: str) -> Var:
    """`x`, but a read raises LinAlgError unless `ok`, which broadcasts to it.

    With no `op` it is NaN there instead. That is for gradients, which a branch may yet drop.
    """
    if op is None:
        return where(ok, x, math.nan)
    return _core._required(x, ok, f"{op}: {problem}", is_linalg=True)


def over(x: Var, sizes: Var) -> Var:
    """x / sizes, or 0 where those are."""
    return where(sizes == 0, 0, x / where(sizes == 0, 1, sizes))


def routine(name: str, a: Var, **options: bool) -> list[Var]:
    """The outputs of a factorisation, each with a's batch axes and one more."""
    *batch, m, n = a.shape
    outputs = _core._matrix_routine(name, [a.mT], math.prod(batch), m, n, **options)
    return [x.reshape((*batch, -1)) for x in outputs]


def with_rows(x: Var, rows: int) -> Var:
    """The matrices in one of those outputs."""
    return x.reshape((*x.shape[:-1], -1, rows)).mT


def solve_columns(
    name: str, batch: tuple[int, ...], factors: list[Var], b: Var, **options: bool
) -> Var:
    """Runs a solve on `factors`, whose `batch` axes broadcast with b's.

    The right-hand sides that share a matrix become its columns, so that it is never copied.
    """
    whole = _core._broadcast(name, batch, b.shape[:-2])
    own = (1,) * (len(whole) - len(batch)) + batch
    order = sorted(range(len(whole)), key=lambda axis: own[axis] == 1)
    order += [len(whole) + 1, len(whole)]
    columns = _core.broadcast_to(b, (*whole, *b.shape[-2:])).permute(order)
    count, rows = math.prod(batch), b.shape[-2]
    (x,) = _core._matrix_routine(
        name, [*factors, columns], count, rows, columns.size // (count * rows), **options
    )
    return x.reshape(columns.shape).permute([order.index(axis) for axis in range(len(order))])


def for_right_side(op: str, a: Var, b: Var, solve: Callable[[Var], Var]) -> Var:
    """`solve` takes matrices. A `b` with one axis is a vector."""
    columns = b[:, None] if b.ndim == 1 else b
    if b.ndim == 0 or columns.shape[-2] != a.shape[-2]:
        raise ValueError(f"{op}: b must have the {a.shape[-2]} rows of a, got shape {b.shape}")
    shape = (
        *_core._broadcast(op, a.shape[:-2], columns.shape[:-2]),
        a.shape[-1],
        columns.shape[-1],
    )
    x = (
        nothing_from(_core.concat([a.flatten()[:0], b.flatten()[:0]]), shape)
        if 0 in (a.size, b.size)
        else solve(columns)
    )
    return x[..., 0] if b.ndim == 1 else x
