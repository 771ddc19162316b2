"""cuSPARSE at its best. The first product of a matrix tries every algorithm, and keeps the fastest.

That includes converting the matrix to the other of CSR and COO, and storing its transpose. All
descriptors, buffers and preprocessing are made once, outside the timed calls.
"""

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from typing import Any

import torch
from cuda import pathfinder

from workloads import Parts

# From cusparse.h.
FLOAT32, INT32, ZERO_BASED, ROW_MAJOR, PLAIN, NOT_SUPPORTED = 0, 2, 0, 2, 0, 10
ALGORITHMS = {
    ("SpMV", "csr"): (2, 3),
    ("SpMV", "coo"): (1, 4),
    ("SpMM", "csr"): (4, 6, 12),
    ("SpMM", "coo"): (1, 2, 3, 5),
}
ONE, ZERO = c_float(1), c_float(0)


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cusparse").abs_path)


def _call(name: str, *arguments: Any) -> None:
    words = (c_void_p(x.data_ptr()) if isinstance(x, torch.Tensor) else x for x in arguments)
    if status := getattr(_library(), f"cusparse{name}")(*words):
        error = NotImplementedError if status == NOT_SUPPORTED else RuntimeError
        raise error(f"cusparse{name} returned {status}")


def _create(name: str, *arguments: Any) -> c_void_p:
    made = c_void_p()
    _call(f"Create{name}", byref(made), *arguments)
    return made


@functools.cache
def _handle() -> c_void_p:
    return _create("")


def _describe(x: torch.Tensor | Parts) -> c_void_p:
    sizes = list(map(c_int64, x.shape))
    if isinstance(x, Parts):
        data, first, second = x.arrays
        common = c_int64(len(data)), *((second, first) if x.format == "csr" else (first, second))
        types = [INT32] * (2 if x.format == "csr" else 1)
        return _create(x.format.title(), *sizes, *common, data, *types, ZERO_BASED, FLOAT32)
    if x.ndim == 1:
        return _create("DnVec", *sizes, x, FLOAT32)
    return _create("DnMat", *sizes, sizes[1], x, FLOAT32, ROW_MAJOR)


def _product(a: Parts, b: torch.Tensor, out: torch.Tensor, algorithm: int) -> Callable[[], None]:
    name, operations = ("SpMV", [PLAIN]) if b.ndim == 1 else ("SpMM", [PLAIN, PLAIN])
    operands = byref(ONE), _describe(a), _describe(b), byref(ZERO), _describe(out)
    arguments = _handle(), *operations, *operands, FLOAT32, algorithm
    _call(f"{name}_bufferSize", *arguments, byref(size := c_size_t()))
    buffer = torch.empty(size.value + 1, dtype=torch.uint8, device="cuda")
    if a.format == "csr":
        _call(f"{name}_preprocess", *arguments, buffer)
    return functools.partial(_call, name, *arguments, buffer)


def _milliseconds(call: Callable[[], None]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    for _ in range(3):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


class Matrix:
    """It serves one dense operand."""

    def __init__(self, parts: Parts) -> None:
        data, first, second = parts.arrays
        if parts.format == "csr":
            first, second = torch.repeat_interleave(second.diff()).int(), first
        indptr = torch.searchsorted(first, torch.arange(parts.shape[0] + 1).to(first)).int()
        self.coo = Parts("coo", parts.shape, (data, first, second))
        self.csr = Parts("csr", parts.shape, (data, second, indptr))
        self.best: Callable[[], None] | None = None

    @functools.cached_property
    def T(self) -> "Matrix":
        data, row, col = self.coo.arrays
        order = col.argsort(stable=True)
        return Matrix(Parts("coo", self.coo.shape[::-1], (data[order], col[order], row[order])))

    def __matmul__(self, b: torch.Tensor) -> torch.Tensor:
        if self.best is None:
            self.out = b.new_empty(self.csr.shape[0], *b.shape[1:])
            candidates = []
            for a in (self.csr, self.coo):
                for algorithm in ALGORITHMS["SpMV" if b.ndim == 1 else "SpMM", a.format]:
                    try:
                        call = _product(a, b, self.out, algorithm)
                        candidates.append((_milliseconds(call), call))
                    except NotImplementedError:
                        continue
            self.best = min(candidates, key=lambda candidate: candidate[0])[1]
        self.best()
        return self.out
