"""The method: check each result, then time calls queued back to back."""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

import workloads
from frameworks import Framework
from peers import Reference
from workloads import Csr, Indices, Input, Sparse, Workload

ROTATED_BYTES = 256 << 20  # of inputs, against an L2 cache of 50 MB
MAX_INPUT_SETS = 16
BATCHES, BATCH_SECONDS = 7, 0.02


@dataclass
class Row:
    name: str
    floor_us: float
    over_floor: float | None
    lead: float | None
    over_torch: float | None = None
    us: dict[str, float] = field(default_factory=dict)  # these three by framework
    first_call_s: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def _csr(lengths: torch.Tensor, columns: torch.Tensor) -> Csr:
    indptr = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    return Csr(torch.randn(len(columns), device="cuda"), columns.int(), indptr.int())


def _band(size: int) -> Csr:
    offsets = torch.arange(-workloads.HALF_BAND, workloads.HALF_BAND + 1, device="cuda")
    columns = torch.arange(size, device="cuda")[:, None] + offsets
    inside = (columns >= 0) & (columns < size)
    return _csr(inside.sum(1), columns[inside])


def _zipf(size: int) -> Csr:
    lengths = workloads.ZIPF_SCALE / torch.rand(size, device="cuda") ** workloads.ZIPF_EXPONENT
    rows = torch.repeat_interleave(lengths.clamp(max=workloads.ZIPF_LIMIT).long())
    cells = torch.unique(rows * size + torch.randint_like(rows, size))
    return _csr(torch.bincount(cells // size, minlength=size), cells % size)


def make(described: Input) -> torch.Tensor | Csr:
    if isinstance(described, Sparse):
        return {"band": _band, "zipf": _zipf}[described.pattern](described.rows)
    if isinstance(described, Indices):
        return torch.randint(described.below, described.shape, device="cuda")
    return torch.randn(described.shape, dtype=getattr(torch, described.dtype), device="cuda")


def seconds_per_call(
    call: Callable[..., Any], sets: list[Any], wait: Callable[[Any], None], batches: int = BATCHES
) -> float:
    inputs = itertools.cycle(sets)

    def batch(count: int) -> float:
        start = time.perf_counter()
        for args in itertools.islice(inputs, count - 1):
            call(*args)
        wait(call(*next(inputs)))
        return (time.perf_counter() - start) / count

    batch(len(sets) + 2)
    count = max(int(BATCH_SECONDS / batch(4)), 4)
    return statistics.median(batch(count) for _ in range(batches))


def copy_rate() -> float:
    """Bytes read and written per second by a copy of 1 GiB."""
    source, copy = torch.randn(2, 1 << 28, device="cuda")
    seconds = seconds_per_call(copy.copy_, [[source]], lambda _: torch.cuda.synchronize())
    return 2 * source.nbytes / seconds


def _tensors(result: Any) -> list[torch.Tensor]:
    parts = result if isinstance(result, tuple) else [result]
    return [x if isinstance(x, torch.Tensor) else torch.from_dlpack(x) for x in parts]


def _check(result: Any, expected: list[torch.Tensor], rounding: float) -> int:
    """Returns the result's bytes."""
    outputs = _tensors(result)
    for actual, exact in zip(outputs, expected, strict=True):
        if exact.is_floating_point():
            error = float((actual.double() - exact).norm() / exact.norm())
            tolerance = max(workloads.TOLERANCES[actual.element_size()], rounding)
        else:
            error, tolerance = float((actual != exact).double().mean()), workloads.TIED_SHARE
        if actual.shape != exact.shape or not error < tolerance:
            raise ArithmeticError(f"a result of shape {tuple(actual.shape)} is off by {error:.2g}")
    return sum(output.nbytes for output in outputs)


def measure(
    workload: Workload, frameworks: list[Framework], rate: float, batches: int = BATCHES
) -> Row:
    """The first framework must pass. A peer that fails is recorded and left out."""
    torch.manual_seed(0)
    sets = [[make(x) for x in workload.inputs]]
    input_bytes = sum(x.nbytes for x in sets[0])
    while len(sets) < MAX_INPUT_SETS and len(sets) * input_bytes < ROTATED_BYTES:
        sets.append([make(x) for x in workload.inputs])
    reference = Reference()
    expected = _tensors(workload.f(reference, *map(reference.adopt, sets[0])))
    torch.cuda.synchronize()

    row = Row(workload.name, 0, workload.over_floor, workload.lead, workload.over_torch)
    for framework in frameworks:
        if not (framework.sparse if workload.is_sparse else framework.dense):
            continue
        try:
            adopted = [[framework.adopt(x) for x in inputs] for inputs in sets]
            call = framework.prepare(workload.f)
            start = time.perf_counter()
            framework.wait(result := call(*adopted[0]))
            first_call = time.perf_counter() - start
            output_bytes = _check(result, expected, torch.finfo(sets[0][-1].dtype).eps)
            del result
            row.us[framework.name] = 1e6 * seconds_per_call(call, adopted, framework.wait, batches)
            row.first_call_s[framework.name] = first_call
            row.floor_us = row.floor_us or 1e6 * (input_bytes + output_bytes) / rate
        except Exception as error:
            if framework is frameworks[0]:
                raise
            row.failures[framework.name] = f"{type(error).__name__}: {error}"[:300]
    return row
