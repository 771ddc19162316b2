"""Pooling to a given size. Of n windows, window i is from floor(i * length / n) up to
ceil((i + 1) * length / n)."""

from collections.abc import Sequence
from typing import Any, ClassVar

from varjit._array.creation import arange
from varjit._core import Var
from varjit.nn._module import Module
from varjit.nn._support import average, widened
from varjit.nn._windows import images, maxima, per_axis

OutputSize = int | Sequence[int | None]  # None keeps an axis as it is


def _counts(op: str, output_size: OutputSize, lengths: tuple[int, ...]) -> tuple[int, ...]:
    given: Any = output_size
    if isinstance(given, Sequence) and len(given) == len(lengths):
        given = tuple(length if n is None else n for n, length in zip(given, lengths, strict=True))
    return per_axis(op, "output_size", given, len(lengths))


def _covering_windows(x: Var, first: int, counts: Sequence[int], fill: float) -> Var:
    """Replaces the axes from `first` by `counts` of windows, whose elements get new last axes."""
    indexes, shape, beyond = [f"i{i}" for i in range(x.ndim)], list(x.shape), []
    for axis, count in enumerate(counts, first):
        length = x.shape[axis]
        indexes[axis] = f"i{axis} * {length} / {count} + i{len(shape)}"
        beyond.append(f"({indexes[axis]}) * {count} >= (i{axis} + 1) * {length}")
        shape[axis] = count
        shape.append(length // count + (2 if length % count else 0))
    return x.reindex(shape, indexes, overflow_value=fill, overflow_conditions=beyond)


def adaptive_means(x: Var, counts: tuple[int, ...]) -> Var:
    first = x.ndim - len(counts)
    pairs, y = list(zip(counts, x.shape[first:], strict=True)), widened(x)
    if all(length % count == 0 for count, length in pairs):
        sides = (side for count, length in pairs for side in (count, length // count))
        blocks = y.reshape((*x.shape[:first], *sides))
        return average(blocks, tuple(range(first + 1, blocks.ndim, 2))).astype(x.dtype)
    for axis, (count, length) in enumerate(pairs, first):
        places = arange(count, device=x.device)
        sizes = ((places + 1) * length + count - 1) // count - places * length // count
        sizes = sizes.reshape((count,) + (1,) * (x.ndim - 1 - axis))
        y = average(_covering_windows(y, axis, [count], 0.0), (-1,), sizes)
    return y.astype(x.dtype)


def _means(rank: int, x: Var, output_size: OutputSize) -> Var:
    op = f"adaptive_avg_pool{rank}d"
    x = images(op, x, rank)
    return adaptive_means(x, _counts(op, output_size, x.shape[-rank:]))


def _maxima(rank: int, x: Var, output_size: OutputSize, return_indices: bool) -> Any:
    op = f"adaptive_max_pool{rank}d"
    x = images(op, x, rank)
    counts = _counts(op, output_size, x.shape[-rank:])

    def cut(y: Var, fill: float) -> Var:
        return _covering_windows(y, y.ndim - rank, counts, fill)

    found = maxima(x, cut, tuple(range(-rank, 0)), not return_indices, is_padded=True)
    return found if return_indices else found[0]


def adaptive_avg_pool1d(x: Var, output_size: OutputSize) -> Var:
    """`adaptive_avg_pool2d` for x ([batch,] channels, length)."""
    return _means(1, x, output_size)


def adaptive_avg_pool2d(x: Var, output_size: OutputSize) -> Var:
    """Means of windows that cover the image. Of n, window i is from floor(i * length / n) up to
    ceil((i + 1) * length / n). A size of None keeps that axis."""
    return _means(2, x, output_size)


def adaptive_avg_pool3d(x: Var, output_size: OutputSize) -> Var:
    """`adaptive_avg_pool2d` for x ([batch,] channels, depth, height, width)."""
    return _means(3, x, output_size)


def adaptive_max_pool1d(x: Var, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for x ([batch,] channels, length)."""
    return _maxima(1, x, output_size, return_indices)


def adaptive_max_pool2d(x: Var, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`max_pool2d` over the windows of `adaptive_avg_pool2d`."""
    return _maxima(2, x, output_size, return_indices)


def adaptive_max_pool3d(x: Var, output_size: OutputSize, return_indices: bool = False) -> Any:
    """`adaptive_max_pool2d` for x ([batch,] channels, depth, height, width)."""
    return _maxima(3, x, output_size, return_indices)


class _AdaptiveAvgPool(Module):
    _rank: ClassVar[int]

    def __init__(self, output_size: OutputSize) -> None:
        _counts(type(self).__name__, output_size, (1,) * self._rank)
        self.output_size = output_size

    def forward(self, x: Var) -> Var:
        return _means(self._rank, x, self.output_size)


class _AdaptiveMaxPool(Module):
    _rank: ClassVar[int]

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        _counts(type(self).__name__, output_size, (1,) * self._rank)
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, x: Var) -> Any:
        return _maxima(self._rank, x, self.output_size, self.return_indices)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`adaptive_avg_pool1d`."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """`adaptive_avg_pool2d`."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`adaptive_avg_pool3d`."""

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`adaptive_max_pool1d`."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """`adaptive_max_pool2d`."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`adaptive_max_pool3d`."""

    _rank = 3
