"""The compiled kernels on disk. They can be deleted at any time."""

from dataclasses import dataclass, field
from pathlib import Path

from varjit import _core

__all__ = ["Entry", "clear", "entries", "path", "show"]


@dataclass(frozen=True)
class Entry:
    key: str
    name: str
    target: str
    bytes: int  # of the binary
    source: str = field(repr=False)


def path() -> Path:
    """The cache's folder, which VARJIT_CACHE_DIR sets."""
    return _core._cache_folder()


def _read(keys: list[str]) -> list[Entry]:
    return [Entry(**fields) for key in keys if (fields := _core._cache_read(key))]


def entries() -> list[Entry]:
    """The sound entries, most recently used first."""
    return _read(_core._cache_keys())


def show(key: str) -> str:
    """The source of the kernel whose key starts with `key`."""
    found = _read([whole for whole in _core._cache_keys() if whole.startswith(key)])
    if len(found) != 1:
        raise ValueError(f"cache: {len(found) or 'no'} keys start with {key!r} in {path()}")
    return found[0].source


def clear() -> int:
    """Deletes every entry, and no other file. Returns how many there were."""
    return _core._cache_clear()
