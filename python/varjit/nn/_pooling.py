"""Pooling of images ([batch,] channels, height, width)."""

import math

from varjit import _core
from varjit._array.creation import arange
from varjit._core import Var
from varjit.nn._module import Module
from varjit.nn._support import average, widened
from varjit.nn._windows import Size, Slide, images, per_axis, slides, windows


def pooling_slides(
    op: str, size: Size, stride: Size | None, padding: Size, dilation: Size = 1
) -> list[Slide]:
    pads = per_axis(op, "padding", padding, least=0)
    along = slides(op, size, size if stride is None else stride, pads, dilation)
    if any(2 * s.before > s.size for s in along):
        raise ValueError(f"{op}: padding must be at most half of kernel_size {size}, got {padding}")
    return along


def max_pool2d(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    *,
    ceil_mode: bool = False,
) -> Var:
    """The greatest of each window. Ties share the gradient.

    `stride` defaults to `kernel_size`. With `ceil_mode`, the last window may hang over the edge.
    """
    along = pooling_slides("max_pool2d", kernel_size, stride, padding, dilation)
    return pooled_maxima(x, along, ceil_mode, shares_ties=True)


def pooled_maxima(x: Var, along: list[Slide], ceil_mode: bool, shares_ties: bool) -> Var:
    """`max_pool2d`. Without `shares_ties`, a window's first maximum gets all its gradient."""
    op, inside = "max_pool2d", (-4, -3)
    x = images(op, x)
    values = windows(op, x, along, -math.inf, ceil_mode)
    peaks = values.detach().max(inside, keepdims=True)
    wins = (values == peaks) | _core.isnan(values)
    (down, across), (height, width) = along, x.shape[-2:]
    if not (
        shares_ties
        and down.stays_inside(height, ceil_mode)
        and across.stays_inside(width, ceil_mode)
    ):
        # Each element's place in the image. The padding's is past the end, so it never wins a tie.
        area = height * width
        image = _core._arange(0, area, 1, _core.int32 if area < 2**31 else _core.int64, x.device)
        places = windows(op, image.reshape((height, width)), along, area, ceil_mode)
        wins = wins & (places < area)
        if not shares_ties:
            wins = wins & (places == _core.where(wins, places, area).min(inside, keepdims=True))
    chosen = _core.where(wins, widened(values), 0).sum(inside)
    if shares_ties:
        chosen = chosen / _core.maximum(wins.astype(chosen.dtype).sum(inside), 1)
    return _core._with_gradient_of(peaks.squeeze(inside), chosen)


def avg_pool2d(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Var:
    """The mean of each window. Padding counts as zeros, or without `count_include_pad` not at all.

    `stride` defaults to `kernel_size`. With `ceil_mode`, the last window may hang over the edge.
    """
    x = images("avg_pool2d", x)
    along = pooling_slides("avg_pool2d", kernel_size, stride, padding)
    values = windows("avg_pool2d", widened(x), along, 0.0, ceil_mode)
    if count_include_pad and not ceil_mode:  # so every element of a window counts
        return average(values, (-4, -3)).astype(x.dtype)

    def counted(axis: int) -> Var:
        s = along[axis]
        margin = s.before if count_include_pad else 0
        starts = arange(values.shape[axis], device=x.device) * s.stride - s.before
        ends = _core.minimum(starts + s.size, x.shape[axis] + margin)
        return ends - _core.maximum(starts, -margin)

    return average(values, (-4, -3), counted(-2)[:, None] * counted(-1)).astype(x.dtype)


def adaptive_avg_pool2d(x: Var, output_size: Size) -> Var:
    """Means of windows that cover the image. Of n, window i is from floor(i * length / n) up to
    ceil((i + 1) * length / n)."""
    x = images("adaptive_avg_pool2d", x)
    rows, columns = per_axis("adaptive_avg_pool2d", "output_size", output_size)
    *lead, height, width = x.shape
    if height % rows == 0 and width % columns == 0:
        blocks = widened(x).reshape((*lead, rows, height // rows, columns, width // columns))
        return average(blocks, (-3, -1)).astype(x.dtype)
    return _spread_means(_spread_means(widened(x), x.ndim - 2, rows), x.ndim - 1, columns).astype(
        x.dtype
    )


def _spread_means(x: Var, axis: int, count: int) -> Var:
    length, places = x.shape[axis], arange(count, device=x.device)
    sizes = ((places + 1) * length + count - 1) // count - places * length // count
    indexes = [f"i{i}" for i in range(x.ndim)]
    indexes[axis] = f"i{axis} * {length} / {count} + i{x.ndim}"
    beyond = f"({indexes[axis]}) * {count} >= (i{axis} + 1) * {length}"
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :], length // count + 2)
    values = x.reindex(shape, indexes, overflow_conditions=[beyond])
    return average(values, (-1,), sizes.reshape((count,) + (1,) * (x.ndim - 1 - axis)))


class MaxPool2d(Module):
    """`max_pool2d`."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        pooling_slides("MaxPool2d", kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, x: Var) -> Var:
        return max_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.dilation, ceil_mode=self.ceil_mode
        )


class AvgPool2d(Module):
    """`avg_pool2d`."""

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        pooling_slides("AvgPool2d", kernel_size, stride, padding)
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, x: Var) -> Var:
        return avg_pool2d(
            x, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad
        )


class AdaptiveAvgPool2d(Module):
    """`adaptive_avg_pool2d`."""

    def __init__(self, output_size: Size) -> None:
        self.output_size = per_axis("AdaptiveAvgPool2d", "output_size", output_size)

    def forward(self, x: Var) -> Var:
        return adaptive_avg_pool2d(x, self.output_size)
