"""Gradients."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, NamedTuple, overload

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.creation import ones_like, zeros_like
from varjit._array.dtypes import is_inexact
from varjit._core import Var
from varjit._errors import GradError
from varjit._settings import mode
from varjit._tree import Tree, leaves, map_leaves, named_leaves, paired_leaves, with_leaves
from varjit._types import ArrayLike, Ints, Number
from varjit.sparse import Matrix


def _float_var(op: str, leaf: object, path: str) -> Var:
    if not isinstance(leaf, Var):
        raise TypeError(f"{op}: {path} must be a Var, got {type(leaf).__name__}")
    if not is_inexact(leaf.dtype):
        raise TypeError(f"{op}: {path} must have a float or complex dtype, got {leaf.dtype}")
    return leaf


def _float_vars(op: str, tree: object, name: str) -> list[Var]:
    found = leaves(tree)
    if all(isinstance(leaf, Var) and leaf.dtype.is_float for leaf in found):
        return found  # without the paths, which take longer
    return [_float_var(op, leaf, path) for path, leaf in named_leaves(tree, name)]


def _seed(op: str, output: object, seed: object) -> Var:
    if not isinstance(output, Var):
        raise ValueError(f"{op}: the seed needs an item for each of the outputs")
    if seed is None and output.size != 1:
        raise ValueError(f"{op}: an output of shape {output.shape} needs a seed of that shape")
    if seed is None and output.dtype.is_complex:
        raise TypeError(f"{op}: a complex output needs a seed; or take its real part or abs")
    if seed is None:
        return ones_like(output)
    if not isinstance(seed, Var):
        seed = asarray(seed, output.dtype, device=output.device)
    if (seed.shape, seed.device) != (output.shape, output.device):
        raise ValueError(
            f"{op}: the seed has shape {seed.shape} on {seed.device}, but its output has "
            f"{output.shape} on {output.device}"
        )
    return seed


def _pull(
    op: str,
    outputs: object,
    targets: Tree,
    seed: object,
    allow_unused: bool,
    name: str = "targets",
    since: int = 0,
) -> Tree:
    found = _core._grad(
        _float_vars(op, outputs, "the output"),
        [_seed(op, output, part) for _, output, part in paired_leaves(outputs, seed, "")],
        wanted := _float_vars(op, targets, name),
        since,
    )
    for k, gradient in enumerate(found):
        if gradient is None and not allow_unused:
            path, target = named_leaves(targets, name)[k]
            raise GradError(
                f"{op}: no gradient reaches {path} (shape {target.shape}). The loss does not use "
                "it, or does so only through detach, no_grad or integers, or it was updated in "
                "place since. Pass allow_unused=True to get zeros"
            )
        if gradient is None:
            found[k] = zeros_like(wanted[k])
    return with_leaves(targets, found)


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
    return with_leaves(tree, [_core._new_handle(x, True) for x in _float_vars(op, tree, name)])


class _Watch:
    """Unmarks the Vars of `_watched` as it goes. A Module takes one that is dropped while marked
    for a lost parameter, and refuses what was computed from it."""

    def __init__(self, inputs: Any) -> None:
        self.inputs = inputs
        self._found = leaves(inputs)

    def __del__(self) -> None:
        for x in self._found:
            x.requires_grad = False


def _handles(tree: Tree) -> Tree:
    """New Vars of the same values, so that in-place syntax on them leaves `tree` alone."""
    return map_leaves(lambda x: _core._new_handle(x, False) if isinstance(x, Var) else x, tree)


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
    if isinstance(x, dict):
        got = list(tangent) if isinstance(tangent, dict) else type(tangent).__name__
        raise ValueError(f"jvp: tangents{path} needs the keys {list(x)}, got {got}")
    if isinstance(x, list | tuple):
        given = len(tangent) if isinstance(tangent, list | tuple) else type(tangent).__name__
        raise ValueError(f"jvp: tangents{path} needs {len(x)} item(s), got {given}")
    x = _float_var("jvp", x, f"args{path}")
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


def push_forward(
    inputs: list[Var], tangents: list[Var], outputs: list[Var], since: int = 0
) -> list[Var]:
    """A pullback is linear in its seeds, so its own pullback is the derivative itself.

    The result does not depend on those seeds, which are therefore never computed.
    """
    with mode(_core._swap_grad_enabled, True):
        seeds = [zeros_like(y, requires_grad=True) for y in outputs]
        pulled = _core._grad(outputs, seeds, inputs, since)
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
    pairs = paired_leaves(args, tangents, "")
    moves = {path: _tangent(x, t, path) for path, x, t in pairs if t is not None}
    inputs = {path: asarray(x, requires_grad=True) for path, x, _ in pairs if path in moves}
    watched = with_leaves(args, [inputs.get(path, x) for path, x in named_leaves(args, "")])
    with mode(_core._swap_grad_enabled, True):
        result = f(*_handles(watched))
    results = named_leaves(result, "")
    outputs = {path: y for path, leaf in results if (y := _values(leaf, path)) is not None}
    found = push_forward([*inputs.values()], [*moves.values()], [*outputs.values()])
    pushed = dict(zip(outputs, found, strict=True))

    def place(path: str, leaf: object) -> object:
        if path in pushed and isinstance(leaf, Matrix):
            return leaf.with_data(pushed[path])
        return pushed.get(path)

    return result, with_leaves(result, [place(path, leaf) for path, leaf in results])


def checked_loss(op: str, loss: object, hint: str = "") -> Var:
    if not isinstance(loss, Var) or not loss.dtype.is_float:
        got = loss.dtype if isinstance(loss, Var) else type(loss).__name__
        raise TypeError(f"{op}: the loss must be a real float Var, got {got}{hint}")
    if loss.size != 1:
        raise ValueError(f"{op}: the loss must be a scalar, got shape {loss.shape}")
    return loss


def _loss(result: object, has_aux: bool) -> Var:
    if has_aux:
        if not isinstance(result, list | tuple) or len(result) != 2:
            got = f"{len(result)} items" if isinstance(result, list | tuple) else "one value"
            raise TypeError(f"value_and_grad: with has_aux, f must return (loss, aux), got {got}")
        result = result[0]
    hint = ". Pass has_aux=True for (loss, aux)" if type(result) is tuple and not has_aux else ""
    return checked_loss("value_and_grad", result, hint)


def _is_module(x: object) -> bool:
    """By its method, since varjit.nn loads only at first use."""
    return hasattr(type(x), "named_parameters")


class WatchedCall(NamedTuple):
    result: Any
    targets: dict[int, Any]  # by position
    # A Module's targets are its own parameters, which other arguments may derive from. So no
    # gradient may pass through a node up to this id, which is 0 if there is no Module.
    since: int
    watch: _Watch


class Differentiated:
    """A function, with the arguments that its derivatives are for."""

    def __init__(self, op: str, f: Callable[..., Any], argnums: Ints) -> None:
        if not callable(f):
            raise TypeError(f"{op}: needs a function, got {type(f).__name__}")
        self._op, self._f, self._argnums = op, f, argnums
        self._positions = _core._integers(op, "argnums", argnums)

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> WatchedCall:
        """A Module is passed as it is, and its targets are a dict by name."""
        op, argnums = self._op, self._argnums
        if not all(-len(args) <= i < len(args) for i in self._positions):
            raise IndexError(f"{op}: argnums is {argnums}, with {len(args)} argument(s)")
        given, targets, watched, has_module = list(args), {}, [], False
        for i in self._positions:
            x, name = args[i], f"args[{i}]"
            if any(map(_is_module, leaves(x))):
                has_module, found = True, named_leaves(x, name)
                own = [y if _is_module(y) else _watched(op, y, path) for path, y in found]
                watched += [y for y in own if isinstance(y, Var)]
                x = with_leaves(x, own)
                target = map_leaves(lambda y: dict(y.named_parameters()) if _is_module(y) else y, x)
            else:
                x = target = _watched(op, x, name)
                watched.append(x)
            given[i], targets[i % len(args)] = x, target
        if len(targets) < len(self._positions):
            raise ValueError(f"{op}: argnums {argnums} name an argument twice")
        watch, since = _Watch(watched), _core._last_node_id() if has_module else 0
        with mode(_core._swap_grad_enabled, True):
            handles = (_handles(x) if i in targets else x for i, x in enumerate(given))
            return WatchedCall(self._f(*handles, **kwargs), targets, since, watch)

    def as_asked(self, by_position: dict[int, Any]) -> Any:
        """A tuple, unless `argnums` is one number."""
        found = tuple(by_position.values())
        return found[0] if isinstance(self._argnums, Number) else found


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

    With `has_aux`, f returns (loss, aux) and the function ((loss, aux), gradient). The gradient
    for a Module is a dict, by the names of its parameters.
    """
    op = "value_and_grad"
    function = Differentiated(op, f, argnums)

    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        result, targets, since, _watch = function.call(args, kwargs)
        found = _pull(op, _loss(result, has_aux), targets, None, allow_unused, "args", since)
        return result, function.as_asked(found)

    return both
