"""What a Jittor Var holds, and how the layer's ops pass it to and from varjit.

Each float Var is marked, so that it stays a gradient target whatever is read. To varjit, one that
derives from no other living Var is then a leaf.

The core decides whether an update in place makes a new leaf (src/graph/history.h). Each such cut is
noted in the graph, so `grad` refuses a target whose path it has cut.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

import varjit as vj
import varjit.jittor as jt
from varjit import _core
from varjit._array.host import host_array
from varjit._types import DTypeLike, Number
from varjit.jittor._flags import current_device, enable_grad, flags
from varjit.jittor._types import Data, vj_dtype

_NARROWER = {"float64": vj.float32, "int64": vj.int32}

clock = itertools.count(1)

# The Vars that no op has used. Evaluating the others would store what should fuse.
results: WeakValueDictionary[int, Handle] = WeakValueDictionary()


class Handle:
    """The state of a Var. `Var` adds the ops."""

    _value: vj.Var
    _moved: vj.Var | None  # the value on the other device
    _born: int
    _stopped = False
    _is_target = False
    _is_clone = False
    _updates: _core._UpdatePolicy | None = None
    _row_of: tuple[jt.Var, int, int] | None = None  # a Var, its date, and the row of it

    def _hold(self, value: vj.Var) -> None:
        """Takes `value`, which nothing else may update."""
        if value.dtype.is_complex:
            raise TypeError(f"jt.Var: holds real numbers, got {value.dtype}; varjit.Var takes it")
        if value.ndim == 0:
            value = value.reshape(1)
        value.requires_grad = value.dtype.is_float and not self._stopped
        self._value, self._moved, self._born = value, None, next(clock)
        self._row_of = None
        results[id(self)] = self

    def _use(self) -> vj.Var:
        """The value, on the device where ops now run."""
        results.pop(id(self), None)
        device = current_device()
        if self._value.device == device:
            return self._value
        if self._moved is None or self._moved.device != device:
            with enable_grad():
                self._moved = self._value.to_device(device)
        return self._moved

    def _restart(self, value: vj.Var) -> None:
        self._hold(value.detach())

    def _update(self, new: Handle) -> None:
        with enable_grad():
            value = vj.asarray(new._use())
        self._updates = self._updates or _core._UpdatePolicy()
        if self._stopped or new._stopped or not value.dtype.is_float:
            self._restart(value)
            return
        leaf = self._updates.new_leaf(self._value, value, self._is_target)
        self._hold(value if leaf is None else leaf)

    def _is_part(self) -> bool:
        """Whether it only selects from another Var."""
        return not self._is_clone and _core._is_part(self._value)

    def _stop(self) -> None:
        if self._stopped or not self._value.dtype.is_float:
            return
        _core._stop_gradient(self._value)
        self._stopped = True
        self._restart(self._value)


def wrap(value: vj.Var) -> jt.Var:
    """A Var of `value`, which was just made."""
    x = jt.Var.__new__(jt.Var)
    x._stopped = bool(flags.no_grad)
    x._hold(value)
    return x


def upload(op: str, data: object, dtype: DTypeLike | None = None) -> vj.Var:
    """Host data, narrowed to 32 bits unless a dtype is given."""
    host = host_array(op, data)
    if dtype is not None:
        return vj.asarray(host, vj_dtype(op, dtype), device=current_device())
    narrows = flags.auto_convert_64_to_32 or not isinstance(data, np.ndarray | np.generic)
    wanted = _NARROWER.get(host.dtype.name) if narrows else None
    if wanted == vj.int32 and host.size and not -(2**31) <= host.min() <= host.max() < 2**31:
        raise ValueError(
            f"{op}: integers are narrowed to int32, but these reach from {host.min()} to "
            f"{host.max()}; use jt.array64"
        )
    return vj.asarray(host, wanted, device=current_device())


def as_var(op: str, data: Data) -> jt.Var:
    if isinstance(data, vj.Var):
        raise TypeError(f"{op}: needs a jt.Var, got a varjit.Var; convert it with jt.from_varjit")
    return data if isinstance(data, jt.Var) else wrap(upload(op, data))


def as_vars(op: str, items: Sequence[Data]) -> list[jt.Var]:
    if not isinstance(items, list | tuple):
        raise TypeError(f"{op}: needs a list or tuple of Vars, got {type(items).__name__}")
    return [as_var(op, x) for x in items]


def unwrap(op: str, data: Data) -> vj.Var:
    return as_var(op, data)._use()


def operand(op: str, data: Data) -> vj.Var | Number:
    """A number stays one, and so takes the dtype of the Var beside it."""
    return data if isinstance(data, int | float | np.generic) else unwrap(op, data)


def narrowed(result: vj.Var, *operands: object) -> vj.Var:
    """Undoes varjit's widening of integers to 64 bits."""
    if result.dtype.kind not in "iu" or result.dtype.itemsize < 8:
        return result
    dtypes = [x.dtype for x in operands if isinstance(x, vj.Var)]
    if any(dtype.itemsize == 8 for dtype in dtypes):
        return result
    return result.astype(vj.uint32 if vj.uint32 in dtypes else vj.int32)


def apply(op: str, f: Callable[..., vj.Var], x: Data, *arguments: Any) -> jt.Var:
    """f(x, *arguments), for a function of varjit's with one array operand."""
    return wrap(f(unwrap(op, x), *arguments))
