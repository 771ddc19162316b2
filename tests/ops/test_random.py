"""Every sampler at extreme parameters. Rare draws are found by position, not by drawing many."""

import numpy as np
from scipy import stats

import varjit as vj
import varjit.jittor as jt
from tests.support import DeviceTest, bfloat16, eps, wide
from varjit import nn, random

# With seed 0, the first stream's positions whose leading 32 bits are all zeros, and all ones.
LEAST, GREATEST = 6144536686, 1538303059
DRAWS = 20_000


def philox(position):
    """The 128 bits of the first stream with seed 0, as an int."""
    (b, a), c, d, keys = divmod(position, 2**32), 0, 0, (0, 0)
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = high1 ^ b ^ keys[0], low1, high0 ^ d ^ keys[1], low0
        keys = (keys[0] + 0x9E3779B9) % 2**32, (keys[1] + 0xBB67AE85) % 2**32
    return b << 96 | a << 64 | d << 32 | c


def at(position, draw):
    random.seed(0)
    return draw(2**40)[position].item()


class Samplers(DeviceTest):
    def setUp(self):
        super().setUp()
        random.seed(0)

    def assert_frequencies(self, draws, chances):
        counts, chances = np.bincount(draws, minlength=len(chances)), np.array(chances)
        self.assertFalse(counts[chances == 0].any())
        if np.count_nonzero(chances) > 1:
            possible = chances > 0
            found = stats.chisquare(counts[possible], chances[possible] * len(draws))
            self.assertGreater(found.pvalue, 1e-3)

    def test_each_sampler_has_a_test(self):
        samplers = set(random.__all__) - {"seed", "get_state", "set_state"}
        self.assertEqual({name for name in samplers if not hasattr(self, f"test_{name}")}, set())

    def test_bernoulli(self):
        for position in (LEAST, GREATEST):
            u = philox(position) / 2**128
            margin = min(u, 1 - u) / 100
            self.assertLess(margin, 3e-12)
            chances = [(0, False), (u - margin, False), (u + margin, True), (1, True)]
            for p, wanted in chances:
                for given in (p, [p]):
                    self.assertIs(at(position, lambda n, p=given: random.bernoulli(p, n)), wanted)
                kept = at(position, lambda n, p=p: nn.dropout(vj.ones(n), p)) != 0
                self.assertIs(kept, not wanted)
        for scale in (0.9, 1.1):
            p = vj.asarray(philox(LEAST) / 2**128 * scale, bfloat16)
            self.assertIs(at(LEAST, lambda n, p=p: random.bernoulli(p, n)), scale > 1)
        for wrong in (-0.1, 1.1, np.nan):
            with self.assertRaisesRegex(ValueError, "p must be from 0 to 1"):
                random.bernoulli([0.5, wrong]).numpy()

    def test_a_chance_of_1e_minus_12_does_not_come_up(self):
        self.assertFalse(at(LEAST, lambda n: random.bernoulli(1e-12, n)))
        if self.device == "cuda":
            self.assertEqual(random.bernoulli(1e-12, 400_000_000).sum().item(), 0)

    def test_uniform(self):
        for dtype, low, high in (
            (bfloat16, 0, 1),
            (bfloat16, -0.7, 0.7),
            (bfloat16, 0.7, 0.8),
            (np.float16, -60000, 60000),
            (np.float16, 1000, 1002),
            (np.float32, -3e38, 3e38),
            (np.float32, 2**24, 2**24 + 8),
            (np.float32, 1, 1 + 2**-23),
            (np.float32, 1, -1),
            (np.float64, -1.5e308, 1.5e308),
        ):
            with self.subTest(dtype=dtype, low=low, high=high):
                x = random.uniform(DRAWS, low, high, dtype=dtype)
                self.assertEqual(x.dtype, dtype)
                unit = (wide(x) / 2 - low / 2) / (high / 2 - low / 2)
                self.assertTrue(unit.min() >= 0 and unit.max() < 1)
                step = eps(dtype) * max(abs(low), abs(high)) / 2 / abs(high / 2 - low / 2)
                self.assertLess(abs(unit.mean() - 0.5), 0.008 + step**2 / 2)
        self.assertEqual(random.uniform(DRAWS, 3, 3).numpy().tolist(), [3] * DRAWS)
        self.assertRaisesRegex(
            ValueError, "finite in float16", random.uniform, 1, 0, 1e5, dtype="float16"
        )

    def test_uniform_in_16_bits_is_the_float32_draw_rounded(self):
        exact = random.uniform(DRAWS).numpy()
        random.seed(0)
        rounded = np.minimum(exact, 1 - 2**-8).astype(bfloat16)
        self.assert_equal(random.uniform(DRAWS, dtype=bfloat16), rounded)

    def test_uniform_has_gradients_for_its_bounds(self):
        unit = random.uniform(5).numpy()
        random.seed(0)
        low, high = vj.zeros(5), vj.full(5, 2.0)
        slopes = vj.grad(random.uniform(5, low, high).sum(), [low, high])
        self.assert_close(vj.stack(slopes), [1 - unit, unit], 1e-6, 1e-7)

    def test_normal(self):
        bits = philox(LEAST)
        u, turn = (bits % 2**32 + 0.5) / 2**64, ((bits >> 64) + 2**31) % 2**32 - 2**31
        tail = np.sqrt(-2 * np.log(u)) * np.sin((turn + 0.5) * np.pi / 2**32)
        for dtype in (np.float32, np.float64):
            found = at(LEAST, lambda n, dtype=dtype: random.normal(n, dtype=dtype))
            np.testing.assert_allclose(found, tail, 8 * eps(dtype))
        # Here the deviation alone is often beyond float16.
        random.seed(0)
        exact = random.normal(DRAWS, -60000, 40000).numpy()
        random.seed(0)
        self.assert_equal(random.normal(DRAWS, -60000, 40000, dtype="float16"), np.float16(exact))

    def test_randint(self):
        low, bound = -(2**63), 3 * 2**62
        draws = random.randint(low, low + bound, DRAWS).tolist()
        self.assertEqual(draws[:50], [low + (philox(i) * bound >> 128) for i in range(50)])
        self.assert_frequencies([x % 3 for x in draws], [1 / 3] * 3)

    def test_categorical(self):
        inf = np.inf
        for logits, chances in (
            ([3e38, 3e38, -3e38], [0.5, 0.5, 0]),
            ([-1e30] * 3, [1 / 3] * 3),
            ([-inf, -3e38, -inf], [0, 1, 0]),
            ([inf, 3e38, inf], [0.5, 0, 0.5]),
            ([2**24 - 1, 2**24, -inf], [1 / (1 + np.e), 1 / (1 + 1 / np.e), 0]),
        ):
            with self.subTest(logits):
                rows = vj.asarray(logits, "float32").broadcast_to((DRAWS, 3))
                self.assert_frequencies(random.categorical(rows).numpy(), chances)
        for logits in ([-inf] * 3, [0, np.nan, 0]):
            drawn = random.categorical(vj.asarray(logits).broadcast_to((DRAWS, 3)))
            self.assertRaisesRegex(ValueError, "categorical: .* above -inf", drawn.numpy)
        # The first of very many classes has as much chance as all the others.
        many = np.zeros(2**14, np.float16)
        many[0] = np.log(2**14)
        draws = random.categorical(vj.asarray(many).broadcast_to((200, 2**14))).numpy()
        self.assert_frequencies(np.sign(draws), [0.5, 0.5])

    def test_permutation(self):
        # Tied keys would stay in order, and so leave too many rises.
        order = random.permutation(n := 2**19).numpy()
        self.assertLess(abs((np.diff(order) > 0).sum() - n / 2), 4 * np.sqrt(n / 12))
        keys = [philox(int(i)) >> 64 for i in order[:200]]
        self.assertEqual(keys, sorted(keys))

    def test_the_jittor_layer(self):
        with jt.flag_scope(use_cuda=int(self.device == "cuda")):
            self.assertLess(jt.init.uniform([DRAWS], "float16", 1000, 1002).data.max(), 1002)
            x = jt.init.uniform([DRAWS], "float16", -60000, 60000).data
            self.assertTrue(np.isfinite(x).all())
            self.assertRaisesRegex(ValueError, "not a range of int32", jt.randint, 2**40)
