"""Gradients."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, TypeVar, cast, overload

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.creation import ones_like, zeros_like
from varjit._array.dtypes import is_inexact
from varjit._core import Var
from varjit._errors import GradError
from varjit._settings import mode
from varjit._types import ArrayLike, Ints, Number
from varjit.sparse import Matrix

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


def _pull(
    op: str, outputs: object, targets: Tree, seed: object, allow_unused: bool, name: str = "targets"
) -> Tree:
    found = iter(
        _core._grad(
            _float_vars(op, outputs, "the output"),
            list(_seeds(op, outputs, seed)),
            _float_vars(op, targets, name),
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

    return _map(place, targets, name)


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


class _Watch:
    """Unmarks the Vars of `_watched` as it goes. A Module takes one that is dropped while marked
    for a lost parameter, and refuses what was computed from it."""

    def __init__(self, inputs: Any) -> None:
        self.inputs = inputs
        self._found = _float_vars("grad", inputs, "args")

    def __del__(self) -> None:
        for x in self._found:
            x.requires_grad = False


def _handles(tree: Tree) -> Tree:
    """New Vars of the same values, so that in-place syntax on them leaves `tree` alone."""
    return _map(lambda x, _: asarray(x) if isinstance(x, Var) else x, tree, "")


def vjp(f: Callable[..., Tree], *args: Any) -> tuple[Tree, Callable[..., tuple[Any, ...]]]:
    """Returns f(*args), and a function from a seed for that to a gradient for each argument."""
    inputs = _watched("vjp", args, "args")
    watch = _Watch(inputs)
    with mode(_core._swap_grad_enabled, True):
        result = f(*_handles(inputs))
        outputs = _handles(result)

    def pullback(seed: object = None, allow_unused: bool = False) -> tuple[Any, ...]:
        return tuple(_pull("vjp", outputs, watch.inputs, seed, allow_unused, "args"))

    return result, pullback


def _tangent(x: object, tangent: object, path: str) -> Var:
    (x,) = _float_vars("jvp", x, f"args{path}")
    if not isinstance(tangent, Var):
        try:
            tangent = asarray(tangent, x.dtype, device=x.device)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"jvp: tangents{path} must be an array like its Var: {error}"
            ) from None
    if (tangent.shape, tangent.device) != (x.shape, x.device):
        raise ValueError(
            f"jvp: tangents{path} has shape {tangent.shape} on {tangent.device}, but args{path} "
            f"has {x.shape} on {x.device}"
        )
    if tangent.dtype.is_complex and not x.dtype.is_complex:
        raise TypeError(f"jvp: tangents{path} is {tangent.dtype}, but args{path} is {x.dtype}")
    return tangent


def _tangents(args: object, tangents: object, path: str = "") -> dict[str, Var]:
    """By path, the tangent of each Var of `args` that has one."""
    if tangents is None:
        return {}
    keys: Iterable[Any]
    if isinstance(args, dict):
        if not isinstance(tangents, dict) or tangents.keys() != args.keys():
            got = list(tangents) if isinstance(tangents, dict) else type(tangents).__name__
            raise ValueError(f"jvp: tangents{path} needs the keys {list(args)}, got {got}")
        keys = args
    elif isinstance(args, list | tuple):
        if not isinstance(tangents, list | tuple) or len(tangents) != len(args):
            given = len(tangents) if isinstance(tangents, list | tuple) else type(tangents).__name__
            raise ValueError(f"jvp: tangents{path} needs {len(args)} item(s), got {given}")
        keys = range(len(args))
    else:
        return {path: _tangent(args, tangents, path)}
    found: dict[str, Var] = {}
    for key in keys:
        found |= _tangents(args[key], tangents[key], f"{path}[{key!r}]")
    return found


def _push(inputs: list[Var], tangents: list[Var], outputs: list[Var]) -> list[Var]:
    """A pullback is linear in its seeds, so its own pullback is the derivative itself.

    The result does not depend on those seeds, which are therefore never computed.
    """
    with mode(_core._swap_grad_enabled, True):
        seeds = [zeros_like(y, requires_grad=True) for y in outputs]
        pulled = _core._grad(outputs, seeds, inputs)
    reached = [(g, t) for g, t in zip(pulled, tangents, strict=True) if g is not None]
    pushed = _core._grad([g for g, _ in reached], [t for _, t in reached], seeds)
    return [zeros_like(y) if t is None else t for y, t in zip(outputs, pushed, strict=True)]


def _values(leaf: object, path: str) -> Var | None:
    """What has a tangent in an output of `jvp`."""
    if isinstance(leaf, Var | Matrix):
        values = leaf if isinstance(leaf, Var) else leaf.data
        return values if is_inexact(values.dtype) else None
    if leaf is None or isinstance(leaf, Number | str):
        return None
    raise TypeError(f"jvp: the output{path} must be a Var, got {type(leaf).__name__}")


def jvp(f: Callable[..., Tree], args: Sequence[Any] | Var, tangents: Any) -> tuple[Tree, Any]:
    """Returns f(*args), and its derivative as `args` move along `tangents`.

    `tangents` has the form of `args`, with None for what is held constant. The derivative has the
    form of the output, with None for what is not float or complex. Both are lazy, and can be
    differentiated.
    """
    if isinstance(args, Var):
        args, tangents = (args,), (tangents,)
    if not isinstance(args, list | tuple):
        raise TypeError(f"jvp: args must be a list, a tuple or a Var, got {type(args).__name__}")
    moves = _tangents(args, tangents)
    inputs: dict[str, Var] = {}
    outputs: dict[str, Var] = {}

    def watch(leaf: object, path: str) -> object:
        if path not in moves:
            return leaf
        return inputs.setdefault(path, asarray(leaf, requires_grad=True))

    def collect(leaf: object, path: str) -> None:
        if (values := _values(leaf, path)) is not None:
            outputs[path] = values

    watched = _map(watch, args, "")
    with mode(_core._swap_grad_enabled, True):
        result = f(*_handles(watched))
    _map(collect, result, "")
    found = _push([inputs[path] for path in moves], [*moves.values()], [*outputs.values()])
    pushed = dict(zip(outputs, found, strict=True))

    def place(leaf: object, path: str) -> object:
        if path in pushed and isinstance(leaf, Matrix):
            return leaf.with_data(pushed[path])
        return pushed.get(path)

    return result, _map(place, result, "")


def _loss(result: object, has_aux: bool) -> Var:
    if has_aux:
        if not isinstance(result, list | tuple) or len(result) != 2:
            got = f"{len(result)} items" if isinstance(result, list | tuple) else "one value"
            raise TypeError(f"value_and_grad: with has_aux, f must return (loss, aux), got {got}")
        result = result[0]
    if not isinstance(result, Var) or not result.dtype.is_float:
        kind = result.dtype if isinstance(result, Var) else type(result).__name__
        hint = ". Pass has_aux=True for (loss, aux)" if kind == "tuple" and not has_aux else ""
        raise TypeError(f"value_and_grad: the loss must be a real float Var, got {kind}{hint}")
    if result.size != 1:
        raise ValueError(f"value_and_grad: the loss must be a scalar, got shape {result.shape}")
    return result


@overload
def value_and_grad(
    f: Callable[..., Var],
    argnums: Ints = 0,
    allow_unused: bool = False,
    *,
    has_aux: Literal[False] = False,
) -> Callable[..., tuple[Var, Any]]: ...
@overload
def value_and_grad(
    f: Callable[..., Tree], argnums: Ints = 0, allow_unused: bool = False, *, has_aux: bool
) -> Callable[..., tuple[Tree, Any]]: ...
def value_and_grad(
    f: Callable[..., Any], argnums: Ints = 0, allow_unused: bool = False, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns f's scalar result, and its gradient for the arguments `argnums`.

    With `has_aux`, f returns (loss, aux) and the function ((loss, aux), gradient).
    """
    op = "value_and_grad"
    if not callable(f):
        raise TypeError(f"{op}: needs a function, got {type(f).__name__}")
    positions = _core._integers(op, "argnums", argnums)

    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= i < len(args) for i in positions):
            raise IndexError(f"{op}: argnums is {argnums}, with {len(args)} argument(s)")
        inputs = {i % len(args): _watched(op, args[i], f"args[{i}]") for i in positions}
        if len(inputs) < len(positions):
            raise ValueError(f"{op}: argnums {argnums} name an argument twice")
        watch = _Watch(inputs)
        with mode(_core._swap_grad_enabled, True):
            given = (_handles(inputs[i]) if i in inputs else x for i, x in enumerate(args))
            result = f(*given, **kwargs)
        found = _pull(op, _loss(result, has_aux), watch.inputs, None, allow_unused, "args")
        gradients = tuple(found.values())
        return result, gradients[0] if isinstance(argnums, Number) else gradients

    return both
