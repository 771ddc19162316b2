"""Dense and sparse matrix products."""

import numpy as np
import scipy.sparse

import varjit as vj
from support import DTYPES, FLOATS, DeviceTest, eps, wide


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


class Sparse(DeviceTest):
    def matrix(self, shape, dtype=np.float32, density=0.5, index=np.int32):
        dense = (self.normal(*shape) * (self.rng.random(shape) < density)).astype(dtype)
        m = scipy.sparse.csr_array(wide(dense))
        parts = (m.data.astype(dtype), m.indices.astype(index), m.indptr.astype(index))
        return vj.sparse.CSR(parts, shape=shape), m

    def check(self, a, m, dtype, widths, rtol, atol):
        for width in widths:
            right = self.normal(m.shape[1], *width, dtype=dtype)
            left = self.normal(*width, m.shape[0], dtype=dtype)
            self.assertEqual((a @ right).dtype, dtype)
            self.assert_close(a @ right, m @ wide(right), rtol, atol)
            self.assert_close(left @ a, wide(left) @ m, rtol, atol)

    def test_shapes(self):
        for shape in ((5, 8), (8, 5), (5, 5), (8, 8), (0, 3), (3, 0)):
            self.check(*self.matrix(shape), np.float32, [(), (3,), (4,)], 0, 1e-5)

    def test_dtypes(self):
        for dtype in FLOATS:
            a, m = self.matrix((5, 8), dtype, index=np.int64)
            self.check(
                a, m, dtype, [(), (4,)], eps(dtype) / 2, 1e-10 if dtype == np.float64 else 1e-5
            )
        whole = vj.sparse.CSR(([2, 5], [1, 0], [0, 1, 2]), shape=(2, 2))
        self.assert_equal(whole @ [1, 10], np.array([20, 5]))
        self.assert_equal([1, 10] @ whole, np.array([50, 2]))

    def test_long_rows_and_wide_operands(self):
        self.check(*self.matrix((300, 700), density=0.3), np.float32, [(), (64,), (201,)], 0, 1e-4)

    def test_repeated_and_unsorted_columns_add_up(self):
        parts = ([2.0, 1.0, 3.0], [2, 0, 2], [0, 3])
        self.assert_equal(vj.sparse.csr_matmat(*parts, vj.eye(3), shape=(1, 3)), [[1, 0, 5]])
        self.assert_equal(
            vj.sparse.csr_matvec(*parts, [1.0], shape=(1, 3), transpose=True), [1, 0, 5]
        )

    def test_zeros_and_padding_are_skipped(self):
        data, v = vj.asarray([3, np.nan, 7]), vj.asarray([np.inf, 2])
        y = vj.sparse.CSR((data, [1, 0, 99], [0, 1, 1]), shape=(2, 2)) @ v
        d_data, d_v = vj.grad(y.sum(), [data, v])
        self.assert_equal(y, [6, 0])
        self.assert_equal(d_data, [2, 0, 0])
        self.assert_equal(d_v, [0, 3])

    def test_the_transposed_pattern_is_built_once(self):
        a, _ = self.matrix((9, 7))
        vj.eval(vj.ones(9) @ a)
        plan = vj.explain(vj.ones(9) @ a.with_data(a.data * 2))
        self.assertNotIn("sort", [kernel.template for kernel in plan.kernels])

    def test_transposed_values_are_kept_until_they_change(self):
        a, m = self.matrix((9, 7))
        v = vj.asarray(host := self.normal(9))
        replayed = vj.jit(lambda v: v @ a)
        for scale in (1, 2, 4):
            for product in (v @ a, replayed(v), replayed(v)):
                self.assert_close(product, wide(host) @ m * scale, atol=1e-5)
            self.assertEqual([k.template for k in vj.explain(v @ a).kernels], ["sparse"])
            a.data *= 2
            vj.eval(a.data)

    def test_transposed_values_follow_writes_through_dlpack(self):
        a = vj.sparse.CSR(([2.0, 5.0], [1, 0], [0, 1, 2]), shape=(2, 2), device="cpu")
        self.assert_equal([1.0, 10.0] @ a, [50, 2])
        exported = np.from_dlpack(a.data)
        for value in (3, 4):
            exported[0] = value
            self.assert_equal([1.0, 10.0] @ a, [50, value])

    def test_no_entries(self):
        self.assert_equal(vj.sparse.CSR(([], [], [0, 0, 0]), (2, 2)) @ vj.ones(2), [0, 0])
        bad = vj.sparse.CSR(([], [], [0, 5, 2]), (2, 2)) @ vj.ones(2)
        self.assertRaisesRegex(ValueError, "indptr must rise", bad.numpy)

    def test_a_bad_pattern_is_raised_by_the_read(self):
        for indices, indptr in (
            ([0, 3], [0, 1, 2]),
            ([-1, 0], [0, 1, 2]),
            ([0, 1], [0, 2, 1]),
            ([0, 1], [0, 1, 10**9]),
            ([0, 1], [1, 1, 2]),
        ):
            a = vj.sparse.CSR(([1.0, 2.0], indices, indptr), shape=(2, 3))
            gradient = vj.grad((a @ vj.ones(3)).sum(), a.data)
            for product in (a @ vj.ones(3), vj.ones(2) @ a, vj.ones(2) @ a, gradient):
                with self.assertRaisesRegex(ValueError, "CSR: .*indptr must rise"):
                    product.numpy()
