"""Everyday memory-bound programs, each written once in the dialect of dialects.py."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from . import (
    diffusion,
    finance,
    graphics,
    language,
    optimisers,
    pdes,
    round_1,
    round_2,
    round_3,
    signals,
    vision,
)
from .dialects import for_varjit
from .program import Input, Program

FIELDS = (
    vision,
    language,
    diffusion,
    graphics,
    pdes,
    finance,
    signals,
    optimisers,
    round_1,
    round_2,
    round_3,
)
PROGRAMS = {p.name: p for field in FIELDS for p in vars(field).values() if isinstance(p, Program)}


def blank(described: Input, device: str) -> Any:
    """A Var in memory that is never written."""
    import varjit as vj

    outputs = {"y": ((described.size,), described.dtype)}
    x = vj.code({}, outputs, cpu=";", cuda=";", device=device).reshape(described.shape)
    vj.eval(x)
    return x


def drawn(described: Input) -> Any:
    """A Var on the default device, which is drawn there."""
    import varjit as vj

    shape = described.shape
    if described.is_distinct:
        x = vj.arange(described.size).reshape(shape) * (described.below // described.size)
    elif described.below:
        x = vj.random.randint(0, described.below, shape)
    else:
        x = vj.random.uniform(shape) + 0.1 if described.is_positive else vj.random.normal(shape)
    vj.eval(x := x.astype(described.dtype))
    return x


def pending(scale: float = 1) -> Iterator[tuple[str, Callable[[], tuple[Any, ...]]]]:
    """Each name, and a function that gives unevaluated results for `vj.explain`. Needs no GPU."""

    def results(program: Program) -> tuple[Any, ...]:
        return program.spelt(for_varjit())(*(blank(x, "cpu") for x in program.inputs(scale)))

    return ((name, partial(results, program)) for name, program in PROGRAMS.items())
