"""What a jitted function is given in the place of its arguments, and what it may do to them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from varjit import _core
from varjit._core import Var
from varjit._errors import JitError

Signature = tuple[object, bytes, int]  # the structure, the arrays' types, the objects' hash
Adopted = list[tuple[Any, Var, int]]  # another library's array, its Var, and that Var's first node
Split = tuple[Signature, list[Var], list[Any], list[Any], Adopted]  # with arrays, floats, objects


class Watched:
    """The lists, dicts and sparse matrices among some arguments, as they are now."""

    def __init__(self, arguments: object) -> None:
        self._arguments = arguments
        self._structure, self._leaves = self._flat()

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


def write_back(adopted: Adopted) -> None:
    """An update in place reaches the caller's array, as it does in a plain call."""
    for array, x, first_node in adopted:
        if _core._node_id(x) == first_node or not hasattr(array, "__iadd__"):  # as JAX's have not
            continue
        if not isinstance(array, np.ndarray) or _core._is_recording():
            raise JitError(
                f"jit: the function updated a {type(array).__name__} in place, but it was given a "
                "copy. Pass a Var, or return the new value"
            )
        array[...] = x.numpy()


def call_plainly(f: Callable[..., Any], args: Any, kwargs: Any, split: Split) -> Any:
    (structure, _, _), arrays, floats, objects, adopted = split
    if not adopted:
        return f(*args, **kwargs)
    args, kwargs = arguments = _core._unflatten(structure, arrays, floats, objects)
    watched = Watched(arguments)
    result = f(*args, **kwargs)
    watched.check()
    return result
