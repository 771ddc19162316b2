"""Padding, with the widths of the last axis first."""

from __future__ import annotations

from typing import Any

import varjit as vj
from varjit._text import check_choice
from varjit._types import Ints
from varjit.jittor._table import Row, lifted
from varjit.jittor._types import sizes
from varjit.jittor._var import Var

_MODES = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "circular": "wrap"}


@lifted()
def pad(x: vj.Var, padding: Ints, mode: str = "constant", value: float = 0) -> vj.Var:
    """Extends the last axis by (before, after), and so on backwards. A negative width crops."""
    check_choice("pad", "mode", mode, _MODES)
    widths = sizes("pad", "padding", padding)
    if len(widths) % 2 or len(widths) > 2 * x.ndim:
        raise ValueError(f"pad: needs a pair of widths for up to {x.ndim} axes, got {widths}")
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2)
    pairs += reversed(list(zip(widths[::2], widths[1::2], strict=True)))
    if any(size + sum(pair) < 0 for size, pair in zip(x.shape, pairs, strict=True)):
        raise ValueError(f"pad: {widths} would crop more than there is of {x.shape}")
    y = vj.pad(x, [(max(a, 0), max(b, 0)) for a, b in pairs], _MODES[mode], constant_values=value)
    kept = zip(y.shape, pairs, strict=True)
    return y[tuple(slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in kept)]


def _four(padding: Ints) -> tuple[int, ...]:
    widths = sizes("pad", "padding", padding)
    if len(widths) not in (1, 4):
        raise ValueError(f"pad: an image needs one width or four, got {widths}")
    return widths * (4 // len(widths))


def padded_with(x: Var, padding: Ints, value: float) -> Any:
    """Pads an image with `value`, by one width or by (left, right, top, bottom)."""
    return pad(x, _four(padding), value=value)


def padder(mode: str) -> Row:
    def padded(x: Var, padding: Ints) -> Any:
        return pad(x, _four(padding), mode)

    padded.__doc__ = f"`pad` of an image in mode {mode!r}, by one width or by four."
    return padded
