"""A recorded call: its graph, and the guards under which a replay gives the same."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from varjit import _core
from varjit._array.floats import Tape
from varjit._core import Var
from varjit._core import _Refusal as Refusal
from varjit._jit.guards import GuardWriter
from varjit._jit.natives import Unsure, owners_of_memory

BETWEEN_INPUTS = "it takes a gradient for a Var that another of its inputs derives from"


class Miss(NamedTuple):
    """Why a recording does not serve a call."""

    cause: str
    subject: str | None = None  # the state that differs
    is_final: bool = False  # whether a new recording would do no better


_OTHER_FLOAT = Miss("a float whose value it needs keeps changing")
_REFUSALS = {
    Refusal.OTHER_VAR: Miss("a Var that it closes over keeps changing its shape, dtype or device"),
    Refusal.OTHER_FLOAT: _OTHER_FLOAT,
    Refusal.GRADIENT: Miss(BETWEEN_INPUTS, is_final=True),
}


class Graph:
    """What a call did to Vars, and the form of its result."""

    def __init__(
        self, replay: _core._Replay, tape: Tape, structure: object, floats: list[Any]
    ) -> None:
        self.tape, self._replay, self._structure = tape, replay, structure
        places = map(tape.index_of, floats)
        self._floats = [(i, x if i is None else None) for i, x in zip(places, floats, strict=True)]

    def run(self, inputs: list[Any], values: list[Any], objects: list[Any]) -> Any:
        """The result for these Vars and values of the tape, or else a Miss with nothing done."""
        outputs = self._replay.run(inputs, values)
        if not isinstance(outputs, list):
            return _REFUSALS[outputs]
        floats = [x if i is None else values[i] for i, x in self._floats] if self._floats else []
        return _core._unflatten(self._structure, outputs, floats, objects)


class Recording:
    def __init__(
        self,
        graph: Graph,
        writer: GuardWriter,
        inputs: Sequence[Var],
        float_registers: list[int],
        returned: list[Any],
    ) -> None:
        """`returned` are the result's leaves other than Vars, numbers and strings."""
        if any(id(x) not in writer.registers for x in inputs):
            raise Unsure("it uses a Var that C code had kept")
        selected = [writer.registers[id(x)] for x in inputs] + float_registers
        self._floats = slice(len(inputs), len(selected)) if float_registers else None
        # Each is an object that the guards find, or else a value to give again.
        self._objects: list[tuple[int | None, Any]] = []
        for x in returned:
            if id(x) in writer.registers:
                self._objects.append((len(selected), None))
                selected.append(writer.registers[id(x)])
            elif writer.is_plain(x) or _is_new_array(x, writer):
                self._objects.append((None, _fresh(x)))
            else:
                raise Unsure(f"it returns a new {type(x).__name__}")
        writer.guards.select(selected)
        self._graph, self._guards = graph, writer.guards
        self._subjects, self._witnesses = writer.subjects, writer.witnesses
        self.is_used = False

    def is_obsolete(self) -> bool:
        return any(witness() is None for witness in self._witnesses)

    def replay(self, arguments: list[Any]) -> Any:
        """What the function would return, or else a Miss with nothing done."""
        found = self._guards.check(arguments)
        if isinstance(found, int):
            return Miss(f"{self._subjects[found]} keeps changing", self._subjects[found])
        values = [] if self._floats is None else self._graph.tape.run(found[self._floats])
        if values is None:
            return _OTHER_FLOAT
        if not self._objects:
            return self._graph.run(found, values, [])
        objects = [_fresh(x) if i is None else found[i] for i, x in self._objects]
        return self._graph.run(found, values, objects)


def _fresh(x: Any) -> Any:
    return x.copy("K") if type(x) is np.ndarray else x


def _is_new_array(x: Any, writer: GuardWriter) -> bool:
    if type(x) is not np.ndarray or x.dtype.hasobject:
        return False
    return not any(id(owner) in writer.registers for owner in owners_of_memory(x))
