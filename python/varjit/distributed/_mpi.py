"""The other ranks, as MPI reaches them. Data is exchanged in place, in host memory."""

import os
import sys
import zlib
from collections import deque
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from varjit._errors import DeviceError
from varjit._text import printable

try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:  # the second if it finds no MPI library
    raise DeviceError(
        f"init: under mpirun varjit needs mpi4py, as from `pip install 'varjit[mpi]'`: {error}"
    ) from error

_NOTICE_BYTES = 192
_CHUNK_BYTES = 1 << 30  # MPI's counts are 32-bit


def _notice(description: str) -> bytes:
    text = description.encode()
    if len(text) > _NOTICE_BYTES:
        ending = f" ... (checksum {zlib.crc32(text):08x})".encode()
        return text[: _NOTICE_BYTES - len(ending)] + ending
    return text.ljust(_NOTICE_BYTES)


def _chunks(memory: memoryview) -> list[memoryview]:
    return [memory[at : at + _CHUNK_BYTES] for at in range(0, len(memory), _CHUNK_BYTES)]


class Job:
    def __init__(self) -> None:
        self._peers = MPI.COMM_WORLD.Dup()  # apart from the program's own messages
        self.rank, self.size = self._peers.rank, self._peers.size
        self.local_rank = self._peers.Split_type(MPI.COMM_TYPE_SHARED).rank
        self.process = os.getpid()
        self._unchecked: deque[tuple[MPI.Request, bytes, bytearray]] = deque()
        self._disagreement = ""

    def announce(self, description: str, waits: bool = True) -> None:
        """Compares what each rank does next. Once they have differed, every call raises."""
        if os.getpid() != self.process:
            raise DeviceError("distributed: a forked process is not a rank of its parent's job")
        if not self._disagreement:
            own, heard = _notice(description), bytearray(_NOTICE_BYTES * self.size)
            self._unchecked.append((self._peers.Iallgather(own, heard), own, heard))
        while self._unchecked and not self._disagreement:
            request, own, heard = self._unchecked[0]
            if not (request.Wait() if waits else request.Test()):
                break
            self._unchecked.popleft()
            self._compare(own, heard)
        if self._disagreement:
            raise ValueError(self._disagreement)

    def _compare(self, own: bytes, heard: bytearray) -> None:
        for rank in range(self.size):
            if (other := heard[rank * _NOTICE_BYTES :][:_NOTICE_BYTES]) != own:
                self._disagreement = (
                    f"distributed: rank {self.rank} is at {own.decode().rstrip()}, but rank {rank} "
                    f"is at {other.decode().rstrip()}. Every rank must call the same collectives "
                    "in the same order"
                )
                return

    def sum(self, memory: memoryview, dtype: str) -> None:
        for chunk in _chunks(memory):
            values: Any = np.frombuffer(chunk, dtype)
            self._peers.Allreduce(MPI.IN_PLACE, values)

    def broadcast(self, memory: memoryview, root: int) -> None:
        for chunk in _chunks(memory):
            self._peers.Bcast(chunk, root)

    def gather(self, memory: memoryview) -> None:
        if len(memory) <= _CHUNK_BYTES:
            return self._peers.Allgather(MPI.IN_PLACE, memory)
        part = len(memory) // self.size
        for rank in range(self.size):
            self.broadcast(memory[rank * part :][:part], rank)

    def abort(self, reason: str, status: int = 1) -> NoReturn:
        """Ends every rank."""
        with suppress(OSError, ValueError):  # a closed stream must not keep the job alive
            sys.stdout.flush()
        os.write(2, f"varjit: rank {self.rank} {printable(reason)}; ending the job\n".encode())
        MPI.COMM_WORLD.Abort(status)
