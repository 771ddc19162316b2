"""Functions that rearrange elements. Most are views, and all fuse into what uses them."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any, cast

import numpy as np

from varjit import _core
from varjit._array.conversion import leader
from varjit._array.creation import arange, check_fill, full
from varjit._array.dtypes import isdtype
from varjit._array.host import host_array
from varjit._core import Var, _axes, _axis, _integer, _integers, _operand
from varjit._text import brief, check_choice
from varjit._types import ArrayLike, Ints, Number

_MOST_PARTS = 2**24


def operands(op: str, arrays: Sequence[ArrayLike], beside: Var | None = None) -> list[Var]:
    """As Vars. Host data takes its device and precision from `beside`, or else their `leader`."""
    if type(arrays) not in (list, tuple) and (
        not isinstance(arrays, Collection) or isinstance(arrays, Set | Mapping)
    ):
        raise TypeError(f"{op}: arrays must be a list or tuple, got {type(arrays).__name__}")
    if beside is None and not all(isinstance(x, Var) for x in arrays):
        beside = leader(arrays)
    return [_operand(op, x, beside) for x in arrays]


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The key that indexes one axis, which must not be negative."""
    return (slice(None),) * axis + (key,)


def resized(shape: tuple[int, ...], axis: int, *sizes: int) -> tuple[int, ...]:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def matrices(op: str, x: ArrayLike) -> Var:
    x = _operand(op, x)
    if x.ndim < 2:
        raise ValueError(f"{op}: x needs at least two axes, got shape {x.shape}")
    return x


def broadcast_shapes(*shapes: Ints) -> tuple[int, ...]:
    """The shape that arrays of these shapes broadcast to."""
    return _core._broadcast("broadcast_shapes", *shapes)


def broadcast_arrays(*arrays: ArrayLike) -> tuple[Var, ...]:
    """Each array, broadcast to the shape of all."""
    xs = operands("broadcast_arrays", arrays)
    shape = _core._broadcast("broadcast_arrays", *(x.shape for x in xs))
    return tuple(x.broadcast_to(shape) for x in xs)


def meshgrid(*arrays: ArrayLike, indexing: str = "xy") -> tuple[Var, ...]:
    """Each vector, repeated along the others' axes. "xy" swaps the first two, and "ij" does not."""
    check_choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    ones = (1,) * len(arrays)
    xs = zip(operands("meshgrid", arrays), axes, strict=True)
    return broadcast_arrays(*(x.reshape(resized(ones, axis, x.size)) for x, axis in xs))


def matrix_transpose(x: ArrayLike, /) -> Var:
    """Swaps the last two axes."""
    return matrices("matrix_transpose", x).mT


def moveaxis(x: ArrayLike, source: Ints, destination: Ints) -> Var:
    """Moves axes to new places. The others keep their order."""
    x = _operand("moveaxis", x)
    moved, places = _axes("moveaxis", source, x.ndim), _axes("moveaxis", destination, x.ndim)
    if len(moved) != len(places):
        raise ValueError(f"moveaxis: source {moved} and destination {places} must pair up")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return x.permute(order)


def flip(x: ArrayLike, axis: Ints | None = None) -> Var:
    """Reverses the order along some axes; by default, all."""
    x = _operand("flip", x)
    axes = range(x.ndim) if axis is None else _axes("flip", axis, x.ndim)
    return x[tuple(slice(None, None, -1 if d in axes else 1) for d in range(x.ndim))]


def roll(x: ArrayLike, shift: Ints, axis: Ints | None = None) -> Var:
    """Shifts along axes, bringing what leaves one end in at the other. By default, as if flat."""
    x = _operand("roll", x)
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    shifts, axes = _integers("roll", "shift", shift), _integers("roll", "axis", axis)
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    elif len(shifts) != len(axes):
        raise ValueError(f"roll: needs one shift, or one for each axis; got {shifts} for {axes}")
    y, shape = x, x.shape
    for steps, each in zip(shifts, axes, strict=True):
        d = _axis("roll", each, len(shape))
        if cut := -steps % (shape[d] or 1):
            y = _core.concat([y[along(d, slice(cut, None))], y[along(d, slice(cut))]], d)
    return x[...] if y is x else y


def _repeated(op: str, x: Var, axis: int, count: int, whole: bool) -> Var:
    """Repeats the `whole` axis, or else each element on it."""
    size = x.shape[axis]
    shape = _core._broadcast(op, resized(x.shape, axis, size * count))
    rows = x.reshape(math.prod(x.shape[:axis]), size, math.prod(x.shape[axis + 1 :]))
    place = 1 if whole else 2
    rows = rows.expand_dims(place)
    return rows.broadcast_to(resized(rows.shape, place, count)).reshape(shape)


def tile(x: ArrayLike, repetitions: Ints) -> Var:
    """Repeats the whole array, so many times along each of the last axes."""
    x, counts = _operand("tile", x), _integers("tile", "repetitions", repetitions)
    if min(counts, default=0) < 0:
        raise ValueError(f"tile: repetitions must not be negative, got {counts}")
    y = _with_rank(x, len(counts))
    for axis, count in enumerate(counts, y.ndim - len(counts)):
        y = _repeated("tile", y, axis, count, whole=True)
    return y


def repeat(x: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> Var:
    """Repeats each element along an axis, or of the flattened array.

    An array of counts is read, to find the result's shape.
    """
    x = _operand("repeat", x, repeats)
    if axis is None:
        x, axis = x.flatten(), 0
    axis = _axis("repeat", axis, x.ndim)
    if isinstance(repeats, Number):
        least = total = _integer("repeat", "repeats", repeats)
    else:
        counts = _operand("repeat", repeats, x)
        if counts.size > 0 and not isdtype(counts.dtype, "integral"):
            raise TypeError(f"repeat: repeats must be integers, got {counts.dtype}")
        if counts.shape not in ((), (1,), (x.shape[axis],)):
            raise ValueError(
                f"repeat: needs one count, or one for each of the {x.shape[axis]} elements on axis "
                f"{axis}; got shape {counts.shape}"
            )
        counts = counts.astype(_core.int64)
        sizes = counts.astype(_core.float64)  # exact within the limit, and no overflow beyond it
        least, total = (int(sizes.min()), int(sizes.sum())) if counts.size > 0 else (0, 0)
    if least < 0:
        raise ValueError(f"repeat: repeats must not be negative, got {least}")
    if isinstance(repeats, Number) or counts.size <= 1:
        return _repeated("repeat", x, axis, total, whole=False)
    _core._broadcast("repeat", resized(x.shape, axis, total))
    return x.take(counts.cumsum().searchsorted(arange(total, device=x.device), "right"), axis)


def _check_parts(op: str, count: int) -> None:
    if count > _MOST_PARTS:
        raise ValueError(f"{op}: makes at most {_MOST_PARTS:,} arrays, not {count:,}")


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Var, ...]:
    """The slices along an axis."""
    x = _operand("unstack", x)
    axis = _axis("unstack", axis, x.ndim)
    _check_parts("unstack", x.shape[axis])
    return tuple(moveaxis(x, axis, 0))


def _whole(op: str, given: Any) -> Any:
    """`given`, unless it is a Var of floats, which need not be read to be refused."""
    if isinstance(given, Var) and given.dtype.kind not in "iu":
        raise TypeError(f"{op}: needs integers, got a Var of {given.dtype}")
    return given


def _split(op: str, x: ArrayLike, sections: Ints, axis: int, equal: bool) -> list[Var]:
    x = _operand(op, x)
    axis = _axis(op, axis, x.ndim)
    size = x.shape[axis]
    if type(sections) is not int and np.ndim(sections) > 0:
        _check_parts(op, np.size(sections))
        cuts = [_integer(op, "an index", cut) for cut in host_array(op, _whole(op, sections))]
    else:
        count = _integer(op, "the number of sections", sections)
        if count < 1 or (equal and size % count != 0):
            raise ValueError(f"{op}: cannot cut axis {axis} of {x.shape} into {count} equal parts")
        _check_parts(op, count)
        cuts = [i * (size // count) + min(i, size % count) for i in range(1, count)]
    return [x[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, size])]


def split(x: ArrayLike, indices_or_sections: Ints, axis: int = 0) -> list[Var]:
    """Cuts an axis into so many equal parts, or before each of some indices."""
    return _split("split", x, indices_or_sections, axis, equal=True)


def array_split(x: ArrayLike, indices_or_sections: Ints, axis: int = 0) -> list[Var]:
    """Like `split`, but the first parts may be longer by one."""
    return _split("array_split", x, indices_or_sections, axis, equal=False)


def _with_rank(x: Var, rank: int) -> Var:
    return x.reshape((1,) * (rank - x.ndim) + x.shape)


def atleast_1d(x: ArrayLike) -> Var:
    """With an axis, if it has none."""
    return _with_rank(_operand("atleast_1d", x), 1)


def atleast_2d(x: ArrayLike) -> Var:
    """With axes put in front, until it has two."""
    return _with_rank(_operand("atleast_2d", x), 2)


def hstack(arrays: Sequence[ArrayLike]) -> Var:
    """Joins arrays along their second axis, or vectors end to end."""
    xs = [_with_rank(x, 1) for x in operands("hstack", arrays)]
    return _core.concat(xs, int(any(x.ndim > 1 for x in xs)))


def vstack(arrays: Sequence[ArrayLike]) -> Var:
    """Joins arrays along their first axis, with vectors as rows."""
    return _core.concat([_with_rank(x, 2) for x in operands("vstack", arrays)])


def column_stack(arrays: Sequence[ArrayLike]) -> Var:
    """Joins arrays along their second axis, with vectors as columns."""
    xs = operands("column_stack", arrays)
    return _core.concat([x.reshape(x.size, 1) if x.ndim < 2 else x for x in xs], 1)


def append(x: ArrayLike, values: ArrayLike, axis: int | None = None) -> Var:
    """Joins two arrays along an axis; by default, flattened."""
    return _core.concat(operands("append", (x, values)), axis)


def fliplr(x: ArrayLike) -> Var:
    """Reverses axis 1."""
    return flip(matrices("fliplr", x), 1)


def flipud(x: ArrayLike) -> Var:
    """Reverses axis 0."""
    return flip(x, 0)


def rot90(x: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Var:
    """Makes `k` quarter turns, from the first of two axes towards the second."""
    y = matrices("rot90", x)[...]
    first, second = _axes("rot90", axes, y.ndim)
    for _ in range(_integer("rot90", "k", k) % 4):
        y = flip(y, second).swapaxes(first, second)
    return y


def _padded_index(index: Var, size: int, mode: str) -> Var:
    if mode == "edge" or size == 1:
        return index.clip(0, size - 1)
    if mode == "wrap":
        return index % size
    turn = 2 * size - (2 if mode == "reflect" else 1)
    index = index % (turn if mode == "reflect" else turn + 1)
    return index.minimum(turn - index)


def _with_margins(x: Var, axis: int, before: int, after: int, mode: str) -> Var:
    """Of slices, which keep affine addresses. The margins must be narrower than the axis."""
    size, skipped = x.shape[axis], int(mode == "reflect")
    if mode == "edge":
        edges = (x[along(axis, slice(1))], before), (x[along(axis, slice(-1, None))], after)
        first, last = (edge.broadcast_to(resized(x.shape, axis, n)) for edge, n in edges)
    elif mode == "wrap":
        first, last = x[along(axis, slice(size - before, None))], x[along(axis, slice(after))]
    else:
        inner = slice(skipped, skipped + before), slice(size - skipped - after, size - skipped)
        first, last = (x[along(axis, part)][along(axis, slice(None, None, -1))] for part in inner)
    return _core.concat([first, x, last], axis)


def _pairs(name: str, given: Any, rank: int) -> list[list[Any]]:
    """A (before, after) for each axis."""
    host = host_array("pad", given)
    try:
        return cast(list[list[Any]], np.broadcast_to(host, (rank, 2)).tolist())
    except ValueError:
        raise ValueError(
            f"pad: {name} must be a number, a pair, or a pair for each of {rank} axes, got "
            f"{brief(given)}"
        ) from None


def _is_plain_pair(pair: Any) -> bool:
    """Whether it is two valid widths, as Python's ints."""
    if type(pair) not in (list, tuple) or len(pair) != 2:
        return False
    before, after = pair
    return type(before) is type(after) is int and 0 <= before < 2**63 and 0 <= after < 2**63


def _widths(given: Any, rank: int) -> Sequence[Sequence[int]]:
    """A (before, after) for each axis. The usual forms are read without NumPy, which is slow."""
    if _is_plain_pair(pair := (given, given) if type(given) is int else given):
        return [pair] * rank
    if type(given) in (list, tuple) and len(given) == rank > 0 and all(map(_is_plain_pair, given)):
        return cast("Sequence[Sequence[int]]", given)
    pairs = _pairs("pad_width", _whole("pad", given), rank)
    widths = [_integers("pad", "pad_width", pair) for pair in pairs]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad: widths must not be negative, got {brief(given)}")
    return widths


def _padded_with(x: Var, widths: Sequence[Sequence[int]], value: Any) -> Var:
    check_fill("pad", value, x.dtype)
    shape, inside = [], []
    for size, (before, after) in zip(x.shape, widths, strict=True):
        shape.append(before + size + after)
        inside.append(slice(before, before + size))
    y = full(shape, value, x.dtype, device=x.device)
    y[tuple(inside)] = x
    return y


def pad(x: ArrayLike, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Var:
    """Extends each axis by a width, a pair (before, after), or a pair of its own.

    The modes are NumPy's "constant", "edge", "reflect", "symmetric" and "wrap". `constant_values`
    has the same forms as the widths, and where two axes' padding meets, the later one's stays.
    """
    x = _operand("pad", x)
    check_choice("pad", "mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    widths = _widths(pad_width, x.ndim)
    is_one = isinstance(constant_values, Number) or getattr(constant_values, "ndim", None) == 0
    if mode == "constant" and is_one:
        return _padded_with(x, widths, constant_values)
    y = x[...]
    if mode == "constant":
        for axis, (first, last) in enumerate(_pairs("constant_values", constant_values, x.ndim)):
            for pair, value in (((widths[axis][0], 0), first), ((0, widths[axis][1]), last)):
                y = _padded_with(y, [pair if d == axis else (0, 0) for d in range(x.ndim)], value)
        return y
    for axis, (size, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if before == after == 0:
            continue
        if size == 0:
            raise ValueError(f"pad: mode {brief(mode)} cannot extend the empty axis {axis}")
        if max(before, after) < size:
            y = _with_margins(y, axis, before, after, mode)
        else:
            index = arange(-before, size + after, device=x.device)
            y = y.take(_padded_index(index, size, mode), axis)
    return y


def _diagonal_numbers(x: Var) -> Var:
    rows, columns = (arange(size, device=x.device) for size in x.shape[-2:])
    return columns - rows[:, None]


def tril(x: ArrayLike, k: int = 0) -> Var:
    """With zeros above diagonal `k` of the last two axes."""
    x = matrices("tril", x)
    return _core.where(_diagonal_numbers(x) <= _integer("tril", "k", k), x, False)


def triu(x: ArrayLike, k: int = 0) -> Var:
    """With zeros below diagonal `k` of the last two axes."""
    x = matrices("triu", x)
    return _core.where(_diagonal_numbers(x) >= _integer("triu", "k", k), x, False)


def diagonal(x: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Var:
    """The elements [i, i + offset] of two axes, along a new last axis."""
    x, offset = matrices("diagonal", x), _integer("diagonal", "offset", offset)
    x = moveaxis(x, _axes("diagonal", (axis1, axis2), x.ndim), (-2, -1))
    x = x[..., max(-offset, 0) :, max(offset, 0) :]
    size = min(x.shape[-2:])
    return x[..., :size, :size].reshape(*x.shape[:-2], size * size)[..., :: size + 1]


def diag(x: ArrayLike, k: int = 0) -> Var:
    """Diagonal `k` of a matrix; or the square matrix that has a vector there."""
    x, k = _operand("diag", x), _integer("diag", "k", k)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: needs a vector or a matrix, got shape {x.shape}")
    if x.ndim == 2:
        return diagonal(x, k)
    columns = pad(x, (max(k, 0), max(-k, 0)))
    square = columns.broadcast_to(2 * columns.shape)
    return _core.where(_diagonal_numbers(square) == k, square, False)
