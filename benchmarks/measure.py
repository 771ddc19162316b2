"""The method: check each result, then time calls queued back to back."""

import time
from dataclasses import dataclass, field
from typing import Any

import torch

import workloads
from frameworks import Framework
from peers import Reference
from timing import BATCHES, seconds_per_call
from workloads import Indices, Input, Parts, Sparse, Workload

ROTATED_BYTES = 256 << 20  # of inputs, against an L2 cache of 50 MB
MAX_INPUT_SETS = 16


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


def _cells(pattern: str, size: int) -> torch.Tensor:
    """The entries' places in the flattened matrix, in order."""
    rows = torch.arange(size, device="cuda")
    if pattern == "band":
        offsets = torch.arange(-workloads.HALF_BAND, workloads.HALF_BAND + 1, device="cuda")
        columns = rows[:, None] + offsets
        return (rows[:, None] * size + columns)[(columns >= 0) & (columns < size)]
    if pattern == "zipf":
        lengths = workloads.ZIPF_SCALE / torch.rand(size, device="cuda") ** workloads.ZIPF_EXPONENT
        rows = rows.repeat_interleave(lengths.clamp(max=workloads.ZIPF_LIMIT).long())
    else:
        rows = rows.repeat_interleave(int(size * workloads.UNIFORM_SHARE))
    return torch.unique(rows * size + torch.randint_like(rows, size))


def _matrix(described: Sparse) -> torch.Tensor | Parts:
    size = described.rows
    cells = _cells(described.pattern, size)
    data = torch.randn(len(cells), device="cuda")
    if described.format == "dense":
        return data.new_zeros(size, size).put_(cells, data)
    rows, columns = (cells // size).int(), (cells % size).int()
    indptr = torch.searchsorted(rows, torch.arange(size + 1).to(rows)).int()
    index = (columns, indptr) if described.format == "csr" else (rows, columns)
    return Parts(described.format, (size, size), (data, *index))


def make(described: Input) -> torch.Tensor | Parts:
    if isinstance(described, Sparse):
        return _matrix(described)
    if isinstance(described, Indices):
        return torch.randint(described.below, described.shape, device="cuda")
    return torch.randn(described.shape, dtype=getattr(torch, described.dtype), device="cuda")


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
        if not framework.runs(workload):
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
