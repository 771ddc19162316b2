"""Tables, sizes, times and users' values as people read them."""

import reprlib
from collections.abc import Collection, Iterable, Sequence

import numpy as np


def printable(text: str) -> str:
    """With escapes for what a terminal would obey or could not encode, as a path may hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    """As `printable`, but newlines and tabs stay."""
    return "".join(c if c.isprintable() or c in "\n\t" else printable(c) for c in text)


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 2, 80, 80

    def repr_instance(self, x: object, level: int) -> str:
        if isinstance(shape := getattr(x, "shape", None), tuple) and not isinstance(x, np.generic):
            return f"{type(x).__name__} of shape {shape}"
        return printable(super().repr_instance(x, level))


def brief(value: object) -> str:
    """A short repr for a message. It gives an array's shape, and does not read it."""
    return _Brief().repr(value)


def check_choice(op: str, name: str, value: object, choices: Collection[str]) -> None:
    """Comparing first would evaluate a Var that was passed by mistake."""
    if not isinstance(value, str) or value not in choices:
        *others, last = map(repr, choices)
        listed = f"{', '.join(others)} or {last}"
        raise ValueError(f"{op}: {name} must be one of {listed}, got {brief(value)}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _scaled(value: float, units: Sequence[str]) -> str:
    while value >= 999.5 and len(units) > 1:
        value, units = value / 1000, units[1:]
    return f"{value:.0f} {units[0]}" if value >= 100 else f"{value:.3g} {units[0]}"


def size_text(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def time_text(seconds: float) -> str:
    return _scaled(seconds * 1e6, ("us", "ms", "s"))


def few(items: Sequence[object], most: int, separator: str = " ") -> str:
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*map(str, items[:most]), *more])


def table(sides: str, rows: Iterable[Sequence[str]]) -> list[str]:
    """One line for each row. `sides` has a "<" or ">" for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(f"{cell:{sides[i]}{widths[i]}}" for i, cell in enumerate(row)).rstrip()
        for row in cells
    ]
