"""vj.optimal_transport: its checks, Sinkhorn's iteration and the results."""

import math
import numbers
from typing import NamedTuple

from varjit import _core
from varjit._array.conversion import leader
from varjit._array.creation import full, zeros_like
from varjit._array.dtypes import finfo, result_type
from varjit._array.manipulation import broadcast_shapes
from varjit._autodiff.transforms import no_grad
from varjit._core import Var, where
from varjit._text import brief
from varjit._transforms.loops import while_loop
from varjit._transport.linearized import FixedPoint, Limits, gibbs_kernel, weighted_sum
from varjit._types import ArrayLike

_OP = "optimal_transport"
_MASS_TOLERANCE = 1e-3
_PATIENCE = 10  # iterations with no new least error, which in exact arithmetic never rises


class Transport(NamedTuple):
    """What `optimal_transport` returns. Each has the batch's axes first."""

    f: Var
    g: Var
    plan: Var
    cost: Var
    iterations: Var
    error: Var


class _State(NamedTuple):
    """In units of eps. The numbers of a problem keep a last axis of size 1."""

    f: Var
    g: Var  # fits the columns to b, given f
    next_f: Var  # fits the rows to a, given g
    error: Var
    least_error: Var
    idle: Var  # iterations since the least error
    iterations: Var
    settled: Var


def _soft_minimum(cost: Var, potential: Var, weights: Var, axis: int) -> Var:
    """Along `axis` of the cost, less the potential that lies along it."""
    shifts = where(weights > 0, potential + _core.log(weights), -math.inf)
    return -_core.logsumexp(_core.expand_dims(shifts, -3 - axis) - cost, axis)


def _iterate(cost: Var, a: Var, b: Var, limits: Limits) -> _State:
    """Each problem stops by itself. The marginals add up to 1."""
    rounding = finfo(cost.dtype).eps

    def goes_on(state: _State) -> Var:
        return ~(state.settled | state.error.isnan())

    def step(old: _State) -> _State:
        f = old.next_f
        g = _soft_minimum(cost, f, a, -2)
        next_f = _soft_minimum(cost, g, b, -1)
        error = weighted_sum(a, abs(_core.expm1(f - next_f)))
        idle = where(error < old.least_error, 0, old.idle + 1)
        # The potentials' last places decide how near the marginals can come.
        floor = rounding * (1 + weighted_sum(a, abs(f)) + weighted_sum(b, abs(g)))
        is_stuck = (idle >= _PATIENCE) & (error <= _core.minimum(floor, math.sqrt(rounding)))
        settled = (error <= limits.tol) | is_stuck
        least = _core.minimum(error, old.least_error)
        new = f, g, next_f, error, least, idle, old.iterations + 1, settled
        return _State(*(where(goes_on(old), x, y) for x, y in zip(new, old, strict=True)))

    f = _soft_minimum(cost, zeros_like(b), b, -1)
    unknown = full((*a.shape[:-1], 1), math.inf, a.dtype, device=a.device)
    count, no = zeros_like(unknown, _core.int32), zeros_like(unknown, _core.bool)
    start = _State(f, zeros_like(b), f, unknown, unknown, count, count, no)
    return while_loop(lambda state: goes_on(state).any(), step, start, limits.max_iters)


def _limits(tol: float, max_iters: int) -> Limits:
    if not isinstance(tol, numbers.Real):
        raise TypeError(f"{_OP}: tol must be a number, got {type(tol).__name__}")
    if not tol >= 0:
        raise ValueError(f"{_OP}: tol must be at least 0, got {tol}")
    if not 1 <= (most := _core._integer(_OP, "max_iters", max_iters)) < 2**31:
        raise ValueError(f"{_OP}: max_iters must be from 1 to 2**31 - 1, got {most}")
    return Limits(float(tol), most)


def _checked_eps(eps: float | Var, cost: Var) -> float | Var:
    complaint = f"{_OP}: eps must be positive and finite"
    if isinstance(eps, Var) and eps.shape == () and not eps.dtype.is_complex:
        eps = eps.astype(cost.dtype)
        return _core._required(eps, (eps > 0) & (eps < math.inf), complaint)
    if not isinstance(eps, numbers.Real):
        raise TypeError(f"{_OP}: eps must be a real number or a scalar Var, got {brief(eps)}")
    if not 0 < eps < math.inf:
        raise ValueError(f"{complaint}, got {eps}")
    return eps if isinstance(eps, float) and not hasattr(eps, "dtype") else float(eps)


def _check_operands(cost: Var, marginals: dict[str, Var]) -> None:
    if cost.ndim < 2 or 0 in cost.shape[-2:]:
        raise ValueError(f"{_OP}: cost needs shape (..., n, m) with n, m > 0, got {cost.shape}")
    for name, x in {"cost": cost, **marginals}.items():
        if x.dtype.is_complex:
            raise TypeError(f"{_OP}: {name} must be real, got {x.dtype}")
        if x.device != cost.device:
            raise ValueError(f"{_OP}: cost is on {cost.device}, but {name} is on {x.device}")
    for name, x in marginals.items():
        size = cost.shape[-2 if name == "a" else -1]
        if x.shape[-1:] != (size,):
            raise ValueError(
                f"{_OP}: a cost of shape {cost.shape} needs {name} of shape (..., {size}), "
                f"got {x.shape}"
            )


def _batch_shape(cost: Var, marginals: dict[str, Var]) -> tuple[int, ...]:
    try:
        return broadcast_shapes(cost.shape[:-2], *(x.shape[:-1] for x in marginals.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {x.shape}" for name, x in marginals.items())
        raise ValueError(
            f"{_OP}: the batch axes must broadcast, got cost {cost.shape}, {shapes}"
        ) from None


def _normalized(cost: Var, marginals: dict[str, Var]) -> tuple[Var, Var, Var]:
    """Both marginals over their totals, for each problem, and the mass that is moved."""
    batch = _batch_shape(cost, marginals)
    shares, totals = [], []
    for name, size in zip("ab", cost.shape[-2:], strict=True):
        if name not in marginals:
            shares.append(full((*batch, size), 1 / size, cost.dtype, device=cost.device))
            continue
        x = marginals[name].astype(cost.dtype)
        totals.append(total := x.sum(-1, True))
        ok = (x >= 0).all() & ((total > 0) & (total < math.inf)).all()
        complaint = f"{_OP}: {name} must be finite and not negative, with a total above 0"
        shares.append(_core._required(x / total, ok, complaint).broadcast_to((*batch, size)))
    a, b = shares
    if len(totals) < 2:
        return a, b, totals[0] if totals else full(1, 1, cost.dtype, device=cost.device)
    mass = totals[0] / 2 + totals[1] / 2
    roundings = [2 * finfo(x.dtype).eps for x in marginals.values() if x.dtype.is_float]
    slack = max([_MASS_TOLERANCE, *roundings])
    agree = (abs(totals[0] - totals[1]) <= slack * mass).all()
    complaint = f"{_OP}: the totals of a and b must be equal, but differ by over {slack:.1%}"
    return _core._required(a, agree, complaint), b, mass


def _potentials(cost: Var, a: Var, b: Var, limits: Limits) -> tuple[Var, Var, _State]:
    with no_grad():
        last = _iterate(cost, a, b, limits)
        # Any potential suits a point with no mass that reaches none.
        f = where(a > 0, last.f, where(last.next_f == math.inf, 0, last.next_f))
        g = where((b == 0) & (last.g == math.inf), 0, last.g)
    f, g = FixedPoint(limits)(cost, a, b, f, g)
    message = (
        f"{_OP}: did not converge to tol={limits.tol:g} in max_iters={limits.max_iters} "
        "iterations; see the result's error. A larger eps converges sooner"
    )
    f, g = (_core._warned(x, last.settled.all(), message) for x in (f, g))
    shift = ((a * f).sum(-1, True) - (b * g).sum(-1, True)) / 2
    return f - shift, g + shift, last


def optimal_transport(
    cost: ArrayLike,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    eps: float | Var,
    tol: float = 1e-6,
    max_iters: int = 1000,
) -> Transport:
    """The plan with marginals `a` and `b` that minimises sum(plan * cost) - eps * its entropy.

    `cost` is [..., n, m], and the marginals [..., n] and [..., m]. None means uniform. The plan is
    a[i] * b[j] * exp((f[i] + g[j] - cost[i, j]) / eps), and like a pending cost is not stored.
    `error` is the L1 distance of its marginals from those, as a share of their total. Reading a
    result that did not converge warns.
    """
    limits = _limits(tol, max_iters)
    given = {name: x for name, x in (("a", a), ("b", b)) if x is not None}
    beside = leader([cost, *given.values()])
    costs = _core._operand(_OP, cost, beside)
    marginals = {name: _core._operand(_OP, x, beside) for name, x in given.items()}
    _check_operands(costs, marginals)
    dtypes = [x.dtype for x in (costs, *marginals.values()) if x.dtype.itemsize > 2]
    costs = costs.astype(result_type(_core.float32, *dtypes), copy=False)
    eps = _checked_eps(eps, costs)
    rows, columns, mass = _normalized(costs, marginals)

    # An infinite cost forbids its pair, and must make no NaN of that pair's zero.
    is_forbidden = costs == math.inf
    finite = where(is_forbidden, 0, costs)
    scaled = where(is_forbidden, math.inf, finite / eps) if isinstance(eps, Var) else costs / eps
    f, g, last = _potentials(scaled, rows, columns, limits)
    plan = gibbs_kernel(scaled, f, g) * columns[..., None, :] * (mass * rows)[..., None]
    f, g = (eps * (x - _core.log(mass) / 2) for x in (f, g))
    total = (plan * finite).sum(-1).sum(-1)
    return Transport(f, g, plan, total, last.iterations[..., 0], last.error[..., 0])
