"""Arrays that are stored in the order that a product reads them, or a view has their axes."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, wide
from tests.support.convolutions import Layer, channels_last
from varjit import nn


class Layouts(DeviceTest):
    def test_the_channels_stay_last_between_layers(self):
        x, seed = (channels_last(self.normal(16, 32, 24, 24, dtype=bfloat16)) for _ in range(2))
        weights = [channels_last(self.normal(32, 32, n, n, dtype=bfloat16)) for n in (3, 1, 3)]
        y = x
        for w in weights:
            h = nn.conv2d(y, w, padding="same")
            y = vj.maximum(y + nn.batch_norm(h, None, None, training=True), 0)
        plan = vj.explain(y, vj.grad(y, [x, *weights], seed))
        for kernel in plan.kernels:
            if kernel.bytes >= x.nbytes:
                self.assertNotEqual(kernel.template, "transpose", plan)
                self.assertNotIn("_copy", kernel.name, plan)
                self.assertNotIn(" / ", kernel.ir)

    def test_a_view_that_is_both_an_output_and_a_copied_operand(self):
        a, w, u = (
            self.rng.integers(-2, 3, s).astype(np.float32)
            for s in ((24, 20, 28), (24, 24), (28, 40))
        )

        def wanted_two_ways(xp, a, w, u):
            v = (b := a + 1).transpose(2, 1, 0).reshape(-1, 24)
            return (y := v @ w), b @ u, v, v * y

        def in_parts(xp, a, w, u):
            v = xp.concatenate([a + i for i in range(20)], 1).transpose(2, 1, 0).reshape(-1, 24)
            return v, v * (v @ w)

        for f in (wanted_two_ways, in_parts):
            vj.eval(found := f(vj, *map(vj.asarray, (a, w, u))))
            for result, exact in zip(found, f(np, *map(wide, (a, w, u))), strict=True):
                self.assert_equal(result, exact, "float32")

    def test_jitted_state_that_is_read_and_returned_with_its_axes_moved(self):
        start, w = (
            self.rng.integers(-1, 2, s).astype(np.float32) for s in ((16, 24, 16), (16, 16))
        )
        state, weight, exact = vj.asarray(start), vj.asarray(w), wide(start)

        @vj.jit
        def step(x):
            moved = (x + 1).transpose(2, 1, 0)
            x.assign(moved)
            return moved, moved.reshape(-1, 16) @ weight

        results = [step(state) for _ in range(5)]
        for moved, product in results:
            exact = (exact + 1).transpose(2, 1, 0)
            self.assert_equal(moved, exact, "float32")
            self.assert_equal(product, exact.reshape(-1, 16) @ w, "float32")
        self.assert_equal(state, exact, "float32")

    def test_operands_whose_kernels_keep_their_own_order(self):
        """Such an array cannot be stored as the convolution prefers, and is copied."""
        layer = Layer.of((8, 16, 8, 8), (8, 16, 3, 3))
        x, w, _ = (
            self.rng.integers(-2, 3, s).astype(bfloat16) for s in (layer.x, layer.weight, layer.y)
        )
        for f in (
            lambda xp, x: x - x.max(2, keepdims=True) + x.min(3, keepdims=True),
            lambda xp, x: xp.concatenate([x[:, i : i + 1] * (i % 3) for i in range(16)], 1),
            lambda xp, x: xp.stack([x, -x]).max(0),
            lambda xp, x: x.reshape(16, 8, 64).transpose(2, 1, 0).reshape(layer.x) * 2,
        ):
            h = f(vj, vj.asarray(x))
            exact = f(np, wide(x))
            expected = layer.expected(exact, w, np.zeros(layer.y))[2]
            vj.eval(
                found := (layer.forward(h, vj.asarray(w)), h, h.reshape(8, -1) @ h.reshape(8, -1).T)
            )
            gram = exact.reshape(8, -1) @ exact.reshape(8, -1).T
            for result, value in zip(found, (expected, exact, gram), strict=True):
                self.assert_equal(result, value.astype(bfloat16))
