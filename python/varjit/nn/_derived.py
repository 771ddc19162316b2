"""A module's Vars that were computed from parameters, as by `self.wt = self.w.T`.

Such a Var is a value, so it stays behind when the parameter is updated. That is harmless for a kept
activation or a first hidden state, which no later loss uses. So only such a use is an error.
"""

import weakref
from collections.abc import Iterator
from typing import NamedTuple

from varjit import _core
from varjit._core import Var
from varjit._errors import GradError
from varjit.nn._module import Module, comes_from, cut_off, living
from varjit.nn._parts import leaves


def _state_of(module: Module) -> Iterator[tuple[str, Var]]:
    """Its own Vars that are no parameters, with the private ones."""
    for part in module._own():
        for name, x, *_ in leaves(part, with_private=True):
            if isinstance(x, Var) and not x.requires_grad:
                yield name, x


class _Value(NamedTuple):
    module: weakref.ref[Module]
    var: weakref.ref[Var]
    node_id: int
    sources: list[Var]

    def if_stale(self) -> Var | None:
        """Its Var, if that has not been updated since, and a parameter has."""
        x = self.var()
        if x is None or not any(p.requires_grad for p in self.sources):
            return None
        if _core._is_recording():  # in which a Var shows only a placeholder for its node
            return x if _core._is_held_untracked(self.node_id) else None
        return x if _core._node_id(x) == self.node_id and not _core._is_tracked(x) else None


class Derived:
    """Those that come from `params`, when an optimiser is made."""

    def __init__(self, params: list[Var]) -> None:
        self._found: list[_Value] = []
        ids = set(map(id, params))
        for module in () if _core._is_recording() else list(living.values()):
            state = [x for _, x in _state_of(module)]
            was_converted = any(id(x) in cut_off for x in state)
            own = [x.value for x in module._walk() if id(x.value) in ids] if was_converted else []
            for x in state:
                if id(x) in cut_off:
                    sources = own
                elif comes_from(x, params):
                    sources = [p for p in params if comes_from(x, [p])]
                else:
                    continue
                references = weakref.ref(module), weakref.ref(x)
                self._found.append(_Value(*references, _core._node_id(x), sources))

    def check(self, op: str, loss: Var) -> None:
        """Raises if `loss` uses one that has stayed behind."""
        stale = [(each.module(), x) for each in self._found if (x := each.if_stale()) is not None]
        if not stale or not _core._derives_from(loss, [x for _, x in stale]):
            return
        for module, x in stale:
            for name, held in () if module is None else _state_of(module):
                if held is x and _core._derives_from(loss, [x]):
                    raise GradError(
                        f"{op}: {type(module).__name__}.{name} was computed from a parameter that "
                        "has changed since, and does not follow it. Compute it in forward, or "
                        "keep value.detach() if the old value is meant"
                    )
