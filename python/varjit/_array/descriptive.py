"""Descriptions of a sample: quantiles, weighted means, covariances and histograms."""

import math

import numpy as np

from varjit import _core
from varjit._array.conversion import asarray, comparison_leader
from varjit._array.creation import linspace, zeros
from varjit._array.dtypes import finfo, is_inexact, result_type
from varjit._array.host import host_array
from varjit._array.manipulation import atleast_2d, moveaxis, operands, resized
from varjit._core import DType, Var, _axes, _operand
from varjit._text import brief
from varjit._types import ArrayLike, Ints

Shares = float | list[float]


def _required(x: Var, ok: Var, given: object, message: str) -> Var:
    """`x`, if `ok` holds. The error comes at once for host data, and for a Var with the read."""
    if isinstance(given, Var) or _core._is_recording():
        return _core._required(x, ok, message)
    if not ok:
        raise ValueError(message)
    return x


def _rises(x: Var) -> Var:
    return (x[:-1] <= x[1:]).all()


def _between(near: Var, far: Var, share: Var) -> Var:
    """Up to half the way from `near` to `far`. Exact at a share of 0, and if they are equal."""
    finite = near.isfinite() & far.isfinite()
    rise = _core.where(finite, far, 0) * share - _core.where(finite, near, 0) * share
    return near + _core.where(finite | (share == 0), rise, far)


def _quantile(
    op: str, x: ArrayLike, q: Shares, whole: int, axis: Ints | None, keepdims: bool
) -> Var:
    x, shares = _operand(op, x), host_array(op, q)
    if shares.dtype.kind == "c":
        raise TypeError(f"{op}: q must be real, got {brief(q)}")
    shares = shares.astype(np.float64)
    if not np.all((shares >= 0) & (shares <= whole)):
        raise ValueError(f"{op}: q must be from 0 to {whole}, got {brief(q)}")
    if x.dtype.is_complex:
        raise TypeError(f"{op}: needs real numbers, got {x.dtype}")
    axes = tuple(range(x.ndim)) if axis is None else _axes(op, axis, x.ndim)
    count = math.prod(x.shape[d] for d in axes)
    if count == 0:
        raise ValueError(f"{op}: axes {axes} of {x.shape} hold no element")
    kept = [1 if d in axes else n for d, n in enumerate(x.shape) if keepdims or d not in axes]
    ordered = _core.sort(moveaxis(x, axes, range(len(axes))).reshape(count, *kept), 0)
    position = asarray(shares * (count - 1) / whole, device=x.device, dtype=_core.float64)
    nearest = position.rint()
    other = nearest + (position - nearest).sign()
    near, far = (ordered.take(i.astype(int), 0).astype(_core.float64) for i in (nearest, other))
    y = _between(near, far, abs(position - nearest).reshape(position.shape + (1,) * len(kept)))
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
    w = w.astype(result_type(dtype, _core.float64))
    if finfo(dtype).dtype == _core.float64:  # which has no wider type for the products
        w = w * _core._scale_for("average", w, axis) * 0.25
    return ((x * w).mean(axis, keepdims) / w.mean(axis, keepdims)).astype(dtype)


def _variables(op: str, m: ArrayLike, y: ArrayLike | None, rowvar: bool) -> tuple[Var, DType]:
    """As rows in double precision, less an offset for integers; and the result's dtype."""
    parts = operands(op, [m] if y is None else [m, y])
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"{op}: needs vectors or matrices, got {[part.shape for part in parts]}")
    x = _core.concat([atleast_2d(part if rowvar else part.T) for part in parts])
    dtype = result_type(x, 1.0)
    if x.dtype in (_core.int64, _core.uint64) and x.size > 0:
        x = x.astype(_core.uint64) - x.min(1, True).astype(_core.uint64)
    return x.astype(result_type(dtype, _core.float64)), dtype


def _covariance(x: Var, ddof: float) -> Var:
    for _ in range(2):  # the second takes off what the first mean lost to rounding
        x = x - x.mean(1, True)
    count = x.shape[1]
    scale = 0.5 ** (count.bit_length() // 2 + 1)  # so that the sums fit if their means do
    x = x * scale
    return x @ x.conj().T / (max(count - ddof, 0) * scale * scale)


def cov(m: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, ddof: float = 1) -> Var:
    """The covariances of variables that are the rows (or columns) of `m`, and then of `y`."""
    x, dtype = _variables("cov", m, y, rowvar)
    return _covariance(x, ddof).squeeze().astype(dtype)


def corrcoef(m: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True) -> Var:
    """Pearson's correlations, of variables given as for `cov`."""
    x, dtype = _variables("corrcoef", m, y, rowvar)
    matrix = _covariance(x * _core._scale_for("corrcoef", x, 1), 0)
    scales = matrix.diagonal().real.rsqrt()
    matrix = matrix * scales * scales[:, None]
    return (matrix if dtype.is_complex else matrix.clip(-1, 1)).squeeze().astype(dtype)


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
    """The bin that each element falls in, between edges that rise or fall."""
    x, edges = operands("digitize", (x, bins), comparison_leader(x, bins))
    if edges.ndim != 1:
        raise ValueError(f"digitize: bins must be a vector, got shape {edges.shape}")
    if edges.size < 2:
        return edges.searchsorted(x, "left" if right else "right")
    falls = edges[0] > edges[-1]
    rising = _core.where(falls, edges[::-1], edges)
    rising = _required(rising, _rises(rising), bins, "digitize: bins must rise or fall throughout")
    found = rising.searchsorted(x, "left" if right else "right")
    return _core.where(falls, edges.size - found, found)


def _equal_edges(x: Var, given: ArrayLike, bins: int, range: tuple[float, float] | None) -> Var:
    """In double precision."""
    if bins < 1 or (range is not None and not -math.inf < range[0] <= range[1] < math.inf):
        raise ValueError(
            f"histogram: needs at least one bin and a finite, rising range, got {bins} and {range}"
        )
    _core._broadcast("histogram", (bins,))  # refuses an absurd number
    ends: tuple[ArrayLike, ArrayLike] = (0, 1) if range is None else range
    if range is None and x.size > 0:
        least, most = x.min(), x.max()
        message = "histogram: x holds a NaN or an infinity, so it needs a range"
        ends = _required(least, least.isfinite() & most.isfinite(), given, message), most
    low, high = (asarray(end, _core.float64, device=x.device) for end in ends)
    margin = (low == high) * 0.5
    return linspace(low - margin, high + margin, bins + 1, _core.float64)


def histogram(
    x: ArrayLike, bins: ArrayLike = 10, range: tuple[float, float] | None = None
) -> tuple[Var, Var]:
    """The count in each bin, and the edges. `bins` is rising edges, or a number of equal bins over
    `range`, which by default is that of `x`. Only the last bin holds its upper edge.
    """
    if isinstance(bins, int | np.integer):
        values = _operand("histogram", x, comparison_leader(x)).flatten()
        exact = _equal_edges(values, x, int(bins), range)
        edges = exact.astype(finfo(result_type(_operand("histogram", x), float)).dtype)
        limits = edges if is_inexact(values.dtype) and values.dtype != exact.dtype else exact
    else:
        values, limits = operands("histogram", (x, bins), comparison_leader(x, bins))
        if limits.ndim != 1 or limits.size < 2:
            raise ValueError(f"histogram: needs a vector of at least two edges, got {limits.shape}")
        limits = _required(limits, _rises(limits), bins, "histogram: the edges in bins must rise")
        values, edges = values.flatten(), operands("histogram", (x, bins))[1]
    # The first and last slots are for what lies outside.
    slots = _core.where(values == limits[-1], limits.size - 1, limits.searchsorted(values, "right"))
    return zeros(limits.size + 1, int, device=values.device).scatter_add(slots, 1)[1:-1], edges


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: float | None = None,
    right: float | None = None,
) -> Var:
    """The line through the points (xp, fp), with rising `xp`. Beyond its ends it is level."""
    given = operands("interp", (x, xp, fp))
    dtype, values = result_type(*given, 1.0), given[2]
    x, knots = operands("interp", (x, xp), comparison_leader(x, xp, beside=values))
    if knots.ndim != 1 or knots.shape != values.shape or knots.size == 0:
        raise ValueError(
            f"interp: xp and fp must be vectors of one length, got {knots.shape} and {values.shape}"
        )
    x, knots, values = (a.astype(result_type(a, _core.float64)) for a in (x, knots, values))
    knots = _required(knots, _rises(knots), xp, "interp: xp must rise")
    after = knots.searchsorted(x, "right")
    low, high = (after - 1).maximum(0), after.minimum(knots.size - 1)
    # Interpolate from the nearer point, so that the farther one's value cannot swamp it.
    rounds_up = knots[high] - x < x - knots[low]
    near, far = _core.where(rounds_up, high, low), _core.where(rounds_up, low, high)
    factor = _core.where((knots[far] - knots[near]).isinf(), 0.5, 1)
    width = knots[far] * factor - knots[near] * factor
    level = near == far
    share = _core.where(level, 0, x - knots[near]) * factor / _core.where(level, 1, width)
    y = _core.where(x.isnan(), x, _between(values[near], values[far], share))
    if left is not None:
        y = _core.where(x < knots[0], left, y)
    return (y if right is None else _core.where(x > knots[-1], right, y)).astype(dtype)
