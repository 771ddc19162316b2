"""Moves between an image's pixels and its channels: patches, and pixel shuffles."""

import math

from varjit._array.conversion import asarray
from varjit._array.manipulation import moveaxis
from varjit._core import Var
from varjit.nn import _windows
from varjit.nn._module import Module
from varjit.nn._support import floats, positive
from varjit.nn._windows import Size, Slide, images, per_axis, slides, stops, windows


def _patch_slides(op: str, size: Size, dilation: Size, padding: Size, stride: Size) -> list[Slide]:
    return slides(op, size, stride, per_axis(op, "padding", padding, least=0), dilation)


def unfold(
    x: Var, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
) -> Var:
    """The windows of x ([batch,] channels, height, width): ([batch,] channels * taps, windows)."""
    along = _patch_slides("unfold", kernel_size, dilation, padding, stride)
    patches = windows("unfold", images("unfold", x), along)
    shape = patches.shape
    return patches.reshape((*shape[:-5], math.prod(shape[-5:-2]), math.prod(shape[-2:])))


def fold(
    x: Var,
    output_size: Size,
    kernel_size: Size,
    dilation: Size = 1,
    padding: Size = 0,
    stride: Size = 1,
) -> Var:
    """The transpose of `unfold`: it adds up windows into images of `output_size`."""
    x, size = floats("fold", x), per_axis("fold", "output_size", output_size)
    along = _patch_slides("fold", kernel_size, dilation, padding, stride)
    window, counts = [s.size for s in along], stops("fold", size, along)
    taps = math.prod(window)
    if x.ndim not in (2, 3) or x.shape[-2] % taps or x.shape[-1] != math.prod(counts):
        raise ValueError(
            f"fold: needs ([batch,] channels * {taps}, {math.prod(counts)}) for these windows, "
            f"got {x.shape}"
        )
    lead = (*x.shape[:-2], x.shape[-2] // taps)
    return _windows.fold(x.reshape((*lead, *window, *counts)), along, (*lead, *size))


def pixel_shuffle(x: Var, upscale_factor: int) -> Var:
    """(..., channels * r², height, width) as (..., channels, height * r, width * r)."""
    x, r = asarray(x), positive("pixel_shuffle", "upscale_factor", upscale_factor)
    if x.ndim < 3 or x.shape[-3] % (r * r):
        raise ValueError(
            f"pixel_shuffle: needs (..., channels * {r * r}, height, width), got {x.shape}"
        )
    *lead, depth, height, width = x.shape
    lead.append(depth // (r * r))
    blocks = moveaxis(x.reshape((*lead, r, r, height, width)), (-4, -3), (-3, -1))
    return blocks.reshape((*lead, height * r, width * r))


def pixel_unshuffle(x: Var, downscale_factor: int) -> Var:
    """The inverse of `pixel_shuffle`."""
    x, r = asarray(x), positive("pixel_unshuffle", "downscale_factor", downscale_factor)
    if x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(
            f"pixel_unshuffle: needs (..., channels, height * {r}, width * {r}), got {x.shape}"
        )
    *lead, channels, height, width = x.shape
    blocks = x.reshape((*lead, channels, height // r, r, width // r, r))
    moved = moveaxis(blocks, (-3, -1), (-4, -3))
    return moved.reshape((*lead, channels * r * r, height // r, width // r))


class Unfold(Module):
    """`unfold`."""

    def __init__(
        self, kernel_size: Size, dilation: Size = 1, padding: Size = 0, stride: Size = 1
    ) -> None:
        _patch_slides("Unfold", kernel_size, dilation, padding, stride)
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, x: Var) -> Var:
        return unfold(x, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """`fold`."""

    def __init__(
        self,
        output_size: Size,
        kernel_size: Size,
        dilation: Size = 1,
        padding: Size = 0,
        stride: Size = 1,
    ) -> None:
        _patch_slides("Fold", kernel_size, dilation, padding, stride)
        self.output_size = per_axis("Fold", "output_size", output_size)
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, x: Var) -> Var:
        return fold(x, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


class PixelShuffle(Module):
    """`pixel_shuffle`."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = positive("PixelShuffle", "upscale_factor", upscale_factor)

    def forward(self, x: Var) -> Var:
        return pixel_shuffle(x, self.upscale_factor)


class PixelUnshuffle(Module):
    """`pixel_unshuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = positive("PixelUnshuffle", "downscale_factor", downscale_factor)

    def forward(self, x: Var) -> Var:
        return pixel_unshuffle(x, self.downscale_factor)
