"""Images at other sizes, and at given points."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.creation import arange
from varjit._array.dtypes import result_type
from varjit._array.manipulation import moveaxis, pad, resized
from varjit._core import Var, where
from varjit._text import brief, check_choice
from varjit.nn._adaptive_pooling import adaptive_means
from varjit.nn._module import Module
from varjit.nn._support import floats, times, widened
from varjit.nn._windows import AXES, Size, per_axis

Scale = float | Sequence[float]

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # of the modes that blend
_MODES = ("nearest", "nearest-exact", *_RANKS, "area")


def _tap_weights(t: Var, is_cubic: bool) -> list[Var]:
    """Of the 2 or 4 pixels around a point that is `t` past one of the middle two."""
    u = 1 - t
    if not is_cubic:
        return [u, t]
    a = -0.75  # of Keys's kernel, as in PyTorch and OpenCV

    def inner(d: Var) -> Var:
        return ((a + 2) * d - (a + 3)) * d * d + 1

    return [a * t * u * u, inner(t), inner(u), a * u * t * t]


class _Positions(NamedTuple):
    """Pixel i of a result lies at (step * i + start) / unit in the input."""

    step: int
    start: int
    unit: int

    def pixels(self, x: Var, axis: int, count: int, shift: int = 0) -> Var:
        """The pixel of `x` at or before each position, or `shift` after that."""
        indexes = [f"i{i}" for i in range(x.ndim)]
        indexes[axis] = f"(i{axis} * {self.step} + {self.start + shift * self.unit}) / {self.unit}"
        return x.reindex(resized(x.shape, axis, count), indexes)

    def fractions(self, x: Var, axis: int, count: int) -> Var:
        """How far each is past that pixel."""
        is_small = self.step * count + abs(self.start) + self.unit < 2**31
        i = arange(count, dtype="int32" if is_small else "int64", device=x.device)
        rests = (i * self.step + self.start % self.unit) % self.unit
        return (rests.astype(x.dtype) / self.unit).reshape((count,) + (1,) * (x.ndim - 1 - axis))


def _resized_axis(x: Var, axis: int, count: int, ratio: Fraction, mode: str, aligns: bool) -> Var:
    """`ratio` is the width of a new pixel, in old ones."""
    if aligns:
        ratio = Fraction(x.shape[axis] - 1, count - 1) if count > 1 else Fraction(0)
    if ratio == 1 or (count == x.shape[axis] and mode.endswith("linear")):  # as in PyTorch
        return x
    p, q = ratio.numerator, ratio.denominator
    if mode == "nearest":
        return _Positions(p, 0, q).pixels(x, axis, count)
    if mode == "nearest-exact":
        return _Positions(2 * p, p, 2 * q).pixels(x, axis, count)
    at = _Positions(p, 0, q) if aligns else _Positions(2 * p, p - q, 2 * q)
    weights = _tap_weights(at.fractions(x, axis, count), mode == "bicubic")
    # With margins, no index is clamped or negative, so the gradient is a gather and needs no sort.
    margin = len(weights) // 2
    padded = pad(x, [(margin * (i == axis),) * 2 for i in range(x.ndim)], "edge")
    pixels = (at.pixels(padded, axis, count, tap) for tap in range(1, 1 + len(weights)))
    terms = (where(w == 0, 0, y) * w for w, y in zip(weights, pixels, strict=True))  # not 0 * inf
    return reduce(_core.add, terms)


def _scales(scale_factor: Scale, rank: int) -> list[float]:
    given: Any = scale_factor
    parts = list(given) if isinstance(given, Sequence) else [given] * rank
    if len(parts) != rank or not all(hasattr(s, "__float__") for s in parts):
        raise TypeError(f"interpolate: scale_factor must be a number or {rank}, got {brief(given)}")
    if not all(0 < s < math.inf for s in parts):
        raise ValueError(f"interpolate: scale_factor must be above 0 and finite, got {given}")
    return list(map(float, parts))


def interpolate(
    x: Var,
    size: Size | None = None,
    scale_factor: Scale | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Var:
    """Resizes the 1 to 3 last axes of x (batch, channels, ...) to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
    With `align_corners` the centres of the corner pixels stay in place, and otherwise the image's
    edges do. `recompute_scale_factor` takes the scale from the size that it was rounded down to.
    """
    op = "interpolate"
    check_choice(op, "mode", mode, _MODES)
    picks = mode.startswith("nearest")
    x = asarray(x) if picks else floats(op, x)
    lengths, rank = x.shape[2:], x.ndim - 2
    if rank not in AXES or rank != _RANKS.get(mode, rank) or 0 in lengths:
        axes = AXES[_RANKS[mode]] if mode in _RANKS else "1 to 3 more axes"
        raise ValueError(f"{op}: mode {mode!r} needs (batch, channels, {axes}), got {x.shape}")
    if align_corners and mode not in _RANKS:
        raise ValueError(f"{op}: align_corners needs a linear or cubic mode, got {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ValueError(
            f"{op}: needs one of size and scale_factor, got {brief(size)} and {brief(scale_factor)}"
        )
    scales = [] if scale_factor is None else _scales(scale_factor, rank)
    if size is None:
        size = [math.floor(n * s) for n, s in zip(lengths, scales, strict=True)]
    counts = per_axis(op, "size", size, rank)
    if mode == "area":
        return adaptive_means(x, counts)
    ratios = list(map(Fraction, lengths, counts))
    if scales and not recompute_scale_factor:
        # No ratio may take the last pixel past the edge, as its rounding could.
        wanted = (Fraction(1 / s).limit_denominator(2**24) for s in scales)
        ratios = [min(pair) for pair in zip(wanted, ratios, strict=True)]
    y = x if picks else widened(x)
    for axis, (count, ratio) in enumerate(zip(counts, ratios, strict=True), 2):
        y = _resized_axis(y, axis, count, ratio, mode, bool(align_corners))
    return y.astype(x.dtype)


class Upsample(Module):
    """`interpolate`."""

    def __init__(
        self,
        size: Size | None = None,
        scale_factor: Scale | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        check_choice("Upsample", "mode", mode, _MODES)
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, x: Var) -> Var:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(x, self.size, self.scale_factor, *options)


def _brought_inside(p: Var, length: int, padding_mode: str, aligns: bool) -> Var:
    """The position in the image that the padding at `p` repeats."""
    if padding_mode == "zeros":
        return p
    if padding_mode == "reflection" and length > 1:
        low, span = (0, length - 1) if aligns else (-0.5, length)
        phase = abs(p - low) % (2 * span)
        p = where(phase < span, phase, 2 * span - phase) + low
    return where(p <= 0, 0, where(p >= length - 1, length - 1, p))


def _grid_taps(
    coordinate: Var, length: int, mode: str, padding_mode: str, aligns: bool
) -> tuple[list[Var], list[Var]]:
    """Along one axis: the pixels that each point reads, as floats, and their weights."""
    p = (coordinate + 1) * ((length - 1) / 2) if aligns else ((coordinate + 1) * length - 1) / 2
    if padding_mode != "reflection":
        p = _core.clip(p, -4, length + 4)  # beyond this, all the taps are in the padding
    if mode != "bicubic":
        p = _brought_inside(p, length, padding_mode, aligns)
    if mode == "nearest":
        return [_core.rint(p.detach())], [p * 0 + 1]  # so that the grid's gradient is zero
    before = _core.floor(p.detach())
    weights = _tap_weights(p - before, mode == "bicubic")
    if mode != "bicubic":
        return [before, before + 1], weights
    return [
        _brought_inside(before + i, length, padding_mode, aligns) for i in (-1, 0, 1, 2)
    ], weights


def grid_sample(
    x: Var,
    grid: Var,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Var:
    """Reads x (batch, channels, height, width) at the points of grid (batch, rows, columns, 2).

    A point is (across, down), each from -1 to 1 between the image's edges, or with `align_corners`
    between the centres of its corner pixels. Volumes take a grid of one more axis, with 3
    coordinates. `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` is "zeros",
    "border" or "reflection".
    """
    op = "grid_sample"
    check_choice(op, "mode", mode, ("bilinear", "nearest", "bicubic"))
    check_choice(op, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    x = floats(op, x)
    grid, rank = floats(op, _core._operand(op, grid, x)), x.ndim - 2
    if (
        rank not in (2, 3)
        or 0 in x.shape[2:]
        or (grid.ndim, *grid.shape[:1], *grid.shape[-1:]) != (x.ndim, len(x), rank)
    ):
        raise ValueError(
            f"{op}: needs x (batch, channels, height, width) and grid (batch, rows, columns, 2), "
            f"or volumes and 3 coordinates, got {x.shape} and {grid.shape}"
        )
    grid = grid.astype(result_type(widened(x), grid))
    indices, weights, reads = [], [], []
    for axis, length in enumerate(x.shape[2:]):
        taps = _grid_taps(grid[..., -1 - axis], length, mode, padding_mode, bool(align_corners))
        # Each axis's taps get an axis of their own, so that one gather reads all of them.
        shape = (*grid.shape[:-1], *resized((1,) * rank, axis, len(taps[0])))
        pixels, weight = (_core.stack(parts, -1).reshape(shape) for parts in taps)
        index = pixels.astype("int32" if length < 2**30 else "int64")
        indices.append(_core.clip(index, 0, length - 1))
        weights.append(weight)
        reads.append((index >= 0) & (index < length))
    samples = arange(len(x), device=x.device).reshape((len(x),) + (1,) * (2 * rank))
    values = widened(x)[(samples, slice(None), *indices)]  # with the channels last
    share, is_read = reduce(_core.multiply, weights), reduce(_core.logical_and, reads)
    terms = times(share[..., None], where(is_read[..., None], values, 0))
    return moveaxis(terms.sum(tuple(range(-1 - rank, -1))), -1, 1).astype(x.dtype)


def affine_grid(theta: Var, size: Sequence[int], align_corners: bool | None = None) -> Var:
    """The grid for `grid_sample` that takes each point (across, down, 1) to theta @ that.

    `theta` is (batch, 2, 3) for a result of `size` (batch, channels, height, width), and
    (batch, 3, 4) for volumes.
    """
    op = "affine_grid"
    theta, sizes = floats(op, theta), _core._integers(op, "size", size)
    rank = len(sizes) - 2
    if rank not in (2, 3) or theta.shape != (sizes[0], rank, rank + 1) or min(sizes[2:]) < 1:
        raise ValueError(
            f"{op}: needs theta (batch, 2, 3) and size (batch, channels, height, width), or "
            f"(batch, 3, 4) and a depth too, got {theta.shape} and {sizes}"
        )
    columns = widened(theta).reshape((len(theta), *(1,) * rank, rank, rank + 1))
    grid = columns[..., rank]
    for axis, length in enumerate(sizes[2:]):
        steps = (arange(length, device=theta.device) * 2 - (length - 1)).astype(columns.dtype)
        line = steps / (max(length - 1, 1) if align_corners else length)
        grid = grid + line.reshape((length,) + (1,) * (rank - axis)) * columns[..., rank - 1 - axis]
    return grid.astype(theta.dtype)
