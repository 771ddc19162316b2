"""`varjit run`: a script as Python would run it, under a profile if that is asked for."""

import argparse
import runpy
import sys
from contextlib import nullcontext
from pathlib import Path

from varjit._profile import profile


def _execute(script: str, arguments: list[str]) -> None:
    sys.argv = [script, *arguments]
    sys.path[0] = str(Path(script).resolve().parent)
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        sys.exit(1)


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
    measured = profile()
    try:
        with measured if options.profile or options.trace or options.html else nullcontext():
            _execute(script, arguments)
    finally:
        if options.profile:
            print(measured)
        if options.trace:
            measured.save_trace(options.trace)
        if options.html:
            measured.save_html(options.html)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run)
    parser.add_argument("--profile", action="store_true", help="print each kernel's time")
    parser.add_argument("--trace", type=_output, metavar="FILE", help="write a Chrome trace")
    parser.add_argument("--html", type=_output, metavar="FILE", help="write a report")
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="script ...", help="it and its arguments"
    )
