"""State that a forward pass updates and no loss depends on, such as BatchNorm's averages.

Left pending, it would pin that pass's inputs and later repeat its work. So an optimiser's step
evaluates it too. A step that is skipped undoes the update, which its loss's history tells of.
Evaluation frees the history of a result that no parameter leads to, so its update is noted here.
"""

from weakref import WeakValueDictionary, ref

from varjit import _core
from varjit._core import Var

_updated: WeakValueDictionary[int, Var] = WeakValueDictionary()
# By id, for those whose last result no parameter leads to: the Var, and its value before that.
_before: dict[int, tuple[ref[Var], Var]] = {}


def update(state: Var, value: Var, result: Var) -> Var:
    """Returns `result`, the output of the layer that makes this update."""
    result = _core._note_side_update(result, state)
    if not _core._is_recording():  # a replay evaluates its updates itself
        key = id(state)
        _updated[key] = state
        _before.pop(key, None)
        if not _core._is_tracked(result):
            _before[key] = ref(state, lambda _: _before.pop(key, None)), state.detach()
    state.assign(value.detach())
    return result


def take_undoing(loss: Var) -> list[tuple[Var, Var]]:
    """Each Var that was updated on the way to `loss`, and its value before that."""
    found = _core._take_side_updates(loss)
    if not _core._is_recording():
        found[:0] = [(x, _before[key][1]) for key, x in _updated.items() if key in _before]
    return list({id(state): (state, old) for state, old in found}.values())


def take_updated() -> list[Var]:
    if _core._is_recording():
        return []
    found = list(_updated.values())
    _updated.clear()
    _before.clear()
    return found
