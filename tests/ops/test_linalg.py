"""vj.linalg's values, against array-api-strict and SciPy."""

import math

import array_api_strict as xp
import numpy as np
import scipy.linalg

import varjit as vj
from tests.support import bfloat16, wide
from tests.support.linalg import StandardTest, adjoint
from varjit import linalg

SIDES = (3, 7, 1, 40, 4, 2, 5, 70, 33)  # in turn: tiny ones, and each of the libraries' paths
BATCHES = ((), (2,), (2, 3), (1, 5))


class Linalg(StandardTest):
    def sizes(self, count):
        for number, dtype in self.draws(count):
            yield self.pick(BATCHES), SIDES[number % len(SIDES)], dtype

    def check(self, name, *hosts, **options):
        ulps = 16 * max(*hosts[0].shape[-2:], 2)
        self.conforms("linalg", name, *hosts, ulps=ulps, **options)

    def assert_orthonormal(self, q):
        product = adjoint(wide(q.numpy())) @ wide(q.numpy())
        identity = np.broadcast_to(np.eye(q.shape[-1]), product.shape)
        self.assert_near(vj.asarray(product.astype(q.dtype)), identity, 16 * q.shape[-2])

    def assert_rebuilds(self, product, host):
        self.assert_near(vj.asarray(product.astype(host.dtype)), wide(host), 16 * max(host.shape))

    def test_it_has_the_standards_names(self):
        self.assertLessEqual({*xp.linalg.__all__, "eig", "eigvals"}, set(linalg.__all__))

    def test_solves_and_determinants(self):
        for batch, n, dtype in self.sizes(8):
            a = self.conditioned(batch, n, n, dtype) / dtype(2)
            for name in ("inv", "det", "slogdet"):
                self.check(name, a * dtype(1.5) if name == "slogdet" else a)
            self.check("solve", a, self.values(self.pick([(n,), (n, 2), (4, 1, 1, n, 3)]), dtype))

    def test_cholesky(self):
        for batch, n, dtype in self.sizes(8):
            self.check("cholesky", self.definite(batch, n, dtype), upper=self.pick((True, False)))

    def test_triangular_and_factored_solves(self):
        for batch, n, dtype in self.sizes(8):
            a, b = self.conditioned(batch, n, n, dtype), self.values((n, 2), dtype)
            trans, lower, unit = (int(self.rng.integers(k)) for k in (3, 2, 2))
            with self.subTest(batch=batch, n=n, dtype=dtype, trans=trans, lower=lower, unit=unit):
                t = a / dtype(4) + np.eye(n, dtype=dtype) * 2
                expected = scipy.linalg.solve_triangular(wide(t), wide(b), trans, lower, unit)
                self.assert_near(
                    linalg.solve_triangular(t, b, trans, lower, unit), expected, 16 * n
                )
                expected = scipy.linalg.lu_solve(scipy.linalg.lu_factor(wide(a)), wide(b), trans)
                self.assert_near(linalg.lu_solve(linalg.lu_factor(a), b, trans), expected, 32 * n)

    def test_factors_are_scipys(self):
        a = self.values((6, 6), np.float64)
        (lu, pivots), expected = linalg.lu_factor(a), scipy.linalg.lu_factor(a)
        self.assert_near(lu, expected[0], 64)
        self.assert_equal(pivots, expected[1])

    def test_eigenvalues(self):
        for batch, n, dtype in self.sizes(4):
            with self.subTest(batch=batch, n=n, dtype=dtype):
                self.check("eigvalsh", a := self.definite(batch, n, dtype))
                w, v = linalg.eigh(a)
                self.assert_orthonormal(v)
                self.assert_rebuilds(v.numpy() * w.numpy()[..., None, :] @ adjoint(v.numpy()), a)
                self.assertTrue((np.diff(w.numpy()) >= 0).all())

                a = self.conditioned(batch, n, n, dtype)
                w, v = (x.numpy() for x in linalg.eig(a))
                self.assert_rebuilds(v * w[..., None, :], (a @ v).astype(v.dtype))
                self.assert_rebuilds(np.linalg.norm(v, axis=-2), np.ones_like(w))
                self.assert_rebuilds(np.sort(abs(linalg.eigvals(a).numpy())), np.sort(abs(w)))
                self.assertEqual(w.dtype, np.result_type(dtype, np.complex64))

    def test_qr_and_svd(self):
        for batch, m, dtype in self.sizes(8):
            n, is_full = self.pick((m, m + 3, -(-m // 2))), self.pick((True, False))
            a, k = self.conditioned(batch, m, n, dtype), min(m, n)
            with self.subTest(batch=batch, m=m, n=n, dtype=dtype, is_full=is_full):
                q, r = linalg.qr(a, mode="complete" if is_full else "reduced")
                self.assertEqual(q.shape, (*batch, m, m if is_full else k))
                self.assert_orthonormal(q)
                self.assert_rebuilds(q.numpy() @ np.triu(r.numpy()), a)
                self.assertFalse(np.tril(r.numpy(), -1).any())

                u, s, vh = linalg.svd(a, full_matrices=is_full)
                self.assertEqual((u.shape[-1], vh.shape[-2]), (m, n) if is_full else (k, k))
                self.assert_orthonormal(u), self.assert_orthonormal(vh.mT)
                scaled = u.numpy()[..., :k] * s.numpy()[..., None, :]
                self.assert_rebuilds(scaled @ vh.numpy()[..., :k, :], a)
                self.check("svdvals", a)

    def test_what_is_composed_of_those(self):
        for batch, m, dtype in self.sizes(4):
            a = self.conditioned(batch, m, m + 2, dtype)
            self.check("pinv", a)
            self.check("matrix_rank", a, rtol=0.55)
            for ord in ("nuc", -2, self.pick(("fro", 2, 1, -math.inf))):
                self.check("matrix_norm", a, ord=ord, keepdims=self.pick((True, False)))
            self.check("vector_norm", a, axis=(-1, -2), ord=self.pick((2, 1, 3, math.inf)))
            self.check("trace", a, offset=1), self.check("diagonal", a, offset=-1)

    def test_powers_and_condition_numbers(self):
        a = self.conditioned((2,), 5, 5, np.float64)
        for n in (0, 1, 5, -2):
            self.assert_near(linalg.matrix_power(a, n), np.linalg.matrix_power(a, n), 64)
        for p in (None, 1):
            self.assert_near(linalg.cond(a, p), np.linalg.cond(a, p), 64)
        self.assert_near(linalg.norm(a, 2, (2, 0), True), np.linalg.norm(a, 2, (2, 0), True), 64)

    def test_matrices_of_low_rank(self):
        for batch, m, n in (((), 50, 40), ((3,), 9, 6), ((), 5, 8)):
            a = self.values((*batch, m, 2), np.float64) @ self.values((*batch, 2, n), np.float64)
            a[..., 0] = 0
            for x in (a, a * 0):
                u, _, vh = linalg.svd(x)
                self.assert_orthonormal(u), self.assert_orthonormal(vh)
            self.check("matrix_rank", a), self.check("pinv", a)

    def test_least_squares(self):
        for m, n, columns in ((9, 4, ()), (3, 6, (2,))):
            a, b = self.conditioned((), m, n, np.float64), self.values((m, *columns), np.float64)
            found, (x, residuals, rank, s) = linalg.lstsq(a, b), np.linalg.lstsq(a, b)
            self.assert_near(found.solution, x, 64), self.assert_near(found.singular_values, s, 64)
            self.assertEqual(found.rank.item(), rank)
            self.assert_close(found.residuals, residuals if m > n else np.zeros(2), 1e-13, 1e-26)

    def test_singular_matrices_that_are_no_error(self):
        self.assert_close(
            linalg.lstsq(np.eye(3, 2) * [1, 0], [1.0, 2, 3], -1).solution, [1, 0], atol=1e-15
        )
        for p in (None, 1):
            self.assertEqual(linalg.cond(np.zeros((2, 2)), p).item(), math.inf)

    def test_huge_and_tiny_elements(self):
        a = self.definite((2,), 6, np.float32)
        for scale in np.float32([1e30, 1e-30]):
            for name in ("eigvalsh", "svdvals", "cholesky", "inv"):
                self.check(name, a * scale)
            self.assert_rebuilds(np.matmul(*(x.numpy() for x in linalg.qr(a * scale))), a * scale)
            self.assert_rebuilds(
                np.sort(linalg.eigvals(a * scale).numpy().real), np.linalg.eigvalsh(a * scale)
            )
        self.check("det", np.diag(np.float32([1e30, 1e30, 1e-30])))
        self.check("det", np.diag([1e3] * 120 + [1e-3] * 120))
        r = linalg.qr(np.float32([[1e25, 1e-25], [0, 2e-25]])).R
        self.assert_close(abs(r), [[1e25, 1e-25], [0, 2e-25]], 1e-6)

    def test_tiny_matrices_are_pivoted_in_one_kernel(self):
        a = np.float32([[1e-20, 1, 0], [1, 1, 0], [0, 0, 2]])
        self.check("solve", a, np.float32([1, 2, 3]))
        for n in (2, 3, 4):
            vj.eval(x := vj.zeros((1 << 18, n, n)).copy(), b := vj.zeros((1 << 18, n, 1)).copy())
            for y in (linalg.solve(x, b), linalg.inv(x), linalg.det(x), linalg.cholesky(x)):
                self.assertEqual(len(vj.explain(y, target="sm_90").kernels), 1)

    def test_integers_and_narrow_floats(self):
        host = np.array([[2, 1], [1, 3]])
        self.assert_equal(linalg.det(host), np.float32(5))
        self.assertEqual(linalg.eigvalsh(host.astype(bfloat16)).dtype, bfloat16)

    def test_empty_matrices_and_batches(self):
        for shape in ((0, 0), (2, 0, 0), (0, 5, 5)):
            a = np.zeros(shape, np.float32)
            for name in ("inv", "det", "slogdet", "cholesky", "eigh", "qr", "svd", "eigvalsh"):
                self.check(name, a)
        self.check("svd", np.zeros((3, 0), np.float32))
        self.check("solve", np.eye(5, dtype=np.float32), np.zeros((5, 0), np.float32))

    def test_a_singular_or_indefinite_matrix_is_an_error_at_the_read(self):
        for batch, n in (((), 2), ((), 6), ((3,), 6)):
            a = np.broadcast_to(np.eye(n, dtype=np.float32), (*batch, n, n)).copy()
            a[(-1,) * a.ndim] = 0
            b = np.ones(n, np.float32)
            for x, pattern in (
                (linalg.solve(a, b), "solve: the matrix is singular"),
                (linalg.inv(a) + 1, "inv: the matrix is singular"),
                (linalg.solve_triangular(a, b), "singular"),
                (linalg.cholesky(a), "not positive definite"),
                (linalg.cholesky(a * np.nan), "not positive definite"),
                (linalg.svdvals(a * np.nan), "an infinity or a NaN"),
            ):
                self.assertRaisesRegex(np.linalg.LinAlgError, pattern, x.numpy)
            self.assertEqual(linalg.det(a).numpy().min(), 0)
            self.assertEqual(linalg.slogdet(a).logabsdet.numpy().min(), -math.inf)

    def test_mapped_and_in_loops(self):
        a, b = self.definite((3,), 6, np.float64), self.values((3, 6), np.float64)
        expected = np.linalg.solve(a, b[..., None])[..., 0]
        self.assert_near(vj.vmap(linalg.solve)(a, b), expected, 256)
        shared = vj.vmap(linalg.solve, (None, 0))(vj.asarray(a[0]), b)
        self.assertEqual(
            [k.schedule["batch"] for k in vj.explain(shared).kernels if k.template == "blas"],
            [1, 1],
        )
        self.assert_near(shared, np.linalg.solve(a[0], b.T).T, 256)
        self.assert_near(vj.vmap(linalg.eigvalsh)(a), np.linalg.eigvalsh(a), 256)

        @vj.jit
        def root(x):
            step = lambda y: (y + linalg.solve(y, x)) / 2  # noqa: E731
            return vj.while_loop(lambda y: abs(y @ y - x).max() > 1e-12, step, x, 20)

        for matrix in a:
            self.assert_close(root(vj.asarray(matrix)), scipy.linalg.sqrtm(matrix), atol=1e-11)

    def test_mistakes(self):
        x = vj.ones((2, 3))
        for error, pattern, call in (
            (ValueError, r"inv: needs square matrices, got shape \(2, 3\)", lambda: linalg.inv(x)),
            (ValueError, "qr: needs matrices", lambda: linalg.qr(x[0])),
            (ValueError, "the 3 rows of a", lambda: linalg.solve(x.T @ x, x)),
            (ValueError, "mode must be", lambda: linalg.qr(x, mode="r")),
            (ValueError, "ord must be", lambda: linalg.matrix_norm(x, ord=3)),
            (ValueError, "trans must be", lambda: linalg.solve_triangular(x.T @ x, x[0], 3)),
            (ValueError, "from 0 to 2, got 7", linalg.lu_solve((x.T @ x, [0, 7, 2]), x[0]).numpy),
            (TypeError, "storage only", lambda: linalg.svd(x.astype("float8_e4m3fn"))),
        ):
            self.assertRaisesRegex(error, pattern, call)
