"""Refuses an update in place that would be lost, as in `x[0][1] = 5`.

Vars are values, so `x[0]` is a new one. If nothing refers to it, nothing can see an update of it.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from varjit import _core

F = TypeVar("F", bound=Callable[..., Any])

SETITEM = "Index once, as in x[i, j] = v; or write y = x[i]; y[j] = v; x[i] = y"
ASSIGN = "To change a part of x, write x[key] = v"
MARK = "Give it a name first, as in y = x[i]; y.requires_grad = True"


def in_place(
    op: str, advice: str, is_lost: Callable[[Any], bool] = lambda _: True
) -> Callable[[F], F]:
    """Marks a function that updates its first argument. `is_lost` is asked of a temporary one."""

    def decorate(f: F) -> F:
        def on_temporary(x: Any, /, *args: Any, **kwargs: Any) -> Any:
            lost = is_lost(x)
            result = f(x, *args, **kwargs)  # whose own errors come first
            if lost:
                raise TypeError(
                    f"{op}: this would change only a temporary {type(x).__name__}, and not the one "
                    f"that it was taken from. {advice}"
                )
            return result

        return cast(F, functools.update_wrapper(_core._InPlace(f, on_temporary), f))

    return decorate
