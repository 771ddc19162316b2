"""Each way to run a stream with matrix products: main loops, dtypes, and split keys."""

import numpy as np

import varjit as vj
from tests.support import bfloat16, wide
from tests.support.attention import INF, VARIANTS, Sizes, with_gradients
from tests.support.schedules import ranked
from tests.support.streams import StreamTest, streams_of
from varjit import nn

BLOCKS = "main_loop", "rows", "warps"


class StreamTiles(StreamTest):
    def test_each_block(self):
        self.check("documents", Sizes(1, 2, 2, 700, 700, 32, 40), BLOCKS)

    def test_each_tile(self):
        self.only_on("cuda")
        self.check(
            "library", Sizes(1, 2, 2, 300, 250, 24, 72), ("main_loop", "columns", "overlaps")
        )

    def test_a_bias_in_each_main_loop(self):
        self.only_on("cuda")
        self.check("bias", Sizes(3, 2, 1, 150, 333, heads_inside=True), ("main_loop",), "all")

    def test_a_bias_whose_tiles_are_fetched(self):
        """Along the rows for the queries, and down the columns for the keys."""
        self.only_on("cuda")
        sizes = Sizes(3, 2, 2, 200, 328, 32, 32)
        hosts = sizes.draw(self.rng)
        self.check("bias", sizes, ("main_loop", "rows", "warps", "fetched"), "all")

        def results(g):
            bias = g.bias[0, :197, 8:].astype(g.q.dtype)
            vj.eval(bias)
            g = g._replace(q=g.q[:, :, :197], k=g.k[:, :, 8:], v=g.v[:, :, 8:])
            return with_gradients(lambda g: g.mix(vj.softmax(g.scores() + bias)), g)

        ranks = self.ranks_for(lambda: results(sizes.place(hosts)), "main_loop", "columns")
        self.compare(results, hosts, sizes, ranks)

    def test_kept_values_of_16_bits(self):
        self.only_on("cuda")

        def results(g):
            bias = g.bias.astype(g.q.dtype)
            scores = vj.where(g.j <= g.i - 100, g.q @ g.k.mT * 0.125 + bias, -INF)
            y = g.mix(vj.softmax(vj.where(g.j == 0, 0, scores)))
            return [y, *vj.grad(y, [g.q, g.k, bias], g.q)]

        for keys in (328, 330, 331):
            sizes = Sizes(1, 2, 2, 300, keys, 32, 32)
            hosts = sizes.draw(self.rng)
            ranks = self.ranks_for(lambda s=sizes, h=hosts: results(s.place(h)), "main_loop")
            self.compare(results, hosts, sizes, ranks)

    def test_a_table_of_diagonals_in_each_main_loop(self):
        self.only_on("cuda")
        for name in ("table", "alibi"):
            self.check(name, Sizes(2, 4, 2, 70, 333), ("main_loop", "diagonals"), "all")

    def test_float32(self):
        self.check("causal", Sizes(1, 4, 2, 200, 333, 40, 24, np.float32), BLOCKS)

    def test_float32_with_few_and_many_features(self):
        self.only_on("cuda")
        for name, features in (("window_cap", (16, 256)), ("library", (256, 128))):
            self.check(name, Sizes(2, 2, 2, 150, 170, *features, np.float32))

    def test_tf32(self):
        self.only_on("cuda")
        with vj.flag_scope(tf32=True):
            self.check("causal", Sizes(1, 4, 2, 256, 384, 64, 40, np.float32), ("warps",))

    def test_float32_weights_of_narrow_scores(self):
        sizes = Sizes(1, 2, 2, 200, 333)

        def results(g):
            return with_gradients(lambda g: vj.softmax(g.scores()) @ g.v.astype(g.wide), g)

        self.compare(results, sizes.draw(self.rng), sizes)

    def test_float16_gradients_of_any_size(self):
        """Those of float32 scores are scaled to fit, and each row's greatest comes last."""
        sizes = Sizes(1, 2, 2, 200, 600, 32, 32, np.float16)
        hosts = sizes.draw(self.rng)
        for size in (1e-7, 1, 1e6):

            def results(g, size=size):
                rise = 2 ** (g.j.astype(g.wide) / 20 - 30) * size
                seed = vj.cos(g.bias[..., :1]) * rise
                scores = vj.matmul(g.q, g.k.mT, dtype=g.wide)
                return vj.grad((vj.tanh(scores / 1e4) * 1e4 * seed).sum(), [g.q, g.k])

            with self.subTest(size):
                scale = np.float16(1 if size == 1 else 30 if size < 1 else 1e-3)
                scaled = [x * scale if i < 2 else x for i, x in enumerate(hosts)]
                self.compare(results, scaled, sizes, range(3))
        self.check("causal", sizes, ("main_loop", "splits"))

    def test_decoding(self):
        sizes = Sizes(3, 8, 2, 1, 3000, 64, 128)
        self.check("library_padded", sizes, ("main_loop", "splits"), gradients=False)

    def test_decoding_with_one_query_for_each_key_head(self):
        for name, dtype in (("library_padded", bfloat16), ("with_log_sum_exp", np.float32)):
            sizes = Sizes(2, 3, 3, 1, 5001, 128, 64, dtype)
            self.check(name, sizes, ("main_loop", "splits"), gradients=False)

    def test_split_gradients(self):
        self.only_on("cuda")
        for name in ("rounded", "keys_first"):
            self.check(name, Sizes(1, 1, 1, 900, 1100, 32, 32), ("main_loop", "splits"))

    def test_only_the_filled_part_of_a_cache_is_read(self):
        if not self.can_stream:
            self.skipTest("no streams")
        for shared in (2, 8):
            sizes = Sizes(2, 8, shared, 1, 8192)
            hosts = sizes.draw(self.rng)
            hosts[4][:] = 1000, 3
            expected = VARIANTS["library_padded"](sizes.place(hosts)).numpy()
            hosts[2][:, :, 1024:] = np.nan
            self.assert_equal(VARIANTS["library_padded"](sizes.place(hosts)), expected)

    def test_more_keys_than_one_product_sums(self):
        self.only_on("cuda")
        self.check("library", Sizes(1, 1, 1, 130, 140_001, 16, 16))

    def test_a_longer_cache_compiles_nothing(self):
        if not self.can_stream:
            self.skipTest("no streams")

        def sources(length):
            q, k = (vj.random.normal((2, 4, n, 64)).astype(bfloat16) for n in (4, length))
            vj.eval(q, k)
            return [k.source for k in streams_of(nn.attention(q, k, k))]

        self.assertTrue(sources(20_000))
        self.assertEqual(sources(20_000), sources(20_777))

    def test_second_derivatives(self):
        sizes = Sizes(1, 2, 2, 130, 150, 16, 16, np.float32)
        hosts = sizes.draw(self.rng)

        def results(g):
            _, *gradients = with_gradients(VARIANTS["causal"], g)
            return vj.grad(sum(vj.square(x).sum() for x in gradients), list(g[:3]))

        exact = results(sizes.place([wide(x) if x.dtype.kind == "f" else x for x in hosts]))
        with ranked(streams=True):
            vj.eval(found := results(sizes.place(hosts)))
        for x, right in zip(found, exact, strict=True):
            np.testing.assert_allclose(x, right, atol=1e-5 * np.abs(right.numpy()).max())
