"""The windows that convolution and pooling slide over an image."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

from varjit import _core
from varjit._core import Var
from varjit._text import brief
from varjit.nn._support import floats, widened

Size = int | Sequence[int]  # for all of an image's axes, or for each

AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}  # by their number
MAX_SIZE = 2**31 - 1  # of a window, stride, padding or dilation


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: int  # padding
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def stops(self, length: int, ceil_mode: bool) -> int:
        room = self.before + length + self.after - self.span
        if not ceil_mode:
            return room // self.stride + 1
        count = -(-room // self.stride) + 1
        return count - ((count - 1) * self.stride >= self.before + length)  # not all padding

    def length_for(self, stops: int) -> int:
        """The least that has so many stops."""
        return (stops - 1) * self.stride + self.span - self.before - self.after

    def stays_inside(self, length: int, ceil_mode: bool) -> bool:
        """Whether no window reaches into the padding or hangs over the edge."""
        last = (self.stops(length, ceil_mode) - 1) * self.stride
        return self.before == 0 and last + self.span <= length


def per_axis(op: str, name: str, value: Size, rank: int = 2, least: int = 1) -> tuple[int, ...]:
    if type(value) is int and least <= value <= MAX_SIZE:
        return (value,) * rank
    if (
        type(value) is tuple
        and len(value) == rank
        and set(map(type, value)) == {int}
        and least <= min(value) <= max(value) <= MAX_SIZE
    ):
        return value
    parts: list[Any] = [value] * rank
    if isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0:
        parts = list(cast(Sequence[int], value))
    if len(parts) != rank or not all(hasattr(part, "__index__") for part in parts):
        expected = ("an int", "an int or two", "an int or three")[rank - 1]
        raise TypeError(f"{op}: {name} must be {expected}, got {brief(value)}")
    if min(parts) < least:
        raise ValueError(f"{op}: {name} must be at least {least}, got {value}")
    if max(parts) > MAX_SIZE:
        raise ValueError(f"{op}: {name} must be below 2**31, got {brief(value)}")
    return tuple(map(int, parts))


def slides(
    op: str, size: Size, stride: Size, padding: Size | str, dilation: Size, rank: int = 2
) -> list[Slide]:
    if type(stride) is type(padding) is type(dilation) is int:  # the usual case, which is quicker
        sizes = per_axis(op, "kernel_size", size, rank)
        return list(_usual_slides(op, sizes, stride, padding, dilation, rank))
    return _slides(op, size, stride, padding, dilation, rank)


def _slides(
    op: str, size: Size, stride: Size, padding: Size | str, dilation: Size, rank: int
) -> list[Slide]:
    sizes, strides = per_axis(op, "kernel_size", size, rank), per_axis(op, "stride", stride, rank)
    dilations = per_axis(op, "dilation", dilation, rank)
    if not isinstance(padding, str):
        before = after = per_axis(op, "padding", padding, rank, 0)
    elif padding == "valid":
        before = after = (0,) * rank
    elif padding != "same":
        raise ValueError(f'{op}: padding must be ints, "same" or "valid", got {brief(padding)}')
    elif max(strides) > 1:
        raise ValueError(f'{op}: padding "same" needs a stride of 1, got {stride}')
    else:
        reaches = [(n - 1) * step for n, step in zip(sizes, dilations, strict=True)]
        before, after = tuple(n // 2 for n in reaches), tuple((n + 1) // 2 for n in reaches)
    return list(map(Slide, sizes, strides, dilations, before, after))


_usual_slides = lru_cache(1024)(_slides)


def images(op: str, x: Var, rank: int = 2) -> Var:
    x = floats(op, x)
    if x.ndim - rank not in (1, 2) or 0 in x.shape[-rank:]:
        raise ValueError(f"{op}: needs ([batch,] channels, {AXES[rank]}), got {x.shape}")
    return x


def stops(
    op: str, shape: tuple[int, ...], along: Sequence[Slide], ceil_mode: bool = False
) -> list[int]:
    """How many windows there are along each of the last axes."""
    lengths = shape[-len(along) :]
    counts = [s.stops(length, ceil_mode) for s, length in zip(along, lengths, strict=True)]
    if min(counts) < 1:
        raise ValueError(
            f"{op}: a window spans {' × '.join(str(s.span) for s in along)}, which is more than "
            f"the images of {shape} with their padding"
        )
    return counts


def _indexes(rank: int, along: Sequence[Slide]) -> tuple[str, ...]:
    """Of an array of `rank` axes, for each element of its `windows`."""
    n = rank - len(along)
    moved = [
        f"i{i} * {s.dilation} + i{i + len(along)} * {s.stride} - {s.before}"
        for i, s in enumerate(along, n)
    ]
    return (*(f"i{i}" for i in range(n)), *moved)


@lru_cache(1024)
def _reindexing(
    op: str, shape: tuple[int, ...], ceil_mode: bool, *along: Slide
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The shape and the indexes of `windows`."""
    counts = stops(op, shape, along, ceil_mode)
    return (*shape[: -len(along)], *(s.size for s in along), *counts), _indexes(len(shape), along)


def windows(op: str, x: Var, along: list[Slide], fill: float = 0.0, ceil_mode: bool = False) -> Var:
    """(..., height, width) as (..., a window's rows, its columns, windows down, windows across).

    Likewise for any other number of axes.
    """
    shape, indexes = _reindexing(op, x.shape, bool(ceil_mode), *along)
    return x.reindex(shape, indexes, overflow_value=fill)


def fold(patches: Var, along: list[Slide], shape: tuple[int, ...]) -> Var:
    """The transpose of `windows`: it adds them up where they overlap."""
    return patches.reindex_reduce("add", shape, _indexes(len(shape), along))


def maxima(
    x: Var,
    cut: Callable[[Var, float], Var],
    inside: tuple[int, ...],
    shares_ties: bool,
    is_padded: bool,
) -> tuple[Var, Any]:
    """The greatest of each window. Without `shares_ties` the first gets all the gradient, and its
    flat index in the image comes too.

    `cut(images, fill)` gives the windows, with the elements of each along the axes `inside`.
    """
    values, first = cut(x, -math.inf), None
    peaks = values.detach().max(inside, keepdims=True)
    wins = (values == peaks) | _core.isnan(values)
    if is_padded or not shares_ties:
        # Each element's place in the image. The padding's is past the end, so it never wins a tie.
        lengths = x.shape[-len(inside) :]
        area = math.prod(lengths)
        image = _core._arange(0, area, 1, _core.int32 if area < 2**31 else _core.int64, x.device)
        places = cut(image.reshape(lengths), area)
        wins = wins & (places < area)
        if not shares_ties:
            least = _core.where(wins, places, area).min(inside, keepdims=True)
            wins, first = wins & (places == least), least.squeeze(inside).astype(_core.int64)
    chosen = _core.where(wins, widened(values), 0).sum(inside)
    if shares_ties:
        chosen = chosen / _core.maximum(wins.astype(chosen.dtype).sum(inside), 1)
    return _core._with_gradient_of(peaks.squeeze(inside), chosen), first
