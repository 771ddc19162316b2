"""Runs a function with the tracer on."""

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from types import CodeType
from typing import TypeVar

from varjit import _core

Result = TypeVar("Result")

if sys.version_info >= (3, 12):
    _FREE_TOOLS = (3, 4)  # the ids that sys.monitoring has not set aside

    class _Monitor:
        """Asks for instruction events, in just the functions that a tracing thread enters."""

        def __init__(self) -> None:
            self._lock = threading.RLock()
            self._users = 0
            self._tool: int | None = None
            self._codes: dict[int, CodeType] = {}

        def _on_start(self, code: CodeType, _offset: int) -> None:
            if _core._is_tracing() and id(code) not in self._codes and self._tool is not None:
                sys.monitoring.set_local_events(self._tool, code, sys.monitoring.events.INSTRUCTION)
                self._codes[id(code)] = code

        def _open(self) -> None:
            monitoring, events = sys.monitoring, sys.monitoring.events
            self._tool = next((i for i in _FREE_TOOLS if monitoring.get_tool(i) is None), None)
            if self._tool is not None:
                monitoring.use_tool_id(self._tool, "varjit")
                monitoring.register_callback(self._tool, events.PY_START, self._on_start)
                monitoring.register_callback(self._tool, events.INSTRUCTION, _core._on_instruction)
                monitoring.set_events(self._tool, events.PY_START)

        def _close(self) -> None:
            if self._tool is not None:
                sys.monitoring.set_events(self._tool, 0)
                while self._codes:
                    sys.monitoring.set_local_events(self._tool, self._codes.popitem()[1], 0)
                sys.monitoring.free_tool_id(self._tool)

        @contextmanager
        def __call__(self) -> Iterator[None]:
            with self._lock:
                self._users += 1
                if self._users == 1:
                    self._open()
            try:
                yield
            finally:
                with self._lock:
                    self._users -= 1
                    if self._users == 0:
                        self._close()

    _monitoring = _Monitor()
else:
    _monitoring = nullcontext


def traced(tracer: _core._Tracer, body: Callable[[], Result]) -> Result:
    """The tracer may see nothing, as when this is called from a debugger's prompt."""
    if not _core._can_trace:
        return body()
    with _monitoring():
        if gc.callbacks[:1] != [_core._before_gc_callbacks]:
            # Never removed, since a collection in another thread could then skip a callback.
            gc.callbacks.insert(0, _core._before_gc_callbacks)
        gc.callbacks.append(_core._after_gc_callbacks)
        try:
            tracer.start()
            return body()
        finally:
            tracer.stop()
            gc.callbacks.remove(_core._after_gc_callbacks)
