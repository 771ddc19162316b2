"""The windows that convolution and pooling slide over an image."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from varjit._core import Var
from varjit._text import brief
from varjit.nn._support import floats

Size = int | Sequence[int]  # for both axes, or for height and width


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

    def stays_inside(self, length: int, ceil_mode: bool) -> bool:
        """Whether no window reaches into the padding or hangs over the edge."""
        last = (self.stops(length, ceil_mode) - 1) * self.stride
        return self.before == 0 and last + self.span <= length


def pair(op: str, name: str, value: Size, least: int = 1) -> tuple[int, int]:
    if type(value) is int and value >= least:
        return value, value
    parts = list(value) if isinstance(value, Sequence) else [value, value]
    if len(parts) != 2 or not all(hasattr(part, "__index__") for part in parts):
        raise TypeError(f"{op}: {name} must be an int or two, got {brief(value)}")
    if min(parts) < least:
        raise ValueError(f"{op}: {name} must be at least {least}, got {value}")
    return int(parts[0]), int(parts[1])


def slides(op: str, size: Size, stride: Size, padding: Size | str, dilation: Size) -> list[Slide]:
    sizes, strides = pair(op, "kernel_size", size), pair(op, "stride", stride)
    dilations = pair(op, "dilation", dilation)
    if not isinstance(padding, str):
        before = after = pair(op, "padding", padding, 0)
    elif padding == "valid":
        before = after = 0, 0
    elif padding != "same":
        raise ValueError(f'{op}: padding must be ints, "same" or "valid", got {brief(padding)}')
    elif strides != (1, 1):
        raise ValueError(f'{op}: padding "same" needs a stride of 1, got {stride}')
    else:
        rows, columns = ((n - 1) * step for n, step in zip(sizes, dilations, strict=True))
        before, after = (rows // 2, columns // 2), ((rows + 1) // 2, (columns + 1) // 2)
    return list(map(Slide, sizes, strides, dilations, before, after))


def images(op: str, x: Var) -> Var:
    x = floats(op, x)
    if x.ndim not in (3, 4) or 0 in x.shape[-2:]:
        raise ValueError(f"{op}: needs ([batch,] channels, height, width), got {x.shape}")
    return x


@lru_cache(1024)
def _reindexing(
    op: str, shape: tuple[int, ...], ceil_mode: bool, *along: Slide
) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The shape and the indexes of `windows`."""
    counts = [s.stops(length, ceil_mode) for s, length in zip(along, shape[-2:], strict=True)]
    if min(counts) < 1:
        raise ValueError(
            f"{op}: a window spans {along[0].span} × {along[1].span}, which is more than the "
            f"images of {shape} with their padding"
        )
    n = len(shape) - 2
    moved = [
        f"i{i} * {s.dilation} + i{i + 2} * {s.stride} - {s.before}" for i, s in enumerate(along, n)
    ]
    return (*shape[:n], *(s.size for s in along), *counts), (*(f"i{i}" for i in range(n)), *moved)


def windows(op: str, x: Var, along: list[Slide], fill: float = 0.0, ceil_mode: bool = False) -> Var:
    """(..., height, width) as (..., a window's rows, its columns, windows down, windows across)."""
    shape, indexes = _reindexing(op, x.shape, bool(ceil_mode), *along)
    return x.reindex(shape, indexes, overflow_value=fill)
