"""How Sinkhorn's fixed point moves, by implicit differentiation.

In units of eps, the plan is a[i] * K[i, j] * b[j], where K = exp(f[i] + g[j] - cost[i, j]). The
potentials f and g solve K @ b = 1 and a @ K = 1. The Jacobian of those equations is

    J (x, y) = ((K @ b) * x + K @ (b * y), (a * x) @ K + (a @ K) * y).

It is singular, since a constant may move from f to g. So whatever uses the potentials must not
depend on that constant, and the totals of a and b must stay equal. Nothing divides by a marginal.
K stays a pending expression, and each product with it is a streamed sum.
"""

import math
from typing import NamedTuple

from varjit import _core
from varjit._array.creation import zeros_like
from varjit._array.dtypes import finfo
from varjit._autodiff.transforms import no_grad
from varjit._core import Var, where
from varjit._custom.function import Function
from varjit._transforms.loops import while_loop

Pair = tuple[Var, Var]  # a vector for the rows, and one for the columns

_TOLERANCE_SHARE = 0.01  # of the potentials', which leaves room for the condition number
_ROUNDINGS = 4


class Limits(NamedTuple):
    tol: float
    max_iters: int


def outer_sum(x: Var, y: Var) -> Var:
    return x[..., :, None] + y[..., None, :]


def weighted_sum(weights: Var, x: Var) -> Var:
    """Along the last axis, which is kept. What has no weight may be anything."""
    return (weights * where(weights > 0, x, 0)).sum(-1, True)


def gibbs_kernel(cost: Var, f: Var, g: Var) -> Var:
    """K. It is at most 1 / max(a[i], b[j]), so only pairs with next to no mass meet the bound."""
    bound = 0.7 * math.log(finfo(cost.dtype).max)
    exponent = outer_sum(f, g) - cost
    return _core.exp(where(exponent > bound, bound, exponent))


class Jacobian:
    def __init__(self, kernel: Var, a: Var, b: Var, limits: Limits) -> None:
        self.kernel, self.a, self.b, self.limits = kernel, a, b, limits
        # These are 1 at the fixed point. The true sums keep J semidefinite short of it too.
        self.row_sums, self.column_sums = (
            where(sums == 0, 1, sums) for sums in (self.by_rows(b), self.by_columns(a))
        )

    def by_rows(self, y: Var) -> Var:
        return (self.kernel * y[..., None, :]).sum(-1)

    def by_columns(self, x: Var) -> Var:
        return (self.kernel * x[..., :, None]).sum(-2)

    def solve_transposed(self, p: Var, q: Var) -> Pair:
        """J's transpose times (a * x, b * y) is (a, b) times J (x, y), so one solver does both."""
        p, q = p / self.row_sums, q / self.column_sums
        right_side = self.by_rows(q), self.by_columns(p)
        x, y = _Solve(self.limits)(self.kernel, self.a, self.b, *right_side)
        return p - self.a * x, q - self.b * y

    def pull_back(self, terms: Var, u: Var, v: Var) -> tuple[Var, Var, Var]:
        """The gradients of sum(terms * (u[i] * b[j] + a[i] * v[j])) for `terms`, a and b."""
        u, v = u[..., :, None], v[..., None, :]
        weights = u * self.b[..., None, :] + self.a[..., :, None] * v
        return weights, (terms * v).sum(-1), (terms * u).sum(-2)

    def solve(self, r: Var, s: Var) -> Pair:
        """A solution of J (x, y) = (r, s), with no gradient."""
        a, b = self.a, self.b
        # So that squares neither overflow nor vanish, whatever the seeds' size.
        unit = weighted_sum(a, abs(r)) + weighted_sum(b, abs(s))
        unit = where(unit == 0, 1, unit)
        r, s = r / unit, s / unit
        y = self._solve_columns(s - self.by_columns(a * r / self.row_sums))
        x = (r - self.by_rows(b * y)) / self.row_sums
        return x * unit, (s - self.by_columns(a * x)) / self.column_sums * unit

    def _solve_columns(self, right_side: Var) -> Var:
        """Conjugate gradients on the Schur complement, which is symmetric under the weights b."""
        a, b = self.a, self.b
        noise = _ROUNDINGS * finfo(b.dtype).eps
        enough = max(self.limits.tol * _TOLERANCE_SHARE, noise) ** 2

        def centred(y: Var) -> Var:
            return where(b > 0, y - weighted_sum(b, y), 0)

        def step(state: tuple[Var, ...]) -> tuple[Var, ...]:
            y, residual, direction, square = state
            there_and_back = self.by_columns(a * self.by_rows(b * direction) / self.row_sums)
            # A plan that falls into blocks has more null vectors, which rounding must not excite.
            image = centred((self.column_sums + noise) * direction - there_and_back)
            curvature = (b * direction * image).sum(-1, True)
            goes_on = (square > enough) & (curvature > 0)
            length = where(goes_on, square / curvature, 0)
            residual = centred(residual - length * image)
            new_square = where(goes_on, (b * residual * residual).sum(-1, True), 0)
            turned = where(goes_on, residual + new_square / square * direction, 0)
            return y + length * direction, residual, turned, new_square

        first = centred(right_side)
        start: tuple[Var, ...] = zeros_like(first), first, first, (b * first * first).sum(-1, True)
        most = self.limits.max_iters
        y, _, _, square = while_loop(lambda state: (state[3] > enough).any(), step, start, most)
        message = f"optimal_transport: a gradient did not converge in max_iters={most} iterations"
        return _core._warned(y, ~(square > max(enough, self.limits.tol**2)).any(), message)


class _Solve(Function):
    """`Jacobian.solve`, whose gradient is another such solve. So it has those of every order."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits

    def forward(self, kernel: Var, a: Var, b: Var, r: Var, s: Var) -> Pair:
        with no_grad():
            x, y = Jacobian(kernel, a, b, self.limits).solve(r, s)
        self.saved = kernel, a, b, x, y
        return x, y

    def backward(self, *seeds: Var) -> tuple[Var, ...]:
        kernel, a, b, x, y = self.saved
        jacobian, moves = Jacobian(kernel, a, b, self.limits), outer_sum(x, y)
        u, v = jacobian.solve_transposed(*seeds)
        weights, for_a, for_b = jacobian.pull_back(kernel * moves, u, v)
        return -weights * moves, -for_a, -for_b, u, v


class FixedPoint(Function):
    """Gives potentials that were found with no gradient the one that their equations imply."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits

    def forward(self, cost: Var, a: Var, b: Var, f: Var, g: Var) -> Pair:
        f, g = f.detach(), g.detach()
        self.saved = cost, a, b, f, g
        return f, g

    def backward(self, *seeds: Var) -> tuple[Var | None, ...]:
        cost, a, b, f, g = self.saved
        kernel = gibbs_kernel(cost, f, g)
        jacobian = Jacobian(kernel, a, b, self.limits)
        weights, for_a, for_b = jacobian.pull_back(kernel, *jacobian.solve_transposed(*seeds))
        return kernel * weights, -for_a, -for_b, None, None
