"""The host data of a gradient rule, as it was when the op was called.

A rule runs later, and the caller may change a mask or a list meanwhile. So what the rule can reach
is noted at the call. The rule is given the very objects that are still the same, and copies of the
others. What it changes in such a copy, as by adding to a log, is passed on to the original.
What rules have written stays for the next rule, so that a counter counts.
"""

import array
import copy
import dis
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress, filterfalse, repeat
from numbers import Number
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from varjit._core import Var
from varjit._custom.rule_writes import writes_to
from varjit._tree import with_parts

T = TypeVar("T")
Parts = dict[Any, Any]

_MAX_DEPTH = 100
# The standard library's other objects, such as loggers, are machinery and not data.
_MACHINERY = sys.stdlib_module_names - {"argparse", "collections", "types", "builtins"}
_IMMUTABLE = (int, float, complex, str, bytes, type(None), np.generic, type, ModuleType)
_MISSING, _ANY = object(), object()
_STORES = {dis.opmap["STORE_DEREF"], dis.opmap["STORE_GLOBAL"]}


def _is_var(x: object) -> bool:
    return isinstance(x, Var) or hasattr(type(x), "__varjit_parts__")


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, set):
        return bool(a == b)
    a, b = np.asarray(a), np.asarray(b)
    return bool((a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes()))


def _differing(before: Parts, after: Parts) -> list[Any]:
    """The keys of `before` whose parts `after` lacks, and then those that only `after` has."""
    found = map(after.get, before, repeat(_MISSING))
    changed = list(compress(before, map(operator.is_not, before.values(), found)))
    return changed + list(filterfalse(before.__contains__, after))


class _Visit:
    """One call of a rule."""

    def __init__(self) -> None:
        self.afterwards: list[Callable[[], None]] = []
        self._given: dict[Kept, Any] = {}

    def restored(self, kept: "Kept") -> Any:
        if kept not in self._given:
            self._given[kept] = kept._restored(self)
        return self._given[kept]


class Kept:
    """A value that cannot change, and the base of those that can."""

    has_vars = False  # itself, or in its containers
    is_replayed = False  # so that it stands for a new one at each call under jit

    def __init__(self, value: Any) -> None:
        self.value = value

    def _restored(self, visit: _Visit) -> Any:
        return self.value

    def give_to(self, f: Callable[[Any], T]) -> T:
        """f(the value as it was)."""
        visit = _Visit()
        result = f(visit.restored(self))
        for pass_on in visit.afterwards:
            pass_on()
        return result


class _Elements(Kept):
    """A NumPy array, a set or a buffer."""

    def __init__(self, value: Any) -> None:
        self.value, self._then, self._writes = value, copy.copy(value), writes_to(value)

    def _restored(self, visit: _Visit) -> Any:
        if self.is_replayed:
            return copy.copy(self._then)
        if self._writes and _same(self._writes[...], self._then):
            return self.value
        given = self.value if _same(self.value, self._then) else copy.copy(self._then)

        def pass_on() -> None:
            if _same(given, self._then):
                return
            self._writes[...] = self._then
            if isinstance(given, set):
                self.value |= given - self._then
            elif given is not self.value:
                self.value[... if isinstance(given, np.ndarray) else slice(None)] = given

        visit.afterwards.append(pass_on)
        return given


class _Foreign(Kept):
    """Another library's array, which cannot be compared without a wait."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._then = value.clone() if hasattr(value, "clone") else copy.copy(value)

    def _restored(self, visit: _Visit) -> Any:
        return self._then


class _Whole(Kept):
    """A value that refers to others, by keys."""

    is_container = True  # whose parts are all noted

    def __init__(self, value: Any, keep_part: Callable[[Any], Kept]) -> None:
        self.value, self._writes = value, writes_to(value)
        self._then, self._inner = self._parts(value), {}
        if not all(issubclass(kind, _IMMUTABLE) for kind in set(map(type, self._then.values()))):
            self._inner = {key: keep_part(x) for key, x in self._then.items()}
        with_vars = [key for key, x in self._inner.items() if x.has_vars]
        self.has_vars = self.is_container and bool(with_vars)
        # A marked Var that was kept past its variable would keep all its history.
        for key in () if self.is_container else with_vars:
            del self._then[key], self._inner[key]

    def _as_noted(self, visit: _Visit) -> Parts:
        return self._then | {key: visit.restored(x) for key, x in self._inner.items()}

    def _wanted(self, now: Parts, visit: _Visit) -> Parts:
        parts = self._as_noted(visit)
        for key, start in self._writes.items():
            if start is _ANY or start is self._then.get(key, _MISSING):
                if key in now:
                    parts[key] = now[key]
                else:
                    parts.pop(key, None)
        return parts

    def _restored(self, visit: _Visit) -> Any:
        if self.is_replayed and not isinstance(self, _Closure | _Bound):
            return self._made_of(self._as_noted(visit))
        given, before = self.value, self._parts(self.value)
        parts = self._wanted(before, visit)
        if any(self.is_container or key in parts for key in _differing(parts, before)):
            given = self._made_of(parts)
            before = self._parts(given)

        def pass_on() -> None:
            after = self._parts(given)
            for key in _differing(before, after):
                x = after.get(key, _MISSING)
                # A number may be a counter, which the calls between have moved too.
                self._writes[key] = _ANY if isinstance(x, Number) else self._then.get(key, _MISSING)
                if given is self.value:
                    continue
                if x is not _MISSING:
                    self._put(key, x, is_new=key not in before)
                elif isinstance(self.value, dict):
                    self.value.pop(key, None)

        visit.afterwards.append(pass_on)
        return given

    def _parts(self, value: Any) -> Parts:
        raise NotImplementedError

    def _made_of(self, parts: Parts) -> Any:
        return with_parts(self.value, parts)

    def _put(self, key: Any, x: Any, is_new: bool) -> None:
        self.value[key] = x


class _Sequence(_Whole):
    def _parts(self, value: Any) -> Parts:
        return dict(enumerate(value))

    def _put(self, key: int, x: Any, is_new: bool) -> None:
        if not is_new and key < len(self.value):
            self.value[key] = x
        else:
            self.value.append(x)


class _Dict(_Whole):
    def _parts(self, value: Any) -> Parts:
        return dict(value)


class _Object(_Whole):
    is_container = False

    def _parts(self, value: Any) -> Parts:
        state: Any = object.__getstate__(value)
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        return {**(attributes or {}), **slots}

    def _put(self, key: str, x: Any, is_new: bool) -> None:
        object.__setattr__(self.value, key, x)


class _Bound(_Whole):
    """A method, or a `partial`."""

    is_container = False

    def _parts(self, value: Any) -> Parts:
        if isinstance(value, MethodType):
            return {"f": value.__func__, "self": value.__self__}
        return {"f": value.func, **dict(enumerate(value.args)), "keywords": value.keywords}

    def _made_of(self, parts: Parts) -> Any:
        f, *rest = (self._parts(self.value) | parts).values()
        if isinstance(self.value, MethodType):
            return MethodType(f, *rest)
        return partial(f, *rest[:-1], **rest[-1])

    def _put(self, key: Any, x: Any, is_new: bool) -> None:
        """Its parts cannot be replaced."""


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)


class _Closure(_Whole):
    """A function. The keys are its cells' numbers, its globals' names, and the two of _DEFAULTS."""

    is_container = False
    _DEFAULTS = ("__defaults__", "__kwdefaults__")

    def _parts(self, value: FunctionType) -> Parts:
        parts: Parts = {name: getattr(value, name) for name in self._DEFAULTS}
        for number, cell in enumerate(value.__closure__ or ()):
            try:
                parts[number] = cell.cell_contents
            except ValueError:  # it is not bound yet
                continue
        for name in _names_in(value.__code__):
            if not callable(x := value.__globals__.get(name, callable)):
                parts[name] = x
        if _STORES.isdisjoint(value.__code__.co_code[::2]) or value is not self.value:
            return parts
        # It may count its own calls.
        return {key: x for key, x in parts.items() if not isinstance(x, int)}

    def _made_of(self, parts: Parts) -> Any:
        f = self.value
        cells = [
            CellType(parts[number]) if number in parts else cell
            for number, cell in enumerate(f.__closure__ or ())
        ]
        names = f.__globals__ | {key: x for key, x in parts.items() if isinstance(key, str)}
        made = FunctionType(f.__code__, names, f.__name__, closure=tuple(cells))
        for name in self._DEFAULTS:
            setattr(made, name, parts.get(name, getattr(f, name)))
        return made

    def _put(self, key: int | str, x: Any, is_new: bool) -> None:
        if isinstance(key, int):
            self.value.__closure__[key].cell_contents = x
        else:
            self.value.__globals__[key] = x


def _kind_of(x: object) -> type[_Whole] | None:
    if isinstance(x, list | tuple | deque):
        return _Sequence
    if isinstance(x, dict):
        return _Dict
    if isinstance(x, FunctionType):
        return _Closure
    if isinstance(x, MethodType | partial):
        return _Bound
    has_attributes = hasattr(x, "__dict__") or hasattr(type(x), "__slots__")
    # A copy of what owns a resource would release it.
    is_data = has_attributes and not hasattr(type(x), "__del__")
    return _Object if is_data and type(x).__module__.partition(".")[0] not in _MACHINERY else None


def _keep(x: object, depth: int, seen: dict[int, Kept]) -> Kept:
    if isinstance(x, _IMMUTABLE):
        return Kept(x)
    if id(x) in seen:
        return seen[id(x)]
    kept = seen[id(x)] = Kept(x)  # which ends a cycle
    if _is_var(x):
        kept.has_vars = True
    elif isinstance(x, np.ndarray | set | bytearray | array.array):
        kept = _Elements(x)
    elif hasattr(type(x), "__dlpack__"):
        kept = _Foreign(x)
    elif kind := _kind_of(x):
        if depth >= _MAX_DEPTH:
            raise ValueError(
                f"a gradient rule keeps objects that nest more than {_MAX_DEPTH} deep; keep only "
                "what it needs"
            )
        kept = kind(x, lambda part: _keep(part, depth + 1, seen))
    seen[id(x)] = kept
    return kept


def keep(value: object) -> Kept:
    """`value` as it is now. The Vars in it are left alone."""
    return _keep(value, 0, {})
