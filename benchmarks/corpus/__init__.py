"""Everyday memory-bound programs, each written once in the dialect of dialects.py."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from . import diffusion, finance, graphics, language, optimisers, pdes, signals, vision
from .dialects import for_varjit
from .program import Input, Program

FIELDS = (vision, language, diffusion, graphics, pdes, finance, signals, optimisers)
PROGRAMS = {p.name: p for field in FIELDS for p in vars(field).values() if isinstance(p, Program)}


def blank(described: Input, device: str) -> Any:
    """A Var in memory that is never written."""
    import varjit as vj

    outputs = {"y": ((described.size,), described.dtype)}
    x = vj.code({}, outputs, cpu=";", cuda=";", device=device).reshape(described.shape)
    vj.eval(x)
    return x


def pending(scale: float = 1) -> Iterator[tuple[str, Callable[[], tuple[Any, ...]]]]:
    """Each name, and a function that gives unevaluated results for `vj.explain`. Needs no GPU."""

    def results(program: Program) -> tuple[Any, ...]:
        return program.spelt(for_varjit())(*(blank(x, "cpu") for x in program.inputs(scale)))

    return ((name, partial(results, program)) for name, program in PROGRAMS.items())
