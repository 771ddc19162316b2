"""Activations. Each is computed in at least float32, and rounded once."""

import math
from collections.abc import Callable

from varjit import _core
from varjit._array.creation import full
from varjit._core import Var
from varjit._text import check_choice
from varjit.nn._module import Module
from varjit.nn._support import beside, floats, positive, widened

_SATURATED = 1000.0  # beyond this each gate is 0 or 1, even in float64


def _gated(x: Var, gate: Callable[[Var], Var]) -> Var:
    """x * gate(x), with no inf * 0 in it or its gradient."""
    w = widened(x)
    bounded_below = _core.maximum(w, -_SATURATED)
    bounded = _core._with_gradient_of(_core.minimum(bounded_below, _SATURATED), w)
    opening = gate(bounded)
    return _core._with_gradient_of((bounded_below * opening).astype(x.dtype), bounded * opening)


def gelu(x: Var, approximate: str = "none") -> Var:
    """x times the normal distribution function at x; with "tanh", GPT-2's approximation."""
    check_choice("gelu", "approximate", approximate, ("none", "tanh"))
    x = floats("gelu", x)
    if approximate == "none":
        return _gated(x, lambda w: _core.erfc(w * -math.sqrt(0.5)) * 0.5)
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel below zero.
    slope = 2 * math.sqrt(2 / math.pi)
    return _gated(x, lambda w: _core.sigmoid(w * (w * w * (slope * 0.044715) + slope)))


def silu(x: Var) -> Var:
    """x * sigmoid(x)."""
    return _gated(floats("silu", x), _core.sigmoid)


def leaky_relu(x: Var, negative_slope: float = 0.01) -> Var:
    """x above zero, and negative_slope * x below."""
    x = floats("leaky_relu", x)
    if isinstance(negative_slope, int | float) and negative_slope == 0:
        return _core.relu(x)  # which is 0 at -inf too
    return _core.where(x > 0, x, x * negative_slope)


def prelu(x: Var, weight: Var) -> Var:
    """`leaky_relu` with an array of slopes: one for all, or one for each channel of axis 1."""
    x = floats("prelu", x)
    weight, channels = beside(weight, x), x.shape[1] if x.ndim > 1 else 1
    if weight.shape not in ((), (1,), (channels,)):
        raise ValueError(
            f"prelu: needs one weight, or {channels} for x {x.shape}, got shape {weight.shape}"
        )
    slopes = weight.reshape(() if weight.size == 1 else (channels,) + (1,) * (x.ndim - 2))
    above = x > 0
    # This keeps 0 * inf out of the value and of the slopes' gradient.
    below = _core.where(above | ((slopes == 0) & _core.isinf(x)), 0, x)
    return _core.where(above, x, below * slopes)


def elu(x: Var, alpha: float = 1.0) -> Var:
    """x above zero, and alpha * (exp(x) - 1) below."""
    x = floats("elu", x)
    w = widened(x)
    above = w > 0
    return _core.where(above, w, _core.expm1(_core.where(above, 0, w)) * alpha).astype(x.dtype)


def softplus(x: Var) -> Var:
    """log(1 + exp(x)), with no overflow."""
    return _core.logaddexp(floats("softplus", x), 0)


class ReLU(Module):
    """vj.relu."""

    def forward(self, x: Var) -> Var:
        return _core.relu(x)


class Sigmoid(Module):
    """vj.sigmoid."""

    def forward(self, x: Var) -> Var:
        return _core.sigmoid(x)


class Tanh(Module):
    """vj.tanh."""

    def forward(self, x: Var) -> Var:
        return _core.tanh(x)


class SiLU(Module):
    """`silu`."""

    def forward(self, x: Var) -> Var:
        return silu(x)


class Softplus(Module):
    """`softplus`."""

    def forward(self, x: Var) -> Var:
        return softplus(x)


class GELU(Module):
    """`gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Var) -> Var:
        return gelu(x, self.approximate)


class LeakyReLU(Module):
    """`leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: Var) -> Var:
        return leaky_relu(x, self.negative_slope)


class PReLU(Module):
    """`prelu`, with slopes that are trained."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.num_parameters = positive("PReLU", "num_parameters", num_parameters)
        self.weight = full(self.num_parameters, float(init), requires_grad=True)

    def forward(self, x: Var) -> Var:
        return prelu(x, self.weight)


class ELU(Module):
    """`elu`."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def forward(self, x: Var) -> Var:
        return elu(x, self.alpha)


class Softmax(Module):
    """vj.softmax."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Var) -> Var:
        return _core.softmax(x, self.axis)
