"""Losses."""

from __future__ import annotations

import varjit as vj
from varjit import nn
from varjit.jittor._table import Row, lift, lifted

mse_loss: Row = lift(
    "mse_loss",
    lambda output, target, reduction="mean": nn.mse_loss(
        *vj.broadcast_arrays(output, target), reduction=reduction
    ),
    "The squared difference, broadcasting.",
    operands="target",
)
l1_loss: Row = lift(
    "l1_loss",
    lambda output, target: nn.l1_loss(*vj.broadcast_arrays(output, target)),
    "The mean absolute difference, broadcasting.",
    operands="target",
)
smooth_l1_loss: Row = lift(
    "smooth_l1_loss",
    lambda y_true, y_pred, reduction="mean": nn.smooth_l1_loss(
        *vj.broadcast_arrays(y_pred, y_true), reduction=reduction
    ),
    "For a difference d, d² / 2 where |d| is below 1, and |d| - 1 / 2 elsewhere.",
    "y_pred",
    operands="y_true",
)
kl_div: Row = lift(
    "kl_div",
    lambda input, target, reduction="mean", log_target=False: nn.kl_div(
        *vj.broadcast_arrays(input, target), reduction=reduction, log_target=log_target
    ),
    nn.kl_div.__doc__,
    "input target",
)


@lifted("output target weight")
def bce_loss(
    output: vj.Var, target: vj.Var, weight: vj.Var | None = None, size_average: bool = True
) -> vj.Var:
    """The mean or sum of varjit.nn.binary_cross_entropy, broadcasting."""
    x, y = vj.broadcast_arrays(output, target)
    return nn.binary_cross_entropy(x, y, weight, reduction="mean" if size_average else "sum")


@lifted("output target weight pos_weight")
def binary_cross_entropy_with_logits(
    output: vj.Var,
    target: vj.Var,
    weight: vj.Var | None = None,
    pos_weight: vj.Var | None = None,
    size_average: bool = True,
) -> vj.Var:
    """`bce_loss` of sigmoid(output). `pos_weight` scales the term of the positive answer."""
    reduction = "mean" if size_average else "sum"
    return nn.binary_cross_entropy_with_logits(
        output, target, weight, reduction=reduction, pos_weight=pos_weight
    )


@lifted("output target weight")
def nll_loss(
    output: vj.Var,
    target: vj.Var,
    weight: vj.Var | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> vj.Var:
    """Minus the log-probability of each target, for `output` (n, classes) or (classes,)."""
    rows = vj.atleast_2d(output)
    return nn.nll_loss(rows, target, weight, ignore_index=ignore_index, reduction=reduction)


@lifted("output target weight")
def cross_entropy_loss(
    output: vj.Var,
    target: vj.Var,
    weight: vj.Var | None = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> vj.Var:
    """For logits (n, classes) or (n, classes, height, width). A target of no class is ignored.

    `weight` has one for each class, and the mean is weighted too.
    """
    if output.ndim not in (2, 4) or output.size != target.size * output.shape[1]:
        raise ValueError(
            "cross_entropy_loss: needs logits (n, classes) or (n, classes, height, width), and "
            f"a target for each; got {output.shape} and {target.shape}"
        )
    logits = vj.moveaxis(output, 1, -1)
    wanted = target.astype("int64").reshape(logits.shape[:-1])
    counted = (wanted >= 0) & (wanted < logits.shape[-1])
    counted = counted if ignore_index is None else counted & (wanted != ignore_index)
    marked = vj.where(counted, wanted, -1)
    loss = nn.cross_entropy(logits, marked, weight, ignore_index=-1, reduction=reduction)
    return loss.reshape(target.shape) if reduction == "none" else loss
