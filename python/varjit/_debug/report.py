"""The parts of an HTML report: timings, graphs and sources, linked to each other."""

import linecache
from collections.abc import Container, Sequence
from typing import NamedTuple

from varjit._debug.drawing import ROW_HEIGHT, Dot, draw
from varjit._debug.graph import Line, Op
from varjit._debug.kernels import Kernel, PlannedGraph, Step
from varjit._debug.page import Markup, tag
from varjit._text import counted, size_text, time_text

MOST_ROWS = 3000  # of one graph; a kernel that starts within them is shown whole

_INPUTS = -1  # the group of the arrays that were in memory before

LEGEND = tag(
    "p.note",
    "Each box is a kernel. ",
    tag("b.memory", "Orange"),
    " values pass through memory, and ",
    tag("b.fused", "blue"),
    " ones stay on chip.",
)


class Timing(NamedTuple):
    """A row of a profile's table."""

    cells: Sequence[str]  # the first is the kernel's name
    share: float  # of the profile's time
    source: str


class Kernels:
    """The distinct kernels of a page. Each has a source, and may have a timing and a box."""

    def __init__(self) -> None:
        self._names: dict[str, tuple[int, str]] = {}  # by source
        self.boxes: dict[int, str] = {}  # the id of each one's first

    def number(self, name: str, source: str) -> int:
        return self._names.setdefault(source, (len(self._names), name))[0]

    def back_link(self, number: int, text: str) -> str:
        return tag("a", text, href=f"#{self.boxes[number]}") if number in self.boxes else text

    def sources(self) -> Markup:
        listings = (
            tag("section", tag("h3", self.back_link(n, name)), tag("pre", source), id=f"source{n}")
            for source, (n, name) in self._names.items()
        )
        return tag("div.sources", tag("h2", "Sources"), *listings)


class Graph:
    """One plan's ops as rows of equal height, in a box for each kernel."""

    def __init__(
        self,
        plan: PlannedGraph,
        prefix: str,
        kernels: Kernels,
        times: Sequence[tuple[int, float]] = (),
    ) -> None:
        self._plan, self._prefix, self._kernels, self._times = plan, prefix, kernels, times
        self._rows = 0
        self._line: Line | None = None  # that of the row above, which is not repeated
        self._dots: list[Dot] = []
        self._shown: dict[int, int] = {}  # by op, its latest dot

    def element(self) -> Markup:
        boxes, left_out = [], len(self._plan.kernels)
        for step in self._plan._steps:
            if self._rows >= MOST_ROWS:
                break
            boxes += self._boxes(step)
            left_out -= len(step.kernels)
        drawing, width = draw(self._dots, self._rows)
        style = f"--gutter: {width}px; --row: {ROW_HEIGHT}px"
        rest = [tag("p.note", f"{counted(left_out, 'more kernel')} not drawn.")] * bool(left_out)
        return tag("div", tag("div.graph", *boxes, drawing, style=style), *rest)

    def _boxes(self, step: Step) -> list[Markup]:
        ops, last = self._plan.ops, step.kernels[-1]
        sources: dict[int, tuple[int, ...]] = {}  # by op with a row in this box
        for op in (ops[n] for n in step.ops if ops[n].name != "input"):
            found = self._shown_among(op.inputs, sources)
            is_noise = op.is_free and (not found or op.name == "broadcast")
            if not is_noise or op.number in step.stored:
                sources[op.number] = found
        given = {n for found in sources.values() for n in found} - sources.keys()
        unseen = sorted(n for n in given if n not in self._shown)
        inputs = [self._op_row(ops[n], (), _INPUTS, True) for n in unseen]
        rows = [self._header(number) for number in step.kernels]
        for boundary in self._plan.kernels[last].boundaries:
            earlier = tag("a", str(boundary.kernel), href=f"#{self._prefix}{boundary.kernel}")
            rows.append(
                self._row("why", "Apart from ", earlier, f": {boundary.text}", title=boundary.text)
            )
        for text in map(str, self._plan.kernels[last].kept):
            rows.append(self._row("why", text[0].upper() + text[1:], title=text))
        rows += [
            self._op_row(ops[n], found, last, n in step.stored) for n, found in sources.items()
        ]
        return [*inputs, tag("section.kernel", *rows), self._row("gap")]

    def _shown_among(self, inputs: Sequence[int], own: Container[int]) -> tuple[int, ...]:
        """Follows inputs that have no row back to those that do."""
        found, pending = set(), list(inputs)
        while pending:
            op = self._plan.ops[pending.pop()]
            if op.number in own or op.number in self._shown or op.name == "input":
                found.add(op.number)
            else:
                pending += op.inputs
        return tuple(sorted(found))

    def _row(self, kind: str, *children: str, **attributes: object) -> Markup:
        self._rows += 1
        return tag(f"div.row.{kind}", *children, **attributes)

    def _header(self, number: int) -> Markup:
        kernel, self._line = self._plan.kernels[number], None
        distinct, own_id = (
            self._kernels.number(kernel.name, kernel.source),
            f"{self._prefix}{number}",
        )
        self._kernels.boxes.setdefault(distinct, own_id)
        links = [tag("a", "source", href=f"#source{distinct}")]
        if self._times and (calls := self._times[number][0]):
            each = time_text(self._times[number][1] / calls)
            links.insert(0, tag("a", f"{each} each", href=f"#time{distinct}"))
        name = tag("b", f"{number}  {kernel.name}")
        return self._row("head", name, tag("span", _facts(kernel)), *links, id=own_id)

    def _op_row(self, op: Op, sources: tuple[int, ...], group: int, is_stored: bool) -> Markup:
        self._dots.append(Dot(self._rows, group, tuple(self._shown[n] for n in sources), is_stored))
        self._shown[op.number] = len(self._dots) - 1
        name = f"{op.name} (∂ {op.gradient_of})" if op.gradient_of else op.name
        cells = [tag("span", name, title=name), tag("span", op.array, title=op.array)]
        line, self._line = op.line if op.line != self._line else None, op.line
        if line:
            text = linecache.getline(line.file, line.number).strip()
            where = f"{line.file}, line {line.number}, in {line.function}"
            cells += [tag("span", str(line), title=where), tag("code", text, title=text)]
        return self._row("op.result" if op.is_output else "op", *cells)


def _facts(kernel: Kernel) -> str:
    facts = [f"reads {size_text(kernel.bytes_read)}, writes {size_text(kernel.bytes_written)}"]
    if not kernel.bytes:
        facts = ["prepares for the next"]
    if kernel.threads > 1:
        facts.append(f"{counted(kernel.blocks, 'block')} of {kernel.threads}")
    if kernel.loop:
        facts.append(kernel.loop)
    return " · ".join(facts)


def timing_table(columns: dict[str, str], timings: Sequence[Timing], kernels: Kernels) -> Markup:
    """`columns` has each title, with "<" or ">" for the side that it keeps to."""
    classes = [".number" if side == ">" else "" for side in columns.values()]
    titles = (tag(f"th{kind}", title) for kind, title in zip(classes, columns, strict=True))
    rows = [tag("tr", *titles, tag("th"))]
    for (name, *figures), share, source in timings:
        number = kernels.number(name, source)
        cells = [tag(f"td{kind}", text) for kind, text in zip(classes[1:], figures, strict=True)]
        link = tag("td", tag("a", "source", href=f"#source{number}"))
        first = tag("td.bar", kernels.back_link(number, name), style=f"--share: {share:.1%}")
        rows.append(tag("tr", first, *cells, link, id=f"time{number}"))
    return tag("div.wide", tag("table", *rows))
