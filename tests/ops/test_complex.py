"""Complex numbers in every template, and their gradients."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, eps, evaluate, wide

DTYPES = np.complex64, np.complex128
HOLOMORPHIC = """negative square cube reciprocal sqrt rsqrt exp expm1 log log1p log2 log10 sin cos
    tan asin acos atan sinh cosh tanh asinh acosh atanh""".split()


class Complex(DeviceTest):
    def values(self, *shape, dtype=np.complex128):
        return (self.rng.standard_normal(shape) + 1j * self.rng.standard_normal(shape)).astype(
            dtype
        )

    def test_dtypes(self):
        half, double, z = vj.ones(1, "float16"), vj.ones(1, "float64"), vj.asarray([1j])
        single = [
            z,
            half * 1j,
            vj.arange(2) + 1j,
            z * 2.5,
            z * half,
            z * vj.arange(1),
            vj.full(1, 1j),
            vj.complex(half, 1),
        ]
        self.assertEqual({x.dtype for x in single}, {vj.complex64})
        self.assertEqual(
            {x.dtype for x in (double * 1j, z + double, vj.asarray(np.ones(1, complex)))},
            {vj.complex128},
        )
        self.assertEqual(
            {x.dtype for x in (abs(z), z.real, z.imag, z.angle(), z.var(), z.absmax())},
            {vj.float32},
        )
        self.assertEqual(complex(z * (1 + 2j)), -2 + 1j)
        self.assert_equal(vj.asarray([0j, 1j, 1]).astype(bool), [False, True, True])

    def test_functions_over_their_whole_range(self):
        for dtype in DTYPES:
            reach = np.log10(np.finfo(dtype).max) - 1
            sizes = 10 ** np.concatenate(
                [self.rng.uniform(-r, r, (2, 500)) for r in (1, 9, reach)], 1
            )
            host = np.array([1, 1j]) @ (sizes * self.rng.choice([-1, 1], sizes.shape))
            host = np.append(host, [1 + 1e-30j, 1e-30 + 1j, 89 + 1.5j, 1e-20j]).astype(dtype)
            names = """abs sign reciprocal sqrt exp log log2 log10 sin cos tan asin acos atan sinh
                cosh tanh asinh acosh atanh""".split()
            results = {name: getattr(vj, name)(vj.asarray(host)) for name in names}
            evaluate(results)
            for name, result in results.items():
                with self.subTest(name, dtype=dtype):
                    exact = getattr(np, name)(host.astype(np.clongdouble))
                    finite = abs(exact) < np.finfo(dtype).max
                    np.testing.assert_allclose(
                        result.numpy()[finite],
                        exact[finite],
                        16 * eps(dtype),
                        4 * np.finfo(dtype).tiny,
                    )

    def test_accuracy_near_zero(self):
        z = self.values(50, dtype=np.complex64) * np.float32(1e-6)
        self.assert_close(vj.expm1(z), z + wide(z) ** 2 / 2, 1e-6)
        self.assert_close(vj.log1p(z), z - wide(z) ** 2 / 2, 1e-6)

    def test_whole_powers_are_exact(self):
        self.assert_equal(
            vj.asarray([1j, 1 + 1j, 0, 0]) ** vj.asarray([2, -4, 0, 5]),
            np.complex64([-1, -0.25, 1, 0]),
        )

    def test_reductions_and_scans_in_each_tiling(self):
        cases = [
            ((9, 5), 1),
            ((6000, 50), 1),
            ((300, 1001), 1),
            ((3, 300_000), 1),
            ((40, 7), 0),
            ((70_000, 6), 0),
            ((600, 600), 0),
        ]
        for dtype in DTYPES:
            for shape, axis in cases:
                with self.subTest(dtype=dtype, shape=shape):
                    host = self.values(*shape, dtype=dtype)
                    x = vj.asarray(host)
                    # The second term is for the CPU, which adds in sequence in double precision.
                    slack = 100 * eps(dtype) * shape[axis] ** 0.5 + eps(np.float64) * shape[axis]
                    exact = host.astype(np.clongdouble).cumsum(axis)
                    self.assert_close(x.sum(axis), exact.take(-1, axis), atol=slack)
                    self.assert_close(x.cumsum(axis), exact, atol=slack)

    def test_rows_that_are_walked_twice(self):
        for dtype in DTYPES:
            for shape in ((8, 300), (5, 40_000)):
                with self.subTest(dtype=dtype, shape=shape):
                    host = self.values(*shape, dtype=dtype) + 3
                    x = vj.asarray(host)
                    centred = x - x.mean(1, keepdims=True)
                    exact = wide(host) - wide(host).mean(1, keepdims=True)
                    results = centred, centred.sum(0), x.var(1)
                    evaluate(results)
                    for actual, expected in zip(
                        results, (exact, exact.sum(0), wide(host).var(1)), strict=True
                    ):
                        self.assert_close(actual, expected, atol=300 * eps(dtype))

    def test_products_and_transposes(self):
        for dtype in DTYPES:
            a, b = self.values(600, 520, dtype=dtype), self.values(520, 600, dtype=dtype)
            self.assert_equal(vj.asarray(a).T + b, a.T + b)
            self.assert_close(
                vj.asarray(a).T[:9] @ b.T, wide(a).T[:9] @ b.T, atol=3000 * eps(dtype)
            )
            turns = np.exp(1j * a.real[:5]).astype(dtype)
            self.assert_close(vj.prod(turns, 1), wide(turns).prod(1), 500 * eps(dtype))
            self.assert_close(vj.cumprod(turns, 1), wide(turns).cumprod(1), 500 * eps(dtype))

    def test_gradients_follow_pytorchs_convention(self):
        z = vj.asarray([3 + 4j])
        self.assert_close(vj.grad((abs(z) ** 2).sum(), z), [6 + 8j], 1e-6)
        self.assert_equal(vj.grad(z * (1 + 2j), z, [1]), np.complex64([1 - 2j]))
        x = vj.asarray([2.0])
        self.assert_equal(vj.grad((x * z).imag.sum(), x), np.float32([4]))

    def test_gradients_of_elementwise_ops(self):
        names = [*HOLOMORPHIC, "abs", "sign", "real", "imag", "conj", "angle"]
        for first in range(0, len(names), 6):
            ops = [getattr(vj, name) for name in names[first : first + 6]]
            with self.subTest(names[first : first + 6]):
                self.assertTrue(
                    vj.gradcheck(lambda z, ops=ops: [op(z) for op in ops], [self.values(3)], 2)
                )

    def test_gradients_along_branch_cuts(self):
        def along(x):
            sides = vj.complex(x, 0.0), vj.complex(x, -0.0)
            return [f(z) for z in sides for f in (vj.asin, vj.acos, vj.acosh, vj.atanh, vj.sqrt)]

        self.assertTrue(vj.gradcheck(along, [np.array([-2, -0.5, 2])]))

    def test_gradients_of_other_ops(self):
        functions = {
            "arithmetic": lambda z, w, x: (z * w + x, z / w - x * z, z**w, vj.complex(x, x * x)),
            "reductions": lambda z, w, x: (z.prod(0), (z * x).mean(), w.var(1), vj.norm(z)),
            "scans": lambda z, w, x: z.cumsum(0) * w.cumprod(1),
            "products": lambda z, w, x: (z @ w, vj.vecdot(z, w), x @ w),
            "indexing": lambda z, w, x: z[[1, 1, 0]].scatter_add([2, 2], w * z),
            "sparse": lambda z, w, x: vj.sparse.CSR((z[0], [1, 0], [0, 1, 2]), (2, 2)) @ w,
        }
        for name, f in functions.items():
            with self.subTest(name):
                self.assertTrue(
                    vj.gradcheck(f, [self.values(2, 2), self.values(2, 2), self.normal(2)], 2)
                )

    def test_normal_numbers(self):
        z = vj.random.normal(100_000, dtype="complex64")
        self.assert_close(
            vj.stack([z.real.var(), z.imag.var(), (z.real * z.imag).mean()]),
            [0.5, 0.5, 0],
            atol=0.01,
        )
