"""The compiled kernels on disk. They can be deleted at any time."""

import errno
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from varjit import _core
from varjit._debug.disassembly import disassemble
from varjit._text import brief, check_choice

__all__ = [
    "Entry",
    "Problem",
    "Stats",
    "clear",
    "entries",
    "entry",
    "path",
    "prune",
    "show",
    "stats",
    "verify",
]


@dataclass(frozen=True)
class Entry:
    """A compiled kernel."""

    key: str
    name: str
    target: str
    bytes: int  # of its file
    source: str = field(repr=False)
    ops: tuple[str, ...]
    compiler: str = field(repr=False)
    compile_seconds: float
    last_used: datetime  # when a process last compiled or loaded it
    # For a GPU only.
    registers: int | None  # of each thread
    shared_bytes: int | None  # of each block
    spilled_bytes: int | None  # that each thread stores for want of registers
    outdated: bool  # another version of varjit built it


@dataclass(frozen=True)
class Stats:
    path: Path
    kernels: int
    bytes: int  # of all varjit's files there, sound or not
    capacity: int
    compile_seconds: float
    targets: dict[str, int]
    trouble: str | None  # why the folder is not used


@dataclass(frozen=True)
class Problem:
    """A file of varjit's that will never be loaded."""

    file: str
    kind: str  # "damaged", "untrusted", "outdated" or "unfinished"


class _File(NamedTuple):
    name: str
    key: str
    is_draft: bool
    bytes: int
    used: float

    def read(self) -> Entry | str:
        """Its entry, or a word for why it has none."""
        fields = "unfinished" if self.is_draft else _core._cache_read(self.key)
        if isinstance(fields, str):
            return fields
        return Entry(**fields, bytes=self.bytes, last_used=datetime.fromtimestamp(self.used, UTC))

    def problem(self) -> str | None:
        found = self.read()
        if isinstance(found, Entry):
            return "outdated" if found.outdated else None
        return None if found == "absent" else found


# Names go up, and numbers down.
_ORDERS: dict[str, Callable[[Entry], Any]] = {
    "used": lambda entry: -entry.last_used.timestamp(),
    "name": lambda entry: entry.name,
    "target": lambda entry: entry.target,
    "size": lambda entry: -entry.bytes,
    "time": lambda entry: -entry.compile_seconds,
    "registers": lambda entry: -(entry.registers or 0),
    "shared": lambda entry: -(entry.shared_bytes or 0),
    "spills": lambda entry: -(entry.spilled_bytes or 0),
}


def _files() -> list[_File]:
    """Most recently used first."""
    return [_File(*fields) for fields in _core._cache_files()]


def _sound(files: Iterable[_File]) -> list[Entry]:
    return [found for file in files if isinstance(found := file.read(), Entry)]


def _checked_files() -> list[_File]:
    if trouble := _core._cache_trouble():
        raise OSError(f"cache: cannot check {path()}: {trouble}")
    return _files()


def _remove(files: Iterable[_File]) -> int:
    removed = 0
    for file in files:
        error = _core._cache_remove(file.name)
        if error not in (0, errno.ENOENT):
            raise OSError(error, os.strerror(error), str(path() / file.name))
        removed += not error and not file.is_draft
    return removed


def path() -> Path:
    """The cache's folder, which VARJIT_CACHE_DIR sets."""
    return _core._cache_folder()


def entries(
    *,
    name: str | None = None,
    op: str | None = None,
    target: str | None = None,
    sort: str = "used",
) -> list[Entry]:
    """The sound entries, most recently used first.

    `name` is part of a kernel's name, and may hold `*` and `?`. `op` is one of its ops. `sort` is
    "used", "name", "target", "size", "time", "registers", "shared" or "spills".
    """
    check_choice("cache", "sort", sort, _ORDERS)
    chosen = (
        entry
        for entry in _sound(_files())
        if (name is None or fnmatchcase(entry.name, f"*{name}*"))
        and (op is None or op in entry.ops)
        and target in (None, entry.target)
    )
    return sorted(chosen, key=_ORDERS[sort])


def entry(key: str) -> Entry:
    """The entry whose key starts with `key`."""
    found = _sound(file for file in _files() if file.key.startswith(key))
    if len(found) != 1:
        raise ValueError(f"cache: {len(found) or 'no'} keys start with {key!r} in {path()}")
    return found[0]


def show(key: str, form: str = "source") -> str:
    """The kernel whose key starts with `key`, as "source", "ptx" or "sass".

    A CPU kernel has the compiler's assembly for "ptx", and its machine code for "sass".
    """
    check_choice("cache", "form", form, ("source", "ptx", "sass"))
    found = entry(key)
    if form == "sass":
        return disassemble(_core._cache_binary(found.key), found.target)
    return _core._cache_assembly(found.key) if form == "ptx" else found.source


def stats() -> Stats:
    """The cache's totals."""
    files = _files()
    sound = _sound(files)
    return Stats(
        path(),
        len(sound),
        sum(file.bytes for file in files),
        _core._cache_capacity(),
        sum(entry.compile_seconds for entry in sound),
        dict(Counter(entry.target for entry in sound).most_common()),
        _core._cache_trouble() or None,
    )


def verify() -> list[Problem]:
    """Checks every file of varjit's against its checksum, and changes nothing."""
    return [Problem(file.name, kind) for file in _checked_files() if (kind := file.problem())]


def prune(*, size: int | None = None, days: float | None = None) -> int:
    """Deletes what `verify` finds, and then the least recently used until the rest fit.

    `size` is in bytes, and defaults to the cache's limit. With `days`, entries that have not been
    used for so long go too. Returns how many entries were deleted.
    """
    for name, value in (("size", size), ("days", days)):
        if value is not None and not value >= 0:
            raise ValueError(f"cache: {name} must be 0 or more; got {brief(value)}")
    room = _core._cache_capacity() if size is None else size
    now, unwanted = time.time(), []
    for file in _checked_files():
        if file.problem() or (days is not None and now - file.used > days * 86400):
            unwanted.append(file)
            continue
        room -= file.bytes
        if room < 0:
            unwanted.append(file)
    return _remove(unwanted)


def clear() -> int:
    """Deletes every entry, and no file that is not varjit's. Returns how many there were."""
    return _remove(_files())
