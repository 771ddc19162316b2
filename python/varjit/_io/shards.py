"""Hugging Face's folders of safetensors files, and the index that names each array's file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from varjit._text import brief, few, printable

_INDEX_ENDING = ".safetensors.index.json"


def is_index(path: Path) -> bool:
    return path.name.endswith(".json") and ".safetensors.index." in path.name


def entry_of(path: Path) -> Path:
    """The file to read first: `path` itself, or the one that stands for a folder."""
    if not path.is_dir():
        return path
    for name in (f"model{_INDEX_ENDING}", "model.safetensors"):
        if (path / name).exists():
            return path / name
    found = sorted(path.glob(f"*{_INDEX_ENDING}")) or sorted(path.glob("*.safetensors"))
    # A lone shard is part of a download.
    if len(found) == 1 and not found[0].match("*-[0-9]*-of-[0-9]*.safetensors"):
        return found[0]
    others = f"; it has {few([file.name for file in found], 3, ', ')}" if found else ""
    raise FileNotFoundError(
        printable(f"load: {path} has no model.safetensors or model{_INDEX_ENDING}{others}")
    )


def refusal(path: Path, complaint: str) -> ValueError:
    return ValueError(printable(f"load: {path} {complaint}"))


def _weight_map(index: Path) -> dict[str, str]:
    try:
        contents = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        raise refusal(index, f"is not JSON: {error}") from None
    homes = contents.get("weight_map") if isinstance(contents, dict) else None
    if not isinstance(homes, dict) or not homes:
        raise refusal(index, "has no weight_map")
    for shard in homes.values():
        # Only the name is checked, since the hub's cache links each file to outside the folder.
        if not isinstance(shard, str) or Path(shard).is_absolute() or ".." in Path(shard).parts:
            raise refusal(index, f"names {brief(shard)}, which is no file inside its folder")
    return homes


def load_shards(index: Path, load: Callable[[Path], dict[Any, Any]]) -> dict[Any, Any]:
    """The arrays of all the files that `index` names. Where two have a name, the index decides."""
    homes = _weight_map(index)
    shards = sorted(set(homes.values()))
    for shard in shards:  # before gigabytes of the others are read
        if not (index.parent / shard).is_file():
            raise FileNotFoundError(
                printable(f"load: {index} names {brief(shard)}, which is not there")
            )
    arrays: dict[Any, Any] = {}
    for shard in shards:
        for name, array in load(index.parent / shard).items():
            if homes.get(name, shard) != shard:
                continue
            if name in arrays:
                raise refusal(index, f"does not say which of its files has {brief(name)}")
            arrays[name] = array
    for name in sorted(homes.keys() - arrays.keys())[:1]:
        raise refusal(index, f"puts {brief(name)} in {brief(homes[name])}, which lacks it")
    return dict(sorted(arrays.items(), key=lambda item: str(item[0])))
