"""State that a forward pass updates and no loss depends on, such as BatchNorm's averages.

Left pending, it would pin that pass's inputs and later repeat its work. So an optimiser's step
evaluates it too. A step that is skipped undoes the update: see bindings/side_updates.h.
"""

from weakref import WeakValueDictionary

from varjit import _core
from varjit._core import Var

_updated: WeakValueDictionary[int, Var] = WeakValueDictionary()


def update(state: Var, value: Var, result: Var) -> None:
    """`result` is the new output of the layer that makes this update."""
    if not _core._is_recording():  # a replay evaluates its updates itself
        _updated[id(state)] = state
    _core._update_on_the_side(state, value.detach(), result)


def take_updated() -> list[Var]:
    if _core._is_recording():
        return []
    found = list(_updated.values())
    _updated.clear()
    return found
