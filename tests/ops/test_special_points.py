"""Single inputs at which a textbook formula fails, and inputs that could be misread."""

import math

import numpy as np

import varjit as vj
import varjit.jittor as jt
from tests.support import DeviceTest, bfloat16, evaluate, wide

INF = math.inf


class Values(DeviceTest):
    def check(self, f, host, value, gradient, seed=None, rtol=1e-6):
        x = vj.asarray(host)
        y = f(x)
        slope = vj.grad(y, x, seed)
        evaluate(y, slope)
        self.assert_close(y, value, rtol)
        self.assert_close(slope, gradient, rtol)

    def test_the_slope_of_a_radius_that_overflows(self):
        self.check(lambda x: vj.hypot(x[0], x[1]), [3e38, 3e38], INF, [0.5**0.5] * 2)

    def test_norms_of_huge_and_tiny_vectors(self):
        for size in (1e19, 1e-30, 1e37):
            self.check(vj.norm, [3 * size, 4 * size], 5 * size, [0.6, 0.8])
        self.check(vj.norm, np.float32([3, 4]) * 2**-149, 5 * 2**-149, [0.6, 0.8])
        self.check(vj.norm, [3e38, 3e38], INF, [0.5**0.5] * 2)
        self.check(vj.norm, [3e19j, 4e19], 5e19, [0.6j, 0.8])
        for order in (0.5, 3, -2):
            self.check(lambda x, p=order: vj.norm(x, p), [0.0, 0], 0, [0, 0])

    def test_norms_over_any_axes_read_once(self):
        host = self.normal(3, 200_000) * np.float32([[1e30], [1e-30], [1]])
        x = vj.asarray(host)
        for axis in (0, 1, None):
            self.assert_kernels(1, vj.norm(x, axis=axis))
            self.assert_close(vj.norm(x, axis=axis), np.linalg.norm(wide(host), axis=axis), 1e-6)

    def test_a_long_mean_of_huge_numbers_reads_once(self):
        x = vj.asarray(np.full(1_000_003, 3e38, np.float32))
        self.assert_kernels(1, x.mean())
        self.assert_kernels(2, x[1:] - x[1:].mean())
        self.assert_close(x.mean(), 3e38, 1e-6)

    def test_equal_numbers_have_no_deviation(self):
        for f in (vj.std, vj.nanstd):
            for number in (3.0, 0.1, 1e30):
                self.check(f, [number] * 7, 0, [0] * 7)

    def test_statistics_of_large_integers(self):
        x = np.int64([1700000001, 1700000003, 1700000007])
        for found in (vj.std(x), vj.nanstd(x), vj.std(x + 2**62), vj.cov(x, ddof=0).sqrt()):
            self.assert_close(found, x.std(), 1e-6)
            self.assertEqual(found.dtype, vj.float32)

    def test_large_integers_round_exactly(self):
        for dtype in np.int64, np.uint64:
            least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
            sizes = [0, 5, 15, 25, 2**60 + 51, 10**18 + 250, 10**18 + 350, 5 * 10**18, 2**63 - 1]
            numbers = [n for n in (*sizes, *(-n for n in sizes), least, most) if n >= least]
            for decimals in -1, -2, -18, -19, -20, -400:
                expected = [min(max(round(n, decimals), least), most) for n in numbers]
                found = vj.round(np.array(numbers, dtype), decimals)
                self.assert_equal(found, np.array(expected, dtype))

    def test_a_float16_einsum_of_three_has_no_float16_on_the_way(self):
        big, small = np.float16([[256, 256]]), np.float16([[2**-10]])
        x = vj.asarray(small, requires_grad=True)
        y = vj.einsum("ij,kj,kl->il", big, big, x)
        self.assert_equal(y, np.float16([[128]]))
        self.assert_equal(vj.grad(y, x, small), np.float16([[128]]))
        rows, signs = np.float16([[2048, 1], [2048, 0]]), np.float16([[1, 1, 1], [-1, -1, -1]])
        y = vj.einsum("ij,j,ik->k", rows, np.float16([1, 1]), signs)
        self.assert_equal(y, np.float16([1, 1, 1]))

    def test_classes_that_are_nearly_certain(self):
        rest = 1 / (1 + math.exp(13))
        x = [40.0, 27]
        self.check(lambda x: vj.log_softmax(x)[0], x, math.log1p(-rest), [rest, -rest])
        self.check(lambda x: vj.softmax(x)[0], x, 1 - rest, np.array([1, -1]) * rest * (1 - rest))
        self.check(vj.logsumexp, [0.0, -40], math.exp(-40), [1, math.exp(-40)])

    def test_equal_logits_at_a_large_offset(self):
        self.check(lambda x: vj.log_softmax(x)[0], [2e6] * 3, -math.log(3), [2 / 3, -1 / 3, -1 / 3])

    def test_logsumexp_at_infinities(self):
        self.check(vj.logsumexp, [-INF, -INF], -INF, [0, 0])
        self.check(vj.logsumexp, [INF, 0], INF, [1, 0])
        self.check(vj.logsumexp, [INF, INF], INF, [0.5, 0.5])

    def test_the_gradients_of_products_do_not_divide(self):
        def running(x):
            return x.cumprod().sum()

        self.check(running, [1e-30, 1e-20, 1e20], 2e-30, [2, 1e-10, 0])
        self.check(running, [2, INF, 3], INF, [INF, 8, INF])
        self.check(lambda x: x.cumprod()[0], [2, INF, 3], 2, [1, 0, 0])
        self.check(vj.prod, [2, INF, 3], INF, [INF, 6, INF])

    def test_the_gradients_of_products_have_no_limit_on_the_way(self):
        x = np.float64([1e-300, 1, 1e200, 1e200])
        for f in (vj.prod, lambda x: x.cumprod()[-1]):
            x = vj.asarray(x)
            self.assert_close(vj.grad(f(x), x), [INF, 1e100, 1e-100, 1e-100], 1e-14)
        x = vj.asarray(np.float32([0.5] * 3000 + [2] * 3000))
        self.assert_equal(vj.grad(x.prod(), x), 1 / x.numpy())

    def test_the_gradient_of_a_product_over_several_axes(self):
        host, seed = self.normal(2, 3, 4), self.normal(3)
        x = vj.asarray(host)
        expected = wide(host).prod((0, 2), keepdims=True) / host * seed[:, None]
        self.assert_close(vj.grad(x.prod((0, 2)), x, seed), expected, 1e-6)

    def test_long_sums_do_not_stall(self):
        count = 2**24 + 2**22
        ones = vj.asarray(np.ones(count, bfloat16)).astype("float32")
        pairs = ones.reshape(-1, 2)
        found = [ones.sum(), ones.cumsum()[-1], ones.norm() ** 2, vj.vdot(ones, ones)]
        found += [ones.mean() * count, pairs.sum(0).sum(), ones.logsumexp().exp() / math.e]
        for total in found:
            self.assert_close(total, count, 1e-5)

    def test_interp_beside_infinities(self):
        found = vj.interp([0, 0.25, 1, 2, 3], [0, 1, 2], [1, INF, 5])
        self.assert_equal(found, [1, INF, INF, 5, 5])

    def test_the_jittor_layer(self):
        self.assert_close(jt.norm(jt.array([3e19, 4e19])).to_varjit().sum(), 5e19, 1e-6)
        self.assert_close(jt.norm(jt.array([30_000, 40_000])).to_varjit().sum(), 5e4, 1e-6)
        self.assert_close(jt.std(jt.array([-3e19, 3e19, 0])).to_varjit().sum(), 3e19, 1e-6)
        x = jt.array([3.0, 3, 3])
        self.assert_equal(jt.grad(x.std(), x).to_varjit(), [0, 0, 0])
        with self.assertRaisesRegex(ValueError, "argsort: int8 cannot hold the index 199"):
            jt.argsort(jt.zeros(200), dtype="int8")


class Inputs(DeviceTest):
    def test_falling_bins(self):
        self.assert_equal(vj.digitize([1, 2.5, 4], [5, 3, 2, 0]), [3, 2, 1])
        x = np.float32([-1, 0, 2, 2.5, 5, 6, np.nan])
        for bins in ([5, 2, 2, 0], [0, 2, 2, 5], [2, 2, 2, 2]):
            for right in (False, True):
                found = vj.digitize(x, vj.asarray(bins), right)
                self.assert_equal(found, np.digitize(x, bins, right))

    def test_errors_come_at_once_for_host_data_and_with_the_read_for_a_var(self):
        for f, host, message in (
            (lambda x: vj.histogram(x, 3)[0], [1, 2, np.nan, 3], "histogram: x holds a NaN"),
            (lambda x: vj.histogram(x, 3)[1], [1, 2, INF, 3], "histogram: x holds a NaN"),
            (lambda x: vj.histogram([1.0], x)[0], [1.0, 3, 2, 4], "histogram: the edges in bins"),
            (lambda x: vj.digitize([1.0], x), [1.0, 3, 2, 4], "digitize: bins must rise or fall"),
            (lambda x: vj.interp([1.0], x, x), [4.0, 3, 2, 1], "interp: xp must rise"),
        ):
            with self.subTest(message):
                self.assertRaisesRegex(ValueError, message, f, host)
                for lazy in (f(vj.asarray(host)), vj.jit(f)(vj.asarray(host))):
                    self.assertRaisesRegex(ValueError, message, lazy.numpy)

    def test_a_range_leaves_out_what_is_not_finite(self):
        self.assert_equal(vj.histogram([1, np.nan, INF, 3], 3, (0, 3))[0], [0, 1, 1])
        self.assertRaisesRegex(ValueError, "finite, rising", vj.histogram, [1.0], 3, (0, INF))

    def test_large_integers_are_not_rounded(self):
        host = np.int64([1, 2, 4, 7]) + 1_700_000_000
        x, edges = vj.asarray(host), [1_700_000_000.5, 1_700_000_002.5, 1_700_000_008.0]
        self.assert_equal(vj.histogram(x, 3)[0], np.histogram(host, 3)[0])
        self.assert_equal(vj.histogram(x, edges)[0], [2, 2])
        self.assert_equal(vj.digitize(x, edges), [1, 1, 2, 2])
        self.assert_equal(vj.interp(edges, x, [0, 1, 3, 6]), [0, 1.5, 6])
        self.assert_equal(x - 1_700_000_000.5, np.float32([0.5, 1.5, 3.5, 6.5]))
        self.assert_equal(x % vj.asarray(10.0), np.float32([1, 2, 4, 7]))
        self.assertFalse(vj.array_equal(x, x.astype("float32")))
        self.assertFalse(vj.allclose(x + 2**62, x + 2**62 + 1, 0, 0))

    def test_a_list_of_floats_is_counted_before_it_is_rounded(self):
        times = [1700000001.0, 1700000003.0, 1700000007.0]
        counts, edges = vj.histogram(times, 2)
        self.assert_equal(counts, np.histogram(times, 2)[0])
        self.assertEqual(edges.dtype, vj.float32)

    def test_no_argument_is_read_in_part(self):
        x = vj.asarray([3.0, 1, 2])
        self.assert_equal(vj.searchsorted(x, [2.5], sorter=[1, 2, 0]), [2])
        with self.assertRaisesRegex(ValueError, "sorter must have the shape"):
            vj.searchsorted(x, [2.5], sorter=[1])
        self.assertRaisesRegex(TypeError, "q must be real", vj.quantile, x, 0.5 + 1j)

    def test_isclose_at_the_ends_of_the_range(self):
        x = np.float32([3e38, 3e38, 1e-45, INF])
        found = vj.isclose(x, np.float32([-3e38, 3.00001e38, 0, 3e38]), atol=0)
        self.assert_equal(found, [False, True, False, False])

    def test_a_last_edge_that_repeats(self):
        x, edges = np.float32([0, 1, 2, 2]), [0, 2, 2]
        self.assert_equal(vj.histogram(x, edges)[0], np.histogram(x, edges)[0])
