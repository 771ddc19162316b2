"""Random Vars whose law other Vars give."""

from __future__ import annotations

import math

import varjit as vj
import varjit.jittor as jt
from varjit import _core
from varjit._types import DTypeLike, Ints
from varjit.jittor._creation import randint
from varjit.jittor._flags import current_device
from varjit.jittor._handle import operand, wrap
from varjit.jittor._indexing import places_in_rows
from varjit.jittor._table import as_index, as_row, row
from varjit.jittor._types import Data, sizes, vj_dtype
from varjit.nn._support import positive

bernoulli = row(
    "bernoulli",
    lambda input: vj.random.bernoulli(input).astype(input.dtype),
    "1 with the probability of each element, and otherwise 0.",
)


def normal(mean: Data, std: Data, size: Ints | None = None, dtype: DTypeLike = "float32") -> jt.Var:
    """Normal numbers, by default in the shape of `mean` and `std`, which get gradients."""
    centre, spread = operand("normal", mean), operand("normal", std)
    shapes = [x.shape for x in (centre, spread) if isinstance(x, vj.Var)]
    shape = vj.broadcast_shapes((1,), *shapes) if size is None else sizes("normal", "size", size)
    wanted = vj_dtype("normal", dtype)
    return wrap(vj.random.normal(shape, centre, spread, dtype=wanted, device=current_device()))  # type: ignore[arg-type]


def randint_like(x: jt.Var, low: int, high: int | None = None) -> jt.Var:
    """`randint`, in the shape and dtype of `x`."""
    return randint(low, high, x.shape, x.dtype)


def randperm(n: int, dtype: DTypeLike = "int32") -> jt.Var:
    """The integers below `n`, in a random order."""
    order = vj.random.permutation(_core._integer("randperm", "n", n), device=current_device())
    return wrap(order.astype(vj_dtype("randperm", dtype)))


@as_row()
def multinomial(weights: vj.Var, num_samples: int, replacement: bool = False) -> vj.Var:
    """Indices along the last axis, each drawn in proportion to its weight.

    Without `replacement` none comes twice, and those of no weight come last.
    """
    count, classes = positive("multinomial", "num_samples", num_samples), weights.shape[-1]
    if classes == 0 or (count > classes and not replacement):
        raise ValueError(f"multinomial: cannot draw {count} of {classes} classes")
    shares = weights.detach().astype(vj.float64)
    peak = shares.max(-1, keepdims=True)
    is_valid = (shares.min(-1, keepdims=True) >= 0) & (peak > 0) & (peak < math.inf)
    shape = (*weights.shape[:-1], count if replacement else classes)
    chance = vj.random.uniform(shape, dtype=vj.float64, device=weights.device)
    if replacement:
        ends = (shares / peak).cumsum(-1)
        drawn = places_in_rows(ends[..., :-1], chance * ends[..., -1:], "right")
    else:  # a race, in which each class waits for an exponential time at the rate of its weight
        drawn = vj.topk(shares.log() - (-chance.log()).log(), count).indices
    message = "multinomial: weights must be finite and at least 0, and in each row one above 0"
    return as_index(_core._checked(drawn, is_valid, message))
