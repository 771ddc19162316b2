"""Turns the instructions that a function executes into guards on the state that they touch.

The tracer calls a method for each site (bytecode.py), before the instruction is executed. It gets
the running function, the instruction's argument and its operands. A write is guarded as a read is:
after the call, a guard that fails shows that the function has changed something.

Operands are users' objects. Their types are taken by `type`, since `isinstance` may run their code.
"""

import copy
import sys
import weakref
from collections.abc import Callable, Container, Sequence
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from varjit import _core
from varjit._array.floats import LiveFloat, Tape, frozen, is_float
from varjit._core import _Read as Read
from varjit._jit import bytecode, natives
from varjit._jit.guards import FUNCTION_FIELDS, MISSING, GuardWriter, look_up
from varjit._jit.natives import METHOD_DESCRIPTORS, Kind

# A function that is given an instruction's result, and returns it or a replacement.
Awaits = Callable[[Any], Any] | None
Operands = tuple[object, ...] | None  # for an instruction to use in the place of its own

_CONTENTS = vars(CellType)["cell_contents"]
_WRITTEN_IN_C = (Kind.CONSTANT, Kind.OPAQUE)


def _is_python(method: object) -> bool:
    return type(method) is FunctionType


def just_holds(x: object, name: str) -> bool:
    """Whether it just holds what this attribute is set to, with no Python to take the value."""
    found = look_up(type(x), name)
    is_slot = type(found) in natives.DATA_DESCRIPTORS
    is_plain = is_slot or look_up(type(found), "__set__") is MISSING
    return is_plain and not _is_python(look_up(type(x), "__setattr__"))


def _asking(method: Callable[..., object], args: tuple[object, ...]) -> Callable[[object], object]:
    return lambda x: method(x, *args)


class Accesses:
    """Variables, attributes and items."""

    def __init__(self, writer: GuardWriter, tape: Tape, varying: Container[str]) -> None:
        """`varying` names state that has been seen to change. Replays read its floats anew."""
        self.writer, self._tape, self._varying = writer, tape, varying
        self._registers = writer.registers
        self.float_registers: list[int] = []  # for the tape's inputs
        self._live: dict[tuple[object, ...], LiveFloat] = {}
        self._entered: set[int] = set()
        # The keys are ids. A WeakSet would run Python, in the traced code, whenever one is freed.
        self._made_functions: dict[int, weakref.ref[FunctionType]] = {}

    sites_of = staticmethod(bytecode.sites_of)

    def _make_live(self, how: Read, source: object, key: object, value: Any, name: str) -> Any:
        self.float_registers.append(self.writer.read_any(how, source, key, type(value), name))
        return self._tape.add_input(value)

    def take_floats(self, floats: list[Any], first: int) -> list[Any]:
        """What the function is given for its float arguments, which are the inputs from `first`."""
        name = "a float argument"
        if name in self._varying:
            return [
                self._make_live(Read.INPUT, None, i, x, name) for i, x in enumerate(floats, first)
            ]
        for i, x in enumerate(floats, first):
            self.writer.guard_input(i, x, name)
        return floats

    def _load(
        self, how: Read, source: object, key: object, name: str, is_loaded: bool = True
    ) -> Awaits:
        """Guards a place. With `is_loaded`, the instruction's result comes from there."""
        writer = self.writer
        is_free = is_loaded and name in self._varying and writer.is_new_read(how, source, key)
        if not is_free or not is_float(value := _core._read(how, source, key, None)):
            writer.read(how, source, key, name)
            return None

        def make_live(result: object) -> object:
            if result is not value:
                writer.read(how, source, key, name)
                return result
            if (place := (how, id(source), key)) not in self._live:
                self._live[place] = self._make_live(how, source, key, value, name)
            return self._live[place]

        return make_live

    def use(self, _f: object, _: object, *operands: object) -> None:
        for operand in operands:
            self.writer.escape(operand)

    def match(self, _f: object, _: object, subject: object, cls: Any, keywords: Any) -> None:
        self.attribute(cls, "__match_args__")
        positions = look_up(cls, "__match_args__")
        for name in (*keywords, *(positions if type(positions) is tuple else ())):
            self.attribute(subject, name)
        self.writer.expose(subject)

    def make_function(self, _f: object, _: object, *operands: object) -> Awaits:
        self.use(None, None, *operands)
        return self._note_function

    def _note_function(self, f: FunctionType) -> FunctionType:
        self._made_functions[id(f)] = weakref.ref(f)
        return f

    def enter(self, f: FunctionType, is_users: bool, *packed: Any) -> None:
        writer = self.writer
        for x in self._unpacked(packed):
            writer.escape(x)
        if id(f) not in self._registers:
            made = self._made_functions.get(id(f))
            if not is_users or (made is not None and made() is f):
                return
            writer.constant(f)  # which C code has found
        if id(f) in self._entered:
            return
        self._entered.add(id(f))
        if natives.is_fixed_function(f):
            return
        name = f"the function {f.__qualname__}"
        writer.constant(f.__globals__, "the globals")
        for field in ("__code__", "__globals__", "__defaults__", "__kwdefaults__"):
            value = writer.read(Read.DESCRIPTOR, f, FUNCTION_FIELDS[field], name)
            if "defaults" in field:
                writer.escape(value)
        if f.__closure__ is not None:
            writer.read(Read.DESCRIPTOR, f, FUNCTION_FIELDS["__closure__"], name)
            for i in range(len(f.__closure__)):
                writer.read(Read.INDEX, f.__closure__, i, name)

    def enter_numpy(self, _f: object, _: object, *arguments: Any) -> tuple[object, ...]:
        self.writer.guard_numpy_settings()
        for x in (*arguments, *self._unpacked(arguments)):
            self.writer.expose(x)
        return tuple(map(frozen, arguments))

    @staticmethod
    def _unpacked(variables: Sequence[Any]) -> list[object]:
        found: list[object] = []
        for x in variables:
            if type(x) is CellType:
                x = _core._read(Read.DESCRIPTOR, x, _CONTENTS, None)
                found.append(x)
            if type(x) in (tuple, dict):
                found += x.values() if type(x) is dict else x
        return found

    def load_global(self, f: Any, name: str) -> Awaits:
        if name in f.__globals__:
            self.writer.constant(f.__globals__, "the globals")
            return self._load(Read.ITEM, f.__globals__, name, f"the global {name}")
        self.store_global(f, name)
        self.writer.constant(f.__builtins__, "the builtins")
        self.writer.read(Read.ITEM, f.__builtins__, name, name)
        return None

    def store_global(self, f: FunctionType, name: str) -> None:
        self.writer.constant(f.__globals__, "the globals")
        self.writer.read(Read.ITEM, f.__globals__, name, f"the global {name}")

    def load_cell(self, _f: object, name: str, cell: object) -> Awaits:
        if id(cell) not in self._registers:
            return None
        return self._load(Read.DESCRIPTOR, cell, _CONTENTS, f"the variable {name}")

    def store_cell(self, _f: object, name: str, cell: object) -> None:
        if id(cell) in self._registers:
            self.writer.read(Read.DESCRIPTOR, cell, _CONTENTS, f"the variable {name}")

    def load_module(self, _f: object, name: str) -> None:
        self.writer.constant(sys.modules, "sys.modules")
        self.writer.read(Read.ITEM, sys.modules, name, f"the module {name}")

    def _class_attribute(self, cls: type, name: str) -> Any:
        writer = self.writer
        if writer.once(id(cls), name) and not cls.__flags__ & natives.IMMUTABLE_TYPE:
            for base in writer.older_classes(cls):
                writer.constant(base)
                writer.read(Read.CLASS_ATTRIBUTE, base, name, f"{base.__name__}.{name}")
        return look_up(cls, name)

    def _class_float(self, cls: type, name: str) -> Awaits:
        if id(cls) in self.writer.made_classes or cls.__flags__ & natives.IMMUTABLE_TYPE:
            self._class_attribute(cls, name)
            return None
        self.writer.constant(cls)
        return self._load(Read.CLASS_ATTRIBUTE, cls, name, f"{cls.__name__}.{name}")

    def load_inherited(self, _f: object, name: str, cls: type, x: object) -> None:
        order = x.__mro__ if issubclass(type(x), type) and cls in x.__mro__ else type(x).__mro__  # type: ignore[attr-defined]
        for base in order[order.index(cls) + 1 :] if cls in order else ():
            self._class_attribute(base, name)
        self.writer.escape(x)

    def load_method(self, _f: object, name: str, x: object) -> None:
        self.attribute(x, name, is_called=True)

    def load_attribute(self, _f: object, name: str, x: object) -> Awaits:
        return self.attribute(x, name, is_loaded=True)

    def _for_store(self, target: object, operands: Sequence[object]) -> Operands:
        """What outlives the call gets plain floats."""
        is_live = LiveFloat in map(type, operands) and id(target) in self._registers
        return tuple(map(frozen, operands)) if is_live else None

    def store_attribute(self, _f: object, name: str, *operands: object) -> Operands:
        self.attribute(operands[-1], name)
        self.use(None, None, *operands)
        return self._for_store(operands[-1], operands) if just_holds(operands[-1], name) else None

    def attribute(
        self, x: Any, name: str, is_called: bool = False, is_loaded: bool = False
    ) -> Awaits:
        """Guards each place where the interpreter may look for it."""
        cls, writer = type(x), self.writer
        if cls is super:
            return self.load_inherited(None, name, x.__thisclass__, x.__self__)  # type: ignore[func-returns-value]
        if cls is MethodType and look_up(cls, name) is MISSING:
            return self.attribute(x.__func__, name, is_called, is_loaded)
        is_class = issubclass(cls, type)
        if (is_class and id(x) not in writer.made_classes) or issubclass(cls, ModuleType):
            writer.constant(x)
        is_older = id(x) in self._registers and cls is not _core.Var  # a Var has its shadow
        own = writer.attributes(x) if is_older and not is_class else None
        label = f"{x.__name__ if issubclass(cls, ModuleType) else cls.__name__}.{name}"

        holder = x if is_class else cls
        if is_loaded and is_float(look_up(holder, name)) and name not in (own or ()):
            if own is not None:
                writer.read(Read.ITEM, own, name, label)
            return self._class_float(holder, name)
        found = self._class_attribute(cls, name)
        if is_class:
            self._class_attribute(x, name)
        if not is_older:
            if cls is np.ndarray and name == "base":  # of a view that was guarded alone
                writer.escape(x.base)
            return None

        if type(found) in natives.DATA_DESCRIPTORS:
            return self._field(x, found, label, is_loaded)
        if issubclass(type(found), property) and writer.kind(found.fget) in _WRITTEN_IN_C:
            writer.read(Read.CALL, x, found.fget, label)
        elif self._is_found_by_c(x, found, name in (own or ()), is_called):
            writer.escape(x)
        return None if own is None else self._load(Read.ITEM, own, name, label, is_loaded)

    def _is_found_by_c(self, x: object, found: object, is_own: bool, is_called: bool) -> bool:
        """Whether C code reads the object to find an attribute, or hides it in a bound method."""
        if id(x) not in self.writer.pending or self.writer.kind(x) is Kind.CONSTANT or is_own:
            return False
        if found is MISSING:
            fallback = look_up(type(x), "__getattr__")
            is_opaque = self.writer.kind(x) is Kind.OPAQUE
            return is_opaque if fallback is MISSING else not _is_python(fallback)
        binds = look_up(type(found), "__get__") is not MISSING
        is_followed = type(found) in (FunctionType, property, staticmethod, classmethod)
        return binds and not is_followed and not (is_called and type(found) in METHOD_DESCRIPTORS)

    def _field(self, x: object, descriptor: object, name: str, is_loaded: bool) -> Awaits:
        """A slot, or what C code computes, such as an array's shape."""
        writer = self.writer
        if not writer.is_new_read(Read.DESCRIPTOR, x, descriptor):
            return None
        first, second = (_core._read(Read.DESCRIPTOR, x, descriptor, None) for _ in range(2))
        if first is second and is_loaded:
            return self._load(Read.DESCRIPTOR, x, descriptor, name)
        if first is second or writer.is_plain(first):
            writer.read(Read.DESCRIPTOR, x, descriptor, name)
        elif issubclass(type(x), type):  # its __dict__
            writer.escape(writer.read(Read.DESCRIPTOR, x, descriptor, name, lasts=False))
        else:  # a new view of it
            writer.escape(x)
        return None

    def _is_simple_key(self, key: Any) -> bool:
        if type(key) is slice:
            key = key.start, key.stop, key.step
        if type(key) is tuple:
            return all(map(self._is_simple_key, key))
        return type(key) is type or self.writer.is_plain(key)

    def _is_array_key(self, key: Any) -> bool:
        if type(key) in (tuple, list):
            return all(map(self._is_array_key, key))
        return not key.dtype.hasobject if type(key) is np.ndarray else self._is_simple_key(key)

    def probe(self, x: object, method: str, *args: object) -> bool:
        """Guards just what a container's special method gives, if that can be done."""
        writer, function = self.writer, look_up(type(x), method)
        if id(x) not in writer.pending or _is_python(function):
            return True
        is_open = writer.kind(x) is Kind.BUFFER or issubclass(type(x), natives.SUBSCRIPTABLE)
        is_simple = self._is_simple_key(args)
        picks = type(x) is np.ndarray and all(map(self._is_array_key, args))
        if not is_open or type(function) not in METHOD_DESCRIPTORS or not (is_simple or picks):
            return False
        if method == "__getitem__" and look_up(type(x), "__missing__") is not MISSING:
            return False
        if is_simple and not writer.once("probe", id(x), method, repr(args)):
            return True
        ask = _asking(function, args if is_simple else copy.deepcopy(args))
        first, second = (_core._read(Read.CALL, x, ask, None) for _ in range(2))
        writer.escape(writer.read(Read.CALL, x, ask, writer.name(x), lasts=first is second))
        return True

    def item(self, x: Any, key: Any, is_loaded: bool = False) -> Awaits:
        writer, method = self.writer, look_up(type(x), "__getitem__")
        writer.escape(key)
        if id(x) not in writer.pending:
            return None
        how = None
        if is_function := type(key) is FunctionType and id(key) in self._registers:
            writer.constant(key)
        is_hashed = is_function or (self._is_simple_key(key) and type(key) is not slice)
        if method is dict.__getitem__ and is_hashed:
            is_made = look_up(type(x), "__missing__") is not MISSING and not dict.__contains__(
                x, key
            )
            how = None if is_made else Read.ITEM
        elif method in (list.__getitem__, tuple.__getitem__) and type(key) is int:
            how = Read.INDEX
        if how is None:
            if not self.probe(x, "__getitem__", key):
                writer.escape(x)
            return None
        return self._load(how, x, key, f"{writer.name(x)}[{key!r:.40}]", is_loaded)

    def load_item(self, _f: object, _: object, x: object, key: object) -> Awaits:
        return self.item(x, key, is_loaded=True)

    def load_slice(self, _f: object, _: object, x: object, start: object, stop: object) -> None:
        self.use(None, None, start, stop)
        self.item(x, slice(start, stop))

    def store_item(self, _f: object, _: object, value: object, x: object, key: object) -> Operands:
        self.writer.escape(value)
        is_simple = type(x) in (dict, list, np.ndarray) and type(key) is not slice
        self.item(x, key) if is_simple else self.use(None, None, x, key)
        is_held = self.writer.kind(x) is Kind.CONTAINER
        return self._for_store(x, (value, x, key)) if is_held else None

    def contains(self, _f: object, _: object, key: object, x: object) -> None:
        self.writer.escape(key)
        if not (issubclass(type(x), dict | set) and self.probe(x, "__contains__", key)):
            self.writer.escape(x)

    def test(self, _f: object, _: object, x: object) -> None:
        if self.writer.kind(x) is Kind.CONSTANT:
            return
        method = "__len__" if look_up(type(x), "__bool__") is MISSING else "__bool__"
        if not self.probe(x, method):
            self.writer.escape(x)
