"""scan, while_loop and cond: their trees and checks. ops/loops makes the nodes."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from varjit import _core
from varjit._array.conversion import asarray
from varjit._core import Device, DType, Var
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
        given = asarray(
            given, (x + given).dtype if x.dtype != _core.bool else None, device=x.device
        )
    y = _array(op, given_name, given, x.device)
    if (x.dtype, x.shape, x.device) != (y.dtype, y.shape, y.device):
        error = TypeError if (x.shape, x.device) == (y.shape, y.device) else ValueError
        raise error(f"{op}: {name} is {_described(x)}, but {given_name} is {_described(y)}")
    return y


class _Retrace(Exception):
    """A number has turned out to need another dtype."""


def _until_settled(trace: Callable[[], list[Var]]) -> list[Var]:
    while True:
        try:
            return trace()
        except _Retrace:
            continue


class _Alike:
    """A tree of arrays, and the check that a later one is like it. A number in the first takes the
    dtype that it has in the second, for which the functions are traced again."""

    def __init__(self, op: str, name: str, later_name: str, device: Device | None) -> None:
        self._op, self._name, self._later_name, self._device = op, name, later_name, device
        self._dtypes: dict[str, list[DType]] = {}  # that each number has been given

    def first(self, tree: Any) -> list[Var]:
        self._tree = tree
        self._numbers = {path: x for path, x in named_leaves(tree, "") if _is_number(x)}
        self._arrays = _arrays(self._op, tree, self._name, self._device)
        for path in self._dtypes.keys() & self._numbers.keys():
            dtype = self._dtypes[path][-1]
            self._arrays[path] = asarray(self._numbers[path], dtype, device=self._device)
        return list(self._arrays.values())

    def later(self, tree: object) -> list[Var]:
        given = _paired(self._op, self._tree, self._name, tree, self._later_name)
        promoted = [path for path, y in given.items() if self._is_promoted(path, y)]
        for path in promoted:
            self._dtypes.setdefault(path, []).append(given[path].dtype)
        if promoted:
            raise _Retrace
        return [
            _like(self._op, x, self._name + path, given[path], self._later_name + path)
            for path, x in self._arrays.items()
        ]

    def tree(self, arrays: list[Var]) -> Any:
        return _with_arrays(self._tree, iter(arrays))

    def __len__(self) -> int:
        return len(self._arrays)

    def _is_promoted(self, path: str, y: object) -> bool:
        if path not in self._numbers or not isinstance(y, Var) or y.shape != ():
            return False
        tried = self._arrays[path].dtype, *self._dtypes.get(path, ())
        return y.dtype not in tried and (y + self._numbers[path]).dtype == y.dtype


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


def is_checkpointed(f: object) -> bool:
    """Whether `checkpoint` returned it. Its `__wrapped__` then computes the same."""
    return hasattr(type(f), "_is_checkpointed")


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
    carries, sliced = (
        _Alike("scan", "init", "the returned carry", device),
        _arrays("scan", xs, "xs", device),
    )
    steps, checkpoints = _length(sliced, length), is_checkpointed(f)
    body = getattr(f, "__wrapped__", f) if checkpoints else f  # a gradient repeats it anyway
    y: Any = None

    def step(own: list[Var], slices: list[Var]) -> list[Var]:
        nonlocal y
        result = body(carries.tree(own), _with_arrays(xs, iter(slices)))
        if not isinstance(result, list | tuple) or len(result) != 2:
            raise TypeError(f"scan: f must return (carry, y), got {_described(result)}")
        y = result[1]
        return [*carries.later(result[0]), *_arrays("scan", y, "y", device).values()]

    arrays = list(sliced.values())
    found = _until_settled(
        lambda: _core._scan_loop(
            step, carries.first(init), arrays, steps, bool(reverse), checkpoints
        )
    )
    return carries.tree(found), _with_arrays(y, iter(found[len(carries) :]))


def _truth(op: str, name: str, x: object, device: Device | None) -> Var:
    flag = _array(op, name, x, device)
    if flag.size != 1:
        raise ValueError(f"{op}: {name} must be one bool, got {_described(flag)}. Use any or all")
    if flag.dtype != _core.bool:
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
    carries = _Alike(op, "init", "the returned carry", device)

    def holds(own: list[Var]) -> Var:
        return _truth(op, "what cond returns", cond(carries.tree(own)), device)

    def step(own: list[Var]) -> list[Var]:
        return carries.later(body(carries.tree(own)))

    found = _until_settled(lambda: _core._while_loop(holds, step, carries.first(init), most))
    return cast(Carry, carries.tree(found))


def cond(
    pred: Any, if_true: Callable[..., Result], if_false: Callable[..., Result], *operands: Any
) -> Result:
    """`if_true(*operands)` if the bool `pred` holds, and otherwise `if_false(*operands)`.

    Both are traced, and must return trees of arrays that are alike. The branch that is not taken
    raises no error, and puts no NaN in a gradient.
    """
    _check_functions("cond", if_true=if_true, if_false=if_false)
    flag = _truth("cond", "pred", pred, _first_device(operands))
    results = _Alike("cond", "the result of if_true", "that of if_false", flag.device)

    def call(branch: Callable[..., Result]) -> Result:
        own = [_core._new_handle(x, False) if isinstance(x, Var) else x for x in leaves(operands)]
        return branch(*with_leaves(operands, own))

    branches = lambda: results.first(call(if_true)), lambda: results.later(call(if_false))
    return cast(Result, results.tree(_until_settled(lambda: _core._cond(flag, *branches))))
