"""The exceptions that Python has no class for."""

import threading

_latest = threading.local()


class GradError(RuntimeError):
    """A gradient cannot be computed: its target is not reached, or its history was freed."""


class GradcheckError(AssertionError):
    """A gradient disagrees with finite differences."""


class CompileError(RuntimeError):
    """A kernel did not compile. The message holds the compiler's log."""


class DeviceError(RuntimeError):
    """A device, or a library that it needs, is missing or has failed."""


class JitError(RuntimeError):
    """A function under vj.jit did something that a replay could not, such as reading a value."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        _latest.refusal = str(self)


def take_refusal() -> str | None:
    """The message of this thread's latest JitError, once. A function may have caught it."""
    refusal: str | None = vars(_latest).pop("refusal", None)
    return refusal
