"""Batch normalisation."""

from varjit import _core, _running
from varjit._array.creation import ones, zeros
from varjit._array.dtypes import result_type
from varjit._core import Var
from varjit.nn._module import Module
from varjit.nn._support import floats, positive, widened


def batch_norm(
    x: Var,
    running_mean: Var | None,
    running_var: Var | None,
    weight: Var | None = None,
    bias: Var | None = None,
    training: bool = False,
    momentum: float | Var = 0.1,
    eps: float = 1e-5,
) -> Var:
    """Normalises each channel of x (batch, channels, ...) by the running statistics.

    With `training` it uses the batch's own instead, and moves the running ones, in place, by
    `momentum` of the way to the batch's mean and unbiased variance.
    """
    x = floats("batch_norm", x)
    if x.ndim < 2:
        raise ValueError(f"batch_norm: needs (batch, channels, ...), got {x.shape}")
    check_channels(
        "batch_norm", x, weight=weight, bias=bias, mean=running_mean, variance=running_var
    )

    if not training:
        if running_mean is None or running_var is None:
            raise ValueError(
                "batch_norm: needs running_mean and running_var, unless it is training"
            )
        wide = widened(x)
        centred = wide * 0.5 - spread(widened(running_mean) * 0.5, x)  # which cannot overflow
        scale = 2 * _core.rsqrt(running_var.astype(result_type(wide, running_var)) + eps)
        y = centred * spread(scale if weight is None else scale * weight, x)
        return (y if bias is None else y + spread(bias, x)).astype(x.dtype)

    count = x.size // max(x.shape[1], 1)
    if count < 2:
        raise ValueError(f"batch_norm: training needs 2 values a channel or more, got {x.shape}")
    weight, bias = (part if part is None else spread(part, x) for part in (weight, bias))
    y, mean, variance = _core._batch_norm(x, weight, bias, eps)
    track(running_mean, mean, momentum, y)
    track(running_var, variance * (count / (count - 1)), momentum, y)
    return y


def check_channels(op: str, x: Var, **parts: Var | None) -> None:
    for name, part in parts.items():
        if part is not None and part.shape != x.shape[1:2]:
            raise ValueError(
                f"{op}: the {name} has shape {part.shape}, but axis 1 of x {x.shape} needs "
                f"{x.shape[1:2]}"
            )


def track(state: Var | None, value: Var, momentum: float | Var, result: Var) -> None:
    """Moves a running statistic towards that of the pass which gave `result`."""
    if state is not None:
        _running.update(state, _moved(widened(state), value, momentum), result)


def spread(values: Var, x: Var) -> Var:
    """One value for each channel, in a shape that broadcasts with x."""
    return values.reshape(x.shape[1:2] + (1,) * (x.ndim - 2))


def _moved(old: Var, new: Var, momentum: float | Var) -> Var:
    """A side with no weight is left out, since it may be infinite."""
    rate = zeros((), result_type(old, new), device=old.device) + momentum
    return _core.where(rate == 1, 0, old) * (1 - rate) + _core.where(rate == 0, 0, new) * rate


class ChannelNorm(Module):
    """The parameters and running statistics of a norm with one of each for a channel."""

    keeps_dtype = ("running_mean", "running_var")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        op = type(self).__name__
        self.num_features = n = positive(op, "num_features", num_features)
        if not eps >= 0 or not (momentum is None or 0 <= momentum <= 1):
            raise ValueError(
                f"{op}: needs eps of 0 or more and momentum from 0 to 1, got {eps}, {momentum}"
            )
        self.eps, self.momentum = eps, momentum
        self.weight = ones(n, requires_grad=True) if affine else None
        self.bias = zeros(n, requires_grad=True) if affine else None
        self.running_mean = zeros(n, "float32") if track_running_stats else None
        self.running_var = ones(n, "float32") if track_running_stats else None
        self.num_batches_tracked = zeros((), "int64") if track_running_stats else None


class BatchNorm(ChannelNorm):
    """`batch_norm` of any rank from 2. Its running statistics stay at least float32.

    With a `momentum` of None they are the plain mean over batches. Without `track_running_stats`
    there are none, and the batch's own are used after `eval` too.
    """

    def forward(self, x: Var) -> Var:
        batches, training = self.num_batches_tracked, self.training
        momentum: float | Var = self.momentum or 0.0
        if self.momentum is None and batches is not None:
            momentum = 1 / (batches + 1).astype("float64")
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        y = batch_norm(x, *state, training or batches is None, momentum, self.eps)
        if training and batches is not None:
            _running.update(batches, batches + 1, y)
        return y


BatchNorm1d = BatchNorm2d = BatchNorm3d = BatchNorm
