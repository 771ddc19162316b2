"""Nested lists, tuples and dicts. python/bindings/trees.cpp walks them, here as for vj.jit."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from varjit import _core

Tree = TypeVar("Tree")


def as_list(x: object) -> list[Any]:
    """The items of a list or tuple; anything else is the only item."""
    return list(x) if isinstance(x, list | tuple) else [x]


def leaves(tree: object) -> list[Any]:
    return _core._find_leaves(tree)


def named_leaves(tree: object, name: str) -> list[tuple[str, Any]]:
    """Each leaf after its path, such as `name[0]['bias']`."""
    return _core._find_leaves(tree, name)


def paired_leaves(tree: object, other: object, name: str) -> list[tuple[str, Any, Any]]:
    """Each path and leaf, with what `other` has there.

    Where `other` has other keys or another length, or is no container, that branch is the leaf.
    """
    return _core._find_leaves(tree, name, other)


def with_leaves(tree: Tree, new: Iterable[object]) -> Tree:
    """A tree of the same form, whose dicts are plain ones."""
    return _core._with_leaves(tree, list(new))


def map_leaves(f: Callable[[Any], object], tree: Tree) -> Tree:
    return with_leaves(tree, [f(leaf) for leaf in leaves(tree)])


def with_parts(x: Any, parts: Mapping[Any, Any]) -> Any:
    """A copy of one container with these items, or of one object with these attributes set."""
    if isinstance(x, tuple | set | frozenset):
        return getattr(x, "_make", type(x))(parts.values())
    made = copy.copy(x)
    if isinstance(x, list | deque):
        made.clear()
        made.extend(parts.values())
    elif isinstance(x, dict):
        made.clear()
        for key, part in parts.items():
            made[key] = part
    else:
        for name, part in parts.items():
            object.__setattr__(made, name, part)
    return made
