"""Runs docs/tutorial.md, and checks the ops that it builds."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit, softmax

import varjit as vj
from tests.support import DeviceTest, wide
from tests.support.pages import run


def windows(x, size, stride, padding, fill):
    padded = np.pad(wide(x), [(0, 0), (padding,) * 2, (padding,) * 2, (0, 0)], constant_values=fill)
    return sliding_window_view(padded, size, (1, 2))[:, ::stride, ::stride]


class Tutorial(DeviceTest):
    def setUp(self):
        super().setUp()
        self.ops = run("tutorial.md", self.device)

    def test_what_it_prints(self):
        self.assertIn("(8, 16, 16, 32)", self.ops.printed)
        self.assertIn("to order 2 match", self.ops.printed)

    def test_the_reference_pages_run(self):
        self.assertIn("[4., 6., 5.]", run("custom_ops.md", self.device).printed)
        self.assertIn("finite differences give", run("gradients.md", self.device).printed)

    def test_the_page_on_attention(self):
        page = run("attention.md", self.device)
        q, k, v = (wide(x.numpy()) for x in (page.q, page.k, page.v))
        i, j = np.ogrid[:256, :256]
        scores, table = q @ k.swapaxes(2, 3) / 8, page.table.numpy()
        for found, changed, seen in (
            (page.causal, scores, True),
            (page.local, 30 * np.tanh(scores / 30), i - j < 100),
            (page.packed, scores, (i < 100) == (j < 100)),
            (page.relative, scores + table[np.minimum(abs(i - j), 31)], True),
        ):
            weights = softmax(np.where((j <= i) & seen, changed, -np.inf), -1)
            np.testing.assert_allclose(wide(found.numpy()), weights @ v, atol=0.03)
        # Moving all of one cloud changes the loss as it does the distance between the means.
        gap = page.x.numpy().mean(0) - page.y.numpy().mean(0)
        np.testing.assert_allclose(page.pull.numpy().sum(0), 2 * gap, rtol=0.3)

    def test_the_page_on_layers_trains(self):
        vj.random.seed(0)
        self.assertLess(run("nn.md", self.device).loss.item(), 0.15)  # chance is 0.69

    def test_convolution(self):
        x, w = self.normal(2, 9, 8, 4), self.normal(3, 2, 4, 8)
        for stride, padding in ((1, 0), (2, 1), (3, 2)):
            expected = np.einsum("nhwcij,ijcf->nhwf", windows(x, (3, 2), stride, padding, 0), w)
            y = self.ops.conv2d(vj.asarray(x), vj.asarray(w), stride, padding)
            self.assert_close(y, expected, atol=1e-5)
        small = [x[:, :5, :4, :2], w[:, :, :2, :3]]
        self.assertTrue(vj.gradcheck(lambda x, w: self.ops.conv2d(x, w, 2, 1), small))

    def test_convolution_over_more_points_than_32_bits_can_number(self):
        if self.device == "cpu":
            self.skipTest("too slow for two cores")
        x, seed = self.rng.integers(-2, 3, (2, 40, 56, 56, 64)).astype(np.float32)
        w = self.rng.integers(-2, 3, (3, 3, 64, 64)).astype(np.float32)
        y, pullback = vj.vjp(lambda x, w: self.ops.conv2d(x, w, 1, 1), *map(vj.asarray, (x, w)))
        by_x, by_w = pullback(seed)
        patches, around = windows(x, (3, 3), 1, 1, 0), windows(seed, (3, 3), 1, 1, 0)
        self.assert_close(y, np.tensordot(patches, w, ((4, 5, 3), (0, 1, 2))))
        self.assert_close(by_x, np.tensordot(around, w[::-1, ::-1], ((4, 5, 3), (0, 1, 3))))
        self.assert_close(by_w, np.tensordot(patches, seed, ((0, 1, 2),) * 2).transpose(1, 2, 0, 3))

    def test_convolution_never_stores_its_windows(self):
        x = vj.asarray(self.normal(4, 64, 64, 8), requires_grad=True)
        w = vj.asarray(self.normal(3, 3, 8, 8), requires_grad=True)
        before = vj.stats()["live_bytes"]
        vj.reset_peak_bytes()
        y = self.ops.conv2d(x, w, padding=1)
        vj.eval(y)
        for _ in range(3):
            vj.eval(vj.grad(y, [x, w], y))
        # Even the windows of one filter would be 9 times as large as x.
        self.assertLess(vj.stats()["peak_bytes"] - before, 4 * x.nbytes)
        for stride, padding in ((1, 0), (1, 1), (2, 1)):
            y = self.ops.conv2d(x, w, stride, padding)
            self.assert_kernels(2, y)  # the first turns the weights
            plan = vj.explain(vj.grad(vj.tanh(y).sum(), [x, w]))
            self.assertLess(max(kernel.bytes for kernel in plan.kernels), 4 * x.nbytes, plan)

    def test_max_pooling(self):
        x = self.normal(2, 7, 6, 3) - 3
        for size, stride, padding in ((2, 2, 0), (3, 2, 1)):
            expected = windows(x, (size, size), stride, padding, -np.inf).max((4, 5))
            self.assert_close(self.ops.max_pool(vj.asarray(x), size, stride, padding), expected)
        self.assertTrue(vj.gradcheck(lambda x: self.ops.max_pool(x, 3, 2, 1), [x[:, :5, :4, :2]]))

    def test_gated_recurrence(self):
        gates, inputs = self.normal(2, 3, 700, 20)
        expected, h = np.zeros(inputs.shape), 0
        for t in range(700):
            z = expit(wide(gates[:, t]))
            h = expected[:, t] = (1 - z) * h + z * inputs[:, t]
        h = self.ops.gated_recurrence(vj.asarray(gates), vj.asarray(inputs))
        self.assert_kernels(1, h)
        self.assert_close(h, expected, atol=2e-6)
        small = [gates[:2, :6, :2], inputs[:2, :6, :2]]
        self.assertTrue(vj.gradcheck(self.ops.gated_recurrence, small))

    def test_kernel(self):
        x = self.normal(9, 1000) * np.linspace(0, 1, 9, dtype=np.float32)[:, None]
        lengths = np.linalg.norm(wide(x), axis=1, keepdims=True)
        self.assert_close(
            self.ops.clip_rows(vj.asarray(x), 10.0), x * np.minimum(10 / lengths, 1), 1e-5
        )
        self.assertTrue(vj.gradcheck(lambda x: self.ops.clip_rows(x, 1.0), [x[:6, :5]]))
