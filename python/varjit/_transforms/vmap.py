"""vj.vmap: its axes and trees. ops/transform/vmap.h maps the graph."""

import functools
import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.manipulation import moveaxis
from varjit._core import Var
from varjit._tree import leaves, named_leaves, paired_leaves, with_leaves


class _Leaf(NamedTuple):
    path: str
    value: Any
    axis: int | None


def _check_axes(name: str, axes: object) -> None:
    for path, axis in named_leaves(axes, name):
        if axis is not None and (isinstance(axis, bool) or not isinstance(axis, numbers.Integral)):
            raise TypeError(f"vmap: {path} must be an int or None, got {type(axis).__name__}")


def _described(tree: object) -> str:
    if isinstance(tree, dict):
        return f"the keys {list(tree)}"
    return f"{len(tree)} item(s)" if isinstance(tree, list | tuple) else f"a {type(tree).__name__}"


def _with_axes(tree: object, name: str, axes: object, axes_name: str) -> Iterator[_Leaf]:
    """Each leaf of `tree`. One of `axes` may stand for a whole branch."""
    for path, branch, axis in paired_leaves(tree, axes, ""):
        if isinstance(axis, list | tuple | dict):
            raise ValueError(
                f"vmap: {axes_name}{path} has {_described(axis)}, but {name}{path} "
                f"{'has' if isinstance(branch, list | tuple | dict) else 'is'} {_described(branch)}"
            )
        for whole_path, leaf in named_leaves(branch, name + path):
            yield _Leaf(whole_path, leaf, None if axis is None else int(axis))


def _is_array(x: object) -> bool:
    return isinstance(x, Var) or (hasattr(type(x), "__dlpack__") and not isinstance(x, np.generic))


def _as_var(x: Any) -> Var:
    return x if isinstance(x, Var) else asarray(x)


def _mapped_arguments(found: list[_Leaf]) -> tuple[dict[int, Var], int]:
    """Those that are mapped, by their place and with that axis first, and its size."""
    mapped: dict[int, Var] = {}
    size, first = 0, ""
    for k, (path, value, axis) in enumerate(found):
        if axis is None or not _is_array(value):
            continue
        x = _as_var(value)
        if not -x.ndim <= axis < x.ndim:
            raise ValueError(
                f"vmap: {path} has shape {x.shape}, and so no axis {axis} to map. Give None in "
                "in_axes for what all items share"
            )
        own = f"{x.shape[axis]} on axis {axis} of {path} {x.shape}"
        if not mapped:
            size, first = x.shape[axis], own
        elif x.shape[axis] != size:
            raise ValueError(f"vmap: the mapped axes must have one size, got {first} and {own}")
        mapped[k] = x if axis == 0 else moveaxis(x, axis, 0)
    if not mapped:
        raise ValueError("vmap: nothing is mapped; in_axes must give an axis of an array in args")
    return mapped, size


def _placed(leaf: _Leaf, found: Iterator[tuple[Var, bool]], size: int) -> object:
    """A leaf of the result, from the mapped Vars that it holds."""
    path, value, axis = leaf
    if not isinstance(value, Var):
        structure, arrays, floats = _core._flatten(value)
        parts = [next(found) for _ in arrays]
        if any(is_batched for _, is_batched in parts):
            raise TypeError(
                f"vmap: {path} is a {type(value).__name__} that differs between the items, and "
                "cannot have a mapped axis. Return its arrays"
            )
        return _core._unflatten(structure, [x for x, _ in parts], floats) if parts else value
    y, is_batched = next(found)
    if axis is None:
        if is_batched:
            raise ValueError(f"vmap: out_axes is None for {path}, but it depends on what is mapped")
        return y
    if not -value.ndim - 1 <= axis <= value.ndim:
        raise ValueError(
            f"vmap: out_axes is {axis} for {path}, which has {value.ndim + 1} axes with the mapped "
            f"one; each item has shape {value.shape}"
        )
    y = y if is_batched else y.broadcast_to((size, *y.shape))
    return y if axis == 0 else moveaxis(y, 0, axis)


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that applies `f` to each item along an axis, and stacks the results.

    `in_axes` gives that axis for the positional arguments, or None for what all items share. It is
    one value, or has one for each argument or branch of one. Keyword arguments are mapped along
    axis 0. `out_axes` likewise says where the results get the axis. What is no array, such as a
    number, a Module or a sparse matrix, passes through.

    `f` runs once, and cannot read values. Random numbers differ between the items.
    """
    if not callable(f):
        raise TypeError(f"vmap: needs a function, got {type(f).__name__}")
    _check_axes("in_axes", in_axes)
    _check_axes("out_axes", out_axes)

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given = [
            *_with_axes(args, "args", in_axes, "in_axes"),
            *_with_axes(kwargs, "kwargs", 0, "in_axes"),
        ]
        arrays, size = _mapped_arguments(given)
        result: Any = None
        outputs: list[_Leaf] = []

        def on_items(items: list[Var]) -> list[Var]:
            nonlocal result
            by_place = dict(zip(arrays, items, strict=True))
            own, named = _with_items((args, kwargs), by_place)
            result = f(*own, **named)
            for leaf in _with_axes(result, "result", out_axes, "out_axes"):
                outputs.append(
                    leaf._replace(value=_as_var(leaf.value)) if _is_array(leaf.value) else leaf
                )
            return _core._flatten([leaf.value for leaf in outputs])[1]

        found = iter(_core._vmap(on_items, list(arrays.values()), size))
        return with_leaves(result, [_placed(leaf, found, size) for leaf in outputs])

    return mapped


def _with_items(call: tuple[Any, Any], items: dict[int, Var]) -> tuple[list[Any], dict[str, Any]]:
    """The arguments, with these leaves replaced. One that has none of them is the same object."""
    args, kwargs = call
    made, first = [], 0
    for x in (*args, *kwargs.values()):
        own = dict(enumerate(leaves(x), first))
        first += len(own)
        is_shared = items.keys().isdisjoint(own)
        made.append(x if is_shared else with_leaves(x, [items.get(k, y) for k, y in own.items()]))
    return made[: len(args)], dict(zip(kwargs, made[len(args) :], strict=True))
