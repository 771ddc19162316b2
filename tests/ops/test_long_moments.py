"""Variances and norms along axes so long that a GPU takes their mean and variance in one pass."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, evaluate, wide

# Columns, long rows, short runs, and channels.
LAYOUTS = (
    ((70_001, 64), (0,)),
    ((8, 600_003), (1,)),
    ((2, 9001, 24, 10), (1, 3)),
    ((90, 12, 4000), (0, 2)),
)
COLUMNS = (60_000, 72)


def centred(host, axes):
    exact = wide(host)
    return exact - exact.mean(axes, keepdims=True)


class LongMoments(DeviceTest):
    def extremes(self):
        """Columns of every magnitude, with offsets, outliers and constants among them."""
        host = self.normal(*COLUMNS)
        host[:, :38] *= 10.0 ** np.arange(-37, 38, 2)
        host[:, 38:50] = (host[:, 38:50] + 30_000) * 10.0 ** np.arange(-36, 36, 6)
        host[:, 50] = np.sign(host[:, 50]) * np.finfo(np.float32).max
        host[:, 51:54] = [0, 1e-40, 3e38]
        host[0, 54:58] = [1e4, -1e9, 1e25, 3e38]
        host[-1, 58:62] = [1e4, -1e9, 1e25, 3e38]
        host[:30_000, 62:65] *= [1e-30, 1e-12, 1e30]
        return host

    def test_a_gpu_reads_them_once(self):
        if self.device == "cpu":
            self.skipTest("two passes are quicker on the CPU")
        for shape, axes in LAYOUTS:
            x = vj.asarray(np.zeros(shape, np.float32))
            kernels = vj.explain(x.mean(axes), x.var(axes), x.std(axes)).kernels
            large = [kernel for kernel in kernels if kernel.bytes >= 4 * x.size]
            self.assertEqual([kernel.schedule["passes"] for kernel in large], [1])

    def test_values(self):
        for shape, axes in LAYOUTS:
            for dtype, offset, rtol in (("float32", 30_000, 2e-6), ("float16", 9, 1e-3)):
                with self.subTest(shape=shape, dtype=dtype):
                    host = (self.normal(*shape) + offset).astype(dtype)
                    x = vj.asarray(host)
                    self.assert_close(x.var(axes, ddof=1), wide(host).var(axes, ddof=1), rtol)
                    self.assert_close(x.std(axes), wide(host).std(axes), rtol)

    def test_the_ends_of_the_range(self):
        host = self.extremes()
        for given, rtol in ((host, 2e-5), (host[:, :50].repeat(2, 1).astype(bfloat16), 4e-3)):
            self.assert_close(vj.std(given, 0), wide(given).std(0), rtol, 1e-44)
        self.assert_close(vj.var(host, 0), wide(host).var(0).astype(np.float32), 2e-5, 1e-44)

    def test_short_runs_at_the_ends_of_the_range(self):
        host = self.normal(20_001, 24, 10) + np.arange(10, dtype=np.float32)
        host *= (10.0 ** np.linspace(-36, 37, 24, dtype=np.float32))[:, None]
        self.assert_close(vj.std(host, (0, 2)), wide(host).std((0, 2)), 2e-6)

    def test_what_is_not_finite_gives_nan(self):
        host = self.normal(*COLUMNS)
        for column, (row, value) in enumerate(((0, np.inf), (-1, -np.inf), (777, np.nan))):
            host[row, column] = value
        self.assert_close(vj.std(host, 0), wide(host).std(0), 2e-6)

    def test_the_gradient(self):
        host = self.extremes()
        x = vj.asarray(host, requires_grad=True)
        spread = wide(host).std(0)
        expected = centred(host, 0) / np.where(spread > 1e-44, spread, np.inf)
        (gradient,) = vj.grad(x.std(0).sum() * len(host), [x])
        self.assert_close(gradient, expected, 2e-5, 2e-5)

    def test_the_second_derivative(self):
        host, v = self.normal(*COLUMNS) + 5, self.normal(*COLUMNS)
        x = vj.asarray(host, requires_grad=True)
        (first,) = vj.grad(x.std(0).sum() * len(host), [x])
        unit = centred(host, 0) / (spread := wide(host).std(0))
        expected = (centred(v, 0) - unit * (unit * v).mean(0)) / spread
        self.assert_close(vj.grad(first, [x], vj.asarray(v))[0], expected, atol=1e-5)

    def test_batch_norm(self):
        for host, axes in ((self.extremes(), (0,)), (self.normal(90, 12, 4000) + 300, (0, 2))):
            seed, layer = self.normal(*host.shape), vj.nn.BatchNorm(host.shape[1], momentum=1.0)
            x = vj.asarray(host, requires_grad=True)
            y = layer(x)
            by_x, by_weight = vj.grad(y, [x, layer.weight], vj.asarray(seed))
            evaluate(y, by_x, by_weight, layer.running_mean, layer.running_var)
            spread = np.sqrt(wide(host).var(axes, keepdims=True) + 1e-5)
            unit = centred(host, axes) / spread
            self.assert_close(y, unit, 2e-5, 2e-5)
            self.assert_close(by_weight, (seed * unit).sum(axes), 2e-5, 2e-3)
            expected = centred(seed, axes) - unit * (seed * unit).mean(axes, keepdims=True)
            np.testing.assert_allclose(by_x.numpy() * spread, expected, atol=2e-3)
            error = (layer.running_mean.numpy() - wide(host).mean(axes)) / spread.ravel()
            bound = 2e-7 * abs(wide(host).mean(axes)) / spread.ravel() + 1e-6
            np.testing.assert_array_less(abs(error), bound)
            variance = wide(host).var(axes, ddof=1).astype(np.float32)
            self.assert_close(layer.running_var, variance, 2e-5, 1e-37)

    def test_layer_norm(self):
        host = self.normal(8, 600_003) + 30_000
        host[:, 0] += np.arange(8) * 1000
        expected = centred(host, 1) / np.sqrt(wide(host).var(1, keepdims=True) + 1e-5)
        self.assert_close(vj.layer_norm(host), expected, 2e-5, 2e-4)
