"""A plan's kernels as plain data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from varjit import _core
from varjit._debug.graph import Line, Op, ops_of
from varjit._text import counted


@dataclass(frozen=True)
class Boundary:
    """Why a kernel is not part of an earlier one, which writes or also reads one of its inputs."""

    kernel: int  # the earlier one's place in Plan.kernels
    array: Op
    reason: str  # one word, such as "axes"
    text: str

    def __str__(self) -> str:
        return f"apart from {self.kernel}: {self.text}"


@dataclass(frozen=True)
class Kept:
    """Why an array is stored whole, though it is far larger than those that it comes from."""

    array: Op
    op: Op  # that needs all of it

    def __str__(self) -> str:
        op = self.op
        name = f"the gradient of {op.gradient_of}" if op.gradient_of else op.name
        name += f" at {op.line}" if op.line else ""
        is_result = op.is_output and op.kept_for == op.number
        why = f"{name} is a result" if is_result else f"{name} needs all of it"
        return f"stores {self.array.array} whole: {why}"


@dataclass(frozen=True)
class Kernel:
    """One launch, or one in each round of a loop."""

    name: str
    template: str  # names its file in codegen_templates, or is "blas"
    ops: tuple[str, ...]
    bytes: int  # read and written, counting each array once
    blocks: int
    threads: int
    source: str = field(repr=False)
    ir: str = field(repr=False)
    schedule: dict[str, Any] = field(repr=False, hash=False)
    bytes_read: int = 0
    bytes_written: int = 0
    lines: tuple[Line, ...] = ()
    boundaries: tuple[Boundary, ...] = ()
    kept: tuple[Kept, ...] = ()
    rounds: int | None = None  # of a kernel in a loop; its bytes and flops are those of one
    is_conditional: bool = False  # its loop has a condition, and `rounds` are the most, if known

    @property
    def loop(self) -> str:
        """How it is repeated, in words. Empty if it is not."""
        is_whole = self.template in ("thread_loop", "block_loop")
        steps = self.schedule.get("steps") if is_whole else self.rounds
        if self.is_conditional or self.schedule.get("conditional"):
            count = "with a condition"
            count += f", of up to {counted(steps, 'round')}" if steps and steps > 1 else ""
        elif steps:
            count = f"of {counted(steps, 'round')}"
        else:
            return ""
        outer = f", {self.rounds:,} times" if is_whole and self.rounds else ""
        return f"{'runs' if is_whole else 'in'} a loop {count}{outer}"

    @property
    def flops(self) -> int:
        """Those of its matrix products, if it has any: two for each term."""
        sizes: list[int] = [self.schedule.get(name, 0) for name in ("batch", "m", "n", "k")]
        sizes.append(self.schedule.get("products", 1))
        return 2 * math.prod(sizes)


@dataclass(frozen=True)
class Step:
    """The launches that compute one group of ops. The last stands for them all."""

    kernels: range
    ops: list[int]
    stored: set[int]


class PlannedGraph:
    """The ops of a graph, and the kernels that compute them."""

    def __init__(self, explanation: _core._Explanation) -> None:
        self.target = explanation.target
        self.ops = ops_of(explanation)
        self.kernels: list[Kernel] = []
        self._steps: list[Step] = []
        owners: dict[int, int] = {}
        for step in explanation.steps():
            first = len(self.kernels)
            self.kernels += self._launches(step, owners)
            owners |= dict.fromkeys(step["members"], len(self.kernels) - 1)
            # A lone node is stored itself, or else is a call that its results stand for.
            ops = sorted({*step["stored"], *(step["nodes"] if len(step["nodes"]) > 1 else ())})
            self._steps.append(Step(range(first, len(self.kernels)), ops, set(step["stored"])))

    def _launches(self, step: dict[str, Any], owners: dict[int, int]) -> Iterator[Kernel]:
        *helpers, last = step["launches"]
        working = [op for n in step["nodes"] if not (op := self.ops[n]).is_free]
        lines = {op.line for op in working or (self.ops[n] for n in step["stored"]) if op.line}
        shared: dict[str, Any] = {"ops": tuple(step["ops"]), "lines": tuple(sorted(lines))}
        shared |= {name: step[name] for name in ("rounds", "is_conditional")}
        stored = (self.ops[n] for n in step["stored"])
        kept = [Kept(op, self.ops[op.kept_for]) for op in stored if op.kept_for is not None]
        boundaries = {
            owners[earlier]: Boundary(owners[earlier], self.ops[array], reason, text)
            for array, earlier, reason, text in reversed(step["boundaries"])
            if earlier in owners
        }
        for launch in helpers:
            yield Kernel(**launch, **shared, bytes=0)
        yield Kernel(
            **last,
            **shared,
            bytes=step["bytes_read"] + step["bytes_written"],
            bytes_read=step["bytes_read"],
            bytes_written=step["bytes_written"],
            boundaries=tuple(boundaries[kernel] for kernel in sorted(boundaries)),
            kept=tuple(kept),
        )
