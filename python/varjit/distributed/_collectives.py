"""Lazy ops over the Vars of every rank."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar, overload

from varjit import _core
from varjit._core import Var
from varjit._text import check_choice
from varjit._types import ArrayLike

Key = TypeVar("Key")
Gradient = TypeVar("Gradient", bound=Var | None)

_BUCKET_BYTES = 32 << 20


def all_reduce(x: ArrayLike, op: Literal["sum", "mean", "max", "min"] = "sum") -> Var:
    """Every rank's `x`, combined element by element."""
    check_choice("all_reduce", "op", op, ("sum", "mean", "max", "min"))
    call = f"all_reduce({op})"
    if op in ("sum", "mean"):
        return _core._sum_across(call, [x], op == "mean")[0]
    # The maximum and minimum of MPI and NCCL may lose a NaN.
    return (_core.max if op == "max" else _core.min)(_core._gather_across(call, x), 0)


def broadcast(x: ArrayLike, root: int = 0) -> Var:
    """The `x` of rank `root`. The others pass one of the same shape and dtype."""
    return _core._broadcast_from(x, root)


def all_gather(x: ArrayLike) -> Var:
    """Every rank's `x`, stacked along a new first axis."""
    return _core._gather_across("all_gather", x)


def _buckets(gradients: Mapping[Key, Var], limit: int) -> Iterator[list[Key]]:
    """The keys, in groups of one dtype and device."""
    filling: dict[object, tuple[list[Key], int]] = {}
    for key, x in gradients.items():
        kind, size = (x.dtype, x.device), x.size * max(x.dtype.dtype.itemsize, 4)
        keys, used = filling.get(kind, ([], 0))
        if keys and used + size > limit:
            yield keys
            keys, used = [], 0
        keys.append(key)
        filling[kind] = keys, used + size
    yield from (keys for keys, _ in filling.values())


@overload
def average_gradients(
    gradients: Mapping[Key, Gradient], bucket_bytes: int = ...
) -> dict[Key, Gradient]: ...
@overload
def average_gradients(gradients: Sequence[Gradient], bucket_bytes: int = ...) -> list[Gradient]: ...
def average_gradients(gradients: Any, bucket_bytes: int = _BUCKET_BYTES) -> Any:
    """The mean over all ranks of each Var in a list or dict. None stays None.

    Vars of one dtype share collectives of up to `bucket_bytes`; a larger Var has its own.
    """
    op = "average_gradients"
    if not isinstance(gradients, Mapping | list | tuple):
        raise TypeError(f"{op}: needs a list or dict of Vars, got {type(gradients).__name__}")
    if (limit := _core._integer(op, "bucket_bytes", bucket_bytes)) <= 0:
        raise ValueError(f"{op}: bucket_bytes must be positive, got {limit}")
    is_dict = isinstance(gradients, Mapping)
    means = dict(gradients if is_dict else enumerate(gradients))
    present = {key: x for key, x in means.items() if x is not None}
    for key, x in present.items():
        if not isinstance(x, Var) or x.dtype.kind in "biu":
            got = x.dtype if isinstance(x, Var) else type(x).__name__
            raise TypeError(f"{op}: item {key!r} must be a float or complex Var, got {got}")
    for keys in _buckets(present, limit):
        keys.sort(key=lambda key: present[key].size % 8 != 0)  # so that most stay aligned
        means.update(
            zip(keys, _core._sum_across(op, [present[k] for k in keys], True), strict=True)
        )
    return means if is_dict else list(means.values())
