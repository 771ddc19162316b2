"""How a program and its inputs are described."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

F32, BF16 = "float32", "bfloat16"
DTYPES = {"f32": F32, "bf16": BF16, "u8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64"}
DTYPES["e4m3"] = "float8_e4m3fn"
GROUP_UNIT = 16  # rows; PyTorch's grouped product needs whole ones
# On the norm of the error over that of the reference, by the bytes of the narrowest float in use.
TOLERANCES = {4: 2e-3, 2: 2e-2, 1: 5e-2}


class Kind(Enum):
    LAYOUT = "layout changes with short inner axes"
    PIECES = "many pieces into one array"
    INTERLEAVING = "interleaving, then a reshape"
    SLICES = "slices, whose gradient is a concatenation"
    UPDATE = "an update of a part, in place in the first input"
    STENCIL = "padding, rolls and stencils, in stages"
    WINDOWS = "windows that share their loads"
    POOLING = "windows and their gradients"
    TINY = "millions of small matrices or vectors"
    MIXING = "a small contraction beside a long axis"
    MATVEC = "a vector times a matrix or a vector"
    ROWS = "rows with several sums"
    COLUMNS = "dependent reductions down columns"
    STRIDED = "a strided row that fits on chip"
    TWO_AXES = "reductions along two axes of one tile"
    GATHER = "gathers at computed positions"
    ARITHMETIC = "much arithmetic"
    MANY = "many small arrays at once"
    PRODUCT = "large matrix products, which are no everyday programs"


class Input(NamedTuple):
    """Normal numbers, unless they are positive or have a bound."""

    dtype: str
    shape: tuple[int, ...]
    below: int | None  # for integers, which start at 0
    is_positive: bool  # uniform from 0.1 to 1.1
    is_distinct: bool
    are_ends: bool  # of groups of random sizes, which together reach the bound

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if self.are_ends:
            shares = rng.uniform(0.5, 1.5, self.shape).cumsum()
            x = shares / shares[-1] * self.below // GROUP_UNIT * GROUP_UNIT
        elif self.is_distinct:
            x = rng.choice(self.below, self.shape, replace=False)
        elif self.below:
            x = rng.integers(self.below, size=self.shape)
        elif self.is_positive:
            x = rng.random(self.shape, np.float32) + 0.1
        else:
            x = rng.standard_normal(self.shape, np.float32)
        return x.astype(getattr(ml_dtypes, self.dtype, self.dtype), copy=False)


def _parse(spec: str, factor: float) -> Input:
    def size(word: str) -> int:
        if not word.startswith("~"):
            return int(word)
        n, _, unit = word[1:].partition(":")
        step = int(unit or 1)
        return min(int(n), step * max(2, round(int(n) * factor / step)))

    dtype, *words = spec.split()
    shape = tuple(size(word) for word in words if word[0] == "~" or word.isdigit())
    below = next((size(word[1:]) for word in words if word[0] == "<"), None)
    return Input(DTYPES[dtype], shape, below, "+" in words, "distinct" in words, "ends" in words)


@dataclass(frozen=True)
class Program:
    name: str
    kind: Kind
    forward: Callable[..., Any]  # of a dialect and the inputs
    specs: tuple[str, ...]
    gradients: int  # are taken for this many leading inputs, and then the last input is the seed
    aim_us: float | None  # on an H100
    sitting_out: tuple[str, ...] = ()  # the names of peers

    def inputs(self, scale: float = 1) -> list[Input]:
        """With about `scale` times the elements. Only the long and batch axes shrink."""
        long_axes = max(spec.count(" ~") for spec in self.specs)
        return [_parse(spec, scale ** (1 / long_axes)) for spec in self.specs]

    def spelt(self, o: Any) -> Callable[..., tuple[Any, ...]]:
        """A function from the inputs to the results, followed by any gradients."""
        forward, count = self.forward, self.gradients

        def plain(*args: Any) -> tuple[Any, ...]:
            out = forward(o, *args)
            return out if isinstance(out, tuple) else (out,)

        def with_gradients(*args: Any) -> tuple[Any, ...]:
            return o.vjp(lambda *v: forward(o, *v, *args[count:-1]), args[:count], args[-1])

        return with_gradients if count else plain

    def tolerance(self, result_dtype: str) -> float:
        dtypes = {result_dtype, *(x.dtype for x in self.inputs())}
        return TOLERANCES[
            1 if "float8" in result_dtype else 2 if dtypes & {BF16, DTYPES["e4m3"]} else 4
        ]


def program(
    kind: Kind, *specs: str, gradients: int = 0, aim_us: float | None = None
) -> Callable[[Callable[..., Any]], Program]:
    """Makes a function a Program, whose name ends in _grad if it takes gradients.

    An input is "f32 8 8", "f32 8 +" (positive), "i64 8 <100" (below 100) or "i64 8 <100 distinct".
    "i32 8 <1600 ends" gives the ends of 8 groups.
    A size such as ~6000 may shrink, and ~6000:8 stays a multiple of 8.
    """
    return lambda f: Program(
        f.__name__ + "_grad" * bool(gradients), kind, f, specs, gradients, aim_us
    )
