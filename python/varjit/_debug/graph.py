"""A pending graph as plain data: its ops, and the lines of Python that made them."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from varjit import _core
from varjit._text import few, printable


@dataclass(frozen=True, order=True)
class Line:
    """A line of the user's program."""

    file: str
    number: int
    function: str

    def __str__(self) -> str:
        return lines_text([self])


@dataclass(frozen=True)
class Op:
    """A node of the graph. An array that is already in memory has the name "input"."""

    number: int  # its place in Plan.ops
    name: str
    dtype: _core.DType
    shape: tuple[int, ...]
    inputs: tuple[int, ...]
    line: Line | None  # known if flags.lines was on when the op was called
    gradient_of: str | None  # likewise: the op, at that line, whose gradient this is part of
    is_output: bool
    is_free: bool = field(repr=False)  # a view or a constant
    kept_for: int | None = field(repr=False)  # the op that needs all of this large one at once

    @property
    def array(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def ops_of(explanation: _core._Explanation) -> list[Op]:
    ops: list[Op] = []
    for fields in explanation.nodes():
        line = fields.pop("line")
        ops.append(Op(len(ops), line=line and Line(*line), **fields))
    return ops


def lines_text(lines: Iterable[Line]) -> str:
    """As in "model.py:12,13 train.py:40"."""
    files = [
        f"{os.path.basename(file)}:{few(sorted({line.number for line in group}), 8, ',')}"
        for file, group in groupby(sorted(lines), lambda line: line.file)
    ]
    return printable(few(files, 3))
