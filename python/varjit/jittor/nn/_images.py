"""Pooling and resampling."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import varjit as vj
from varjit import nn
from varjit._text import check_choice
from varjit._types import Ints
from varjit.jittor._table import Row, as_index, lift, lifted
from varjit.jittor._types import sizes
from varjit.jittor._var import Var
from varjit.jittor.nn._bridge import as_it_is
from varjit.nn._pooling import pooled_maxima, pooling_slides
from varjit.nn._windows import Size, per_axis

avg_pool2d: Row = as_it_is(nn.avg_pool2d)
avg_pool3d: Row = as_it_is(nn.avg_pool3d)
adaptive_avg_pool2d: Row = as_it_is(nn.adaptive_avg_pool2d)
adaptive_avg_pool3d: Row = as_it_is(nn.adaptive_avg_pool3d)
unfold: Row = as_it_is(nn.unfold)
fold: Row = as_it_is(nn.fold)
pixel_shuffle: Row = as_it_is(nn.pixel_shuffle)
affine_grid: Row = lift(
    "affine_grid",
    lambda theta, size, align_corners=False: nn.affine_grid(theta, size, align_corners),
    nn.affine_grid.__doc__,
)
grid_sample: Row = lift(
    "grid_sample",
    lambda input, grid, mode="bilinear", padding_mode="zeros", align_corners=False: nn.grid_sample(
        input, grid, mode, padding_mode, align_corners
    ),
    nn.grid_sample.__doc__,
    "input grid",
)


def _adaptive_max_pool(f: Row) -> Row:
    def max_pool(x: vj.Var, output_size: Size, return_indices: bool = False) -> Any:
        found = f(x, output_size, return_indices)
        return (found[0], as_index(found[1])) if return_indices else found

    return lift(f.__name__, max_pool, f.__doc__)


adaptive_max_pool2d: Row = _adaptive_max_pool(nn.adaptive_max_pool2d)
adaptive_max_pool3d: Row = _adaptive_max_pool(nn.adaptive_max_pool3d)


def _max_pool(rank: int) -> Row:
    name = f"max_pool{rank}d"

    def max_pool(
        x: vj.Var,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size | None = None,
        return_indices: bool | None = None,
        ceil_mode: bool = False,
    ) -> Any:
        along = pooling_slides(name, kernel_size, stride, padding, dilation or 1, rank)
        is_exact = not x.dtype.is_float and x.dtype.itemsize < 8  # in float64
        values = x.astype(vj.float64) if is_exact else x
        found = pooled_maxima(values, along, ceil_mode, False, bool(return_indices))
        if return_indices:
            return found[0].astype(x.dtype), as_index(found[1])
        return found.astype(x.dtype)

    return lift(name, max_pool, f"varjit.nn.{name}; of equal maxima the first gets the gradient.")


def _pooled(greatest: Row, mean: Row) -> Row:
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
    ) -> Any:
        """The "maximum", "minimum" or "mean" of each window."""
        check_choice("pool", "op", op, ("maximum", "minimum", "mean"))
        window = (kernel_size, stride, padding)
        if op == "maximum":
            return greatest(x, *window, dilation, return_indices, ceil_mode)
        if op == "minimum":
            found = greatest(-x, *window, dilation, return_indices, ceil_mode)
            return (-found[0], found[1]) if return_indices else -found
        if dilation not in (None, 1) or return_indices:
            raise ValueError("pool: a mean takes neither dilation nor return_indices")
        return mean(x, *window, ceil_mode, count_include_pad)

    return pooled


max_pool2d: Row = _max_pool(2)
max_pool3d: Row = _max_pool(3)
pooled2d: Row = _pooled(max_pool2d, avg_pool2d)
pooled3d: Row = _pooled(max_pool3d, avg_pool3d)


def pool(x: Var, kernel_size: Size, op: str, padding: Size = 0, stride: Size | None = None) -> Any:
    """The "maximum", "minimum" or "mean" of each window."""
    return pooled2d(x, kernel_size, stride, padding, op=op)


def pool3d(
    x: Var, kernel_size: Size, op: str, padding: Size = 0, stride: Size | None = None
) -> Any:
    """`pool` for volumes."""
    return pooled3d(x, kernel_size, stride, padding, op=op)


@lifted("x id")
def max_unpool(
    x: vj.Var, id: vj.Var, rank: int, stride: Size, output_size: Ints | None = None
) -> vj.Var:
    """Unlike varjit.nn's, it adds up the elements that have the same index."""
    op, lead, counts = f"MaxUnpool{rank}d", x.shape[:-rank], x.shape[-rank:]
    if x.ndim <= rank or id.shape != x.shape:
        raise ValueError(f"{op}: needs x and indices of one shape, got {x.shape} and {id.shape}")
    if output_size is None:
        output_size = list(map(operator.mul, counts, per_axis(op, "stride", stride, rank)))
    sides = per_axis(op, "output_size", sizes(op, "output_size", output_size)[-rank:], rank)
    blank = vj.zeros((*lead, math.prod(sides)), x.dtype, device=x.device)
    places, values = (y.reshape((*lead, math.prod(counts))) for y in (id, x))
    return blank.scatter_add(places, values, -1).reshape((*lead, *sides))


@lifted()
def resize(
    img: vj.Var,
    size: Ints,
    mode: str = "nearest",
    align_corners: bool = False,
    tf_mode: bool = False,
) -> vj.Var:
    """varjit.nn.interpolate to `size`. With `tf_mode`, "bilinear" aligns only the first pixels."""
    given = sizes("resize", "size", size)
    counts = per_axis("resize", "size", given[0] if len(given) == 1 else given, img.ndim - 2)
    if mode == "nearest" and align_corners:
        for axis, count in enumerate(counts, 2):
            places = vj.arange(count, device=img.device) * (img.shape[axis] - 1)
            img = img.take(places // max(count - 1, 1), axis)
        return img
    if mode == "bilinear" and tf_mode and not align_corners:
        # With one more pixel at each far edge, that is the same as aligning the corners.
        wider = vj.pad(img, [(0, 0)] * 2 + [(0, 1)] * len(counts), "edge")
        return nn.interpolate(wider, [n + 1 for n in counts], None, mode, True)[..., :-1, :-1]
    return nn.interpolate(img, counts, None, mode, align_corners)


def interpolate(
    X: Var,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "bilinear",
    align_corners: bool = False,
    tf_mode: bool = False,
) -> Any:
    """`resize` to `size`, or else by `scale_factor` with the sides rounded down."""
    if scale_factor is not None:
        sides = X.shape[2:]
        scales = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(sides)
        if len(scales) != len(sides):
            raise ValueError(f"interpolate: needs 1 or {len(sides)} scales, got {scale_factor}")
        size = [int(n * scale) for n, scale in zip(sides, scales, strict=True)]
    if size is None:
        raise TypeError("interpolate: needs size or scale_factor, got neither")
    return resize(X, size, mode, align_corners, tf_mode)


def upsampled(
    x: Var, scale_factor: Any = None, mode: str = "nearest", align_corners: bool = False
) -> Any:
    """`interpolate` by `scale_factor`."""
    return interpolate(x, None, scale_factor, mode, align_corners)
