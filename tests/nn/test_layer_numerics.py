"""Every name of vj.nn at huge, tiny, offset, tied and infinite inputs, with its gradients.

A case's formula is plain NumPy in double precision, and is differentiated by complex steps. It
takes 1e60 for an infinity, and so gives the limit there.
"""

import functools
import pickle
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
from scipy import special

import varjit as vj
import varjit.jittor as jt
from tests.support import FIRST_SEED, DeviceTest, bfloat16, eps, evaluate, wide
from varjit import nn

FINITE = ("usual", "large", "huge", "tiny", "offset", "tied")
ALL = (*FINITE, "infinite")
NO_ARITHMETIC = {"Module", "Sequential", "Flatten", "Identity"}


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


class Case(NamedTuple):
    names: str  # those that it covers
    f: Callable
    formula: Callable
    shapes: tuple  # of the arguments. The first is of each kind in turn, and the rest are usual
    kinds: tuple = FINITE
    dtypes: tuple = (np.float16, np.float32)
    floor: float | None = None  # errors are relative to an element plus this; None for the largest


def sigmoid(x):
    below = x.real < 0
    e = np.exp(np.where(below, x, -x))
    return np.where(below, e, 1) / (1 + e)


def softplus(x):
    above = x.real > 0
    e = np.exp(np.where(above, -x, x))
    return np.where(above, x, 0) + np.log1p(e.real) + 1j * e.imag / (1 + e.real)


def normal_cdf(x):
    return special.ndtr(x.real) + 1j * x.imag * np.exp(-(x.real**2) / 2) / np.sqrt(2 * np.pi)


def softmax(x):
    e = np.exp(x - x.real.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def normed(x, axes, centred=True):
    if centred:
        x = x - x.real.flat[0]
        x = x - x.mean(axes, keepdims=True)
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5)


TARGETS = np.array([0, 3, -100, 1, 2, 0])


def cross_entropies(x):
    rows, counted = np.arange(len(x)), TARGETS >= 0
    picked, others = x[rows, TARGETS * counted], x.copy()
    others[rows, TARGETS * counted] = -1e70
    peak = others.real.max(-1)
    rest = np.log(np.exp(others - peak[:, None]).sum(-1))
    return softplus(peak - picked + rest) * counted


def attended(q, k, v):
    return softmax(q @ k.mT / np.sqrt(q.shape[-1]) - 1e200 * ~np.tri(3, 4, 1, bool)) @ v


def rotated(x, start=99_990):
    angles = np.arange(start, start + len(x))[:, None] * 10000.0 ** (-np.arange(2) / 2)
    a, b, cos, sin = x[:, :2], x[:, 2:], np.cos(angles), np.sin(angles)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def windows(x, size, fill=0.0):
    """With a stride of 2 and a padding of 1."""
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::2, ::2]


def max_pooled(x):
    each = windows(x, 3, -np.inf)
    wins = each.real == each.real.max((-2, -1), keepdims=True)
    return np.where(wins, each, 0).sum((-2, -1)) / wins.sum((-2, -1))


def using(layer, **parts):
    """`layer`, with these Vars in place of its own."""
    for path, part in parts.items():
        *owners, name = path.split("__")
        vars(getattr(layer, owners[0]) if owners else layer)[name] = part
    return layer


def self_attention(x, q, k, v, o):
    layer = nn.SelfAttention(4, 1)
    weights = {"q_proj__weight": q, "k_proj__weight": k, "v_proj__weight": v, "o_proj__weight": o}
    return using(layer, **{name: w / 16 for name, w in weights.items()})(x)


def self_attended(x, *weights):
    q, k, v, o = (w.T / 16 for w in weights)
    return softmax(x @ q @ (x @ k).T / 2) @ x @ v @ o


def hyper_connection(x, weight, bias):
    layer = nn.HyperConnection(lambda x: x * 0.5, 4, 2, iters=1)
    return using(layer, weight=weight / 16, bias=bias, gain=vj.ones(3, x.dtype))(x * 0.25)


def hyper_connected(x, weight, bias):
    x = x / 4
    logits = normed(x.reshape(-1, 8), -1, centred=False) @ weight.T / 16 + bias
    mix = softmax(logits[:, 4:].reshape(-1, 2, 2)) + 1e-6
    mix = mix / (mix.sum(-2, keepdims=True) + 1e-6)
    return mix @ x + sigmoid(logits[:, 2:4, None]) * (sigmoid(logits[:, None, :2]) @ x)


def dropped(x):
    vj.random.seed(0)
    return nn.Dropout(0.25)(x)


@functools.cache
def kept():
    return dropped(vj.ones(48)).numpy() != 0


def activation(names, layer, formula, floor=0.0, dtypes=(np.float16, np.float32)):
    return Case(names, layer, formula, [(48,)], ALL, dtypes, floor)


EVERY_FLOAT = (np.float16, bfloat16, np.float32, np.float64)
CASES = [
    activation("ReLU", nn.ReLU(), lambda x: x * (x.real > 0)),
    activation("LeakyReLU leaky_relu", nn.LeakyReLU(), lambda x: x * np.where(x.real > 0, 1, 0.01)),
    activation("leaky_relu", nn.LeakyReLU(0.0), lambda x: x * (x.real > 0)),
    activation("ELU elu", nn.ELU(), lambda x: np.where(x.real > 0, x, np.expm1(x * (x.real <= 0)))),
    activation("Softplus softplus", nn.Softplus(), softplus),
    activation("Sigmoid", nn.Sigmoid(), sigmoid),
    activation("Tanh", nn.Tanh(), np.tanh, 0.25),
    # Their slopes cross zero, and their tails magnify the rounding of the argument.
    activation("SiLU silu", nn.SiLU(), lambda x: x * sigmoid(x), 0.1),
    activation("GELU gelu", nn.GELU(), lambda x: x * normal_cdf(x), 0.1, EVERY_FLOAT),
    activation(
        "gelu",
        nn.GELU("tanh"),
        lambda x: x * sigmoid(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
        0.1,
    ),
    activation("Dropout dropout", dropped, lambda x: np.where(kept(), x / 0.75, 0)),
    Case("Softmax", nn.Softmax(), softmax, [(6, 4)], floor=1),
    Case(
        "cross_entropy",
        lambda x: nn.cross_entropy(x, TARGETS),
        lambda x: cross_entropies(x).sum() / 5,
        [(6, 4)],
        ("usual", "large", "tiny", "offset", "tied"),
        EVERY_FLOAT,
    ),
    Case("mse_loss", nn.mse_loss, lambda x, y: ((x - y) ** 2).mean(), [(6, 4), (6, 4)]),
    Case(
        "Linear linear",
        lambda x, w, b: using(nn.Linear(4, 3), weight=w / 16, bias=b)(x),
        lambda x, w, b: x @ w.T / 16 + b,
        [(6, 4), (3, 4), (3,)],
    ),
    Case(
        "Embedding",
        lambda w: using(nn.Embedding(3, 4), weight=w)([2, 0, 2, 2]),
        lambda w: w[[2, 0, 2, 2]],
        [(3, 4)],
        ALL,
        (np.float16,),
    ),
    Case(
        "RMSNorm",
        lambda x, w: using(nn.RMSNorm(4), weight=w)(x),
        lambda x, w: normed(x, -1, centred=False) * w,
        [(6, 4), (4,)],
    ),
    Case(
        "LayerNorm",
        lambda x, w, b: using(nn.LayerNorm(4), weight=w, bias=b)(x),
        lambda x, w, b: normed(x, -1) * w + b,
        [(6, 4), (4,), (4,)],
    ),
    Case(
        "BatchNorm BatchNorm1d BatchNorm2d batch_norm",
        lambda x, w, b: using(nn.BatchNorm(2), weight=w, bias=b)(x),
        lambda x, w, b: normed(x, (0, 2)) * w[:, None] + b[:, None],
        [(5, 2, 3), (2,), (2,)],
        dtypes=(np.float16, np.float32, np.float64),
    ),
    Case(
        "attention",
        lambda v, q, k: nn.attention(q, k, v, causal=True),
        lambda v, q, k: attended(q, k, v),
        [(1, 4, 3), (2, 3, 3), (1, 4, 3)],
        ("usual", "large"),
        EVERY_FLOAT,
    ),
    Case(
        "SelfAttention",
        self_attention,
        self_attended,
        [(3, 4), *[(4, 4)] * 4],
        ("usual",),
        (np.float16,),
    ),
    Case(
        "RotaryEmbedding",
        lambda x: nn.RotaryEmbedding(4, 100_000)(x * 0.5, 99_990),
        lambda x: rotated(x * 0.5),
        [(6, 4)],
    ),
    Case("HyperConnection", hyper_connection, hyper_connected, [(3, 2, 4), (8, 8), (8,)]),
    Case(
        "Conv2d conv2d Conv1d conv1d Conv3d conv3d",
        lambda x, w, b: using(nn.Conv2d(2, 3, 2, 2, 1), weight=w / 32, bias=b)(x),
        lambda x, w, b: np.einsum("chwij,fcij->fhw", windows(x, 2), w / 32) + b[:, None, None],
        [(2, 3, 3), (3, 2, 2, 2), (3,)],
    ),
    Case(
        "ConvTranspose1d conv_transpose1d ConvTranspose2d conv_transpose2d ConvTranspose3d "
        "conv_transpose3d",
        lambda x, w, b: using(nn.ConvTranspose1d(2, 3, 2), weight=w / 32, bias=b)(x),
        lambda x, w, b: (
            np.array([sum(map(np.convolve, x, f / 32)) for f in w.swapaxes(0, 1)]) + b[:, None]
        ),
        [(2, 4), (2, 3, 2), (3,)],
    ),
    Case("MaxPool2d max_pool2d", nn.MaxPool2d(3, 2, 1), max_pooled, [(2, 3, 3)], ALL),
    Case(
        "AvgPool2d avg_pool2d",
        nn.AvgPool2d(3, 2, 1),
        lambda x: windows(x, 3).mean((-2, -1)),
        [(2, 3, 3)],
    ),
    Case(
        "AdaptiveAvgPool2d adaptive_avg_pool2d",
        lambda x: nn.AdaptiveAvgPool2d((2, 1))(abs(x)) - nn.AdaptiveAvgPool2d(1)(abs(x)) * 0.5,
        lambda x: adaptive_means(x * np.sign(x.real)),
        [(2, 3, 3)],
    ),
]


def adaptive_means(x):
    halves = np.stack([x[:, :2].mean((1, 2)), x[:, 1:].mean((1, 2))], 1)[..., None]
    return halves - x.mean((1, 2), keepdims=True) / 2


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
