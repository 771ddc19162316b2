"""How a function reaches the Vars that it closes over, so that vj.jit notices a change."""

import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from varjit._core import Var

_Read = Callable[[Any, Any], object]
_Link = tuple[object, _Read, object, object]  # (parent, read, key, read(parent, key))

# A function may also close over a whole data set.
_MAX_LINKS = 50_000
_MAX_ITEMS = 5_000  # of one container

_ENDS = (Var, int, float, str, bytes, type(None), type, ModuleType)
_PARTS = {
    FunctionType: ("__closure__", "__defaults__", "__kwdefaults__"),
    MethodType: ("__self__", "__func__"),
    CellType: ("cell_contents",),
    functools.partial: ("func", "args", "keywords"),
}

_attribute = object.__getattribute__  # which never calls a class's __getattr__


def _global(f: FunctionType, name: str) -> object:
    return f.__globals__.get(name)


def _referent(reference: weakref.ref[Any], _: None) -> object:
    return reference()


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _reads(x: Any) -> list[tuple[_Read, object]]:
    """The ways to go one step on from `x`."""
    kind = type(x)
    if issubclass(kind, list | tuple | dict) and len(x) > _MAX_ITEMS:
        return []
    if issubclass(kind, list | tuple):
        return [(operator.getitem, i) for i in range(len(x))]
    if issubclass(kind, dict):  # holding other keys could keep Vars alive
        return [(dict.get, key) for key in list(x) if isinstance(key, str | int)]
    if kind is weakref.ref:
        return [(_referent, None)]
    if kind is FunctionType and hasattr(x, "__wrapped__"):
        return [(_attribute, "__wrapped__")]
    names = list(_PARTS.get(kind, ()))
    with suppress(AttributeError):
        names += _attribute(x, "__dict__")
    for base in kind.__mro__:
        names += [name for name in vars(base).get("__slots__", ()) if not name.startswith("__")]
    reads: list[tuple[_Read, object]] = [(_attribute, name) for name in names]
    if kind is FunctionType:
        reads += [(_global, name) for name in set(_global_names(x.__code__))]
    return reads


def links(root: object) -> list[_Link]:
    """The variables, items and attributes that can be reached from `root`, the nearest first."""
    found: list[_Link] = []
    queue, seen = [root], {id(root)}
    for parent in queue:
        if len(found) > _MAX_LINKS:
            break
        for read, key in _reads(parent):
            try:
                child = read(parent, key)
            except Exception:  # such as an empty cell or slot
                continue
            found.append((parent, read, key, child))
            if id(child) not in seen and not issubclass(type(child), _ENDS):
                seen.add(id(child))
                queue.append(child)
    return found


class Paths:
    """Those that lead from `root` to any of `ends`. It keeps nothing else on them alive."""

    def __init__(self, root: object, ends: Sequence[Var]) -> None:
        found = links(root) if ends else []
        parents: dict[int, list[int]] = {}
        for parent, _, _, child in found:
            parents.setdefault(id(child), []).append(id(parent))
        on_paths, stack = set(), list(map(id, ends))
        while stack:
            on_paths.add(last := stack.pop())
            stack += parents.pop(last, ())

        self._root = root
        # Each reads a value of the walk's list. It finds one there too, or with None adds one.
        self._steps: list[tuple[int, _Read, object, int | None]] = []
        places = {id(x): i for i, x in enumerate((root, *ends))}
        for parent, read, key, child in found:
            if id(child) in on_paths:
                self._steps.append((places[id(parent)], read, key, places.get(id(child))))
                places.setdefault(id(child), len(places))

    def lead_to(self, ends: Sequence[Var]) -> bool:
        values = [self._root, *ends]
        try:
            for parent, read, key, place in self._steps:
                if place is None:
                    values.append(read(values[parent], key))
                elif read(values[parent], key) is not values[place]:
                    return False
        except Exception:  # whatever is there now has no such part
            return False
        return True
