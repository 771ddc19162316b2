"""scan, while_loop and cond: their trees and checks. ops/loops makes the nodes."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from varjit import _core
from varjit._array.conversion import asarray
from varjit._core import Device, Var
from varjit._transforms.checkpoint import is_checkpointed
from varjit._tree import leaves, named_leaves, paired_leaves, with_leaves

Carry = TypeVar("Carry")
Result = TypeVar("Result")


def _is_number(x: object) -> bool:
    """One of Python's own, which takes the dtype of what it meets."""
    return isinstance(x, numbers.Number) and not isinstance(x, Var | np.generic)


def _first_device(*trees: object) -> Device | None:
    return next((x.device for x in leaves(trees) if isinstance(x, Var)), None)


def _array(op: str, path: str, x: Any, device: Device | None) -> Var:
    if isinstance(x, Var):
        return x
    if not (isinstance(x, numbers.Number | np.generic) or hasattr(type(x), "__dlpack__")):
        raise TypeError(f"{op}: {path} must be an array, a number or None, got {type(x).__name__}")
    return asarray(x, device=device)


def _arrays(op: str, tree: object, name: str, device: Device | None) -> dict[str, Var]:
    """By path, without the Nones."""
    found = named_leaves(tree, "")
    return {path: _array(op, name + path, x, device) for path, x in found if x is not None}


def _with_arrays(tree: Any, arrays: Iterator[Var]) -> Any:
    return with_leaves(tree, [None if x is None else next(arrays) for x in leaves(tree)])


def _described(x: object) -> str:
    if isinstance(x, Var):
        return f"{x.dtype}{list(x.shape)} on {x.device}"
    if isinstance(x, dict):
        return f"a dict with the keys {list(x)}"
    if isinstance(x, list | tuple):
        return f"a {type(x).__name__} of {len(x)}"
    return "None" if x is None else f"a {type(x).__name__}"


def _paired(op: str, tree: object, name: str, other: object, other_name: str) -> dict[str, Any]:
    """What `other` has in the place of each leaf but the Nones. It must have the same form."""
    found = {}
    for path, x, y in paired_leaves(tree, other, ""):
        if (x is None) != (y is None) or any(isinstance(z, list | tuple | dict) for z in (x, y)):
            raise TypeError(
                f"{op}: {name}{path} is {_described(x)}, but {other_name}{path} is {_described(y)}"
            )
        if x is not None:
            found[path] = y
    return found


def _like(op: str, x: Var, name: str, given: Any, given_name: str) -> Var:
    if _is_number(given) and x.shape == ():
        given = asarray(given, (x + given).dtype if x.dtype != "bool" else None, device=x.device)
    y = _array(op, given_name, given, x.device)
    if (x.dtype, x.shape, x.device) != (y.dtype, y.shape, y.device):
        error = TypeError if (x.shape, x.device) == (y.shape, y.device) else ValueError
        raise error(f"{op}: {name} is {_described(x)}, but {given_name} is {_described(y)}")
    return y


class _Retrace(Exception):
    """A carry that starts as a number has turned out to have another dtype."""


class _Carries:
    def __init__(self, op: str, init: Any, device: Device | None) -> None:
        self._op, self._init = op, init
        self.first = _arrays(op, init, "init", device)
        self._numbers = {path: x for path, x in named_leaves(init, "") if _is_number(x)}
        self._retraces = len(self._numbers)

    def tree(self, arrays: list[Var]) -> Any:
        return _with_arrays(self._init, iter(arrays))

    def checked(self, carry: object) -> list[Var]:
        """The arrays of what a step has returned."""
        name = "the returned carry"
        given = _paired(self._op, self._init, "init", carry, name)
        wider = {
            path: asarray(self._numbers[path], y.dtype, device=y.device)
            for path, y in given.items()
            if self._is_promoted(path, y)
        }
        if wider and self._retraces > 0:
            self.first |= wider
            self._retraces -= 1
            raise _Retrace
        return [
            _like(self._op, x, f"init{path}", given[path], name + path)
            for path, x in self.first.items()
        ]

    def _is_promoted(self, path: str, y: object) -> bool:
        if path not in self._numbers or not isinstance(y, Var) or y.dtype == self.first[path].dtype:
            return False
        return y.shape == () and (y + self._numbers[path]).dtype == y.dtype

    def run(self, loop: Callable[[list[Var]], list[Var]]) -> list[Var]:
        while True:
            try:
                return loop(list(self.first.values()))
            except _Retrace:
                continue


def _check_functions(op: str, **functions: object) -> None:
    for name, f in functions.items():
        if not callable(f):
            raise TypeError(f"{op}: {name} must be a function, got {type(f).__name__}")


def _count(op: str, name: str, x: Any) -> int:
    if isinstance(x, bool) or not isinstance(x, numbers.Integral):
        raise TypeError(f"{op}: {name} must be an int or None, got {type(x).__name__}")
    if not 0 <= int(x) < 2**48:
        raise ValueError(f"{op}: {name} must be from 0 to 2**48, got {x}")
    return int(x)


def _length(xs: dict[str, Var], length: int | None) -> int:
    found = None if length is None else _count("scan", "length", length)
    source = f"length is {length}"
    for path, x in xs.items():
        if x.ndim == 0:
            raise ValueError(f"scan: xs{path} has no axis to go along")
        if found is None:
            found, source = x.shape[0], f"xs{path} has {x.shape[0]} steps"
        if x.shape[0] != found:
            raise ValueError(f"scan: {source}, but xs{path} has {x.shape[0]} steps")
    if found is None:
        raise ValueError("scan: needs an array in xs, or a length")
    return found


def scan(
    f: Callable[[Carry, Any], tuple[Carry, Any]],
    init: Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Carry, Any]:
    """Runs `carry, y = f(carry, x)` for each x along the first axis of `xs`, or `length` times.

    Returns the last carry, and the ys stacked in the order of `xs`. All of these are trees of
    arrays, in which None stands for nothing. `f` is traced, and cannot read values. A gradient
    stores each step's carry, or if `f` comes from `checkpoint`, about the square root of those.
    """
    _check_functions("scan", f=f)
    if not isinstance(reverse, bool | np.bool_):
        raise TypeError(f"scan: reverse must be a bool, got {type(reverse).__name__}")
    device = _first_device(init, xs)
    carries, sliced = _Carries("scan", init, device), _arrays("scan", xs, "xs", device)
    steps, checkpoints = _length(sliced, length), is_checkpointed(f)
    body = getattr(f, "__wrapped__", f) if checkpoints else f  # a gradient repeats it anyway
    y: Any = None

    def step(own: list[Var], slices: list[Var]) -> list[Var]:
        nonlocal y
        result = body(carries.tree(own), _with_arrays(xs, iter(slices)))
        if not isinstance(result, list | tuple) or len(result) != 2:
            raise TypeError(f"scan: f must return (carry, y), got {_described(result)}")
        y = result[1]
        return [*carries.checked(result[0]), *_arrays("scan", y, "y", device).values()]

    arrays = list(sliced.values())
    found = carries.run(
        lambda first: _core._scan(step, first, arrays, steps, bool(reverse), checkpoints)
    )
    return carries.tree(found), _with_arrays(y, iter(found[len(carries.first) :]))


def _truth(op: str, name: str, x: object, device: Device | None) -> Var:
    flag = _array(op, name, x, device)
    if flag.size != 1:
        raise ValueError(f"{op}: {name} must be one bool, got {_described(flag)}. Use any or all")
    if flag.dtype != "bool":
        raise TypeError(f"{op}: {name} must be a bool, got {flag.dtype}. Compare it")
    return flag.reshape(())


def while_loop(
    cond: Callable[[Carry], Any],
    body: Callable[[Carry], Carry],
    init: Carry,
    max_steps: int | None = None,
) -> Carry:
    """Runs `carry = body(carry)` while `cond(carry)` holds, and returns the last carry.

    The carry is a tree of arrays. The device tests the condition, so neither function can read
    values. It stops after `max_steps` in any case. A gradient needs that, and stores so many
    carries.
    """
    op = "while_loop"
    _check_functions(op, cond=cond, body=body)
    most = None if max_steps is None else _count(op, "max_steps", max_steps)
    device = _first_device(init)
    carries = _Carries(op, init, device)

    def holds(own: list[Var]) -> Var:
        return _truth(op, "what cond returns", cond(carries.tree(own)), device)

    def step(own: list[Var]) -> list[Var]:
        return carries.checked(body(carries.tree(own)))

    return carries.tree(carries.run(lambda first: _core._while_loop(holds, step, first, most)))


def cond(
    pred: Any, if_true: Callable[..., Result], if_false: Callable[..., Result], *operands: Any
) -> Result:
    """`if_true(*operands)` if the bool `pred` holds, and otherwise `if_false(*operands)`.

    Both are traced, and must return trees of arrays that are alike. The branch that is not taken
    raises no error, and puts no NaN in a gradient.
    """
    _check_functions("cond", if_true=if_true, if_false=if_false)
    flag = _truth("cond", "pred", pred, _first_device(operands))
    first: Any = None
    arrays: dict[str, Var] = {}
    names = "the result of if_true", "that of if_false"

    def call(branch: Callable[..., Result]) -> Result:
        own = [_core._new_handle(x, False) if isinstance(x, Var) else x for x in leaves(operands)]
        return branch(*with_leaves(operands, own))

    def run_true() -> list[Var]:
        nonlocal first
        first = call(if_true)
        arrays.update(_arrays("cond", first, names[0], flag.device))
        return list(arrays.values())

    def run_false() -> list[Var]:
        given = _paired("cond", first, names[0], call(if_false), names[1])
        return [_like("cond", x, names[0] + p, given[p], names[1] + p) for p, x in arrays.items()]

    found = _core._cond(flag, run_true, run_false)
    return _with_arrays(first, iter(found))
