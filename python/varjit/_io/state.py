"""Loading the state of a module or an optimiser."""

from collections.abc import Mapping

from varjit import _core
from varjit._array.conversion import asarray
from varjit._core import Var
from varjit._text import few
from varjit._types import ArrayLike

_MAX_NAMED = 5


def listed(names: list[str]) -> str:
    return few(list(map(repr, names)), _MAX_NAMED, ", ")


def missing_from(own: Mapping[str, object], given: Mapping[str, object]) -> list[str]:
    """A Var with several names needs only one of them."""
    found = {id(x) for name, x in own.items() if name in given}
    return [name for name, x in own.items() if id(x) not in found]


def assign_all(
    op: str, own: Mapping[str, Var], given: Mapping[str, ArrayLike], strict: bool
) -> None:
    """Updates each Var of `own` in place, or else none."""
    if not isinstance(given, Mapping):
        raise TypeError(f"{op}: needs a dict, got {type(given).__name__}")
    missing = missing_from(own, given)
    unknown = [name for name in given if name not in own]
    if strict and (missing or unknown):
        faults = (("lacks", missing), ("has the unknown", unknown))
        told = " and ".join(f"{verb} {listed(names)}" for verb, names in faults if names)
        raise ValueError(f"{op}: the state {told}")

    updates = []
    for name, x in own.items():
        if name not in given:
            continue
        value = asarray(given[name], x.dtype, device=x.device).detach()
        if value.shape != x.shape:
            raise ValueError(f"{op}: {name!r} needs shape {x.shape}, got {value.shape}")
        updates.append((x, value))
    _core.eval([value for _, value in updates])
    for x, value in updates:
        x.assign(value)
    _core.eval([x for x, _ in updates])  # so that the first use has the same kernels as the rest
