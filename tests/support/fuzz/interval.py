"""Interval arithmetic: for each element, the least and greatest value that a right result can have.

Rounding is monotonic, so rounding both ends as varjit must keeps an exact value exact. An interval
opens only where varjit has a choice: in the order of a sum, and in the last places of a function.
"""

import ml_dtypes
import numpy as np

SLACK = 2  # epsilons, for each operation of a formula that varjit may arrange in another way
QUANTA = (1, 2**-2, 2**-6)  # sums of small multiples of these are exact in any order


class Unfit(Exception):
    """A step overflows, or branches on a value that is not known well enough."""


def is_float(dtype):
    return "float" in dtype


def arithmetic(dtype):
    return "float64" if dtype == "float64" else "float32"


def nearest(x, dtype):
    """Rounds once, to nearest even."""
    if dtype == arithmetic(dtype):
        return x.astype(dtype).astype(np.float64)
    info = ml_dtypes.finfo(dtype)
    place = np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant
    return np.ldexp(np.rint(np.ldexp(x, -place)), place)


def is_multiple(x, quantum):
    return np.rint(x / quantum) * quantum == x


def longest_chain(terms):
    """Of additions, in a sum of so many terms. A long sum may not be one running total."""
    return np.minimum(np.maximum(terms - 1, 0), 64 + 16 * np.sqrt(terms))


class Interval:
    """Ends in float64, or equal ones in int64. Its operators allow for SLACK."""

    def __init__(self, low, high, dtype):
        wide = np.float64 if is_float(dtype) else np.int64
        self.low, self.high, self.dtype = np.asarray(low, wide), np.asarray(high, wide), dtype
        self.shape = self.low.shape
        if is_float(dtype) and not self.magnitude().max() < float(ml_dtypes.finfo(dtype).max) / 4:
            raise Unfit

    def magnitude(self):
        return np.maximum(-self.low, self.high)

    def is_exact(self):
        return np.array_equal(self.low, self.high)

    def exact(self):
        if not self.is_exact():
            raise Unfit
        return self.low

    def map(self, rising):
        return Interval(rising(self.low), rising(self.high), self.dtype)

    def rounded(self, dtype):
        return Interval(nearest(self.low, dtype), nearest(self.high, dtype), dtype)

    def viewed_as(self, dtype):
        return Interval(self.low, self.high, dtype)

    def widened(self, epsilons):
        info = ml_dtypes.finfo(self.dtype)
        least = float(info.smallest_subnormal if self.dtype == "float16" else info.tiny)
        error = epsilons * (float(info.eps) * self.magnitude() + least)
        return Interval(self.low - error, self.high + error, self.dtype)

    def loosened(self):
        """Allows for rounding, except where there is plainly none."""
        plain = (self.low == self.high) & is_multiple(self.low, QUANTA[-1])
        return self.widened(SLACK * ~(plain & (nearest(self.low, self.dtype) == self.low)))

    def corners(self, f, other):
        """The range of an f that is monotonic in each argument, before any rounding."""
        if not isinstance(other, Interval):
            other = Interval(other, other, arithmetic(self.dtype))
        if f is np.divide and np.any((other.low <= 0) & (other.high >= 0)):
            raise Unfit
        ends = [f(x, y) for x in self._ends() for y in other._ends()]
        return Interval(np.minimum.reduce(ends), np.maximum.reduce(ends), self.dtype)

    def _ends(self):
        return [self.low] if self.is_exact() else [self.low, self.high]

    def __add__(self, other):
        return self.corners(np.add, other).loosened()

    def __sub__(self, other):
        return self.corners(np.subtract, other).loosened()

    def __mul__(self, other):
        return self.corners(np.multiply, other).loosened()

    def __truediv__(self, other):
        return self.corners(np.divide, other).loosened()

    def __neg__(self):
        return Interval(-self.high, -self.low, self.dtype)

    def __abs__(self):
        low = np.maximum(np.maximum(self.low, -self.high), 0)
        return Interval(low, self.magnitude(), self.dtype)

    def less(self, other):
        surely = self.high < other.low
        if np.any(surely != (self.low < other.high)):
            raise Unfit
        return surely

    def summed(self, add, dtype=None):
        """`add` sums elements of an array. Varjit may do so in any order, in `dtype`."""
        dtype = dtype or arithmetic(self.dtype)
        epsilon = float(ml_dtypes.finfo(dtype).eps)
        mass = add(self.magnitude())
        error = longest_chain(add(np.ones(self.shape))) * (0.51 * epsilon) * mass
        if self.is_exact():
            quantum = next((q for q in QUANTA if is_multiple(self.low, q).all()), 0)
            error = np.where(mass * epsilon <= quantum, 0, error)
        wide = np.longdouble if dtype == "float64" else np.float64
        totals = [add(end.astype(wide, copy=False)) for end in self._ends()]
        return Interval(totals[0] - error, totals[-1] + error, dtype)
