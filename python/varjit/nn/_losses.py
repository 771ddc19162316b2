"""Losses. Those of 16-bit floats are float32."""

import math

from varjit import _core
from varjit._array.dtypes import isdtype
from varjit._core import Var
from varjit._text import check_choice
from varjit.nn._support import average, beside, floats, headroom, widened

REDUCTIONS = ("mean", "sum", "none")


def cross_entropy(
    logits: Var, targets: Var, *, ignore_index: int = -100, reduction: str = "mean"
) -> Var:
    """-log(softmax(logits)[target]), for logits (..., classes) and integer targets (...).

    Neither it nor its gradient stores the probabilities. Targets equal to `ignore_index` add
    nothing, and the mean is over the others; of none it is 0. Any other that is no class raises
    IndexError when the loss or a gradient is read.
    """
    check_choice("cross_entropy", "reduction", reduction, REDUCTIONS)
    logits = widened(floats("cross_entropy", logits))
    targets = beside(targets, logits)
    if not isdtype(targets.dtype, "integral"):
        raise TypeError(f"cross_entropy: targets must be integers, got {targets.dtype}")
    if logits.shape[:-1] != targets.shape or logits.shape[-1:] in ((), (0,)):
        raise ValueError(
            "cross_entropy: needs logits (..., classes) and targets (...), "
            f"got {logits.shape} and {targets.shape}"
        )
    targets = targets.astype("int64")
    counted = targets != ignore_index
    wanted = _core._checked_index("cross_entropy", _core.where(counted, targets, 0), logits, -1)
    losses = _core._cross_entropy(logits, wanted[..., None], counted[..., None]).squeeze(-1)
    if reduction == "mean":
        return average(losses, count=_core.maximum(counted.sum(), 1))
    return losses if reduction == "none" else losses.sum()


def mse_loss(x: Var, target: Var | float, *, reduction: str = "mean") -> Var:
    """The squared difference of `x` from an array of its shape, or from a number."""
    check_choice("mse_loss", "reduction", reduction, REDUCTIONS)
    x = widened(floats("mse_loss", x))
    if not isinstance(target, int | float):
        target = _core._operand("mse_loss", target, x)
        if target.shape not in (x.shape, ()):
            raise ValueError(
                f"mse_loss: the shapes must be equal, got {x.shape} and {target.shape}"
            )
    if reduction == "mean":
        scale = headroom(math.isqrt(x.size) + 1)  # a square may overflow where the mean does not
        return _core.square((x - target) * scale).sum() / (x.size * scale * scale)
    squares = _core.square(x - target)
    return squares if reduction == "none" else squares.sum()
