"""Convolution and its transpose, against a sum over the taps in float64."""

import itertools
import math

import numpy as np
from scipy.signal import correlate

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, bfloat16, cases, eps, evaluate, python
from tests.support.convolutions import Layer
from varjit import nn


class Exact(DeviceTest):
    """Small integers add up exactly in any order."""

    def check(self, layer, dtype=np.float32):
        hosts = [
            self.rng.integers(-3, 4, s).astype(dtype) for s in (layer.x, layer.weight, layer.y)
        ]
        x, w, y = map(vj.asarray, hosts)
        for_x, for_w, for_y = layer.expected(*hosts)
        down, up = layer.forward(x, w), layer.transposed(y, w)
        found = down, *vj.grad(down, [x, w], y), up, *vj.grad(up, [y, w], x)
        evaluate(*found)
        for result, exact in zip(found, (for_y, for_x, for_w, for_x, for_y, for_w), strict=True):
            with self.subTest(layer):
                self.assert_equal(result, exact.astype(dtype))

    def test_random_layers(self):
        for seed in range(FIRST_SEED, FIRST_SEED + cases(16)):
            self.check(Layer.random(np.random.default_rng(seed)))

    def test_layers_of_many_blocks(self):
        for layer in (
            Layer.of((1, 3, 150, 131), (8, 3, 7, 7), 2, 3),  # windows straddle the tasks
            Layer.of((34, 50, 13, 14), (6, 50, 3, 3), 1, 1),  # a block ends within a tap
            Layer.of((1, 24, 5, 6), (260, 12, 3, 3), 1, 1),  # filters are shared out
            Layer.of((2, 2, 9000), (3, 2, 400), 3, 500, 2),  # a block ends within a line
            Layer.of((2, 4, 1, 3000), (2, 4, 3, 2), 5, 1),  # some inputs are in no window
            Layer.of((3, 700, 21, 20), (6, 350, 1, 1)),  # the input is its own patches
            Layer.of(
                (1, 30, 1, 900), (3, 30, 3, 5), 1, (2, 1), (2, 3)
            ),  # only a middle tap is inside
        ):
            self.check(layer)

    def test_float64(self):
        self.check(Layer.of((2, 60, 9, 8), (6, 30, 3, 2), (2, 1), (1, 2), (1, 2)), np.float64)
        self.check(
            Layer.of((2, 6, 4, 5, 6), (4, 3, 2, 3, 2), (1, 2, 3), (1, 0, 2), (2, 1, 1)), np.float64
        )

    def test_empty_arrays(self):
        for batch, channels, filters in ((0, 2, 3), (2, 0, 3), (2, 2, 0)):
            x, w = vj.ones((batch, channels, 5)), vj.ones((filters, channels, 3))
            y = nn.conv1d(x, w)
            found = y, nn.conv_transpose1d(y, w), *vj.grad(y.sum(), [x, w])
            shapes = (batch, filters, 3), x.shape, x.shape, w.shape
            for result, shape in zip(found, shapes, strict=True):
                self.assert_equal(result, np.zeros(shape, np.float32))


class Convolution(DeviceTest):
    def test_same_padding_a_bias_and_no_batch(self):
        x, w, b = (self.normal(*s, dtype=np.float64) for s in ((4, 9, 8), (6, 4, 4, 3), (6,)))
        padded = np.pad(x, [(0, 0), (1, 2), (1, 1)])
        expected = [
            correlate(padded, f, "valid", "direct")[0] + c for f, c in zip(w, b, strict=True)
        ]
        y = nn.conv2d(*map(vj.asarray, (x, w, b)), padding="same")
        self.assert_close(y, expected, atol=1e-13)

    def test_modules(self):
        for rank, kind in itertools.product((1, 2, 3), ("Conv", "ConvTranspose")):
            module = getattr(nn, f"{kind}{rank}d")(4, 6, 3, 2, 1, groups=2, dilation=2)
            w, b = module.weight.numpy(), module.bias.numpy().reshape(-1, *[1] * rank)
            if kind == "Conv":
                layer = Layer.of((2, 4, *[5] * rank), w.shape, 2, 1, 2)
                x = self.normal(*layer.x)
                expected = layer.expected(x, w, np.zeros(layer.y))[2]
            else:
                layer = Layer.of((2, 6, *[5] * rank), w.shape, 2, 1, 2)
                x = self.normal(*layer.y)
                expected = layer.expected(np.zeros(layer.x), w, x)[0]
            self.assert_close(module(vj.asarray(x)), expected + b, atol=1e-5)

    def test_bfloat16_rounds_once(self):
        for channels in (4, 1):
            layer = Layer.of((2, 4, 6, 6), (4, channels, 3, 3))
            hosts = [self.normal(*s, dtype=bfloat16) for s in (layer.x, layer.weight, layer.y)]
            (x, w, y), (for_x, _, for_y) = map(vj.asarray, hosts), layer.expected(*hosts)
            for found, exact in ((layer.forward(x, w), for_y), (layer.transposed(y, w), for_x)):
                self.assertEqual(found.dtype, vj.bfloat16)
                self.assert_close(found, exact, rtol=eps(bfloat16) / 2, atol=1e-6)

    def test_gradients_of_gradients(self):
        for channels in (2, 1):
            layer = Layer.of((2, 4, 5, 6), (4, channels, 3, 2), (2, 1), 1, (1, 2))
            shapes = layer.x, layer.weight, (4,), layer.y
            x, w, b, y = (vj.asarray(self.normal(*shape)) for shape in shapes)
            vj.gradcheck(layer.forward, [x, w, b])
            vj.gradcheck(lambda x, w, y, f=layer.forward: vj.grad(f(x, w), [x, w], y), [x, w, y])

    def test_a_weights_gradient_over_many_positions_does_not_stall(self):
        x, w = vj.ones((1, 2, 2**24 + 2**22 + 1)), vj.ones((2, 2, 2))
        self.assert_equal(
            vj.grad(nn.conv1d(x, w).sum(), w), np.full(w.shape, 2**24 + 2**22), "float32"
        )

    def test_plans_have_three_products_and_no_scatter(self):
        x = vj.asarray(self.normal(8, 16, 20, 20), requires_grad=True)
        for layer, products in (
            (nn.Conv2d(16, 32, 3, 2, 1), 3),
            (nn.Conv2d(16, 32, 1, 2), 3),
            (nn.ConvTranspose2d(16, 32, 3, 2, 1), 3),
            (nn.Conv2d(16, 16, 3, 1, 1, groups=16), 0),
        ):
            vj.eval(layer.parameters())
            y = layer(x)
            plan = vj.explain(vj.grad((y * y).sum(), [x, *layer.parameters()]))
            found = sum(k.template in ("blas", "product") for k in plan.kernels)
            self.assertEqual(found, products, plan)
            self.assertFalse([k for k in plan.kernels if k.name.startswith("scatter")], plan)
        self.assert_kernels(1, nn.conv2d(x, vj.asarray(self.normal(16, 1, 3, 3)), groups=16))

    def test_no_patches_are_stored(self):
        x, w = vj.asarray(self.normal(48, 8, 64, 64)), vj.asarray(self.normal(8, 8, 7, 7))
        y = nn.conv2d(x, w, padding=3)
        plan = vj.explain(y, vj.grad(y, [x, w], y))
        self.assertLessEqual(max(k.bytes_written for k in plan.kernels), 4 * x.size)
        self.assertEqual(sum(k.flops for k in plan.kernels), 6 * y.size * math.prod(w.shape[1:]))

    def test_a_transposed_convolution_stores_no_patches(self):
        self.only_on("cpu")
        for channels in (8, 128):
            x, w = (
                vj.asarray(self.normal(*s)) for s in ((4, channels, 64, 64), (channels, 1, 7, 7))
            )
            y = nn.conv_transpose2d(x, w, groups=8)
            plan = vj.explain(y)
            self.assertLessEqual(
                max(k.bytes_written for k in plan.kernels), max(x.nbytes, y.nbytes)
            )

    def test_bits_do_not_depend_on_the_number_of_cores(self):
        self.only_on("cpu")
        program = """
import hashlib, os
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(os.environ["CORES"])])
import numpy as np, varjit as vj
draw = np.random.default_rng(0).standard_normal
x, w = (vj.asarray(draw(s, np.float32)) for s in ((3, 48, 50, 50), (64, 48, 3, 3)))
y = vj.nn.conv2d(x, w)
print([hashlib.sha256(r.numpy().tobytes()).hexdigest() for r in (y, *vj.grad(y, [x, w], y))])
"""
        one, several = (python(program, CORES=n, VARJIT_DEVICE="cpu").stdout for n in (1, 64))
        self.assertEqual(one, several)

    def test_mistakes(self):
        x, w = vj.zeros((1, 4, 5, 5)), vj.zeros((2, 4, 3, 3))
        y, up = x[:, :2], nn.conv_transpose2d
        for error, message, call in (
            (ValueError, r"got \(1, 4, 5, 5\) and \(2, 4", lambda: nn.conv2d(x, w, groups=2)),
            (ValueError, r"bias must have shape \(2,\)", lambda: nn.conv2d(x, w, vj.zeros(1))),
            (TypeError, "bias must be an array or None", lambda: nn.conv2d(x, w, [1.0, 2.0])),
            (
                ValueError,
                "a window spans 5 × 7",
                lambda: nn.conv2d(x, w, dilation=np.array([2, 3])),
            ),
            (ValueError, "a window spans 7 × 7", lambda: nn.conv2d(x, w, dilation=3)),
            (ValueError, "needs a stride of 1", lambda: nn.Conv2d(4, 4, 3, 2, "same")),
            (ValueError, "padding must be at least 0", lambda: nn.Conv2d(4, 4, 3, padding=-1)),
            (ValueError, r"stride must be below 2\*\*31", lambda: nn.conv2d(x, w, stride=2**62)),
            (ValueError, "3 groups must divide", lambda: nn.Conv2d(4, 6, 3, groups=3)),
            (TypeError, "stride must be an int or two", lambda: nn.conv2d(x, w, stride=1.5)),
            (TypeError, "Conv3d: kernel_size .* or three", lambda: nn.Conv3d(1, 1, (3, 3))),
            (ValueError, r"conv1d: needs \(\[batch,\] channels, length", lambda: nn.conv1d(x, w)),
            (ValueError, r"weight \(groups \* c, f", lambda: up(x, w)),
            (ValueError, r"bias must have shape \(4,\)", lambda: up(y, w, vj.zeros(2))),
            (ValueError, "output_padding must be less", lambda: up(y, w, None, 2, 0, 2)),
            (ValueError, "leaves nothing", lambda: up(y, w, padding=4)),
            (TypeError, "padding must be an int", lambda: nn.ConvTranspose2d(2, 2, 3, 1, "same")),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                call()
