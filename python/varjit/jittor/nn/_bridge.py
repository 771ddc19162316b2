"""Runs vj.nn's functions and modules on this layer's Vars."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import varjit as vj
from varjit import nn
from varjit.jittor._flags import current_device
from varjit.jittor._handle import unwrap, wrap
from varjit.jittor._module import Module
from varjit.jittor._table import raised
from varjit.jittor._var import Var


def call(f: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A function of varjit's or a Layer, with any Vars, modules and functions as arguments."""
    run = _twin(f) if isinstance(f, Layer) else f
    return raised(run(*map(_lowered, args), **{k: _lowered(x) for k, x in kwargs.items()}))


def as_it_is(f: Callable[..., vj.Var]) -> Callable[..., Var]:
    """A function of vj.nn whose arguments are Jittor's too, for this layer's Vars."""

    @functools.wraps(f, assigned=("__name__", "__qualname__", "__doc__"))
    def function(*args: Any, **kwargs: Any) -> Any:
        return call(f, *args, **kwargs)

    function.__module__ = "varjit.jittor.nn"  # where pickle finds it
    return function


def _lowered(item: Any) -> Any:
    """What varjit is given in the place of an argument."""
    if isinstance(item, Var | np.ndarray | vj.Var):
        return unwrap("nn", item)  # type: ignore[arg-type]
    if type(item) in (tuple, list) and any(isinstance(x, Var) for x in item):
        return type(item)(map(_lowered, item))
    if isinstance(item, Layer) and type(item).execute is Layer.execute:
        return _twin(item)
    if callable(item) and not isinstance(item, str | type):
        return lambda *args, **kwargs: _lowered(
            item(*map(_raised, args), **{name: _raised(x) for name, x in kwargs.items()})
        )
    return item


def _twin(layer: Layer) -> nn.Module:
    made = layer._kind.__new__(layer._kind)
    for name, table in layer._tables.items():
        layer._tables[name] = vars(made)[name] = table.to_device(current_device())
    vars(made).update({name: _lowered(getattr(layer, name)) for name in layer._names})
    made._training = layer._training
    return made


def _raised(item: Any) -> Any:
    return raised(item) if isinstance(item, vj.Var) else item


class Layer(Module):
    """A module of vj.nn. It takes over that one's attributes, and lends them back for each call."""

    _kind: type[nn.Module]  # whose arguments a subclass takes

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        with vj.flag_scope(device=current_device()):
            layer = self._kind(*args, **kwargs)
        self._take_over(layer)

    def _take_over(self, layer: nn.Module) -> Layer:
        self._kind = type(layer)
        self._names = [name for name in vars(layer) if not name.startswith("_")]
        private = ((name, x) for name, x in vars(layer).items() if name.startswith("_"))
        self._tables = {name: x for name, x in private if isinstance(x, vj.Var)}
        for name in self._names:
            part = getattr(layer, name)
            if isinstance(part, vj.Var):
                part = wrap(part.detach())
            elif isinstance(part, nn.Module) and not isinstance(part, Module):
                part = Layer.__new__(Layer)._take_over(part)
            setattr(self, name, part)
        return self

    def execute(self, *args: Any, **kwargs: Any) -> Any:
        return call(self, *args, **kwargs)
