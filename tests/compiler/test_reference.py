"""The reference workloads. docs/architecture.md says how to run them under compute-sanitizer."""

import ml_dtypes
import numpy as np

import varjit as vj
from tests.support import DeviceTest, definitions, evaluate, wide


class Reference(DeviceTest):
    def test_sinkhorn(self):
        for count in (1, 4, 8, 32):
            logits = self.normal(count, 4, 4) * 3
            expected = definitions.sinkhorn(logits)
            y = vj.sinkhorn(vj.asarray(logits), iters=20, eps=1e-6)
            self.assert_kernels(1, y)
            self.assert_close(y, expected, atol=1e-6)
            np.testing.assert_allclose(wide(y).sum(-2), 1, rtol=0, atol=1e-4)
            worst, expected_worst = (abs(m.sum(-1) - 1).max() for m in (wide(y), expected))
            self.assertAlmostEqual(worst, expected_worst, delta=1e-5)

    def test_sinkhorn_extreme(self):
        logits = self.rng.uniform(-100, 100, (512, 4, 4)).astype(np.float32)
        masked = self.rng.random(logits.shape) < 0.3
        np.put_along_axis(masked, self.rng.integers(4, size=(512, 4, 1)), False, -1)
        logits[256:][masked[256:]] = -np.inf
        seed = self.normal(512, 4, 4)
        y, pullback = vj.vjp(vj.sinkhorn, vj.asarray(logits))
        value, gradient = definitions.sinkhorn(logits, seed=seed)
        self.assert_close(y, value, atol=1e-5)
        self.assert_close(pullback(seed)[0], gradient, atol=1e-5)

    def test_rms_norm_of_whole_numbers(self):
        for shape in ((16, 1024), (1, 127)):
            x = self.rng.integers(-5, 6, shape).astype(np.float16)
            w = self.rng.integers(-5, 6, shape[-1]).astype(np.float16)
            y = vj.rms_norm(vj.asarray(x), vj.asarray(w), eps=1e-5)
            self.assert_kernels(1, y)
            self.assertEqual(y.dtype, vj.float16)
            exact = definitions.rms_norm(x.astype(np.float32), w.astype(np.float32))
            actual = wide(self.read(y, x))
            nudged = [exact + ulps * np.spacing(exact) for ulps in (-4, 0, 4)]  # for near ties
            errors = [abs(actual - value.astype(np.float16)) for value in nudged]
            self.assertLess(np.min(errors, 0).max(), 0.001)

    def test_rms_norm_of_real_numbers(self):
        for shape in ((16, 1024), (1, 127)):
            x, w = self.normal(*shape, dtype=np.float16), self.normal(shape[-1], dtype=np.float16)
            expected = definitions.rms_norm(wide(x), wide(w)).astype(np.float16)
            actual = self.read(vj.rms_norm(vj.asarray(x), vj.asarray(w)), x)
            self.assertTrue(np.all(abs(wide(actual) - expected) <= np.spacing(abs(expected))))

    def check_cumsum(self, *shape):
        x, z = self.rng.random((2, *shape), np.float32)
        source, weights = vj.asarray(x, requires_grad=True), vj.asarray(z)
        for axis in range(len(shape)):
            value = np.cumsum(wide(x), axis)
            gradient = np.flip(np.cumsum(np.flip(wide(z), axis), axis), axis)
            for name in (axis, axis - len(shape)):
                y = vj.cumsum(source, name)
                dx = vj.grad((y * weights).sum(), source)
                for actual, expected in ((y, value), (dx, gradient)):
                    error = abs(self.read(actual, expected) - expected)
                    self.assertTrue(np.all(error <= 1e-5 * expected), (shape, name))

    def test_cumsum_small(self):
        for shape in ((20,), (3007,), (5, 5), (5, 6, 7, 8)):
            self.check_cumsum(*shape)

    def test_cumsum_2000x3007(self):
        self.check_cumsum(2000, 3007)

    def test_cumsum_nd(self):
        self.check_cumsum(16, 14, 14, 2048)

    def test_cumsum_nd_odd(self):
        self.check_cumsum(16, 14, 14, 2047)

    def channels_last(self):
        stored = self.normal(64, 64, 64, 64)
        return vj.asarray(stored).permute(0, 3, 1, 2), stored.transpose(0, 3, 1, 2)

    def test_max_makes_no_copy(self):
        x, host = self.channels_last()
        y = x.max(axis=(0, 1, 2, 3), keepdims=True)
        self.assertEqual([kernel.bytes for kernel in vj.explain(y).kernels], [host.nbytes + 4])
        self.assert_equal(y, host.max(keepdims=True))

    def test_scalar_add(self):
        x = self.normal(4, 4, 4, dtype=np.float16)
        for scalar in (5.0, 0.1):
            expected = (x.astype(np.float32) + np.float32(scalar)).astype(np.float16)
            self.assert_equal(vj.asarray(x) + scalar, expected)

    def test_amax_and_cast_read_once(self):
        x, host = self.channels_last()
        scale = np.full((1, 1, 1, 1), 120.5, np.float32)
        amax, cast = vj.absmax(x), (x * vj.asarray(scale)).astype(vj.float8_e4m3fn)
        moved = [kernel.bytes for kernel in vj.explain(amax, cast).kernels]
        self.assertEqual(moved, [host.nbytes + host.size + 8])
        evaluate(amax, cast)
        self.assert_equal(amax, abs(host).max())
        expected = np.clip(host * scale, -448, 448).astype(ml_dtypes.float8_e4m3fn)
        self.assertEqual(cast.dtype, expected.dtype)
        self.assertTrue(np.array_equal(cast.numpy().view(np.uint8), expected.view(np.uint8)))
