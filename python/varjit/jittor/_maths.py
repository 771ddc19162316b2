"""Rows of products, and of elementwise functions that are not among Jittor's core ops."""

from __future__ import annotations

import math
from typing import Any

import varjit as vj
import varjit.jittor as jt
from varjit import _core
from varjit._array.dtypes import at_least_single
from varjit.jittor._handle import narrowed, unwrap, wrap
from varjit.jittor._table import as_row, row
from varjit.jittor._types import Data

outer = row("outer", lambda x, y: vj.outer(x, y), "Each element of x times each of y.", "x y")
kron = row("kron", lambda a, b: vj.kron(a, b), "A block of `b` for each element of `a`.", "a b")
cross = row(
    "cross",
    lambda input, other, dim=-1: vj.cross(input, other, axis=dim),
    "The cross product of the vectors of 3 elements along `dim`.",
    "input other",
)
tensordot = row(
    "tensordot",
    lambda a, b, dims=2: vj.tensordot(a, b, dims),
    "Sums products over the last `dims` axes of `a` and the first of `b`, or over two lists.",
    "a b",
)
matmul_transpose = row("matmul_transpose", lambda a, b: a @ b.mT, "a @ b.t().", "a b")
bmm_transpose = row("bmm_transpose", lambda a, b: a @ b.mT, "a @ b.t().", "a b")
hypot = row("hypot", lambda a, b: vj.hypot(a, b), "sqrt(a * a + b * b).", operands="b")
arctan2 = row("arctan2", lambda y, x: vj.atan2(y, x), "The angle of (x, y).", operands="x")
atan2 = row("atan2", lambda y, x: vj.atan2(y, x), "`arctan2`.", operands="x")
rad2deg = row("rad2deg", lambda x: vj.rad2deg(x), "Radians as degrees.")
deg2rad = row("deg2rad", lambda x: vj.deg2rad(x), "Degrees as radians.")
expm1 = row("expm1", lambda x: vj.expm1(at_least_single(x)), "exp(x) - 1.")
isposinf = row("isposinf", lambda x: vj.isinf(x) & (x > 0), "Whether each element is inf.")
isneginf = row("isneginf", lambda x: vj.isinf(x) & (x < 0), "Whether each element is -inf.")
ne = row("ne", lambda x, y: x != y, "`not_equal`.", operands="y")
all_equal = row(
    "all_equal", lambda a, b: bool((a == b).all()), "Whether a == b everywhere.", operands="b"
)
lgamma = row("lgamma", lambda x: vj.lgamma(x), "The logarithm of |gamma(x)|.")
digamma = row("digamma", lambda x: vj.digamma(x), "The derivative of `lgamma`.")
for _f in (lgamma, digamma):
    vars(_f)["apply"] = _f  # in Jittor these are Functions


def einsum(equation: str, *operands: Data) -> jt.Var:
    """varjit.einsum."""
    arrays = [unwrap("einsum", x) for x in operands]
    return wrap(vj.asarray(narrowed(vj.einsum(equation, *arrays), *arrays)))


@as_row("input batch1 batch2")
def baddbmm(
    input: vj.Var, batch1: vj.Var, batch2: vj.Var, beta: float = 1, alpha: float = 1
) -> vj.Var:
    """beta * input + alpha * (batch1 @ batch2). With a beta of 0, `input` is not read."""
    product = alpha * (batch1 @ batch2)
    return product if beta == 0 else beta * input + product


@as_row()
def normalize(input: vj.Var, p: float = 2, dim: int = 1, eps: float = 1e-30) -> vj.Var:
    """Divides by the p-norm along `dim`. As in Jittor, `eps` bounds the square of a 2-norm."""
    wide = at_least_single(input)
    unit = wide / vj.norm(wide, p, dim, True).maximum(math.sqrt(eps) if p == 2 else eps)
    return unit.astype(input.dtype) if input.dtype.is_float else unit


def _clipped(x: vj.Var, left: float, right: float) -> vj.Var:
    limits: Any = vj.finfo(x.dtype) if x.dtype.is_float else vj.iinfo(x.dtype)
    inside = vj.clip(x, max(left, limits.min), min(right, limits.max)).astype(x.dtype)
    return _core._with_gradient_of(inside, x) if x.dtype.is_float else inside


def _finite_log(x: vj.Var) -> vj.Var:
    wide = at_least_single(x) if x.dtype.is_float else x.astype(vj.float32)
    return _clipped(wide, 1e-30, 1e30).log()


safe_clip = row(
    "safe_clip",
    lambda x, left=-1e300, right=1e300: _clipped(x, left, right),
    "`clamp` to finite bounds, but the gradient passes everywhere.",
)
safe_log = row("safe_log", lambda x: _finite_log(x), "The log of `safe_clip` to [1e-30, 1e30].")
