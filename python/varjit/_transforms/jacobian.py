"""Whole derivatives, as a pullback or a pushforward that is mapped over a basis."""

from collections.abc import Callable
from typing import Any

from varjit import _core
from varjit._array.creation import eye, zeros_like
from varjit._array.dtypes import result_type
from varjit._autodiff.transforms import Differentiated, push_forward
from varjit._core import Var
from varjit._transforms.vmap import vmap
from varjit._tree import named_leaves, with_leaves
from varjit._types import Ints


def _real_vars(op: str, tree: object, name: str) -> list[Var]:
    found = named_leaves(tree, name)
    for path, x in found:
        if not isinstance(x, Var) or not x.dtype.is_float:
            got = x.dtype if isinstance(x, Var) else type(x).__name__
            raise TypeError(f"{op}: {path} must be a real float Var, got {got}")
    return [x for _, x in found]


def _basis(x: Var) -> Var:
    return eye(x.size, dtype=x.dtype, device=x.device).reshape((x.size, *x.shape))


def _rows(y: Var, inputs: list[Var], since: int) -> list[Var]:
    """The derivative of `y` for each input, with the elements of `y` along the first axis."""

    def pull(seed: Var) -> list[Var]:
        found = _core._grad([y], [seed], inputs, since)
        return [zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)]

    rows: list[Var] = vmap(pull)(_basis(y))
    return rows


def _columns(x: Var, outputs: list[Var], since: int) -> list[Var]:
    """The derivative of each output for `x`, with the elements of `x` along the last axis."""
    columns: list[Var] = vmap(lambda t: push_forward([x], [t], outputs, since), 0, -1)(_basis(x))
    return columns


def _blocks(outputs: list[Var], inputs: list[Var], since: int) -> list[list[Var]]:
    """For each output and each input.

    Forward mode differentiates the gradient rules for their seeds. A user's rule need not be linear
    in those, or have a gradient at all.
    """
    has_fewer_inputs = sum(x.size for x in inputs) < sum(y.size for y in outputs)
    if has_fewer_inputs and not _core._passes_user_rule(outputs, inputs):
        columns = [_columns(x, outputs, since) for x in inputs]
        found = [[column[k] for column in columns] for k in range(len(outputs))]
    else:
        found = [_rows(y, inputs, since) for y in outputs]
    return [
        [
            block.reshape(y.shape + x.shape).astype(result_type(x, y), copy=False)
            for x, block in zip(inputs, row, strict=True)
        ]
        for y, row in zip(outputs, found, strict=True)
    ]


def _jacobian(op: str, f: Callable[..., Any], argnums: Ints) -> Callable[..., Any]:
    function = Differentiated(op, f, argnums)

    def derivative(*args: Any, **kwargs: Any) -> Any:
        result, targets, since, _watch = function.call(args, kwargs)
        inputs = _real_vars(op, targets, "args")
        rows = _blocks(_real_vars(op, result, "result"), inputs, since)
        return with_leaves(result, [function.as_asked(with_leaves(targets, row)) for row in rows])

    return derivative


def jacobian(f: Callable[..., Any], argnums: Ints = 0) -> Callable[..., Any]:
    """A function that gives the derivative of each result of `f` for the arguments `argnums`.

    It has the form of the result, and in the place of each Var the form of those arguments. For a
    result y and an argument x the shape is y.shape + x.shape. Both must be real floats. A Module
    counts as a dict of its parameters.
    """
    return _jacobian("jacobian", f, argnums)


def hessian(f: Callable[..., Any], argnums: Ints = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `f`: the Jacobian of its Jacobian."""
    return _jacobian("hessian", _jacobian("hessian", f, argnums), argnums)
