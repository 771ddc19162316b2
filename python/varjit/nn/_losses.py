"""Losses. Those of 16-bit floats are float32."""

import math

from varjit import _core
from varjit._array.dtypes import isdtype
from varjit._core import Var, where
from varjit._text import check_choice
from varjit.nn._support import average, beside, floats, headroom, times, widened

REDUCTIONS = ("mean", "sum", "none")


def _reduced(op: str, losses: Var, reduction: str, count: Var | None = None) -> Var:
    """The mean is over `count`, if that is given."""
    check_choice(op, "reduction", reduction, REDUCTIONS)
    if reduction == "mean":
        return average(losses, count=count)
    return losses if reduction == "none" else losses.sum()


def _beside(op: str, data: Var | float, x: Var) -> Var:
    """As an array of at least the dtype of `x`."""
    found = _core._operand(op, data, x)
    return found.astype(_core._result_type(op, x.dtype, [found.dtype], []))


def _pair(op: str, x: Var, target: Var | float) -> tuple[Var, Var]:
    x = widened(floats(op, x))
    target = _beside(op, target, x)
    if target.shape not in (x.shape, ()):
        raise ValueError(f"{op}: the shapes must be equal, got {x.shape} and {target.shape}")
    return x, target


def _factor(op: str, name: str, weight: Var, x: Var) -> Var:
    weight = _beside(op, weight, x)
    sizes = zip(weight.shape[::-1], x.shape[::-1], strict=False)
    if weight.ndim > x.ndim or any(own not in (1, size) for own, size in sizes):
        raise ValueError(f"{op}: {name} must broadcast to {x.shape}, got shape {weight.shape}")
    return weight


def _class_weights(op: str, weight: Var | None, scores: Var) -> Var | None:
    if weight is None:
        return None
    weight = _beside(op, weight, scores)
    if weight.shape != scores.shape[-1:]:
        raise ValueError(
            f"{op}: needs a weight for each class of {scores.shape}, got shape {weight.shape}"
        )
    return weight


def _labels(op: str, scores: Var, targets: Var, ignore_index: int) -> tuple[Var, Var]:
    """Each row's class, which is 0 if the row is ignored; and whether it counts."""
    if not isdtype(targets.dtype, "integral"):
        raise TypeError(f"{op}: targets must be integers, got {targets.dtype} {targets.shape}")
    if scores.shape[:-1] != targets.shape or scores.shape[-1:] in ((), (0,)):
        raise ValueError(
            f"{op}: needs logits (..., classes) and targets (...), "
            f"got {scores.shape} and {targets.shape}"
        )
    targets = targets.astype("int64")
    counted = targets != ignore_index
    return _core._checked_index(op, where(counted, targets, 0), scores, -1), counted


def _weighted(losses: Var, weight: Var | None, wanted: Var, counted: Var) -> tuple[Var, Var]:
    """The losses times the weights of their classes, and the sum of those, or 1 if that is 0."""
    if weight is None:
        return losses, _core.maximum(counted.sum(), 1)
    shares = where(counted, weight[wanted], 0)
    total = shares.sum()
    return times(shares, losses), where(total == 0, 1, total)


def cross_entropy(
    logits: Var,
    targets: Var,
    weight: Var | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Var:
    """-log(softmax(logits)[target]), for logits (..., classes) and integer targets (...).

    Neither it nor its gradient stores the probabilities. Targets equal to `ignore_index` add
    nothing, and the mean is over the others; of none it is 0. Any other that is no class raises
    IndexError when the loss or a gradient is read.

    Targets may also be probabilities, of the logits' shape. `label_smoothing` spreads that share of
    each target over all classes. `weight` scales each class's term, and the mean for integer
    targets then divides by the sum of their weights.
    """
    op = "cross_entropy"
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{op}: label_smoothing must be from 0 to 1, got {label_smoothing}")
    logits = widened(floats(op, logits))
    weight = _class_weights(op, weight, logits)
    given, targets = targets, beside(targets, logits)
    if targets.dtype.is_float and targets.shape == logits.shape and logits.ndim:
        shares = _beside(op, given, logits)
        if label_smoothing:
            shares = shares * (1 - label_smoothing) + label_smoothing / max(logits.shape[-1], 1)
        shares = shares if weight is None else shares * weight
        return _reduced(op, times(shares, -_core.log_softmax(logits, -1)).sum(-1), reduction)

    wanted, counted = _labels(op, logits, targets, ignore_index)
    losses = _core._cross_entropy(logits, wanted[..., None], counted[..., None]).squeeze(-1)
    losses, count = _weighted(losses, weight, wanted, counted)
    if label_smoothing:
        # The logits of a row that is not counted may be anything.
        each = -_core.log_softmax(where(counted[..., None], logits, 0), -1)
        even = average(each if weight is None else times(weight, each), (-1,))
        rest = 0 if label_smoothing == 1 else losses * (1 - label_smoothing)
        losses = where(counted, even, 0) * label_smoothing + rest
    return _reduced(op, losses, reduction, count)


def nll_loss(
    x: Var,
    targets: Var,
    weight: Var | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Var:
    """`cross_entropy` with integer targets, for log-probabilities x (..., classes)."""
    op = "nll_loss"
    x = widened(floats(op, x))
    wanted, counted = _labels(op, x, beside(targets, x), ignore_index)
    # Unlike a gather's, the gradient of this sum needs no sort.
    is_target = _core._arange(0, x.shape[-1], 1, _core.int64, x.device) == wanted[..., None]
    losses = where(is_target & counted[..., None], -x, 0).sum(-1)
    losses, count = _weighted(losses, _class_weights(op, weight, x), wanted, counted)
    return _reduced(op, losses, reduction, count)


def kl_div(x: Var, target: Var, *, reduction: str = "mean", log_target: bool = False) -> Var:
    """target * (log(target) - x), for log-probabilities x. A target of 0 adds nothing.

    The reduction "batchmean" divides the sum by the length of axis 0, which gives the mean of the
    divergences. With `log_target`, the targets are logarithms too.
    """
    check_choice("kl_div", "reduction", reduction, ("batchmean", *REDUCTIONS))
    x, target = _pair("kl_div", x, target)
    if log_target:
        chance, log = _core.exp(target), where(target == -math.inf, 0, target)
    else:
        chance, log = target, _core.log(where(target == 0, 1, target))
    losses = times(chance, log - x)
    if reduction == "batchmean":
        return average(losses.sum(tuple(range(1, x.ndim))))
    return _reduced("kl_div", losses, reduction)


def _bounded_logs(p: Var) -> tuple[Var, Var]:
    """Of p and 1 - p. Neither is below -100."""
    is_zero, is_one = p == 0, p == 1
    log = _core.maximum(_core.log(where(is_zero, 1, p)), -100)
    return where(is_zero, -100, log), where(is_one, -100, _core.log1p(-where(is_one, 0, p)))


def _binary_gradient(seed: Var, _output: Var, p: Var, target: Var) -> list[Var]:
    log, log_of_rest = _bounded_logs(p)
    return [seed * (p - target) / _core.maximum(p * (1 - p), 1e-12), seed * (log_of_rest - log)]


_binary = _core._composite("binary_cross_entropy", _binary_gradient)


def binary_cross_entropy(
    x: Var, target: Var | float, weight: Var | None = None, *, reduction: str = "mean"
) -> Var:
    """-(target * log(x) + (1 - target) * log(1 - x)), times `weight`.

    As in PyTorch, a logarithm is at least -100, and a slope at most 1e12. An `x` or target outside
    0 to 1 raises ValueError when the loss is read.
    """
    op = "binary_cross_entropy"
    x, target = (
        _core._required(p, ~((p < 0) | (p > 1)), f"{op}: {name} must be from 0 to 1")
        for name, p in zip(("x", "target"), _pair(op, x, target), strict=True)
    )

    def value() -> Var:
        log, log_of_rest = _bounded_logs(x)
        return (target - 1) * log_of_rest - target * log

    losses = _binary(value, x, target)
    losses = losses if weight is None else losses * _factor(op, "weight", weight, x)
    return _reduced(op, losses, reduction)


def binary_cross_entropy_with_logits(
    logits: Var,
    target: Var | float,
    weight: Var | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Var | None = None,
) -> Var:
    """`binary_cross_entropy` of sigmoid(logits), with no bounds and accurate at any logit.

    `pos_weight` scales the term of the positive answer, usually by the last axis.
    """
    op = "binary_cross_entropy_with_logits"
    x, target = _pair(op, logits, target)
    yes = target if pos_weight is None else target * _factor(op, "pos_weight", pos_weight, x)
    losses = times(yes, _core.logaddexp(-x, 0)) + times(1 - target, _core.logaddexp(x, 0))
    losses = losses if weight is None else times(_factor(op, "weight", weight, x), losses)
    return _reduced(op, losses, reduction)


def mse_loss(x: Var, target: Var | float, *, reduction: str = "mean") -> Var:
    """The squared difference of `x` from an array of its shape, or from a number."""
    check_choice("mse_loss", "reduction", reduction, REDUCTIONS)
    x, target = _pair("mse_loss", x, target)
    if reduction == "mean":
        scale = headroom(math.isqrt(x.size) + 1)  # a square may overflow where the mean does not
        return _core.square((x - target) * scale).sum() / (x.size * scale * scale)
    return _reduced("mse_loss", _core.square(x - target), reduction)


def l1_loss(x: Var, target: Var | float, *, reduction: str = "mean") -> Var:
    """The absolute difference of `x` from an array of its shape, or from a number."""
    x, target = _pair("l1_loss", x, target)
    return _reduced("l1_loss", abs(x - target), reduction)


def _smooth_distance(op: str, x: Var, target: Var | float, width: float, slope: float) -> Var:
    """A parabola within `width` of the target, and beyond that a line of `slope`."""
    x, target = _pair(op, x, target)
    gap = x - target
    if width == 0:
        return abs(gap)
    is_near = abs(gap) < width
    near = where(is_near, gap, 0)
    return where(is_near, near * (near / (2 * width / slope)), (abs(gap) - width / 2) * slope)


def smooth_l1_loss(
    x: Var, target: Var | float, *, reduction: str = "mean", beta: float = 1.0
) -> Var:
    """For a difference d, d² / (2 beta) where |d| is below `beta`, and |d| - beta / 2 elsewhere."""
    op = "smooth_l1_loss"
    if not 0 <= beta < math.inf:
        raise ValueError(f"{op}: beta must be at least 0 and finite, got {beta}")
    return _reduced(op, _smooth_distance(op, x, target, beta, 1.0), reduction)


def huber_loss(x: Var, target: Var | float, *, reduction: str = "mean", delta: float = 1.0) -> Var:
    """`delta` times `smooth_l1_loss` with that beta: d² / 2 near 0, and linear beyond `delta`."""
    op = "huber_loss"
    if not 0 < delta < math.inf:
        raise ValueError(f"{op}: delta must be above 0 and finite, got {delta}")
    return _reduced(op, _smooth_distance(op, x, target, delta, delta), reduction)
