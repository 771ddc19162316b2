"""Nested dicts of arrays in safetensors files. docs/checkpoints.md has the format."""

import json
import math
import os
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from varjit import _core
from varjit._array.host import Host, refuse_masked
from varjit._core import Var
from varjit._io.shards import entry_of, is_index, load_shards, refusal
from varjit._text import brief, printable
from varjit._types import DeviceLike

_VERSION = 1
_KEY = "varjit"  # in the file's metadata, and again at the start of that entry
_MAX_NESTING = 100
_CODES = """BOOL I8 I16 I32 I64 U8 U16 U32 U64 F8_E4M3 F8_E5M2 F16 BF16 F32 F64 C64""".split()
_NAMES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float8_e4m3fn float8_e5m2 float16
    bfloat16 float32 float64 complex64""".split()
_DTYPES = dict(zip(_CODES, _NAMES, strict=True))


def _encode(value: object, place: tuple[object, ...], arrays: dict[str, Any]) -> object:
    """`value` as JSON. Its arrays go into `arrays`, named for their places."""
    name = ".".join(map(str, place))
    if len(place) > _MAX_NESTING:
        raise ValueError(f"save: containers nest more than {_MAX_NESTING} deep, or hold themselves")
    if isinstance(value, Var | np.ndarray | np.number | np.bool_) or (
        isinstance(value, np.generic) and value.dtype.name in _NAMES
    ):
        if value.dtype.name not in (*_NAMES, "complex128"):
            raise TypeError(f"save: cannot store {brief(name)}, an array of {value.dtype}")
        refuse_masked(f"save: {brief(name)}", value)
        while name in arrays or name == "__metadata__":
            name += "~"
        arrays[name] = value
        kind = "var" if isinstance(value, Var) else "numpy"
        kind = "scalar" if isinstance(value, np.generic) else kind
        return [kind, name, value.dtype.name]
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, list | tuple):
        items = [_encode(item, (*place, n), arrays) for n, item in enumerate(value)]
        return ["list" if isinstance(value, list) else "tuple", *items]
    if not isinstance(value, Mapping):
        hint = "; save its state_dict()" if hasattr(value, "state_dict") else ""
        raise TypeError(f"save: cannot store {brief(name)}, a {type(value).__name__}{hint}")
    for key in value:
        if not isinstance(key, str | int):
            raise TypeError(f"save: a dict's keys must be strings or ints, got {brief(key)}")
    return ["dict", *([key, _encode(item, (*place, key), arrays)] for key, item in value.items())]


def _decode(tree: Any, array: Callable[[str, str, str], object]) -> Any:
    """What `_encode` was given, with array(kind, name, dtype) for each array."""
    match tree:
        case ["dict", *items]:
            return {key: _decode(item, array) for key, item in items}
        case ["list" | "tuple" as kind, *items]:
            return (list if kind == "list" else tuple)(_decode(item, array) for item in items)
        case [kind, name, dtype]:
            return array(kind, name, dtype)
    return tree


def _stored(value: Var | Host | np.generic) -> Host:
    host = value.numpy() if isinstance(value, Var) else value
    dense: Host = np.asarray(host, host.dtype.newbyteorder("="), order="C")
    # The format has no complex128, so it gets a last axis of two float64s.
    return dense[..., None].view(np.float64) if dense.dtype == np.complex128 else dense


def _checksum(array: Host) -> int:
    description = f"{array.dtype.name} {list(array.shape)}".encode()
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(description))


def _seal(contents: object) -> int:
    return zlib.crc32(json.dumps(contents).encode())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write(path: Path, arrays: dict[str, Host], entry: str) -> None:
    import tempfile

    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    # The draft is in a folder, since the library makes a temporary file of its own.
    with tempfile.TemporaryDirectory(prefix=".varjit-save-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode
        try:
            save_file(arrays, draft, {_KEY: entry})
        except SafetensorError as error:
            raise OSError(None, str(error)) from None
        draft.chmod(mode & 0o777)
        _sync(draft)
        draft.replace(path)
    _sync(path.parent)


def save(path: str | os.PathLike[str], state: Mapping[Any, Any]) -> None:
    """Writes a dict to a safetensors file. If that fails, an older file stays whole.

    It may hold Vars, NumPy arrays, ints, floats, bools, strings and None, in nested dicts, lists
    and tuples.
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(state, Mapping):
        raise TypeError(
            f"save: needs a path and a dict, got {type(path).__name__} and {type(state).__name__}"
        )
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(printable(f"save: cannot write {path}: it is not a regular file"))
    values: dict[str, Any] = {}
    tree = _encode(state, (), values)
    _core.eval([value for value in values.values() if isinstance(value, Var)])
    arrays = {name: _stored(value) for name, value in values.items()}
    contents = {"tree": tree, "checksums": {name: _checksum(x) for name, x in arrays.items()}}
    entry = json.dumps({_KEY: _VERSION, "contents": contents, "checksum": _seal(contents)})
    try:
        _write(target, arrays, entry)
    except OSError as error:
        raise type(error)(printable(f"save: cannot write {path}: {error.strerror}")) from error


def _contents(metadata: dict[str, str]) -> dict[str, Any] | None:
    """What `save` noted; None for a file of another program's."""
    if _KEY not in metadata and not any(x.startswith(f'{{"{_KEY}":') for x in metadata.values()):
        return None
    try:
        entry = json.loads(metadata[_KEY])
        version = entry[_KEY]
        if version == _VERSION and entry["checksum"] == _seal(entry["contents"]):
            return dict(entry["contents"])
    except (ValueError, LookupError, TypeError):
        version = None
    if isinstance(version, int) and version > _VERSION:
        raise ValueError(
            f"has format version {version}, but this varjit reads up to {_VERSION}; upgrade varjit"
        )
    raise ValueError("is damaged: its metadata does not match its checksum")


def _diagnosis(file: BinaryIO, error: Exception) -> str:
    start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer; fetch the file with `git lfs pull`"
    if start[8:9] != b"{" and len(start) > 8:
        return f"is not a safetensors file, or its header is damaged ({error})"
    return f"is cut short or damaged ({error})"


def _read(file: BinaryIO, device: DeviceLike | None) -> dict[Any, Any]:
    from safetensors import SafetensorError, safe_open

    # The library checks the header, and that the arrays follow it with no gaps. It cannot give fp8
    # to NumPy, so they are read here. It opens the file by its descriptor, as a `save` may
    # replace the file meanwhile.
    try:
        with safe_open(f"/proc/self/fd/{file.fileno()}", "numpy") as header:
            metadata = header.metadata() or {}
            slices = {name: header.get_slice(name) for name in header.offset_keys()}
            layout = {name: (x.get_dtype(), x.get_shape()) for name, x in slices.items()}
    except SafetensorError as error:
        raise ValueError(_diagnosis(file, error)) from None
    contents = _contents(metadata)
    leaves: dict[str, tuple[str, str]] = {}
    if contents:
        _decode(contents["tree"], lambda kind, name, dtype: leaves.setdefault(name, (kind, dtype)))
    if contents and (odd := leaves.keys() ^ layout.keys()):
        raise ValueError(f"is damaged: its header and its metadata differ over {brief(min(odd))}")

    file.seek(8 + int.from_bytes(file.read(8), "little"))
    arrays: dict[str, Any] = {}
    for name, (code, shape) in layout.items():
        if code not in _DTYPES:
            raise ValueError(f"holds {brief(name)} as {code}, a dtype that varjit lacks")
        dtype = _core._dtype_of("load", _DTYPES[code]).dtype
        host = np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
        if contents and _checksum(host) != contents["checksums"][name]:
            raise ValueError(f"is damaged: {brief(name)} does not match its checksum")
        kind, original = leaves.get(name, ("var", None))
        if original == "complex128":
            host = host.view(np.complex128)[..., 0]
        if kind == "var":
            arrays[name] = _core._from_host(host, device)
        else:
            arrays[name] = host[()] if kind == "scalar" else host
    if not contents:
        return dict(sorted(arrays.items()))
    return dict(_decode(contents["tree"], lambda _kind, name, _dtype: arrays[name]))


def _load_file(path: Path, device: DeviceLike) -> dict[Any, Any]:
    with path.open("rb") as file:
        try:
            return _read(file, device)
        except ValueError as error:
            raise refusal(path, str(error)) from None


def load(path: str | os.PathLike[str], device: DeviceLike | None = None) -> dict[Any, Any]:
    """What `save` wrote, with its Vars on `device`. Any other safetensors file gives a flat dict.

    So does a Hugging Face model's folder or model.safetensors.index.json, with the arrays of all
    its shards. Raises ValueError if a file is damaged.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"load: needs a path, got {type(path).__name__}")
    device = _core._full("load", (), False, None, device).device
    source = entry_of(Path(path))
    if is_index(source):
        return load_shards(source, lambda shard: _load_file(shard, device))
    return _load_file(source, device)
