"""New Vars."""

from __future__ import annotations

import numpy as np

import varjit as vj
import varjit.jittor as jt
from varjit._text import check_choice
from varjit._types import DTypeLike, Ints, Number
from varjit.jittor._flags import current_device, flag_scope
from varjit.jittor._handle import as_var, unwrap, upload, wrap
from varjit.jittor._types import Data, sizes, spread_sizes, vj_dtype


def array(data: Data, dtype: DTypeLike | None = None) -> jt.Var:
    """A copy of `data`. With no dtype, 64-bit host data narrows to 32 bits."""
    if not isinstance(data, jt.Var | vj.Var):
        return wrap(upload("array", data, dtype))
    wanted = None if dtype is None else vj_dtype("array", dtype)
    return wrap(vj.asarray(unwrap("array", data), wanted))


def array64(data: Data, dtype: DTypeLike | None = None) -> jt.Var:
    """`array`, but a NumPy array keeps its 64 bits."""
    with flag_scope(auto_convert_64_to_32=0):
        return array(data, dtype)


def from_varjit(x: vj.Var) -> jt.Var:
    """A Var of a varjit Var's value, through which gradients flow."""
    if not isinstance(x, vj.Var):
        raise TypeError(f"from_varjit: needs a varjit.Var, got {type(x).__name__}")
    return wrap(vj.asarray(x))


def full(shape: Ints, val: Number, dtype: DTypeLike = "float32") -> jt.Var:
    """A Var filled with `val`."""
    wanted = vj_dtype("full", dtype)
    return wrap(vj.full(sizes("full", "shape", shape), val, dtype=wanted, device=current_device()))


def _filled(op: str, value: int, shape: tuple[Ints | DTypeLike, ...], dtype: DTypeLike) -> jt.Var:
    last = shape[-1] if shape else None
    if isinstance(last, str | type | vj.DType | np.dtype):
        shape, dtype = shape[:-1], last
    return full(spread_sizes(op, "shape", shape), value, dtype)


def zeros(*shape: Ints | DTypeLike, dtype: DTypeLike = "float32") -> jt.Var:
    """Zeros. The dtype may also follow the shape."""
    return _filled("zeros", 0, shape, dtype)


def ones(*shape: Ints | DTypeLike, dtype: DTypeLike = "float32") -> jt.Var:
    """Ones. The dtype may also follow the shape."""
    return _filled("ones", 1, shape, dtype)


def full_like(x: Data, val: Number, dtype: DTypeLike | None = None) -> jt.Var:
    """`val`, in the shape and dtype of `x`."""
    like = as_var("full_like", x)
    return full(like.shape, val, like.dtype if dtype is None else dtype)


def zeros_like(x: Data, dtype: DTypeLike | None = None) -> jt.Var:
    """Zeros in the shape and dtype of `x`."""
    return full_like(x, 0, dtype)


def ones_like(x: Data, dtype: DTypeLike | None = None) -> jt.Var:
    """Ones in the shape and dtype of `x`."""
    return full_like(x, 1, dtype)


def arange(
    start: float = 0, end: float | None = None, step: float = 1, dtype: DTypeLike | None = None
) -> jt.Var:
    """Python's range, as int32; or as float32 if an argument is a float."""
    if end is None:
        start, end = 0, start
    if dtype is None:
        dtype = "float32" if isinstance(start + end + step, float) else "int32"
    wanted = vj_dtype("arange", dtype)
    return wrap(vj.arange(start, end, step, dtype=wanted, device=current_device()))


def linspace(start: float, end: float, steps: int) -> jt.Var:
    """`steps` evenly spaced numbers, with both ends."""
    return wrap(vj.linspace(start, end, steps, device=current_device()))


def random(shape: Ints, dtype: DTypeLike = "float32", type: str = "uniform") -> jt.Var:
    """Numbers that are "uniform" in [0, 1), or "normal"."""
    check_choice("random", "type", type, ("uniform", "normal"))
    draw = vj.random.uniform if type == "uniform" else vj.random.normal
    wanted = vj_dtype("random", dtype)
    return wrap(draw(sizes("random", "shape", shape), dtype=wanted, device=current_device()))


def rand(*size: Ints, dtype: DTypeLike = "float32", requires_grad: bool = True) -> jt.Var:
    """Uniform numbers in [0, 1)."""
    x = random(spread_sizes("rand", "size", size), dtype)
    return x if requires_grad else x.stop_grad()


def randn(*size: Ints, dtype: DTypeLike = "float32", requires_grad: bool = True) -> jt.Var:
    """Standard normal numbers."""
    x = random(spread_sizes("randn", "size", size), dtype, "normal")
    return x if requires_grad else x.stop_grad()


def rand_like(x: jt.Var, dtype: DTypeLike | None = None) -> jt.Var:
    """`rand`, in the shape and dtype of `x`."""
    return random(x.shape, x.dtype if dtype is None else dtype)


def randn_like(x: jt.Var, dtype: DTypeLike | None = None) -> jt.Var:
    """`randn`, in the shape and dtype of `x`."""
    return random(x.shape, x.dtype if dtype is None else dtype, "normal")


def randint(
    low: int, high: int | None = None, shape: Ints = (1,), dtype: DTypeLike = "int32"
) -> jt.Var:
    """Integers in [low, high), or below `low` if that is the only bound."""
    if high is None:
        low, high = 0, low
    wanted, size = vj_dtype("randint", dtype), sizes("randint", "shape", shape)
    whole = wanted if vj.isdtype(wanted, "integral") else vj.int64
    drawn = vj.random.randint(low, high, size, dtype=whole, device=current_device())
    return wrap(drawn.astype(wanted))
