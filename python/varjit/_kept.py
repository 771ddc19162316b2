"""The host data of a gradient rule, as it was when the op was called.

A rule runs later, and the caller may change a mask or a list meanwhile. So what the rule can reach
is noted at the call. The rule is given the very objects that are still the same, and copies of the
others. What it changes in such a copy, as by adding to a log, is passed on to the original.
"""

import array
import copy
import dis
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from varjit._core import Var

T = TypeVar("T")
Parts = dict[Any, Any]

_MAX_OBJECTS = 3  # whose attributes are followed, one inside another; containers do not count
_IMMUTABLE = (int, float, complex, str, bytes, type(None), np.generic, type, ModuleType)
_STORES = {dis.opmap["STORE_DEREF"], dis.opmap["STORE_GLOBAL"]}


def _is_var(x: object) -> bool:
    return isinstance(x, Var) or hasattr(type(x), "__varjit_parts__")


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, set):
        return bool(a == b)
    a, b = np.asarray(a), np.asarray(b)
    return bool((a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes()))


class Kept:
    """A value that cannot change, and the base of those that can."""

    has_vars = False  # itself, or in its containers

    def __init__(self, value: Any) -> None:
        self.value = value

    def has_changed(self) -> bool:
        return False

    def _copy(self, afterwards: list[Callable[[], None]]) -> Any:
        raise NotImplementedError

    def _restored(self, afterwards: list[Callable[[], None]]) -> Any:
        return self._copy(afterwards) if self.has_changed() else self.value

    def give_to(self, f: Callable[[Any], T]) -> T:
        """f(the value as it was)."""
        afterwards: list[Callable[[], None]] = []
        result = f(self._restored(afterwards))
        for pass_on in afterwards:
            pass_on()
        return result


class _Elements(Kept):
    """A NumPy array, a set or a buffer."""

    def __init__(self, value: Any) -> None:
        self.value, self._then = value, copy.copy(value)

    def has_changed(self) -> bool:
        return not _same(self.value, self._then)

    def _copy(self, afterwards: list[Callable[[], None]]) -> Any:
        made = copy.copy(self._then)

        def pass_on() -> None:
            if isinstance(made, set):
                self.value |= made - self._then
            elif not _same(made, self._then):
                self.value[... if isinstance(made, np.ndarray) else slice(None)] = made

        afterwards.append(pass_on)
        return made


class _Foreign(Kept):
    """Another library's array, which cannot be compared without a wait."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._then = value.clone() if hasattr(value, "clone") else copy.copy(value)

    def has_changed(self) -> bool:
        return True

    def _copy(self, afterwards: list[Callable[[], None]]) -> Any:
        return self._then


class _Whole(Kept):
    """A value that refers to others, by keys."""

    is_container = True  # whose parts are all noted

    def __init__(self, value: Any, keep_part: Callable[[Any], Kept]) -> None:
        self.value = value
        parts = {key: keep_part(x) for key, x in self._parts(value).items()}
        self.has_vars = self.is_container and any(x.has_vars for x in parts.values())
        # A marked Var that was kept past its variable would keep all its history.
        self._then = {key: x for key, x in parts.items() if self.is_container or not x.has_vars}

    def has_changed(self) -> bool:
        now = self._parts(self.value)
        if self.is_container and len(now) != len(self._then):
            return True
        return any(
            now.get(key, self) is not x.value or x.has_changed() for key, x in self._then.items()
        )

    def _copy(self, afterwards: list[Callable[[], None]]) -> Any:
        made = self._made_of({key: x._restored(afterwards) for key, x in self._then.items()})
        given = self._parts(made)

        def pass_on() -> None:
            for key, x in self._parts(made).items():
                if given.get(key, self) is not x:
                    self._put(key, x)

        afterwards.append(pass_on)
        return made

    def _parts(self, value: Any) -> Parts:
        raise NotImplementedError

    def _made_of(self, parts: Parts) -> Any:
        raise NotImplementedError

    def _put(self, key: Any, x: Any) -> None:
        self.value[key] = x


class _Sequence(_Whole):
    def _parts(self, value: Any) -> Parts:
        return dict(enumerate(value))

    def _made_of(self, parts: Parts) -> Any:
        if isinstance(self.value, tuple):
            return getattr(self.value, "_make", type(self.value))(parts.values())
        made = copy.copy(self.value)
        made.clear()
        made.extend(parts.values())
        return made

    def _put(self, key: int, x: Any) -> None:
        if key < min(len(self._then), len(self.value)):
            self.value[key] = x
        else:
            self.value.append(x)


class _Dict(_Whole):
    def _parts(self, value: Any) -> Parts:
        return dict(value)

    def _made_of(self, parts: Parts) -> Any:
        made = copy.copy(self.value)
        made.clear()
        made.update(parts)
        return made


class _Object(_Whole):
    is_container = False

    def _parts(self, value: Any) -> Parts:
        state: Any = object.__getstate__(value)
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        return {**(attributes or {}), **slots}

    def _made_of(self, parts: Parts) -> Any:
        made = copy.copy(self.value)
        for name, x in parts.items():
            object.__setattr__(made, name, x)
        return made

    def _put(self, key: str, x: Any) -> None:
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

    def _put(self, key: Any, x: Any) -> None:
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

    def _put(self, key: int | str, x: Any) -> None:
        if isinstance(key, int):
            self.value.__closure__[key].cell_contents = x
        else:
            self.value.__globals__[key] = x


def _kind_of(x: object, objects: int) -> type[_Whole] | None:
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
    return _Object if is_data and objects < _MAX_OBJECTS else None


def _keep(x: object, objects: int, seen: dict[int, Kept]) -> Kept:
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
    elif kind := _kind_of(x, objects):
        kept = kind(x, lambda part: _keep(part, objects + (kind is _Object), seen))
    seen[id(x)] = kept
    return kept


def keep(value: object) -> Kept:
    """`value` as it is now. The Vars in it are left alone."""
    return _keep(value, 0, {})
