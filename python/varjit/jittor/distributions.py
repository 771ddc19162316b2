"""Probability distributions. Their parameters are Vars or numbers, and get gradients."""

from __future__ import annotations

import math
from typing import Self

import varjit as vj
from varjit._types import Ints
from varjit.jittor._creation import arange, random
from varjit.jittor._elementwise import ternary
from varjit.jittor._handle import apply, as_var
from varjit.jittor._sampling import multinomial, normal
from varjit.jittor._types import Data, sizes
from varjit.jittor._var import Var

_TRIES = 12  # for a gamma number. Each fails with a chance below 1 in 20


def _floats(op: str, data: Data) -> Var:
    x = as_var(op, data)
    return x if x.dtype.is_float() else x.float32()


def _one_of(op: str, chances: Data | None, logits: Data | None) -> Var:
    given = [x for x in (chances, logits) if x is not None]
    if len(given) != 1:
        raise TypeError(f"{op}: needs either probabilities or logits, got {len(given)} of them")
    return _floats(op, given[0])


def _shape(wanted: Ints | None, *parameters: Var) -> tuple[int, ...]:
    given = () if wanted is None else sizes("sample", "sample_shape", wanted)
    return vj.broadcast_shapes(given, *(tuple(x.shape) for x in parameters))


def _times(weight: Var, logarithm: Var) -> Var:
    """The product, in which 0 times an infinity is 0."""
    return weight * ternary((weight != 0) | logarithm.isfinite(), logarithm, 0)


def simple_presum(x: Data) -> Var:
    """0, and then the running sums along the last axis."""
    return apply(
        "simple_presum",
        lambda x: vj.cumulative_sum(x, axis=-1, include_initial=True).astype(x.dtype),
        x,
    )


class Categorical:
    """Indices along the last axis of `probs`, which are normalised, or of softmax(logits)."""

    def __init__(self, probs: Data | None = None, logits: Data | None = None) -> None:
        given = _one_of(type(self).__name__, probs, logits)
        self.probs: Var = given.softmax(-1) if probs is None else given / given.sum(-1, True)
        self.logits: Var = given.log_softmax(-1) if probs is None else self.probs.safe_log()

    def sample(self, sample_shape: Ints = ()) -> Var:
        """Draws in the shape `sample_shape` + the batch's."""
        shape = sizes("sample", "sample_shape", sample_shape)
        count = math.prod(shape)
        drawn: Var = multinomial(self.probs.reshape(-1, self.probs.shape[-1]), max(count, 1), True)
        return drawn[:, :count].transpose().reshape(shape + self.probs.shape[:-1])

    def log_prob(self, x: Data) -> Var:
        """Of indices, which broadcast with the batch."""
        index = as_var("log_prob", x)._use()

        def picked(logits: vj.Var) -> vj.Var:
            shape = vj.broadcast_shapes(index.shape, logits.shape[:-1])
            wanted = (index.astype(vj.int64) if index.dtype.is_float else index).broadcast_to(shape)
            rows = logits.broadcast_to((*shape, logits.shape[-1]))
            return vj.take_along_axis(rows, wanted[..., None], -1).squeeze(-1)

        return apply("log_prob", picked, self.logits)

    def entropy(self) -> Var:
        """In nats."""
        return -_times(self.probs, self.logits).sum(-1)

    def _divergence(self, other: Self) -> Var:
        return _times(self.probs, self.logits - other.logits).sum(-1)


class OneHotCategorical(Categorical):
    """Categorical, with each index as a row of zeros and a one."""

    def sample(self, sample_shape: Ints = ()) -> Var:
        """Draws in the shape `sample_shape` + that of `probs`."""
        shape = sizes("sample", "sample_shape", sample_shape) + self.probs.shape
        return (super().sample(sample_shape)[..., None] == arange(shape[-1])).float32().view(shape)

    def log_prob(self, x: Data) -> Var:
        """Of rows, which broadcast with `probs`."""
        return super().log_prob(as_var("log_prob", x).argmax(-1)[0])


class Normal:
    """Of mean `mu` and standard deviation `sigma`."""

    def __init__(self, mu: Data, sigma: Data) -> None:
        self.mu, self.sigma = _floats("Normal", mu), _floats("Normal", sigma)

    def sample(self, sample_shape: Ints | None = None) -> Var:
        """Draws in that shape, broadcast with the parameters'. They have gradients."""
        return normal(self.mu, self.sigma, _shape(sample_shape, self.mu, self.sigma), self.mu.dtype)

    def log_prob(self, x: Data) -> Var:
        """The logarithm of the density."""
        return -0.5 * (((self.mu - x) / self.sigma).sqr() + math.log(math.tau)) - self.sigma.log()

    def entropy(self) -> Var:
        """In nats."""
        return self.sigma.log() + 0.5 * (1 + math.log(math.tau))

    def _divergence(self, other: Self) -> Var:
        ratio, gap = self.sigma / other.sigma, (self.mu - other.mu) / other.sigma
        return 0.5 * (ratio.sqr() + gap.sqr() - 1) - ratio.log()


class Uniform:
    """Over [low, high)."""

    def __init__(self, low: Data, high: Data) -> None:
        self.low, self.high = _floats("Uniform", low), _floats("Uniform", high)

    def sample(self, sample_shape: Ints | None = None) -> Var:
        """Draws in that shape, broadcast with the parameters'. They have gradients."""
        shape, high = _shape(sample_shape, self.low, self.high), self.high._use()
        return apply(
            "sample",
            lambda low: vj.random.uniform(shape, low, high, dtype=low.dtype, device=low.device),
            self.low,
        )

    def log_prob(self, x: Data) -> Var:
        """The logarithm of the density, which is -inf outside."""
        return ternary((self.low <= x) & (self.high > x), -self.entropy(), -math.inf)

    def entropy(self) -> Var:
        """In nats."""
        return (self.high - self.low).log()

    def _divergence(self, other: Self) -> Var:
        is_inside = (other.low <= self.low) & (self.high <= other.high)
        return ternary(is_inside, other.entropy() - self.entropy(), math.inf)


class Geometric:
    """The number of failures before a success, whose chance is `p` or sigmoid(logits)."""

    def __init__(self, p: Data | None = None, logits: Data | None = None) -> None:
        given = _one_of("Geometric", p, logits)
        self.prob = given.sigmoid() if p is None else given
        self._log_success: Var = given.log_sigmoid() if p is None else given.log()
        self._log_failure: Var = (
            (-given).log_sigmoid() if p is None else apply("Geometric", vj.log1p, -given)
        )
        self.logits = self._log_success - self._log_failure

    def sample(self, sample_shape: Ints | None = None) -> Var:
        """Draws in that shape, broadcast with the parameter's."""
        chance = 1 - random(_shape(sample_shape, self.prob), "float64")
        return (chance.log() / self._log_failure).floor_int()

    def log_prob(self, x: Data) -> Var:
        """Of numbers of failures."""
        return _times(as_var("log_prob", x), self._log_failure) + self._log_success

    def _cross_entropy(self, other: Self) -> Var:
        return -other.log_prob(self._log_failure.exp() / self.prob)  # it is linear, so at the mean

    def entropy(self) -> Var:
        """In nats."""
        return self._cross_entropy(self)

    def _divergence(self, other: Self) -> Var:
        return self._cross_entropy(other) - self.entropy()


def _standard_gamma(alpha: vj.Var) -> vj.Var:
    """Marsaglia and Tsang's method for alpha + 1, scaled down to alpha."""
    wide, shape = alpha.detach().astype(vj.float64), (*alpha.shape, _TRIES)
    d = wide[..., None] + 2 / 3
    x = vj.random.normal(shape, dtype=vj.float64, device=alpha.device)
    u = 1 - vj.random.uniform(shape, dtype=vj.float64, device=alpha.device)
    v = (1 + x * vj.rsqrt(9 * d)) ** 3
    is_taken = (v > 0) & (u.log() < x * x / 2 + d * (1 - v + v.log()))
    drawn = vj.take_along_axis(d * v, is_taken.argmax(-1, True), -1).squeeze(-1)
    drawn *= (1 - vj.random.uniform(alpha.shape, dtype=vj.float64, device=alpha.device)) ** (
        1 / wide
    )
    return drawn.astype(alpha.dtype).maximum(vj.finfo(alpha.dtype).smallest_normal)


class GammaDistribution:
    """Of the density x ** (concentration - 1) * exp(-rate * x), normalised."""

    def __init__(self, concentration: Data, rate: Data) -> None:
        self.concentration = _floats("GammaDistribution", concentration)
        self.rate = _floats("GammaDistribution", rate)

    def sample(self, shape: Ints | None = None) -> Var:
        """Draws in that shape, broadcast with the parameters'. Only `rate` gets a gradient."""
        alpha = self.concentration.expand(_shape(shape, self.concentration, self.rate))
        return apply("sample", _standard_gamma, alpha) / self.rate

    def log_prob(self, value: Data) -> Var:
        """The logarithm of the density."""
        alpha, x = self.concentration, self.rate * value
        density: Var = self.rate.log() + _times(alpha - 1, x.log()) - x - alpha.lgamma()
        return ternary(x < 0, -math.inf, density)

    def mean(self) -> Var:
        """The expected value."""
        return self.concentration / self.rate

    def mode(self) -> Var:
        """Where the density is greatest."""
        return (self.concentration - 1).maximum(0) / self.rate

    def variance(self) -> Var:
        """The expected square of the distance from the mean."""
        return self.mean() / self.rate


Distribution = Categorical | Normal | Uniform | Geometric


def kl_divergence(cur_dist: Distribution, old_dist: Distribution) -> Var:
    """KL(cur_dist || old_dist), for two distributions of one kind."""
    if not isinstance(cur_dist, Distribution) or not isinstance(cur_dist, type(old_dist)):
        raise TypeError(
            "kl_divergence: needs two distributions of one kind, "
            f"got {type(cur_dist).__name__} and {type(old_dist).__name__}"
        )
    return cur_dist._divergence(old_dist)  # type: ignore[arg-type]
