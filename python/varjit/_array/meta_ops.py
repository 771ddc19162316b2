"""The meta-operators that only arrange other ops, and the Python side of associative_scan."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.creation import arange
from varjit._array.dtypes import result_type
from varjit._core import Var
from varjit._errors import JitError
from varjit._tree import as_list
from varjit._types import ArrayLike, DeviceLike, DTypeLike, Ints, Number

Elements = TypeVar("Elements")  # a Var, or a tuple of them


def broadcast(x: ArrayLike, shape: Ints | Var, dims: Ints = ()) -> Var:
    """`x` broadcast together with `shape` or a Var's shape. `dims` are the axes that x lacks."""
    x = _core._operand("broadcast", x)
    sizes = shape.shape if isinstance(shape, Var) else _core._integers("broadcast", "shape", shape)
    new = _core._integers("broadcast", "dims", dims)
    rank = max(x.ndim + len(new), len(sizes))
    axes = _core._axes("broadcast", new, rank)
    rest = iter((1,) * (rank - len(new) - x.ndim) + x.shape)
    own = tuple(1 if axis in axes else next(rest) for axis in range(rank))
    pairs = list(zip(own, (1,) * (rank - len(sizes)) + sizes, strict=True))
    if any(b < 0 or (a != b and 1 not in (a, b)) for a, b in pairs):
        raise ValueError(f"broadcast: cannot broadcast {x.shape} to {sizes} with dims {new}")
    return x.reshape(own).broadcast_to(tuple(b if a == 1 else a for a, b in pairs))


def index(
    shape: Ints | Var,
    dim: int | None = None,
    *,
    dtype: DTypeLike = _core.int64,
    device: DeviceLike | None = None,
) -> Any:
    """Each element's coordinate along `dim`, in `shape` or a Var's shape; or a tuple of all."""
    if isinstance(shape, Var):
        return index(shape.shape, dim, dtype=dtype, device=device or shape.device)
    sizes = _core._integers("index", "shape", shape)
    if min(sizes, default=0) < 0:
        raise ValueError(f"index: sizes must be at least 0, got {sizes}")

    def along(axis: int) -> Var:
        line = arange(sizes[axis], dtype=dtype, device=device)
        return line.reshape(sizes[axis], *(1,) * (len(sizes) - 1 - axis)).broadcast_to(sizes)

    if dim is None:
        return tuple(map(along, range(len(sizes))))
    return along(_core._axis("index", dim, len(sizes)))


def _fields(items: Sequence[Any]) -> list[Any] | None:
    """None if they are the elements of one array. A number takes after the first Var."""
    like = next((x for x in items if isinstance(x, Var)), None)
    if like is None:
        return list(items) if all(hasattr(x, "shape") for x in items) else None
    return [
        asarray(x, result_type(like, x), device=like.device) if isinstance(x, Number) else x
        for x in items
    ]


def associative_scan(
    combine: Callable[[Elements, Elements], Elements],
    xs: Elements,
    axis: int = -1,
    reverse: bool = False,
) -> Elements:
    """y[0] = xs[0] and y[i] = combine(y[i - 1], xs[i]) along an axis, as one fused scan.

    `xs` is a Var, or a tuple of Vars that broadcast together. `combine` must be elementwise and
    associative, but need not commute. It is called once, with the earlier part first; `reverse`
    starts at the end. The gradient is derived, also for the Vars that `combine` closes over.
    """
    if not callable(combine):
        raise TypeError(
            f"associative_scan: combine must be a function, got {type(combine).__name__}"
        )
    parts = _fields(xs) if isinstance(xs, tuple | list) else None

    def packed(arrays: list[Var]) -> Elements:
        like: Any = getattr(xs, "_make", type(xs))
        return cast(Elements, arrays[0] if parts is None else like(arrays))

    def flat(left: list[Var], right: list[Var]) -> list[Any]:
        try:
            joined = combine(packed(left), packed(right))
        except JitError:
            raise TypeError(
                "associative_scan: combine is traced, so it cannot read a value; use vj.where"
            ) from None
        results = as_list(joined)
        if len(results) != len(left):
            raise ValueError(
                f"associative_scan: combine must return {len(left)} array(s), got {len(results)}"
            )
        return results

    return packed(_core._associative_scan(flat, [xs] if parts is None else parts, axis, reverse))
