"""Attention in plain ops, whose scores a GPU never stores."""

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, bfloat16, cases, wide
from tests.support.attention import INF, VARIANTS, Sizes, with_gradients
from tests.support.schedules import ranked
from tests.support.streams import SMALL, StreamTest, streams_of, values
from varjit import nn


class Streams(StreamTest):
    def variants(self, first):
        names = list(VARIANTS)[first::6]
        for name in names if self.device == "cuda" else names[:1]:
            self.check(name, Sizes(), gradients=name != "nearest")

    def test_variants(self):
        self.variants(0)

    def test_more_variants(self):
        self.variants(1)

    def test_a_third_set_of_variants(self):
        self.variants(2)

    def test_a_fourth_set_of_variants(self):
        self.variants(3)

    def test_a_fifth_set_of_variants(self):
        self.variants(4)

    def test_a_sixth_set_of_variants(self):
        self.variants(5)

    def test_feature_sizes(self):
        self.only_on("cuda")
        for features, others in ((128, 128), (256, 256), (16, 200), (184, 8)):
            self.check("library", Sizes(1, 2, 1, 200, 333, features, others))

    def test_float16_with_heads_between_positions(self):
        self.check("library", Sizes(3, 4, 4, 257, 257, dtype=np.float16, heads_inside=True))

    def test_rows_of_many_tiles(self):
        self.only_on("cuda")
        self.check("documents", Sizes(1, 1, 1, 4500, 4500, 32, 32))

    def test_blocks_that_take_many_tasks(self):
        self.only_on("cuda")
        for name in ("library_padded", "window_cap"):
            self.check(name, Sizes(40, 4, 4, 400, 400, 32, 32), range(2))

    def test_random_variants_and_sizes(self):
        self.only_on("cuda")
        for seed in range(cases(8)):
            rng = np.random.default_rng(FIRST_SEED + seed)
            batch, shared, group = rng.integers(1, 4, 3).tolist()
            queries, more = rng.integers(17, 500, 2).tolist()
            features = (8 * rng.integers(2, 17, 2)).tolist()
            sizes = Sizes(batch, shared * group, shared, queries, queries + more, *features)
            sizes = sizes._replace(heads_inside=seed % 2 == 0)
            self.check(rng.choice(list(VARIANTS)), sizes, [int(rng.integers(6))], gradients=False)

    def test_rows_that_see_no_key(self):
        """They are NaN after a plain softmax, and zeros after nn.attention."""
        sizes = Sizes(1, 2, 2, 400, 130)

        def results(g):
            return [g.attend(g.j <= g.i - 270)]

        def totals(g):
            s = vj.where(g.j <= g.i - 270, g.scores(), -INF)
            return [vj.exp(s - s.max(-1, keepdims=True)).sum(-1)]

        def library(g):
            return with_gradients(VARIANTS["library"], g)

        hosts = sizes.draw(self.rng)
        (plain,), (total,), others = (
            self.compare(f, hosts, sizes)[0] for f in (results, totals, library)
        )
        for x in (plain, total):
            self.assertTrue(np.isnan(x[:, :, :270]).all() and np.isfinite(x[:, :, 270:]).all())
        self.assertTrue(all(np.isfinite(x).all() for x in others))
        self.assertFalse(others[0][:, :, :270].any())

    def test_scores_that_rise_steeply_or_are_not_finite(self):
        sizes = Sizes(1, 1, 1, 130, 600, 16, 16)
        hosts = sizes.draw(self.rng)
        bias = hosts[5][0]
        bias[:40] += np.linspace(-3000, 3000, 600)
        bias[40:50, :500], bias[50, 300], bias[51, 599], bias[52] = -INF, INF, np.nan, 3e38
        self.compare(lambda g: [g.mix(vj.softmax(g.scores() + g.bias))], hosts, sizes)

    def test_gradients_where_one_weight_is_nearly_1(self):
        sizes = Sizes(1, 2, 2, 200, 260) if self.device == "cuda" else SMALL
        hosts = sizes.draw(self.rng)

        def steep(g):
            return g.mix(vj.softmax(g.scores() * 60))

        for variant in (steep, lambda g: nn.attention(g.q, g.k, g.v + 20, scale=4.0)):
            self.compare(lambda g, f=variant: with_gradients(f, g), hosts, sizes)

    def test_scales_of_each_sign_and_size(self):
        sizes = Sizes(1, 1, 1, 130, 300, 16, 16)
        hosts = sizes.draw(self.rng)
        for scale in (-3, 0, 1e-30, 100, 1e6):
            for f in (vj.multiply, lambda s, scale: s / (1 / scale if scale else INF)):

                def results(g, f=f, scale=scale):
                    return [g.mix(vj.softmax(f(vj.matmul(g.q, g.k.mT, dtype=g.wide), scale)))]

                with self.subTest(scale):
                    self.compare(results, hosts, sizes)

    def test_the_gradient_of_a_maximum_that_has_been_read(self):
        """It is stored for that gradient, which has no mix to stream."""
        sizes = Sizes(2, 2, 2, 300, 400, 16, 16)
        g = sizes.place(sizes.draw(self.rng))
        g.bias.requires_grad = True
        for keepdims in (False, True):
            with ranked(streams=True):
                vj.eval(y := (g.scores() / 3 + g.bias).max(-1, keepdims=keepdims))
                self.assertEqual(vj.grad(y.sum(), g.bias).sum().item(), y.size)
        with ranked(streams=True):
            vj.eval(least := (g.scores() / 3).min(-1))
        self.assert_equal(least, (g.scores() / 3).numpy().min(-1))

    def test_a_log_sum_exp_keeps_its_small_terms_and_its_ties(self):
        sizes = Sizes(1, 1, 1, 130, 600, 16, 16)
        hosts = sizes.draw(self.rng)
        bias = hosts[5][0]
        bias[:20], bias[20:40, ::100], bias[40], bias[41, 200::150] = -30, 9, -INF, INF
        bias[np.arange(20), 30 * np.arange(20)] = 0
        hosts[0][0, 0, :40] = 0
        (stored,), _ = self.compare(lambda g: [vj.logsumexp(g.scores() + g.bias, -1)], hosts, sizes)
        with ranked(streams=True):
            g = sizes.place(hosts)
            np.testing.assert_allclose(vj.logsumexp(g.scores() + g.bias, -1), stored, rtol=1e-5)

    def test_sums_of_a_forward_pass_are_not_derived_from_each_other(self):
        def moments(g):
            p = vj.softmax(s := g.scores() * 20)
            gaps = s - (p * s).sum(-1, keepdims=True)
            lost = s - s.astype(bfloat16).astype(s.dtype)
            return [(p * s * s).sum(-1), (p * gaps * gaps).sum(-1), s.sum(-1), lost.sum(-1)]

        g = SMALL.place(SMALL.draw(self.rng))
        with ranked(streams=True):
            _, variance, _, lost = values(moments(g))
        self.assertTrue(variance.min() >= 0 and lost.any())

    def test_dropout_draws_what_it_would_if_stored(self):
        def results(g):
            vj.random.seed(1)
            return with_gradients(lambda g: nn.attention(*g[:3], dropout_p=0.25), g)

        sizes = Sizes() if self.device == "cuda" else SMALL
        self.compare(results, sizes.draw(self.rng), sizes)

    def test_a_maximum_is_updated_in_place(self):
        sizes = Sizes(1, 2, 2, 40, 56, 16, 8)
        g = sizes.place(sizes.draw(self.rng))
        expected = g.scores().numpy().max(-1)
        with ranked(streams=True):
            found = vj.matmul(g.q, g.k.mT, dtype="float32").max(-1)
            found[vj.arange(1), 0] = expected[0, 0] = 0
            np.testing.assert_allclose(found.numpy() / 4, expected, rtol=1e-5)

    def test_a_bad_index_in_a_score_is_reported(self):
        g = SMALL.place(SMALL.draw(self.rng))
        with ranked(streams=True), self.assertRaises(IndexError):
            g.mix(vj.softmax(g.scores() + g.table[g.j - g.i])).numpy()

    def test_a_gradient_after_the_value_has_been_read(self):
        def results(g):
            for x in g[:3]:
                x.requires_grad = True
            weights = vj.softmax(vj.where(g.j <= g.i, g.scores(), -INF))
            vj.eval(y := g.mix(weights))
            return vj.grad(y, list(g[:3]), y.detach())

        sizes = Sizes() if self.device == "cuda" else SMALL
        stored, exact = self.compare(results, sizes.draw(self.rng), sizes)
        np.testing.assert_allclose(stored[2], exact[2], atol=0.02 * np.abs(exact[2]).max())

    def test_a_jitted_step_updates_its_operand(self):
        sizes = Sizes(shared=4, keys=300) if self.device == "cuda" else Sizes(1, 2, 2, 40, 40, 8, 8)
        host = sizes.draw(self.rng)[0]

        def step(x):
            x.assign(x * 0.5 + nn.attention(x, x, x, causal=True))

        plain, jitted, replay = vj.asarray(host), vj.asarray(host), vj.jit(step)
        with ranked(streams=True):
            for _ in range(5):
                step(plain), replay(jitted), vj.eval(plain, jitted)
        self.assert_equal(jitted, plain.numpy())

    def test_memory_is_linear_and_another_length_compiles_no_stream(self):
        if not self.can_stream:
            self.skipTest("no streams")

        def results(length):
            q, k, v = (vj.random.normal((1, 2, length, 64)).astype(bfloat16) for _ in range(3))
            vj.eval(q, k, v)
            y = nn.attention(q, k, v, causal=True)
            return [y, *vj.grad(y, [q, k, v], v)], v

        long, v = results(131_072)
        sources = [[k.source for k in streams_of(r)] for r in (long, results(20_000)[0])]
        self.assertEqual(*sources)
        self.assertLess(max(k.bytes for k in vj.explain(long).kernels), 16 * v.size)
        vj.eval(long)
        self.assert_equal(long[0][:, :, 0], v[:, :, 0].numpy())
        # Each query's weights add up to 1.
        found, given = (wide(x.numpy()).sum(2) for x in (long[3], v))
        np.testing.assert_allclose(found, given, atol=1)
