"""Layers as trees of Vars."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self
from weakref import WeakValueDictionary

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.dtypes import isdtype
from varjit._core import Var
from varjit._io.state import assign_all, listed, missing_from
from varjit._types import ArrayLike, DeviceLike, DTypeLike
from varjit.nn._parts import Conversion, Part, Tree, attributes, leaves

living: "WeakValueDictionary[int, Module]" = WeakValueDictionary()  # by id, the oldest first
# Vars that were computed from parameters, which a conversion has replaced.
cut_off: WeakValueDictionary[int, Var] = WeakValueDictionary()


class Module(Tree):
    """A layer or model. Subclass it, keep its parts in attributes and define `forward`.

    Vars and Modules are found in attributes, and in the containers that those hold. A Var with
    `requires_grad` is a parameter, and any other is state that is only saved. A Var in an attribute
    whose name starts with an underscore is neither, but a Module there counts as any other.
    """

    keeps_dtype: ClassVar[tuple[str, ...]] = ()  # attributes that `astype` casts only to float64
    _training: bool

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._training = True  # so that a subclass need not call __init__
        if not _core._is_recording():
            living[id(self)] = self
        return self

    def __setattr__(self, name: str, value: object) -> None:
        old = vars(self).get(name)
        if (
            isinstance(old, Var)
            and isinstance(value, Var)
            and old.requires_grad > value.requires_grad
        ):
            raise TypeError(
                f"{type(self).__name__}.{name} is a parameter, and this Var would not be trained. "
                f"Use {name}.assign(value), or give a Var with requires_grad"
            )
        if not name.startswith("_"):
            self._check_is_not_lost(name, value)
        super().__setattr__(name, value)

    def _check_is_not_lost(self, name: str, x: object) -> None:
        if isinstance(x, Var) and _core._has_only_lost_targets(x):
            raise TypeError(
                f"{type(self).__name__}.{name} would not be trained: it was computed from a Var "
                "with requires_grad, but has none itself. Use vj.asarray(value, "
                "requires_grad=True) for a parameter, or value.detach() for other state"
            )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} needs a method forward(self, *args)")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def _own(self) -> Iterator[Part]:
        for name, item in attributes(self, of_class=True).items():
            yield Part(name, item, is_direct=name in vars(self), is_private=name.startswith("_"))

    def _parts(self) -> Iterator[Part]:
        """Its own Vars and modules."""
        return (leaf for part in self._own() for leaf in leaves(part))

    def _walk(self, left_out: list[Part] | None = None) -> list[Part]:
        """The direct parts by each of their names, but for cycles. Then each other part once.

        An object that refers back to the module, such as its trainer, is no part of it. What that
        holds is added to `left_out`.
        """
        found: list[Part] = []
        others = self._add_direct_parts(found, Part("", self), ())
        seen = {id(self), *(id(part.value) for part in found)}
        owners = {id(x.record) for holder, x in others if x.value is self or x.value is holder}
        owners.discard(id(None))
        for is_named in (True, False):
            for holder, part in others:  # which grows
                if part.is_named != is_named or id(part.value) in seen:
                    continue
                if isinstance(part.value, Module) and part.value._has_made(holder):
                    continue
                if id(part.record) in owners:
                    if left_out is not None:
                        left_out.append(part)
                    continue
                seen.add(id(part.value))
                found.append(part)
                if isinstance(part.value, Module):
                    others += ((part.value, _within(part, x)) for x in part.value._parts())
        return found

    def _add_direct_parts(
        self, found: list[Part], way: Part, above: tuple[int, ...]
    ) -> list[tuple["Module", Part]]:
        """Returns the others that it meets, each with the module that holds it."""
        above, others = (*above, id(self)), []
        for own in self._parts():
            part = _within(way, own)
            if not part.is_direct:
                others.append((self, part))
            elif id(part.value) not in above:
                found.append(part)
                if isinstance(part.value, Module):
                    others += part.value._add_direct_parts(found, part, above)
        return others

    def _has_made(self, other: "Module") -> bool:
        """Whether `other` is a younger direct part, for which this is a parent and no part."""
        found: list[Part] = []
        self._add_direct_parts(found, Part("", self), ())
        if not any(part.value is other for part in found):
            return False
        return next((x for x in living.values() if x is self or x is other), self) is self

    def _vars(self, kind: type = Var, is_wanted: Callable[[Any], bool] | None = None) -> list[Part]:
        """The parts of that kind, each of which must have a name of its own."""
        found: dict[str, Part] = {}
        left_out: list[Part] = []
        parts = self._walk(left_out)
        held = {id(part.value) for part in parts} if left_out else ()
        if names := [part.name for part in left_out if id(part.value) not in held]:
            warnings.warn(
                f"{type(self).__name__}: {listed(names)} will not be trained or saved with it, "
                "since the object that holds them also holds this module. Keep them in the "
                "module, or keep that object in an attribute that starts with an underscore",
                stacklevel=3,
            )
        for part in parts:
            self._check_is_not_lost(part.name, part.value)
            if not isinstance(part.value, kind) or (is_wanted and not is_wanted(part.value)):
                continue
            if not part.is_named:
                raise TypeError(
                    f"{type(self).__name__}: {part.name!r} is in a set or is a dict's key, so it "
                    "has no lasting name. Keep it in a list, or as a dict's value"
                )
            if found.setdefault(part.name, part).value is not part.value:
                raise ValueError(f"{type(self).__name__}: two Vars are named {part.name!r}")
        return list(found.values())

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, named "", and each one within it."""
        return [("", self), *distinct([x for x in self._walk() if isinstance(x.value, Module)])]

    def modules(self) -> list["Module"]:
        """This module and each one within it."""
        return [module for _, module in self.named_modules()]

    def named_parameters(self) -> list[tuple[str, Var]]:
        """Each parameter once, by the first of its dotted names."""
        return distinct(self._vars(Var, lambda x: x.requires_grad))

    def parameters(self) -> list[Var]:
        """The Vars to train. One that is shared comes once."""
        return [x for _, x in self.named_parameters()]

    def state_dict(self) -> dict[str, Var]:
        """The current value of each Var, by its dotted names. Later updates do not change it."""
        return {part.name: part.value.detach() for part in self._vars()}

    def load_state_dict(self, state: Mapping[str, ArrayLike], strict: bool = True) -> None:
        """Sets the Vars in place, in their own dtypes and on their own devices.

        Nothing changes if a shape differs or, with `strict`, a name is missing or unknown.
        """
        parts = self._vars()
        own = {part.name: part.value for part in parts}
        # The first release saved only the direct parts.
        direct = {part.name: part.value for part in parts if part.is_direct}
        left = [name for name in own if name not in direct]
        is_old = strict and isinstance(state, Mapping) and not any(name in state for name in left)
        if left and is_old and not missing_from(direct, state):
            message = f"load_state_dict: the state lacks {listed(left)}, which keep their values"
            warnings.warn(message, stacklevel=2)
            own = direct
        assign_all("load_state_dict", own, state, strict)

    @property
    def training(self) -> bool:
        """False after `eval`. A function under `jit` follows it."""
        return bool(self._training)

    def train(self, mode: bool = True) -> Self:
        """Sets `training` here and in each module within, as it is at first."""
        for module in self.modules():
            module._training = bool(mode)
        return self

    def eval(self) -> Self:
        """Turns dropout off, and has BatchNorm use its running statistics."""
        return self.train(False)

    def astype(self, dtype: DTypeLike) -> Self:
        """Replaces each float Var by a cast of it. An older optimiser then raises GradError."""
        if not isdtype(dtype, "real floating"):
            raise TypeError(f"astype: a module needs a float dtype, got {dtype}")
        may_round = _core._dtype_of("astype", dtype) != _core.float64
        return self._replace(lambda x: x.astype(dtype) if x.dtype.is_float else x, may_round)

    def to_device(self, device: DeviceLike) -> Self:
        """Replaces each Var by a copy on `device`. An older optimiser then raises GradError."""
        return self._replace(lambda x: x.to_device(device), False)

    def _replace(self, convert: Callable[[Var], Var], may_round: bool) -> Self:
        def converted(x: Var) -> Var:
            new = convert(x.detach())
            if (new.dtype, new.device) == (x.dtype, x.device):
                return x
            new = asarray(new, requires_grad=x.requires_grad)
            if not x.requires_grad and (id(x) in cut_off or comes_from(x, parameters)):
                cut_off[id(new)] = new
            return new

        parameters: list[Var] = []
        for name, x, *_ in self._walk():
            self._check_is_not_lost(name, x)
            if isinstance(x, Var) and x.requires_grad:
                parameters.append(x)
        conversion = Conversion(converted)
        changes = [
            (module, part, conversion(part))
            for module in self.modules()
            for part in module._own()
            if not (may_round and part.name in module.keeps_dtype)
        ]
        for module, part, new in changes:
            if new is not part.value:
                object.__setattr__(module, part.name, new)
        return self

    def __repr__(self) -> str:
        def describe(module: Module) -> str:
            settings = (
                f"{name}={x}"
                for name, x in vars(module).items()
                if isinstance(x, int | float | str) and not name.startswith("_")
            )
            arrays = (
                f"{name}={x.dtype}{list(x.shape)}"
                for name, x, *_ in module._parts()
                if isinstance(x, Var)
            )
            return f"{type(module).__name__}({', '.join([*settings, *arrays])})"

        inner = (
            f"{'  ' * (name.count('.') + 1)}{name}: {describe(module)}"
            for name, module in self.named_modules()[1:]
        )
        return "\n".join([describe(self), *inner])


def comes_from(x: Var, parameters: list[Var]) -> bool:
    """Whether a gradient for `x` would reach one of them."""
    if not _core._is_tracked(x):
        return False
    return _core._node_id(x) in map(_core._node_id, parameters) or _core._derives_from(
        x, parameters
    )


def _within(way: Part, part: Part) -> Part:
    """A part of the module at the end of `way`."""
    name = f"{way.name}.{part.name}" if way.name and part.name else way.name or part.name
    is_direct, is_named = way.is_direct and part.is_direct, way.is_named and part.is_named
    return Part(name, part.value, is_direct, is_named, record=part.record)


def distinct(parts: list[Part]) -> list[tuple[str, Any]]:
    """Each value once, with the first of its names."""
    found: dict[int, tuple[str, Any]] = {}
    for part in parts:
        found.setdefault(id(part.value), (part.name, part.value))
    return list(found.values())


class Sequential(Module):
    """Applies modules or functions in turn. Their names are "0", "1" and so on."""

    def __init__(self, *layers: Callable[..., Any]) -> None:
        for layer in layers:
            if not callable(layer):
                raise TypeError(
                    f"Sequential: needs modules or functions, got {type(layer).__name__}"
                )
        self.layers = list(layers)

    def _parts(self) -> Iterator[Part]:
        return (part._replace(name=part.name.removeprefix("layers.")) for part in super()._parts())

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int | slice) -> Callable[..., Any]:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)
