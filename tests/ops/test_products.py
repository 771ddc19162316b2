"""Dense matrix products."""

import itertools

import numpy as np

import varjit as vj
from tests.support import DTYPES, DeviceTest, bfloat16, eps, wide


class Matmul(DeviceTest):
    def test_shapes(self):
        for left, right in (
            ((5,), (5,)),
            ((4, 5), (5,)),
            ((5,), (2, 5, 3)),
            ((2, 4, 5), (5, 3)),
            ((4, 5), (2, 5, 3)),
            ((2, 1, 4, 5), (3, 5, 1)),
            ((130, 257), (257, 65)),
            ((3, 1), (1, 4)),
            ((3, 0), (0, 2)),
            ((0, 3), (3, 2)),
        ):
            a, b = self.normal(*left), self.normal(*right)
            with self.subTest(left=left, right=right):
                self.assert_close(vj.asarray(a) @ b, wide(a) @ wide(b), atol=3e-7 * left[-1])

    def test_dtypes(self):
        for dtype in DTYPES:
            a, b = self.rng.integers(0, 4, (2, 24, 24)).astype(dtype)
            self.assert_equal(a @ vj.asarray(b), (wide(a) @ wide(b)).astype(dtype))

    def test_narrow_floats_accumulate_in_float32(self):
        ones = vj.ones((2, 6000), "float16")
        self.assert_equal(ones @ ones.T, np.full((2, 2), 6000, np.float16))

    def test_views_are_read_in_place(self):
        host = self.normal(12, 16)
        x = vj.asarray(host)
        for kernels, f in (
            (1, lambda x: x.T @ x),
            (1, lambda x: x[1:8, 3:9] @ x[::2, 1:]),
            (2, lambda x: x[:, ::2].T @ x),
            (2, lambda x: x[::-1].T @ x),
        ):
            self.assert_kernels(kernels, f(x))
            self.assert_close(f(x), f(wide(host)), atol=1e-5)

    def test_a_product_that_the_cpu_does_in_bands_of_rows(self):
        a = self.normal(4200, 4096)
        shift = vj.asarray(np.roll(np.eye(4096, dtype=np.float32), 1, 1))
        for left in (vj.asarray(a), vj.asarray(a.T.copy()).T):
            self.assert_equal(left @ shift, np.roll(a, 1, 1))

    def test_a_dtype_of_its_own(self):
        for given, asked in (
            (bfloat16, np.float32),
            (np.float16, np.float32),
            (np.float16, bfloat16),
            (np.float32, np.float16),
            (np.float32, np.float64),
            (np.int8, np.int32),
            (np.int32, np.float32),
            (np.bool_, np.int32),
        ):
            a, b = self.rng.integers(0, 50 if asked == np.float16 else 127, (2, 24, 24)).astype(
                given
            )
            with self.subTest(given=given, asked=asked):
                exact = (wide(a) @ wide(b)).astype(asked)
                self.assert_equal(vj.matmul(a, b, dtype=asked), exact)
        for given, asked in (("float32", "int64"), ("complex64", "float64"), ("int8", "bool")):
            with self.assertRaisesRegex(TypeError, f"dtype {asked} cannot hold a product"):
                vj.ones(2, given).matmul(vj.ones(2, given), dtype=asked)
        self.assertRaisesRegex(TypeError, "storage", vj.matmul, [1.0], [1.0], dtype="float8_e5m2")

    def test_float32_sums_of_any_layout(self):
        for dtype in (np.float16, bfloat16):
            host = self.rng.integers(-127, 127, (3, 9, 15)).astype(dtype)
            for operands in (
                lambda x: (x, x.mT),
                lambda x: (x[1].T, x[0, :, 1:]),
                lambda x: (x[0, :, 1], x[1, :, 2]),
                lambda x: (x[:, :1], x.mT),
                lambda x: (x, x[0, 0]),
            ):
                y = vj.matmul(*operands(vj.asarray(host)), dtype="float32")
                # The CPU's library has no 16-bit products, so there the operands are cast.
                uncast = host if self.device == "cuda" else np.float32(host)
                self.assert_kernels(1, vj.matmul(*operands(vj.asarray(uncast)), dtype="float32"))
                self.assert_equal(y, np.float32(np.matmul(*operands(wide(host)))))

    def test_gradients_of_float32_sums(self):
        # In float16 the seed is out of range, though the gradients are not.
        for dtype, size, seed_size in (
            (bfloat16, 1, 1),
            (np.float16, 1e-2, 1e5),
            (np.float16, 1e4, 1e-8),
        ):
            hosts = (self.normal(4, 5, 5) * size).astype(dtype)
            (a, b, da, db), seed = map(vj.asarray, hosts), self.normal(5, 5) * seed_size
            (x, y, dx, dy), s = wide(hosts), wide(seed)
            first = vj.grad(vj.matmul(a, b.T, dtype="float32"), [a, b], seed)
            second = vj.grad(first[0], b, da)
            _, tangent = vj.jvp(lambda a, b: vj.matmul(a, b.T, dtype="float32"), (a, b), (da, db))
            for found, exact, precision in (
                (first[0], s @ y, dtype),
                (first[1], s.T @ x, dtype),
                (second, s.T @ dx, dtype),
                (tangent, dx @ y.T + x @ dy.T, np.float32),
            ):
                self.assertEqual(found.dtype, precision)
                self.assert_close(found, exact, atol=2 * eps(precision) * abs(exact).max())
            if self.device == "cuda":
                plan = vj.explain(vj.grad(vj.matmul(a, b, dtype="float32"), [a, b], seed))
                products = [k.schedule for k in plan.kernels if k.template == "blas"]
                self.assertEqual([product["dtype"] for product in products], [str(a.dtype)] * 2)

    def test_partial_sums_are_never_rounded_to_16_bits(self):
        terms = np.array([32] * 8192 + [1] + [-32] * 8192 + [0] * 7)
        for dtype in (np.float16, bfloat16):
            for m, n in ((1, 1), (8, 8), (64, 128)):
                a, b = np.ones((m, len(terms)), dtype), np.tile(terms[:, None], n).astype(dtype)
                self.assert_equal(vj.asarray(a) @ b, np.ones((m, n), dtype))

    def test_a_scale_reaches_a_bias_along_rows_or_columns(self):
        a, b, bias = (self.rng.integers(-1, 2, s) for s in ((512, 64), (64, 512), (512,)))
        for dtype, shape in itertools.product((np.float32, bfloat16), ((512,), (512, 1))):
            x, w, shift = (vj.asarray(v.astype(dtype)) for v in (a, b, bias.reshape(shape)))
            self.assert_equal(
                3 * (x @ w + shift), (3 * (a @ b + bias.reshape(shape))).astype(dtype)
            )

    def test_a_batch_of_more_matrices_than_16_bits_can_number(self):
        a, b = (self.rng.integers(-1, 2, (70_000, *s), np.int8) for s in ((8, 24), (24, 8)))
        for dtype in ("float32", "bfloat16"):
            y = vj.asarray(a).astype(dtype) @ vj.asarray(b).astype(dtype)
            self.assert_equal(y.astype("int8"), a @ b)

    def test_more_results_than_31_bits_can_number(self):
        if self.device == "cpu":
            self.skipTest("takes 9 GB")
        self.take_much_memory()
        a, b = (self.rng.integers(-1, 2, s) for s in ((2**16 + 8, 16), (16, 2**15)))
        for f in (lambda y: y, abs):  # the library's, and one with an epilogue
            vj.eval(y := f(vj.asarray(a.astype(bfloat16)) @ b.astype(bfloat16)))
            self.assert_equal(y[-16:], f(a[-16:] @ b), "bfloat16")
            self.assert_equal(y[:, -1], f(a @ b[:, -1]), "bfloat16")

    def test_a_long_sum_does_not_stall(self):
        k = 2**24 + 2**22
        a = vj.asarray(np.ones((k, 2), np.float32))
        for total in (a[:, 0] @ a[:, 1], a[:, 0] @ a, a.T @ a, vj.einsum("ki,k->i", a, a[:, 0])):
            self.assert_equal(total, np.full(total.shape, k, np.float32))

    def test_a_long_sum_with_a_batch_a_remainder_and_gradients(self):
        host = self.rng.random((2, 2**17 + 4099, 3), np.float32)
        x, seed = vj.asarray(host, requires_grad=True), self.normal(2, 3, 3)
        y = x.mT @ x
        self.assert_close(y, wide(host).mT @ wide(host), 3e-6)
        self.assert_close(vj.grad(y, x, seed), wide(host) @ (seed + seed.mT), atol=2e-6)
        w = vj.ones((3, 1))
        self.assert_close(vj.grad((x @ w).sum(), w), wide(host).sum((0, 1))[:, None], 3e-6)
