"""Attention's formula and gradient: two matrix products around a softmax.

The scores are at least float32. The gradient needs only the weights, which are rounded to the dtype
of the values, so no scores are saved.
"""

from math import inf

from varjit import _core
from varjit._array.dtypes import working_dtype
from varjit._core import DType, Var, where
from varjit.nn._support import widened


def _grouped(x: Var, shared: Var) -> Var:
    """The heads that share a head of `shared` make one matrix, so no key or value is repeated."""
    *batch, heads, rows, columns = x.shape
    groups = shared.shape[-3]
    return x.reshape((*batch, groups, heads // groups * rows, columns))


def _by_head(x: Var, shared: Var, dtype: DType) -> Var:
    """x @ shared, for each head of x."""
    product = _core._unscaled_matmul(_grouped(x, shared), shared, dtype)
    return product.reshape((*x.shape[:-1], shared.shape[-1]))


def _softmax_or_zeros(scores: Var) -> Var:
    """A query that sees no key has no maximum to subtract, and its total is 0, not 1 or more."""
    if scores.size == 0:
        return scores
    peak = scores.max(-1, keepdims=True)
    terms = _core.exp(scores - where(peak == -inf, 0, peak))
    return terms * _core.reciprocal(_core.maximum(terms.sum(-1, keepdims=True), 1))


def _through_softmax(seed: Var, weights: Var) -> Var:
    """The gradient for the scores, from that for the weights."""
    y, g = widened(weights), widened(seed)
    average = (g * y).sum(-1, keepdims=True)
    if y is not weights:
        # Rounded weights do not add up to 1, and where one is near 1 only that error is left.
        total = y.sum(-1, keepdims=True)
        average = average / where(total == 0, 1, total)
    return y * (g - average)


def _mix_gradient(
    seed: Var, _output: Var, _scores: Var, weights: Var, used: Var, v: Var, kept: Var | None = None
) -> list[Var | None]:
    """It goes straight to the scores, since that for the weights may be too large for float16."""
    g = _by_head(seed, v.mT, _core.float32 if v.dtype is _core.float16 else v.dtype)
    for_scores = _through_softmax(
        g if kept is None else _core._zero_unless(widened(g), kept), weights
    )
    return [for_scores, None, None, _grouped(used, v).mT @ _grouped(seed, v)]


_weights = _core._composite("softmax", lambda seed, weights, _: [_through_softmax(seed, weights)])
_mix = _core._composite("attention", _mix_gradient)


def attend(
    q: Var, k: Var, v: Var, scale: float, bias: Var | None, seen: Var | None, kept: Var | None
) -> Var:
    """`bias` is added to the scores. `seen` is false where a key is hidden from a query, and `kept`
    where dropout zeroes a weight."""

    def make_scores() -> Var:
        scores = _by_head(q, k.mT, working_dtype(q)) * scale
        scores = scores if bias is None else scores + bias
        return scores if seen is None else where(seen, scores, -inf)

    def make_weights() -> Var:
        own = make_scores() if has_history else scores
        return _softmax_or_zeros(own).astype(v.dtype, copy=False)

    # History keeps these alive, so they only pass the gradient on, and a second set is computed.
    has_history, scores = _core._is_grad_enabled(), make_scores()
    weights = _weights(make_weights, scores)
    used, masks = (weights, ()) if kept is None else (_core._zero_unless(weights, kept), (kept,))
    return _mix(lambda: _by_head(used, v, v.dtype), scores, weights, used, v, *masks)
