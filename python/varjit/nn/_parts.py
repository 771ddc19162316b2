"""The containers that a Module looks into, and how each is made again with other contents."""

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from types import (
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from varjit._core import Var
from varjit._tree import with_parts
from varjit.sparse import Matrix

_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), np.ndarray})
_PLAIN = frozenset({list, tuple, dict, set, frozenset})


class Tree:
    """The base of Module, at which the search of another module's attribute ends."""


class Part(NamedTuple):
    """Something that a module holds, and the way to it."""

    name: str
    value: Any
    is_direct: bool = True  # by public attributes of instances, lists, tuples and dicts alone
    is_named: bool = True  # not by way of a set, or of a dict's key
    is_private: bool = False
    is_in_object: bool = False  # by way of one that is not only a container, such as a data set
    record: object = None  # the last object on the way that has attributes


def is_array(item: object) -> bool:
    """A Var, or one of the Jittor layer."""
    return hasattr(type(item), "requires_grad")


def _is_ours(kind: type) -> bool:
    return kind is object or kind.__module__.partition(".")[0] == "varjit"


def attributes(item: object, of_class: bool = False) -> dict[str, object]:
    """Those in its dict and slots, and with `of_class` the data of its classes."""
    found = dict(getattr(item, "__dict__", {}))
    for kind in type(item).__mro__:
        for name, entry in () if _is_ours(kind) else vars(kind).items():
            if name in found or name.startswith("__"):
                continue
            if isinstance(entry, MemberDescriptorType):
                found[name] = getattr(item, name, None)
            elif of_class and not hasattr(type(entry), "__get__"):
                found[name] = entry
    return found


def _is_record(item: object) -> bool:
    return isinstance(item, SimpleNamespace) or dataclasses.is_dataclass(type(item))


def _is_only_data(item: object) -> bool:
    """A quick test for tables of numbers and text, such as a vocabulary."""
    level: list[Any] = [item]
    for _ in range(4):
        kinds = set(map(type, level)) - _ATOMS
        if not kinds or not kinds <= _PLAIN:
            return not kinds
        level = list({id(x): x for x in level if type(x) in _PLAIN}.values())
        values = (x.values() for x in level if type(x) is dict) if dict in kinds else ()
        level = list(chain.from_iterable(chain(level, values)))
    return False


def _contents(part: Part) -> Iterator[tuple[Any, Part]]:
    """What the part's value holds, each with its key."""
    item = part.value
    entries: Iterable[tuple[Any, object]] = ()
    if _is_only_data(item):
        return
    if not isinstance(item, list | tuple | dict):
        part = part._replace(is_direct=False)
    if isinstance(item, dict | MappingProxyType):
        entries = item.items()
    elif isinstance(item, list | tuple | deque):
        entries = enumerate(item)
    elif isinstance(item, set | frozenset):
        entries, part = enumerate(item), part._replace(is_named=False)
    elif isinstance(item, partial):
        entries = {"func": item.func, "args": item.args, "keywords": item.keywords}.items()
    elif isinstance(item, MethodType):
        entries = [("module", item.__self__)] if isinstance(item.__self__, Tree) else []
    elif _is_record(item):
        entries, part = attributes(item).items(), part._replace(record=item)
    elif not (part.is_private or part.is_in_object or isinstance(item, type | ModuleType)):
        part = part._replace(is_in_object=True, record=item)
        if isinstance(item, Matrix):
            entries = [("data", item.data)]
        elif not _is_ours(type(item)):
            entries = attributes(item).items()
    has_attributes = not isinstance(item, dict | MappingProxyType)
    for key, value in entries:
        if type(value) not in _ATOMS:
            is_private = part.is_private or (has_attributes and str(key).startswith("_"))
            yield key, part._replace(name=f"{part.name}.{key}", value=value, is_private=is_private)


def leaves(part: Part, above: tuple[int, ...] = (), with_private: bool = False) -> Iterator[Part]:
    """The modules in it, and the Vars that count: no private one, and in an object parameters."""
    item = part.value
    if isinstance(item, Tree):
        yield part._replace(is_direct=False) if part.is_private else part
    elif is_array(item):
        if (with_private or not part.is_private) and (not part.is_in_object or item.requires_grad):
            yield part
    elif type(item) not in _ATOMS and id(item) not in above:
        above = (*above, id(item))
        for _, inner in _contents(part):
            yield from leaves(inner, above, with_private)
        for key in item if isinstance(item, dict) else ():
            if type(key) not in _ATOMS:
                yield from leaves(part._replace(value=key, is_direct=False, is_named=False), above)


def _with_contents(item: Any, changes: dict[Any, Any]) -> object:
    if isinstance(item, dict):
        return with_parts(item, {**item, **changes})
    if isinstance(item, list | tuple | deque | set | frozenset):
        return with_parts(item, dict(enumerate(item)) | changes)
    if isinstance(item, MappingProxyType):
        return MappingProxyType({**item, **changes})
    if isinstance(item, partial):
        func, args = changes.get("func", item.func), changes.get("args", item.args)
        return partial(func, *args, **changes.get("keywords", item.keywords))
    if isinstance(item, Matrix):
        matrix = item.to_device(changes["data"].device).with_data(changes["data"])
        matrix.data.requires_grad = True
        return matrix
    return with_parts(item, changes)


class Conversion:
    """Converts the Vars in containers, which it copies. What is shared stays so."""

    def __init__(self, convert: Callable[[Var], Var]) -> None:
        self._convert = convert
        self._made: dict[int, tuple[object, object]] = {}

    def __call__(self, part: Part) -> object:
        item = part.value
        if isinstance(item, Var) and part.is_in_object and not item.requires_grad:
            return item
        if id(item) in self._made:
            return self._made[id(item)][1]
        self._made[id(item)] = item, item  # for a container that holds itself
        made = item
        if isinstance(item, Var):
            made = self._convert(item)
        elif not isinstance(item, Tree) and not is_array(item):
            found = [(key, inner.value, self(inner)) for key, inner in _contents(part)]
            changes = {key: new for key, old, new in found if new is not old}
            made = _with_contents(item, changes) if changes else item
        self._made[id(item)] = item, made
        return made
