"""Initial weights. A name that ends in an underscore sets a Var in place, and returns it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import varjit as vj
from varjit._array.in_place import ASSIGN, in_place
from varjit._types import DTypeLike, Ints
from varjit.jittor import _creation
from varjit.jittor._flags import current_device
from varjit.jittor._handle import wrap
from varjit.jittor._table import Row
from varjit.jittor._types import sizes, vj_dtype
from varjit.jittor._var import Var
from varjit.nn import init


def constant(shape: Ints, dtype: DTypeLike = "float32", value: float = 0.0) -> Var:
    """`value` everywhere."""
    return _creation.full(shape, value, dtype)


def _drawn(draw: Callable[..., vj.Var], shape: Ints, dtype: DTypeLike, *given: float | Var) -> Var:
    op, parameters = draw.__name__, (p._use() if isinstance(p, Var) else p for p in given)
    wanted = vj_dtype(op, dtype)
    x = draw(sizes(op, "shape", shape), *parameters, dtype=wanted, device=current_device())
    return wrap(x.astype(wanted).detach())


def uniform(shape: Ints, dtype: DTypeLike = "float32", low: float = 0, high: float = 1) -> Var:
    """Uniform in [low, high)."""
    return _drawn(vj.random.uniform, shape, dtype, low, high)


def gauss(shape: Ints, dtype: DTypeLike = "float32", mean: float = 0.0, std: float = 1.0) -> Var:
    """Normal, with that mean and standard deviation."""
    return _drawn(vj.random.normal, shape, dtype, mean, std)


def _set(var: Var, value: Var) -> Var:
    var._restart(value._value)
    return var


@in_place("constant_", ASSIGN, Var._is_part)
def constant_(var: Var, value: float = 0.0) -> Var:
    """`constant`."""
    return _set(var, constant(var.shape, var.dtype, value))


@in_place("uniform_", ASSIGN, Var._is_part)
def uniform_(var: Var, low: float = 0, high: float = 1) -> Var:
    """`uniform`."""
    return _set(var, uniform(var.shape, var.dtype, low, high))


@in_place("gauss_", ASSIGN, Var._is_part)
def gauss_(var: Var, mean: float = 0.0, std: float = 1.0) -> Var:
    """`gauss`."""
    return _set(var, gauss(var.shape, var.dtype, mean, std))


def _setter(name: str, fill: Row, doc: str | None) -> Row:
    """`fill` has Jittor's signature, and calls one of varjit.nn.init."""

    def set_in_place(var: Var, *args: Any, **kwargs: Any) -> Var:
        blank = vj.empty(var.shape, var._value.dtype, device=current_device())
        var._restart(fill(blank, *args, **kwargs))
        return var

    fill.__name__ = fill.__qualname__ = name
    fill.__doc__ = doc
    return in_place(name, ASSIGN, Var._is_part)(functools.wraps(fill)(set_in_place))


def _as_in_varjit(fill: Row) -> Row:
    return _setter(
        fill.__name__, functools.wraps(fill)(lambda *a, **k: fill(*a, **k)), fill.__doc__
    )


def _maker(setter: Row) -> Row:
    def make(shape: Ints, dtype: DTypeLike = "float32", *args: Any, **kwargs: Any) -> Any:
        made = constant(shape, dtype)
        return setter(made, *args, **kwargs)

    make.__name__ = make.__qualname__ = setter.__name__.removesuffix("_")
    make.__doc__ = f"A new Var that `{setter.__name__}` has set."
    return make


calculate_gain = init.calculate_gain
eye_, trunc_normal_ = _as_in_varjit(init.eye_), _as_in_varjit(init.trunc_normal_)
kaiming_uniform_ = _as_in_varjit(init.kaiming_uniform_)
kaiming_normal_ = _as_in_varjit(init.kaiming_normal_)
xavier_uniform_ = _as_in_varjit(init.xavier_uniform_)
xavier_gauss_ = _setter(
    "xavier_gauss_",
    lambda var, gain=1.0: init.xavier_normal_(var, gain),
    "Normal, with a variance of gain² over the mean of the two fans: Glorot's rule.",
)
relu_invariant_gauss_ = _setter(
    "relu_invariant_gauss_",
    lambda var, mode="fan_in": init.kaiming_normal_(var, mode=mode),
    "Normal, with a variance of 2 over the fan: He's rule.",
)
invariant_uniform_ = _setter(
    "invariant_uniform_",
    lambda var, mode="fan_in": init.kaiming_uniform_(var, math.sqrt(5), mode),
    "Uniform, within 1 over the root of the fan.",
)
zero_ = _setter("zero_", lambda var: init.zeros_(var), "All 0.")
one_ = _setter("one_", lambda var: init.ones_(var), "All 1.")
fill = fill_ = constant_
normal_, random_ = gauss_, uniform_

zero, one, invariant_uniform = _maker(zero_), _maker(one_), _maker(invariant_uniform_)
xavier_uniform, xavier_gauss = _maker(xavier_uniform_), _maker(xavier_gauss_)
relu_invariant_gauss = _maker(relu_invariant_gauss_)


def eye(shape: Ints, dtype: DTypeLike = "float32") -> Any:
    """The identity matrix of a size, or of a shape that need not be square."""
    sides = sizes("eye", "shape", shape)
    return _maker(eye_)(sides * 2 if len(sides) == 1 else sides, dtype)
