"""Reshaping, indexing, joining and matrix products."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

import varjit as vj
import varjit.jittor as jt
from varjit import _core
from varjit._types import Ints
from varjit.jittor._complex import unwrap_any, wrap_any
from varjit.jittor._elementwise import ternary
from varjit.jittor._handle import apply, as_var, as_vars, unwrap, upload, wrap
from varjit.jittor._types import Data, sizes, spread_sizes


def reshape(x: Data, *shape: Ints) -> jt.Var:
    """The same elements in another shape, of which one size may be -1."""
    return apply("reshape", vj.reshape, x, spread_sizes("reshape", "shape", shape))


def transpose(x: Data, *dims: Ints) -> jt.Var:
    """Swaps two axes given one by one, or permutes all; with none, reverses them."""
    axes = spread_sizes("transpose", "dims", dims)
    if len(dims) == 2:
        return apply("transpose", vj.swapaxes, x, *axes)
    return apply("transpose", vj.permute, x, axes or None)


def permute(x: Data, *dims: Ints) -> jt.Var:
    """The axes in the order given; with none, reversed."""
    x, axes = as_var("permute", x), spread_sizes("permute", "dims", dims)
    return transpose(x, *dims) if len(axes) != x.ndim else transpose(x, axes)


def flatten(x: Data, start_dim: int = 0, end_dim: int = -1) -> jt.Var:
    """Merges the axes from `start_dim` to `end_dim`, both included."""
    x = as_var("flatten", x)
    first, last = (_core._axis("flatten", axis, x.ndim) for axis in (start_dim, end_dim))
    if first > last:
        raise ValueError(f"flatten: start_dim {start_dim} must not come after end_dim {end_dim}")
    shape = tuple(x.shape)
    return reshape(x, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def unsqueeze(x: Data, dim: int) -> jt.Var:
    """Adds an axis of size 1."""
    return apply("unsqueeze", vj.expand_dims, x, dim)


def squeeze(x: Data, dim: int | None = None) -> jt.Var:
    """Drops an axis of size 1, or all of them."""
    return apply("squeeze", vj.squeeze, x, dim)


def flip(x: Data, dim: Ints = 0) -> jt.Var:
    """Reverses one or more axes."""
    return apply("flip", vj.flip, x, sizes("flip", "dim", dim))


def concat(arr: Sequence[Data], dim: int = 0) -> jt.Var:
    """Joins Vars along an axis."""
    return wrap(vj.concat([x._use() for x in as_vars("concat", arr)], dim))


def stack(arr: Sequence[Data], dim: int = 0) -> jt.Var:
    """Joins Vars along a new axis."""
    return wrap(vj.stack([x._use() for x in as_vars("stack", arr)], dim))


def split(x: Data, split_size: Ints, dim: int = 0) -> tuple[jt.Var, ...]:
    """Cuts an axis into parts of one size, the last perhaps shorter, or of the sizes listed."""
    value, parts = unwrap("split", x), sizes("split", "split_size", split_size)
    length = value.shape[_core._axis("split", dim, value.ndim)]
    if isinstance(split_size, Sequence) and sum(parts) == length and min(parts, default=-1) >= 0:
        cuts = list(itertools.accumulate(parts[:-1]))
    elif not isinstance(split_size, Sequence) and parts[0] > 0:
        cuts = list(range(parts[0], length, parts[0]))
    else:
        raise ValueError(f"split: needs a size, or sizes that add up to {length}; got {split_size}")
    return tuple(wrap(part) for part in vj.split(value, cuts, dim))


def matmul(a: Data, b: Data) -> jt.Var:
    """The matrix product, broadcasting over leading axes."""
    product: jt.Var = wrap_any(vj.matmul(unwrap_any("matmul", a), unwrap_any("matmul", b)))
    return product


@overload
def where(cond: Data) -> tuple[jt.Var, ...]: ...
@overload
def where(cond: Data, x: Data, y: Data) -> jt.Var: ...
def where(cond: Data, x: Data | None = None, y: Data | None = None) -> jt.Var | tuple[jt.Var, ...]:
    """The indices of the nonzero elements, a Var for each axis; with `x` and `y`, `ternary`."""
    if x is not None and y is not None:
        return ternary(cond, x, y)
    if x is not None or y is not None:
        raise TypeError("where: needs both x and y or neither, got one")
    return tuple(wrap(index.astype(vj.int32)) for index in vj.nonzero(unwrap("where", cond)))


def _key(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_key, key))
    return key._use() if isinstance(key, jt.Var) else key


def getitem(x: jt.Var, key: Any) -> jt.Var:
    """x[key], by NumPy's rules."""
    part = wrap(x._use()[_key(key)])
    if isinstance(key, int | np.integer) and x.ndim > 1:
        part._row_of = x, x._born, int(key)
    return part


def setitem(x: jt.Var, key: Any, value: Data) -> jt.Var:
    """A copy of `x` with `value`, cast to its dtype, at `key`."""
    result = vj.asarray(x._use())
    if isinstance(value, jt.Var | vj.Var):
        result[_key(key)] = unwrap("setitem", value).astype(result.dtype)
    else:
        result[_key(key)] = upload("setitem", value, result.dtype)
    return wrap(result)


def reaches_no_var(x: jt.Var) -> bool:
    """Whether `set_in_place` of the temporary `x` would change only temporaries."""
    while (row_of := x._row_of) is not None and row_of[0]._born == row_of[1]:
        if sys.getrefcount(row_of[0]) > 2:  # the tuple's and the argument's
            return False
        x = row_of[0]
    return True


def set_in_place(x: jt.Var, key: Any, value: Data) -> None:
    """x[key] = value. As in Jittor, x[i][j] = value reaches `x`."""
    row_of = x._row_of
    x._update(setitem(x, key, value))
    if row_of is not None and row_of[0]._born == row_of[1]:
        whole, _, row = row_of
        set_in_place(whole, row, x)
        x._row_of = whole, whole._born, row
