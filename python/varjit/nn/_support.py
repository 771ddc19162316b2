"""What the layers share."""

import math
import operator
from typing import SupportsIndex

from varjit import _core, random
from varjit._array.conversion import asarray
from varjit._core import Var


def positive(op: str, name: str, value: SupportsIndex) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{op}: {name} must be an int, got {type(value).__name__}")
    if operator.index(value) < 1:
        raise ValueError(f"{op}: {name} must be at least 1, got {value}")
    return operator.index(value)


def initial(shape: tuple[int, ...], fan_in: int) -> Var:
    """A parameter that is uniform within 1 / sqrt(fan_in), as in PyTorch."""
    bound = fan_in**-0.5
    return random.uniform(shape, -bound, bound, requires_grad=True)


def floats(op: str, x: Var) -> Var:
    x = asarray(x)
    if not x.dtype.is_float or x.dtype.itemsize < 2:
        raise TypeError(f"{op}: needs floats of 16 bits or more, got {x.dtype}")
    return x


def beside(data: Var, other: Var) -> Var:
    """`data` as a Var. Host data goes to the device of `other`, and a Var stays where it is."""
    return asarray(data, device=None if isinstance(data, Var) else other.device)


def widened(x: Var) -> Var:
    """In float32 at least, so that a formula rounds once."""
    return x.astype(_core.float32) if x.dtype.itemsize < 4 else x


def affine(a: Var, b: Var, bias: Var | None) -> Var:
    """a @ b + bias. A float16 product is not rounded first, since it may be out of range."""
    if bias is None:
        return a @ b
    y = a @ b + bias
    if not a.dtype == b.dtype == _core.float16:
        return y
    exact = _core.matmul(a, b, dtype=_core.float32) + bias
    return _core._with_gradient_of(exact.astype(y.dtype), y)


def times(weight: Var, x: Var) -> Var:
    """weight * x, where 0 * inf is 0."""
    return weight * _core.where((weight == 0) & _core.isinf(x), 0, x)


def headroom(count: int) -> float:
    """A power of two that keeps the sum of `count` finite numbers, each times it, finite."""
    return 0.5 ** max(count - 1, 0).bit_length()


def average(x: Var, axes: tuple[int, ...] | None = None, count: Var | None = None) -> Var:
    """The sum over `count`, or the mean. It is finite even where the sum would overflow."""
    terms = x.size if axes is None else math.prod(x.shape[axis] for axis in axes)
    scale = headroom(terms)
    divisor = terms if count is None else count.astype(x.dtype)
    return (x * scale).sum(axes) / (divisor * scale)
