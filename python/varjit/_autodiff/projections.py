"""Finds the suspects in a large gradient, by moving many elements at once.

A projection that disagrees proves nothing, since its step may have crossed a kink. Bisection only
narrows it down to an element, which is then judged like any other.
"""

import heapq
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from varjit._autodiff.differences import Differences, Direction, Host, kink, largest, norm

_BANDS = 4  # by the gradient's size, so that the noise of large elements hides no small ones
_SHORTER = -2  # the rung for a second try, which crosses fewer kinks
_DESCENTS = 4  # bisections; each costs 2 log2(n) calls
_STEEP = 0.9  # the share of elements that go a whole step uphill; steeper ones may be near a pole
_SAMPLES = 8  # elements, for when kinks or noise lead every bisection astray


class _Lead(NamedTuple):
    """A range of the direction's elements that disagrees. The greatest error sorts first."""

    rank: float
    start: int
    stop: int
    rung: int
    allowed: float
    residual: Host


def random_shares(rng: "np.random.Generator", shape: int | tuple[int, ...]) -> Host:
    """Of either sign, and never so small that an element goes unseen."""
    draws = rng.uniform(-0.5, 0.5, shape)
    shares: Host = draws + np.copysign(0.5, draws)
    return shares


def _lead(differences: Differences, whole: Direction, start: int, stop: int) -> _Lead | None:
    band = whole.part(start, stop)
    typical = norm(differences.gradients[:, band.places]) / math.sqrt(band.places.size)
    tolerance = differences.how.rtol * typical + differences.how.atol
    first = differences.slope(band, with_bend=True)
    if first.error <= tolerance + first.rounding / first.step < math.inf:
        return None
    second = differences.slope(band, _SHORTER, with_bend=True)
    rung, best = (0, first) if first.error <= 2 * second.error else (_SHORTER, second)
    allowed = tolerance + best.rounding / best.step
    if best.error <= allowed + kink(first, second) < math.inf:
        return None
    return _Lead(-best.error, start, stop, rung, allowed, best.residual)


def _descend(differences: Differences, whole: Direction, leads: list[_Lead]) -> int:
    """Follows the worst lead to one element. Halves that also disagree become leads."""
    _, start, stop, rung, allowed, residual = heapq.heappop(leads)
    while stop - start > 1:
        middle = (start + stop) // 2
        left = differences.slope(whole.part(start, middle), rung).residual
        right = residual - left
        if largest(right) == math.inf:
            right = differences.slope(whole.part(middle, stop), rung).residual
        worse, other = sorted(
            _Lead(-largest(part), *ends, rung, allowed, part)
            for part, ends in ((left, (start, middle)), (right, (middle, stop)))
        )
        if -other.rank > allowed:
            heapq.heappush(leads, other)
        _, start, stop, _, _, residual = worse
    return int(whole.places[start])


def suspects(differences: Differences, rng: "np.random.Generator") -> list[int]:
    """A few elements to judge. If every projection agrees, only the steepest."""
    count = differences.x.size
    order = np.argsort(np.abs(differences.gradients).max(0))  # NaN is last
    steepest = int(order[-1])
    if largest(differences.gradients[:, steepest]) == math.inf:
        return [steepest]
    whole = differences.direction(order, random_shares(rng, count))
    bands = pairwise(count * i // _BANDS for i in range(_BANDS + 1))
    leads = sorted(lead for band in bands if (lead := _lead(differences, whole, *band)))
    if not leads:
        return [steepest]
    found = {int(order[(count - 1) * i // (_SAMPLES - 1)]) for i in range(_SAMPLES)}
    for _ in range(_DESCENTS):
        if leads:
            found.add(_descend(differences, whole, leads))
    return sorted(found)


def uphill(differences: Differences, rng: "np.random.Generator") -> Direction:
    """The direction in which errors of scale add up, and so rise above the noise of a long sum."""
    gradient = differences.gradients[0]
    shares = random_shares(rng, gradient.size)
    if (sloping := gradient != 0).any():
        sizes = np.abs(gradient[sloping])
        damped = shares[sloping] * np.minimum(1, np.quantile(sizes, _STEEP) / sizes)
        shares[sloping] = np.copysign(damped, gradient[sloping])
    return differences.direction(np.arange(gradient.size), shares)
