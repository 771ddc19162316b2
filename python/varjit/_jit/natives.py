"""What is known of code that the tracer cannot follow: C functions and types, and NumPy.

A callable is *pure* if it reads and writes nothing but its arguments. Any other makes a recording
unsure, and so does anything that is not listed here.
"""

import abc
import array
import collections
import contextvars
import datetime
import enum
import functools
import operator
import re
import threading
import types
import typing
import weakref
from typing import Any

import numpy as np

from varjit import _core


class Unsure(Exception):
    """A replay might differ from a plain call. The message says why."""


class Role(enum.Enum):
    """How a Python function is traced."""

    USER = enum.auto()
    VARJIT = enum.auto()  # its module's functions and classes need no guards
    NUMPY = enum.auto()  # as one pure call
    SILENT = enum.auto()  # not at all, since it reads nothing that can change


class Kind(enum.Enum):
    """How a value is guarded."""

    PLAIN = enum.auto()  # immutable: by value
    CONSTANT = enum.auto()  # by identity
    INSTANCE = enum.auto()  # by type; only attributes and special methods reach what it holds
    WRAPPER = enum.auto()  # by type and FIELDS
    CONTAINER = enum.auto()  # by type and items
    BUFFER = enum.auto()  # by type and bytes
    OPAQUE = enum.auto()  # by type; C code may not be given it


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PURE_MODULES = _words(
    "builtins math cmath itertools collections types weakref unicodedata zlib binascii ml_dtypes "
    "numpy varjit functools operator typing _abc _bisect _collections _functools _heapq "
    "_operator _sre _statistics _string _struct _typing _weakref"
)
# The exceptions among those modules' functions, and among any C type's methods. The observer
# follows a direct call of those that read attributes.
_IMPURE = {
    "builtins": _words(
        "print input open eval exec breakpoint locals dir __import__ "
        "getattr hasattr setattr delattr vars globals id"
    ),
    "operator": _words("attrgetter methodcaller"),
    "numpy": _words("fromfile tofile dump"),
    "_abc": _words("_abc_register"),
    "varjit": _words("stats reset_peak_bytes synchronize release_memory _Profile _Explanation"),
    None: _words(
        "tofile dump cache_clear cache_info __subclasses__ __getattribute__ __setattr__ "
        "__delattr__ __reduce__ __reduce_ex__ __getstate__"
    ),
}
_PURE_ELSEWHERE = _words(
    "sys.exc_info sys.exception sys.intern _thread.RLock _thread.lock _thread.allocate_lock "
    "posix.fspath posix._path_normpath posix._path_splitroot_ex datetime.timedelta"
)
READ_AGAIN = _words("_thread.get_ident posix.getpid")  # which a guard calls too
_SEEDED = _words("default_rng RandomState Generator SeedSequence PCG64 Philox MT19937 SFC64")
_NUMPY_WITH_STATE = re.compile(r"npyio|format|datasource|memmap|random|matlib|testing")

# Types whose instances hold nothing that changes.
_PLAIN = (
    *(type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range),
    *(_core.DType, _core.Device, re.Pattern),
)
METHOD_DESCRIPTORS = (
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
)
BOUND_NATIVES = (types.BuiltinFunctionType, types.MethodWrapperType)
DATA_DESCRIPTORS = (
    types.MemberDescriptorType,
    types.GetSetDescriptorType,
    type(vars(collections.namedtuple("Sample", "x"))["x"]),
)
IMMUTABLE_TYPE = 1 << 8  # in a class's __flags__
PURE_CALLABLES = (weakref.ref, operator.itemgetter, _core.DType)
SUBSCRIPTABLE = (list, tuple, dict, set, frozenset, collections.deque, types.MappingProxyType)
CACHED = type(functools.cache(len))
_CONSTANTS = (
    *(type, types.ModuleType, types.CodeType, types.GenericAlias, types.UnionType),
    *(property, staticmethod, classmethod, contextvars.ContextVar, _core.Flags, CACHED),
    *(_core._InPlace, datetime.date, datetime.timedelta),
    *(*METHOD_DESCRIPTORS, *BOUND_NATIVES, *DATA_DESCRIPTORS),
    type(vars(abc.ABC)["_abc_impl"]),
    type(vars(_core.Var)["numpy"]),  # which makes a method of a C function
    *_PLAIN,  # for their subclasses, such as enums
)
# The fields that C code calls or reads in these types. Only a partial's keywords can change.
FIELDS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
VIEWS: tuple[type, ...] = (
    types.MappingProxyType,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_CONTAINERS = (
    *(list, tuple, dict, set, frozenset, collections.deque, *VIEWS),
    *(types.SimpleNamespace, threading.local, weakref.ref),
)
_HOLD_ANYTHING = (object, type, list, tuple, dict, types.SimpleNamespace, functools.partial)
_BUFFERS = (np.ndarray, bytearray, array.array, memoryview)


def native_base(cls: type) -> type:
    """The nearest of a class and its bases that is written in C, and may give it state."""
    bases = (base for base in cls.__mro__ if base is not typing.Generic)
    return next(base for base in bases if not _core._is_python_class(base))


def kind_of(cls: type) -> Kind:
    base = native_base(cls)
    is_number = issubclass(base, np.generic) and not issubclass(
        base, np.void | np.datetime64 | np.timedelta64
    )
    if cls in _PLAIN or (cls is base and (is_number or issubclass(base, np.dtype))):
        return Kind.PLAIN
    if issubclass(base, _CONSTANTS) or base.__module__ == "typing":  # such as a TypeVar
        return Kind.CONSTANT
    if base in (
        object,
        operator.itemgetter,
        _core.Var,
        _core._Pattern,
        types.FunctionType,
        types.CellType,
    ):
        return Kind.INSTANCE
    if base in FIELDS:
        return Kind.WRAPPER
    if issubclass(base, _CONTAINERS):
        return Kind.CONTAINER
    if issubclass(base, _BUFFERS):
        return Kind.BUFFER
    is_function = base is np.ufunc or base.__name__.endswith(("Dispatcher", "function_or_method"))
    return Kind.CONSTANT if is_function else Kind.OPAQUE


def role_of(module: str, name: str) -> Role:
    package = module.partition(".")[0]
    if module in ("varjit._array.floats", "varjit._custom.rule_writes", "abc"):
        return Role.SILENT
    if package in ("varjit", "contextlib"):
        return Role.VARJIT
    if package in ("numpy", "ml_dtypes") and not _NUMPY_WITH_STATE.search(module):
        return Role.USER if name.startswith(("seterr", "set_", "get_print")) else Role.NUMPY
    return Role.USER


def is_in_library(f: types.FunctionType) -> bool:
    return role_of(str(f.__globals__.get("__name__")), "") is not Role.USER


def is_fixed_function(value: object) -> bool:
    """One of varjit's or NumPy's, which stays as it is."""
    return type(value) is types.FunctionType and not value.__closure__ and is_in_library(value)


def owner_of(callee: Any) -> Any:
    """What a C method is bound to, or None for a function."""
    if not issubclass(type(callee), BOUND_NATIVES):
        return None
    is_function = isinstance(getattr(callee, "__module__", None), str)
    return None if is_function else callee.__self__


def owners_of_memory(array: Any) -> list[object]:
    """A NumPy array, and what it is a view of."""
    is_view = isinstance(array, np.ndarray) and array.base is not None
    return [array, *(owners_of_memory(array.base) if is_view else ())]


def is_numpy(callee: object) -> bool:
    """NumPy looks for attributes such as `shape` and `dtype` in whatever it is given."""
    return str(getattr(callee, "__module__", "")).startswith("numpy")


def needs_real_floats(callee: Any) -> bool:
    """NumPy, for one, promotes a LiveFloat as it would an array."""
    if type(callee) in (types.MethodType, functools.partial):
        return needs_real_floats(getattr(callee, FIELDS[type(callee)][0]))
    if type(callee) in (types.FunctionType, _core.DType) or _core._is_python_class(type(callee)):
        return False
    if type(callee) is CACHED:
        return True
    owner = getattr(callee, "__objclass__", None) or type(owner_of(callee))
    if isinstance(callee, type):
        owner = callee = native_base(callee)
    if owner is not type(None):
        return owner not in _HOLD_ANYTHING
    return str(getattr(callee, "__module__", "")).partition(".")[0] not in ("builtins", "varjit")


def name_of(callee: Any) -> str:
    name = getattr(callee, "__qualname__", None) or getattr(callee, "__name__", None)
    return name if isinstance(name, str) else f"a {type(callee).__name__}"


def check_pure(callee: Any, args: tuple[object, ...] = ()) -> None:
    """For a C function or type. A method's receiver is judged as its arguments are."""
    name, owner = getattr(callee, "__name__", ""), owner_of(callee)
    module = getattr(callee, "__module__", None)
    if isinstance(owner, type):  # a class method
        module = native_base(owner).__module__
    if isinstance(callee, np.ufunc):
        is_pure = any("O" not in types for types in callee.types)  # so not from frompyfunc
    elif not isinstance(module, str):
        is_pure = isinstance(callee, METHOD_DESCRIPTORS + BOUND_NATIVES)
    elif module.startswith("numpy.random"):
        is_seeded = name in _SEEDED and bool(args) and args[0] is not None
        is_pure = is_seeded or ("." in name_of(callee) and name != "seed")
    else:
        is_pure = module.partition(".")[0] in _PURE_MODULES or f"{module}.{name}" in _PURE_ELSEWHERE
    package = module.partition(".")[0] if isinstance(module, str) else None
    if not is_pure or name in _IMPURE.get(package, ()) or name.startswith("_cache_"):
        is_qualified = isinstance(module, str) and module not in ("builtins", "varjit._core")
        raise Unsure(f"it calls {f'{module}.' if is_qualified else ''}{name_of(callee)}")
