"""Unary, binary and ternary ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import varjit as vj
import varjit.jittor as jt
from varjit._array.dtypes import at_least_single
from varjit._text import brief, check_choice
from varjit._types import DTypeLike
from varjit.jittor._creation import array
from varjit.jittor._handle import apply, narrowed, operand, unwrap, wrap
from varjit.jittor._types import Data, vj_dtype

Unary: TypeAlias = Callable[[Data], "jt.Var"]
Binary: TypeAlias = Callable[[Data, Data], "jt.Var"]

_UNARY: dict[str, Unary] = {}
_BINARY: dict[str, Binary] = {}


def _unary(name: str, f: Callable[[vj.Var], vj.Var] | None = None, doc: str | None = None) -> Unary:
    compute = f or getattr(vj, name)

    def op(x: Data) -> jt.Var:
        return apply(name, compute, x)

    op.__name__, op.__qualname__, op.__doc__ = name, name, doc or f"varjit.{name} of each element."
    _UNARY[name] = op
    return op


def _combine(name: str, f: Callable[[Any, Any], vj.Var], x: Data, y: Data) -> vj.Var:
    a, b = operand(name, x), operand(name, y)
    if not isinstance(a, vj.Var) and not isinstance(b, vj.Var):
        a = unwrap(name, x)
    return narrowed(f(a, b), a, b)


def _binary(
    name: str, f: Callable[[Any, Any], vj.Var] | None = None, doc: str | None = None
) -> Binary:
    compute = f or getattr(vj, name)

    def op(x: Data, y: Data) -> jt.Var:
        return wrap(_combine(name, compute, x, y))

    op.__name__, op.__qualname__, op.__doc__ = name, name, doc or f"varjit.{name}, broadcasting."
    _BINARY[name] = op
    return op


def _round(x: vj.Var) -> vj.Var:
    if not x.dtype.is_float:
        return vj.asarray(x)
    whole = x.trunc()
    return vj.where((x - whole).abs() >= 0.5, whole + x.sign(), whole)


def _pow(x: Any, y: Any) -> vj.Var:
    base = at_least_single(x) if isinstance(x, vj.Var) else x
    return vj.pow(base, at_least_single(y) if isinstance(y, vj.Var) else y)


def _as_integers(f: Callable[[vj.Var], vj.Var]) -> Callable[[vj.Var], vj.Var]:
    return lambda x: f(x).astype(vj.int64 if x.dtype == vj.int64 else vj.int32)


abs: Unary = _unary("abs")
negative: Unary = _unary("negative")
logical_not: Unary = _unary("logical_not")
bitwise_not: Unary = _unary("bitwise_not")
sqr: Unary = _unary("sqr", vj.square, "x * x.")
sqrt: Unary = _unary("sqrt")
rsqrt: Unary = _unary("rsqrt")
exp: Unary = _unary("exp", lambda x: vj.exp(at_least_single(x)))
log: Unary = _unary("log")
log2: Unary = _unary("log2")
sigmoid: Unary = _unary("sigmoid")
erf: Unary = _unary("erf")
erfinv: Unary = _unary("erfinv")
sin: Unary = _unary("sin")
cos: Unary = _unary("cos")
tan: Unary = _unary("tan")
sinh: Unary = _unary("sinh")
cosh: Unary = _unary("cosh")
tanh: Unary = _unary("tanh")
asin: Unary = _unary("asin")
acos: Unary = _unary("acos")
atan: Unary = _unary("atan")
asinh: Unary = _unary("asinh")
acosh: Unary = _unary("acosh")
atanh: Unary = _unary("atanh")
isnan: Unary = _unary("isnan")
isinf: Unary = _unary("isinf")
isfinite: Unary = _unary("isfinite")
floor: Unary = _unary("floor")
ceil: Unary = _unary("ceil")
round: Unary = _unary("round", _round, "The nearest whole number; halves go away from zero.")
floor_int: Unary = _unary("floor_int", _as_integers(vj.floor), "`floor`, as integers.")
ceil_int: Unary = _unary("ceil_int", _as_integers(vj.ceil), "`ceil`, as integers.")
round_int: Unary = _unary("round_int", _as_integers(_round), "`round`, as integers.")

add: Binary = _binary("add")
subtract: Binary = _binary("subtract")
multiply: Binary = _binary("multiply")
divide: Binary = _binary("divide")
floor_divide: Binary = _binary("floor_divide")
mod: Binary = _binary("mod")
pow: Binary = _binary("pow", _pow)
maximum: Binary = _binary("maximum")
minimum: Binary = _binary("minimum")
less: Binary = _binary("less")
less_equal: Binary = _binary("less_equal")
greater: Binary = _binary("greater")
greater_equal: Binary = _binary("greater_equal")
equal: Binary = _binary("equal")
not_equal: Binary = _binary("not_equal")
left_shift: Binary = _binary("left_shift")
right_shift: Binary = _binary("right_shift")
logical_and: Binary = _binary("logical_and")
logical_or: Binary = _binary("logical_or")
logical_xor: Binary = _binary("logical_xor")
bitwise_and: Binary = _binary("bitwise_and")
bitwise_or: Binary = _binary("bitwise_or")
bitwise_xor: Binary = _binary("bitwise_xor")


def cast(x: Data, op: DTypeLike) -> jt.Var:
    """`x` in the dtype `op`."""
    return array(x, vj_dtype("cast", op))


def unary(x: Data, op: DTypeLike) -> jt.Var:
    """The unary op of that name, or a cast if `op` is a dtype."""
    if isinstance(op, str) and op in _UNARY:
        return _UNARY[op](x)
    try:
        dtype = vj_dtype("unary", op)
    except (TypeError, ValueError):
        raise ValueError(
            f"unary: op must be a dtype or one of {', '.join(_UNARY)}; got {brief(op)}"
        ) from None
    return array(x, dtype)


def binary(x: Data, y: Data, p: str) -> jt.Var:
    """The binary op named `p`."""
    check_choice("binary", "the op", p, _BINARY)
    return _BINARY[p](x, y)


def ternary(cond: Data, x: Data, y: Data) -> jt.Var:
    """`x` where `cond` is not zero, and `y` elsewhere."""
    chosen = unwrap("ternary", cond)
    return wrap(_combine("ternary", lambda a, b: vj.where(chosen, a, b), x, y))


def masked_fill(x: Data, mask: Data, value: Data) -> jt.Var:
    """`value` where `mask` is not zero, and `x` elsewhere."""
    return ternary(mask, value, x)


def clamp(x: Data, min_v: Data | None = None, max_v: Data | None = None) -> jt.Var:
    """`x` within the bounds that are given."""
    result = array(x) if min_v is None else maximum(x, min_v)
    return result if max_v is None else minimum(result, max_v)


if not TYPE_CHECKING:  # a type checker cannot read the tables, and takes every public name instead
    __all__ = [*_UNARY, *_BINARY, "cast", "unary", "binary", "ternary", "masked_fill", "clamp"]
