"""The Jittor layer's linalg, sparse, distributions, gradfunctional and lr_scheduler."""

import numpy as np
from scipy import special, stats

import varjit as vj
import varjit.jittor as jt
from tests.support import wide
from tests.support.jittor import JittorTest
from varjit.jittor import distributions as jd
from varjit.jittor import lr_scheduler, nn
from varjit.jittor.gradfunctional import jvp, vjp


class Linalg(JittorTest):
    def test_results_have_jittors_forms(self):
        m = np.array([[[2.0, 1], [1, 3]], [[4, -1], [-1, 1]]])
        tall, x = np.array([[1.0, 2], [0, 1], [2, 0]]), jt.array(m)
        (u, s, v), (q, r) = jt.linalg.svd(tall), jt.linalg.qr(tall)
        (w, vectors), inverse = jt.linalg.eigh(x.tril()), np.linalg.inv(m)
        self.assertEqual([u.shape, q.shape], [[3, 2]] * 2)
        self.assert_all(
            ((u * s) @ v, tall),
            (q @ r, tall),
            (vectors * w[:, None] @ vectors.t(), m),
            (jt.linalg.inv(x), inverse),
            (jt.linalg.pinv(tall), np.linalg.pinv(tall), "float32"),
            (jt.linalg.cholesky(x.tril()), np.linalg.cholesky(m)),
            (jt.grad(jt.linalg.eigh(x)[0].sqr(), x), 2 * m),
            (jt.linalg.det(x[0]), 5),
            *zip(jt.linalg.slogdet(x[:, ::-1]), [[-1, -1], np.log([5, 3])], strict=True),
            (jt.grad(jt.linalg.slogdet(x)[1], x), inverse),
            (jt.linalg.solve(x, x[:, :, 0]), [[1, 0], [1, 0]]),
            (jt.linalg.solve(x, x), [np.eye(2)] * 2),
            atol=2e-5,
        )

    def test_complex_matrices(self):
        a = np.array([[2 + 1j, 1], [-1j, 3]])
        z = nn.ComplexNumber(a.real, a.imag)
        values, vectors = jt.linalg.eig(z)
        for found, expected in (
            (jt.linalg.inv(z), np.linalg.inv(a)),
            (jt.linalg.svd(z)[1], np.linalg.svd(a)[1]),
            (z @ vectors - vectors * values, 0 * a),
            (z.unsqueeze(0).fft2(), np.fft.fft2(a[None])),
            (z.fft2().ifft2(), a),
        ):
            self.assert_all((found.real, expected.real), (found.imag, expected.imag), atol=2e-5)

    def test_special_functions(self):
        x = jt.float32([0.25, 0.75])
        self.assert_all(
            (jt.lgamma.apply(x), special.gammaln([0.25, 0.75])),
            (jt.grad(jt.digamma(x), x), special.polygamma(1, [0.25, 0.75])),
            (x.erfinv(), special.erfinv([0.25, 0.75])),
            rtol=1e-5,
        )


class Sparse(JittorTest):
    def test_products_and_their_gradients(self):
        values, y = jt.float32([3, 4, 5, 1]), jt.float32([[1, 2], [3, 4], [5, 6]])
        a = jt.sparse.sparse_array(jt.array([[0, 1, 1, 0], [2, 0, 2, 2]]), values, [2, 3])
        dense, product = np.array([[0, 0, 4], [4, 0, 5]]), jt.sparse.spmm(a, y)
        self.assert_all(
            (a.t().to_dense(), dense.T),
            (product, dense @ y.data),
            *zip(
                jt.grad(product, [values, y]),
                [[11, 3, 11, 11], [[4, 4], [0, 0], [9, 9]]],
                strict=True,
            ),
        )
        a.indices[0, 0] = 1
        values *= 2
        self.assert_all((jt.sparse.spmm(a, y), np.array([[0, 0, 2], [8, 0, 16]]) @ y.data))

    def test_a_huge_matrix_is_never_dense(self):
        n = 500_000
        a = jt.sparse.sparse_array([[n - 1], [7]], [2.0], (n, n))
        self.assertEqual(jt.sparse.spmm(a, jt.ones(n, 1)).data[-2:].tolist(), [[0], [2]])

    def test_mistakes(self):
        outside = jt.sparse.sparse_array([[2], [0]], [1.0], (2, 2))
        for read in (outside.to_dense, lambda: jt.sparse.spmm(outside, jt.ones(2, 1))):
            with self.assertRaisesRegex(IndexError, "sparse_array: .*out of range"):
                read().numpy()
        with self.assertRaisesRegex(ValueError, r"needs indices \(2, entries\)"):
            jt.sparse.sparse_array([[0, 1]], [1.0, 2], (2, 2))
        with self.assertRaisesRegex(TypeError, "spmm: needs a SparseVar"):
            jt.sparse.spmm(jt.ones(2, 2), jt.ones(2, 2))


class Distributions(JittorTest):
    def test_categorical(self):
        a, weights = np.array([[0, 1, -np.inf], [50, 49, 48]]), np.array([1, 2, 5])
        logits, p = jt.array(a), special.softmax(a, 1)
        first, second = jd.Categorical(logits=logits), jd.Categorical(weights)
        entropy = stats.entropy(p, axis=1)
        self.assert_all(
            (first.log_prob([[1, 2], [0, 0]]), np.log(p[[0, 1], [[1, 2], [0, 0]]])),
            (first.entropy(), entropy),
            (jt.grad(first.entropy(), logits), special.entr(p) - p * entropy[:, None]),
            (jd.kl_divergence(first, second), stats.entropy(p, weights[None], axis=1)),
            (jd.OneHotCategorical(weights).log_prob([0, 0, 1]), np.log(5 / 8)),
            (jd.simple_presum([[1, 2]]), [[0, 1, 3]], "int32"),
            atol=1e-5,
        )
        jt.set_seed(0)
        self.assertEqual([second.sample().shape, first.sample([0, 4]).shape], [[1], [0, 4, 2]])
        self.assert_all((jd.OneHotCategorical(p).sample([4000]).mean(0), p), atol=0.03)

    def test_the_others_are_scipys(self):
        jt.set_seed(0)
        x, ratio = np.array([0.0, 1, 3]), np.log(0.25 / 0.5) + 3 * np.log(0.75 / 0.5)
        for ours, other, theirs, divergence in (
            (jd.Normal(1, 2), jd.Normal(0, 1), stats.norm(1, 2), 2 - np.log(2)),
            (jd.Uniform(0, 3), jd.Uniform(-1, 5), stats.uniform(0, 3 - 1e-9), np.log(2)),
            (jd.Geometric(0.25), jd.Geometric(logits=0), stats.geom(0.25, -1), ratio),
        ):
            with self.subTest(type(ours).__name__):
                self.assert_all(
                    (ours.log_prob(x), (getattr(theirs, "logpdf", None) or theirs.logpmf)(x)),
                    (ours.entropy(), theirs.entropy()),
                    (jd.kl_divergence(ours, other), divergence),
                    atol=1e-5,
                )
                drawn = ours.sample([8000]).data
                np.testing.assert_allclose([drawn.mean(), drawn.var()], theirs.stats(), rtol=0.1)

    def test_gamma(self):
        jt.set_seed(0)
        alphas, x = np.array([0.3, 1, 4]), np.array([[-1], [0], [2.5]])
        ours, theirs = jd.GammaDistribution(alphas, 2), stats.gamma(alphas, scale=0.5)
        self.assert_all(
            (ours.log_prob(x), theirs.logpdf(x)),
            (ours.variance(), theirs.var()),
            (ours.mode(), [0, 0, 1.5]),
            atol=1e-5,
        )
        for levels in theirs.cdf(ours.sample((4000, 3)).data).T:
            self.assertGreater(stats.kstest(levels, "uniform").pvalue, 1e-3)

    def test_edges_and_mistakes(self):
        sure = jd.Geometric(1.0)
        self.assert_all(
            (sure.log_prob([0, 1]), [0, -np.inf]),
            (sure.entropy(), 0),
            (sure.sample([3]), [0, 0, 0], "int32"),
            (jd.kl_divergence(jd.Uniform(0, 2), jd.Uniform(1, 3)), np.inf),
        )
        with self.assertRaisesRegex(TypeError, "Categorical: needs either"):
            jd.Categorical()
        with self.assertRaisesRegex(TypeError, "one kind, got Geometric and Normal"):
            jd.kl_divergence(sure, jd.Normal(0, 1))


class Complex(JittorTest):
    def test_arithmetic_rows_and_gradients(self):
        pairs = self.normal(2, 2, 2)
        a, z = wide(pairs) @ [1, 1j], nn.view_as_complex(jt.array(pairs))
        for found, expected in (
            ((2 - z) * z.conj() / (z + 5j), (2 - a) * a.conj() / (a + 5j)),
            (jt.matmul(z, z.transpose(0, 1)).exp().sum(0), np.exp(a @ a.T).sum(0)),
            (nn.kron(z, nn.ComplexNumber(z.imag)), np.kron(a, a.imag)),
            (nn.polar(z.norm(), jt.arctan2(z.imag, z.real)), a),
            (vjp(lambda w: w * w, z, z)[1], 2 * a.conj() * a),
            (jvp(lambda w: w * w, z, z)[1], 2 * a * a),
        ):
            self.assert_all(
                (found.real, expected.real), (found.imag, expected.imag), rtol=1e-4, atol=1e-5
            )
        self.assert_all((jt.grad(z.norm().sqr(), z.value), 2 * pairs), atol=1e-5)
        with self.assertRaisesRegex(ValueError, "ComplexNumber: needs a last axis of 2"):
            nn.view_as_complex(jt.ones(3))


class Jacobians(JittorTest):
    def test_products_with_a_vector(self):
        x, v = jt.float32([1, 2]), jt.float32([10, 100])

        def f(a, b, unused):
            return a * a * b * x, b

        outputs, pulled = vjp(f, (x, x, v), (v, v))
        _, pushed = jvp(f, (x, x, v), (v, v * 0 + 1, v))
        self.assert_all(
            (outputs[0], [1, 16]),
            *zip(pulled, [[20, 1600], [20, 900], [0, 0]], strict=True),
            *zip(pushed, [[21, 1608], [1, 1]], strict=True),
            (jt.grad(pulled[0], x), [0, 0]),
        )

    def test_a_graph_is_made_if_asked_for(self):
        x = jt.float32([2])
        for product in (vjp, jvp):
            y, slope = product(lambda a: a * a * a, x, create_graph=True, strict=True)
            self.assert_all((slope, 12), (jt.grad(y, x), 12), (jt.grad(slope, x), 12))
            with jt.no_grad():
                self.assert_all((product(lambda a: a * a, x)[1], 4))

    def test_mistakes(self):
        x = jt.ones(2)
        for product in (vjp, jvp):
            for error, message, arguments in (
                (ValueError, "v may be None only", (jt.exp, x)),
                (ValueError, "v must have the shapes", (jt.exp, x, jt.ones(3))),
                (TypeError, "inputs must be a Var or a tuple", (jt.exp, [x], x)),
                (vj.GradError, "output 0 has none", (lambda a: jt.ones(2), x, x, False, True)),
                (
                    vj.GradError,
                    "input 1 has none",
                    (lambda a, b: (a, a), (x, x + 1), (x, x), False, True),
                ),
            ):
                with self.subTest(message), self.assertRaisesRegex(error, message):
                    product(*arguments)


class Schedules(JittorTest):
    def rates(self, make, steps):
        """The shared rate after each step. A group's own is checked to be twice that."""
        groups = [{"params": [jt.ones(1)]} for _ in range(3)]
        groups[2]["lr"] = 2.0
        optimizer, found = jt.optim.SGD(groups, 1.0), []
        schedule = make(optimizer)
        for given in steps:
            schedule.step(*given)
            found.append(groups[0].get("lr", optimizer.lr))
            self.assertAlmostEqual(groups[2]["lr"], 2 * found[-1])
        return found

    def test_rates_follow_jittors_epochs(self):
        for make, expected in (
            (lambda o: lr_scheduler.StepLR(o, 2, 0.5), [1, 0.5, 0.5, 0.25]),
            (lambda o: lr_scheduler.StepLR(o, 1, 0.5), [1, 0.5, 0.25]),
            (lambda o: lr_scheduler.StepLR(o, 3, 0.5, last_epoch=5), [0.5, 0.5]),
            (lambda o: lr_scheduler.MultiStepLR(o, [1, 3], 0.5), [1, 0.5, 0.5, 0.25]),
            (lambda o: lr_scheduler.ExponentialLR(o, 0.5), [1, 0.5, 0.25]),
            (lambda o: lr_scheduler.CosineAnnealingLR(o, 3), [1, 0.75, 0.25, 0, 0.25, 0.75]),
            (lambda o: jt.optim.LambdaLR(o, lambda epoch: 1 / (1 + epoch)), [1 / 2, 1 / 3]),
        ):
            np.testing.assert_allclose(self.rates(make, [()] * len(expected)), expected)

    def test_a_plateau(self):
        def make(optimizer):
            return lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, cooldown=1)

        losses = [(jt.float32(x),) for x in (-1, -2, -2, -2, -2, np.nan, -2, -3)]
        self.assertEqual(self.rates(make, losses), [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25])

    def test_steps_use_the_rate(self):
        w = jt.zeros(1)
        optimizer = jt.optim.SGD([w], 1.0)
        schedule = lr_scheduler.StepLR(optimizer, 2, 0.25)
        for _ in range(3):
            optimizer.step(-w)
            schedule.step()
        self.assert_all((w, 2.25))
