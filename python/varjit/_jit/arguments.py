"""What a jitted function is given in the place of its arguments, and what it may do to them."""

import operator
from collections.abc import Callable
from typing import Any

from varjit import _core
from varjit._core import Var
from varjit._errors import JitError

Adopted = tuple[tuple[type, int], ...]  # other libraries' arrays: their types and places
Signature = tuple[object, Adopted, bytes, int]  # with the structure, the Vars' types, objects' hash
Split = tuple[Signature, list[Var], list[Any], list[Any]]  # with the arrays, floats and objects


class Watched:
    """Some arguments as they are now. A change to a copy of one would not reach the caller."""

    def __init__(self, arguments: object, split: Split | None = None) -> None:
        self._arguments = arguments
        self._structure, self._leaves = self._flat()
        copies = [(cls, split[1][i]) for cls, i in split[0][1]] if split else []
        # `x += 1` makes a new array if there is no __iadd__, as in JAX.
        self._copies = [
            (cls, x, _core._node_id(x)) for cls, x in copies if hasattr(cls, "__iadd__")
        ]

    def _flat(self) -> tuple[object, list[object]]:
        structure, arrays, floats, objects = _core._flatten_arguments(self._arguments)
        return structure, arrays + floats + objects

    def check(self) -> None:
        structure, leaves = self._flat()
        if structure != self._structure or not all(map(operator.is_, leaves, self._leaves)):
            raise JitError(
                "jit: the function changed a list, dict or sparse matrix that it was passed, "
                "which a replay cannot do. Return a new one, or update its Vars in place"
            )
        for cls, x, node in self._copies:
            if _core._node_id(x) != node:
                raise JitError(
                    f"jit: the function updated its {cls.__name__} argument in place, but that is "
                    "a copy. Write x = x + y for x += y; or pass a Var, for the caller to see it"
                )


def call_plainly(f: Callable[..., Any], args: Any, kwargs: Any, split: Split) -> Any:
    (structure, adopted, _, _), arrays, floats, objects = split
    if not adopted:
        return f(*args, **kwargs)
    args, kwargs = arguments = _core._unflatten(structure, arrays, floats, objects)
    watched = Watched(arguments, split)
    result = f(*args, **kwargs)
    watched.check()
    return result
