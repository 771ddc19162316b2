"""Jittor's flags, over varjit's."""

import os
from contextlib import ContextDecorator, ExitStack

import varjit as vj
from varjit import _core

_NAMES = (
    "use_cuda",
    "no_grad",
    "lazy_execution",
    "no_fuse",
    "auto_convert_64_to_32",
    "amp_reg",
    "log_silent",
    "log_v",
)


def _unknown(name: str) -> AttributeError:
    return AttributeError(
        f"flags: the flags are {', '.join(_NAMES)}; got {name!r}. varjit.flags has varjit's own"
    )


class Flags:
    """The flags. `no_grad` belongs to the thread, and the others to the process."""

    def __init__(self) -> None:
        self.use_cuda = int(os.environ.get("use_cuda") or 0)  # noqa: SIM112
        self.auto_convert_64_to_32 = 1
        self.amp_reg = self.log_silent = self.log_v = 0

    def __getattr__(self, name: str) -> int:
        raise _unknown(name)

    def __setattr__(self, name: str, value: int) -> None:
        if name not in _NAMES:
            raise _unknown(name)
        if not isinstance(value, int):
            raise TypeError(f"flags: {name} must be an int, got {type(value).__name__}")
        if name == "use_cuda" and value and not vj.has_cuda():
            raise vj.DeviceError(f"flags: use_cuda={value} needs a GPU, and there is none")
        if name == "amp_reg" and value:
            raise ValueError(f"flags: amp_reg must be 0, got {value}; cast with .float16() instead")
        super().__setattr__(name, value)

    @property
    def no_grad(self) -> int:
        """Whether new Vars stop gradients."""
        return int(not _core._is_grad_enabled())

    @no_grad.setter
    def no_grad(self, value: int) -> None:
        _core._swap_grad_enabled(not value)

    @property
    def lazy_execution(self) -> int:
        """varjit.flags.lazy."""
        return int(vj.flags.lazy)

    @lazy_execution.setter
    def lazy_execution(self, value: int) -> None:
        vj.flags.lazy = bool(value)

    @property
    def no_fuse(self) -> int:
        """The opposite of varjit.flags.fuse."""
        return int(not vj.flags.fuse)

    @no_fuse.setter
    def no_fuse(self, value: int) -> None:
        vj.flags.fuse = not value


flags = Flags()


def current_device() -> vj.Device | str:
    """Where ops run: with use_cuda, on varjit's default device if that is a GPU."""
    if not flags.use_cuda:
        return "cpu"
    return vj.flags.device if vj.flags.device.type == "cuda" else "cuda"


class _Scope(ContextDecorator):
    """As in Jittor, one can be entered many times."""

    def __init__(self, values: dict[str, int]) -> None:
        self._values = values
        self._undo: list[ExitStack] = []

    def __enter__(self) -> None:
        with ExitStack() as undo:
            for name, value in self._values.items():
                undo.callback(setattr, flags, name, getattr(flags, name))
                setattr(flags, name, value)
            self._undo.append(undo.pop_all())

    def __exit__(self, *error: object) -> None:
        self._undo.pop().close()

    def _recreate_cm(self) -> "_Scope":
        """Each call of a decorated function has its own, since it may be in another thread."""
        return _Scope(self._values)


def flag_scope(**values: int) -> _Scope:
    """Sets flags for a `with` block or a decorated function."""
    return _Scope(values)


def no_grad(**values: int) -> _Scope:
    """A flag_scope whose new Vars stop gradients."""
    return _Scope(values | {"no_grad": 1})


def enable_grad(**values: int) -> _Scope:
    """A flag_scope that undoes no_grad."""
    return _Scope(values | {"no_grad": 0})
