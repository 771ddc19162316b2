"""Pooling by windows that slide along one to three axes, and the inverse of max pooling."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from varjit import _core
from varjit._array.creation import arange, zeros
from varjit._array.dtypes import isdtype
from varjit._core import Var
from varjit.nn._adaptive_pooling import AdaptiveAvgPool2d  # noqa: F401 (older pickles name it here)
from varjit.nn._module import Module
from varjit.nn._support import average, beside, widened
from varjit.nn._windows import Size, Slide, images, maxima, per_axis, slides, windows


def pooling_slides(
    op: str, size: Size, stride: Size | None, padding: Size, dilation: Size = 1, rank: int = 2
) -> list[Slide]:
    pads = per_axis(op, "padding", padding, rank, least=0)
    along = slides(op, size, size if stride is None else stride, pads, dilation, rank)
    if any(2 * s.before > s.size for s in along):
        raise ValueError(f"{op}: padding must be at most half of kernel_size {size}, got {padding}")
    return along


def pooled_maxima(
    x: Var, along: list[Slide], ceil_mode: bool, shares_ties: bool, return_indices: bool = False
) -> Any:
    """`max_pool2d`. Without `shares_ties`, a window's first maximum gets all its gradient."""
    rank = len(along)
    op = f"max_pool{rank}d"
    x = images(op, x, rank)
    fits = all(s.stays_inside(n, ceil_mode) for s, n in zip(along, x.shape[-rank:], strict=True))

    def cut(y: Var, fill: float) -> Var:
        return windows(op, y, along, fill, ceil_mode)

    inside = tuple(range(-2 * rank, -rank))
    found = maxima(x, cut, inside, shares_ties and not return_indices, is_padded=not fits)
    return found if return_indices else found[0]


def _pooled_means(x: Var, along: list[Slide], ceil_mode: bool, count_include_pad: bool) -> Var:
    rank = len(along)
    op, inside = f"avg_pool{rank}d", tuple(range(-2 * rank, -rank))
    x = images(op, x, rank)
    values = windows(op, widened(x), along, 0.0, ceil_mode)
    if count_include_pad and not ceil_mode:  # so every element of a window counts
        return average(values, inside).astype(x.dtype)

    def counted(axis: int) -> Var:
        s = along[axis]
        margin = s.before if count_include_pad else 0
        starts = arange(values.shape[axis], device=x.device) * s.stride - s.before
        ends = _core.minimum(starts + s.size, x.shape[axis] + margin)
        return ends - _core.maximum(starts, -margin)

    count = counted(-rank)
    for axis in range(1 - rank, 0):
        count = count[..., None] * counted(axis)
    return average(values, inside, count).astype(x.dtype)


def _unpooled(x: Var, indices: Var, along: list[Slide], output_size: Sequence[int] | None) -> Var:
    rank = len(along)
    op = f"max_unpool{rank}d"
    x = images(op, x, rank)
    indices, lead, counts = beside(indices, x), x.shape[:-rank], x.shape[-rank:]
    if not isdtype(indices.dtype, "integral"):
        raise TypeError(f"{op}: indices must be integers, got {indices.dtype}")
    if indices.shape != x.shape:
        raise ValueError(f"{op}: indices must have the shape of x {x.shape}, got {indices.shape}")
    if output_size is None:
        output_size = [s.length_for(n) for s, n in zip(along, counts, strict=True)]
    sizes = _core._integers(op, "output_size", output_size)
    sizes = per_axis(op, "output_size", sizes[-rank:] if len(sizes) == x.ndim else sizes, rank)
    blank = zeros((*lead, math.prod(sizes)), x.dtype, device=x.device)
    flat = (*lead, math.prod(counts))
    places = _core._checked_index(op, indices.reshape(flat), blank, -1)
    return _core.scatter(blank, places, x.reshape(flat), -1).reshape((*lead, *sizes))


def max_pool1d(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    *,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for x ([batch,] channels, length)."""
    along = pooling_slides("max_pool1d", kernel_size, stride, padding, dilation, 1)
    return pooled_maxima(x, along, ceil_mode, True, return_indices)


def max_pool2d(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    *,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The greatest of each window. Ties share the gradient.

    `stride` defaults to `kernel_size`. With `ceil_mode`, the last window may hang over the edge.
    `return_indices` also gives the flat index in its image of each window's first maximum, which
    then gets all the gradient.
    """
    along = pooling_slides("max_pool2d", kernel_size, stride, padding, dilation, 2)
    return pooled_maxima(x, along, ceil_mode, True, return_indices)


def max_pool3d(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    *,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for x ([batch,] channels, depth, height, width)."""
    along = pooling_slides("max_pool3d", kernel_size, stride, padding, dilation, 3)
    return pooled_maxima(x, along, ceil_mode, True, return_indices)


def avg_pool1d(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Var:
    """`avg_pool2d` for x ([batch,] channels, length)."""
    along = pooling_slides("avg_pool1d", kernel_size, stride, padding, rank=1)
    return _pooled_means(x, along, ceil_mode, count_include_pad)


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
    along = pooling_slides("avg_pool2d", kernel_size, stride, padding, rank=2)
    return _pooled_means(x, along, ceil_mode, count_include_pad)


def avg_pool3d(
    x: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Var:
    """`avg_pool2d` for x ([batch,] channels, depth, height, width)."""
    along = pooling_slides("avg_pool3d", kernel_size, stride, padding, rank=3)
    return _pooled_means(x, along, ceil_mode, count_include_pad)


def max_unpool1d(
    x: Var,
    indices: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    output_size: Sequence[int] | None = None,
) -> Var:
    """`max_unpool2d` for x ([batch,] channels, length)."""
    along = pooling_slides("max_unpool1d", kernel_size, stride, padding, rank=1)
    return _unpooled(x, indices, along, output_size)


def max_unpool2d(
    x: Var,
    indices: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    output_size: Sequence[int] | None = None,
) -> Var:
    """Zeros, with each of `x` at its index from `max_pool2d`.

    The result is the least image that pools to the shape of `x`, unless `output_size` is given.
    """
    along = pooling_slides("max_unpool2d", kernel_size, stride, padding, rank=2)
    return _unpooled(x, indices, along, output_size)


def max_unpool3d(
    x: Var,
    indices: Var,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    output_size: Sequence[int] | None = None,
) -> Var:
    """`max_unpool2d` for x ([batch,] channels, depth, height, width)."""
    along = pooling_slides("max_unpool3d", kernel_size, stride, padding, rank=3)
    return _unpooled(x, indices, along, output_size)


class _Pool(Module):
    _rank: ClassVar[int]
    dilation: Size = 1

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self._slides()

    def _slides(self) -> list[Slide]:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return pooling_slides(type(self).__name__, *window, self._rank)


class _MaxPool(_Pool):
    return_indices = False  # for an older pickle

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> None:
        self.dilation, self.ceil_mode, self.return_indices = dilation, ceil_mode, return_indices
        super().__init__(kernel_size, stride, padding)

    def forward(self, x: Var) -> Any:
        return pooled_maxima(x, self._slides(), self.ceil_mode, True, self.return_indices)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, x: Var) -> Var:
        return _pooled_means(x, self._slides(), self.ceil_mode, self.count_include_pad)


class _MaxUnpool(_Pool):
    def forward(self, x: Var, indices: Var, output_size: Sequence[int] | None = None) -> Var:
        return _unpooled(x, indices, self._slides(), output_size)


class MaxPool1d(_MaxPool):
    """`max_pool1d`."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """`max_pool2d`."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """`max_pool3d`."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """`avg_pool1d`."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """`avg_pool2d`."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """`avg_pool3d`."""

    _rank = 3


class MaxUnpool1d(_MaxUnpool):
    """`max_unpool1d`."""

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """`max_unpool2d`."""

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """`max_unpool3d`."""

    _rank = 3
