"""Norms of each sample's channels, in groups or one by one."""

import math
from typing import ClassVar

from varjit import _core
from varjit._array.creation import ones, zeros
from varjit._core import Var
from varjit.nn._batch_norm import ChannelNorm, batch_norm, check_channels, spread, track
from varjit.nn._module import Module
from varjit.nn._support import floats, positive, widened
from varjit.nn._windows import images


def _check_groups(op: str, groups: int, channels: int) -> None:
    if channels % positive(op, "num_groups", groups):
        raise ValueError(f"{op}: num_groups must divide the {channels} channels, got {groups}")


def group_norm(
    x: Var, num_groups: int, weight: Var | None = None, bias: Var | None = None, eps: float = 1e-5
) -> Var:
    """Normalises each group of channels in each sample of x (batch, channels, ...)."""
    x = floats("group_norm", x)
    if x.ndim < 2:
        raise ValueError(f"group_norm: needs (batch, channels, ...), got {x.shape}")
    _check_groups("group_norm", num_groups, x.shape[1])
    check_channels("group_norm", x, weight=weight, bias=bias)
    rows = widened(x).reshape((len(x), num_groups, math.prod(x.shape[1:]) // num_groups))
    y = _core.layer_norm(rows, None, None, eps).reshape(x.shape)
    y = y if weight is None else y * spread(weight, x)
    return (y if bias is None else y + spread(bias, x)).astype(x.dtype)


def instance_norm(
    x: Var,
    running_mean: Var | None = None,
    running_var: Var | None = None,
    weight: Var | None = None,
    bias: Var | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Var:
    """Normalises each channel of each sample of x (batch, channels, ...).

    Running statistics move, in place, towards the mean of the samples' own. Without
    `use_input_stats` they are used instead.
    """
    x = floats("instance_norm", x)
    if x.ndim < 3 or (use_input_stats and math.prod(x.shape[2:]) < 2):
        raise ValueError(
            "instance_norm: needs (batch, channels, ...) with 2 values a channel or more, "
            f"got {x.shape}"
        )
    check_channels(
        "instance_norm", x, weight=weight, bias=bias, mean=running_mean, variance=running_var
    )
    if not use_input_stats:
        if running_mean is None or running_var is None:
            raise ValueError(
                "instance_norm: needs running_mean and running_var, or use_input_stats"
            )
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    y = group_norm(x, max(x.shape[1], 1), weight, bias, eps)
    if len(x) and not (running_mean is None and running_var is None):
        wide, axes = widened(x.detach()), tuple(range(2, x.ndim))
        track(running_mean, wide.mean(axes).mean(0), momentum, y)
        track(running_var, wide.var(axes, ddof=1).mean(0), momentum, y)
    return y


class GroupNorm(Module):
    """`group_norm`."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        self.num_channels = positive("GroupNorm", "num_channels", num_channels)
        _check_groups("GroupNorm", num_groups, num_channels)
        self.num_groups, self.eps = num_groups, eps
        self.weight = ones(num_channels, requires_grad=True) if affine else None
        self.bias = zeros(num_channels, requires_grad=True) if affine else None

    def forward(self, x: Var) -> Var:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class _InstanceNorm(ChannelNorm):
    _rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, x: Var) -> Var:
        x = images(type(self).__name__, x, self._rank)
        batch = x if x.ndim == self._rank + 2 else x[None]
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        uses_own = self.training or self.running_mean is None
        y = instance_norm(batch, *state, uses_own, self.momentum or 0.0, self.eps)
        return y if x is batch else y[0]


class InstanceNorm1d(_InstanceNorm):
    """`instance_norm` of x ([batch,] channels, length). Running statistics serve after `eval`."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d` for x ([batch,] channels, height, width)."""

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm1d` for x ([batch,] channels, depth, height, width)."""

    _rank = 3
