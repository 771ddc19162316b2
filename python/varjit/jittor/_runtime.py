"""Evaluation and housekeeping."""

from __future__ import annotations

import gc
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

import varjit as vj
from varjit.jittor._handle import Handle, results


def _values(op: str, variables: Sequence[Handle]) -> list[vj.Var]:
    if not isinstance(variables, list | tuple) or not all(isinstance(x, Handle) for x in variables):
        raise TypeError(f"{op}: needs a list of Vars, got {type(variables).__name__}")
    return [x._value for x in variables]


def sync(vh: Sequence[Handle] = (), device_sync: bool = False) -> None:
    """Evaluates a list of Vars together; with `device_sync`, also waits for them."""
    vj.eval(_values("sync", vh))
    if device_sync:
        vj.synchronize()


def sync_all(device_sync: bool = False) -> None:
    """`sync` of every living Var that no op has used."""
    sync(list(results.values()), device_sync)


def fetch_sync(vh: Sequence[Handle]) -> list[np.ndarray[Any, Any]]:
    """Evaluates a list of Vars together, and returns them as NumPy arrays."""
    values = _values("fetch_sync", vh)
    vj.eval(values)
    return [value.numpy() for value in values]


def clean() -> None:
    """Frees the Vars that only reference cycles hold, and the GPU memory kept for reuse."""
    gc.collect()
    vj.release_memory()


def set_seed(seed: int) -> None:
    """Starts the sequence of random Vars anew."""
    vj.random.seed(seed)


def set_global_seed(seed: int) -> None:
    """Seeds varjit, Python's `random` and NumPy's global generator."""
    set_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def is_var(v: object) -> bool:
    """Whether `v` is a Var of this layer."""
    return isinstance(v, Handle)
