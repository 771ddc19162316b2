"""Python floats that vj.jit reads at each call.

A float is first guarded by its value, like any other. Once it has been seen to change, the next
recording is given a LiveFloat in its place. Arithmetic on one is noted on a tape, and done again
for each call. Any other use, such as a comparison or `math.sqrt`, gives a plain value, and the
recording then serves only the calls that give the same one.
"""

import gc
import math
import operator
import threading
import weakref
from collections import deque
from collections.abc import Callable
from numbers import Number
from types import CellType
from typing import Any, NamedTuple

import numpy as np


class _Value(NamedTuple):
    """An operand that is one of the tape's values."""

    number: int


class _Step(NamedTuple):
    f: Callable[..., Any] | None  # None takes the next input
    operands: tuple[Any, ...] = ()
    expected: str | None = None  # the repr of a plain result, which tells -0.0 from 0.0


def _outcome(f: Callable[..., Any], operands: list[Any]) -> Any:
    """The result, or the error: the function may catch that, and so take another path."""
    try:
        return f(*operands)
    except (ArithmeticError, ValueError) as error:
        return error.with_traceback(None)


def is_float(x: object) -> bool:
    return type(x) is float or issubclass(type(x), np.floating)


class Tape:
    def __init__(self) -> None:
        self.is_open = True
        self.values: list[Any] = []  # of each LiveFloat, in the recorded call
        self._steps: list[_Step] = []
        self._made: list[weakref.ref[LiveFloat]] = []
        self._thread = threading.get_ident()

    def is_noting(self) -> bool:
        return self.is_open and threading.get_ident() == self._thread

    def _add(self, step: _Step, value: float) -> "LiveFloat":
        made = LiveFloat(self, len(self.values), value)
        self._steps.append(step)
        self.values.append(value)
        self._made.append(weakref.ref(made))
        return made

    def add_input(self, value: float) -> "LiveFloat":
        """A float that each call supplies."""
        return self._add(_Step(None), value)

    def index_of(self, x: object) -> int | None:
        return x._index if type(x) is LiveFloat and x._tape is self else None

    def apply(self, f: Callable[..., Any], operands: tuple[Any, ...], live: bool) -> Any:
        values = [x._value if self.index_of(x) is not None else x for x in operands]
        if not self.is_noting():
            return f(*values)
        result = _outcome(f, values)
        noted = tuple(x if (i := self.index_of(x)) is None else _Value(i) for x in operands)
        if live and is_float(result):
            return self._add(_Step(f, noted), result)
        self._steps.append(_Step(f, noted, repr(result)))
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        """A LiveFloat that the function has kept becomes a plain one, whose value then matters."""
        if any(reference() is not None for reference in self._made):
            gc.collect()
        kept = [x for reference in self._made if (x := reference()) is not None]
        for x in kept:
            frozen(x)
        self.is_open, self._made = False, []
        for holder in gc.get_referrers(*kept) if kept else ():
            self._replace_in(holder)

    def _replace_in(self, holder: Any) -> None:
        if type(holder) is CellType:
            holder.cell_contents = holder.cell_contents._value
            return
        if not isinstance(holder, list | deque | dict):
            holder = getattr(holder, "__dict__", None)
        # CPython caches what a class's dict holds, so that one must not be written to.
        is_of_class = isinstance(holder, dict) and "__module__" in holder
        if isinstance(holder, list | deque | dict) and not is_of_class:
            for key, x in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
                if self.index_of(x) is not None:
                    holder[key] = x._value

    def run(self, inputs: list[Any]) -> list[Any] | None:
        """The value of each LiveFloat for these inputs, unless they take another path."""
        values: list[Any] = []
        given = iter(inputs)
        for f, operands, expected in self._steps:
            if f is None:
                values.append(next(given))
                continue
            result = _outcome(f, [values[x.number] if type(x) is _Value else x for x in operands])
            if expected is None and is_float(result):
                values.append(result)
            elif repr(result) != expected:
                return None
        return values


def frozen(x: Any) -> Any:
    """The plain value of a LiveFloat, which the recording then depends on; or anything else."""
    return x._frozen() if type(x) is LiveFloat else x


def _method(f: Callable[..., Any], live: bool = False, reflected: bool = False) -> Any:
    def method(self: "LiveFloat", *others: object) -> Any:
        if not all(isinstance(other, Number) for other in others):
            return NotImplemented
        return self._tape.apply(f, (*others, self) if reflected else (self, *others), live)

    return method


def _arithmetic(f: Callable[..., Any]) -> tuple[Any, Any]:
    return _method(f, live=True), _method(f, live=True, reflected=True)


class LiveFloat:
    """Passes isinstance as its value would, but is no subclass: C code would read one unnoticed."""

    __slots__ = ("__weakref__", "_index", "_tape", "_value")

    def __init__(self, tape: Tape, index: int, value: float) -> None:
        self._tape, self._index, self._value = tape, index, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._value)

    def _variable(self) -> tuple[int, float] | None:
        """For the core, when an op takes this as an operand."""
        return (self._index, float(self._value)) if self._tape.is_noting() else None

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __neg__ = _method(operator.neg, live=True)
    __pos__ = _method(operator.pos, live=True)
    __abs__ = _method(abs, live=True)

    __eq__, __ne__ = _method(operator.eq), _method(operator.ne)
    __lt__, __le__ = _method(operator.lt), _method(operator.le)
    __gt__, __ge__ = _method(operator.gt), _method(operator.ge)
    __bool__, __int__, __float__ = _method(bool), _method(int), _method(float)
    __floor__, __ceil__, __trunc__ = _method(math.floor), _method(math.ceil), _method(math.trunc)
    __round__, __hash__ = _method(round), _method(hash)
    __repr__, __str__ = _method(repr), _method(str)
    _frozen = _method(lambda x: x)
    __divmod__, __rdivmod__ = _method(divmod), _method(divmod, reflected=True)

    def __format__(self, spec: str) -> str:
        return format(frozen(self), spec)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(frozen(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """As an array, this would widen a float32 one beside it."""
        return getattr(ufunc, method)(*map(frozen, inputs), **options)

    def __copy__(self, memo: object = None) -> "LiveFloat":
        return self

    __deepcopy__ = __copy__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._value, name):
            raise AttributeError(name)
        return getattr(self._value if name in ("dtype", "shape", "ndim") else frozen(self), name)
