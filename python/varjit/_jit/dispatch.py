"""Chooses how to serve a call: by one of the function's recordings, a new one, or a plain call."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from varjit._jit.arguments import Signature, Split, call_plainly
from varjit._jit.recorder import record
from varjit._jit.recording import Miss, Recording

_MAX_SIGNATURES = 256
_MAX_RECORDINGS = 16  # of one signature, for other branches or state
_SHARED_RECORDINGS = 4  # the latest, which calls with other objects as arguments try too
_EAGER_SIGNATURES = 64  # in a row; later ones are recorded only if they come again

# Recording costs several plain calls. Each run of the Python adds to a debt, which replays
# reduce. While there is a debt, the attempts to record grow rarer.
_RUN_COST, _FREE_DEBT, _WARNED_DEBT, _MAX_PAUSE = 4, 20, 32, 4096


class JitInfo(NamedTuple):
    """How the calls of a jitted function were served, and why the Python last ran."""

    replays: int
    recordings: int
    plain_calls: int
    cause: str | None


class _Entry:
    """What is known of one signature."""

    def __init__(self) -> None:
        self.recordings: list[Recording] = []  # the latest first
        self.debt = 0
        self.next_attempt = 0  # at which debt
        self.doubt: str | None = None  # of the last attempt
        self.varying: set[str] = set()  # the state that a recording found changed


class Jitted:
    def __init__(self, f: Callable[..., Any]) -> None:
        self._f = f
        self._entries: dict[Signature, _Entry] = {}  # the oldest first
        self._latest: list[tuple[object, Recording]] = []  # each with its arguments' types
        self._new_signatures = 0  # since the last replay
        self._has_warned = False
        self._replays = self._recordings = self._plain_calls = 0
        self._cause: str | None = None

    def info(self) -> JitInfo:
        return JitInfo(self._replays, self._recordings, self._plain_calls, self._cause)

    def call(self, args: Any, kwargs: Any, split: Split) -> Any:
        signature, arrays, floats, objects = split
        entry = self._entries.get(signature) or self._add_entry(signature)
        first_miss = None
        for recording in entry.recordings:
            result = recording.replay(arrays + objects + floats)
            if type(result) is not Miss:
                recording.is_used = True
                self._replays += 1
                self._new_signatures = 0
                if entry.debt:
                    entry.debt -= 1
                    entry.next_attempt -= 2
                return result
            first_miss = result if first_miss is None or result.is_final else first_miss
        return self._run_python(entry, first_miss, args, kwargs, split)

    def _add_entry(self, signature: Signature) -> _Entry:
        entry = self._entries[signature] = _Entry()
        entry.recordings = [x for types, x in self._latest if types == signature[:-1]]
        self._new_signatures += 1
        if self._new_signatures > _EAGER_SIGNATURES:
            entry.next_attempt = 2 * _RUN_COST
        for oldest in list(self._entries)[:-_MAX_SIGNATURES]:
            self._entries.pop(oldest, None)
        return entry

    def _run_python(
        self, entry: _Entry, miss: Miss | None, args: Any, kwargs: Any, split: Split
    ) -> Any:
        if miss is not None and miss.subject is not None and entry.doubt is None:
            entry.varying.add(miss.subject)
        self._cause = entry.doubt or (miss.cause if miss else "its signature is new")
        if self._new_signatures > _MAX_SIGNATURES:
            self._warn("its shapes, or its arguments other than arrays and floats, keep changing")
        entry.debt += _RUN_COST
        if entry.debt >= _WARNED_DEBT:
            self._warn(self._cause)
        if entry.debt < entry.next_attempt or (miss is not None and miss.is_final):
            self._plain_calls += 1
            return call_plainly(self._f, args, kwargs, split)

        self._recordings += 1
        try:
            result, verdict = record(self._f, (args, kwargs), split, entry.varying)
        except BaseException:
            entry.debt -= _RUN_COST  # so that what is refused once is refused each time
            raise
        is_in_debt = entry.debt >= _FREE_DEBT
        entry.next_attempt = entry.debt + min(entry.debt, _MAX_PAUSE) if is_in_debt else 0
        if isinstance(verdict, str):
            entry.doubt = self._cause = verdict
            entry.varying.clear()  # it could store its LiveFloats
            return result
        self._forget_obsolete()
        others = [x for x in entry.recordings if x.is_used or not is_in_debt]
        entry.doubt, entry.recordings = None, [verdict, *others][:_MAX_RECORDINGS]
        self._latest = [(split[0][:-1], verdict), *self._latest][:_SHARED_RECORDINGS]
        return result

    def _forget_obsolete(self) -> None:
        self._latest = [(types, x) for types, x in self._latest if not x.is_obsolete()]
        for entry in list(self._entries.values()):
            entry.recordings = [x for x in entry.recordings if not x.is_obsolete()]

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            name = getattr(self._f, "__qualname__", type(self._f).__name__)
            message = f"jit: {name} runs its Python at each call, because {cause}"
            warnings.warn(message, RuntimeWarning, stacklevel=5)
