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
    given = {"weight": weight, "bias": bias, "mean": running_mean, "variance": running_var}
    for name, part in given.items():
        if part is not None and part.shape != x.shape[1:2]:
            raise ValueError(
                f"batch_norm: the {name} has shape {part.shape}, but axis 1 of x {x.shape} needs "
                f"{x.shape[1:2]}"
            )

    if not training:
        if running_mean is None or running_var is None:
            raise ValueError(
                "batch_norm: needs running_mean and running_var, unless it is training"
            )
        wide = widened(x)
        centred = wide * 0.5 - _spread(widened(running_mean) * 0.5, x)  # which cannot overflow
        scale = 2 * _core.rsqrt(running_var.astype(result_type(wide, running_var)) + eps)
        y = centred * _spread(scale if weight is None else scale * weight, x)
        return (y if bias is None else y + _spread(bias, x)).astype(x.dtype)

    count = x.size // max(x.shape[1], 1)
    if count < 2:
        raise ValueError(f"batch_norm: training needs 2 values a channel or more, got {x.shape}")
    weight, bias = (part if part is None else _spread(part, x) for part in (weight, bias))
    y, mean, variance = _core._batch_norm(x, weight, bias, eps)
    updates = [
        (state, _moved(widened(state), value, momentum))
        for state, value in ((running_mean, mean), (running_var, variance * (count / (count - 1))))
        if state is not None
    ]
    for state, value in updates:
        _running.update(state, value, y)
    return y


def _spread(values: Var, x: Var) -> Var:
    return values.reshape(x.shape[1:2] + (1,) * (x.ndim - 2))


def _moved(old: Var, new: Var, momentum: float | Var) -> Var:
    """A side with no weight is left out, since it may be infinite."""
    rate = zeros((), result_type(old, new), device=old.device) + momentum
    return _core.where(rate == 1, 0, old) * (1 - rate) + _core.where(rate == 0, 0, new) * rate


class BatchNorm(Module):
    """`batch_norm` of any rank from 2. Its running statistics stay at least float32.

    With a `momentum` of None they are the plain mean over batches. Without `track_running_stats`
    there are none, and the batch's own are used after `eval` too.
    """

    keeps_dtype = ("running_mean", "running_var")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        self.num_features = n = positive("BatchNorm", "num_features", num_features)
        if not eps >= 0 or not (momentum is None or 0 <= momentum <= 1):
            raise ValueError(
                f"BatchNorm: needs eps of 0 or more and momentum from 0 to 1, got {eps}, {momentum}"
            )
        self.eps, self.momentum = eps, momentum
        self.weight = ones(n, requires_grad=True) if affine else None
        self.bias = zeros(n, requires_grad=True) if affine else None
        self.running_mean = zeros(n, "float32") if track_running_stats else None
        self.running_var = ones(n, "float32") if track_running_stats else None
        self.num_batches_tracked = zeros((), "int64") if track_running_stats else None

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


BatchNorm1d = BatchNorm2d = BatchNorm
