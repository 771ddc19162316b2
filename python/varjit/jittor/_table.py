"""The table of functions that only give Jittor's names and arguments to varjit's.

A row is a function of varjit Vars that has Jittor's signature. Its array arguments are unwrapped,
and each Var of its result is wrapped. `_methods.py` makes every row a method of Var too.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import varjit as vj
from varjit._tree import map_leaves
from varjit.jittor._complex import unwrap_any, wrap_any
from varjit.jittor._handle import operand

Row: TypeAlias = Callable[..., Any]

ROWS: dict[str, Row] = {}


def raised(result: Any) -> Any:
    """One of this layer's Vars for each of varjit's, also within tuples and lists."""
    if isinstance(result, vj.Var):
        return wrap_any(result)
    return map_leaves(lambda x: wrap_any(x) if isinstance(x, vj.Var) else x, result)


def as_index(x: vj.Var) -> vj.Var:
    return x.astype(vj.int32)


def lift(name: str, f: Row, doc: str | None, arrays: str = "", operands: str = "") -> Row:
    """`f` for this layer's Vars.

    `arrays` names the parameters that become Vars, by default the first. Those in `operands` do
    too, unless they are numbers. None stays None where it is the default.
    """
    parameters = inspect.signature(f).parameters
    order = list(parameters)
    converters: dict[str, Row] = dict.fromkeys(arrays.split() or order[:1], unwrap_any)
    converters |= dict.fromkeys(operands.split(), operand)
    f.__name__ = f.__qualname__ = name
    f.__doc__ = doc

    def lowered(key: str | None, x: Any) -> Any:
        if key not in converters or (x is None and parameters[key].default is None):
            return x
        return converters[key](name, x)

    @functools.wraps(f)
    def function(*args: Any, **kwargs: Any) -> Any:
        given = (lowered(order[n] if n < len(order) else None, x) for n, x in enumerate(args))
        return raised(f(*given, **{key: lowered(key, x) for key, x in kwargs.items()}))

    return function


def lifted(arrays: str = "", operands: str = "") -> Callable[[Row], Row]:
    """`lift` of a function that needs more than a lambda."""
    return lambda f: lift(f.__name__, f, f.__doc__, arrays, operands)


def row(name: str, f: Row, doc: str | None, arrays: str = "", operands: str = "") -> Row:
    """`lift`, as a function of `jt` and a method of Var."""
    ROWS[name] = lift(name, f, doc, arrays, operands)
    return ROWS[name]


def as_row(arrays: str = "", operands: str = "") -> Callable[[Row], Row]:
    """`row` of a function that needs more than a lambda."""
    return lambda f: row(f.__name__, f, f.__doc__, arrays, operands)
