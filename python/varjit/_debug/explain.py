"""The kernels that an evaluation would launch, and why they are not fewer."""

from varjit import _core
from varjit._debug.graph import lines_text
from varjit._debug.kernels import PlannedGraph
from varjit._debug.page import Reportable, page
from varjit._text import brief, counted, printable, size_text, table


class Plan(PlannedGraph, Reportable):
    """What evaluating some Vars would run. Print it for a table."""

    def __init__(self, explanation: _core._Explanation) -> None:
        super().__init__(explanation)
        self._explanation = explanation

    @property
    def ir(self) -> str:
        """The simplified graph as text, one op to a line. Each kernel's `ir` uses its numbers."""
        return self._explanation.text()

    def compile(self) -> list[bytes]:
        """Builds the kernels into the cache, with no need of the device. Returns their binaries."""
        return self._explanation.compile()

    def html(self) -> str:
        """A self-contained page: the graph grouped into kernels, and their source."""
        from varjit._debug.report import LEGEND, Graph, Kernels

        kernels = Kernels()
        graph = Graph(self, "kernel", kernels).element()
        moved = size_text(sum(kernel.bytes * (kernel.rounds or 1) for kernel in self.kernels))
        summary = f"{counted(len(self.kernels), 'kernel')} for {self.target}, moving {moved}"
        body = [LEGEND, graph, kernels.sources()] if self.kernels else []
        return page("varjit plan", summary, *body)

    def __repr__(self) -> str:
        rows, notes = [], {}
        for step in self._steps:
            *helpers, last = step.kernels
            kernel = self.kernels[last]
            rows += [(f"{n:>3}", self.kernels[n].name, "", f"prepares for {last}") for n in helpers]
            rows.append(
                (f"{last:>3}", kernel.name, f"{kernel.bytes:,} bytes", " ".join(kernel.ops))
            )
            origin = [f"from {lines_text(kernel.lines)}"] if kernel.lines else []
            loop = [kernel.loop] if kernel.loop else []
            told = (*origin, *loop, *kernel.boundaries, *kernel.kept)
            notes[last] = [printable(f"       {note}") for note in told]
        text = [f"{counted(len(rows), 'kernel')} for {self.target}"]
        for number, row in enumerate(table("><><", rows)):
            text += [row, *notes.get(number, ())]
        return "\n".join(text)


def explain(*vars: object, target: str | None = None) -> Plan:
    """The plan for evaluating Vars together, without running it.

    `target` is "cpu" or an architecture such as "sm_90", which needs no GPU. The default is the
    Vars' own device. Ops made under `flags.lines` are shown with their lines of Python.
    """
    if not isinstance(target, str | None):
        raise TypeError(f"explain: target must be a str such as 'sm_90', got {brief(target)}")
    return Plan(_core._Explanation(vars, target))
