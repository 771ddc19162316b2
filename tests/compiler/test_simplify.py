"""The rewrite rules: what each makes of a graph, and that the values stay the same."""

import re

import ml_dtypes
import numpy as np

import varjit as vj
from tests.support import DeviceTest, wide


def ops(*results):
    """The simplified graph's ops, but for its inputs and constants."""
    names = re.findall(r"^%\d+ = (\w+)", vj.explain(*results).ir, re.MULTILINE)
    return [name for name in names if name not in ("input", "full")]


class CommonSubexpressions(DeviceTest):
    def setUp(self):
        super().setUp()
        self.a, self.b = self.normal(4, 6), self.normal(6, 6)
        self.x, self.w = vj.asarray(self.a), vj.asarray(self.b)

    def test_costly_work_is_done_once(self):
        for op, f in {
            "matmul": lambda xp, x, w: -x @ w.T,
            "sum": lambda xp, x, w: (x * x).sum(0),
            "cumsum": lambda xp, x, w: xp.cumsum(x[::-1], axis=1),
            "exp": lambda xp, x, w: xp.exp(x),
            "sort": lambda xp, x, w: xp.sort(x, axis=1),
        }.items():
            with self.subTest(op):
                once = vj.explain(f(vj, self.x, self.w) * 3)
                y = f(vj, self.x, self.w) * 3 - f(vj, self.x, self.w)
                self.assertEqual(len(vj.explain(y).kernels), len(once.kernels))
                if op != "sort":  # which is also the name of the composite around the call
                    self.assertEqual(ops(y).count(op), 1)
                self.assert_close(y, 2 * f(np, wide(self.a), wide(self.b)), 1e-5, 1e-5)

    def test_other_attributes_inputs_and_constants_are_other_values(self):
        x, a = self.w, wide(self.b)
        for f in (
            lambda x: x.sum(0) - x.sum(1),
            lambda x: x[:3].sum(0) - x[3:].sum(0),
            lambda x: x.sum(0) - x.T.sum(0),
            lambda x: (x * 2).sum(0) - (x * 3).sum(0),
        ):
            self.assertEqual(ops(y := f(x)).count("sum"), 2)
            self.assert_close(y, f(a), 1e-5, 1e-5)

    def test_a_plan_serves_constants_that_were_equal_at_first(self):
        for first, second in ((2.0, 2.0), (2.0, 5.0)):
            y = (self.x * first).sum(0) - (self.x * second).sum(0)
            self.assert_close(y, wide(self.a).sum(0) * (first - second), 1e-5, 1e-5)

    def test_random_arrays_stay_apart(self):
        y = vj.random.uniform(shape=(4, 6)).sum(0) - vj.random.uniform(shape=(4, 6)).sum(0)
        self.assertTrue((y.numpy() != 0).all())

    def test_a_repeat_that_is_held_can_be_read_and_differentiated(self):
        self.x.requires_grad = True
        first, second = self.x @ self.w, self.x @ self.w
        product = wide(self.a) @ wide(self.b)
        self.assert_close(y := first * second, product**2, 1e-5, 1e-5)
        self.assert_close(second, product, 1e-5, 1e-5)
        self.assert_close(vj.grad(y.sum(), self.x), 2 * product @ wide(self.b).T, 1e-5, 1e-4)

    def test_each_gather_reports_its_own_bad_index(self):
        index = vj.asarray([0, 5])
        good, bad = self.w[index].sum() + 1, self.x[index].sum() + 1
        vj.eval(good, bad)
        self.assert_close(good, wide(self.b)[[0, 5]].sum() + 1, 1e-5)
        self.assertRaises(IndexError, bad.item)


class Views(DeviceTest):
    def test_views_of_views_become_one(self):
        host = self.normal(4, 6, 2)
        for f in (
            lambda x: x[1:].transpose(2, 0, 1)[:, ::-1, ::2],
            lambda x: x.reshape(8, 6).reshape(2, 24),
            lambda x: x[:, 2:4].reshape(4, 4)[::2],
        ):
            self.assertEqual(len(ops(y := -f(vj.asarray(host)))), 2)
            self.assert_equal(y, -f(host))

    def test_views_that_strides_cannot_join_stay_two(self):
        host = self.normal(4, 6)
        y = -vj.asarray(host).T.reshape(24)
        self.assertEqual(ops(y), ["permute", "reshape", "negative"])
        self.assert_equal(y, -host.T.reshape(24))

    def test_the_gradient_of_a_view_is_found_from_its_strides(self):
        for shape, f in (
            ((3, 1, 4, 1), lambda x: x.transpose(3, 2, 1, 0)),
            ((1, 3, 1, 2), lambda x: x.transpose(2, 1, 3, 0)),
            ((3, 1, 4), lambda x: x[::-2, ::3, 3:0:-1]),
            ((3, 0, 4), lambda x: x[1:].transpose(2, 0, 1)),
            ((3, 4), lambda x: x[3:, 1:]),
        ):
            x, places = vj.ones(shape), f(np.arange(np.prod(shape)).reshape(shape))
            seed, expected = self.normal(*places.shape), np.zeros(x.size, np.float32)
            expected[places] = seed
            self.assert_equal(vj.grad(f(x), x, vj.asarray(seed)), expected.reshape(shape))


class Casts(DeviceTest):
    def test_only_an_exact_round_trip_is_dropped(self):
        given = np.array([1.1, -0.0, np.inf, np.nan, 1e-7, 6e4])
        for own, other, casts in (
            (np.float16, np.float32, 0),
            (ml_dtypes.bfloat16, np.float64, 0),
            (np.float32, np.float16, 2),
            (np.float16, ml_dtypes.bfloat16, 2),
        ):
            with self.subTest(own=own, other=other):
                y = -vj.asarray(given.astype(own)).astype(other).astype(own)
                self.assertEqual(ops(y).count("cast"), casts)
                self.assert_equal(y, -given.astype(own).astype(other).astype(own))

    def test_an_update_of_the_round_trip_leaves_its_source_alone(self):
        for keeps_wide in (False, True):
            x = vj.asarray(np.zeros(1 << 19, np.float32))
            kept = x.astype("float64")
            y = kept.astype("float32")
            kept = kept if keeps_wide else x
            del x
            y[:4] = 1
            self.assertEqual((y.numpy().sum(), kept.numpy().sum()), (4, 0))


class TupleScans(DeviceTest):
    def test_only_the_fields_in_use_are_left(self):
        a, b = self.normal(3, 5), self.normal(3, 5)
        products, sums = vj.associative_scan(
            lambda p, q: (p[0] * q[0], p[1] + q[1]), (vj.asarray(a), vj.asarray(b)), axis=1
        )
        self.assertEqual(re.findall(r"field=\d", vj.explain(sums).ir), ["field=1"])
        self.assertNotIn("result", ops(products, sums))
        self.assert_kernels(1, products, sums)
        self.assert_close(sums, wide(b).cumsum(1), 1e-5, 1e-6)
        self.assert_close(products, wide(a).cumprod(1), 1e-5)
