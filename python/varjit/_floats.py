"""Python floats that vj.jit reads at each call.

While a function is recorded, each float argument is a LiveFloat. Arithmetic on it is noted on a
tape, and done again for each call. Any other use, such as a comparison or `math.sqrt`, gives a
plain value, and the recording then serves only the calls that give the same one.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class _Step(NamedTuple):
    f: Callable[..., Any]
    operands: tuple[Any, ...]
    expected: str | None  # the repr of a plain result, which tells -0.0 from 0.0 and equates NaNs


def _outcome(f: Callable[..., Any], operands: list[Any]) -> Any:
    """The result, or the error: the function may catch that, and so take another path."""
    try:
        return f(*operands)
    except (ArithmeticError, ValueError) as error:
        return error.with_traceback(None)


class Tape:
    def __init__(self, floats: Sequence[float]) -> None:
        self.is_open = True
        self.arguments = [LiveFloat(self, i, float(x)) for i, x in enumerate(floats)]
        self._count = len(floats)
        self._steps: list[_Step] = []

    def holds(self, x: object) -> bool:
        return type(x) is LiveFloat and x._tape is self

    def apply(self, f: Callable[..., Any], operands: tuple[Any, ...], live: bool) -> Any:
        values = [x._value if self.holds(x) else x for x in operands]
        if not self.is_open:
            return f(*values)
        result = _outcome(f, values)
        live = live and isinstance(result, float)
        self._steps.append(_Step(f, operands, None if live else repr(result)))
        if isinstance(result, Exception):
            raise result
        if not live:
            return result
        self._count += 1
        return LiveFloat(self, self._count - 1, result)

    def run(self, floats: Sequence[float]) -> list[float] | None:
        """The value of each LiveFloat for these arguments, unless they take another path."""
        values = list(map(float, floats))
        for f, operands, expected in self._steps:
            result = _outcome(f, [values[x._index] if self.holds(x) else x for x in operands])
            if expected is None and isinstance(result, float):
                values.append(result)
            elif repr(result) != expected:
                return None
        return values


def _method(f: Callable[..., Any], live: bool = False, reflected: bool = False) -> Any:
    def method(self: "LiveFloat", *others: object) -> Any:
        if not all(isinstance(other, int | float | np.integer | np.floating) for other in others):
            return NotImplemented
        return self._tape.apply(f, (*others, self) if reflected else (self, *others), live)

    return method


def _arithmetic(f: Callable[..., Any]) -> tuple[Any, Any]:
    return _method(f, live=True), _method(f, live=True, reflected=True)


class LiveFloat:
    """Passes isinstance(x, float), but is no subclass: C code would read one unnoticed."""

    __slots__ = ("_index", "_tape", "_value")

    def __init__(self, tape: Tape, index: int, value: float) -> None:
        self._tape, self._index, self._value = tape, index, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def _variable(self) -> tuple[int, float] | None:
        """For the core, when an op takes this as an operand."""
        return (self._index, self._value) if self._tape.is_open else None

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
    __round__, __hash__, __repr__ = _method(round), _method(hash), _method(repr)
    __divmod__, __rdivmod__ = _method(divmod), _method(divmod, reflected=True)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(float(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """As an array, this would widen a float32 one beside it."""
        plain = (float(x) if type(x) is LiveFloat else x for x in inputs)
        return getattr(ufunc, method)(*plain, **options)

    def __deepcopy__(self, memo: object) -> "LiveFloat":
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(float(self), name)
