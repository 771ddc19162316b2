"""Hyperparameters. They are held in Vars, so that a function under `jit` reads them at each call.

Such a Var is a constant, which a kernel takes as an argument: a new value compiles nothing.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from varjit import _core
from varjit._array.creation import full, zeros
from varjit._core import Device, Var
from varjit._text import brief


class Setting:
    """One number, or a tuple of them."""

    _below = math.inf  # for an older pickle

    def __init__(
        self, owner: str, name: str, value: Any, device: Device, below: float = math.inf
    ) -> None:
        self._below = below
        self._owner, self._name, self._is_pair = owner, name, name == "betas"
        self.vars = [zeros((), "float64", device=device) for _ in range(1 + self._is_pair)]
        self._is_replayed = False  # so that only the Vars know it
        self._stays_zero = False
        self.set(value)

    def keep_zero(self) -> None:
        """For one whose arrays were not made, since it was 0."""
        self._stays_zero = True

    def check(self, value: Any) -> list[Any]:
        what = f"{self._owner}: {self._name} must be"
        if self._is_pair and not (isinstance(value, tuple | list) and len(value) == 2):
            raise TypeError(f"{what} two numbers, got {brief(value)}")
        parts = list(value) if self._is_pair else [value]
        limit = 1.0 if self._is_pair else self._below
        for part in parts:
            if self._stays_zero and (isinstance(part, Var) or part != 0):
                raise ValueError(f"{what} 0, as it was when the optimiser was made; got {value}")
            if isinstance(part, Var):
                if part.shape != ():
                    raise ValueError(f"{what} a scalar, got shape {part.shape}")
            elif not hasattr(part, "__float__"):
                raise TypeError(f"{what} a number, got {type(part).__name__}")
            elif not 0 <= part < limit:
                bound = "finite" if limit == math.inf else f"below {limit:g}"
                raise ValueError(f"{what} at least 0 and {bound}, got {value}")
        return parts

    def set(self, value: Any) -> None:
        parts = self.check(value)
        for x, part in zip(self.vars, parts, strict=True):
            is_var = isinstance(part, Var)
            x.assign(part.detach() if is_var else full((), part, "float64", device=x.device))
        self._is_replayed |= _core._is_recording()
        is_known = not self._is_replayed and not any(isinstance(part, Var) for part in parts)
        self._known = list(map(float, parts)) if is_known else None

    def get(self) -> Any:
        """While a function is recorded, Vars."""
        if _core._is_recording():
            parts: list[Any] = [x.detach() for x in self.vars]
        else:
            parts = self._known or [x.detach().item() for x in self.vars]
        return tuple(parts) if self._is_pair else parts[0]


class Group(Mapping[str, Any]):
    """Some of an optimiser's parameters, as "params", and their hyperparameters, which can be set.

    Setting the optimiser's attribute sets each group that was not made with a value of its own.
    """

    initial_lr: float | None = None  # the rate that its first schedule found

    def __init__(self, params: list[Var], settings: dict[str, Setting], own: set[str]) -> None:
        self.params, self.settings, self.own = params, settings, own

    def __getitem__(self, name: str) -> Any:
        return tuple(self.params) if name == "params" else self.settings[name].get()

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in self.settings:
            raise KeyError(
                f"a group's hyperparameters are {', '.join(self.settings)}, got {name!r}"
            )
        self.settings[name].set(value)

    def __iter__(self) -> Iterator[str]:
        return iter(["params", *self.settings])

    def __len__(self) -> int:
        return 1 + len(self.settings)


class Hyperparameter:
    """An attribute of an optimiser's class, for a number from 0 to below `below`.

    Setting it sets each group without a value of its own, and compiles nothing.
    """

    def __init__(self, below: float = math.inf) -> None:
        self.below = below

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Any, owner: type) -> Any:
        return self if optimizer is None else optimizer._defaults[self._name].get()

    def __set__(self, optimizer: Any, value: Any) -> None:
        optimizer._set(self._name, value)
