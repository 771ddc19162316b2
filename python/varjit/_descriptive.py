"""Descriptions of a sample: quantiles, weighted means, covariances and histograms."""

import math

import numpy as np

from varjit import _core
from varjit._conversion import asarray
from varjit._core import Var, _axes, _operand
from varjit._creation import linspace, zeros
from varjit._dtypes import finfo, is_inexact, result_type
from varjit._manipulation import atleast_2d, moveaxis, operands, resized
from varjit._types import ArrayLike, Ints

Shares = float | list[float]


def _quantile(
    op: str, x: ArrayLike, q: Shares, whole: int, axis: Ints | None, keepdims: bool
) -> Var:
    x, shares = _operand(op, x), np.asarray(q, np.float64) / whole
    if not np.all((shares >= 0) & (shares <= 1)):
        raise ValueError(f"{op}: q must be from 0 to {whole}, got {q}")
    if x.dtype.is_complex:
        raise TypeError(f"{op}: needs real numbers, got {x.dtype}")
    axes = tuple(range(x.ndim)) if axis is None else _axes(op, axis, x.ndim)
    count = math.prod(x.shape[d] for d in axes)
    if count == 0:
        raise ValueError(f"{op}: axes {axes} of {x.shape} hold no element")
    kept = [1 if d in axes else n for d, n in enumerate(x.shape) if keepdims or d not in axes]
    ordered = _core.sort(moveaxis(x, axes, range(len(axes))).reshape(count, *kept), 0)
    position = asarray(shares * (count - 1), device=x.device, dtype=_core.float64)
    below, above = position.floor(), position.ceil()
    low, high = (ordered.take(i.astype(int), 0).astype(_core.float64) for i in (below, above))
    share = (position - below).reshape(position.shape + (1,) * len(kept))
    between = low * (1 - share) + high * share
    y = _core.where(low == high, low, between)
    y = _core.where(ordered[-1].isnan(), math.nan, y)
    return y.astype(x.dtype if x.dtype.is_float else float)


def quantile(x: ArrayLike, q: Shares, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """The value below which a share `q` of the elements lie, interpolated linearly. NaN wins."""
    return _quantile("quantile", x, q, 1, axis, keepdims)


def percentile(x: ArrayLike, q: Shares, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """`quantile`, with `q` from 0 to 100."""
    return _quantile("percentile", x, q, 100, axis, keepdims)


def median(x: ArrayLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """The middle element, or the mean of the middle two. NaN wins."""
    return _quantile("median", x, 0.5, 1, axis, keepdims)


def ptp(x: ArrayLike, axis: Ints | None = None, *, keepdims: bool = False) -> Var:
    """The greatest element less the least."""
    x = _operand("ptp", x)
    return x.max(axis, keepdims) - x.min(axis, keepdims)


def average(
    x: ArrayLike,
    axis: Ints | None = None,
    weights: ArrayLike | None = None,
    *,
    keepdims: bool = False,
) -> Var:
    """The mean, with `weights` in the shape of `x` or along the one axis."""
    if weights is None:
        return _operand("average", x).mean(axis, keepdims)
    x, w = operands("average", (x, weights))
    if w.shape != x.shape:
        axes = () if axis is None else _axes("average", axis, x.ndim)
        if len(axes) != 1 or w.shape != (x.shape[axes[0]],):
            raise ValueError(
                f"average: weights {w.shape} fit neither x {x.shape} nor its axis {axis}"
            )
        w = w.reshape(resized((1,) * x.ndim, axes[0], w.size))
    dtype = result_type(x, w, 1.0)
    w = w.astype(result_type(dtype, float))
    return ((x * w).sum(axis, keepdims) / w.sum(axis, keepdims)).astype(dtype)


def _covariance(
    op: str, m: ArrayLike, y: ArrayLike | None, rowvar: bool, ddof: float
) -> tuple[Var, Var]:
    """In at least float32; and the variables."""
    parts = operands(op, [m] if y is None else [m, y])
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"{op}: needs vectors or matrices, got {[part.shape for part in parts]}")
    x = _core.concat([atleast_2d(part if rowvar else part.T) for part in parts])
    wide = x.astype(result_type(x, float))
    centred = wide - wide.mean(1, True)
    return centred @ centred.conj().T / max(x.shape[1] - ddof, 0), x


def _as_result(matrix: Var, x: Var) -> Var:
    return matrix.squeeze().astype(x.dtype if is_inexact(x.dtype) else matrix.dtype)


def cov(m: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, ddof: float = 1) -> Var:
    """The covariances of variables that are the rows (or columns) of `m`, and then of `y`."""
    return _as_result(*_covariance("cov", m, y, rowvar, ddof))


def corrcoef(m: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True) -> Var:
    """Pearson's correlations, of variables given as for `cov`."""
    matrix, x = _covariance("corrcoef", m, y, rowvar, 0)
    scales = matrix.diagonal().real.rsqrt()
    matrix = matrix * scales * scales[:, None]
    return _as_result(matrix if matrix.dtype.is_complex else matrix.clip(-1, 1), x)


def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> Var:
    """How often each integer from 0 up occurs, or the sum of its weights. Reads `x`."""
    x, count = _operand("bincount", x, weights), _core._integer("bincount", "minlength", minlength)
    if is_inexact(x.dtype) and x.size > 0:
        raise TypeError(f"bincount: needs integers, got {x.dtype}")
    x = x.astype(int)
    given = x.isfinite() if weights is None else _operand("bincount", weights, x)
    if x.ndim != 1 or given.shape != x.shape:
        raise ValueError(
            f"bincount: needs a vector and as many weights, got {x.shape} and {given.shape}"
        )
    least, greatest = _core.stack([x.min(), x.max()]).tolist() if x.size > 0 else (0, -1)
    if least < 0:
        raise ValueError(f"bincount: x must not be negative, got {least}")
    return _core.segment_sum(given, x, max(count, greatest + 1))


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Var:
    """The bin that each element falls in, between rising edges."""
    return _core.searchsorted(bins, x, "left" if right else "right")


def histogram(
    x: ArrayLike, bins: ArrayLike = 10, range: tuple[float, float] | None = None
) -> tuple[Var, Var]:
    """The count in each bin, and the edges. `bins` is rising edges, or a number of equal bins over
    `range`, which by default is that of `x`. Only the last bin holds its upper edge.
    """
    x = _operand("histogram", x).flatten()
    if isinstance(bins, int | np.integer):
        if bins < 1 or (range is not None and not range[0] <= range[1]):
            raise ValueError(
                f"histogram: needs at least one bin and a rising range, got {bins} and {range}"
            )
        _core._broadcast("histogram", (int(bins),))  # refuses an absurd number
        ends = range or ((x.min(), x.max()) if x.size > 0 else (0, 1))
        low, high = (asarray(end, _core.float64, device=x.device) for end in ends)
        margin = (low == high) * 0.5
        dtype = finfo(result_type(x, float)).dtype
        edges = linspace(low - margin, high + margin, int(bins) + 1, dtype)
    else:
        edges = _operand("histogram", bins, x)
        if edges.ndim != 1 or edges.size < 2:
            raise ValueError(f"histogram: needs a vector of at least two edges, got {edges.shape}")
    slots = edges.searchsorted(x, "right") - (x == edges[-1])
    return zeros(edges.size + 1, int, device=x.device).scatter_add(slots, 1)[1:-1], edges


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: float | None = None,
    right: float | None = None,
) -> Var:
    """The line through the points (xp, fp), with rising `xp`. Beyond its ends it is level."""
    x, knots, values = operands("interp", (x, xp, fp))
    if knots.ndim != 1 or knots.shape != values.shape or knots.size == 0:
        raise ValueError(
            f"interp: xp and fp must be vectors of one length, got {knots.shape} and {values.shape}"
        )
    dtype = result_type(x, knots, values, 1.0)
    x, knots, values = (a.astype(result_type(a, _core.float64)) for a in (x, knots, values))
    after = knots.searchsorted(x, "right")
    low, high = (after - 1).maximum(0), after.minimum(knots.size - 1)
    width = knots[high] - knots[low]
    share = _core.where(width == 0, 0, x - knots[low]) / _core.where(width == 0, 1, width)
    y = _core.where(x.isnan(), x, values[low] + (values[high] - values[low]) * share)
    if left is not None:
        y = _core.where(x < knots[0], left, y)
    return (y if right is None else _core.where(x > knots[-1], right, y)).astype(dtype)
