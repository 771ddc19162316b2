"""vj.optimal_transport, against Sinkhorn's iteration in NumPy and the POT library."""

import importlib.util
import re
import unittest
import warnings

import numpy as np
from scipy.special import logsumexp

import varjit as vj
from tests.support import DeviceTest, eps, wide
from tests.support.schedules import ranked

N, M, EPS = 7, 5, 0.5
TIGHT = {"eps": EPS, "tol": 1e-13}


def distances(x, y):
    return ((x[..., :, None, :] - y[..., None, :, :]) ** 2).sum(-1)


def reference(cost, a, b, eps=EPS):
    """f, g, the plan and its cost, after many more iterations than they need."""
    cost, a, b, g = wide(cost), wide(a), wide(b), np.zeros(len(b))
    for _ in range(500):
        f = -eps * logsumexp((g - cost) / eps, 1, b)
        g = -eps * logsumexp((f[:, None] - cost) / eps, 0, a[:, None])
    shift = (a @ f - b @ g) / (2 * a.sum())
    plan = np.exp((f[:, None] + g - cost) / eps + np.log(a)[:, None] + np.log(b))
    return f - shift, g + shift, plan, (plan * np.where(plan > 0, cost, 0)).sum()


class TransportTest(DeviceTest):
    device = "cpu"  # it has no tests, and so needs no twin

    def setUp(self):
        super().setUp()
        self.enterContext(warnings.catch_warnings())
        warnings.filterwarnings("error", "optimal_transport")

    def problem(self, n=N, m=M):
        a, b = (self.rng.uniform(0.2, 1, size) for size in (n, m))
        return self.rng.uniform(0, 2, (n, m)), a / a.sum(), b / b.sum()

    def assert_solves(self, found, cost, a, b, tolerance=1e-11):
        vj.eval(*found)
        for x, expected in zip(found[:4], reference(cost, a, b), strict=True):
            self.assert_close(x, expected, tolerance, tolerance)


class Values(TransportTest):
    def test_against_numpy(self):
        cost, a, b = self.problem()
        self.assert_solves(vj.optimal_transport(cost, a, b, **TIGHT), cost, a, b)
        self.assert_solves(vj.optimal_transport(cost, 9 * a, 9 * b, **TIGHT), cost, 9 * a, 9 * b)
        self.assert_solves(vj.optimal_transport(cost, 5 * a, **TIGHT), cost, 5 * a, np.ones(M))

    @unittest.skipUnless(importlib.util.find_spec("ot"), "needs POT")
    def test_against_pot(self):
        import ot

        cost, a, b = self.problem()
        plan = ot.sinkhorn(a, b, cost, 0.1, "sinkhorn_log", 10_000, 1e-12)
        found = vj.optimal_transport(cost, a, b, eps=0.1)
        self.assert_close(found.plan, plan, atol=1e-5)
        self.assert_close(found.cost, (plan * cost).sum(), atol=1e-5)

    def test_zero_marginals_and_forbidden_pairs(self):
        """The first row and column have no mass, and are far nearer each other than the rest."""
        cost, a, b = self.problem()
        a[:2], b[:2] = (0, a[:2].sum()), (0, b[:2].sum())
        cost[0, 1:] += 1000
        cost[1:, 0] += 1000
        cost[2, 3] = np.inf
        args = [vj.asarray(x, requires_grad=True) for x in (cost, a, b)]
        found = vj.optimal_transport(*args, **TIGHT)
        gradients = [x.numpy() for x in vj.grad(found.cost, args)]
        self.assert_solves(found, cost, a, b)
        self.assertTrue(all(np.isfinite(x).all() for x in gradients))
        self.assertFalse(gradients[0][0].any() or gradients[0][2, 3])
        # Mass may only be added to an empty row, so the difference is one-sided.
        step = 1e-7 * (np.eye(N)[0] - np.eye(N)[4])
        change = reference(cost, a + step, b)[3] - reference(cost, a, b)[3]
        self.assertAlmostEqual(gradients[1] @ step / change, 1, delta=1e-6)

    def test_the_error_is_that_of_the_marginals(self):
        cost, a, b = self.problem()
        found = vj.optimal_transport(cost, a, b, eps=0.1, tol=1e-3)
        plan = found.plan.numpy()
        error = abs(plan.sum(1) - a).sum() + abs(plan.sum(0) - b).sum()
        self.assert_close(found.error, error, atol=1e-12)
        self.assertLessEqual(error, 1e-3)
        fewer = found.iterations.item() - 1
        short = vj.optimal_transport(cost, a, b, eps=0.1, tol=1e-3, max_iters=fewer)
        with self.assertWarnsRegex(RuntimeWarning, f"did not converge .* max_iters={fewer} "):
            short.cost.item()

    def test_a_read_gives_each_different_warning(self):
        cost, a, b = self.problem()
        total = sum(vj.optimal_transport(cost, a, b, eps=0.1, max_iters=n).cost for n in (1, 2))
        with warnings.catch_warnings(record=True, action="always") as given:
            total.item()
        self.assertEqual(len(given), 2)

    def test_float32_stops_at_its_rounding(self):
        cost, a, b = (x.astype(np.float32) for x in self.problem())
        found = vj.optimal_transport(cost + 100, a, b, eps=EPS, tol=0)
        self.assertEqual(found.plan.dtype, vj.float32)
        self.assertLess(found.iterations.item(), 200)
        plan = reference(cost + 100, a, b)[2]
        self.assert_close(found.plan, plan, 10 * eps(np.float32) * 100 / EPS)

    def test_each_problem_of_a_batch_stops_by_itself(self):
        cost, a, b = self.problem()
        costs = np.stack([cost / 4, cost])

        def solve(cost):
            found = vj.optimal_transport(cost, a, b, **TIGHT)
            return *found, vj.grad(found.cost.sum(), cost)

        alone = [[x.numpy() for x in solve(vj.asarray(x, requires_grad=True))] for x in costs]
        self.assertLess(alone[0][4], alone[1][4])
        for batched in (solve(vj.asarray(costs)), vj.vmap(solve)(costs)):
            vj.eval(*batched)
            for found, *expected in zip(batched, *alone, strict=True):
                slack = 1 if found.dtype == vj.int32 else 1e-11
                self.assert_close(found, np.stack(expected), atol=slack)
            self.assertLess(*batched[4].tolist())

    def test_mistakes(self):
        cost, a, b = self.problem()
        for change, error, message in (
            ({"cost": a}, ValueError, "cost needs shape (..., n, m)"),
            ({"cost": cost[:0], "a": None}, ValueError, "n, m > 0, got (0, 5)"),
            ({"cost": cost * 1j}, TypeError, "cost must be real"),
            ({"a": b}, ValueError, "needs a of shape (..., 7), got (5,)"),
            ({"a": [a] * 2, "b": [b] * 3}, ValueError, "the batch axes must broadcast"),
            ({"eps": 0}, ValueError, "eps must be positive and finite, got 0"),
            ({"eps": "1"}, TypeError, "eps must be a real number"),
            ({"tol": -1}, ValueError, "tol must be at least 0"),
            ({"max_iters": 0}, ValueError, "max_iters must be from 1"),
            ({"a": 0 * a}, ValueError, "optimal_transport: "),
            ({"b": b + np.array([-1, 1, 0, 0, 0])}, ValueError, "b must be finite and not neg"),
            ({"a": 2 * a}, ValueError, "the totals of a and b must be equal"),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, re.escape(message)):
                vj.optimal_transport(
                    **{"cost": cost, "a": a, "b": b, **TIGHT, **change}
                ).cost.item()


class Gradients(TransportTest):
    def test_to_second_order(self):
        def solve(cost, a, b, eps):
            return vj.optimal_transport(cost, a, b, eps=eps, tol=1e-14)[:4]

        self.assertTrue(vj.gradcheck(solve, [*self.problem(3, 4), vj.asarray(EPS)], order=2))

    def test_jit_takes_other_points_and_another_eps(self):
        def slope(x, y, eps):
            return vj.grad(vj.optimal_transport(distances(x, y), eps=eps).cost, x)

        step = self.counted(slope)
        for epsilon in (2.0, 1.5, 1.25, 1.0):
            x, y = (vj.asarray(self.normal(size, 2, dtype=np.float64)) for size in (N, M))
            self.assert_close(step(x, y, epsilon), slope(x, y, epsilon).numpy(), atol=1e-12)
        self.assertLessEqual(self.runs, 2)


class Clouds(TransportTest):
    def results(self, x, y, **options):
        a = vj.ones(len(x), x.dtype) / len(x)
        found = vj.optimal_transport(distances(x, y), a, eps=2.0, **options)
        loss = found.cost + (found.f**2).mean() + (found.plan * y[:, 0]).sum(1).std()
        return loss, *vj.grad(loss, [x, y, a])

    def test_a_gpu_stores_no_pairs(self):
        x, y = (vj.asarray(np.zeros((200_000, 3), np.float32)) for _ in range(2))
        plan = vj.explain(*self.results(x, y), target="sm_90")
        self.assertLess(sum(kernel.bytes for kernel in plan.kernels), 10**9, plan)

    def test_streams_and_blocks_give_what_stored_pairs_do(self):
        x, y = (self.normal(size, 2, dtype=np.float64) for size in (700, 500))

        def run(**ranks):
            with ranked(**ranks):
                results = self.results(vj.asarray(x), vj.asarray(y), tol=1e-12)
                vj.reset_peak_bytes()
                before = vj.stats()["peak_bytes"]
                vj.eval(*results)
                return results, vj.stats()["peak_bytes"] - before

        found, peak = run(streams=True, blocks=2**17)
        self.assertLess(peak, 8 * len(x) * len(y) / 2)
        for result, expected in zip(found, run(streams=False, blocks=0)[0], strict=True):
            self.assert_close(result, expected.numpy(), atol=1e-9)
