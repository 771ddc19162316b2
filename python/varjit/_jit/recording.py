"""One call of a function: its graph, and the guards under which a replay gives the same."""

import gc
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np

from varjit import _core, _errors
from varjit._core import _Refusal as Refusal
from varjit._errors import JitError
from varjit._floats import Tape
from varjit._jit.arguments import Split, Watched
from varjit._jit.guards import GuardWriter
from varjit._jit.natives import Unsure
from varjit._jit.observer import Observer, root_of
from varjit._jit.tracing import traced


class Miss(NamedTuple):
    """Why a recording does not serve a call."""

    cause: str
    subject: str | None = None  # the state that differs
    is_final: bool = False  # whether a new recording would do no better


_OTHER_FLOAT = Miss("a float whose value it needs keeps changing")
_BETWEEN_INPUTS = "it takes a gradient for a Var that another of its inputs derives from"
_REFUSALS = {
    Refusal.OTHER_VAR: Miss("a Var that it closes over keeps changing its shape, dtype or device"),
    Refusal.OTHER_FLOAT: _OTHER_FLOAT,
    Refusal.GRADIENT: Miss(_BETWEEN_INPUTS, is_final=True),
}


class Recording:
    """Making one calls the function. `result` is then that call's, to be taken once."""

    def __init__(
        self, f: Callable[..., Any], arguments: object, split: Split, varying: Container[str]
    ) -> None:
        self.signature, arrays, floats, objects, _ = split
        self.doubt: str | None = None  # why it must not be replayed
        self.replays = 0
        self._tape = Tape(floats)
        self._is_plain = False
        recorder = _core._Recorder()
        _errors.take_refusal()
        try:
            result = self._record(f, arguments, split, varying, recorder)
        finally:
            recorder.stop()
            self._tape.close()
        if self._is_plain:
            self.result = result
            return
        if recorder.survivors():
            gc.collect()
        if recorder.survivors():
            raise JitError(
                "jit: the function kept a Var that it made, which a replay cannot do. Return it, "
                "alone or in a list, tuple or dict; or make it before the first call and update it "
                "in place, as with x.assign(value)"
            )
        touched, first_objects = result
        outputs = self._replay.run(touched, self._tape.values)
        if not isinstance(outputs, list):
            raise JitError("jit: another thread changed a Var while the function was recorded")
        self.result = self._assemble(outputs, self._tape.values, first_objects)

    def _record(
        self,
        f: Callable[..., Any],
        arguments: object,
        split: Split,
        varying: Container[str],
        recorder: _core._Recorder,
    ) -> Any:
        """The function's result if the call became a plain one; or else its inputs and objects."""
        (structure, _, _), arrays, _, objects, _ = split
        inputs, modes = arrays + objects, _core._split_arguments((), {})[0]
        writer = GuardWriter()
        observer = Observer(writer, self._tape, varying)
        tracer = _core._Tracer(observer, writer.pending)
        try:
            writer.start(f, inputs)
        except Unsure as doubt:
            self.doubt = str(doubt)

        def become_plain(cause: str = _BETWEEN_INPUTS) -> None:
            tracer.stop()
            if not self._is_plain:
                self._is_plain, self.doubt = True, cause
                self._tape.is_open = False
                recorder.become_plain(self._tape.values)

        recorder.start(become_plain)
        args, kwargs = given = _core._unflatten(structure, arrays, self._tape.start(), objects)
        watched = Watched(given), Watched(arguments)
        try:
            body = lambda: f(*args, **kwargs)  # noqa: E731
            result = body() if self.doubt else traced(tracer, body)
        except BaseException as error:
            if not isinstance(error, JitError):
                become_plain("it raised an error")
            raise
        if (refusal := _errors.take_refusal()) is not None:
            raise JitError(refusal)  # which the function caught, and a plain call would not meet
        for each in watched:
            each.check()
        if self._is_plain:
            return result

        self._structure, outputs, floats, returned = _core._flatten_results(
            result, writer.registers
        )
        self._floats = [(self._tape.index_of(x), x) for x in floats]
        self._floats = [(i, x if i is None else None) for i, x in self._floats]
        self._replay, touched = recorder.finish(outputs)
        recorder.stop()
        self.doubt = self.doubt or self._tracing_doubt(tracer.stop(), writer)
        if self.doubt is None and _core._split_arguments((), {})[0] != modes:
            self.doubt = "it changes a flag"
        try:
            if self.doubt is None:
                self._take_guards(writer, inputs, touched, observer.float_registers, returned)
        except Unsure as doubt:
            self.doubt = str(doubt)
        return touched, returned

    @staticmethod
    def _tracing_doubt(error: tuple[type, str] | None, writer: GuardWriter) -> str | None:
        if error is not None:
            cls, message = error
            return message if cls is Unsure else f"tracing it met a {cls.__name__}: {message}"
        return None if writer.has_seen_call else "its Python cannot be traced here"

    def _take_guards(
        self,
        writer: GuardWriter,
        inputs: list[object],
        touched: list[_core.Var],
        float_registers: list[int],
        returned: list[object],
    ) -> None:
        if (changed := writer.first_change(inputs)) is not None:
            raise Unsure(f"it changes {changed}")
        if any(id(x) not in writer.registers for x in touched):
            raise Unsure("it uses a Var that C code had kept")
        selected = [writer.registers[id(x)] for x in touched] + float_registers
        self._further_floats = slice(len(touched), len(selected)) if float_registers else None
        # Each returned object is one that the guards find, or else a value to give again.
        self._objects: list[tuple[int | None, Any]] = []
        for x in returned:
            if id(x) in writer.registers:
                self._objects.append((len(selected), None))
                selected.append(writer.registers[id(x)])
            elif writer.is_plain(x):
                self._objects.append((None, x))
            elif _is_own_array(x, writer):
                self._objects.append((None, x.copy("K")))
            else:
                raise Unsure(f"it returns a new {type(x).__name__}")
        writer.guards.select(selected)
        self._guards, self._subjects = writer.guards, writer.subjects
        self._witnesses = writer.witnesses

    def _assemble(self, outputs: list[_core.Var], values: list[Any], objects: list[Any]) -> Any:
        floats = self._floats and [x if i is None else values[i] for i, x in self._floats]
        return _core._unflatten(self._structure, outputs, floats, objects)

    def is_obsolete(self) -> bool:
        return any(witness() is None for witness in self._witnesses)

    def replay(self, inputs: list[Any], floats: list[Any]) -> Any:
        """What the function would return, or else a Miss with nothing done."""
        found = self._guards.check(inputs)
        if isinstance(found, int):
            return Miss(f"{self._subjects[found]} keeps changing", self._subjects[found])
        if self._further_floats is not None:
            floats = floats + found[self._further_floats]
        values = floats and self._tape.run(floats)
        if values is None:
            return _OTHER_FLOAT
        outputs = self._replay.run(found, values)
        if not isinstance(outputs, list):
            return _REFUSALS[outputs]
        self.replays += 1
        objects = self._objects and [
            found[i] if i is not None else x.copy("K") if type(x) is np.ndarray else x
            for i, x in self._objects
        ]
        return self._assemble(outputs, values, objects)


def _is_own_array(x: Any, writer: GuardWriter) -> bool:
    if type(x) is not np.ndarray or x.dtype.hasobject:
        return False
    return id(x.base) not in writer.registers and id(root_of(x)) not in writer.registers
