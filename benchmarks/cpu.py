"""Times the CPU back end beside NumPy and SciPy, on the workloads at 1/16 of their size."""

import argparse
import functools
import os
import re
import statistics
import time
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import scipy

import varjit as vj
import workloads
from frameworks import Varjit
from numpy_peer import NumPy, Reference
from workloads import WORKLOADS, Array, Dense, Indices, Input, Parts, Sparse, Workload

SECONDS = 0.1  # of calls for each figure
MIN_CALLS, SLOW_CALL_SECONDS = 3, 0.2  # a slow call is timed only once


class VarjitOnCpu(Varjit):
    def adopt(self, x: Array | Parts) -> Any:
        return super().adopt(x) if isinstance(x, Parts) else vj.asarray(x, device="cpu")


def _pattern(described: Sparse, rng: np.random.Generator) -> tuple[Array, Array]:
    """The rows' lengths, and their columns."""
    size = described.rows
    if described.pattern == "band":
        offsets = np.arange(-workloads.HALF_BAND, workloads.HALF_BAND + 1)
        columns = np.arange(size)[:, None] + offsets
        inside = (columns >= 0) & (columns < size)
        return inside.sum(1), columns[inside]
    lengths = workloads.ZIPF_SCALE / rng.random(size) ** workloads.ZIPF_EXPONENT
    rows = np.repeat(np.arange(size), np.minimum(lengths, workloads.ZIPF_LIMIT).astype(int))
    cells = np.sort(rows * size + rng.integers(size, size=len(rows)))
    cells = cells[np.diff(cells, prepend=-1) > 0]
    return np.bincount(cells // size, minlength=size), cells % size


@functools.lru_cache(maxsize=4)
def make(described: Input, seed: int) -> Array | Parts:
    rng = np.random.default_rng(seed)
    if isinstance(described, Indices):
        return rng.integers(described.below, size=described.shape)
    if isinstance(described, Dense):
        return rng.standard_normal(described.shape, np.float32).astype(described.dtype)
    lengths, columns = _pattern(described, rng)
    indptr = np.cumulative_sum(lengths, dtype=np.int32, include_initial=True)
    data = rng.standard_normal(len(columns), np.float32)
    return Parts("csr", (described.rows,) * 2, (data, columns.astype(np.int32), indptr))


def _arrays(result: Any) -> list[Array]:
    return [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]


def _norm(x: Array) -> float:
    flat = np.ravel(x)
    return float(np.einsum("i,i", flat, flat)) ** 0.5  # BLAS would leave its threads spinning


def check(what: str, result: Any, expected: list[Array], rounding: float) -> None:
    for actual, exact in zip(_arrays(result), expected, strict=True):
        if exact.dtype.kind == "i":
            error, tolerance = np.mean(actual != exact), workloads.TIED_SHARE
        else:
            error = _norm(actual.astype(np.float64) - exact) / _norm(exact)
            tolerance = max(workloads.TOLERANCES[actual.itemsize], rounding)
        if actual.shape != exact.shape or not error < tolerance:
            raise ArithmeticError(f"{what}: a result of shape {actual.shape} is off by {error:.2g}")


def median_seconds(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS or (len(times) < MIN_CALLS and times[0] < SLOW_CALL_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(workload: Workload) -> tuple[float, float, float]:
    """Seconds for varjit's first call, for its later ones, and for NumPy's."""
    inputs = [make(described, seed) for seed, described in enumerate(workload.inputs)]
    rounding = float(ml_dtypes.finfo(inputs[-1].dtype).eps)
    ours, peer, reference = VarjitOnCpu(), NumPy(), Reference()
    expected = _arrays(reference.function_for(workload)(*map(reference.adopt, inputs)))
    our_call = functools.partial(ours.prepare(workload.f), *map(ours.adopt, inputs))
    peer_call = functools.partial(peer.function_for(workload), *map(peer.adopt, inputs))

    start = time.perf_counter()
    result = our_call()
    first_call = time.perf_counter() - start
    check(f"{workload.name}, varjit", result, expected, rounding)
    check(f"{workload.name}, NumPy", peer_call(), expected, rounding)
    del result, expected
    return first_call, median_seconds(our_call), median_seconds(peer_call)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", type=re.compile, default="", help="a pattern for the workloads' names"
    )
    only = parser.parse_args().only
    chosen = [each.for_cpu() for each in WORKLOADS if only.search(each.name) and NumPy().runs(each)]
    if not chosen:
        raise SystemExit(f"no workload's name matches {only.pattern!r}")
    print(
        f"{len(os.sched_getaffinity(0))} cores, NumPy {np.__version__}, SciPy {scipy.__version__}"
    )
    print("\n| workload | shape | varjit, ms | NumPy, ms | lead |\n|---|---|--:|--:|--:|")
    leads, first_calls = [], []
    for workload in chosen:
        first_call, ours, peer = measure(workload)
        leads.append(peer / ours)
        first_calls.append(first_call)
        shape = "×".join(map(str, workload.shape))
        figures = f"{1e3 * ours:.2f} | {1e3 * peer:.2f} | {leads[-1]:.1f}"
        print(f"| {workload.name} | {shape} | {figures} |", flush=True)
    print(f"\nLead: geometric mean {statistics.geometric_mean(leads):.2f}, least {min(leads):.2f}")
    print(f"First call, with {vj.stats()['compiles']} kernels compiled in all: ", end="")
    print(f"median {statistics.median(first_calls):.2f} s, longest {max(first_calls):.2f} s")


if __name__ == "__main__":
    main()
