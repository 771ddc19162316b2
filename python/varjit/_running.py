"""State that a forward pass updates and no loss depends on, such as BatchNorm's averages.

Left pending, it would pin that pass's inputs and later repeat its work. So an optimiser's step
evaluates it too. A step that is skipped undoes the update, which its loss's history tells of.
"""

from weakref import WeakValueDictionary

from varjit import _core
from varjit._core import Var

_updated: WeakValueDictionary[int, Var] = WeakValueDictionary()


def update(state: Var, value: Var, result: Var) -> Var:
    """Returns `result`, the output of the layer that makes this update."""
    result = _core._note_side_update(result, state)
    state.assign(value.detach())
    if not _core._is_recording():  # a replay evaluates its updates itself
        _updated[id(state)] = state
    return result


def take_updated() -> list[Var]:
    if _core._is_recording():
        return []
    found = list(_updated.values())
    _updated.clear()
    return found
