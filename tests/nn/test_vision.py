"""Pooling and BatchNorm, against NumPy in float64."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, eps, wide
from varjit import nn


def pooled(f, x, rows, columns):
    """f of each window, given the slices along each axis."""
    return np.stack([np.stack([f(x[..., r, c], (-2, -1)) for c in columns], -1) for r in rows], -2)


def padded(x, pad, value):
    return np.pad(x, [(0, 0)] * (x.ndim - 2) + [(pad, pad)] * 2, constant_values=value)


def steps(count, size, stride, dilation=1):
    return [slice(i * stride, i * stride + size * dilation, dilation) for i in range(count)]


class Pooling(DeviceTest):
    def test_values(self):
        x = self.normal(2, 3, 8, 5, dtype=np.float64) - 3
        low, zero, nan = (padded(x, 1, value) for value in (-np.inf, 0, np.nan))
        over = steps(5, 3, 2), steps(3, 3, 2)
        uneven = [slice(0, 3), slice(2, 6), slice(5, 8)], [slice(0, 3), slice(2, 5)]
        for layer, expected in (
            (nn.MaxPool2d(2), pooled(np.max, x, steps(4, 2, 2), steps(2, 2, 2))),
            (nn.MaxPool2d(3, 2, 1, 2), pooled(np.max, low, steps(3, 3, 2, 2), steps(2, 3, 2, 2))),
            # A fourth window across would start in the padding.
            (
                nn.MaxPool2d(2, 2, 1, ceil_mode=True),
                pooled(np.max, low, steps(5, 2, 2), steps(3, 2, 2)),
            ),
            (nn.AvgPool2d(3, 2, 1, True), pooled(np.mean, zero, *over)),
            (nn.AvgPool2d(3, 2, 1, True, False), pooled(np.nanmean, nan, *over)),
            (nn.AdaptiveAvgPool2d((2, 1)), pooled(np.mean, x, steps(2, 4, 4), steps(1, 5, 5))),
            (nn.AdaptiveAvgPool2d((3, 2)), pooled(np.mean, x, *uneven)),
        ):
            with self.subTest(layer):
                self.assert_close(layer(vj.asarray(x)), expected, atol=1e-14)
        self.assert_close(layer(vj.asarray(x[0])), expected[0], atol=1e-14)

    def test_gradients(self):
        x = vj.asarray(self.normal(2, 3, 8, 5))
        for layer in (nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1), nn.AdaptiveAvgPool2d((3, 7))):
            vj.gradcheck(layer, [x])

    def test_a_gradient_needs_no_scatter(self):
        x = vj.asarray(self.normal(8, 16, 20, 20), requires_grad=True)
        for layer in (nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(7)):
            y = layer(x)
            plan = vj.explain(vj.grad((y * y).sum(), x), target="sm_90")
            self.assertFalse([k for k in plan.kernels if k.name.startswith(("scatter", "gemm"))])

    def test_mistakes(self):
        x = vj.zeros((1, 4, 5, 5))
        for error, message, call in (
            (TypeError, "needs floats", lambda: nn.max_pool2d(x.astype("int32"), 2)),
            (ValueError, "height, width", lambda: nn.avg_pool2d(x[0, 0], 2)),
            (ValueError, "at most half", lambda: nn.MaxPool2d(2, padding=2)),
            (ValueError, r"axis 1 of x \(1, 4, 5, 5\)", lambda: nn.BatchNorm(1)(x)),
            (ValueError, "2 values a channel", lambda: nn.BatchNorm(4)(x[..., 0, 0])),
            (ValueError, "momentum from 0 to 1", lambda: nn.BatchNorm(4, momentum=2)),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                call()

    def test_ties_share_the_gradient_but_not_with_an_overhang(self):
        x = vj.asarray(np.full((1, 2, 3), -np.inf, np.float32))
        for ceil_mode, last in ((False, 0), (True, 0.5)):
            y = nn.max_pool2d(x, 2, ceil_mode=ceil_mode)
            self.assert_equal(vj.grad(y.sum(), x), [[[0.25, 0.25, last]] * 2])


class BatchNorm(DeviceTest):
    def test_training_and_eval_with_and_without_jit(self):
        for shape, momentum, wrap in (((6, 3), None, lambda f: f), ((4, 3, 5, 2), 0.25, vj.jit)):
            layer = nn.BatchNorm(3, 0.01, momentum)
            w, b = self.normal(2, 3)
            layer.load_state_dict({"weight": w, "bias": b}, strict=False)
            call, mean, variance, batches = wrap(lambda x, f=layer: f(x)), 0, 1, 0
            for training in (True, True, False, True, False):
                x = self.normal(*shape) * 2 + 5
                last = np.moveaxis(wide(x), 1, -1)
                rows = last.reshape(-1, 3)
                if training:
                    batches += 1
                    rate = momentum or 1 / batches
                    mean += rate * (rows.mean(0) - mean)
                    variance += rate * (rows.var(0, ddof=1) - variance)
                m, v = (rows.mean(0), rows.var(0)) if training else (mean, variance)
                layer.train(training)
                expected = np.moveaxis((last - m) / np.sqrt(v + 0.01) * w + b, -1, 1)
                self.assert_close(call(vj.asarray(x)), expected, atol=1e-5)
                self.assert_close(layer.running_mean, mean, rtol=1e-6)
                self.assert_close(layer.running_var, variance, rtol=1e-6)
            self.assertEqual(layer.num_batches_tracked.item(), 3)

    def test_statistics_stay_float32_and_survive_a_large_mean(self):
        x = (self.normal(64, 2) * 4 + 1000).astype(np.float16)
        layer = nn.BatchNorm1d(2, momentum=1).astype(vj.float16)
        y, x = layer(vj.asarray(x)), wide(x)
        self.assertEqual((y.dtype, layer.running_var.dtype), (vj.float16, vj.float32))
        self.assert_close(y, (x - x.mean(0)) / x.std(0), rtol=eps(np.float16), atol=1e-4)
        self.assert_close(layer.running_var, x.var(0, ddof=1), rtol=1e-5)

    def test_gradients(self):
        inputs = [vj.asarray(x) for x in (self.normal(4, 3, 5), *self.normal(2, 3))]
        vj.gradcheck(lambda x, w, b: nn.batch_norm(x, None, None, w, b, True), inputs)

    def test_a_network_trains_flat_in_memory(self):
        vj.random.seed(0)
        layers = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.AdaptiveAvgPool2d(1)]
        model = nn.Sequential(*layers, nn.Flatten())
        optimizer, labels = vj.optim.SGD(model.parameters(), 0.5), np.arange(16) % 2
        x = self.normal(16, 1, 6, 6) + np.float32(labels[:, None, None, None])
        x, labels, nodes = vj.asarray(x), vj.asarray(labels), []
        for _ in range(40):
            optimizer.step(nn.cross_entropy(model(x), labels))
            nodes.append(vj.stats()["live_nodes"])
        self.assert_kernels(0, list(model.state_dict().values()))
        self.assertLessEqual(nodes[-1], nodes[5])
        self.assert_equal(model.eval()(x).argmax(1), labels.numpy())
