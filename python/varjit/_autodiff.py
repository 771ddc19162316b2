"""Gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

from varjit import _core
from varjit._conversion import asarray
from varjit._core import Var
from varjit._creation import ones_like, zeros_like
from varjit._dtypes import is_inexact
from varjit._errors import GradError
from varjit._settings import mode
from varjit._types import ArrayLike

Tree = TypeVar("Tree")  # a Var, or lists, tuples and dicts of them


def _map(f: Callable[[Any, str], object], tree: Tree, path: str) -> Tree:
    """Applies f(leaf, its path) to each leaf."""
    if isinstance(tree, dict):
        return cast(Tree, {key: _map(f, item, f"{path}[{key!r}]") for key, item in tree.items()})
    if isinstance(tree, list | tuple):
        items = [_map(f, item, f"{path}[{i}]") for i, item in enumerate(tree)]
        return cast(Tree, getattr(tree, "_make", type(tree))(items))
    return cast(Tree, f(tree, path))


def _float_vars(op: str, tree: object, name: str) -> list[Var]:
    found = []

    def visit(leaf: object, path: str) -> None:
        if not isinstance(leaf, Var):
            raise TypeError(f"{op}: {path} must be a Var, got {type(leaf).__name__}")
        if not is_inexact(leaf.dtype):
            raise TypeError(f"{op}: {path} must have a float or complex dtype, got {leaf.dtype}")
        found.append(leaf)

    _map(visit, tree, name)
    return found


def _seeds(op: str, outputs: object, seed: object) -> Iterator[Var]:
    """A seed for each Var of `outputs`, whose structure `seed` must have."""
    if isinstance(outputs, Var):
        if seed is None and outputs.size != 1:
            raise ValueError(f"{op}: an output of shape {outputs.shape} needs a seed of that shape")
        if seed is None and outputs.dtype.is_complex:
            raise TypeError(f"{op}: a complex output needs a seed; or take its real part or abs")
        if seed is None:
            yield ones_like(outputs)
            return
        if not isinstance(seed, Var):
            seed = asarray(seed, outputs.dtype, device=outputs.device)
        if (seed.shape, seed.device) != (outputs.shape, outputs.device):
            raise ValueError(
                f"{op}: the seed has shape {seed.shape} on {seed.device}, but its output has "
                f"{outputs.shape} on {outputs.device}"
            )
        yield seed
    elif isinstance(outputs, dict) and isinstance(seed, dict) and outputs.keys() == seed.keys():
        for key, output in outputs.items():
            yield from _seeds(op, output, seed[key])
    elif (
        isinstance(outputs, list | tuple)
        and isinstance(seed, list | tuple)
        and len(outputs) == len(seed)
    ):
        for output, part in zip(outputs, seed, strict=True):
            yield from _seeds(op, output, part)
    else:
        raise ValueError(f"{op}: the seed needs an item for each of the outputs")


def _pull(op: str, outputs: object, targets: Tree, seed: object, allow_unused: bool) -> Tree:
    found = iter(
        _core._grad(
            _float_vars(op, outputs, "the output"),
            list(_seeds(op, outputs, seed)),
            _float_vars(op, targets, "targets"),
        )
    )

    def place(target: Var, path: str) -> Var:
        gradient = next(found)
        if gradient is None and not allow_unused:
            raise GradError(
                f"{op}: no gradient reaches {path} (shape {target.shape}). The loss does not use "
                "it, or does so only through detach, no_grad or integers, or it was updated in "
                "place since. Pass allow_unused=True to get zeros"
            )
        return zeros_like(target) if gradient is None else gradient

    return _map(place, targets, "targets")


def grad(
    loss: Var, targets: Tree, seed: ArrayLike | None = None, allow_unused: bool = False
) -> Tree:
    """The gradient of `loss` for each target, as lazy Vars that can be differentiated again.

    `targets` is a Var, or lists and dicts of them, and the result has the same form. A loss with
    more than one element, or a complex one, needs a `seed` of its shape. A target that the loss
    does not depend on raises GradError, or with `allow_unused` gets zeros.
    """
    return _pull("grad", loss, targets, seed, allow_unused)


def no_grad() -> AbstractContextManager[None]:
    """No gradient flows through what this thread builds in the block or decorated function."""
    return mode(_core._swap_grad_enabled, False)


def _watched(op: str, tree: Tree, name: str) -> Tree:
    """New marked Vars of the same values."""
    _float_vars(op, tree, name)
    return _map(lambda x, _: asarray(x, requires_grad=True), tree, name)


def _handles(tree: Tree) -> Tree:
    """New Vars of the same values, so that in-place syntax on them leaves `tree` alone."""
    return _map(lambda x, _: asarray(x) if isinstance(x, Var) else x, tree, "")


def vjp(f: Callable[..., Tree], *args: Any) -> tuple[Tree, Callable[..., tuple[Any, ...]]]:
    """Returns f(*args), and a function from a seed for that to a gradient for each argument."""
    inputs = _watched("vjp", args, "args")
    with mode(_core._swap_grad_enabled, True):
        result = f(*_handles(inputs))
        outputs = _handles(result)

    def pullback(seed: object = None, allow_unused: bool = False) -> tuple[Any, ...]:
        return _pull("vjp", outputs, inputs, seed, allow_unused)

    return result, pullback


def value_and_grad(
    f: Callable[..., Var], argnums: int | Sequence[int] = 0, allow_unused: bool = False
) -> Callable[..., tuple[Var, Any]]:
    """A function that returns f's scalar result, and its gradient for the arguments `argnums`."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def both(*args: Any, **kwargs: Any) -> tuple[Var, Any]:
        if not all(-len(args) <= i < len(args) for i in positions):
            raise IndexError(f"value_and_grad: argnums is {argnums}, with {len(args)} argument(s)")

        def of_chosen(*chosen: Any) -> Var:
            replaced = {i % len(args): x for i, x in zip(positions, chosen, strict=True)}
            return f(*(replaced.get(i, x) for i, x in enumerate(args)), **kwargs)

        if len({i % len(args) for i in positions}) < len(positions):
            raise ValueError(f"value_and_grad: argnums {argnums} name an argument twice")
        value, pullback = vjp(of_chosen, *(args[i] for i in positions))
        gradients = pullback(allow_unused=allow_unused)
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return both
