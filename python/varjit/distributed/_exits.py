"""Ends the whole job when one rank fails. Left alone, the others would wait for it for ever."""

import atexit
import os
import sys
from types import TracebackType
from typing import Any, NoReturn

from varjit import _core
from varjit.distributed._mpi import Job


class _Exit(SystemExit):
    """Notes the status that the process ends with, which Python does not tell exit handlers."""

    status = 0

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        # Only the exiting interpreter asks with no Python frame above this one.
        if name == "code" and value is not None and sys._getframe().f_back is None:
            _Exit.status = value % 256 if isinstance(value, int) else 1
        return value


def _exit(status: object = None, /) -> NoReturn:
    raise _Exit if status is None else _Exit(status)


def _leave(job: Job) -> None:
    if os.getpid() != job.process:
        return
    if _Exit.status != 0:
        job.abort(f"exited with status {_Exit.status}", _Exit.status)
    try:
        _core._run_exchanges()
        job.announce("its exit")
        _core.synchronize()
    except BaseException as error:
        job.abort(f"failed at exit: {type(error).__name__}: {error}")


def watch(job: Job) -> None:
    report = sys.excepthook

    def fail(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        try:
            report(kind, error, frames)
        finally:
            if os.getpid() == job.process:
                job.abort(f"raised {kind.__name__}")

    sys.excepthook, sys.exit = fail, _exit
    atexit.register(_leave, job)
