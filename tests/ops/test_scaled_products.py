"""scaled_matmul, against the product of the scaled operands in float64."""

import numpy as np
from ml_dtypes import float8_e4m3fn, float8_e5m2

import varjit as vj
from tests.support import DeviceTest, bfloat16, eps, wide
from tests.support.schedules import product_ranks, ranked


class Operand:
    def __init__(self, rng, shape, block, dtype):
        self.values = (rng.standard_normal(shape) * 8).astype(dtype)
        counts = [-(-size // side) for size, side in zip(shape, block, strict=True)]
        self.scale = rng.uniform(0.5, 2, counts).astype(np.float32)
        self.blocks = tuple(i // side for i, side in zip(np.indices(shape), block, strict=True))
        self.exact = wide(self.values) * self.scale[self.blocks]
        self.vars = vj.asarray(self.values), vj.asarray(self.scale)

    def gradients(self, seed):
        for_scale = np.zeros(self.scale.shape)
        np.add.at(for_scale, self.blocks, seed * wide(self.values))
        return seed * self.scale[self.blocks], for_scale


class Scaled(DeviceTest):
    def test_each_kind_of_block_with_gradients(self):
        for (m, k, n), left, right in (
            ((5, 48, 7), (5, 48), (48, 7)),
            ((5, 48, 7), (1, 48), (48, 1)),
            ((5, 256, 384), (1, 128), (128, 128)),
            ((131, 301, 257), (1, 128), (128, 128)),
            ((6, 96, 4), (3, 32), (96, 2)),
        ):
            a = Operand(self.rng, (m, k), left, float8_e4m3fn)
            b = Operand(self.rng, (k, n), right, float8_e5m2)
            exact, seed = a.exact @ b.exact, self.normal(m, n)
            error = 8 * eps(np.float32) * (abs(a.exact) @ abs(b.exact)).max()
            with self.subTest(left=left, right=right):
                rounded = vj.scaled_matmul(*a.vars, *b.vars)
                self.assertEqual(rounded.dtype, vj.bfloat16)
                self.assert_close(rounded, exact, eps(bfloat16) / 2, error)
                y = vj.scaled_matmul(*a.vars, *b.vars, dtype="float32")
                found = vj.grad(y, [*a.vars, *b.vars], seed)
                self.assert_close(y, exact, atol=error)
                exacts = *a.gradients(seed @ b.exact.T), *b.gradients(a.exact.T @ seed)
                for result, exact in zip(found, exacts, strict=True):
                    self.assertEqual(result.dtype, vj.float32)
                    self.assert_close(result, exact, atol=eps(bfloat16) * abs(exact).max())

    def test_a_batch_and_a_plain_number(self):
        a = Operand(self.rng, (3, 5, 16), (1, 1, 16), float8_e4m3fn)
        b = self.normal(16, 4).astype(float8_e4m3fn)
        y = vj.scaled_matmul(*a.vars, b, 0.3, dtype="float32")
        self.assert_close(y, a.exact @ wide(b) * 0.3, atol=1e-4)

    def test_scales_that_cancel_and_whole_ones(self):
        a, b = (vj.ones(shape, "float8_e4m3fn") for shape in ((4, 256), (256, 3)))
        for scales, expected in (((2.0**125, 2.0**-125), 256), ((2, 3), 1536)):
            y = vj.scaled_matmul(a, scales[0], b, scales[1])
            self.assert_equal(y, np.full((4, 3), expected, bfloat16))

    def test_sums_are_in_float32(self):
        a = np.array([[32] * 8192 + [1] + [-32] * 8192], float8_e4m3fn)
        y = vj.scaled_matmul(a, 0.5, np.ones((a.size, 8), float8_e4m3fn), 4.0)
        self.assert_equal(y, np.full((1, 8), 2, bfloat16))

    def test_mistakes(self):
        a, b = (vj.ones(shape, "float8_e4m3fn") for shape in ((4, 200), (200, 6)))
        for error, message, arguments in (
            (TypeError, "a must be float8_e4m3fn or", (a.astype("float16"), 1.0, b, 1.0)),
            (TypeError, "b_scale must be a float", (a, 1.0, b, vj.ones((1, 1), "int32"))),
            (ValueError, r"as many or none; got \(4, 200\) and \(4,\)", (a, vj.ones(4), b, 1.0)),
            (ValueError, "axis 0 .* neither equal blocks", (a, vj.ones((3, 1)), b, 1.0)),
            (ValueError, "could be 100 or 128", (a, vj.ones((4, 2)), b, 1.0)),
            (ValueError, r"200 columns, but \(4, 200\) has 4 rows", (a, 1.0, a, 1.0)),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                vj.scaled_matmul(*arguments)
        with self.assertRaisesRegex(TypeError, "dtype must be a float, got int32"):
            vj.scaled_matmul(a, 1.0, b, 1.0, dtype="int32")


class OnTensorCores(DeviceTest):
    def operand(self, shape, block, dtype):
        """Small integers and powers of two, whose sums are exact in any order."""
        x = Operand(self.rng, shape, block, dtype)
        values = self.rng.integers(-2, 3, shape).astype(dtype)
        scale = (2.0 ** self.rng.integers(-2, 3, x.scale.shape)).astype(np.float32)
        return values, scale, wide(values) * scale[x.blocks]

    def check(self, left, right, dtype=bfloat16, flips=True, pick=list):
        (a, a_scale, exact_a), (b, b_scale, exact_b) = self.operand(*left), self.operand(*right)
        given = [*map(vj.asarray, (a, a_scale, b.mT.copy() if flips else b, b_scale))]
        given[2] = given[2].mT if flips else given[2]

        def result():
            return vj.scaled_matmul(*given, dtype=dtype)

        ranks = product_ranks(result) if self.device == "cuda" else [0]
        self.assertTrue(ranks)
        for rank in pick(ranks):
            with self.subTest(left=left, right=right, rank=rank), ranked(rank):
                self.assert_equal(result(), (exact_a @ exact_b).astype(dtype))

    def test_scales_of_rows_and_columns_with_each_main_loop(self):
        self.check(((760, 400), (1, 400), float8_e4m3fn), ((400, 392), (400, 1), float8_e4m3fn))

    def test_scales_of_blocks_with_each_main_loop(self):
        self.check(((761, 403), (1, 128), float8_e4m3fn), ((403, 391), (128, 128), float8_e5m2))

    def test_batches_layouts_and_dtypes(self):
        for left, right, dtype in (
            (
                ((3, 200, 256), (1, 1, 128), float8_e5m2),
                ((3, 256, 256), (1, 256, 128), float8_e5m2),
                np.float16,
            ),
            (
                ((3, 200, 256), (3, 50, 256), float8_e5m2),
                ((256, 130), (128, 130), float8_e4m3fn),
                bfloat16,
            ),
            (
                ((1, 4096), (1, 4096), float8_e4m3fn),
                ((4096, 4096), (4096, 4096), float8_e4m3fn),
                bfloat16,
            ),
        ):
            self.check(left, right, dtype, False, lambda ranks: {ranks[0], ranks[-1]})

    def test_blocks_that_take_many_tiles(self):
        self.only_on("cuda")
        self.check(((4100, 384), (1, 128), float8_e4m3fn), ((384, 2048), (128, 128), float8_e4m3fn))

    def test_normal_numbers_and_their_gradients(self):
        """The tensor cores sum 128 terms to about 14 bits, and cut off the rest."""
        a = Operand(self.rng, (256, 1024), (1, 128), float8_e4m3fn)
        b = Operand(self.rng, (1024, 128), (128, 128), float8_e4m3fn)
        y, seed = vj.scaled_matmul(*a.vars, *b.vars), self.normal(256, 128, dtype=bfloat16)
        exact = a.exact @ b.exact
        bound = eps(bfloat16) / 2 * abs(exact) + 2**-13 * (abs(a.exact) @ abs(b.exact))
        exacts = *a.gradients(wide(seed) @ b.exact.T), *b.gradients(a.exact.T @ wide(seed))
        found = vj.grad(y, [*a.vars, *b.vars], seed)
        self.assertTrue((abs(wide(y.numpy()) - exact) <= bound).all())
        for result, exact in zip(found, exacts, strict=True):
            self.assert_close(result, exact, atol=eps(bfloat16) * abs(exact).max())
