"""Gradient checkpointing. ops/transform/checkpoint.h says how it works."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from varjit import _core

Function = TypeVar("Function", bound=Callable[..., Any])


def checkpoint(f: Function) -> Function:
    """Gives what `f` gives, but saves only its inputs, and computes the rest again for a gradient.

    The Python of `f` runs once for each call. So its random numbers are the same both times, and
    running statistics are updated once. Vars that `f` closes over get their gradients too.

    For a Module the result is a Module that shares its parameters, their names and its mode.
    """
    if not callable(f):
        raise TypeError(f"checkpoint: needs a function or a Module, got {type(f).__name__}")
    if is_checkpointed(f):
        return f
    if hasattr(f, "named_modules"):
        from varjit.nn._checkpointed import Checkpointed, Module  # vj.nn loads at first use

        if isinstance(f, Module):
            return cast(Function, Checkpointed(f))

    def call(*args: Any, **kwargs: Any) -> Any:
        last_older_id = _core._last_node_id()
        return _core._checkpointed(last_older_id, f(*args, **kwargs))

    functools.update_wrapper(call, f, updated=())
    vars(call)["_is_checkpointed"] = True
    return cast(Function, call)


def is_checkpointed(f: object) -> bool:
    """Whether `checkpoint` returned it."""
    return getattr(f, "_is_checkpointed", False) is True
