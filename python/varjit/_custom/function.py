"""Functions with a gradient rule of the user's own."""

import copy
import copyreg
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.creation import zeros
from varjit._array.dtypes import is_inexact
from varjit._array.floats import LiveFloat, frozen
from varjit._autodiff.precision import note_narrow
from varjit._core import Var
from varjit._custom.kept import Kept, keep
from varjit._tree import as_list, leaves, paired_leaves

# A rule takes the seeds, the arguments and the saved Vars. It gives a gradient or None for each
# argument.
Rule = Callable[[list[Any], list[Var], list[Var]], Sequence[object]]


def keeps_numbers(attributes: object, known: object) -> bool:
    """Whether `attributes` hold anything but `known` that could vary smoothly with a float."""

    def is_exact(x: Any) -> bool:
        x = getattr(x, "_value", x)  # of a Jittor Var
        if isinstance(x, Var | np.ndarray | np.generic):
            return x.dtype.kind in "biu"
        return not isinstance(x, float | complex) and not hasattr(x, "__dict__")

    ids = set(map(id, leaves(known)))
    return not all(id(x) in ids or is_exact(x) for x in leaves(attributes))


def keep_for_rule(value: object) -> Kept:
    return keep(value) if _core._is_grad_enabled() else Kept(value)


def with_rule(
    name: str,
    arguments: list[Var],
    saved: list[Var],
    values: list[Var],
    rule: Rule,
    fill_seeds: bool = True,
    read: Sequence[Var] = (),
    has_numbers: bool = False,
) -> list[Var]:
    """`values`, with the gradient that `rule` gives. It must hold no Var itself.

    The seed of an unused value is zeros, or without `fill_seeds` None. `read` went to the host to
    compute the values, and with `has_numbers` the rule may use what was computed there.
    """
    described = [(value.shape, value.dtype, value.device) for value in values]

    def pull(seeds: list[Var | None], given: list[Var], kept: list[Var]) -> list[Var | None]:
        for k, (shape, dtype, device) in enumerate(described):
            seed = seeds[k]
            if is_inexact(dtype) and seed is None and fill_seeds:
                seeds[k] = zeros(shape, dtype, device=device)
            elif is_inexact(dtype) and seed is not None and dtype.itemsize > 1:
                seeds[k] = seed.astype(dtype, copy=False)
        likes = [(x.shape, x.dtype, x.device) for x in given]
        found = rule(seeds, given, kept)
        return [
            _fitted(name, gradient, shape, device) if is_inexact(dtype) else None
            for gradient, (shape, dtype, device) in zip(found, likes, strict=True)
        ]

    return _core._with_rule(name, arguments, saved, values, pull, read, has_numbers)


def _fitted(
    name: str, gradient: object, shape: tuple[int, ...], device: _core.Device
) -> Var | None:
    if gradient is None:
        return None
    if not isinstance(gradient, Var | np.ndarray | np.generic):
        raise TypeError(
            f"{name}: a gradient must be an array or None, got {type(gradient).__name__}"
        )
    x = asarray(gradient, device=device)
    ends = zip(shape[::-1], x.shape[::-1], strict=False)
    if x.ndim < len(shape) or any(own not in (1, other) for own, other in ends):
        raise ValueError(f"{name}: an input of shape {shape} got a gradient of shape {x.shape}")
    return x


class _Hollow(NamedTuple):
    """An object with its Vars taken out."""

    taken: int  # Vars
    structure: Any  # or, if it had none, the object itself
    floats: list[float] | None

    @classmethod
    def of(cls, tree: object, found: list[Var], freeze: bool) -> Self:
        """Adds the Vars to `found`."""
        structure, arrays, floats = _core._flatten(tree)
        if not arrays and not (freeze and LiveFloat in map(type, floats)):
            return cls(0, tree, None)
        found += arrays
        return cls(len(arrays), structure, list(map(frozen, floats)) if freeze else floats)

    def filled(self, arrays: Iterator[Var]) -> Any:
        if self.floats is None:
            return self.structure
        own = [next(arrays) for _ in range(self.taken)]
        return _core._unflatten(self.structure, own, self.floats)


def _paired(name: str, arguments: object, gradients: object) -> Iterator[object]:
    """The part of `gradients` for each Var of `arguments`."""
    for _, argument, gradient in paired_leaves(arguments, gradients, ""):
        arrays = _core._flatten(argument)[1]
        floats = [x for x in arrays if is_inexact(x.dtype)]
        if gradient is None or not floats or isinstance(argument, Var):
            yield from [gradient] * len(arrays)
        elif isinstance(argument, dict) and isinstance(gradient, dict):  # with other keys
            yield from _paired(name, argument, {key: gradient.get(key) for key in argument})
        elif isinstance(argument, list | tuple) and isinstance(gradient, list | tuple):
            raise ValueError(f"{name}: needs {len(argument)} gradient(s), got {len(gradient)}")
        elif len(floats) == 1:  # such as a sparse matrix's values
            yield from (gradient if x is floats[0] else None for x in arrays)
        else:
            raise TypeError(
                f"{name}: a {type(argument).__name__} of Vars needs gradients in the same form, "
                f"got {type(gradient).__name__}"
            )


class _Apply:
    """A method of an instance, or on the class one of a new instance."""

    def __get__(self, instance: "Function | None", owner: "type[Function]") -> Callable[..., Any]:
        return (
            instance if instance is not None else lambda *args, **kwargs: owner()(*args, **kwargs)
        )


class Function:
    """An op with a gradient of its own. Subclass it, and call `apply` or an instance.

    Each call works on a shallow copy of the instance. What `forward` keeps in its attributes is
    there for `backward`, as it was then. Both may use any op, or read values and work in NumPy.
    """

    apply = _Apply()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # The first copy would store these in the class, and jit would then keep no recording.
        copyreg._slotnames(cls)  # type: ignore[attr-defined]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Returns a Var, or a tuple that holds some."""
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(self, *args)")

    def backward(self, *seeds: Any) -> Any:
        """From a seed for each result, returns a gradient or None for each argument."""
        raise NotImplementedError(f"{type(self).__name__} needs a method backward(self, *seeds)")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = type(self).__name__
        if _core._flatten(kwargs)[1]:
            raise TypeError(f"{name}: pass Vars by position, since backward answers by position")
        found: list[Var] = []
        forms = [_Hollow.of(argument, found, freeze=False) for argument in args]
        # Each argument gets two new Vars, so that in-place syntax in forward changes only one.
        arguments = [asarray(x) for x in found]
        given = [asarray(x) for x in arguments]
        state, handles = copy.copy(self), iter(given)
        result, read = _core._with_reads(
            lambda: state.forward(*(form.filled(handles) for form in forms), **kwargs)
        )

        items = as_list(result)
        places = [k for k, item in enumerate(items) if isinstance(item, Var)]
        if not places or len(_core._flatten(items)[1]) > len(places):
            raise TypeError(
                f"{name}: forward must return a Var, or a flat tuple that holds some; "
                f"got {type(result).__name__}"
            )
        # A saved argument must not be taken for the result, even if it is returned as that.
        values = [
            asarray(items[k]) if any(items[k] is x for x in given) else items[k] for k in places
        ]
        for value in values:
            note_narrow(value.dtype)
        known = (args, kwargs, given, items, vars(self))
        has_numbers = bool(read) and keeps_numbers(vars(state), known)
        saved: list[Var] = []
        attributes = {key: _Hollow.of(x, saved, freeze=True) for key, x in vars(state).items()}
        vars(state).clear()
        rule = _backward_rule(state, keep_for_rule(attributes), forms, places, len(items))
        values = with_rule(name, arguments, saved, values, rule, True, read, has_numbers)
        for k, value in zip(places, values, strict=True):
            items[k] = value
        if isinstance(result, list | tuple):
            return getattr(result, "_make", type(result))(items)
        return items[0]


def _backward_rule(
    blank: Function,
    attributes: Kept,
    forms: list[_Hollow],
    places: list[int],
    count: int,
) -> Rule:
    forms = [form if form.taken else _Hollow(0, None, None) for form in forms]

    def rule(seeds: list[Any], arguments: list[Var], saved: list[Var]) -> list[object]:
        kept, given = iter(saved), iter(arguments)
        by_place = dict(zip(places, seeds, strict=True))

        def backward(hollows: dict[str, _Hollow]) -> Any:
            state = copy.copy(blank)
            vars(state).update({key: form.filled(kept) for key, form in hollows.items()})
            return state.backward(*map(by_place.get, range(count)))

        args = tuple(form.filled(given) for form in forms)
        gradients = attributes.give_to(backward)
        # With one argument, its gradient may come bare.
        is_bare = not isinstance(gradients, list | tuple) or (
            len(args) == 1 and isinstance(args[0], list | tuple) and len(gradients) != 1
        )
        return list(
            _paired(
                f"{type(blank).__name__}.backward", args, (gradients,) if is_bare else gradients
            )
        )

    return rule
