"""The method: check each result, then time calls queued back to back."""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from frameworks import Framework, Reference
from workloads import Workload

ROTATED_BYTES = 256 << 20  # of inputs, against an L2 cache of 50 MB
MAX_INPUT_SETS = 16
BATCHES, BATCH_SECONDS = 7, 0.02

# On the norm of the error over that of the reference, by the result's bytes per element. The
# reference never rounds, so a wide result may also be off by one rounding to the inputs' dtype.
TOLERANCES = {4: 1e-4, 2: 1e-2, 1: 5e-2}


@dataclass
class Row:
    name: str
    floor_us: float
    over_floor: float | None
    lead: float | None
    us: dict[str, float] = field(default_factory=dict)  # these three by framework
    first_call_s: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def seconds_per_call(
    call: Callable[..., Any], sets: list[Any], wait: Callable[[Any], None]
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
    return statistics.median(batch(count) for _ in range(BATCHES))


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
        error = float((actual.double() - exact).norm() / exact.norm())
        tolerance = max(TOLERANCES[actual.element_size()], rounding)
        if actual.shape != exact.shape or not error < tolerance:
            raise ArithmeticError(f"a result of shape {tuple(actual.shape)} is off by {error:.2g}")
    return sum(output.nbytes for output in outputs)


def measure(workload: Workload, frameworks: list[Framework], rate: float) -> Row:
    """The first framework must pass. A peer that fails is recorded and left out."""
    torch.manual_seed(0)
    sets = [[make() for make in workload.inputs]]
    input_bytes = sum(x.nbytes for x in sets[0])
    while len(sets) < MAX_INPUT_SETS and len(sets) * input_bytes < ROTATED_BYTES:
        sets.append([make() for make in workload.inputs])
    reference = Reference()
    expected = _tensors(workload.f(reference, *map(reference.adopt, sets[0])))
    torch.cuda.synchronize()

    row = Row(workload.name, 0, workload.over_floor, workload.lead)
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
            row.us[framework.name] = 1e6 * seconds_per_call(call, adopted, framework.wait)
            row.first_call_s[framework.name] = first_call
            row.floor_us = row.floor_us or 1e6 * (input_bytes + output_bytes) / rate
        except Exception as error:
            if framework is frameworks[0]:
                raise
            row.failures[framework.name] = f"{type(error).__name__}: {error}"[:300]
    return row
