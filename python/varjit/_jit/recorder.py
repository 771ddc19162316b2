"""Calls a function once, over placeholders for its Vars and with the tracer on."""

import gc
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from varjit import _core
from varjit._array.floats import Tape
from varjit._core import Var
from varjit._errors import JitError, take_refusal
from varjit._jit.arguments import Split, Watched
from varjit._jit.guards import GuardWriter
from varjit._jit.natives import Unsure
from varjit._jit.observer import Observer
from varjit._jit.recording import BETWEEN_INPUTS, Graph, Miss, Recording
from varjit._jit.tracing import traced


class _Recorded(NamedTuple):
    graph: Graph
    inputs: list[Var]
    objects: list[Any]  # of its result
    verdict: Recording | str


class _Plain(NamedTuple):
    """The call became a plain one on the way."""

    result: Any


class _FloatRefused(Exception):
    """The function raised an error, which may be one that only a LiveFloat meets."""


def _modes() -> object:
    return _core._split_arguments((), {})[0]


class _Call:
    def __init__(self, split: Split, tape: Tape, varying: Container[str]) -> None:
        self._split = split
        self._inputs = split[1] + split[3] + split[2]  # as Recording.replay is given them
        self._tape, self._modes = tape, _modes()
        self._writer = GuardWriter()
        self._observer = Observer(self._writer, tape, varying)
        self._tracer = _core._Tracer(self._observer, self._writer.pending)

    def run(
        self, f: Callable[..., Any], arguments: object, recorder: _core._Recorder
    ) -> _Recorded | _Plain:
        def become_plain() -> None:
            self._tracer.stop()
            if self._tape.is_open:
                self._tape.is_open = False
                recorder.become_plain(self._tape.values)

        def body() -> Any:
            return f(*args, **kwargs)

        signature, arrays, floats, objects = self._split
        try:
            self._writer.start(f, arrays + objects)
            floats = self._observer.take_floats(floats, len(arrays + objects))
            doubt = None
        except Unsure as unsure:
            doubt = str(unsure)
        take_refusal()
        recorder.start(become_plain)
        args, kwargs = given = _core._unflatten(signature[0], arrays, floats, objects)
        watched = Watched(given, self._split), Watched(arguments)
        try:
            result = body() if doubt else traced(self._tracer, body)
        except JitError:
            raise
        except BaseException as error:
            if isinstance(error, Exception) and self._tape.values and self._has_done_nothing():
                raise _FloatRefused from None
            become_plain()  # so that the updates so far stay
            raise
        if (refusal := take_refusal()) is not None:
            raise JitError(refusal)  # which the function caught, and a plain call would not meet
        for each in watched:
            each.check()
        if not self._tape.is_open:
            return _Plain(result)

        structure, outputs, floats, objects = _core._flatten_results(result, self._writer.registers)
        replay, inputs = recorder.finish(outputs)
        recorder.stop()
        graph = Graph(replay, self._tape, structure, floats)
        try:
            return _Recorded(graph, inputs, objects, doubt or self._judge(graph, inputs, objects))
        except Unsure as unsure:
            return _Recorded(graph, inputs, objects, str(unsure))

    def _has_done_nothing(self) -> bool:
        is_traced = self._tape.is_open and self._tracer.stop() is None
        return is_traced and self._writer.first_change(self._inputs) is None

    def _judge(self, graph: Graph, inputs: list[Var], objects: list[Any]) -> Recording:
        """A replay is right if the call read only what is guarded, and left that as it was."""
        if (failure := self._tracer.stop()) is not None:
            cls, message = failure
            raise Unsure(message if cls is Unsure else f"tracing met a {cls.__name__}: {message}")
        if self._observer.doubt is not None:
            raise Unsure(self._observer.doubt)
        if not self._observer.has_seen_call:
            raise Unsure("Python cannot be traced here")
        if _modes() != self._modes:
            raise Unsure("it changes a flag")
        if (changed := self._writer.first_change(self._inputs)) is not None:
            raise Unsure(f"it changes {changed}")
        recording = Recording(graph, self._writer, inputs, self._observer.float_registers, objects)
        for kept in self._observer.made_for_rules:
            kept.is_replayed = True
        return recording


def record(
    f: Callable[..., Any], arguments: object, split: Split, varying: Container[str]
) -> tuple[Any, Recording | str]:
    """The result of the call; and its recording, or why it must not be replayed."""
    recorder, tape = _core._Recorder(), Tape()
    try:
        call: _Recorded | _Plain | None = _Call(split, tape, varying).run(f, arguments, recorder)
    except _FloatRefused:
        call = None
    finally:
        recorder.stop()
        tape.close()
    if call is None:
        return record(f, arguments, split, ())
    if isinstance(call, _Plain):
        return call.result, BETWEEN_INPUTS
    if recorder.survivors():
        gc.collect()
    if recorder.survivors():
        raise JitError(
            "jit: the function kept a Var that it made, which a replay cannot do. Return it, alone "
            "or in a list, tuple or dict; or make it before the first call and update it in place, "
            "as with x.assign(value)"
        )
    result = call.graph.run(call.inputs, tape.values, call.objects)
    if type(result) is Miss:
        raise JitError("jit: another thread changed a Var while the function was recorded")
    return result, call.verdict
