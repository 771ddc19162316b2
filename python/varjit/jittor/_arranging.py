"""Rows that repeat, cut and move elements."""

from __future__ import annotations

from collections.abc import Sequence

import varjit as vj
import varjit.jittor as jt
from varjit import _core
from varjit._types import Ints
from varjit.jittor._creation import from_varjit
from varjit.jittor._handle import unwrap
from varjit.jittor._shapes import stack
from varjit.jittor._table import as_row, raised, row
from varjit.jittor._types import Data, sizes, spread_sizes
from varjit.nn._support import positive

repeat = row(
    "repeat",
    lambda x, *shape: vj.tile(x, spread_sizes("repeat", "shape", shape)),
    "The whole Var, so many times along each of the last axes.",
)
repeat_interleave = row(
    "repeat_interleave",
    lambda x, repeats, dim=None: vj.repeat(x, repeats, dim),
    "Repeats each element along `dim`, or of the flattened Var.",
    operands="repeats",
)
expand_as = row(
    "expand_as", lambda x, y: x.broadcast_to(y.shape), "Broadcasts to the shape of `y`.", "x y"
)
view_as = row("view_as", lambda x, y: x.reshape(y.shape), "Reshapes to the shape of `y`.", "x y")
t = row("t", lambda x: x.mT, "Swaps the last two axes.")
contiguous = row("contiguous", lambda x: x, "The same values. varjit chooses the layouts.")
unbind = row("unbind", lambda x, dim=0: list(vj.unstack(x, axis=dim)), "The slices along `dim`.")
triu = row("triu", lambda input, diagonal=0: vj.triu(input, diagonal), "Zeros below a diagonal.")
tril = row("tril", lambda input, diagonal=0: vj.tril(input, diagonal), "Zeros above a diagonal.")
diag = row("diag", lambda x, diagonal=0: vj.diag(x, diagonal), "varjit.diag.")
diagonal = row(
    "diagonal",
    lambda x, offset=0, dim1=0, dim2=1: vj.diagonal(x, offset, dim1, dim2),
    "The elements [i, i + offset] of two axes, along a new last axis.",
)


@as_row()
def expand(x: vj.Var, *shape: Ints) -> vj.Var:
    """Broadcasts with a shape, in which -1 keeps the size of an axis."""
    wanted = spread_sizes("expand", "shape", shape)
    kept = tuple(1 if n == -1 and d >= len(wanted) - x.ndim else n for d, n in enumerate(wanted))
    try:
        return x.broadcast_to(vj.broadcast_shapes(x.shape, kept))
    except ValueError:
        raise ValueError(f"expand: cannot broadcast {x.shape} to {wanted}") from None


@as_row()
def chunk(x: vj.Var, chunks: int, dim: int = 0) -> list[vj.Var]:
    """At most `chunks` parts of one size along `dim`, the last perhaps shorter."""
    length = x.shape[_core._axis("chunk", dim, x.ndim)]
    size = max(-(-length // positive("chunk", "chunks", chunks)), 1)
    return list(vj.split(x, list(range(size, length, size)), dim))


@as_row()
def roll(x: vj.Var, shifts: Ints, dims: Ints | None = None) -> vj.Var:
    """Shifts in a circle along `dims`, which by default are the first axes."""
    steps = sizes("roll", "shifts", shifts)
    return vj.roll(x, steps, tuple(range(len(steps))) if dims is None else dims)


def meshgrid(*tensors: Data | Sequence[Data]) -> list[jt.Var]:
    """Each vector, repeated along the others' axes. They may also come as one list."""
    vectors = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], list | tuple) else tensors
    return list(raised(vj.meshgrid(*(unwrap("meshgrid", x) for x in vectors), indexing="ij")))


def make_grid(
    x: Data,
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0,
) -> jt.Var:
    """One image of a batch or list of them, with `nrow` in each row. One alone stays as it is.

    `normalize` maps `range`, or else that of all the pixels or of each image's, to [0, 1].
    """
    images = unwrap("make_grid", stack(x) if isinstance(x, list) else x)
    if normalize:
        axes = (1, 2, 3) if scale_each and images.ndim == 4 else None
        if range is None:
            low, span = images.min(axes, True), vj.ptp(images, axes, keepdims=True)
            images = (images - low) / vj.where(span == 0, 1, span)
        else:
            images = (images - range[0]) / (range[1] - range[0])
    if images.ndim < 4 or len(images) < 2:
        return from_varjit(images)
    columns = min(positive("make_grid", "nrow", nrow), len(images))
    margins = [(0, -len(images) % columns), (0, 0), (padding, 0), (padding, 0)]
    tiles = vj.pad(images, margins, constant_values=pad_value)
    _, channels, height, width = tiles.shape
    grid = tiles.reshape((-1, columns, channels, height, width)).permute((2, 0, 3, 1, 4))
    grid = grid.reshape((channels, -1, columns * width))
    return from_varjit(
        vj.pad(grid, [(0, 0), (0, padding), (0, padding)], constant_values=pad_value)
    )
