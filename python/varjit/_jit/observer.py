"""The observer's handling of calls. Python functions are traced in their turn; this is for C's."""

import abc
import gc
import string
import sys
from collections.abc import Container, Sequence
from functools import partial
from types import FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any, cast

import numpy as np

from varjit import _core
from varjit._array.floats import LiveFloat, Tape, frozen
from varjit._custom.kept import Kept
from varjit._jit import natives
from varjit._jit.accesses import Accesses, Awaits, Operands, just_holds
from varjit._jit.guards import GuardWriter, look_up
from varjit._jit.natives import Kind, Unsure

# A method's name starts with a dot.
_READS_ATTRIBUTE = ("getattr", "hasattr", ".__getattribute__")
_WRITES_ATTRIBUTE = ("setattr", "delattr", ".__setattr__", ".__delattr__")
_READS_ALL_ATTRIBUTES = (".__reduce__", ".__reduce_ex__", ".__getstate__")


def _formats_attributes(template: str) -> bool:
    """As "{0.scale}" does."""
    parts = string.Formatter().parse(template)
    return any(
        "." in (field or "") or _formats_attributes(spec or "") for _, field, spec, _ in parts
    )


def _check_finaliser(cls: type) -> None:
    """An instance in a cycle is finalised by the garbage collector, which is not traced."""
    finaliser = look_up(cls, "__del__")
    if type(finaliser) is FunctionType and not natives.is_in_library(finaliser):
        raise Unsure(f"it makes a {cls.__name__}, which has a __del__")


class Observer(Accesses):
    def __init__(self, writer: GuardWriter, tape: Tape, varying: Container[str]) -> None:
        super().__init__(writer, tape, varying)
        self.has_seen_call = False  # as the recorder's own call of the function is one
        self.doubt: str | None = None
        self.made_for_rules: list[Kept] = []  # host data that the call made, and its rules keep

    def call(self, f: FunctionType, names: Any, *operands: Any) -> Awaits | Operands:
        """The operands are the callee, its arguments and, if `names` is None, their names."""
        callee, values = operands[0], operands[1:]
        if type(callee) is FunctionType:
            return None
        if callee is type and len(values) == 1:  # varjit's own code must know a LiveFloat
            is_hidden = type(values[0]) is LiveFloat and not natives.is_in_library(f)
            return (type, values[0]._value) if is_hidden else None
        if callee is id and (natives.is_in_library(f) or f.__module__ == "copy"):
            return None  # which only tell objects apart by it
        if callee is sys._getframe and natives.is_in_library(f):
            return None  # for the caller's line
        if names is None:
            names, values = values[-1], values[:-1]
        count = len(values) - len(names)
        kwargs = dict(zip(names, values[count:], strict=True)) if names else {}
        awaits = self._call(callee, values[:count], kwargs)
        if LiveFloat in map(type, values) and natives.needs_real_floats(callee):
            if awaits is not None:  # only one of the two can be had
                self.doubt = f"it passes a float that changes to {natives.name_of(callee)}"
            return tuple(map(frozen, operands))
        if callee is setattr:
            is_store = len(values) == 3 and type(values[1]) is str and just_holds(*values[:2])
        else:
            is_store = bool(values) and type(callee) is MethodDescriptorType
        return awaits or (self._for_store(values[0], operands) if is_store else None)

    def call_unpacked(
        self, _f: object, _: object, callee: object, *packed: Any
    ) -> Awaits | Operands:
        """`packed` are the arguments and, if there are any, the keyword arguments."""
        self.has_seen_call = True
        self.use(None, None, *packed)
        # Other iterables could be used up. Whatever they hold has escaped.
        args = tuple(packed[0]) if type(packed[0]) in (tuple, list) else ()
        kwargs = packed[-1] if packed[1:] and type(packed[-1]) is dict else {}
        awaits = self._call(callee, args, kwargs)
        is_live = LiveFloat in map(type, (*args, *kwargs.values()))
        if awaits is not None or not is_live or not natives.needs_real_floats(callee):
            return awaits
        named = {name: frozen(x) for name, x in kwargs.items()}
        return callee, tuple(map(frozen, args)) or packed[0], *(named or x for x in packed[1:])

    def _call(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Awaits:
        cls = type(callee)
        if cls is MethodType:
            return self._call(callee.__func__, (callee.__self__, *args), kwargs)
        if cls is _core._InPlace:
            return self._call(callee.__wrapped__, args, kwargs)
        if cls is partial:
            return self._call(callee.func, (*callee.args, *args), callee.keywords | kwargs)
        if cls is FunctionType or type(look_up(cls, "__call__")) is FunctionType:
            return None
        if issubclass(cls, type):
            return self._construct(callee, args, kwargs)
        if cls is natives.CACHED:
            return self._call_cached(callee, args, kwargs)
        if self.writer.kind(callee) is not Kind.CONSTANT:  # such as a weak reference
            self.writer.escape(callee)
            if not issubclass(cls, natives.PURE_CALLABLES):
                raise Unsure(f"it calls {natives.name_of(callee)}")
            self.use(None, None, *args, *kwargs.values())
            return None

        if (owner := self.writer.owner_of(callee)) is not None:
            args = (owner, *args)
        name = getattr(callee, "__name__", "")
        module = getattr(callee, "__module__", None)
        if name == "__new__":
            for made in args[:2]:  # the first may be the method's owner
                if issubclass(type(made), type):
                    _check_finaliser(made)
        if (module, name) == ("builtins", "globals"):  # which have their register
            return None
        if f"{module}.{name}" in natives.READ_AGAIN:
            return lambda result: self.writer.guard_result(callee, result, f"{module}.{name}()")
        if args and module in (None, "builtins", "varjit._core"):
            is_done, awaits = self._call_known(name if module else f".{name}", args)
            if is_done:
                return awaits
        self._call_pure(callee, args, kwargs)
        return None

    def _call_pure(self, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        writer, values = self.writer, (*args, *kwargs.values())
        natives.check_pure(callee, values)
        if is_numpy := natives.is_numpy(callee):
            writer.guard_numpy_settings()
        for x in values:
            if id(x) not in writer.registers:
                continue
            if issubclass(type(x), type):  # which it may call
                natives.check_pure(natives.native_base(x))
            writer.expose(x) if is_numpy else writer.escape(x)

    def _call_known(self, name: str, args: Sequence[Any]) -> tuple[bool, Awaits]:
        """Those that read less than all that they are given, or more. Returns whether it is one."""
        writer, x, rest = self.writer, args[0], args[1:]
        if name in _READS_ATTRIBUTE and rest and type(rest[0]) is str:
            return True, self.attribute(x, rest[0], is_loaded=name != "hasattr")
        if name in _WRITES_ATTRIBUTE and rest and type(rest[0]) is str:
            self.store_attribute(None, rest[0], *rest[1:], x)
        elif name in _READS_ALL_ATTRIBUTES:
            writer.expose(x)
        elif name in (".format", ".format_map") and isinstance(x, str) and _formats_attributes(x):
            raise Unsure("it has a format string that reads attributes")
        elif name == "vars":
            self.attribute(x, "__dict__")
        elif name in ("isinstance", "issubclass", "callable"):
            self.use(None, None, *rest)
            if rest and id(rest[0]) in writer.registers and isinstance(rest[0], abc.ABCMeta):
                self._guard_registered_classes()
        elif name == "id" or (name == "hash" and look_up(type(x), "__hash__") is object.__hash__):
            writer.pin(x)
        elif name == "len":
            return self.probe(x, "__len__"), None
        elif name == ".get" and type(x) is dict and rest:
            return True, self.item(x, rest[0], is_loaded=True)
        elif name == ".__call__" and issubclass(type(x), type):  # from a metaclass's
            return True, self._construct(x, rest, {})
        elif name == "__build_class__":
            return True, self._note_class
        elif name == "_from_dlpack" and issubclass(type(x), np.ndarray):
            self._share(x)
        else:
            if name == "_with_rule":  # which puts the rule in the graph
                self._pin_reachable(args[4])
            return False, None
        return True, None

    def _construct(self, cls: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Awaits:
        if cls is super:
            return None
        _check_finaliser(cls)
        self.writer.guard_class(cls)
        if (base := natives.native_base(cls)) is not object:
            self._call_pure(base, args, kwargs)
        if cls is FunctionType:
            return self._note_function
        return self._note_class if issubclass(cls, type) else None

    def _guard_registered_classes(self) -> None:
        if self.writer.once("abc"):
            token = abc.get_cache_token
            self.writer.guard_result(token, token(), "the classes registered with an ABC")

    def _note_class(self, cls: Any) -> Any:
        if issubclass(type(cls), type) and id(cls) not in self.writer.registers:
            self.writer.made_classes[id(cls)] = cls
        return cls

    def _call_cached(self, cached: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Awaits:
        """A cache's answer is read at each call, as an attribute is."""
        writer = self.writer
        if id(cached) not in writer.registers:
            return None
        if (wrapped := getattr(cached, "__wrapped__", None)) is not None:
            writer.constant(wrapped)
        for x in (*args, *kwargs.values()):
            if id(x) in writer.registers:
                writer.escape(x)
                writer.constant(x)
        ask = partial(cached, *args, **kwargs)
        name = f"the result of {natives.name_of(cached)}"
        return lambda result: writer.guard_result(ask, result, name)

    def _share(self, array: np.ndarray[Any, Any]) -> None:
        """The recording reads this very memory, whatever it then holds."""
        for owner in natives.owners_of_memory(array):
            self.writer.pin(owner)
        for name in ("shape", "strides", "dtype"):
            self.attribute(array, name)

    def _pin_reachable(self, kept: object) -> None:
        """A gradient rule, say, runs long after the call, with the recorded call's objects."""
        found, seen = [kept], set()
        for x in found:
            if id(x) in seen or issubclass(type(x), type | ModuleType):
                continue
            seen.add(id(x))
            if id(x) in self.writer.registers:
                self.writer.pin(x)
            elif type(x) is FunctionType:
                found += [x.__closure__, x.__defaults__, x.__kwdefaults__]
            else:
                found += gc.get_referents(x)
                if issubclass(type(x), Kept) and id(vars(x)["value"]) not in self.writer.registers:
                    self.made_for_rules.append(cast(Kept, x))
