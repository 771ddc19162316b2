"""Gradient checkpointing. ops/transform/checkpoint.h says how it works."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from varjit import _core
from varjit._transforms.loops import is_checkpointed

Function = TypeVar("Function", bound=Callable[..., Any])


class _CheckpointedFunction:
    """A class, since `functools.wraps` would copy a function's mark to a decorator's result."""

    _is_checkpointed = True
    __wrapped__: Any

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        last_older_id = _core._last_node_id()
        return _core._checkpointed(last_older_id, self.__wrapped__(*args, **kwargs))

    def __get__(self, instance: object, owner: type | None = None) -> "_CheckpointedFunction":
        """It binds as a method if its function does."""
        f = self.__wrapped__
        if instance is None or not hasattr(type(f), "__get__"):
            return self
        return _CheckpointedFunction(f.__get__(instance, owner))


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
    return cast(Function, _CheckpointedFunction(f))
