"""The functions of jt.nn."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import varjit as vj
from varjit import nn
from varjit._text import check_choice
from varjit.jittor._flags import current_device
from varjit.jittor._missing import left_out
from varjit.jittor._var import Var
from varjit.jittor.nn._bridge import call
from varjit.nn._losses import REDUCTIONS
from varjit.nn._pooling import pooled_maxima, pooling_slides
from varjit.nn._support import average, floats, widened
from varjit.nn._windows import Size


def _lifted(f: Callable[..., vj.Var]) -> Callable[..., Var]:
    """A function of vj.nn whose arguments are Jittor's too, for this layer's Vars."""

    @functools.wraps(f, assigned=("__name__", "__qualname__", "__doc__"))
    def lifted(*args: Any, **kwargs: Any) -> Var:
        return call(f, *args, **kwargs)

    return lifted


elu: Callable[..., Var] = _lifted(nn.elu)
gelu: Callable[..., Var] = _lifted(nn.gelu)
silu: Callable[..., Var] = _lifted(nn.silu)
linear: Callable[..., Var] = _lifted(nn.linear)
attention: Callable[..., Var] = _lifted(nn.attention)
conv2d: Callable[..., Var] = _lifted(nn.conv2d)
conv3d: Callable[..., Var] = _lifted(nn.conv3d)
conv_transpose: Callable[..., Var] = _lifted(nn.conv_transpose2d)
conv_transpose3d: Callable[..., Var] = _lifted(nn.conv_transpose3d)
avg_pool2d: Callable[..., Var] = _lifted(nn.avg_pool2d)
adaptive_avg_pool2d: Callable[..., Var] = _lifted(nn.adaptive_avg_pool2d)


def relu(x: Var) -> Var:
    """x above zero, and 0 below."""
    return call(vj.relu, x)


def relu6(x: Var) -> Var:
    """`relu`, up to 6."""
    return relu(x).minimum(6)


def leaky_relu(x: Var, scale: float = 0.01) -> Var:
    """x above zero, and scale * x below."""
    return call(nn.leaky_relu, x, scale)


def softplus(x: Var, beta: float = 1.0, threshold: float = 20.0) -> Var:
    """log(1 + exp(beta * x)) / beta; or x, where beta * x is above `threshold`."""

    def soft(x: vj.Var) -> vj.Var:
        wide = widened(floats("softplus", x))
        steep = wide * beta
        return vj.where(steep > threshold, wide, nn.softplus(steep) / beta).astype(x.dtype)

    return call(soft, x)


def softmax(x: Var, dim: int | None = None, log: bool = False) -> Var:
    """Along `dim`, or else over all elements."""
    f = vj.log_softmax if log else vj.softmax
    return call(lambda x: f(x.flatten()).reshape(x.shape) if dim is None else f(x, dim), x)


def log_softmax(x: Var, dim: int | None = None) -> Var:
    """The logarithm of `softmax`."""
    return softmax(x, dim, log=True)


def dropout(x: Var, p: float = 0.5, is_train: bool = False) -> Var:
    """With `is_train`, varjit.nn.dropout."""
    return call(lambda x: vj.asarray(nn.dropout(x, p, is_train)), x)


def max_pool2d(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size | None = None,
    return_indices: bool | None = None,
    ceil_mode: bool = False,
) -> Var:
    """varjit.nn.max_pool2d, but the first of equal maxima gets all the gradient."""
    if return_indices:
        raise left_out("return_indices", "take jt.argmax of windows from reindex")
    along = pooling_slides("max_pool2d", kernel_size, stride, padding, dilation or 1)
    return call(pooled_maxima, x, along, ceil_mode, shares_ties=False)


def pooled(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size | None = None,
    return_indices: bool | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    op: str = "maximum",
) -> Var:
    """The "maximum", "minimum" or "mean" of each window."""
    check_choice("pool", "op", op, ("maximum", "minimum", "mean"))
    window = (kernel_size, stride, padding)
    if op == "maximum":
        return max_pool2d(x, *window, dilation, return_indices, ceil_mode)
    if op == "minimum":
        return -max_pool2d(-x, *window, dilation, return_indices, ceil_mode)
    if dilation not in (None, 1) or return_indices:
        raise ValueError("pool: a mean takes neither dilation nor return_indices")
    return avg_pool2d(x, *window, ceil_mode, count_include_pad)


def pool(x: Var, kernel_size: Size, op: str, padding: Size = 0, stride: Size | None = None) -> Var:
    """The "maximum", "minimum" or "mean" of each window."""
    return pooled(x, kernel_size, stride, padding, op=op)


def batch_norm(
    x: Var,
    running_mean: Var,
    running_var: Var,
    weight: Var | float = 1,
    bias: Var | float = 0,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Var:
    """varjit.nn.batch_norm. With `training` it updates the running statistics in place."""
    if training:
        for state in (running_mean, running_var):
            # Varjit updates the value itself, so that must be the only copy.
            if state._value.device != current_device():
                state._restart(state._use())
            state._moved = None

    def normed(x: vj.Var, mean: vj.Var, variance: vj.Var, *affine: vj.Var | float) -> vj.Var:
        w, b = (_parameter(p, x, x.shape[1:2]) for p in affine)
        return nn.batch_norm(x, mean, variance, w, b, training, momentum, eps)

    return call(normed, x, running_mean, running_var, weight, bias)


def _parameter(given: vj.Var | float, x: vj.Var, shape: tuple[int, ...]) -> vj.Var:
    """A weight or bias as an array. A number is not rounded to the 16 bits that `x` may have."""
    if isinstance(given, vj.Var):
        return given.broadcast_to(shape) if given.size == 1 else given
    return vj.full(shape, given, vj.result_type(x, vj.float32), device=x.device)


def layer_norm(
    x: Var,
    normalized_shape: Size,
    weight: Var | float = 1,
    bias: Var | float = 0,
    eps: float = 1e-5,
) -> Var:
    """varjit.layer_norm over the last axes, which have `normalized_shape`."""
    shape = (normalized_shape,) if isinstance(normalized_shape, int) else tuple(normalized_shape)
    if tuple(x.shape)[-len(shape) :] != shape:
        raise ValueError(f"layer_norm: the shape of x must end in {shape}, got {x.shape}")

    def normed(x: vj.Var, *affine: vj.Var | float) -> vj.Var:
        w, b = (_parameter(p, x, shape).broadcast_to(shape).flatten() for p in affine)
        rows = x.reshape((*x.shape[: -len(shape)], math.prod(shape)))
        y = vj.layer_norm(rows, w, b, eps).reshape(x.shape)
        return y.astype(x.dtype) if x.dtype.is_float else y

    return call(normed, x, weight, bias)


def cross_entropy_loss(
    output: Var,
    target: Var,
    weight: Var | None = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Var:
    """For logits (n, classes) or (n, classes, height, width). A target of no class is ignored.

    `weight` has one for each class, and the mean is weighted too.
    """
    check_choice("cross_entropy_loss", "reduction", reduction, REDUCTIONS)

    def loss(logits: vj.Var, target: vj.Var, weight: vj.Var | None) -> vj.Var:
        if logits.ndim not in (2, 4) or logits.size != target.size * logits.shape[1]:
            raise ValueError(
                "cross_entropy_loss: needs logits (n, classes) or (n, classes, height, width), and "
                f"a target for each; got {logits.shape} and {target.shape}"
            )
        logits = vj.moveaxis(logits, 1, -1)
        wanted = target.astype("int64").reshape(logits.shape[:-1])
        counted = (wanted >= 0) & (wanted < logits.shape[-1])
        counted = counted if ignore_index is None else counted & (wanted != ignore_index)
        shares = counted.astype("int64")
        if weight is not None:
            shares = vj.where(counted, widened(weight[vj.where(counted, wanted, 0)]), 0)
        # A class with no weight adds nothing, even if its loss is infinite.
        marked = vj.where(shares != 0, wanted, -1)
        losses = nn.cross_entropy(logits, marked, ignore_index=-1, reduction="none")
        losses = losses if weight is None else losses * shares
        if reduction == "none":
            return losses.reshape(target.shape)
        if reduction == "sum":
            return losses.sum()
        total = shares.sum()
        return average(losses, count=vj.where(total == 0, 1, total))

    return call(loss, output, target, weight)


def mse_loss(output: Var, target: Var, reduction: str = "mean") -> Var:
    """The squared difference, broadcasting."""
    return call(
        lambda *pair: nn.mse_loss(*vj.broadcast_arrays(*pair), reduction=reduction), output, target
    )
