"""The meta-operators."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

import varjit as vj
import varjit.jittor as jt
from varjit._types import DTypeLike, Ints
from varjit.jittor._flags import current_device
from varjit.jittor._handle import apply, as_var, narrowed, unwrap, wrap
from varjit.jittor._types import Data, sizes, vj_dtype


def _extras(
    op: str, extras: Sequence[Data], indexes: Sequence[str], conditions: Sequence[str]
) -> list[vj.Var]:
    """Jittor truncates a float index. Casting first is the same if nothing is done to it before."""
    values = [unwrap(op, extra) for extra in extras]
    for n, value in enumerate(values):
        if value.dtype.is_float:
            alone = re.compile(rf"\s*@e{n}\((?:[^()]|\([^()]*\))*\)\s*")
            mentions = re.findall(rf"@e{n}\b", " ".join(map(str, (*indexes, *conditions))))
            if len(mentions) == sum(bool(alone.fullmatch(str(index))) for index in indexes):
                values[n] = value.astype(vj.int64)
    return values


def _reindex(
    x: Data,
    shape: Ints,
    indexes: Sequence[str],
    overflow_value: float = 0,
    overflow_conditions: Sequence[str] = (),
    extras: Sequence[Data] = (),
) -> jt.Var:
    values = _extras("reindex", extras, indexes, overflow_conditions)
    wanted = sizes("reindex", "shape", shape) or (values[0].shape if values else ())
    return apply(
        "reindex", vj.reindex, x, wanted, indexes, overflow_value, overflow_conditions, values
    )


def reindex_var(
    x: Data,
    indexes: Sequence[Data],
    overflow_value: float = 0,
    overflow_conditions: Sequence[str] = (),
) -> jt.Var:
    """out[i] = x[indexes[0][i], indexes[1][i], ...], for Vars of one shape."""
    x, extras = as_var("reindex_var", x), [as_var("reindex_var", index) for index in indexes]
    shapes = [extra.shape for extra in extras]
    if len(shapes) != x.ndim or len(set(shapes)) != 1:
        raise ValueError(
            f"reindex_var: x of shape {x.shape} needs {x.ndim} index Var(s) of one shape, "
            f"got {shapes}"
        )
    place = ",".join(f"i{axis}" for axis in range(len(shapes[0])))
    reads = [f"@e{n}({place})" for n in range(x.ndim)]
    return _reindex(x, shapes[0], reads, overflow_value, overflow_conditions, extras)


@overload
def reindex(
    x: Data,
    shape: Ints,
    indexes: Sequence[str],
    overflow_value: float = 0,
    overflow_conditions: Sequence[str] = (),
    extras: Sequence[Data] = (),
) -> jt.Var: ...
@overload
def reindex(
    x: Data,
    indexes: Sequence[jt.Var],
    overflow_value: float = 0,
    overflow_conditions: Sequence[str] = (),
) -> jt.Var: ...
def reindex(x: Data, *args: Any, **kwargs: Any) -> jt.Var:
    """out[i0, i1, ...] = x[indexes], as varjit.reindex; with Vars and no shape, `reindex_var`."""
    second = args[1] if len(args) > 1 else kwargs.get("indexes")
    has_shape = "shape" in kwargs or (bool(args) and isinstance(second, Sequence))
    return _reindex(x, *args, **kwargs) if has_shape else reindex_var(x, *args, **kwargs)


def reindex_reduce(
    y: Data,
    op: str,
    shape: Ints,
    indexes: Sequence[str],
    overflow_conditions: Sequence[str] = (),
    extras: Sequence[Data] = (),
) -> jt.Var:
    """Folds y[i0, i1, ...] into out[indexes] with `op`, as varjit.reindex_reduce."""
    values = _extras("reindex_reduce", extras, indexes, overflow_conditions)
    wanted, value = sizes("reindex_reduce", "shape", shape), unwrap("reindex_reduce", y)
    folded = vj.reindex_reduce(value, op, wanted, indexes, overflow_conditions, values)
    return wrap(narrowed(folded, value))


def _shape_of(op: str, shape: Ints | jt.Var) -> tuple[int, ...]:
    return tuple(shape.shape) if isinstance(shape, jt.Var) else sizes(op, "shape", shape)


def broadcast(x: Data, shape: Ints | jt.Var, dims: Ints = ()) -> jt.Var:
    """Repeats `x` to a shape, or to that of a Var. `dims` are the result's axes that `x` lacks."""
    wanted = _shape_of("broadcast", shape)
    return apply("broadcast", vj.broadcast, x, wanted, sizes("broadcast", "dims", dims))


def broadcast_var(x: Data, y: Data, dims: Ints = ()) -> jt.Var:
    """`broadcast` to the shape of `y`."""
    return broadcast(x, as_var("broadcast_var", y), dims)


@overload
def index(shape: Ints | jt.Var, dim: int, dtype: DTypeLike = "int32") -> jt.Var: ...
@overload
def index(
    shape: Ints | jt.Var, dim: DTypeLike | None = None, dtype: DTypeLike = "int32"
) -> tuple[jt.Var, ...]: ...
def index(
    shape: Ints | jt.Var, dim: int | DTypeLike | None = None, dtype: DTypeLike = "int32"
) -> jt.Var | tuple[jt.Var, ...]:
    """Each element's index along `dim`, in a shape or that of a Var; with no dim, one per axis."""
    wanted = _shape_of("index", shape)
    if dim is None or isinstance(dim, str | type | vj.DType | np.dtype):
        return tuple(index(wanted, axis, dim or dtype) for axis in range(len(wanted)))
    return wrap(vj.index(wanted, dim, dtype=vj_dtype("index", dtype), device=current_device()))
