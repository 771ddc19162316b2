import itertools

import numpy as np
import scipy.special

import varjit as vj
from tests.support import DTYPES, FLOATS, DeviceTest, eps, evaluate, wide

# These reach each strategy of the row and column templates, with whole and partial vectors.
SHAPES = [(3, 2), (70, 24), (5, 1000), (3, 4099), (2, 300_000), (100_003, 3), (40_000, 64), (1, 7)]


class Reduce(DeviceTest):
    def test_every_set_of_axes(self):
        host = self.rng.integers(-9, 9, (3, 1, 5, 4)).astype(np.float32)
        x = vj.asarray(host)
        for count in range(5):
            for axes in itertools.combinations(range(4), count):
                self.assert_equal(x.sum(axes), host.sum(axes))
                self.assert_equal(x.T.max(axes, keepdims=True), host.T.max(axes, keepdims=True))

    def test_extremes_of_long_rows_with_nans_and_infinities(self):
        host = self.normal(4, 2100)
        host[0, 5], host[1, 1500], host[2, [40, 77]] = np.nan, np.nan, (np.inf, -np.inf)
        self.assert_equal(vj.asarray(host).max(1), host.max(1))
        self.assert_equal(vj.asarray(host).min(1), host.min(1))

    def test_tile_sizes(self):
        for shape in SHAPES:
            host = self.rng.integers(-9, 9, shape).astype(np.float32)
            x = vj.asarray(host)
            for axis in (0, 1, None):
                with self.subTest(shape=shape, axis=axis):
                    total, least = x.sum(axis), x.min(axis)
                    evaluate(total, least)
                    self.assert_equal(total, host.sum(axis))
                    self.assert_equal(least, host.min(axis))
                    self.assert_equal(x.argmax(axis), host.argmax(axis))

    def test_dtypes(self):
        for dtype in (*DTYPES, np.int8, np.uint8):
            host = self.rng.integers(0, 3, (6, 5)).astype(dtype)
            x = vj.asarray(host)
            names = ("sum", "prod", "max", "min", "any", "all", "argmax", "argmin")
            results = [getattr(vj, name)(x, 1) for name in names]
            evaluate(results)
            for name, result in zip(names, results, strict=True):
                with self.subTest(op=name, dtype=dtype.__name__):
                    self.assert_equal(result, getattr(np, name)(host, 1))

    def test_statistics(self):
        for dtype in FLOATS:
            host = (self.normal(9, 333) + 2).astype(dtype)
            x, exact = vj.asarray(host), wide(host)
            pairs = [
                (x.mean(1), exact.mean(1)),
                (x.var(1), exact.var(1)),
                (x.std(1, correction=1), exact.std(1, ddof=1)),
                (x.absmax(1), abs(exact).max(1)),
                (x.logsumexp(1), scipy.special.logsumexp(exact, 1)),
            ]
            evaluate(pairs)
            for result, expected in pairs:
                self.assertEqual(result.dtype, dtype)
                self.assert_close(result, expected, eps(dtype) * (4 if host.itemsize > 2 else 0.51))

    def test_along_an_axis_that_only_repeats(self):
        rows = vj.asarray([1.0, 2, 3, 4]).broadcast_to((3, 4))
        self.assert_equal(rows.sum(0), [3, 6, 9, 12])
        self.assert_equal(rows.max(0), [1, 2, 3, 4])
        self.assert_equal(rows.cumsum(0)[1], [2, 4, 6, 8])

    def test_empty(self):
        x = vj.zeros((2, 0))
        self.assert_equal(x.sum(1), [0, 0])
        self.assert_equal(x.prod(1), [1, 1])
        self.assert_equal(x.all(), np.True_)
        self.assert_equal(x.mean(), np.float32("nan"))
        self.assert_equal(x.max(0), np.zeros(0, np.float32))
        self.assert_equal(vj.grad(x.sum(), x), np.zeros((2, 0), np.float32))

    def test_nan_wins_and_ties_go_first(self):
        x = vj.asarray([2, np.nan, 7, np.nan])
        self.assert_equal(vj.stack([x.max(), x.min()]), [np.nan, np.nan])
        self.assert_equal(vj.stack([x.argmax(), x.argmin()]), [1, 1])

    def test_precision(self):
        self.assertEqual(vj.ones(60_000, "float16").sum().item(), 60_000)
        self.assertEqual(vj.full(3, 2**31 - 1, "int32").sum().item(), 3 * (2**31 - 1))

    def test_gradients_at_ties_and_zeros(self):
        for f, values, expected in (
            (vj.prod, [0.0, 2, 0], [0, 0, 0]),
            (vj.prod, [1e-25, 2e-25], [2e-25, 1e-25]),
            (lambda x: vj.maximum(x.astype("float16"), 0.1), [0.1], [0]),
            (lambda x: (x ** [0.0, 2]).sum(), [0.0, 0], [0, 0]),
            (lambda x: vj.maximum(x, 1).sum(), [0.0, 1, 2], [0, 0.5, 1]),
        ):
            x = vj.asarray(values)
            self.assert_close(vj.grad(f(x), x), expected, 3e-7)


class LongRows(DeviceTest):
    def test_a_long_row_of_short_runs_is_summed_as_columns(self):
        host = self.rng.integers(-3, 4, (3, 1000, 32, 5)).astype(np.float32)
        x = vj.asarray(host, requires_grad=True)
        totals = x.sum((1, 3))
        first = vj.explain(totals, target="sm_90").kernels[0]
        self.assertNotIn("i3", first.ir)
        self.assert_equal(totals, host.sum((1, 3)))
        seed = self.normal(3, 32)
        self.assert_equal(
            vj.grad(totals, x, seed), np.broadcast_to(seed[:, None, :, None], x.shape)
        )

    def check_variance(self, host, axes, rtol=2e-6):
        x, exact = vj.asarray(host), wide(host)
        mean = x.mean(axes, keepdims=True)
        centred = x - mean
        results = [mean, (centred * centred).mean(axes), (centred**2).mean(axes)]
        if self.device == "cuda":  # which reads x once
            self.assertLess(sum(k.bytes for k in vj.explain(results).kernels), 1.1 * host.nbytes)
        evaluate(results)
        # The plain formula measures from the rounded mean.
        drift = (wide(mean.numpy()) - exact.mean(axes, keepdims=True)).squeeze(axes) ** 2
        for result in results[1:]:
            expected = exact.var(axes) + drift * (self.device == "cpu")
            self.assert_close(result, expected.astype(np.float32), rtol, 1e-44)

    def test_a_variance_by_hand(self):
        for shape, axes in (((4100, 1031), 0), ((3, 1_500_001), 1), ((2, 7000, 32, 10), (1, 3))):
            with self.subTest(shape=shape):
                self.check_variance(self.normal(*shape), axes)
                self.check_variance(self.normal(*shape) + 30_000, axes)

    def test_a_variance_by_hand_at_the_ends_of_the_range(self):
        host = self.normal(4100, 1024)
        host[:, 0] *= 1e18  # whose squares overflow in their sum
        host[:, 1] *= 1e-17
        host[:, 2] = 7
        host[0, 3] = host[-1, 4] = 1e6
        host[0, 5] = host[-1, 6] = np.inf
        host[99, 7] = np.nan
        host[:2, 8] = 3e38, -3e38
        self.check_variance(host, 0, 2e-5)
