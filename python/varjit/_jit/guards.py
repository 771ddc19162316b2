"""Writes the guards of a recording: checks that the Python state that it read is as it was.

Guards run in order (python/bindings/guards.cpp). Each reads one value, such as a dict's item, from
an object in a *register*, and either compares it or puts it in another register. So they follow the
paths that the function took, and keep nothing on those paths alive. Another object will do if it
has the same type and what was read of it is the same; which objects are one and the same must not
change.

An object from before the call has a register from the moment that the function first sees it. So an
object with none was made during the call, and needs no guards.

A container or array starts out *pending*: only the items that were asked for are guarded. It may
then be only in a variable or on the stack. Before C code gets it in any other way it *escapes*, and
all that it holds is guarded.
"""

import array
import contextvars
import gc
import operator
import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from varjit import _core
from varjit._core import _Expect as Expect
from varjit._core import _Read as Read
from varjit._jit import natives
from varjit._jit.natives import Kind, Unsure, native_base

MISSING: Any = object()
_Place = tuple[Read, int, object]  # how a value is read, from which register, and by what key

_MAX_GUARDS = 1_000_000
# Limits on the data that C code was given, which the guards compare at each call. The function may
# use little of it, so a plain call could be far quicker.
_MAX_CONTAINERS, _MAX_BYTES = 10_000, 32 << 20
_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor".split()
# What the interpreter, NumPy and varjit's core look up in a class, with no instruction to show it.
_DUNDERS = tuple(
    f"__{name}__"
    for name in (
        *(prefix + name for name in _BINARY for prefix in ("", "r", "i")),
        *"new init call getattr getattribute setattr delattr get set delete set_name len".split(),
        *"getitem setitem delitem missing contains iter next reversed length_hint bool".split(),
        *"eq ne lt le gt ge hash repr str format bytes neg pos abs invert int float".split(),
        *"complex index round trunc floor ceil enter exit instancecheck subclasscheck".split(),
        *"class_getitem init_subclass class array array_ufunc array_function".split(),
        *"array_interface array_finalize array_wrap buffer dlpack varjit_parts".split(),
    )
)
_SPECIAL_NAMES = (*_DUNDERS, "keys")
_NUMPY_ATTRIBUTES = ("shape", "ndim", "size", "dtype", "real", "imag")  # that it looks for
FUNCTION_FIELDS = vars(FunctionType)
_ELEMENT_TYPES = {np.ndarray: "dtype", array.array: "typecode", memoryview: "format"}
# A list of all that a container holds, whatever methods a subclass has.
_LISTINGS: dict[type, Callable[[Any], list[object]]] = {
    dict: lambda x: [*dict.keys(x), *dict.values(x)],
    defaultdict: lambda x: [*dict.keys(x), *dict.values(x), x.default_factory],
    OrderedDict: lambda x: [*OrderedDict.keys(x), *OrderedDict.values(x)],
    deque: lambda x: [*deque.__iter__(x), x.maxlen],
    set: lambda x: [*set.__iter__(x)],
    frozenset: lambda x: [*frozenset.__iter__(x)],
}


def look_up(cls: type, name: str) -> Any:
    """As it stands in the class or a base, or MISSING."""
    return _core._read(Read.CLASS_ATTRIBUTE, cls, name, MISSING)


def _identify(how: Read, source: object, key: object) -> tuple[object, ...]:
    is_function = how is Read.CALL or how is Read.DESCRIPTOR  # which the guards keep alive
    return how, id(source), id(key) if is_function else key


def _thread_dict(local: threading.local) -> object:
    return threading.local.__getattribute__(local, "__dict__")


def _numpy_settings() -> tuple[str, ...]:
    return tuple(map(str, (*np.geterr().values(), *np.get_printoptions().values())))


class GuardWriter:
    def __init__(self) -> None:
        self.guards = _core._Guards()
        self.subjects: list[str] = []  # of each guard, for a warning
        self.pending: set[int] = set()
        self.registers: dict[int, int] = {}  # by an object's id
        self.witnesses: list[weakref.ref[Any]] = []  # the guards cannot pass once one is dead
        self.made_classes: dict[int, type] = {}
        self._values: list[Any] = []  # by register, as are the next two
        self._names: list[str] = []
        self._lasting: list[int] = []  # the registers that the call must leave as they are
        self._constants: set[int] = set()
        self._done: dict[tuple[object, ...], Any] = {}
        self._kinds: dict[int, tuple[type, Kind]] = {}
        self._containers = self._bytes = 0
        self._root = self._add(None, "", constant=True)
        self._numpy_settings = _numpy_settings()

    def start(self, f: object, inputs: list[Any]) -> None:
        """The inputs lie in containers that were made for the call, so they have escaped."""
        if not self.is_plain(f):
            self.constant(f)
        for i, value in enumerate(inputs):
            self.guard_input(i, value, "an argument")
            self.escape(value)

    def guard_input(self, number: int, value: object, name: str) -> None:
        self._guard((Read.INPUT, self._root, number), value, name)

    def kind(self, value: object) -> Kind:
        known = self._kinds.get(id(type(value)))
        if known is None:
            known = self._kinds[id(type(value))] = type(value), natives.kind_of(type(value))
        return known[1]

    def is_plain(self, value: object) -> bool:
        if type(value) is tuple:
            return all(map(self.is_plain, value))
        return self.kind(value) is Kind.PLAIN

    def name(self, value: object) -> str:
        return self._names[self.registers[id(value)]]

    def _add(self, value: object, name: str, constant: bool = False) -> int:
        register = self.guards.add_constant(value) if constant else self.guards.add_register()
        if constant:
            self._constants.add(register)
        if value is not None:
            self.registers[id(value)] = register
        self._values.append(value)
        self._names.append(name)
        return register

    def _write(
        self,
        place: _Place,
        name: str,
        expect: Expect,
        expected: object = None,
        register: int = 0,
    ) -> None:
        if len(self.subjects) >= _MAX_GUARDS:
            raise Unsure(f"it reads more than {_MAX_GUARDS:,} Python values")
        self.guards.add(*place, expect, expected, register)
        self.subjects.append(name)

    def _require(self, value: object, expect: Expect, expected: object) -> None:
        place = Read.ITSELF, self.registers[id(value)], None
        self._write(place, self.name(value), expect, expected)

    def _guard(self, place: _Place, value: object, name: str, lasts: bool = True) -> None:
        if value is MISSING:
            self._write(place, name, Expect.NOTHING)
        elif self.is_plain(value):
            self._write(place, name, Expect.ALIKE, value)
        elif id(value) in self.registers:
            self._write(place, name, Expect.SAME, register=self.registers[id(value)])
        elif self.kind(value) is Kind.CONSTANT or natives.is_fixed_function(value):
            self._write(place, name, Expect.SAME, register=self.constant(value, name))
        else:
            register = self._add(value, name)
            expect = Expect.OBJECT if lasts else Expect.TEMPORARY
            self._write(place, name, expect, type(value), register)
            if lasts:
                self._lasting.append(register)
            self._meet(value)

    def constant(self, value: object, name: str = "") -> int:
        """The register of an object that no path leads to, or that only itself can stand for."""
        register = self.registers.get(id(value))
        if register is None:
            register = self._add(value, name or natives.name_of(value), constant=True)
            self._meet(value)
        elif register not in self._constants:
            place, name = (Read.ITSELF, register, None), self._names[register]
            register = self._add(value, name, constant=True)
            self._write(place, name, Expect.SAME, register=register)
        return register

    def pin(self, value: object) -> None:
        """Lets no other object stand for this one, without keeping it alive."""
        register = self.registers.get(id(value))
        if register is None or register in self._constants or not self.once("pin", register):
            return
        if type(value).__weakrefoffset__ == 0:
            self.constant(value)
            return
        self.witnesses.append(weakref.ref(value))
        self._require(value, Expect.REFERENT, self.witnesses[-1])

    def once(self, *key: object) -> bool:
        is_new = key not in self._done
        self._done[key] = None
        return is_new

    def _meet(self, value: Any) -> None:
        """Guards what C code may use of an object whatever the instruction."""
        cls, kind = type(value), self.kind(value)
        self.guard_class(cls)
        base = native_base(cls) if kind in (Kind.CONSTANT, Kind.WRAPPER) else cls
        if issubclass(cls, type):
            self._guard_special_methods(value)
        elif cls is FunctionType and self.registers[id(value)] not in self._constants:
            self.read(Read.DESCRIPTOR, value, FUNCTION_FIELDS["__code__"], self.name(value))
        elif cls in (_core._Pattern, operator.itemgetter):  # no guard can read what these hold
            self.pin(value)
        elif kind is Kind.INSTANCE and look_up(cls, "keys") is not MISSING:  # as `**value` does
            if (own := self.attributes(value)) is not None:
                self.read(Read.ITEM, own, "keys", self.name(value))
        elif base in natives.FIELDS:
            for field in natives.FIELDS[base]:
                part = vars(base)[field].__get__(value)
                if kind is Kind.WRAPPER:
                    self.read(Read.DESCRIPTOR, value, vars(base)[field], self.name(value))
                    self.escape(part)
                elif not self.is_plain(part):
                    self.constant(part)
        elif kind is not Kind.INSTANCE and (kind is not Kind.CONSTANT or self._is_live(value)):
            self.pending.add(id(value))

    @staticmethod
    def _is_live(constant: object) -> bool:
        """Whether C code could do with it what no guard would see."""
        return callable(constant) or type(constant) is contextvars.ContextVar

    def guard_class(self, cls: type) -> None:
        if not cls.__flags__ & natives.IMMUTABLE_TYPE and id(cls) not in self.registers:
            for base in self.older_classes(cls):
                self.constant(base)

    def older_classes(self, cls: type) -> Iterable[type]:
        """The class, or if the function has made it, those of its bases that it has not."""
        if id(cls) not in self.made_classes:
            return (cls,)
        return [base for base in cls.__mro__ if id(base) not in self.made_classes]

    def _guard_special_methods(self, cls: type) -> None:
        if cls.__flags__ & natives.IMMUTABLE_TYPE:
            return
        found = tuple(_core._read(Read.CLASS_ATTRIBUTE, cls, x, ...) for x in _SPECIAL_NAMES)
        self._require(cls, Expect.CLASS, (cls.__mro__, _SPECIAL_NAMES, found))
        for method in found:
            if not self.is_plain(method) and type(method) not in natives.METHOD_DESCRIPTORS:
                self.constant(method)

    def is_new_read(self, how: Read, source: object, key: object) -> bool:
        return _identify(how, source, key) not in self._done

    def read(self, how: Read, source: object, key: object, name: str, lasts: bool = True) -> Any:
        """Guards a value of an object that has a register, and returns it as it first was.

        A place is guarded before it is first written too, so a later read needs no guard.
        """
        place = _identify(how, source, key)
        try:
            return self._done[place]
        except KeyError:
            value = self._done[place] = _core._read(how, source, key, MISSING)
            self._guard((how, self.registers[id(source)], key), value, name, lasts)
            return value

    def guard_result(self, function: Callable[[], object], result: object, name: str) -> object:
        self._guard((Read.CALL, self._root, lambda _: function()), result, name)
        return result

    def guard_numpy_settings(self) -> None:
        if self.once("NumPy's settings"):
            self.guard_result(_numpy_settings, self._numpy_settings, "a setting of NumPy")

    def read_any(self, how: Read, source: object, key: object, cls: type, name: str) -> int:
        """A register for a number whose value may differ from call to call."""
        place = how, self._root if how is Read.INPUT else self.registers[id(source)], key
        register = self._add(None, name)
        self._write(place, name, Expect.TEMPORARY, cls, register)
        return register

    def attributes(self, x: object) -> dict[str, Any] | None:
        """The dict of an object that has a register."""
        cls = type(x)
        if issubclass(cls, ModuleType):
            own: dict[str, Any] = _core._read(Read.DICT, x, None, None)
            self.constant(own, self.name(x))
            return own
        if issubclass(cls, threading.local):
            return self.read(Read.CALL, x, _thread_dict, self.name(x))  # type: ignore[no-any-return]
        return self.read(Read.DICT, x, None, cls.__name__) if cls.__dictoffset__ else None

    def escape(self, value: Any) -> None:
        """Guards all that C code can reach from a value, short of instances' attributes."""
        if id(value) not in self.pending:
            return
        self.pending.remove(id(value))
        kind, name = self.kind(value), self.name(value)
        if kind is Kind.CONTAINER:
            self._escape_container(value, native_base(type(value)), name)
        elif kind is Kind.BUFFER:
            self._escape_buffer(value, name)
        elif type(value) is contextvars.ContextVar:
            self.escape(self.read(Read.CALL, value, contextvars.ContextVar.get, name))
        elif kind is Kind.OPAQUE or type(value) is natives.CACHED:
            raise Unsure(f"it uses {name}, a {type(value).__name__} whose state cannot be seen")
        elif type(look_up(type(value), "__call__")) is not FunctionType:
            natives.check_pure(value)
            self.escape(self.owner_of(value))

    def owner_of(self, method: object) -> Any:
        """What a C method is bound to. That is from before the call if the method is."""
        owner = natives.owner_of(method)
        if id(method) in self.registers and not self.is_plain(owner):
            self.constant(owner, self.name(method))
        return owner

    def _escape_container(self, value: Any, base: type, name: str) -> None:
        def derived(source: object, function: object) -> Any:
            return self.read(Read.CALL, source, function, name, lasts=False)

        if issubclass(base, list | tuple):
            self._escape_items(value, base, name)
        elif base in natives.VIEWS:
            self.escape(derived(value, gc.get_referents))
        elif base is weakref.ref:
            self.escape(self.read(Read.CALL, value, weakref.ref.__call__, name))
        elif base in (SimpleNamespace, threading.local):
            self.escape(self.attributes(value))
        else:
            self.escape(derived(value, _LISTINGS[base]))

    def _spend(self, name: str, containers: int = 0, size: int = 0) -> None:
        self._containers, self._bytes = self._containers + containers, self._bytes + size
        if self._containers > _MAX_CONTAINERS or self._bytes > _MAX_BYTES:
            raise Unsure(f"{name} is too large to compare at each call")

    def _escape_items(self, sequence: Any, base: Any, name: str) -> None:
        items = tuple(base.__iter__(sequence))
        if all(self.kind(x) is Kind.PLAIN for x in {type(x): x for x in items}.values()):
            self._spend(name, size=8 * len(items))
            self._require(sequence, Expect.ELEMENTS, items)
            return
        self._spend(name, containers=sum(self.kind(x) is Kind.CONTAINER for x in items))
        self.read(Read.CALL, sequence, len if type(sequence) is base else base.__len__, name)
        for i in range(len(items)):
            self.escape(self.read(Read.INDEX, sequence, i, name))

    def _escape_buffer(self, value: Any, name: str) -> None:
        self._spend(name, size=np.asarray(value).nbytes)
        self.guard_numpy_settings()
        contents = _core._contents_of(value)
        for base, field in _ELEMENT_TYPES.items():
            if issubclass(type(value), base):
                element = self.read(Read.DESCRIPTOR, value, vars(base)[field], name)
                contents = None if getattr(element, "hasobject", False) else contents
        if contents is None:
            raise Unsure(f"it uses {name}, an array of objects")
        self._require(value, Expect.BYTES, contents)

    def expose(self, value: object, seen: set[int] | None = None) -> None:
        """Like `escape`, for C code that may also read any attribute."""
        self.escape(value)
        if id(value) not in self.registers or self.kind(value) is Kind.CONSTANT:
            return
        cls, name = type(value), self.name(value)
        seen = set() if seen is None else seen
        if cls is _core.Var or id(value) in seen:
            return
        seen.add(id(value))
        for base in self.older_classes(cls) if _core._is_python_class(cls) else ():
            for attribute in _NUMPY_ATTRIBUTES:
                self.escape(self.read(Read.CLASS_ATTRIBUTE, base, attribute, name))
        own = self.attributes(value) or {}
        self.escape(own)
        parts = list(own.values())
        for base in filter(_core._is_python_class, cls.__mro__):
            slots = [x for x in vars(base).values() if type(x) is MemberDescriptorType]
            parts += [self.read(Read.DESCRIPTOR, value, slot, name) for slot in slots]
        for part in parts:
            self.expose(part, seen)

    def first_change(self, inputs: list[Any]) -> str | None:
        """What the call has changed, of all that it read or wrote."""
        self.guards.select(self._lasting)
        found = self.guards.check(inputs)
        if isinstance(found, int):
            return self.subjects[found]
        pairs = zip(self._lasting, found, strict=True)
        return next((self._names[i] for i, x in pairs if x is not self._values[i]), None)
