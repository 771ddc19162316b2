"""What gradient rules have written to an object, for all the calls that keep it.

`jit` does not follow this module. It sees the writes themselves.
"""

from typing import Any
from weakref import ref


class Writes(dict[Any, Any]):
    """By key, the part that a rule started from."""


_by_id: dict[int, ref[Writes]] = {}  # jit would follow the methods of a WeakValueDictionary


def writes_to(value: object) -> Writes:
    """The caller must keep `value` for as long as the result."""
    key = id(value)
    found = _by_id[key]() if key in _by_id else None
    if found is None:
        found = Writes()
        _by_id[key] = ref(found, lambda _: _by_id.pop(key, None))
    return found
