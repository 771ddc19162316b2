"""What `vj.checkpoint` makes of a Module."""

from collections.abc import Iterator
from typing import Any, Self

from varjit import _core
from varjit.nn._module import Module
from varjit.nn._parts import Part


class Checkpointed(Module):
    """Stands for a module: it adds nothing to dotted names, and its attributes are the module's."""

    _is_checkpointed = True

    def __init__(self, module: Module) -> None:
        self.__wrapped__ = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        last_older_id = _core._last_node_id()
        return _core._checkpointed(last_older_id, self.__wrapped__(*args, **kwargs))

    def _parts(self) -> Iterator[Part]:
        yield Part("", self.__wrapped__)

    @property
    def training(self) -> bool:
        return self.__wrapped__.training

    def train(self, mode: bool = True) -> Self:
        self.__wrapped__.train(mode)
        return self

    def __repr__(self) -> str:
        return f"checkpoint({self.__wrapped__!r})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("_training", "__wrapped__"):
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)
