"""`varjit run`: a script as Python would run it, under a profile if that is asked for."""

import argparse
import atexit
import os
import signal
import sys
from pathlib import Path
from types import ModuleType

from varjit._debug.profile import Profile, profile


def _execute(script: str, arguments: list[str]) -> None:
    """Not by runpy, which takes `__main__` away from threads and handlers that outlive the body."""
    path = Path(script).absolute()
    sys.argv = [script, *arguments]
    sys.path[0] = str(path.resolve().parent)
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, KeyboardInterrupt) as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1 if isinstance(error, Exception) else 128 + signal.SIGINT)


def _report(measured: Profile, options: argparse.Namespace, process: int) -> None:
    if os.getpid() != process:
        return
    measured.__exit__()
    if options.profile:
        print(measured)
    if options.trace:
        measured.save_trace(options.trace)
    if options.html:
        measured.save_html(options.html)


def _output(text: str) -> Path:
    """Checked before a long run. Absolute, since the script may change folder."""
    path = Path(text).absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"cannot write a file at {text!r}")
    return path


def _run(options: argparse.Namespace) -> None:
    if not options.command:
        raise ValueError("run: name a script")
    script, *arguments = options.command[options.command[0] == "--" :] or [""]
    if not Path(script).is_file():
        raise ValueError(f"run: there is no script {script!r}")
    for path in (options.trace, options.html):
        if path and path.exists() and path.samefile(script):
            raise ValueError(f"run: a report would replace the script {script!r}")
    if options.profile or options.trace or options.html:
        # This runs at exit, after the script's threads and its own handlers have finished.
        atexit.register(_report, profile().__enter__(), options, os.getpid())
    _execute(script, arguments)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run)
    parser.add_argument("--profile", action="store_true", help="print each kernel's time")
    parser.add_argument("--trace", type=_output, metavar="FILE", help="write a Chrome trace")
    parser.add_argument("--html", type=_output, metavar="FILE", help="write a report")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="script ...", help="it and its arguments"
    )
