"""The part of varjit's interface that random programs use, on intervals."""

import itertools
import math
from functools import partial

import numpy as np
from scipy import special

from tests.support import definitions
from tests.support.fuzz.interval import Interval, Unfit, arithmetic, is_float, nearest

FUNCTION_ERROR = 4  # epsilons, for exp and the like


class Value:
    """Stands for a Var. `rules` pair each input with a function from a seed to its gradient."""

    _serials = itertools.count()

    def __init__(self, bounds, *rules, reorders=False):
        self.bounds, self.shape, self.dtype = bounds, bounds.shape, bounds.dtype
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.serial = next(self._serials)
        # Whether the order of a sum can show. If not, fusion may not change a bit.
        self.depends_on_order = (reorders or any(x.depends_on_order for x, _ in rules)) and (
            not bounds.is_exact()
        )
        self.rules = [(x, rule) for x, rule in rules if x.marked and rule and is_float(self.dtype)]
        self.marked = bool(self.rules)

    def __getitem__(self, key):
        return _rearranged(self, lambda a: a[key])


def _whole(array, dtype):
    wrapped = np.asarray(array).astype(dtype)
    return Value(Interval(wrapped, wrapped, dtype))


def asarray(host, requires_grad=False):
    x = Value(Interval(host, host, host.dtype.name))
    x.marked = requires_grad
    return x


def eval(*values):
    """Changes no value."""


def astype(x, dtype):
    if dtype == "bool" or not (is_float(dtype) or is_float(x.dtype)):
        return _whole(x.bounds.exact(), dtype)
    if not is_float(x.dtype) and abs(x.bounds.low.astype(float)).max() > 2**53:
        raise Unfit
    if is_float(dtype):
        return Value(x.bounds.viewed_as("float64").rounded(dtype), (x, lambda g: g))
    limits = np.iinfo(dtype)
    if x.bounds.magnitude().max() > 2**53:
        raise Unfit
    return _whole(np.clip(x.bounds.map(np.trunc).exact(), limits.min, limits.max), dtype)


# Views


def _rearranged(x, f):
    def gather_back(array):
        total = np.zeros(x.size, array.dtype)
        np.add.at(total, f(np.arange(x.size).reshape(x.shape)).ravel(), array.ravel())
        return total.reshape(x.shape)

    return Value(x.bounds.map(f), (x, lambda g: g.summed(gather_back)))


def reshape(x, shape):
    return _rearranged(x, lambda a: a.reshape(shape))


def permute(x, axes):
    return _rearranged(x, lambda a: a.transpose(axes))


def broadcast_to(x, shape):
    return _rearranged(x, lambda a: np.broadcast_to(a, shape))


def take(x, indices, axis):
    return _rearranged(x, lambda a: a.take(indices, axis))


def concat(pair, axis):
    x, y = pair
    low = np.concatenate([x.bounds.low, y.bounds.low], axis)
    high = np.concatenate([x.bounds.high, y.bounds.high], axis)

    def part(i):
        return lambda g: g.map(lambda a: np.split(a, [x.shape[axis]], axis)[i])

    return Value(Interval(low, high, x.dtype), (x, part(0)), (y, part(1)))


# Elementwise ops. Both operands have one dtype, or the second is a Python scalar.


def _scalar(number, dtype):
    exact = nearest(np.float64(number), arithmetic(dtype)) if is_float(dtype) else number
    return Value(Interval(exact, exact, dtype))


def _elementwise(f, by_x=None, by_y=None):
    """A correctly rounded op. Its rules take the seed, x, y and the result."""

    def op(x, y):
        y = y if isinstance(y, Value) else _scalar(y, x.dtype)
        if not is_float(x.dtype):
            return _whole(f(x.bounds.low, y.bounds.low), x.dtype)
        out = x.bounds.corners(f, y.bounds).rounded(arithmetic(x.dtype)).rounded(x.dtype)
        point = {"x": x.bounds, "y": y.bounds, "out": out}
        return Value(out, (x, partial(by_x, **point)), (y, partial(by_y, **point)))

    return op


def _share(g, loser, winner):
    """The winner's part of the seed. Ties halve it."""
    return g * (0.5 + 0.5 * loser.less(winner) - 0.5 * winner.less(loser))


add = _elementwise(np.add, lambda g, **_: g, lambda g, **_: g)
subtract = _elementwise(np.subtract, lambda g, **_: g, lambda g, **_: -g)
multiply = _elementwise(np.multiply, lambda g, y, **_: g * y, lambda g, x, **_: g * x)
divide = _elementwise(np.divide, lambda g, y, **_: g / y, lambda g, y, out, **_: -(g / y) * out)
maximum = _elementwise(
    np.maximum, lambda g, x, y, **_: _share(g, y, x), lambda g, x, y, **_: _share(g, x, y)
)
minimum = _elementwise(
    np.minimum, lambda g, x, y, **_: _share(g, x, y), lambda g, x, y, **_: _share(g, y, x)
)
bitwise_xor = _elementwise(np.bitwise_xor)
floor_divide = _elementwise(np.floor_divide)
remainder = _elementwise(np.remainder)


def _function(rising, derivative):
    def op(x):
        wide = x.bounds.viewed_as(arithmetic(x.dtype)).map(rising).widened(FUNCTION_ERROR)
        out = wide.rounded(wide.dtype).rounded(x.dtype)
        return Value(out, (x, lambda g: g * derivative(x.bounds, out)))

    return op


def _exp(x):
    return x.map(np.exp).widened(FUNCTION_ERROR)


exp = _function(np.exp, lambda x, out: out)
tanh = _function(np.tanh, lambda x, out: -(out * out) + 1)
sigmoid = _function(special.expit, lambda x, out: out * (-out + 1))
erf = _function(special.erf, lambda x, out: _exp(-(x * x)) * (2 / math.sqrt(math.pi)))
log = _function(np.log, lambda x, out: x.map(np.ones_like) / x)
sqrt = _function(np.sqrt, lambda x, out: x.map(np.ones_like) / (out * 2))


def negative(x):
    return multiply(x, -1)


def absolute(x):
    if not is_float(x.dtype):
        return _whole(abs(x.bounds.low), x.dtype)
    return Value(abs(x.bounds), (x, lambda g: g * x.bounds.map(np.sign).exact()))


def less(x, y):
    y = y if isinstance(y, Value) else _scalar(y, x.dtype)
    return _whole(x.bounds.less(y.bounds), "bool")


def where(condition, x, y):
    mask = condition.bounds.low != 0
    low = np.where(mask, x.bounds.low, y.bounds.low)
    high = np.where(mask, x.bounds.high, y.bounds.high)
    return Value(Interval(low, high, x.dtype), (x, lambda g: g * mask), (y, lambda g: g * ~mask))


# Reductions and scans


def _spread(g, x, axis):
    """The seed of a reduction, in the shape of its input."""
    kept = x.bounds.low.max(axis, keepdims=True).shape
    return g.map(lambda a: np.broadcast_to(a.reshape(kept), x.shape))


def _total(x, axis, keepdims=True):
    return x.summed(lambda a: a.sum(axis, keepdims=keepdims))


def total(x, axis, keepdims=False):
    if not is_float(x.dtype):
        return _whole(x.bounds.low.sum(axis, keepdims=keepdims), "int64")
    out = _total(x.bounds, axis, keepdims).rounded(arithmetic(x.dtype)).rounded(x.dtype)
    return Value(out, (x, lambda g: _spread(g, x, axis)), reorders=True)


def mean(x, axis, keepdims=False):
    totals = _total(x.bounds, axis, keepdims)
    count = x.size / math.prod(totals.shape)
    out = (totals / count).widened(1).rounded(x.dtype)
    return Value(
        out, (x, lambda g: _spread(g.viewed_as(totals.dtype) / count, x, axis)), reorders=True
    )


def _extreme(f):
    def op(x, axis, keepdims=False):
        def rule(g):
            winners = x.bounds.exact() == f(x.bounds.low, axis, keepdims=True)
            seed = _spread(g, x, axis).viewed_as(arithmetic(x.dtype))
            return seed / winners.sum(axis, keepdims=True) * winners

        return Value(x.bounds.map(lambda a: f(a, axis, keepdims=keepdims)), (x, rule))

    return op


def argmax(x, axis, keepdims=False):
    return _whole(x.bounds.exact().argmax(axis, keepdims=keepdims), "int64")


def cumsum(x, axis, reverse=False, exclusive=False):
    def scan(backwards):
        return lambda a: definitions.cumsum(a, axis, backwards, exclusive)

    if not is_float(x.dtype):
        return _whole(scan(reverse)(x.bounds.low), "int64")
    out = x.bounds.summed(scan(reverse)).rounded(arithmetic(x.dtype)).rounded(x.dtype)
    return Value(out, (x, lambda g: g.summed(scan(not reverse))), reorders=True)


def softmax(x, axis):
    wide = x.bounds.viewed_as(arithmetic(x.dtype))
    # Any shift gives the same result, so one known number serves for the whole interval.
    weights = _exp((wide - wide.high.max(axis, keepdims=True)).widened(1))
    out = (weights / _total(weights, axis)).widened(FUNCTION_ERROR).rounded(x.dtype)

    def rule(g):
        y, g = out.viewed_as(wide.dtype), g.viewed_as(wide.dtype)
        return y * (g - _total(g * y, axis))

    return Value(out, (x, rule), reorders=True)


def rms_norm(x, weight):
    wide, count = x.bounds.viewed_as(arithmetic(x.dtype)), x.shape[-1]
    power = _total(abs(wide) * abs(wide), -1) / count + 1e-5
    scale = Interval(power.high**-0.5, power.low**-0.5, wide.dtype).widened(FUNCTION_ERROR)
    unit = wide * scale

    def by_x(g):
        g = g.viewed_as(wide.dtype) * weight.bounds
        return (g - unit * (_total(g * unit, -1) / count)) * scale

    out = (unit * weight.bounds).rounded(x.dtype)
    return Value(out, (x, by_x), (weight, lambda g: unit * g), reorders=True)


# Gradients


def _unbroadcast(g, x):
    extra = len(g.shape) - x.ndim
    axes = tuple(i for i, n in enumerate(g.shape) if i < extra or n != x.shape[i - extra])
    if axes:
        g = g.summed(lambda a: a.sum(axes).reshape(x.shape))
    return g.viewed_as(x.dtype).loosened()


def _joined(parts):
    low, high = np.stack([g.low for g in parts]), np.stack([g.high for g in parts])
    return Interval(low, high, parts[0].dtype).summed(lambda a: a.sum(0), parts[0].dtype)


def grad(loss, targets, seed):
    parts, found = {loss: [seed.bounds]}, {}
    while parts:
        value = max(parts, key=lambda x: x.serial)
        found[value] = g = _joined(parts.pop(value))
        for x, rule in value.rules:
            parts.setdefault(x, []).append(_unbroadcast(rule(g), x))
    if not all(x in found for x in targets):
        raise Unfit
    return [Value(found[x], reorders=True) for x in targets]


# By varjit's names, some of which would hide Python's own above.
INTERFACE = globals() | {
    "abs": absolute,
    "sum": total,
    "max": _extreme(np.max),
    "min": _extreme(np.min),
}
