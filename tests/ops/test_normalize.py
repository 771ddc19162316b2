"""Softmax, RMSNorm and Sinkhorn."""

import numpy as np
import scipy.special

import varjit as vj
from tests.support import FLOATS, DeviceTest, definitions, eps, evaluate, wide


def rounding(dtype):
    """One rounding to a 16-bit dtype, or a few to a wider one."""
    return eps(dtype) * (0.51 if np.dtype(dtype).itemsize == 2 else 16)


class Softmax(DeviceTest):
    def test_lengths_and_axes(self):
        for shape in ((4, 1), (33, 10), (3, 4096), (70, 40_000), (2, 100_001)):
            host = self.normal(*shape)
            for axis in (0, -1):
                with self.subTest(shape=shape, axis=axis):
                    self.assert_close(
                        vj.softmax(host, axis), scipy.special.softmax(wide(host), axis), 2e-6
                    )

    def test_dtypes(self):
        for dtype in FLOATS:
            host = self.normal(5, 64, dtype=dtype)
            self.assertEqual(vj.softmax(host).dtype, dtype)
            self.assert_close(
                vj.softmax(host), scipy.special.softmax(wide(host), -1), rounding(dtype)
            )
            self.assert_close(
                vj.log_softmax(host), scipy.special.log_softmax(wide(host), -1), rounding(dtype)
            )

    def test_large_and_masked_logits(self):
        self.assert_equal(vj.softmax([1e4, 1e4, -np.inf]), [0.5, 0.5, 0])


class RmsNorm(DeviceTest):
    def test_value_and_gradients(self):
        for dtype in FLOATS:
            x, g = self.normal(2, 7, 3, 200, dtype=dtype)
            w = self.normal(200, dtype=dtype)
            y, pullback = vj.vjp(vj.rms_norm, vj.asarray(x), vj.asarray(w))
            dx, dw = pullback(g)
            evaluate(y, dx, dw)
            self.assertEqual({y.dtype, dx.dtype, dw.dtype}, {vj.asarray(x).dtype})

            x, g, w = wide(x), wide(g), wide(w)
            scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)
            expected = scale * (g * w - x * scale**2 * (g * w * x).mean(-1, keepdims=True))
            noise = 32 * min(eps(dtype), eps(np.float32))  # of sums that cancel
            self.assert_close(
                y, definitions.rms_norm(x, w), rounding(dtype), 1e-7 * eps(dtype) + noise / 64
            )
            self.assert_close(dx, expected, rounding(dtype), noise)
            self.assert_close(dw, (g * x * scale).sum((0, 1)), rounding(dtype), noise)

    def test_squares_do_not_overflow_float16(self):
        self.assert_equal(vj.rms_norm(vj.full(8, 300, "float16")), np.ones(8, np.float16))

    def test_edges(self):
        self.assert_equal(vj.rms_norm(vj.zeros((2, 3))), np.zeros((2, 3), np.float32))
        self.assert_equal(vj.rms_norm([[-3.0], [2.0]], eps=0), [[-1], [1]])
        self.assertEqual(vj.rms_norm(vj.zeros((2, 0))).numpy().shape, (2, 0))


class Sinkhorn(DeviceTest):
    def check(self, logits, iters, rtol, atol):
        seed = self.normal(*logits.shape, dtype=logits.dtype)
        y, pullback = vj.vjp(lambda x: vj.sinkhorn(x, iters), vj.asarray(logits))
        value, gradient = definitions.sinkhorn(logits, iters, seed=seed)
        self.assertEqual(y.dtype, logits.dtype)
        self.assert_close(y, value, rtol, atol)
        self.assert_close(pullback(seed)[0], gradient, rtol, atol)

    def test_sizes(self):
        cases = (((1, 1), 2), ((300, 3, 5), 1), ((2, 3, 8, 8), 7), ((3, 20, 9), 4), ((2, 2), 70))
        for shape, iters in cases:
            with self.subTest(shape=shape, iters=iters):
                self.check(self.normal(*shape) * 2, iters, 0, 2e-6)

    def test_large_matrices(self):
        for shape in ((5, 64, 64), (3, 33, 100), (2, 128, 128), (1000, 700)):
            with self.subTest(shape=shape):
                self.check(self.normal(*shape) * 2, 20, 0, 2e-6)

    def test_extreme_logits(self):
        """The gradient of a sharp matrix is a difference of large terms, hence its tolerance."""
        for shape in ((500, 4, 4), (20, 16, 16), (2, 64, 64), (200, 150)):
            logits = self.rng.uniform(-100, 100, shape).astype(np.float32)
            masked = np.where(self.rng.random(shape) < 0.5, -np.inf, self.normal(*shape))
            masked[..., 0] = 0
            for host in (logits, 100 * np.sign(logits), masked):
                with self.subTest(shape=shape):
                    self.check(host, 20, 1e-5, 1e-5)

    def test_a_large_eps(self):
        for shape in ((9, 4, 4), (2, 40, 40)):
            host = self.normal(*shape)
            y, pullback = vj.vjp(lambda x: vj.sinkhorn(x, 6, eps=0.25), vj.asarray(host))
            value, gradient = definitions.sinkhorn(host, 6, 0.25, seed=host)
            self.assert_close(y, value, atol=1e-6)
            self.assert_close(pullback(host)[0], gradient, atol=1e-6)

    def test_dtypes(self):
        for dtype in FLOATS:
            self.check(
                self.normal(9, 2, 3, dtype=dtype),
                5,
                rounding(dtype),
                8 * min(eps(dtype), eps("f4")),
            )

    def test_any_layout(self):
        host = self.normal(81)
        x = vj.asarray(host)
        for f in (lambda x: x[1:].reshape(5, 4, 4), lambda x: x[:80].reshape(5, 4, 4).mT):
            self.assert_close(vj.sinkhorn(f(x)), definitions.sinkhorn(f(host)), atol=1e-6)
        self.assertEqual(vj.sinkhorn(vj.zeros((0, 4, 4))).numpy().shape, (0, 4, 4))

    def test_saves_only_the_logits(self):
        for size in (4, 16):
            x = vj.asarray(self.normal(64, size, size), requires_grad=True)
            before = vj.stats()["live_bytes"]
            y = vj.sinkhorn(x, 5)
            evaluate(y)
            self.assertEqual(vj.stats()["live_bytes"] - before, 4 * x.size)
            del y
