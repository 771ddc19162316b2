"""The exceptions that Python has no class for."""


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
