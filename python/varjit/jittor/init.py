"""Initial weights. A name that ends in an underscore sets a Var in place, and returns it."""

from __future__ import annotations

import math
from collections.abc import Callable

import varjit as vj
from varjit._array.in_place import ASSIGN, in_place
from varjit._text import brief
from varjit._types import DTypeLike, Ints
from varjit.jittor import _creation
from varjit.jittor._flags import current_device
from varjit.jittor._handle import wrap
from varjit.jittor._types import sizes, vj_dtype
from varjit.jittor._var import Var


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


def _fan(var: Var, mode: str) -> int:
    if var.ndim < 2 or mode not in ("fan_in", "fan_out"):
        raise ValueError(
            "init: needs a weight (out, in, ...) and a mode of 'fan_in' or 'fan_out', "
            f"got {var.shape} and {brief(mode)}"
        )
    return var.numel() // var.shape[mode == "fan_out"]


@in_place("relu_invariant_gauss_", ASSIGN, Var._is_part)
def relu_invariant_gauss_(var: Var, mode: str = "fan_in") -> Var:
    """Normal, with a variance of 2 over the fan: He's rule."""
    return gauss_(var, 0.0, math.sqrt(2 / _fan(var, mode)))


@in_place("xavier_gauss_", ASSIGN, Var._is_part)
def xavier_gauss_(var: Var, gain: float = 1.0) -> Var:
    """Normal, with a variance of gain² over the mean of the two fans: Glorot's rule."""
    return gauss_(var, 0.0, gain * math.sqrt(2 / (_fan(var, "fan_in") + _fan(var, "fan_out"))))


@in_place("xavier_uniform_", ASSIGN, Var._is_part)
def xavier_uniform_(var: Var, gain: float = 1.0) -> Var:
    """Uniform, with the variance of `xavier_gauss_`."""
    bound = gain * math.sqrt(6 / (_fan(var, "fan_in") + _fan(var, "fan_out")))
    return uniform_(var, -bound, bound)
