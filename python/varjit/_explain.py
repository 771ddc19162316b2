"""The kernels that an evaluation would launch."""

from dataclasses import dataclass, field

from varjit import _core


@dataclass(frozen=True)
class Kernel:
    """One launch."""

    name: str
    template: str  # its file in codegen_templates, or "blas"
    ops: tuple[str, ...]
    bytes: int  # read and written, counting each array once
    blocks: int
    threads: int
    source: str = field(repr=False)


class Plan:
    """What evaluating some Vars would run. Print it for a table."""

    def __init__(self, explanation: _core._Explanation) -> None:
        self._explanation = explanation
        self.target = explanation.target
        self.kernels = [Kernel(**fields) for fields in explanation.kernels()]

    def compile(self) -> list[bytes]:
        """Builds the kernels into the cache, with no need of the device. Returns their binaries."""
        return self._explanation.compile()

    def __repr__(self) -> str:
        count = len(self.kernels)
        lines = [f"{count} kernel{'' if count == 1 else 's'} for {self.target}"]
        width = max((len(kernel.name) for kernel in self.kernels), default=0)
        for number, kernel in enumerate(self.kernels):
            lines.append(
                f"{number:>3}  {kernel.name:<{width}}  {kernel.bytes:>13,} bytes  "
                f"{' '.join(kernel.ops)}".rstrip()
            )
        return "\n".join(lines)


def explain(*vars: object, target: str | None = None) -> Plan:
    """The plan for evaluating Vars together, without running it.

    `target` is "cpu" or an architecture such as "sm_90", which needs no GPU. The default is the
    Vars' own device.
    """
    if not isinstance(target, str | None):
        raise TypeError(f"explain: target must be a str such as 'sm_90', got {target!r}")
    return Plan(_core._Explanation(vars, target))
