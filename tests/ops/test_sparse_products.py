"""Products, sums, scaling and softmax of sparse matrices."""

import numpy as np
from hypothesis import given

import varjit as vj
from tests.support import FLOATS, DeviceTest, bfloat16, cases, eps, seeded, wide
from tests.support.matrices import (
    COO,
    CSR,
    FORMATS,
    any_entries,
    half_zeros,
    numbers,
    of_lengths,
    scattered,
)


class Products(DeviceTest):
    def test_shapes_and_dtypes(self):
        for dtype in (*FLOATS, np.complex64, np.complex128):
            double = dtype in (np.float64, np.complex128)
            rtol = eps(dtype) / 2 if dtype in (np.float16, bfloat16) else 0
            for shape in ((5, 8), (8, 5), (5, 5), (8, 8)):
                x = half_zeros(self.rng, shape, dtype)
                for kind in FORMATS:
                    a = kind.fromdense(x)
                    for b, dense in ((a, wide(x)), (a.T, wide(x).T)):
                        for width in ((), (3,), (4,)):
                            v = numbers(self.rng, (b.shape[1], *width), dtype)
                            self.assertEqual((b @ v).dtype, dtype)
                            self.assert_close(
                                b @ v, dense @ wide(v), rtol, 1e-10 if double else 1e-5
                            )

    def test_any_matrix(self):
        @seeded(80)
        @given(any_entries())
        def check(entries):
            a, m = entries.matrix(), entries.scipy.tocsr()
            for width in ((), (2,), (7,), (0,)):
                right = self.normal(m.shape[1], *width, dtype=np.float64)
                left = self.normal(*width, m.shape[0], dtype=np.float64)
                self.assert_close(a @ right, m @ right, atol=1e-10)
                self.assert_close(left @ a, left @ m, atol=1e-10)

        check()

    def test_the_functions(self):
        for kind, name in ((CSR, "csr"), (COO, "coo")):
            entries = scattered(self.rng, kind, (5, 8), 20, padding=3, index=np.int64)
            for suffix, width in (("matvec", ()), ("matmat", (3,))):
                function = getattr(vj.sparse, f"{name}_{suffix}")
                for transpose, m in ((False, entries.scipy), (True, entries.scipy.T)):
                    v = self.normal(m.shape[1], *width)
                    parts = map(vj.asarray, (entries.data, *entries.index))  # with any padding
                    y = function(*parts, v, shape=(5, 8), transpose=transpose)
                    self.assert_close(y, m @ wide(v), atol=1e-5)

    def test_a_transpose_is_not_the_matrix(self):
        for kind in FORMATS:
            self.assert_equal(kind.fromdense([[0, 2], [5, 0]]).T @ [1, 10], np.array([50, 2]))

    def test_what_is_not_stored_meets_no_infinity(self):
        for kind in FORMATS:
            for nnz in (None, 6):
                a = kind.fromdense([[0.0, 3], [0, 0]], nnz)
                self.assert_equal(a @ [np.inf, 2], [6, 0])
                self.assert_equal(a @ np.tile([[np.inf], [2]], 40), np.tile([[6.0], [0]], 40))

    def test_a_stored_zero_does(self):
        self.assert_equal(CSR(([0.0], [0], [0, 1]), (1, 1)) @ [np.inf], [np.nan])

    def test_stacks_and_strided_operands(self):
        entries = scattered(self.rng, CSR, (7, 5), 20)
        a, m = entries.matrix(), entries.scipy.toarray()
        right, left, spaced = self.normal(2, 3, 5, 4), self.normal(2, 3, 7), self.normal(11, 17)
        self.assert_close(a @ right, m @ right, atol=1e-5)
        self.assert_close(left @ a, left @ m, atol=1e-5)
        vj.eval(x := vj.asarray(spaced))
        for view in (
            lambda x: x[1::2, 1:],
            lambda x: x[:8, :5].T,
            lambda x: x.ravel()[1:41].reshape(5, 8),
        ):
            self.assert_close(a @ view(x), m @ view(spaced), atol=1e-5)

    def test_mixed_dtypes(self):
        for left, right, result in (
            (np.float16, np.float32, np.float32),
            (np.float32, np.complex64, np.complex64),
            (np.complex128, bfloat16, np.complex128),
            (np.bool_, np.float32, np.float32),
            (np.int8, np.int8, np.int8),
            (np.bool_, np.bool_, np.bool_),
        ):
            x, v = np.array([[0, 100], [5, 1]]).astype(left), np.full((2, 9), 2).astype(right)
            self.assert_equal(CSR.fromdense(x) @ v, x.astype(result) @ v.astype(result))

    def test_long_sums_are_accurate(self):
        count = 2**20
        for dtype, value in ((np.float32, 0.1), (np.float16, 2**-5)):
            a = CSR((vj.full(count, value, dtype), vj.zeros(count, "int32"), [0, count]), (1, 1))
            for width in (1, 8):
                expected = np.full((1, width), count * float(dtype(value)))
                self.assert_close(a @ vj.ones((1, width), dtype), expected, rtol=1e-5)


class RowLengths(DeviceTest):
    """Rows that are short, that fill a block's tile, and that are cut among many."""

    def patterns(self):
        zipf = np.minimum(2 / self.rng.random(3000) ** 1.2, 20000).astype(int)
        yield "even", np.full(1500, 27)
        yield "even, and spread over the banks", np.full(1500, 16)
        yield "skewed", zipf
        yield "mostly empty", np.where(self.rng.random(30000) < 0.002, 300, 0)
        yield "one long", [0, 0, 70000, 0]
        yield "long after long", [5000, 4097, 1, 0, 2048, 9000, 1887, 1888]
        yield "every length", self.rng.permutation(300)
        yield "just too long to keep whole", self.rng.choice([64, 65, 128, 129, 512, 513], 400)

    def check(self, dtype, widths):
        for name, lengths in self.patterns():
            entries = of_lengths(self.rng, lengths, 211, dtype)
            a, m = entries.matrix(), entries.scipy.tocsr()
            for width in widths:
                with self.subTest(name, width=width):
                    for b, reference in ((a, m), (a.T, m.T)):
                        v = self.rng.integers(-3, 4, (b.shape[1], width)).astype(dtype)
                        self.assert_equal(b @ v, (reference @ wide(v)).astype(dtype))

    def test_few_columns(self):
        self.check(np.float32, (1, 2, 3, 4))

    def test_many_columns(self):
        self.check(np.float32, (5, 8, 16, 22, 64, 132, 201))

    def test_other_dtypes(self):
        self.check(bfloat16, (1, 4, 40))
        self.check(np.float64, (1, 2, 6))
        self.check(np.complex128, (1, 33))

    def test_random_mixtures(self):
        for _ in range(cases(25)):
            count = int(2 ** self.rng.uniform(1, 11))
            sizes = (2 ** self.rng.uniform(-2, 15.5 - np.log2(count) / 2, 3)).astype(int)
            lengths = np.append(self.rng.choice(sizes, count, p=[0.9, 0.09, 0.01]), 1)
            entries = of_lengths(self.rng, np.minimum(lengths, 10**6 // count), 211)
            a, m = entries.matrix(), entries.scipy.tocsr()
            for width in (1, 2, 4, 22):
                v = self.rng.integers(-3, 4, (211, width)).astype(np.float32)
                self.assert_equal(a @ v, m @ v, np.float32)

    def test_thousands_of_tiles(self):
        rows, length = 50, 10**5
        columns = vj.arange(rows * length, dtype="int32") % 4
        a = CSR((vj.ones(rows * length), columns, vj.arange(rows + 1) * length), (rows, 4))
        v = self.rng.integers(-3, 4, (4, 72)).astype(np.float32)
        for _ in range(2):
            self.assert_equal(a @ v, np.tile(v.sum(0) * (length // 4), (rows, 1)))

    def test_columns_past_32_bits(self):
        if self.device == "cpu":
            self.skipTest("takes 11 GB")
        self.take_much_memory()
        size = 2**31 + 9
        columns = np.concatenate([[size - 1, 0], self.rng.integers(0, size, 20000)])
        a = CSR((np.ones(len(columns), np.float32), columns, [0, 2, len(columns)]), (2, size))
        for width in (1, 5):
            x = (vj.arange(size * width) % 7).astype("int8").reshape(size, width)
            rows = (columns[:, None] * width + np.arange(width)) % 7
            self.assert_equal(a @ x, [rows[:2].sum(0), rows[2:].sum(0)], np.float32)
            dots = vj.sparse.sddmm(a, vj.ones((2, width), "int8"), x.T)
            self.assert_equal(dots.data, rows.sum(1), np.int8)

    def test_sums_and_softmax(self):
        for name, lengths in self.patterns():
            with self.subTest(name):
                entries = of_lengths(self.rng, lengths, 211)
                a = entries.matrix()
                self.assert_equal(a.sum(1), entries.scipy.sum(1), np.float32)
                self.assert_close(a.softmax().data, softmax(entries, 1), rtol=1e-5)

    def test_the_same_bits_each_time(self):
        for name, lengths in self.patterns():
            entries = of_lengths(self.rng, lengths, 211)
            data = self.normal(len(entries.data))
            for width in (1, 48):
                v, u = self.normal(211, width), self.normal(len(lengths), width)
                matrices = (entries.matrix(data) for _ in range(4))
                results = {
                    (a @ v).numpy().tobytes() + (a.T @ u).numpy().tobytes() for a in matrices
                }
                self.assertEqual(len(results), 1, name)


def softmax(entries, axis):
    lines = entries.row if axis == 1 else entries.col
    largest = np.full(entries.shape[1 - axis], -np.inf)
    np.maximum.at(largest, lines, wide(entries.values))
    weights = np.exp(wide(entries.values) - largest[lines])
    return entries.padded(weights / np.bincount(lines, weights)[lines])


class Entrywise(DeviceTest):
    def test_any_matrix(self):
        @seeded(60)
        @given(any_entries())
        def check(entries):
            a, m = entries.matrix(), entries.scipy.toarray()
            rows, columns = m.shape
            for axis in (None, 0, 1, -1):
                self.assert_close(a.sum(axis), m.sum(axis), atol=1e-12)
                self.assert_close(
                    a.sum(axis, keepdims=True), m.sum(axis, keepdims=True), atol=1e-12
                )
            for shape in ((), (columns,), (rows, 1), (rows, columns)):
                factor = 1 + self.rng.random(shape)
                self.assert_close((a * factor).todense(), m * factor, atol=1e-12)
                self.assert_close(
                    (vj.asarray(factor, "float64") * a).todense(), m * factor, atol=1e-12
                )
                self.assert_close((a / factor).todense(), m / factor, atol=1e-12)
            for axis in (0, 1):
                self.assert_close(a.softmax(axis).data, softmax(entries, axis), atol=1e-12)
            left, right = self.rng.random((rows, 3)), self.rng.random((3, columns))
            sampled = entries.padded((left @ right)[entries.row, entries.col])
            self.assert_close(vj.sparse.sddmm(a, left, right).data, sampled, atol=1e-12)

        check()

    def test_sddmm_of_each_dtype_and_depth(self):
        entries = scattered(self.rng, CSR, (40, 33), 2500, padding=3)
        for dtype, depths in (
            (np.float32, (0, 1, 2, 3, 4, 8, 16, 20, 64, 301)),
            (bfloat16, (24,)),
            (np.complex64, (5,)),
        ):
            for depth in depths:
                q, k = numbers(self.rng, (40, depth), dtype), numbers(self.rng, (33, depth), dtype)
                sampled = vj.sparse.sddmm(entries.matrix(), q, vj.asarray(k).T)
                self.assertEqual(sampled.dtype, dtype)
                expected = entries.padded((wide(q) @ wide(k).T)[entries.row, entries.col])
                self.assert_close(sampled.data, expected, eps(dtype) / 2, 1e-4)

    def test_softmax_of_extreme_values(self):
        data = [1000, 1000, -1000, -np.inf, 0, -5000]
        for dtype in FLOATS:
            a = CSR((np.array(data, dtype), [0, 1, 2, 0, 1, 2], [0, 3, 3, 5, 6]), (4, 3))
            self.assert_equal(a.softmax().data, [0.5, 0.5, 0, 0, 1, 1], dtype)

    def test_rows_that_sum_to_one(self):
        a = CSR.fromdense([[1.0, 3], [0, 0]], nnz=4)
        self.assert_equal((a / a.sum(1, keepdims=True)).todense(), [[0.25, 0.75], [0, 0]])

    def test_sums_of_whole_numbers_are_wide(self):
        a = COO((np.array([100, 100], np.int8), [0, 0], [0, 1]), (1, 2))
        self.assert_equal(a.sum(1), np.array([200]))
        self.assert_equal(a.astype(bool).sum(1), np.array([2]))

    def test_a_huge_shape_costs_only_its_entries(self):
        size = 2**40
        a = COO(([2.0, 3.0], [5, size - 1], [size - 1, 0]), (size, size))
        self.assert_equal((a.T * 2).sum(), 10.0)
        self.assert_equal(a.T.row, [size - 1, 0])


class Fusion(DeviceTest):
    def setUp(self):
        super().setUp()
        self.entries = of_lengths(self.rng, [3, 0, 9000, 40, 1] * 8, 40)
        self.a, self.m = self.entries.matrix(), self.entries.scipy.tocsr()

    def stored(self, *shape):
        host = self.rng.integers(-3, 4, shape).astype(np.float32)
        vj.eval(x := vj.asarray(host))
        return x, host

    def test_a_layer_is_one_kernel(self):
        for width in ((), (3,), (4,), (48,)):
            (x, host_x), (b, host_b) = self.stored(40, *width), self.stored(*(width or (40,)))
            for a, m in ((self.a, self.m), (self.a.T, self.m.T)):
                vj.eval(a @ x)
                y = vj.relu(a @ x + b)
                self.assert_kernels(1, y)
                self.assert_equal(y, np.maximum(m @ host_x + host_b, 0), np.float32)

    def test_values_are_computed_as_they_are_used(self):
        (x, host_x), (scale, host_scale) = self.stored(40, 8), self.stored(40, 1)
        vj.eval((self.a * scale) @ x, self.a.T @ x)
        magnitudes = self.entries.reference(abs(self.entries.values) + 1)
        for make, m in (
            (lambda a: a.with_data(abs(a.data) + 1), magnitudes),
            (lambda a: a * scale, self.m.multiply(host_scale)),
        ):
            for y, expected in ((make(self.a) @ x, m @ host_x), (make(self.a).T @ x, m.T @ host_x)):
                self.assert_kernels(1, y)
                self.assert_equal(y, expected, np.float32)

    def test_several_results(self):
        x, host = self.stored(40, 8)
        vj.eval(self.a @ x)
        y = self.a @ x
        results = [y, y > 0, (y * x).astype("float64")]
        self.assert_kernels(1, results)
        vj.eval(results)
        expected = self.m @ host
        for result, value in zip(results, (expected, expected > 0, expected * host), strict=True):
            self.assert_equal(result, value, result.dtype)

    def test_any_user_of_a_product(self):
        x, host = self.stored(40, 40)
        for use in (
            lambda a, x: (a @ x).T + x,
            lambda a, x: (a @ x) + x.T,
            lambda a, x: (a @ x) - (a @ x).T,
            lambda a, x: (a @ x) * (x @ a),
            lambda a, x: (a @ x)[::-1, 3:] * 2,
            lambda a, x: (a @ x).reshape(20, 80) + x.reshape(20, 80),
            lambda a, x: (a @ x).sum(1),
            lambda a, x: (a @ x) - (a @ x).max(0),
            lambda a, x: (a @ x).cumsum(1),
            lambda a, x: (a @ x[:, 0])[:, None] + x,
            lambda a, x: (a @ x[:, 0]) + x.sum(1),
            lambda a, x: a @ (a @ x > 0).astype("float32") + 1,
            lambda a, x: x[(a @ x[0] > 0) * 1],
        ):
            self.assert_equal(use(self.a, x), use(self.m, wide(host)), np.float32)

    def test_a_fault_in_what_is_fused_reaches_only_its_results(self):
        x, host = self.stored(40)
        bad = vj.full(40, 77)
        y = self.a @ x
        spoiled = y + x[bad]
        values = self.a.with_data(x[vj.full(self.a.nnz, 88)]) @ x
        vj.eval(y, spoiled, values)
        self.assert_equal(y, self.m @ host, np.float32)
        self.assertRaisesRegex(IndexError, "index 77", spoiled.numpy)
        self.assertRaisesRegex(IndexError, "index 88", values.numpy)
