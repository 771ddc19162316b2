"""PyTorch's initialisers. Each sets a Var in place, and returns it.

A weight has shape (out, in, ...), so its fan in is the size of all but its first axis.
"""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, cast

from varjit import _core, linalg, random
from varjit._array.creation import arange, eye, full_like
from varjit._array.dtypes import working_dtype
from varjit._array.in_place import in_place
from varjit._autodiff.transforms import no_grad
from varjit._core import Var
from varjit._text import check_choice
from varjit.nn._support import floats, positive

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_Options = ParamSpec("_Options")

_LINEAR = ("linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"sigmoid": 1.0, "tanh": 5 / 3, "relu": 2**0.5, "selu": 0.75}


def _initialiser(
    values: Callable[Concatenate[Var, _Options], Var],
) -> Callable[Concatenate[Var, _Options], Var]:
    """Makes a function that sets a Var of one that gives its new values."""
    op = values.__name__

    @in_place(op, "Initialise a new Var, and assign it: x[key] = part", _core._is_part)
    @wraps(values)
    def initialise(x: Var, /, *args: Any, **kwargs: Any) -> Var:
        if not isinstance(x, Var):
            raise TypeError(f"{op}: needs a Var, got {type(x).__name__}")
        with no_grad():
            x.assign(values(x, *args, **kwargs).astype(x.dtype))
        return x

    return cast(Callable[Concatenate[Var, _Options], Var], initialise)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor of a weight's deviation that suits it. `param` is the slope of "leaky_relu"."""
    check_choice("calculate_gain", "nonlinearity", nonlinearity, (*_GAINS, "leaky_relu"))
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return _GAINS[nonlinearity]


def _fans(op: str, x: Var) -> tuple[int, int]:
    if x.ndim < 2:
        raise ValueError(f"{op}: needs a weight (out, in, ...), got shape {x.shape}")
    taps = math.prod(x.shape[2:])
    return max(x.shape[1] * taps, 1), max(x.shape[0] * taps, 1)


def _xavier_deviation(op: str, x: Var, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(op, x)))


def _kaiming_deviation(op: str, x: Var, a: float, mode: str, nonlinearity: str) -> float:
    check_choice(op, "mode", mode, ("fan_in", "fan_out"))
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(op, x)[mode == "fan_out"])


def _uniform(op: str, x: Var, low: float, high: float) -> Var:
    return random.uniform(x.shape, low, high, dtype=floats(op, x).dtype, device=x.device)


def _normal(op: str, x: Var, mean: float, std: float) -> Var:
    if not std >= 0:
        raise ValueError(f"{op}: std must be at least 0, got {std}")
    return random.normal(x.shape, mean, std, dtype=floats(op, x).dtype, device=x.device)


@_initialiser
def constant_(x: Var, val: float) -> Var:
    """All `val`."""
    return full_like(x, val)


@_initialiser
def zeros_(x: Var) -> Var:
    """All 0."""
    return full_like(x, 0)


@_initialiser
def ones_(x: Var) -> Var:
    """All 1."""
    return full_like(x, 1)


@_initialiser
def eye_(x: Var) -> Var:
    """The identity matrix, which need not be square."""
    if x.ndim != 2:
        raise ValueError(f"eye_: needs a matrix, got shape {x.shape}")
    return eye(x.shape[0], x.shape[1], dtype=x.dtype, device=x.device)


@_initialiser
def dirac_(x: Var, groups: int = 1) -> Var:
    """The weight of a convolution that passes its first channels through."""
    if x.ndim < 3 or len(x) % positive("dirac_", "groups", groups):
        raise ValueError(f"dirac_: needs a weight ({groups} * out, in, ...), got shape {x.shape}")
    outputs, inputs = (arange(n, device=x.device) for n in x.shape[:2])
    is_one = outputs[:, None] % max(len(x) // groups, 1) == inputs
    for n in x.shape[2:]:
        is_one = is_one[..., None] & (arange(n, device=x.device) == n // 2)
    return is_one


@_initialiser
def uniform_(x: Var, a: float = 0.0, b: float = 1.0) -> Var:
    """Uniform in [a, b)."""
    return _uniform("uniform_", x, a, b)


@_initialiser
def normal_(x: Var, mean: float = 0.0, std: float = 1.0) -> Var:
    """Gaussian."""
    return _normal("normal_", x, mean, std)


@_initialiser
def trunc_normal_(
    x: Var, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Var:
    """Gaussian, within [a, b]. These bounds are values, and not numbers of deviations."""
    floats("trunc_normal_", x)
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_: needs std above 0 and a below b, got {std}, {a} and {b}")
    # The distribution function is inverted in its upper tail, where erfc keeps every digit.
    side = -1 if a - mean < mean - b else 1
    near, far = sorted(side * (bound - mean) / std for bound in (a, b))
    most, least = (math.erfc(z * math.sqrt(0.5)) / 2 for z in (near, far))
    if most < 1e-300:
        raise ValueError(f"trunc_normal_: [{a}, {b}] is {near:.3g} deviations from the mean")
    tail = most - (most - least) * random.uniform(x.shape, dtype="float64", device=x.device)
    return _core.clip(_upper_quantile(tail) * (side * std) + mean, a, b)


def _upper_quantile(tail: Var) -> Var:
    """The z that a standard normal number exceeds with this probability, by Newton's method."""
    log = _core.log(_core.maximum(_core.minimum(tail, 1 - tail), 1e-305))
    z = _core.sqrt(-2 * log)  # which is above the root
    for _ in range(5):
        beyond = _core.erfc(z * math.sqrt(0.5)) * 0.5
        density = _core.exp(z * z * -0.5) / math.sqrt(2 * math.pi)
        z = z + (_core.log(beyond) - log) * beyond / density
    return _core.where(tail < 0.5, z, -z)


@_initialiser
def xavier_uniform_(x: Var, gain: float = 1.0) -> Var:
    """Uniform, with a variance of 2 gain² / (fan in + fan out)."""
    bound = math.sqrt(3) * _xavier_deviation("xavier_uniform_", x, gain)
    return _uniform("xavier_uniform_", x, -bound, bound)


@_initialiser
def xavier_normal_(x: Var, gain: float = 1.0) -> Var:
    """Gaussian, with the variance of `xavier_uniform_`."""
    return _normal("xavier_normal_", x, 0.0, _xavier_deviation("xavier_normal_", x, gain))


@_initialiser
def kaiming_uniform_(
    x: Var, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Var:
    """Uniform, with a variance of calculate_gain(nonlinearity, a)² over the fan of `mode`."""
    bound = math.sqrt(3) * _kaiming_deviation("kaiming_uniform_", x, a, mode, nonlinearity)
    return _uniform("kaiming_uniform_", x, -bound, bound)


@_initialiser
def kaiming_normal_(
    x: Var, a: float = 0.0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Var:
    """Gaussian, with the variance of `kaiming_uniform_`."""
    std = _kaiming_deviation("kaiming_normal_", x, a, mode, nonlinearity)
    return _normal("kaiming_normal_", x, 0.0, std)


@_initialiser
def orthogonal_(x: Var, gain: float = 1.0) -> Var:
    """`gain` times a random matrix (out, the rest) whose rows or columns are orthonormal."""
    _fans("orthogonal_", floats("orthogonal_", x))
    rows, columns = len(x), math.prod(x.shape[1:])
    tall = max(rows, columns), min(rows, columns)
    q, r = linalg.qr(random.normal(tall, dtype=working_dtype(x), device=x.device))
    q = _core.where(linalg.diagonal(r) < 0, -q, q) * gain  # so that each such matrix is as likely
    return (q.T if rows < columns else q).reshape(x.shape)
