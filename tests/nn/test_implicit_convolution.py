"""Convolution, in each way that a GPU's generated products can run it."""

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, bfloat16, cases, eps, wide
from tests.support.convolutions import Layer, channels_last
from tests.support.schedules import product_ranks, ranked
from varjit import nn


class Implicit(DeviceTest):
    """Small integers add up exactly in any order, and are then rounded once."""

    def draw(self, layer, dtype=bfloat16):
        return [self.rng.integers(-2, 3, s).astype(dtype) for s in (layer.x, layer.weight, layer.y)]

    def compare(self, results, expected, pick=list):
        ranks = product_ranks(results) if self.device == "cuda" else []
        for rank in pick(ranks or [0]):
            with self.subTest(rank=rank), ranked(rank):
                vj.eval(found := results())
                for x, exact in zip(found, expected, strict=True):
                    np.testing.assert_array_equal(
                        wide(x.numpy()), wide(exact.astype(x.numpy().dtype))
                    )

    def check(self, layer, hosts=None, pick=list, place=channels_last):
        hosts = hosts or self.draw(layer)
        x, w, y = map(place, hosts)

        def results():
            down = layer.forward(x, w)
            return [*vj.grad(down, [x, w], y), down]

        with self.subTest(layer):
            self.compare(results, layer.expected(*hosts), pick)

    def test_one_axis_with_each_main_loop(self):
        self.check(Layer.of((3, 72, 340), (136, 72, 5), 1, 4, 2))

    def test_two_axes_with_each_main_loop(self):
        self.check(Layer.of((7, 128, 12, 12), (264, 128, 3, 3), 1, 1))

    def test_three_axes_with_each_main_loop(self):
        self.check(Layer.of((2, 24, 7, 8, 9), (40, 24, 2, 3, 4), 1, (0, 1, 2), (3, 2, 1)))

    def test_boxes_of_half_a_line_with_each_main_loop(self):
        """The last step of each is half empty, but must take in no infinity."""
        for layer in (
            Layer.of((7, 96, 12, 12), (160, 96, 3, 3), 1, 1),
            Layer.of((3, 32, 301), (96, 32, 5), 2, 1),
        ):
            self.check(layer)
        x, w = np.ones((1, 32, 3), bfloat16), np.ones((32, 32, 3), bfloat16)
        x[0, 0, 0] = np.inf
        for convolve in (nn.conv1d, nn.conv_transpose1d):
            y = convolve(vj.asarray(x), vj.asarray(w)).numpy()
            self.assertEqual((y.max(), np.isnan(y).any()), (np.inf, False))

    def test_float32_exactly_and_in_tf32(self):
        for tf32 in (False, True):
            for layer in (
                Layer.of((5, 36, 12, 13), (140, 36, 3, 3), 1, 1),
                Layer.of((3, 20, 140), (10, 10, 4), 3, 2, 2),
            ):
                with vj.flag_scope(tf32=tf32):
                    self.check(layer, self.draw(layer, np.float32))

    def test_strides(self):
        for layer in (
            Layer.of((4, 64, 15, 18), (32, 64, 3, 3), 2, 1),  # each phase has its own taps
            Layer.of((4, 16, 16, 18), (32, 16, 4, 4), 2, 1),  # all have equally many
            Layer.of((4, 32, 15, 16), (24, 32, 1, 1), 2),  # most have none
            Layer.of((2, 16, 11, 12, 9), (24, 16, 3, 2, 5), (2, 1, 3), (3, 0, 1), (1, 2, 1)),
            Layer.of((2, 16, 23, 40), (16, 16, 3, 5), (2, 3), (5, 0), (2, 2)),
        ):
            self.check(layer, pick=lambda ranks: {ranks[0], ranks[-1]})

    def test_what_a_tensor_map_cannot_describe(self):
        for layer in (
            Layer.of((2, 16, 200), (16, 16, 20), 9, 3),
            Layer.of((1, 16, 3, 300), (16, 16, 1, 3), 1, (0, 129), (1, 129)),
            Layer.of((1, 16, 3, 300), (16, 16, 1, 3), 1, (0, 127), (1, 127)),  # but this it can
            Layer.of((1, 16, 2, 2, 40), (16, 16, 1, 1, 2), 1, (0, 0, 16), (1, 1, 32)),
            Layer.of((1, 16, 5), (16, 16, 5), 2**31 - 1),
        ):
            self.check(layer, pick=lambda ranks: ranks[:1])

    def test_few_channels_filters_and_positions(self):
        for layer in (
            Layer.of((2, 3, 37, 41), (64, 3, 7, 7), 2, 3),
            Layer.of((5, 1, 14, 14), (6, 1, 3, 3)),
            Layer.of((1, 19, 3, 3), (1, 19, 3, 3)),
            Layer.of((1, 70, 1, 1), (33, 70, 3, 3), 1, 1),
        ):
            self.check(layer, pick=lambda ranks: {ranks[0], ranks[-1]}, place=vj.asarray)

    def random_layers(self, first):
        for seed in range(first, first + cases({"cpu": 2, "cuda": 10}[self.device])):
            rng = np.random.default_rng(FIRST_SEED + seed)
            layer = Layer.random(rng)
            hosts = self.draw(layer, (bfloat16, np.float16)[seed % 2])
            place = (channels_last, vj.asarray)[seed // 2 % 2]
            self.check(layer, hosts, lambda ranks, rng=rng: [rng.choice(ranks)], place)

    def test_random_layers(self):
        self.random_layers(100)

    def test_more_random_layers(self):
        self.random_layers(600)

    def test_a_nan_stays_in_its_group(self):
        layer = Layer.of((3, 72, 9, 7), (15, 24, 3, 3))
        x, w, y = self.draw(layer)
        x[:, 24:48], w[5:10], y[:, 5:10] = np.nan, np.nan, np.nan
        self.check(layer, [x, w, y])

    def test_an_operand_that_is_not_aligned(self):
        def shifted(host):
            last = np.moveaxis(host, 1, -1)
            flat = vj.asarray(np.concatenate([last.ravel()[:1], last.ravel()]))
            return vj.moveaxis(flat[1:].reshape(last.shape), -1, 1)

        self.check(Layer.of((2, 16, 9, 9), (8, 16, 3, 3)), pick=lambda r: r[:1], place=shifted)

    def test_epilogues_of_blocks_that_take_many_tiles(self):
        self.only_on("cuda")
        layer = Layer.of((40, 16, 32, 31), (72, 16, 3, 3), 1, 1)
        hosts = [
            self.rng.integers(-1, 2, s).astype(bfloat16) for s in (layer.x, layer.weight, layer.y)
        ]
        x, w, skip = map(channels_last, hosts)
        bias = self.rng.integers(-1, 2, 72).astype(bfloat16)
        exact = np.maximum(
            layer.expected(*hosts)[2] + wide(bias)[:, None, None] + wide(hosts[2]), 0
        )
        bias = vj.asarray(bias)

        def results():
            y = vj.maximum(layer.forward(x, w, bias) + skip, 0)
            return y, y.astype("float32").sum((0, 2, 3))

        self.compare(results, (exact, exact.sum((0, 2, 3))))

    def test_epilogues_of_phases(self):
        """The phases of the odd axis are unequal, and some have no taps."""
        layer = Layer.of((12, 72, 31, 30), (24, 72, 3, 2), (2, 3), 1)
        hosts = [
            self.rng.integers(-1, 2, s).astype(bfloat16) for s in (layer.x, layer.weight, layer.y)
        ]
        skip, w, y = map(channels_last, hosts)
        exact = np.maximum(layer.expected(*hosts)[0] + wide(hosts[0]), 0)

        def results():
            x = vj.maximum(layer.transposed(y, w) + skip, 0)
            return x, x.astype("float32").sum((0, 2, 3))

        self.compare(results, (exact, exact.sum((0, 2, 3))))

    def test_a_bias_may_bring_a_float16_sum_into_range(self):
        x, w = vj.full((1, 16, 4), 64, "float16"), vj.full((8, 16, 2), 32, "float16")
        y = nn.conv1d(x, w, vj.full(8, -32768, "float16"))
        for_w = vj.grad(y, w, vj.ones_like(y))
        self.assert_equal(for_w, np.full(w.shape, 192, np.float16))
        self.assert_equal(y, np.full((1, 8, 3), 32768, np.float16))

    def test_normal_numbers_are_within_the_dtypes_bound_and_repeat(self):
        layer = Layer.of((16, 40, 20, 20), (48, 40, 3, 3), 2, 1)
        hosts = [self.normal(*s, dtype=np.float16) for s in (layer.x, layer.weight, layer.y)]
        x, w, y = map(vj.asarray, hosts)
        runs = [[*vj.grad(down := layer.forward(x, w), [x, w], y), down] for _ in range(2)]
        sizes = layer.expected(*map(np.abs, hosts))
        for first, second, exact, size in zip(*runs, layer.expected(*hosts), sizes, strict=True):
            bound = eps(np.float16) / 2 * np.abs(exact) + 8 * eps(np.float32) * size
            self.assertTrue((np.abs(wide(first.numpy()) - exact) <= bound).all())
            np.testing.assert_array_equal(first.numpy(), second.numpy())
