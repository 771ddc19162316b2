"""Activations, norms and linear maps."""

from __future__ import annotations

import math
from typing import Any

import varjit as vj
from varjit import nn
from varjit.jittor._flags import current_device
from varjit.jittor._table import Row, lift, lifted
from varjit.jittor._var import Var
from varjit.jittor.nn._bridge import as_it_is, call

# Older pickles name these here.
from varjit.jittor.nn._images import adaptive_avg_pool2d, avg_pool2d, max_pool2d, pool  # noqa: F401
from varjit.jittor.nn._losses import cross_entropy_loss, mse_loss  # noqa: F401
from varjit.nn._support import floats, positive, widened
from varjit.nn._windows import Size

elu: Row = as_it_is(nn.elu)
gelu: Row = as_it_is(nn.gelu)
silu: Row = as_it_is(nn.silu)
linear: Row = as_it_is(nn.linear)
attention: Row = as_it_is(nn.attention)
conv2d: Row = as_it_is(nn.conv2d)
conv3d: Row = as_it_is(nn.conv3d)
conv_transpose: Row = as_it_is(nn.conv_transpose2d)
conv_transpose3d: Row = as_it_is(nn.conv_transpose3d)


relu: Row = lift("relu", lambda x: vj.relu(x), "x above zero, and 0 below.")
relu6: Row = lift("relu6", lambda x: vj.relu(x).minimum(6), "`relu`, up to 6.")
leaky_relu: Row = lift(
    "leaky_relu", lambda x, scale=0.01: nn.leaky_relu(x, scale), "x above 0, and scale * x below."
)
hardtanh: Row = lift(
    "hardtanh", lambda x, min_val=-1, max_val=1: x.clip(min_val, max_val), "`x` within the bounds."
)
mish: Row = lift(
    "mish", lambda x, inplace=False: x * nn.softplus(x).tanh(), "x * tanh(softplus(x))."
)
embedding: Row = lift(
    "embedding", lambda input, weight: weight[input], "The rows that integers pick.", "input weight"
)


def softplus(x: Var, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """log(1 + exp(beta * x)) / beta; or x, where beta * x is above `threshold`."""

    def soft(x: vj.Var) -> vj.Var:
        wide = widened(floats("softplus", x))
        steep = wide * beta
        return vj.where(steep > threshold, wide, nn.softplus(steep) / beta).astype(x.dtype)

    return call(soft, x)


def softmax(x: Var, dim: int | None = None, log: bool = False) -> Any:
    """Along `dim`, or else over all elements."""
    f = vj.log_softmax if log else vj.softmax
    return call(lambda x: f(x.flatten()).reshape(x.shape) if dim is None else f(x, dim), x)


def log_softmax(x: Var, dim: int | None = None) -> Any:
    """The logarithm of `softmax`."""
    return softmax(x, dim, log=True)


log_sigmoid: Row = lift("log_sigmoid", lambda x: -nn.softplus(-x), "log(sigmoid(x)).")
sign: Row = lift("sign", lambda x: vj.sign(x), "-1, 0 or 1.")
logsumexp: Row = lift(
    "logsumexp",
    lambda x, dim, keepdims=False, keepdim=False: vj.logsumexp(x, dim, bool(keepdims or keepdim)),
    "log(sum(exp(x))) along `dim`.",
)


dropout: Row = lift(
    "dropout",
    lambda x, p=0.5, is_train=False: nn.dropout(x, p, is_train),
    "With `is_train`, varjit.nn.dropout.",
)
dropout2d: Row = lift(
    "dropout2d",
    lambda x, p=0.5, is_train=False: nn.dropout2d(x, p, is_train),
    "`dropout` of whole channels.",
)
droppath: Row = lift(
    "droppath",
    lambda x, p=0.5, is_train=False: nn.dropout1d(
        x.reshape((len(x), math.prod(x.shape[1:]))), p, is_train
    ).reshape(x.shape),
    "`dropout` of whole samples.",
)


def batch_norm(
    x: Var,
    running_mean: Var,
    running_var: Var,
    weight: Var | float = 1,
    bias: Var | float = 0,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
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
) -> Any:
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


@lifted(operands="weight bias")
def group_norm(
    x: vj.Var,
    num_groups: int,
    weight: vj.Var | float = 1,
    bias: vj.Var | float = 0,
    eps: float = 1e-5,
) -> vj.Var:
    """varjit.nn.group_norm."""
    w, b = (_parameter(p, x, x.shape[1:2]) for p in (weight, bias))
    return nn.group_norm(x, num_groups, w, b, eps)


def instance_norm(
    x: Var,
    running_mean: Var | None = None,
    running_var: Var | None = None,
    weight: Var | float = 1,
    bias: Var | float = 0,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Normalises each channel of each sample. As in Jittor, no running statistics are used."""
    if x.ndim < 3:
        raise ValueError(f"instance_norm: needs (batch, channels, ...), got {x.shape}")
    return group_norm(x, x.shape[1], weight, bias, eps)


@lifted("in1 in2 weight bias")
def bilinear(in1: vj.Var, in2: vj.Var, weight: vj.Var, bias: vj.Var | None = None) -> vj.Var:
    """in1 @ weight[i] @ in2 + bias[i] for each output i, along the last axes."""
    y = vj.einsum("...a,oab,...b->...o", in1, weight, in2)
    return y if bias is None else y + bias


@lifted()
def one_hot(x: vj.Var, num_classes: int = -1) -> vj.Var:
    """Rows of the dtype of `x`, with a 1 at each index. An index of no class gives zeros."""
    if num_classes == -1:
        return nn.one_hot(x).astype(x.dtype)
    classes = vj.arange(positive("one_hot", "num_classes", num_classes), device=x.device)
    return (x[..., None] == classes).astype(x.dtype)
