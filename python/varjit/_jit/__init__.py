"""Recording a function once, and replaying it for as long as that gives the same.

A reading guide: `dispatch` chooses among a function's recordings, `recorder` makes one, and
`recording` replays it. While the function runs, `tracing` shows the instructions that `bytecode`
picks to the `observer` and its base in `accesses`. They write `guards`, by what `natives` knows of
C code.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from varjit import _core
from varjit._jit.arguments import call_plainly

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def jit(f: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Gives what calling `f` gives, but replays its graph instead of running its Python.

    A recording serves the calls with the same shapes and dtypes, while the Python state that `f`
    read is unchanged. Vars and floats are read at each call, updates in place are replayed, and
    random numbers are drawn afresh. If `f` changes Python state or does I/O, its Python runs at
    each call, and a warning says why; so does the result's `info()`. Reading a Var's value inside
    `f` raises JitError. Fusion never needs `jit`.
    """
    if not callable(f):
        raise TypeError(f"jit: needs a function, got {type(f).__name__}")
    from varjit._jit.dispatch import Jitted  # only now, to keep `import varjit` quick

    jitted = Jitted(f)

    def call(*args: Any, **kwargs: Any) -> Any:
        split = _core._split_arguments(args, kwargs)
        if _core._is_recording():
            return call_plainly(f, args, kwargs, split)
        return jitted.call(args, kwargs, split)

    functools.update_wrapper(call, f, updated=())
    vars(call)["info"] = jitted.info
    return call
