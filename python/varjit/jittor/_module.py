"""Modules: vj.nn's trees, of this layer's Vars."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from varjit._io.state import assign_all, missing_from
from varjit._text import brief
from varjit._types import DeviceLike, DTypeLike
from varjit.jittor._files import load, save
from varjit.jittor._missing import left_out
from varjit.jittor._types import vj_dtype
from varjit.jittor._var import Var
from varjit.nn import Module as Tree
from varjit.nn._module import distinct
from varjit.nn._parts import Part


class Module(Tree):
    """A layer or model. Subclass it, keep its parts in attributes and define `execute`."""

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} needs a method execute(self, *args)")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.execute(*args, **kwargs)

    @property
    def is_train(self) -> bool:
        """`training`, which can be set here for this module alone."""
        return self.training

    @is_train.setter
    def is_train(self, mode: bool) -> None:
        self._training = bool(mode)

    def is_training(self) -> bool:
        """False after `eval`."""
        return self.training

    def named_parameters(self) -> list[tuple[str, Any]]:
        """Each Var once, by its dotted name. Those that stop gradients are among them."""
        return distinct(self._vars(Var))

    def children(self) -> list[Module]:
        """The modules that this one holds itself."""
        return [part.value for part in self._parts() if isinstance(part.value, Module)]

    def apply(self, func: Callable[[Any], object]) -> Self:
        """Calls `func` on this module and each one within it."""
        for module in self.modules():
            func(module)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets `requires_grad` of each Var but the running statistics."""
        for x in self._weights():
            x.requires_grad = requires_grad
        return self

    def _weights(self) -> list[Var]:
        kept = {id(getattr(m, name)) for m in self.modules() for name in m.keeps_dtype}
        found = (x for _, x in self.named_parameters())
        return [x for x in found if x.dtype.is_float() and id(x) not in kept]

    def astype(self, dtype: DTypeLike) -> Self:
        """Casts each float Var in place; the running statistics only to float64."""
        wanted = vj_dtype("astype", dtype)
        if not wanted.is_float:
            raise TypeError(f"astype: a module needs a float dtype, got {dtype}")
        floats = [x for _, x in self.named_parameters() if x.dtype.is_float()]
        for x in floats if wanted.name == "float64" else self._weights():
            x._restart(x._value.astype(wanted))
        return self

    def to_device(self, device: DeviceLike) -> Self:
        raise left_out("Module.to_device", "set jt.flags.use_cuda, and the Vars follow")

    def state_dict(self, to: str | None = None) -> dict[str, Any]:
        """The Vars by their dotted names; with `to` "numpy", as arrays."""
        if to not in (None, "numpy"):
            raise ValueError(f"state_dict: to must be None or 'numpy', got {brief(to)}")
        return {name: x.numpy() if to else x for name, x, *_ in self._vars(Var)}

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = False) -> None:
        """Sets the Vars in place. Unless `strict`, a missing or wrong entry is only a warning."""
        if not isinstance(state, Mapping):
            raise TypeError(f"load_state_dict: needs a dict, got {type(state).__name__}")
        own = self.state_dict()
        given = {name: x._value if isinstance(x, Var) else x for name, x in state.items()}
        if not strict:
            fit = {k: x for k, x in given.items() if k in own and own[k].shape == np.shape(x)}
            if unfit := [name for name in given if name not in fit]:
                warnings.warn(
                    f"load_state_dict: no Var has the name and shape of {unfit}", stacklevel=2
                )
            if missing := missing_from(own, given):
                warnings.warn(f"load_state_dict: the state lacks {missing}", stacklevel=2)
            given = fit
        values = {id(x): x._value.detach() for x in own.values()}
        assign_all("load_state_dict", {k: values[id(x)] for k, x in own.items()}, given, strict)
        for name in given:
            own[name]._restart(values[id(own[name])])

    load_parameters = load_state_dict

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `state_dict` as a safetensors file."""
        save(self.state_dict(), path)

    def load(self, path: str | os.PathLike[str]) -> None:
        """`load_state_dict` of a file."""
        self.load_state_dict(load(path))


class Sequential(Module):
    """Applies modules or functions in turn. Takes them singly, in lists, or by name in dicts."""

    def __init__(self, *args: Any) -> None:
        self.layers: dict[str, Callable[..., Any]] = {}
        for item in args:
            if isinstance(item, Mapping):
                for name, layer in item.items():
                    self.add_module(name, layer)
            else:
                self.extend(item if isinstance(item, list | tuple | Iterator) else [item])

    def add_module(self, name: str, mod: Callable[..., Any]) -> None:
        """Adds a layer of that name at the end, or replaces it."""
        if not callable(mod):
            raise TypeError(f"Sequential: needs modules or functions, got {type(mod).__name__}")
        self.layers[str(name)] = mod

    def append(self, mod: Callable[..., Any]) -> None:
        """Adds a layer that is named by its place."""
        self.add_module(str(len(self)), mod)

    def extend(self, mods: Any) -> None:
        """`append` of each."""
        for mod in mods:
            self.append(mod)

    def _parts(self) -> Iterator[Part]:
        return (part._replace(name=part.name.removeprefix("layers.")) for part in super()._parts())

    def execute(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x

    def __getitem__(self, key: int | slice | str) -> Any:
        if isinstance(key, str):
            return self.layers[key]
        return Sequential(list(self)[key]) if isinstance(key, slice) else list(self)[key]

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        return iter(self.layers.values())

    def __len__(self) -> int:
        return len(self.layers)
