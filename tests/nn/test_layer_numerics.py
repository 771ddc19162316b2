"""Every name of vj.nn at huge, tiny, offset, tied and infinite inputs, with its gradients."""

import pickle

import ml_dtypes
import numpy as np
from scipy import special

import varjit as vj
import varjit.jittor as jt
from tests.support import (
    FIRST_SEED,
    DeviceTest,
    bfloat16,
    eps,
    evaluate,
    layer_cases,
    more_layer_cases,
    wide,
)
from tests.support.layer_cases import rotated
from varjit import nn

CASES = layer_cases.CASES + more_layer_cases.CASES
NO_ARITHMETIC = {"Module", "Sequential", "Flatten", "Identity"}
NO_ARITHMETIC |= {"Parameter", "ParameterList", "ModuleList", "init", "one_hot"}


def sample(rng, kind, shape, dtype):
    limits, z = ml_dtypes.finfo(dtype), rng.uniform(-1, 1, shape)
    largest, smallest = min(float(limits.max), 3e38), max(float(limits.smallest_normal), 1e-38)
    return {
        "usual": z * 3,
        "large": z * 80,
        "huge": z * largest,
        "tiny": z * smallest**0.75,
        "offset": np.rint(z * 3) + min(0.7 / eps(dtype), 1e9),
        "tied": np.full(shape, min(largest / 4, 2e6 + 0.125)),
        "infinite": np.where(abs(z) > 0.5, z * np.inf, z),
    }[kind].astype(dtype)


def expected(formula, hosts, seed):
    """The value, and the gradient for each argument."""
    points, step = [np.clip(wide(x), -1e60, 1e60).astype(complex) for x in hosts], 1e-120
    results = [formula(*points).real]
    for x in points:
        results.append(slopes := np.empty(x.shape))
        for i in np.ndindex(x.shape):
            x[i] += step * 1j
            slopes[i] = (formula(*points).imag * wide(seed)).sum() / step
            x[i] = x[i].real
    return results


class Audit(DeviceTest):
    def test_each_name_has_a_case(self):
        covered = {name for case in CASES for name in case.names.split()}
        self.assertEqual(set(nn.__all__) - covered - NO_ARITHMETIC, set())

    def assert_accurate(self, found, exact, dtype, floor):
        """Within a few roundings. Where the result is beyond its dtype, it must not be finite."""
        limits, found = ml_dtypes.finfo(found.dtype.name), wide(found.numpy())
        fits = abs(exact) <= min(float(limits.max), 1e50)
        size = abs(exact) + (abs(exact).max() if floor is None else floor)
        bound = (4 if np.dtype(dtype).itemsize == 2 else 16) * eps(dtype) * size
        close = abs(found - exact) <= bound + float(limits.smallest_subnormal) * 8
        self.assertTrue(np.where(fits, close, np.isinf(found)).all(), f"\n{found}\n{exact}")

    def test_values_and_gradients(self):
        for number, case in enumerate(CASES):
            for dtype in case.dtypes:
                for kind in case.kinds:
                    rng = np.random.default_rng(FIRST_SEED + number)
                    kinds = [kind] + ["usual"] * (len(case.shapes) - 1)
                    hosts = [sample(rng, *x, dtype) for x in zip(kinds, case.shapes, strict=True)]
                    inputs = [vj.asarray(x) for x in hosts]
                    y = case.f(*inputs)
                    seed = rng.uniform(-0.125, 0.125, y.shape).astype(y.dtype.name)
                    results = [y, *vj.grad(y, inputs, seed)]
                    evaluate(*results)
                    exacts = expected(case.formula, hosts, seed)
                    for i, pair in enumerate(zip(results, exacts, strict=True)):
                        with self.subTest(case.names, dtype=dtype.__name__, kind=kind, result=i):
                            self.assert_accurate(*pair, dtype, case.floor)


class SpecialPoints(DeviceTest):
    def test_cross_entropy(self):
        inf, nan = np.inf, np.nan
        small = np.exp(-13) / (1 + np.exp(-13))
        for logits, target, loss, slopes in (
            ([2e6] * 3, 0, np.log(3), [-2 / 3, 1 / 3, 1 / 3]),
            ([40, 27, -inf], 0, np.log1p(np.exp(-13)), [-small, small, 0]),
            ([0, -60, -inf], 0, np.exp(-60), [-np.exp(-60), np.exp(-60), 0]),
            ([-inf, 5, -inf], 1, 0, [0, 0, 0]),
            ([inf, 5, 0], 0, 0, [0, 0, 0]),
            ([-inf, 5, 5], 0, inf, [-1, 0.5, 0.5]),
            ([-1.5e38, 1.5e38, 0], 0, 3e38, [-1, 1, 0]),
        ):
            # Two such rows, whose losses may add up to more than float32 holds, and ignored ones.
            x = vj.asarray([logits, logits, [-inf] * 3, [nan, inf, 0]])
            found = nn.cross_entropy(x, [target, target, -100, -100])
            gradient = vj.grad(found, x)
            evaluate(found, gradient)
            with self.subTest(logits):
                self.assert_close(found, loss, 1e-6)
                self.assert_close(gradient, np.outer([0.5, 0.5, 0, 0], slopes), 1e-6)
        found = nn.cross_entropy(x, [-100] * 4)
        gradient = vj.grad(found, x)
        evaluate(found, gradient)
        self.assertEqual((found.item(), gradient.tolist()), (0, [[0] * 3] * 4))

    def test_mse_loss(self):
        self.assert_close(nn.mse_loss(vj.asarray([3e19, 0, 0, 0]), 0), 2.25e38, 1e-6)
        for target in (0.1, [0.1]):
            self.assert_equal(nn.mse_loss(vj.asarray([0.1], "float64"), target), 0)

    def test_attention_scores_are_float32(self):
        q, k, v = (vj.asarray([x], bfloat16) for x in ([[1, 1]], [[256, 0], [256, 1]], [[0], [1]]))
        self.assert_equal(nn.attention(q, k, v, scale=1), np.full((1, 1, 1), 0.731, bfloat16))
        q, k = (vj.full((1, n, 64), 100, "float16") for n in (1, 2))
        for scale in (None, 1):
            found = nn.attention(q, k, vj.asarray([[[1], [3]]], "float16"), scale=scale)
            self.assert_equal(found, np.full((1, 1, 1), 2, np.float16))

    def test_attention_gradients_in_16_bits(self):
        # The weights' gradient is beyond float16; and the larger weight rounds to 1 in bfloat16.
        for dtype, gap, v in ((np.float16, 0, [40000, 40032]), (bfloat16, 7, [8, 9])):
            q, k = vj.ones((1, 1, 1), dtype), vj.asarray([[[gap], [0]]], dtype)
            y = nn.attention(q, k, vj.asarray([[[v[0]] * 2, [v[1]] * 2]], dtype))
            slope = 2 * (v[1] - v[0]) * special.expit(gap) * special.expit(-gap)
            self.assert_close(vj.grad(y.sum(), k), [[[-slope], [slope]]], 2 * eps(dtype))

    def test_attention_with_no_key_to_see(self):
        q = vj.asarray(self.normal(2, 5, 4))
        for keys in (0, 3):
            k = vj.asarray(self.normal(1, keys, 4))
            y = nn.attention(q, k, k, causal=True)
            slopes = vj.grad(y, [q, k], y + 1)
            evaluate(y, *slopes)
            self.assertFalse(y.numpy()[:, :2].any() or slopes[0].numpy()[:, :2].any())
            self.assertTrue(all(np.isfinite(x.numpy()).all() for x in (y, *slopes)))

    def test_second_gradients(self):
        def f(q, k, bias):
            y = nn.silu(nn.attention(q, k, k, bias, causal=True, dropout_p=0.25))
            return vj.grad(nn.cross_entropy(y, [[0, 2], [-100, 1]]), [q, k, bias])

        vj.gradcheck(f, [self.normal(2, 2, 3), self.normal(1, 3, 3), self.normal(3)])

    def test_a_float16_product_need_not_fit_before_its_bias(self):
        x, bias = vj.full((1, 2), 40000, "float16"), vj.full(1, -40000, "float16")
        w = vj.ones((1, 2), "float16")
        self.assert_equal(nn.linear(x, w, bias), np.float16([[40000]]))
        self.assert_equal(nn.conv2d(x[None], w[None, None], bias), np.float16([[[40000]]]))

    def test_rotary_embedding_keeps_float64(self):
        layer, x = nn.RotaryEmbedding(4, 100_000), self.normal(6, 4, dtype=np.float64)
        for positions in (99_990, layer.turns(vj.arange(99_990, 99_996))):
            self.assert_close(layer(x, positions), rotated(x), atol=1e-10)
        del layer.base  # as in a pickle of the first release
        self.assert_close(pickle.loads(pickle.dumps(layer))(x, 99_990), rotated(x), atol=1e-6)

    def test_a_float64_model_has_float64_statistics(self):
        for layer in (nn.BatchNorm(2), jt.nn.BatchNorm(2)):
            self.assertEqual(layer.astype("float16").running_mean.dtype, "float32")
            self.assertEqual(layer.astype("float64").running_mean.dtype, "float64")

    def test_running_statistics(self):
        x = self.normal(5, 2, 3, dtype=np.float64) + 1e9
        mean, variance = vj.zeros(2, "float64"), vj.full(2, np.inf, "float64")
        nn.batch_norm(vj.asarray(x), mean, variance, training=True, momentum=1.0)
        self.assert_close(mean, (x - 1e9).mean((0, 2)) + 1e9, 1e-15)
        self.assert_close(variance, (x - 1e9).var((0, 2), ddof=1), 1e-12)
        x, mean, variance = (vj.asarray([value]) for value in (3e38, -3e38, 1e20))
        self.assert_close(nn.batch_norm(x[None], mean, variance), [[6e28]], 1e-6)


class JittorLayer(DeviceTest):
    def setUp(self):
        super().setUp()
        self.enterContext(jt.flag_scope(use_cuda=int(self.device == "cuda")))

    def test_the_first_of_equal_extremes_gets_the_gradient(self):
        low = -np.inf
        x = jt.array(np.float32([[[[0, 1, 1], [1, 1, 0], [0, 0, 0]], [[low] * 3] * 3]]))
        first = [[[[0, 2, 0], [1, 1, 0], [0, 0, 0]], [[1, 1, 0], [1, 1, 0], [0, 0, 0]]]]
        for y in (jt.nn.MaxPool2d(3, 2, 1)(x), -jt.nn.pool(-x, 3, "minimum", 1, 2)):
            self.assertEqual(jt.grad(y, x).data.tolist(), first)

    def test_nothing_passes_through_16_bits_or_meets_zero_times_infinity(self):
        x = jt.float16([-40000.0, -9.5, 40000.0])
        soft = np.logaddexp(wide(x.data) / 3, 0) * 3
        self.assertEqual(jt.nn.softplus(x, 1 / 3).data.tolist(), np.float16(soft).tolist())
        y = jt.nn.layer_norm(jt.float16([1.0, 3.0]), 2, 1e5, jt.float32([1e5, -1e5]), 0)
        self.assertEqual((y.dtype, y.data.tolist()), ("float16", [0, 0]))
        logits = jt.float32([[-np.inf, 0], [0, 0]])
        loss = jt.nn.cross_entropy_loss(logits, jt.array([0, 1]), jt.float32([0, 2]))
        self.assertAlmostEqual(loss.item(), np.log(2), 6)
