"""Recording a function once, and replaying it."""

import functools
import gc
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar, cast

from varjit import _core
from varjit._core import Var
from varjit._errors import GradError, JitError
from varjit._floats import Tape
from varjit._paths import Paths, links

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MAX_SIGNATURES = 256
_MAX_RECORDINGS = 8  # of one signature, for other branches or Vars closed over


class _Recording:
    """One call of a function."""

    def __init__(
        self, f: Callable[..., Any], structure: object, arrays: list[Var], floats: list[float]
    ) -> None:
        self.tape = Tape(floats)
        recorder = _core._Recorder()
        try:
            self._record(f, structure, recorder.start(arrays), recorder)
        finally:
            recorder.stop()
            self.tape.is_open = False
        if recorder.survivors():
            gc.collect()
        if recorder.survivors():
            raise JitError(
                "jit: the function kept a Var that it made or was passed, which a replay cannot "
                "do. Return it, alone or in a list, tuple or dict; or make it before the first "
                "call and update it in place, as with x.assign(value)"
            )
        self._paths = Paths((f, structure), self.first_closed_over)

    def _record(
        self, f: Callable[..., Any], structure: object, given: list[Var], recorder: _core._Recorder
    ) -> None:
        args, kwargs = arguments = _core._unflatten(structure, given, self.tape.arguments)
        result = f(*args, **kwargs)
        after, arrays, floats = _core._flatten(arguments, True)
        if after != structure or not all(
            map(operator.is_, arrays + floats, given + self.tape.arguments)
        ):
            raise JitError(
                "jit: the function changed a list, dict or sparse matrix that it was passed, "
                "which a replay cannot do. Return a new one, or update its Vars in place"
            )
        self._structure, outputs, self._floats = _core._flatten(result, False)
        for *_, x in links(self._structure) if floats else ():
            if self.tape.holds(x):  # in an object that every replay returns as it is
                float(cast(float, x))
        self._replay, self.first_closed_over = recorder.finish(outputs)

    def closed_over(self) -> list[Var] | None:
        """None once the function would find other Vars than it did."""
        found = self._replay.closed_over()
        return found if not found or self._paths.lead_to(found) else None

    def is_obsolete(self) -> bool:
        return self._replay.closed_over() is None

    def run(self, inputs: list[Var], values: list[float], plainly: Callable[[], Any]) -> Any:
        outputs = self._replay.run(inputs, values)
        if outputs is None:
            return plainly()
        floats = self._floats and [
            values[x._index] if self.tape.holds(x) else x for x in self._floats
        ]
        return _core._unflatten(self._structure, outputs, floats)


def jit(f: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Runs f's Python once for each signature, and replays the graph that it built.

    The signature is the arguments' structure, shapes, dtypes, devices and Python values other than
    floats. Floats passed in and Vars closed over are read at each call; other values closed over
    are frozen. In-place updates are replayed, random numbers are drawn afresh, and the results can
    be differentiated. Reading a value inside f raises JitError. Fusion never needs `jit`.
    """
    if not callable(f):
        raise TypeError(f"jit: needs a function, got {type(f).__name__}")
    recordings: dict[object, list[_Recording]] = {}

    def keep(key: object, recording: _Recording) -> None:
        current = [other for other in recordings.get(key, []) if not other.is_obsolete()]
        recordings[key] = [recording, *current][:_MAX_RECORDINGS]
        # Oldest first, from a copy that other threads cannot change.
        for other_key, others in recordings.copy().items():
            if len(recordings) > _MAX_SIGNATURES or all(map(_Recording.is_obsolete, others)):
                recordings.pop(other_key, None)

    def call(*args: Any, **kwargs: Any) -> Any:
        structure, arrays, floats = _core._flatten((args, kwargs), True)
        is_nested = _core._is_recording()
        if is_nested and all(isinstance(x, Var) for x in arrays):
            return f(*args, **kwargs)
        key = structure, _core._signature(arrays)  # which makes Vars of the other arrays

        def plainly() -> Any:
            plain_args, plain_kwargs = _core._unflatten(structure, arrays, floats)
            return f(*plain_args, **plain_kwargs)

        if is_nested:
            return plainly()
        try:
            known = recordings.get(key, [])
        except TypeError as error:
            raise TypeError(
                "jit: each argument must be an array, a float, a hashable value, or a list, tuple "
                f"or dict of those; got an {error}"
            ) from None

        recording: _Recording | None
        for recording in known:
            closed_over = recording.closed_over()
            if closed_over is not None and (values := recording.tape.run(floats)) is not None:
                return recording.run(arrays + closed_over, values, plainly)

        recording = None
        with suppress(GradError):
            recording = _Recording(f, structure, arrays, floats)
        if recording is None:  # the way to the gradient's target may lie outside f
            return plainly()
        closed_over, recording.first_closed_over = recording.first_closed_over, []
        keep(key, recording)
        values = cast(list[float], recording.tape.run(floats))
        return recording.run(arrays + closed_over, values, plainly)

    return functools.wraps(f, updated=())(call)
