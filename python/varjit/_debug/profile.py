"""The device time of each kernel, as a table or a Chrome trace."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

from varjit import _core
from varjit._debug.explain import Plan
from varjit._debug.graph import Line, lines_text
from varjit._debug.kernels import Kernel
from varjit._debug.page import Reportable, page, tag
from varjit._settings import recording_lines
from varjit._text import counted, few, table, time_text

_MOST_ROWS = 30
_MOST_GRAPHS = 20

_copy_rate = cache(_core._copy_rate)


@dataclass(frozen=True)
class Evaluation:
    """A graph that one line of the program had evaluated, perhaps many times."""

    plan: Plan = field(repr=False)
    device: _core.Device
    line: Line | None  # that needed the values
    calls: int
    host_seconds: float  # to plan, compile and launch it; on the CPU, to run it too
    launches: tuple[tuple[int, float], ...] = field(repr=False)  # calls and seconds, by kernel

    @property
    def seconds(self) -> float:
        return sum(seconds for _, seconds in self.launches)


@dataclass(frozen=True)
class KernelTime:
    """All the launches of one compiled kernel, or of one size of matrix product."""

    name: str
    device: _core.Device
    key: str | None  # in the cache, which holds no library's kernels
    ops: tuple[str, ...]
    lines: tuple[Line, ...]
    calls: int
    seconds: float
    bytes: int
    bytes_per_second: float | None  # None for a kernel that only prepares for the next
    source: str = field(repr=False)
    flops: int = 0  # of matrix products

    @property
    def copy_share(self) -> float | None:
        """Its rate over that of a large copy on the device, which is measured at first use."""
        return self.bytes_per_second and self.bytes_per_second / _copy_rate(self.device)


@dataclass
class _Total:
    kernel: Kernel
    target: str
    lines: set[Line] = field(default_factory=set)
    calls: int = 0
    bytes: int = 0
    flops: int = 0
    seconds: float = 0
    step_seconds: float = 0  # with the launches that prepare for it

    def finish(self, device: _core.Device) -> KernelTime:
        kernel = self.kernel
        return KernelTime(
            kernel.name,
            device,
            None if kernel.template == "blas" else _core._cache_key(self.target, kernel.source),
            kernel.ops,
            tuple(sorted(self.lines)),
            self.calls,
            self.seconds,
            self.bytes,
            self.bytes / self.step_seconds if self.bytes and self.step_seconds else None,
            kernel.source,
            self.flops,
        )


class Profile(Reportable):
    """What vj.profile() measured. Print it for a table. Entering it again adds to it."""

    def __init__(self, lines: bool = True) -> None:
        self._profile = _core._Profile()
        self._lines = lines
        self._running: ExitStack | None = None

    def __enter__(self) -> Self:
        if self._running:
            raise RuntimeError("profile: it is running already")
        for name in ("evaluations", "kernels"):
            vars(self).pop(name, None)
        self._profile.start()
        self._running = ExitStack()
        self._running.callback(self._profile.stop)
        if self._lines:
            self._running.enter_context(recording_lines())
        return self

    def __exit__(self, *_: object) -> None:
        running, self._running = self._running, None
        if running:
            running.close()

    @cached_property
    def evaluations(self) -> list[Evaluation]:
        """In the order in which they first ran."""
        if self._running:
            raise RuntimeError("profile: its results are known once its `with` block has ended")
        found = []
        for explanation, device, line, (calls, seconds), launches in self._profile.summaries():
            plan = Plan(explanation)
            launches += [(0, 0.0)] * (len(plan.kernels) - len(launches))
            found.append(
                Evaluation(plan, device, line and Line(*line), calls, seconds, tuple(launches))
            )
        return found

    @cached_property
    def kernels(self) -> list[KernelTime]:
        """Those that took the most time first."""
        totals: dict[tuple[_core.Device, str], _Total] = {}
        for evaluation in self.evaluations:
            plan = evaluation.plan
            for step in plan._steps:
                step_seconds = 0.0
                for number in step.kernels:
                    kernel, (calls, seconds) = plan.kernels[number], evaluation.launches[number]
                    key = evaluation.device, kernel.source
                    total = totals.setdefault(key, _Total(kernel, plan.target))
                    step_seconds += seconds
                    total.lines.update(kernel.lines)
                    total.calls += calls
                    total.bytes += calls * kernel.bytes
                    total.flops += calls * kernel.flops
                    total.seconds += seconds
                    total.step_seconds += step_seconds if kernel.bytes else 0
        found = [total.finish(device) for (device, _), total in totals.items() if total.calls]
        return sorted(found, key=lambda kernel: -kernel.seconds)

    @property
    def seconds(self) -> float:
        """The device time of all the kernels."""
        return sum(kernel.seconds for kernel in self.kernels)

    def _summary(self) -> str:
        if not self.kernels:
            return "No kernel ran. Vars are lazy, so read or evaluate them inside the profile."
        devices = dict.fromkeys(kernel.device for kernel in self.kernels)
        rates = (f"{device} copies {_copy_rate(device) / 1e9:,.0f} GB/s" for device in devices)
        launches = sum(kernel.calls for kernel in self.kernels)
        return (
            f"{counted(len(self.kernels), 'kernel')} ran {counted(launches, 'time')} "
            f"in {time_text(self.seconds)}; {', '.join(rates)}"
        )

    def _columns(self) -> dict[str, str]:
        """Each title, and the side that its cells keep to."""
        figures = ["calls", "time", "%", "each", "GB/s", "of copy"]
        figures += ["TFLOP/s"] * any(kernel.flops for kernel in self.kernels)
        return {"kernel": "<", **dict.fromkeys(figures, ">"), "key": "<", "lines": "<"}

    def _rows(self) -> Iterator[tuple[str, ...]]:
        def figure(rate: float | None) -> str:
            return f"{rate:,.{0 if rate >= 10 else 2}f}" if rate else ""

        total, has_products = self.seconds or 1, "TFLOP/s" in self._columns()
        for kernel in self.kernels:
            rate = kernel.bytes_per_second
            yield (
                kernel.name,
                f"{kernel.calls:,}",
                time_text(kernel.seconds),
                f"{100 * kernel.seconds / total:.0f}",
                time_text(kernel.seconds / kernel.calls),
                figure(rate and rate / 1e9),
                f"{kernel.copy_share:.0%}" if rate else "",
                *[figure(kernel.seconds and kernel.flops / kernel.seconds / 1e12)] * has_products,
                (kernel.key or "")[:8],
                lines_text(kernel.lines),
            )

    def table(self, rows: int | None = None) -> str:
        """The kernels that took the most time: all of them, or so many rows."""
        shown, columns = list(self._rows())[:rows], self._columns()
        sides = "".join(columns.values())
        text = [self._summary(), *(table(sides, [tuple(columns), *shown]) if shown else ())]
        if rest := self.kernels[len(shown) :]:
            text.append(f"and {len(rest):,} more, in {time_text(sum(k.seconds for k in rest))}")
        return "\n".join(text)

    def _events(self) -> Iterator[dict[str, Any]]:
        evaluations, spans = self.evaluations, self._profile.spans()
        zero = min((start for *_, start, _ in spans), default=0)
        processes = {"host": 0}

        @cache
        def describe(number: int, launch: int) -> tuple[str, str, dict[str, object]]:
            """A span's name, process and details, which are the same at each call."""
            evaluation = evaluations[number]
            if launch < 0:
                name = f"evaluate {evaluation.line or ''}".rstrip()
                return name, "host", {"kernels": len(evaluation.plan.kernels)}
            kernel = evaluation.plan.kernels[launch]
            ops, lines = few(kernel.ops, 16), lines_text(kernel.lines)
            details = {"ops": ops, "bytes": kernel.bytes, "lines": lines}
            return kernel.name, str(evaluation.device), details

        for number, launch, thread, start, seconds in spans:
            name, process, details = describe(number, launch)
            yield {
                "name": name,
                "cat": "evaluation" if launch < 0 else "kernel",
                "ph": "X",
                "ts": round((start - zero) * 1e6, 3),
                "dur": round(seconds * 1e6, 3),
                "pid": processes.setdefault(process, len(processes)),
                "tid": 0 if process.startswith("cuda") else thread,  # a GPU has one stream
                "args": details,
            }
        for name, number in processes.items():
            yield {"name": "process_name", "ph": "M", "pid": number, "args": {"name": name}}

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes each evaluation and launch in Chrome's trace format, as Perfetto reads it."""
        others = {"dropped_events": self._profile.dropped_spans}
        trace = json.dumps({"traceEvents": list(self._events()), "otherData": others})
        Path(path).write_text(trace, encoding="utf-8")

    def html(self) -> str:
        """A self-contained page: the timings, each graph grouped into kernels, and their source."""
        from varjit._debug.report import LEGEND, Graph, Kernels, Timing, timing_table

        kernels, graphs = Kernels(), []
        slowest_first = sorted(self.evaluations, key=lambda each: -each.seconds)
        for number, each in enumerate(slowest_first[:_MOST_GRAPHS]):
            place = f" at {each.line}" if each.line else ""
            note = tag("span.note", f"  {time_text(each.seconds)} on {each.device}")
            graphs.append(tag("h2", f"Evaluated {counted(each.calls, 'time')}{place}", note))
            graphs.append(Graph(each.plan, f"graph{number}-", kernels, each.launches).element())
        if rest := slowest_first[_MOST_GRAPHS:]:
            graphs.append(tag("p.note", f"{counted(len(rest), 'quicker graph')} not drawn."))
        total = self.seconds or 1
        timings = [
            Timing(cells, kernel.seconds / total, kernel.source)
            for kernel, cells in zip(self.kernels, self._rows(), strict=True)
        ]
        times = timing_table(self._columns(), timings, kernels)
        body = [times, LEGEND, *graphs, kernels.sources()] if timings else []
        return page("varjit profile", self._summary(), *body)

    def __repr__(self) -> str:
        return "<a running profile>" if self._running else self.table(_MOST_ROWS)


def profile(*, lines: bool = True) -> Profile:
    """Times every kernel that is launched, by any thread, inside a `with` block.

    With `lines`, ops made in the block record their lines of Python.
    """
    return Profile(lines)
