"""Recurrent layers, resampling, pooling and losses: their edges, plans and transforms.

test_layer_numerics.py has their formulas, and test_pytorch.py their options.
"""

import pickle

import numpy as np

import varjit as vj
from tests.support import DeviceTest, evaluate
from tests.support.pages import run
from varjit import nn


class Transforms(DeviceTest):
    def network(self):
        gru, norm = (
            nn.GRU(4, 3, bidirectional=True).astype("float64"),
            nn.GroupNorm(1, 2, affine=False),
        )

        def f(x, theta):
            y = nn.interpolate(norm(x), (3, 4), mode="bilinear")
            y = nn.grid_sample(y, nn.affine_grid(theta, (1, 2, 4, 4)), padding_mode="reflection")
            y = nn.max_unpool2d(*nn.max_pool2d(y, 2, return_indices=True), 2)
            y = gru(y[0])[0]
            chances = vj.sigmoid(y)
            loss = nn.cross_entropy(y[0], [0, 1, -100, 5], label_smoothing=0.1)
            return loss + nn.binary_cross_entropy(chances[0], chances[1]) + nn.huber_loss(y, 0)

        return f

    def test_vmap_and_jit(self):
        f = self.network()
        xs, thetas = (vj.asarray(self.normal(2, *s), "float64") for s in ((1, 2, 2, 3), (1, 2, 3)))
        mapped = self.counted(vj.vmap(f))
        for _ in range(2):
            self.assert_close(
                mapped(xs, thetas), [f(xs[i], thetas[i]).item() for i in (0, 1)], 1e-10
            )
        self.assertEqual(self.runs, 1)

    def test_second_gradients(self):
        def f(x, grid):
            y = vj.sigmoid(nn.grid_sample(x, grid))
            return nn.binary_cross_entropy(y[:, 0], y[:, 1])

        vj.gradcheck(f, [self.normal(1, 2, 2, 2), self.normal(1, 1, 2, 2) / 2], order=2)


class Recurrent(DeviceTest):
    def test_layers_and_directions(self):
        layer, x = nn.RNN(2, 3, 2, batch_first=True, bidirectional=True), self.normal(2, 4, 2)
        first, weights = self.normal(4, 2, 3), {k: w.numpy() for k, w in layer.state_dict().items()}
        y, last = np.float64(x), []
        for depth in range(2):
            halves = np.zeros((2, 2, 4, 3))
            for side, suffix in enumerate((f"_l{depth}", f"_l{depth}_reverse")):
                w, u, a, b = (
                    weights[f"{k}_{j}h{suffix}"] for k in ("weight", "bias") for j in "ih"
                )
                h = first[len(last)]
                for t in range(4)[:: -1 if side else 1]:
                    h = halves[side, :, t] = np.tanh(y[:, t] @ w.T + a + h @ u.T + b)
                last.append(h)
            y = np.concatenate(halves, -1)
        found = layer(x, first)
        evaluate(*found)
        self.assert_close(found[0], y, 0, 1e-5)
        self.assert_close(found[1], np.array(last), 0, 1e-5)

    def test_dropout_acts_between_layers_while_training(self):
        layer, x = nn.RNN(2, 3, 2, bias=False, dropout=1.0), self.normal(4, 2)
        self.assertEqual(layer(x)[1].numpy().any(-1).tolist(), [True, False])
        self.assertTrue(layer.eval()(x)[1].numpy().all())

    def test_no_steps(self):
        h = self.normal(1, 2, 3)
        y, last = nn.GRU(2, 3)(vj.zeros((0, 2, 2)), h)
        self.assertEqual(y.shape, (0, 2, 3))
        self.assert_equal(last, h)

    def test_the_input_s_product_leaves_the_loop(self):
        self.only_on("cpu")
        for kind in (nn.RNN, nn.LSTM, nn.GRU):
            plan = vj.explain(
                kind(256, 512)(vj.asarray(self.normal(9, 64, 256)))[0], target="sm_90"
            )
            self.assertEqual(str(plan).count("in a loop of 9 rounds"), 2, plan)


class Images(DeviceTest):
    def test_nearest_keeps_any_dtype_and_is_exact(self):
        x = vj.arange(26).reshape((1, 1, 26))
        self.assert_equal(nn.interpolate(x, 22)[0, 0], np.arange(22) * 26 // 22)
        found = nn.interpolate(x, scale_factor=1.7, mode="nearest-exact")[0, 0]
        self.assert_equal(found, (np.arange(44) * 10 + 5) // 17)

    def test_an_infinite_pixel_reaches_only_its_neighbours(self):
        x = vj.asarray([[[1, 3, -np.inf]]])
        self.assert_equal(
            nn.interpolate(x, 5, None, "linear", True), [[[1, 2, 3, -np.inf, -np.inf]]]
        )

    def test_points_far_outside(self):
        x = vj.asarray([[[[2.0, 3.0]]]])
        grid = vj.asarray([[[[p, 0] for p in (-np.inf, -1e30, 3e38, np.nan)]]])
        for padding, expected in (("zeros", [0, 0, 0, np.nan]), ("border", [2, 2, 3, np.nan])):
            self.assert_equal(nn.grid_sample(x, grid, padding_mode=padding), [[[expected]]])

    def test_the_gradient_of_a_resize_needs_no_sort(self):
        self.only_on("cpu")
        x = vj.asarray(self.normal(2, 8, 64, 64))
        for mode in ("nearest", "bilinear", "bicubic"):
            y = nn.interpolate(x, (101, 128), mode=mode)
            self.assertNotIn("sort", str(vj.explain(vj.grad((y * y).sum(), x), target="sm_90")))

    def test_pooling_of_volumes(self):
        x = self.normal(2, 4, 4, 6)
        blocks = x.reshape(2, 2, 2, 2, 2, 3, 2)
        values, indices = nn.max_pool3d(x, 2, return_indices=True)
        self.assert_equal(values, blocks.max((2, 4, 6)))
        picked = np.take_along_axis(x.reshape(2, -1), indices.numpy().reshape(2, -1), 1)
        self.assert_equal(values, picked.reshape(values.shape))
        self.assert_close(nn.AvgPool3d(2, ceil_mode=True)(x), blocks.mean((2, 4, 6)), 0, 1e-6)

    def test_an_empty_batch(self):
        x = vj.zeros((0, 4, 4, 4))
        for y, shape in (
            (nn.interpolate(x, 3, mode="bicubic"), (0, 4, 3, 3)),
            (nn.grid_sample(x, vj.zeros((0, 2, 3, 2))), (0, 4, 2, 3)),
            (nn.InstanceNorm2d(4, track_running_stats=True)(x), x.shape),
            (nn.fold(nn.unfold(x, 2), 4, 2), x.shape),
            (nn.max_unpool2d(*nn.max_pool2d(x, 2, return_indices=True), 2), x.shape),
        ):
            self.assertEqual(y.numpy().shape, shape)

    def test_running_statistics_of_instance_norm(self):
        layer, x = nn.InstanceNorm1d(2, momentum=1, track_running_stats=True), self.normal(3, 2, 5)
        layer(x)
        mean, variance = x.mean((0, 2))[:, None], x.var(2, ddof=1).mean(0)[:, None]
        self.assert_close(layer.eval()(x), (x - mean) / np.sqrt(variance + 1e-5), 1e-5, 1e-6)

    def test_an_older_pickle_of_a_pool(self):
        layer = nn.MaxPool2d(2)
        del layer.return_indices
        self.assertEqual(pickle.loads(pickle.dumps(layer))(vj.zeros((1, 4, 4))).shape, (1, 2, 2))
        found = pickle.loads(b"cvarjit.nn._pooling\nAdaptiveAvgPool2d\n.")
        self.assertIs(found, nn.AdaptiveAvgPool2d)


class Losses(DeviceTest):
    def test_one_hot(self):
        self.assert_equal(nn.one_hot([[2, 0]]), np.int64([[[0, 0, 1], [1, 0, 0]]]))
        for wrong in (3, -1):
            self.assertRaisesRegex(
                IndexError, f"one_hot: index {wrong} ", nn.one_hot([wrong], 3).numpy
            )

    def test_what_has_no_weight_may_be_anything(self):
        x = vj.asarray([[0, 0, -np.inf], [np.nan, np.inf, 0]], requires_grad=True)
        for loss, slopes in (
            (nn.cross_entropy(x, [0, -100], [1, 1, 0], label_smoothing=0.75), [-1 / 8, 1 / 8, 0]),
            (nn.cross_entropy(x[:1], [[0.5, 0.25, 0]]), [-1 / 8, 1 / 8, 0]),
        ):
            self.assert_close(loss, 0.75 * np.log(2), 1e-6)
            self.assert_close(vj.grad(loss, x), [slopes, [0] * 3], 1e-5)

    def test_certain_answers(self):
        x = vj.asarray([0.0, 0, 1, 1])
        loss = nn.binary_cross_entropy(x, [0, 1, 0, 1], reduction="none")
        self.assert_close(vj.grad(loss.sum(), x), [0, -1e12, 1e12, 0], 1e-6)
        self.assert_equal(loss, [0, 100, 100, 0])
        self.assertRaisesRegex(ValueError, "x must be from 0 to 1", nn.BCELoss()(x * 2, x).numpy)

    def test_smoothing_stores_no_probabilities(self):
        self.only_on("cpu")
        x, targets = vj.asarray(self.normal(128, 4000)), vj.asarray(np.arange(128))
        loss = nn.cross_entropy(x, targets, label_smoothing=0.1)
        moved = sum(k.bytes for k in vj.explain(loss, vj.grad(loss, x), target="sm_90").kernels)
        self.assertLess(moved, 2.01 * x.size * 4)


class Manual(DeviceTest):
    def test_the_examples(self):
        page = run("nn.md", self.device)
        self.assertIn("(4, 50, 32) (4, 4, 16)", page.printed)
        self.assert_close(page.mirrored, page.images.numpy()[..., ::-1], 0, 1e-5)


class Errors(DeviceTest):
    def test_messages(self):
        x, rows = vj.zeros((1, 4, 3, 3)), vj.zeros((2, 3))
        for error, message, f, *args in (
            (ValueError, "must divide the 4 channels, got 3", nn.group_norm, x, 3),
            (ValueError, "2 values a channel", nn.instance_norm, x[..., :1, :1]),
            (ValueError, "one of size and scale_factor", nn.interpolate, x),
            (ValueError, "'linear' needs .*length", nn.interpolate, x, 2, None, "linear"),
            (ValueError, "scale_factor must be above 0", nn.interpolate, x, None, -1.0),
            (ValueError, r"grid_sample: .* \(2, 3\)", nn.grid_sample, x, rows),
            (ValueError, "affine_grid: needs theta", nn.affine_grid, rows, x.shape),
            (ValueError, r"LSTM: needs x \(time, \[batch,\] 4\)", nn.LSTM(4, 2), rows),
            (TypeError, "must be a pair", nn.LSTM(3, 2), rows, rows),
            (ValueError, r"h must have shape \(1, 2\), got \(2, 3\)", nn.GRU(3, 2), rows, rows),
            (ValueError, "prelu: needs one weight, or 4", nn.prelu, x, rows[0]),
            (ValueError, r"fold: needs .* \* 4, 4\)", nn.fold, rows, 3, 2),
            (ValueError, r"channels \* 9", nn.pixel_shuffle, x, 3),
            (ValueError, "a weight for each class", nn.nll_loss, rows, [0, 1], [1.0]),
            (TypeError, "targets must be integers", nn.cross_entropy, rows, [0.0, 1.0]),
            (ValueError, "l1_loss: the shapes must be equal", nn.l1_loss, rows, rows[0]),
            (ValueError, "weight must broadcast", nn.binary_cross_entropy, rows, rows, x),
        ):
            with self.subTest(message):
                self.assertRaisesRegex(error, message, f, *args)
