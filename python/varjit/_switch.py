"""Opens the modules and optimisers that release 0.1.0 pickled, whose pickles name this class."""

from typing import Any


class Switch:
    """A bool, which was stored as one of two Vars."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._value = state["_token"] is state["_tokens"][True]

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        return bool, (bool(self),)

    def __bool__(self) -> bool:
        return bool(self._value)
