"""Convolution along one to three axes, and its transpose."""

import math
from typing import ClassVar

from varjit._array.dtypes import result_type
from varjit._core import Var
from varjit.nn import _correlate
from varjit.nn._module import Module
from varjit.nn._support import floats, initial, positive
from varjit.nn._windows import AXES, Size, Slide, images, per_axis, slides


def _check_bias(op: str, bias: Var | None, channels: int) -> None:
    if bias is not None and not hasattr(bias, "shape"):
        raise TypeError(f"{op}: bias must be an array or None, got {type(bias).__name__}")
    if bias is not None and bias.shape != (channels,):
        raise ValueError(f"{op}: bias must have shape {(channels,)}, got {bias.shape}")


def _convolve(
    rank: int,
    x: Var,
    weight: Var,
    bias: Var | None,
    stride: Size,
    padding: Size | str,
    dilation: Size,
    groups: int,
) -> Var:
    op = f"conv{rank}d"
    x, weight = images(op, x, rank), floats(op, weight)
    groups = positive(op, "groups", groups)
    batch = x if x.ndim == rank + 2 else x[None]
    if (
        weight.ndim != rank + 2
        or batch.shape[1] != weight.shape[1] * groups
        or len(weight) % groups
    ):
        raise ValueError(
            f"{op}: with {groups} group(s), needs x (..., groups * c, {AXES[rank]}) and weight "
            f"(groups * f, c, {AXES[rank]}), got {x.shape} and {weight.shape}"
        )
    _check_bias(op, bias, len(weight))
    along = slides(op, weight.shape[2:], stride, padding, dilation, rank)
    y = _correlate.forward(op, batch, weight, bias, along, groups)
    return (y if x is batch else y[0]).astype(result_type(x, weight))


def conv1d(
    x: Var,
    weight: Var,
    bias: Var | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Var:
    """`conv2d` for x ([batch,] in, length) and weight (out, in / groups, taps)."""
    return _convolve(1, x, weight, bias, stride, padding, dilation, groups)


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
    return _convolve(2, x, weight, bias, stride, padding, dilation, groups)


def conv3d(
    x: Var,
    weight: Var,
    bias: Var | None = None,
    stride: Size = 1,
    padding: Size | str = 0,
    dilation: Size = 1,
    groups: int = 1,
) -> Var:
    """`conv2d` for x ([batch,] in, depth, height, width) and a weight with one more axis."""
    return _convolve(3, x, weight, bias, stride, padding, dilation, groups)


def _transposed_slides(
    op: str, rank: int, size: Size, stride: Size, padding: Size, extra: Size, dilation: Size
) -> list[Slide]:
    """Those of the convolution that is transposed. `extra` is the output's padding."""
    along = slides(op, size, stride, per_axis(op, "padding", padding, rank, 0), dilation, rank)
    pairs = list(zip(along, per_axis(op, "output_padding", extra, rank, 0), strict=True))
    if any(more >= max(s.stride, s.dilation) for s, more in pairs):
        raise ValueError(
            f"{op}: output_padding must be less than the stride {stride} or the dilation "
            f"{dilation}, got {extra}"
        )
    return [s._replace(after=s.after - more) for s, more in pairs]


def _transpose(
    rank: int,
    x: Var,
    weight: Var,
    bias: Var | None,
    stride: Size,
    padding: Size,
    output_padding: Size,
    groups: int,
    dilation: Size,
) -> Var:
    op = f"conv_transpose{rank}d"
    x, weight = images(op, x, rank), floats(op, weight)
    groups = positive(op, "groups", groups)
    batch = x if x.ndim == rank + 2 else x[None]
    if weight.ndim != rank + 2 or batch.shape[1] != len(weight) or len(weight) % groups:
        raise ValueError(
            f"{op}: with {groups} group(s), needs x (..., groups * c, {AXES[rank]}) and weight "
            f"(groups * c, f, {AXES[rank]}), got {x.shape} and {weight.shape}"
        )
    _check_bias(op, bias, groups * weight.shape[1])
    along = _transposed_slides(
        op, rank, weight.shape[2:], stride, padding, output_padding, dilation
    )
    sizes = tuple(s.length_for(n) for s, n in zip(along, x.shape[-rank:], strict=True))
    if min(sizes) < 1:
        raise ValueError(f"{op}: padding {padding} leaves nothing of the result for x {x.shape}")
    y = _correlate.transposed(op, batch, weight, bias, along, groups, sizes)
    return (y if x is batch else y[0]).astype(result_type(x, weight))


def conv_transpose1d(
    x: Var,
    weight: Var,
    bias: Var | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Var:
    """`conv_transpose2d` for x ([batch,] in, length) and weight (in, out / groups, taps)."""
    return _transpose(1, x, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    x: Var,
    weight: Var,
    bias: Var | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Var:
    """The gradient of `conv2d` for its input, with x as the seed. A stride makes x larger.

    The weight is (in, out / groups, rows, columns). `padding` is taken off both ends of the result,
    and `output_padding` is added to the far one.
    """
    return _transpose(2, x, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    x: Var,
    weight: Var,
    bias: Var | None = None,
    stride: Size = 1,
    padding: Size = 0,
    output_padding: Size = 0,
    groups: int = 1,
    dilation: Size = 1,
) -> Var:
    """`conv_transpose2d` for x ([batch,] in, depth, height, width)."""
    return _transpose(3, x, weight, bias, stride, padding, output_padding, groups, dilation)


class _Filters(Module):
    """What both kinds of layer hold."""

    _rank: ClassVar[int]

    def _set_sizes(self, in_channels: int, out_channels: int, groups: int, size: Size) -> None:
        op = type(self).__name__
        self.in_channels = positive(op, "in_channels", in_channels)
        self.out_channels = positive(op, "out_channels", out_channels)
        self.groups = positive(op, "groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{op}: {groups} groups must divide both {in_channels} in_channels and "
                f"{out_channels} out_channels"
            )
        self.kernel_size = per_axis(op, "kernel_size", size, self._rank)

    def _set_parameters(self, filters: int, channels: int, bias: bool) -> None:
        shape = (channels // self.groups, *self.kernel_size)
        self.weight = initial((filters, *shape), math.prod(shape))
        self.bias = initial((self.out_channels,), math.prod(shape)) if bias else None


class _Conv(_Filters):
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
        self._set_sizes(in_channels, out_channels, groups, kernel_size)
        slides(type(self).__name__, kernel_size, stride, padding, dilation, self._rank)
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self._set_parameters(self.out_channels, self.in_channels, bias)

    def forward(self, x: Var) -> Var:
        options = self.stride, self.padding, self.dilation, self.groups
        return _convolve(self._rank, x, self.weight, self.bias, *options)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
    ) -> None:
        self._set_sizes(in_channels, out_channels, groups, kernel_size)
        options = stride, padding, output_padding, dilation
        _transposed_slides(type(self).__name__, self._rank, kernel_size, *options)
        self.stride, self.padding, self.output_padding, self.dilation = options
        self._set_parameters(self.in_channels, self.out_channels, bias)

    def forward(self, x: Var) -> Var:
        options = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return _transpose(self._rank, x, self.weight, self.bias, *options)


class Conv1d(_Conv):
    """`conv1d`, with its weight and bias."""

    _rank = 1


class Conv2d(_Conv):
    """`conv2d`, with its weight and bias."""

    _rank = 2


class Conv3d(_Conv):
    """`conv3d`, with its weight and bias."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose):
    """`conv_transpose1d`, with its weight and bias."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose2d`, with its weight and bias."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`conv_transpose3d`, with its weight and bias."""

    _rank = 3
