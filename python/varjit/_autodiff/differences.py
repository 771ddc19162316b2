"""Finite differences of a function of one vector, compared with its supposed gradient.

A first step settles nearly every comparison. Where it does not, a ladder of steps shows how far
the differences themselves can be trusted: rounding spoils the short steps, and curvature and kinks
the long ones. A gradient is wrong only if it lies outside what they leave open.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from varjit._array.host import Host

_RUNGS_BELOW = 5  # the first step, and more for an element near zero
_SMALLEST_SIZE = 1e-30  # of an element that the ladder follows down
_WITNESSES = 3  # shorter steps that a step needs, to show the noise in f
# Margins on what the ladder measures, which rests on few samples.
_DRIFT_MARGIN, _NOISE_MARGIN, _KINK_MARGIN = 3, 8, 1.5
_STILL_ROUNDINGS = 16  # of numbers near 1, in the gradient of a function that is constant


@dataclass(frozen=True)
class Precision:
    """How to take differences of a function that rounds to one dtype."""

    eps: float
    step: float
    relative_step: float  # for elements far from zero
    ratio: float  # between the ladder's steps
    rungs_above: int
    rtol: float
    atol: float = 0.0


class Direction(NamedTuple):
    """The elements at `places` move by `step * shares`."""

    places: Host
    shares: Host
    step: float

    def part(self, start: int, stop: int) -> "Direction":
        return Direction(self.places[start:stop], self.shares[start:stop], self.step)


class Slope(NamedTuple):
    """One central difference. Arrays have an item for each weighting of the outputs."""

    step: float
    expected: Host  # by the gradient
    numeric: Host
    rounding: float  # of the values that changed
    changed: bool
    bend: float  # half the gap between the one-sided differences, if asked for

    @property
    def residual(self) -> Host:
        residual: Host = self.numeric - self.expected
        return residual

    @property
    def error(self) -> float:
        return largest(self.residual)


class Verdict(NamedTuple):
    slope: Slope
    is_wrong: bool
    doubt: float = 0.0  # how far the difference may be from the derivative


def largest(values: Host) -> float:
    """The greatest magnitude, with NaN as infinity."""
    found = float(np.abs(values).max(initial=0))
    return math.inf if math.isnan(found) else found


def norm(values: Host) -> float:
    """Without overflow or underflow."""
    scale = largest(values)
    return scale * math.sqrt(np.square(values / scale).sum()) if 0 < scale < math.inf else scale


def _change(after: Host, before: Host) -> Host:
    """A steady infinity is no change."""
    change: Host = np.subtract(after, before, out=np.zeros_like(after), where=after != before)
    return change


def kink(longer: Slope, shorter: Slope) -> float:
    """The room that a kink at the point leaves a gradient: the bend that no short step removes."""
    ratio = longer.step / shorter.step
    return _KINK_MARGIN * max(0.0, (ratio * shorter.bend - longer.bend) / (ratio - 1))


class Differences:
    """`f` maps real vectors to real vectors, and `gradients` should be `weights` @ its Jacobian."""

    def __init__(
        self, f: Callable[[Host], Host], x: Host, weights: Host, gradients: Host, how: Precision
    ) -> None:
        self.f, self.x, self.weights, self.gradients, self.how = f, x, weights, gradients, how
        self.sizes = np.where(np.isfinite(x), np.abs(x), 0)
        self.scale = largest(gradients[np.isfinite(gradients)])

    @cached_property
    def centre(self) -> Host:
        return self.f(self.x)

    def direction(self, places: Host, shares: Host) -> Direction:
        steps = np.maximum(self.how.step, self.sizes[places] * self.how.relative_step)
        return Direction(places, shares * steps / steps.min(), float(steps.min()))

    def element(self, place: int) -> Direction:
        return self.direction(np.array([place]), np.ones(1))

    def _at(self, places: Host, values: Host, is_long: bool) -> Host:
        """NaN where the step has changed an output's shape, or a long one has left f's domain."""
        moved, count = self.x.copy(), self.weights.shape[1]
        moved[places] = values
        try:
            y = self.f(moved)
        except (ValueError, IndexError):
            if not is_long:
                raise
            return np.full(count, math.nan)
        return y if y.size == count else np.full(count, math.nan)

    def slope(self, direction: Direction, rung: int = 0, with_bend: bool = False) -> Slope:
        places, step = direction.places, direction.step * self.how.ratio**rung
        x, move, gradients = self.x[places], step * direction.shares, self.gradients[:, places]
        ends = x + move, x - move
        high, low = (self._at(places, end, rung > 0) for end in ends)
        change = _change(high, low)
        changed = change != 0
        span = np.where(np.isfinite(x), ends[0] - ends[1], 2 * move)
        expected = (gradients * span).sum(1) / (2 * step)
        numeric = (self.weights * change).sum(1) / (2 * step)
        rounding = self.how.eps * (norm(high[changed]) + norm(gradients * self.sizes[places]))
        bend = 0.0
        if with_bend:
            terms = self.weights * (_change(high, self.centre) + _change(low, self.centre))
            bend = max(largest(terms.sum(1)), *map(norm, terms)) / (2 * step)
        return Slope(step, expected, numeric, rounding, bool(changed.any()), bend)

    def _tolerance(self, direction: Direction, slope: Slope) -> Host:
        """What the tolerances of the direction's elements add up to."""
        total = np.abs(self.gradients[:, direction.places] * direction.shares).sum(1)
        size = np.abs(slope.numeric) + (total - np.abs(slope.expected))
        tolerance: Host = self.how.rtol * size + self.how.atol * np.abs(direction.shares).sum()
        return tolerance

    def agrees(self, direction: Direction, slope: Slope, slack: float = 0.0) -> bool:
        allowed = self._tolerance(direction, slope) + slack
        return slope.error < math.inf and bool(np.all(np.abs(slope.residual) <= allowed))

    def agrees_at_first(self, direction: Direction, slope: Slope) -> bool:
        """Rounding excuses only what is small beside the rest of the gradient."""
        slack = min(slope.rounding / slope.step, self.how.rtol * self.scale)
        return self.agrees(direction, slope, slack)

    def _rungs(self, direction: Direction) -> list[int]:
        """From the first step outwards."""
        size = float(np.median(self.sizes[direction.places])) or 1.0
        extra = round(-math.log(min(max(size, _SMALLEST_SIZE), 1), self.how.ratio))
        return sorted(range(-_RUNGS_BELOW - extra, self.how.rungs_above + 1), key=abs)

    def verdict(self, direction: Direction) -> Verdict:
        slopes = []
        for rung in self._rungs(direction):
            slopes.append(slope := self.slope(direction, rung, with_bend=True))
            # A step too short to change an output by the first one's error shows nothing.
            is_blind = not slope.changed and slopes[0].error * slope.step < slopes[0].rounding
            if self.agrees(direction, slope) and not is_blind:
                return Verdict(slope, False)
        ladder = sorted((s for s in slopes if s.error < math.inf), key=lambda s: s.step)
        if not ladder:
            return Verdict(slopes[0], True)
        if any(s.changed for s in ladder):
            best, doubt = _most_certain(ladder)
        else:  # only a gradient too small to change an output can be right
            best = ladder[-1]
            unseen = largest(self.centre[np.isfinite(self.centre)]) / best.step
            doubt = self.how.eps * (unseen + _STILL_ROUNDINGS)
            doubt += kink(ladder[1], ladder[0]) if len(ladder) > 1 else 0
        return Verdict(best, not self.agrees(direction, best, doubt), doubt)


def _most_certain(ladder: list[Slope]) -> tuple[Slope, float]:
    """The slope with the least doubt, of those up to the first that contradicts a shorter one."""
    rounding = max(s.rounding for s in ladder)
    noise = 0.0
    best, least = ladder[-1], math.inf
    for below, (shorter, slope) in enumerate(pairwise(ladder), 1):
        drift = largest(slope.residual - shorter.residual)
        noise = max(noise, drift * shorter.step)
        if below < _WITNESSES or not slope.changed:
            continue
        doubt = _DRIFT_MARGIN * drift + (_NOISE_MARGIN * noise + rounding) / slope.step
        doubt += kink(slope, shorter)
        if largest(slope.residual - best.residual) > doubt + least:
            break
        if doubt < least:
            best, least = slope, doubt
    return best, least
