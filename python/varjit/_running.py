"""State that a forward pass updates and no loss depends on, such as BatchNorm's averages.

Left pending, it would pin that pass's inputs and later repeat its work. So an optimiser's step
evaluates it too. A step that is skipped undoes the update, which its loss's history tells of.
Evaluation frees the history of a result that no parameter leads to, so its update is noted here.
"""

from typing import NamedTuple
from weakref import WeakValueDictionary, ref

from varjit import _core
from varjit._core import Var


class _Untracked(NamedTuple):
    state: ref[Var]
    old: Var
    last_older_id: int  # no node up to this one derives from the update


_updated: WeakValueDictionary[int, Var] = WeakValueDictionary()
_untracked: dict[int, _Untracked] = {}  # by the state's id


def update(state: Var, value: Var, result: Var) -> Var:
    """Returns `result`, the output of the layer that makes this update."""
    last_older_id = _core._node_id(result)
    result = _core._note_side_update(result, state)
    if not _core._is_recording():  # a replay evaluates and notes its updates itself
        _updated[id(state)] = state
        if _core._is_tracked(result):
            _untracked.pop(id(state), None)
        else:
            note_untracked(state, state.detach(), last_older_id)
    state.assign(value.detach())
    return result


def note_untracked(state: Var, old: Var, last_older_id: int) -> None:
    key = id(state)
    earlier = _untracked.get(key)  # which may have fed the same loss, with a bad batch
    if earlier and old.dtype.is_float and _kind(earlier.old) == _kind(old):
        old = _core.where(_core.isfinite(old), old, earlier.old)
    reference = ref(state, lambda _: _untracked.pop(key, None))
    _untracked[key] = _Untracked(reference, old, last_older_id)


def _kind(x: Var) -> tuple[object, ...]:
    return x.dtype, x.shape, x.device


def take_undoing(loss: Var) -> list[tuple[Var, Var]]:
    """Each Var that was updated on the way to `loss`, and its value before that."""
    found = _core._take_side_updates(loss)
    if _untracked and not _core._is_recording():
        newest = _core._newest_without_history(loss)
        for reference, old, last_older_id in list(_untracked.values()):
            if last_older_id < newest and (state := reference()) is not None:
                found.insert(0, (state, old))
    return list({id(state): (state, old) for state, old in found}.values())


def take_updated() -> list[Var]:
    if _core._is_recording():
        return []
    found = list(_updated.values())
    _updated.clear()
    _untracked.clear()
    return found
