"""The Var class: attributes, reading, updates, and the other files' ops as methods."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from typing import Any, Self, overload

import numpy as np

import varjit as vj
from varjit._array.host import host_array
from varjit._array.in_place import ASSIGN, MARK, SETITEM, in_place
from varjit._types import DTypeLike
from varjit.jittor import _creation, _elementwise, _meta, _reductions, _runtime, _shapes
from varjit.jittor._handle import Handle, as_var, wrap
from varjit.jittor._missing import left_out, unknown
from varjit.jittor._types import Data, NanoString, NanoVector


def _reflected(op: Callable[[Data, Data], Var]) -> Callable[[Var, Data], Var]:
    return lambda x, y: op(y, x)


def _in_place(op: Callable[[Data, Data], Var]) -> Callable[[Var, Data], Var]:
    return lambda x, y: x.assign(op(x, y))


def _comparison(op: Callable[[Data, Data], Var]) -> Callable[[Var, Any], Var]:
    return lambda x, y: NotImplemented if y is None or isinstance(y, str) else op(x, y)


def _cast_to(dtype: str) -> Callable[[Var], Var]:
    def cast(x: Var) -> Var:
        return _creation.array(x, dtype)

    cast.__doc__ = f"The values as {dtype}."
    return cast


class _Attributes(Handle):
    """Apart from Var, whose methods hide `bool`, `int` and `float` from annotations."""

    __array_priority__ = 2000  # NumPy's operators then leave the work to a Var's
    _name = ""

    @property
    def shape(self) -> NanoVector:
        """The size of each axis. There is always one."""
        return NanoVector(self._value.shape)

    @property
    def dtype(self) -> NanoString:
        """The type of the elements."""
        return NanoString(self._value.dtype.name)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._value.ndim

    def dim(self) -> int:
        """The number of axes."""
        return self._value.ndim

    def numel(self) -> int:
        """The number of elements."""
        return self._value.size

    @overload
    def size(self) -> NanoVector: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> NanoVector | int:
        """The shape, or the size of one axis."""
        return self.shape if dim is None else self.shape[dim]

    @overload
    def name(self) -> str: ...
    @overload
    def name(self, s: str) -> Self: ...
    def name(self, s: str | None = None) -> str | Self:
        """Returns the name; or sets it, and returns this Var."""
        if s is None:
            return self._name
        self._name = s
        return self

    @property
    def data(self) -> np.ndarray[Any, Any]:
        """The value, as a read-only NumPy array. Assign a whole array to change it."""
        return self._value.data

    @data.setter
    @in_place("data", ASSIGN)
    def data(self, values: Data) -> None:
        host = host_array("data", values)
        if host.size != self.numel():
            raise ValueError(f"data: needs {self.numel()} elements, got {host.size}")
        old = self._value
        self._restart(vj.asarray(host.reshape(old.shape), old.dtype, device=old.device))

    def numpy(self) -> np.ndarray[Any, Any]:
        """The value, as a new NumPy array."""
        return self._value.numpy()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._value.item()

    def tolist(self) -> Any:
        """The value, as nested lists."""
        return self._value.tolist()

    def to_varjit(self) -> vj.Var:
        """A varjit Var of this value, on the current device, through which gradients flow."""
        return vj.asarray(self._use())

    def sync(self, device_sync: bool = False) -> Self:
        """Evaluates this Var, and returns it."""
        _runtime.sync([self], device_sync)
        return self

    @in_place("assign", ASSIGN, Handle._is_part)
    def assign(self, v: Data) -> Self:
        """Makes this Var hold `v`, with the shape and dtype of `v`."""
        self._update(as_var("assign", v))
        return self

    def stop_grad(self) -> Self:
        """No gradient flows to or through this Var from now on. Returns it."""
        self._stop()
        return self

    def start_grad(self) -> Self:
        """Makes this Var a new leaf that has a gradient, and returns it."""
        self._stopped = False
        self._restart(self._value)
        return self

    def is_stop_grad(self) -> bool:
        """Whether this Var has no gradient."""
        return self._stopped or not self._value.dtype.is_float

    @property
    def requires_grad(self) -> bool:
        """The opposite of is_stop_grad()."""
        return not self.is_stop_grad()

    @requires_grad.setter
    @in_place("requires_grad", MARK)
    def requires_grad(self, wanted: bool) -> None:
        if wanted != self.requires_grad:
            self.start_grad() if wanted else self.stop_grad()

    def stop_fuse(self) -> Self:
        """Returns this Var. varjit chooses what to fuse, and that changes no value."""
        return self

    @property
    def compile_options(self) -> dict[str, int]:
        """Empty, and cannot be set."""
        return {}

    @compile_options.setter
    def compile_options(self, options: dict[str, int]) -> None:
        raise left_out("compile_options", "put definitions and includes in the code's header")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return self._value.__array__(dtype, copy)

    def __len__(self) -> int:
        return self._value.shape[0]

    def __bool__(self) -> bool:
        return bool(self._value)

    def __int__(self) -> int:
        return int(self._value)

    def __index__(self) -> int:
        return self._value.reshape(()).__index__() if self.numel() == 1 else self._value.__index__()

    def __float__(self) -> float:
        return float(self._value)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or self.numel() == 1 else repr(self)

    def __repr__(self) -> str:
        return f"jt.Var({self.data}, dtype={self.dtype})"

    def __getattr__(self, name: str) -> Any:
        # For a type checker this also stands for the methods that _methods.py adds.
        raise unknown("jt.Var", name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Var, (self.numpy(), str(self.dtype)), {"stopped": self._stopped}

    def __setstate__(self, state: dict[str, bool]) -> None:
        self.requires_grad = not state["stopped"]


class Var(_Attributes):
    """A lazy array with Jittor's conventions. Most of the layer's functions are methods too."""

    def __init__(self, data: Data, dtype: DTypeLike | None = None) -> None:
        made = _creation.array(data, dtype)
        self._stopped = made._stopped
        self._hold(made._value)

    def __iter__(self) -> Iterator[Var]:
        return (self[row] for row in range(len(self)))

    def __hash__(self) -> builtins.int:
        return id(self)

    def __varjit_parts__(self) -> tuple[vj.Var, builtins.bool]:
        return self._value, self._stopped

    @classmethod
    def _make(cls, parts: list[Any]) -> Var:
        x = cls.__new__(cls)
        value, x._stopped = parts
        x._hold(value)
        return x

    def detach(self) -> Var:
        """A new leaf of this value."""
        return wrap(self._use().detach())

    def clone(self) -> Var:
        """A Var of this value, through which gradients flow."""
        made = _creation.array(self)
        made._is_clone = True
        return made

    def type_as(self, other: Var) -> Var:
        """The values in the dtype of `other`."""
        return self.cast(other.dtype)

    copy = __pos__ = clone
    update = _Attributes.assign
    fetch_sync = _Attributes.numpy

    cast = astype = _elementwise.cast
    bool = _cast_to("bool")
    int8 = _cast_to("int8")
    int16 = _cast_to("int16")
    int32 = int = long = _cast_to("int32")
    int64 = _cast_to("int64")
    uint8 = _cast_to("uint8")
    uint16 = _cast_to("uint16")
    uint32 = _cast_to("uint32")
    uint64 = _cast_to("uint64")
    float16 = half = _cast_to("float16")
    bfloat16 = _cast_to("bfloat16")
    float32 = float = _cast_to("float32")
    float64 = double = _cast_to("float64")

    unary = _elementwise.unary
    abs = __abs__ = _elementwise.abs
    negative = __neg__ = _elementwise.negative
    logical_not = _elementwise.logical_not
    bitwise_not = __invert__ = _elementwise.bitwise_not
    sqr = _elementwise.sqr
    sqrt = _elementwise.sqrt
    rsqrt = _elementwise.rsqrt
    exp = _elementwise.exp
    log = _elementwise.log
    log2 = _elementwise.log2
    sigmoid = _elementwise.sigmoid
    erf = _elementwise.erf
    erfinv = _elementwise.erfinv
    sin = _elementwise.sin
    cos = _elementwise.cos
    tan = _elementwise.tan
    sinh = _elementwise.sinh
    cosh = _elementwise.cosh
    tanh = _elementwise.tanh
    asin = arcsin = _elementwise.asin
    acos = arccos = _elementwise.acos
    atan = arctan = _elementwise.atan
    asinh = arcsinh = _elementwise.asinh
    acosh = arccosh = _elementwise.acosh
    atanh = arctanh = _elementwise.atanh
    isnan = _elementwise.isnan
    isinf = _elementwise.isinf
    isfinite = _elementwise.isfinite
    floor = _elementwise.floor
    ceil = _elementwise.ceil
    round = _elementwise.round
    floor_int = _elementwise.floor_int
    ceil_int = _elementwise.ceil_int
    round_int = _elementwise.round_int

    binary = _elementwise.binary
    add = __add__ = _elementwise.add
    subtract = sub = __sub__ = _elementwise.subtract
    multiply = mul = __mul__ = _elementwise.multiply
    divide = div = __truediv__ = _elementwise.divide
    floor_divide = __floordiv__ = _elementwise.floor_divide
    mod = __mod__ = _elementwise.mod
    pow = __pow__ = _elementwise.pow
    left_shift = __lshift__ = _elementwise.left_shift
    right_shift = __rshift__ = _elementwise.right_shift
    bitwise_and = __and__ = _elementwise.bitwise_and
    bitwise_or = __or__ = _elementwise.bitwise_or
    bitwise_xor = __xor__ = _elementwise.bitwise_xor
    less = __lt__ = _elementwise.less
    less_equal = __le__ = _elementwise.less_equal
    greater = __gt__ = _elementwise.greater
    greater_equal = __ge__ = _elementwise.greater_equal
    equal = _elementwise.equal
    not_equal = _elementwise.not_equal
    maximum = _elementwise.maximum
    minimum = _elementwise.minimum
    logical_and = _elementwise.logical_and
    logical_or = _elementwise.logical_or
    logical_xor = _elementwise.logical_xor
    ternary = _elementwise.ternary
    masked_fill = _elementwise.masked_fill
    clamp = _elementwise.clamp

    reduce = _reductions.reduce
    sum = reduce_add = _reductions.sum
    prod = product = reduce_multiply = _reductions.prod
    mean = _reductions.mean
    max = reduce_maximum = _reductions.max
    min = reduce_minimum = _reductions.min
    all = all_ = reduce_logical_and = _reductions.all
    any = any_ = reduce_logical_or = _reductions.any
    reduce_logical_xor = _reductions.reduce_logical_xor
    reduce_bitwise_and = _reductions.reduce_bitwise_and
    reduce_bitwise_or = _reductions.reduce_bitwise_or
    reduce_bitwise_xor = _reductions.reduce_bitwise_xor
    var = _reductions.var
    std = _reductions.std
    norm = _reductions.norm
    arg_reduce = _reductions.arg_reduce
    argmax = _reductions.argmax
    argmin = _reductions.argmin
    argsort = _reductions.argsort
    cumsum = _reductions.cumsum
    cumprod = _reductions.cumprod

    reshape = view = _shapes.reshape
    transpose = _shapes.transpose
    permute = _shapes.permute
    flatten = _shapes.flatten
    unsqueeze = _shapes.unsqueeze
    squeeze = _shapes.squeeze
    flip = _shapes.flip
    split = _shapes.split
    matmul = __matmul__ = _shapes.matmul
    where = _shapes.where
    getitem = __getitem__ = _shapes.getitem
    setitem = _shapes.setitem
    __setitem__ = in_place("setitem", SETITEM, _shapes.reaches_no_var)(_shapes.set_in_place)

    reindex = _meta.reindex
    reindex_var = _meta.reindex_var
    reindex_reduce = _meta.reindex_reduce
    broadcast = _meta.broadcast
    broadcast_var = _meta.broadcast_var
    index = index_var = _meta.index

    __eq__ = _comparison(equal)  # type: ignore[assignment]
    __ne__ = _comparison(not_equal)  # type: ignore[assignment]
    __radd__, __iadd__ = _reflected(add), _in_place(add)
    __rsub__, __isub__ = _reflected(subtract), _in_place(subtract)
    __rmul__, __imul__ = _reflected(multiply), _in_place(multiply)
    __rtruediv__, __itruediv__ = _reflected(divide), _in_place(divide)
    __rfloordiv__, __ifloordiv__ = _reflected(floor_divide), _in_place(floor_divide)
    __rmod__, __imod__ = _reflected(mod), _in_place(mod)
    __rpow__, __ipow__ = _reflected(pow), _in_place(pow)
    __rlshift__, __ilshift__ = _reflected(left_shift), _in_place(left_shift)
    __rrshift__, __irshift__ = _reflected(right_shift), _in_place(right_shift)
    __rand__, __iand__ = _reflected(bitwise_and), _in_place(bitwise_and)
    __ror__, __ior__ = _reflected(bitwise_or), _in_place(bitwise_or)
    __rxor__, __ixor__ = _reflected(bitwise_xor), _in_place(bitwise_xor)
    __rmatmul__, __imatmul__ = _reflected(matmul), _in_place(matmul)
