"""Convolution of images."""

import math

from varjit import _core
from varjit._array.dtypes import result_type
from varjit._core import Var
from varjit.nn._module import Module
from varjit.nn._support import affine, floats, initial, positive, widened
from varjit.nn._windows import Size, images, pair, slides, windows


def conv2d(
    x: Var,
    weight: Var,
    bias: Var | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Var:
    """Correlates x ([batch,] in, height, width) with weight (out, in / groups, rows, columns).

    `padding` is with zeros. "same" keeps the size, and puts an odd one out at the end.
    """
    x, weight = images("conv2d", x), floats("conv2d", weight)
    groups = positive("conv2d", "groups", groups)
    if weight.ndim != 4 or x.shape[-3] != weight.shape[1] * groups or len(weight) % groups:
        raise ValueError(
            f"conv2d: with {groups} group(s), needs x (..., groups * c, height, width) and weight "
            f"(groups * f, c, rows, columns), got {x.shape} and {weight.shape}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"conv2d: bias must have shape {weight.shape[:1]}, got {bias.shape}")
    along = slides("conv2d", weight.shape[2:], stride, padding, dilation)
    patches = windows("conv2d", x if x.ndim == 4 else x[None], along)
    is_depthwise = groups > 1 and weight.shape[1] == 1
    y = (_by_sums if is_depthwise else _by_matmul)(patches, weight, bias, groups)
    return (y if x.ndim == 4 else y[0]).astype(result_type(x, weight))


def _by_matmul(patches: Var, weight: Var, bias: Var | None, groups: int) -> Var:
    """The whole batch is one matrix for each group, so the weight's gradient is one product too."""
    places = (len(patches), *patches.shape[-2:])
    depth = math.prod(weight.shape[1:])
    columns = _core.permute_dims(patches, (1, 2, 3, 0, 4, 5)).reshape(
        (groups, depth, math.prod(places))
    )
    rows = (groups, len(weight) // groups)
    shift = None if bias is None else bias.reshape((*rows, 1))
    y = affine(weight.reshape((*rows, depth)), columns, shift)
    return y.reshape((len(weight), *places)).swapaxes(0, 1)


def _by_sums(patches: Var, weight: Var, bias: Var | None, groups: int) -> Var:
    """A filter that reads one channel has too little work to pay for storing the patches."""
    filters = weight.reshape((groups, len(weight) // groups, *weight.shape[2:], 1, 1))
    y = _core._terms(widened(patches)[:, :, None], widened(filters)).sum((3, 4))
    y = y.reshape((len(patches), len(weight), *patches.shape[-2:]))
    return y if bias is None else y + bias[:, None, None]


class Conv2d(Module):
    """`conv2d`, with its weight and bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self.in_channels = positive("Conv2d", "in_channels", in_channels)
        self.out_channels = positive("Conv2d", "out_channels", out_channels)
        self.groups = positive("Conv2d", "groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"Conv2d: {groups} groups must divide both {in_channels} in_channels and "
                f"{out_channels} out_channels"
            )
        slides("Conv2d", kernel_size, stride, padding, dilation)
        self.kernel_size = pair("Conv2d", "kernel_size", kernel_size)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        shape = (self.in_channels // self.groups, *self.kernel_size)
        self.weight = initial((self.out_channels, *shape), math.prod(shape))
        self.bias = initial((self.out_channels,), math.prod(shape)) if bias else None

    def forward(self, x: Var) -> Var:
        return conv2d(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )
