"""This process's place in its job."""

import os
from typing import TYPE_CHECKING

from varjit import _core
from varjit._errors import JitError

if TYPE_CHECKING:
    from varjit.distributed._mpi import Job

_LAUNCHER_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK")

current: "Job | None" = None  # unless this process is alone; the core calls it
_initialized = False


def init() -> None:
    """Joins the job that `mpirun` started. Any other process is a job of its own, with one rank.

    Where there are several GPUs, the default device and "cuda" become that of `local_rank()`. Two
    ranks on one GPU are a DeviceError.
    """
    global current, _initialized
    if _initialized:
        return
    if current is None and any(name in os.environ for name in _LAUNCHER_VARIABLES):
        from varjit.distributed import _exits, _mpi

        job = _mpi.Job()
        if job.size > 1:
            current = job
            _exits.watch(job)
    if local_rank() > 0 and _core.flags.device.type == "cuda" and _core.flags.device.index == 0:
        _core.flags.device = f"cuda:{local_rank() % max(_core._count_gpus(), 1)}"
    _core._join_world(rank(), world_size())
    _initialized = True


def is_initialized() -> bool:
    """Whether `init` has been called."""
    return _initialized


def rank() -> int:
    """This process's number, from 0."""
    return current.rank if current else 0


def world_size() -> int:
    """The number of ranks; 1 before `init`."""
    return current.size if current else 1


def local_rank() -> int:
    """This process's number among those on its machine."""
    return current.local_rank if current else 0


def barrier() -> None:
    """Runs the pending collectives, then waits for this rank's kernels and for every other rank."""
    if not _initialized:
        raise ValueError("barrier: call vj.distributed.init() first")
    if _core._is_recording():
        raise JitError("jit: a barrier would not be replayed, so call it outside the function")
    _core._run_exchanges()
    _core.synchronize()
    if current:
        current.announce("barrier")
