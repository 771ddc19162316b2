"""Flags, their scopes, and their defaults from the environment."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from varjit import _core
from varjit._core import flags

_SWITCHES = ("fuse", "lazy", "log", "lines", "check_nan", "tf32")
_TRUTH = {"1": True, "true": True, "0": False, "false": False}
_DEFAULT_CACHE_SIZE = 2**30


def flag_scope(**values: object) -> AbstractContextManager[None]:
    """Sets flags for a `with` block or a decorated function. Flags belong to the whole process."""
    for name in values.keys() - {"device", *_SWITCHES}:
        raise TypeError(f"flag_scope: flags are device, {', '.join(_SWITCHES)}; got {name!r}")
    return _scope(values)


@contextmanager
def _scope(values: dict[str, object]) -> Iterator[None]:
    # Reading `device` itself would look for a GPU, and forget that none was chosen.
    stored = ("_device" if name == "device" else name for name in values)
    saved = {name: getattr(flags, name) for name in stored}
    try:
        for name, value in values.items():
            setattr(flags, name, value)
        yield
    finally:
        for name, value in saved.items():
            setattr(flags, name, value)


_line_recorders: list[bool] = []  # for each that is open, the flag from before them all


@contextmanager
def recording_lines() -> Iterator[None]:
    """Like flag_scope(lines=True), but these may end in any order, as threads' profiles do."""
    _line_recorders.append(_line_recorders[0] if _line_recorders else flags.lines)
    flags.lines = True
    try:
        yield
    finally:
        flags.lines = _line_recorders.pop() or bool(_line_recorders)


@contextmanager
def mode(swap: Callable[[bool], bool], value: bool) -> Iterator[None]:
    """Sets one of the calling thread's modes."""
    saved = swap(value)
    try:
        yield
    finally:
        swap(saved)


def read_environment() -> None:
    """Applies the VARJIT_ variables. Touches neither a GPU nor the disk."""
    if device := os.environ.get("VARJIT_DEVICE"):
        try:
            flags._device = _core._parse_device(device)
        except ValueError as error:
            raise ValueError(f"VARJIT_DEVICE: {error}") from None
    for name in _SWITCHES:
        variable = f"VARJIT_{name.upper()}"
        if text := os.environ.get(variable):
            if text.lower() not in _TRUTH:
                raise ValueError(f"{variable} must be 0 or 1, got {text!r}")
            setattr(flags, name, _TRUTH[text.lower()])

    size = os.environ.get("VARJIT_CACHE_SIZE") or str(_DEFAULT_CACHE_SIZE)
    if not size.isdecimal() or int(size) >= 2**63:
        raise ValueError(f"VARJIT_CACHE_SIZE must be a number of bytes, got {size!r}")
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    folder = os.environ.get("VARJIT_CACHE_DIR") or caches / "varjit"
    _core._open_cache(Path(os.path.expanduser(folder)).absolute(), int(size))
