"""Modules: vj.nn's trees, of this layer's Vars."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from varjit._io.state import assign_all, missing_from
from varjit._text import brief
from varjit._types import DeviceLike, DTypeLike
from varjit.jittor._files import load, save
from varjit.jittor._flags import flags
from varjit.jittor._missing import left_out
from varjit.jittor._types import vj_dtype
from varjit.jittor._var import Var
from varjit.nn import Module as Tree
from varjit.nn._module import distinct
from varjit.nn._parts import Part

M = TypeVar("M", bound="Module")


def _casting(dtype: str) -> Callable[[M], M]:
    def cast(module: M) -> M:
        return module.astype(dtype)

    cast.__doc__ = f"`astype` to {dtype}."
    return cast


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
        return [module for _, module in self.named_children()]

    def named_children(self) -> list[tuple[str, Module]]:
        """`children`, with their names."""
        return [(part.name, part.value) for part in self._parts() if isinstance(part.value, Module)]

    def add_module(self, name: str, mod: Callable[..., Any]) -> Self:
        """Sets an attribute."""
        setattr(self, name, mod)
        return self

    def register_buffer(self, key: str, value: Var) -> Var:
        """Sets an attribute. As in Jittor, it is trained unless it stops gradients."""
        setattr(self, key, value)
        return value

    def cuda(self, device: object = None) -> Self:
        """Sets flags.use_cuda."""
        flags.use_cuda = 1
        return self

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

    float16 = half = _casting("float16")
    bfloat16 = _casting("bfloat16")
    float32 = _casting("float32")
    float64 = _casting("float64")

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


def make_module(func: Callable[..., Any], exec_n_args: int = 1) -> type[Module]:
    """A class whose instances call `func` with their inputs, and then their own arguments."""

    def keep(self: Any, *args: Any, **kw: Any) -> None:
        self.args, self.kw = args, kw

    def execute(self: Any, *inputs: Any) -> Any:
        return func(*inputs, *self.args, **self.kw)

    members = {"__init__": keep, "execute": execute, "__doc__": func.__doc__}
    return type(getattr(func, "__name__", "Module"), (Module,), members)


class _Container(Module):
    """Takes its items singly, in lists, or by name in dicts. The others are named by place."""

    _attribute: ClassVar[str]  # Jittor's name for the dict, which is no part of the items' names

    def __init__(self, *args: Any) -> None:
        setattr(self, self._attribute, {})
        for given in args:
            if isinstance(given, Mapping):
                for name, item in given.items():
                    self._add(str(name), item)
            else:
                self.extend(given if isinstance(given, list | tuple | Iterator) else [given])

    def _named(self) -> dict[str, Any]:
        named: dict[str, Any] = getattr(self, self._attribute)
        return named

    def _add(self, name: str, item: Any) -> None:
        raise NotImplementedError

    def _parts(self) -> Iterator[Part]:
        prefix = f"{self._attribute}."
        return (part._replace(name=part.name.removeprefix(prefix)) for part in super()._parts())

    def append(self, item: Any) -> None:
        """Adds an item that is named by its place."""
        self._add(str(len(self)), item)

    def extend(self, items: Any) -> None:
        """`append` of each."""
        for item in items:
            self.append(item)

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._named().keys()

    def values(self) -> ValuesView[Any]:
        """The items."""
        return self._named().values()

    def items(self) -> ItemsView[str, Any]:
        """Each name, with its item."""
        return self._named().items()

    def __getitem__(self, key: int | slice | str) -> Any:
        return self._named()[key] if isinstance(key, str) else list(self)[key]

    def __setitem__(self, key: int | str, item: Any) -> None:
        is_place = isinstance(key, int) and key < len(self)
        self._add(list(self.keys())[int(key)] if is_place else str(key), item)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())

    def __len__(self) -> int:
        return len(self._named())


class Sequential(_Container):
    """Applies modules or functions in turn. Takes them singly, in lists, or by name in dicts."""

    _attribute = "layers"
    layers: dict[str, Callable[..., Any]]

    def _add(self, name: str, item: Any) -> None:
        if not callable(item):
            raise TypeError(f"Sequential: needs modules or functions, got {type(item).__name__}")
        self.layers[name] = item

    def add_module(self, name: str, mod: Callable[..., Any]) -> Self:
        """Adds a layer of that name at the end, or replaces it."""
        self._add(str(name), mod)
        return self

    def execute(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x

    def __getitem__(self, key: int | slice | str) -> Any:
        found = super().__getitem__(key)
        return Sequential(found) if isinstance(key, slice) else found


class ParameterList(_Container):
    """Holds Vars. Takes them singly, in lists, or by name in dicts."""

    _attribute = "params"
    params: dict[str, Var]

    def _add(self, name: str, item: Any) -> None:
        if not isinstance(item, Var):
            raise TypeError(f"ParameterList: needs jt.Vars, got {type(item).__name__}")
        self.params[name] = item

    def add_param(self, name: str, var: Var) -> None:
        """Adds a Var of that name at the end, or replaces it."""
        self._add(str(name), var)
