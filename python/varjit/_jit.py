"""Recording a function once, and replaying it."""

import functools
import gc
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType
from typing import Any, ParamSpec, TypeVar, cast

from varjit import _core
from varjit._core import Var
from varjit._errors import JitError
from varjit._floats import Tape

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MAX_SIGNATURES = 256
_MAX_PATHS = 8  # recordings of one signature, whose floats take different branches


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _variables(f: object, used: list[Var]) -> Iterator[Callable[[], object]]:
    """A reader of each of f's closure cells and globals that holds one of `used`."""
    readers: list[Callable[[], object]] = [
        functools.partial(getattr, cell, "cell_contents")
        for cell in getattr(f, "__closure__", None) or ()
    ]
    if hasattr(f, "__code__") and hasattr(f, "__globals__"):
        readers += [functools.partial(f.__globals__.get, n) for n in set(_global_names(f.__code__))]
    identities = set(map(id, used))
    for read in readers:
        with suppress(ValueError):  # an empty cell
            if id(read()) in identities:
                yield read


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
                "do. Return it, or make it before the first call and update it in place, as with "
                "x.assign(value)"
            )
        self._names = [(read, id(read())) for read in _variables(f, self.first_closed_over)]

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
                "jit: the function changed a list or dict that it was passed, which a replay "
                "cannot do. Return a new one, or update its Vars in place"
            )
        self._structure, outputs, self._floats = _core._flatten(result, False)
        self._replay, self.first_closed_over = recorder.finish(outputs)

    def closed_over(self) -> list[Var] | None:
        """None once the function would find other Vars than it did."""
        for read, identity in self._names:
            if id(read()) != identity:
                return None
        return self._replay.closed_over()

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

    def call(*args: Any, **kwargs: Any) -> Any:
        if _core._is_recording():
            return f(*args, **kwargs)
        structure, arrays, floats = _core._flatten((args, kwargs), True)
        key = structure, _core._signature(arrays)
        try:
            known = recordings.get(key, [])
        except TypeError as error:
            raise TypeError(
                "jit: each argument must be an array, a float, a hashable value, or a list, tuple "
                f"or dict of those; got an {error}"
            ) from None

        def plainly() -> Any:
            plain_args, plain_kwargs = _core._unflatten(structure, arrays, floats)
            return f(*plain_args, **plain_kwargs)

        for recording in known:
            closed_over = recording.closed_over()
            if closed_over is not None and (values := recording.tape.run(floats)) is not None:
                return recording.run(arrays + closed_over, values, plainly)

        recording = _Recording(f, structure, arrays, floats)
        closed_over, recording.first_closed_over = recording.first_closed_over, []
        current = [other for other in known if other.closed_over() is not None]
        recordings[key] = [recording, *current][:_MAX_PATHS]
        if len(recordings) > _MAX_SIGNATURES:
            recordings.pop(next(iter(recordings)), None)
        values = cast(list[float], recording.tape.run(floats))
        return recording.run(arrays + closed_over, values, plainly)

    return functools.wraps(f, updated=())(call)
