"""`save` and `load`, on varjit's checkpoints."""

import os
from collections.abc import Mapping
from typing import Any

import varjit as vj
from varjit._tree import map_leaves
from varjit.jittor._flags import current_device
from varjit.jittor._handle import Handle, wrap


def _unwrapped(leaf: object) -> Any:
    if isinstance(leaf, Mapping):
        return map_leaves(_unwrapped, dict(leaf))
    return leaf._value if isinstance(leaf, Handle) else leaf


def save(params_dict: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Writes a dict of Vars, arrays and plain values as safetensors, whatever the file's name."""
    vj.save(path, _unwrapped(params_dict))


def load(path: str | os.PathLike[str]) -> Any:
    """Reads what `save` wrote, or any safetensors file."""
    state = vj.load(path, device=current_device())
    return map_leaves(lambda x: wrap(x) if isinstance(x, vj.Var) else x, state)
