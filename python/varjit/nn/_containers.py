"""Parameters, and lists of them and of modules."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

from varjit._array.conversion import asarray
from varjit._core import Var
from varjit._types import ArrayLike
from varjit.nn._module import Module
from varjit.nn._parts import Part

Item = TypeVar("Item")


def Parameter(data: ArrayLike, requires_grad: bool = True) -> Var:
    """A new Var with the value of `data` and no history, which a Module that holds it trains."""
    return asarray(asarray(data).detach(), requires_grad=requires_grad)


class _List(Module, Generic[Item]):
    def __init__(self, items: Iterable[Any] | None = None) -> None:
        self.items: list[Item] = []
        self.extend(() if items is None else items)

    def _admitted(self, item: Any) -> Item:
        raise NotImplementedError

    def _parts(self) -> Iterator[Part]:
        return (part._replace(name=part.name.removeprefix("items.")) for part in super()._parts())

    def append(self, item: Any) -> Self:
        """Adds one at the end."""
        return self.extend([item])

    def extend(self, items: Iterable[Any]) -> Self:
        """Adds each at the end."""
        self.items.extend([self._admitted(item) for item in items])
        return self

    def insert(self, index: int, item: Any) -> None:
        """Adds one before that at `index`."""
        self.items.insert(index, self._admitted(item))

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self.items[index]
        part = type(self)()
        part.items = self.items[index]  # so that a frozen parameter stays so
        return part

    def __setitem__(self, index: int, item: Any) -> None:
        self.items[index] = self._admitted(item)

    def __iter__(self) -> Iterator[Item]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)


class ModuleList(_List[Module]):
    """Modules that are named "0", "1" and so on, as those of a plain list in an attribute are."""

    def _admitted(self, item: Any) -> Module:
        if not isinstance(item, Module):
            raise TypeError(f"ModuleList: needs modules, got {type(item).__name__}")
        return item


class ParameterList(_List[Var]):
    """Parameters that are named "0", "1" and so on. Any other array goes through `Parameter`."""

    def _admitted(self, item: Any) -> Var:
        return item if isinstance(item, Var) and item.requires_grad else Parameter(item)
