"""Measures of a list of gradients, each from one pass over them and with no overflow."""

from collections.abc import Callable, Sequence

from varjit import _core
from varjit._array.creation import ones_like
from varjit._array.dtypes import working_dtype
from varjit._core import Var

_MOST_JOINED = 8


def _folded(join: Callable[[Var, Var], Var], parts: list[Var]) -> Var:
    """In a tree, which rounds less than a chain."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [join(a, b) for a, b in pairs] + parts[len(parts) // 2 * 2 :]
    return parts[0]


def _combined(
    gradients: Sequence[Var], term: Callable[[Var], Var], join: Callable[[Var, Var], Var]
) -> list[Var]:
    """Joins the terms of several alike gradients element by element, so one kernel reduces them."""
    alike: dict[object, list[Var]] = {}
    for g in gradients:
        alike.setdefault((g.shape, g.dtype), []).append(term(g))
    return [
        _folded(join, terms[first : first + _MOST_JOINED])
        for terms in alike.values()
        for first in range(0, len(terms), _MOST_JOINED)
    ]


def are_finite(gradients: Sequence[Var], one_by_one: bool = False) -> Var:
    """`one_by_one` keeps no gradient waiting for another."""
    join = _core.logical_and
    parts = (
        map(_core.isfinite, gradients) if one_by_one else _combined(gradients, _core.isfinite, join)
    )
    return _folded(join, [x.all() for x in parts])


def largest(gradients: Sequence[Var]) -> Var:
    """The greatest magnitude, in float32."""
    parts = _combined(gradients, lambda g: abs(g.astype(_core.float32)), _core.maximum)
    return _folded(_core.maximum, [x.max() if x.size else x.sum() for x in parts])


def norm_of(gradients: Sequence[Var]) -> Var:
    """The 2-norm, in float64, which holds the square of any narrower float."""

    def root(factor: float | None = None) -> Var:
        def term(g: Var) -> Var:
            wide = g.astype(_core.float64)
            return _core.square(wide if factor is None else wide * factor)

        sums = [x.sum() for x in _combined(gradients, term, _core.add)]
        return _core.sqrt(_folded(_core.add, sums))

    norm = root()
    if all(g.dtype != _core.float64 for g in gradients):
        return norm
    # Blue's method: sums at three scales, of which one is in range.
    shift = 2.0**600
    small = _core.where(norm < 2.0**-400, root(shift) / shift, norm)
    return _core.where(_core.isinf(norm), root(1 / shift) * shift, small)


def clipped(gradients: Sequence[Var], norm: Var, limit: Var | float) -> list[Var]:
    factors = {}
    for dtype in set(map(working_dtype, gradients)):
        # Two factors, since limit / norm may be too small for the dtype.
        least = 2.0**-120 if dtype == _core.float32 else 2.0**-1000
        first = _core.where(norm * least > limit, least, ones_like(norm))
        second = _core.where(norm > limit, limit / (norm * first), 1)
        factors[dtype] = first.astype(dtype), second.astype(dtype)
    return [g * (pair := factors[working_dtype(g)])[0] * pair[1] for g in gradients]
