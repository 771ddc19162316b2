"""Attention with learned scores, concatenated or sliced ones, and from the literature."""

import sys

import numpy as np

import varjit as vj
from tests.support import ROOT, attention
from tests.support.attention import INF, Sizes, with_gradients
from tests.support.streams import StreamTest, compare

sys.path.append(str(ROOT / "benchmarks"))
from corpus.variants import VARIANTS

NAMES = list(VARIANTS)


class StreamVariants(StreamTest):
    def test_gradients_of_a_bias_and_a_table(self):
        for name in ("bias", "table"):
            self.check(name, Sizes(3), gradients="all")

    def test_gradients_of_a_scale_and_a_bias_for_each_key(self):
        self.check("tempered", Sizes(), gradients="all")

    def test_a_logit_beside_the_scores(self):
        for keys in (411, 416):
            self.check("with_sink", Sizes(keys=keys), gradients="all")

    def test_scores_of_two_sets_of_keys(self):
        self.check("with_memory", Sizes(keys=432))

    def test_a_difference_of_softmaxes(self):
        self.check("differential", Sizes(4, keys=416), gradients="all")

    def test_weights_that_are_read_too(self):
        def results(g):
            weights = vj.softmax(vj.where(g.j <= g.i, g.scores(), -INF))
            return [g.mix(weights), weights.astype(g.v.dtype).mT, weights.mean((0, 1))]

        sizes = Sizes(6, 1, 1, 130, 200)
        self.compare(results, sizes.draw(self.rng), sizes)

    def test_a_difference_of_softmaxes_in_float16(self):
        self.check("differential", Sizes(4, keys=416, dtype=np.float16), gradients="all")

    def test_float16_gradients_that_are_read_after_their_norm(self):
        def results(g):
            _, *gradients = with_gradients(attention.VARIANTS["causal"], g)
            vj.eval([vj.square(x.astype(g.wide)).sum() for x in gradients])
            return gradients

        sizes = Sizes(1, 2, 2, 200, 264, dtype=np.float16)
        compare(results, sizes.place, sizes.draw(self.rng))

    def test_the_gradient_for_the_weights_themselves(self):
        def results(g):
            weights = vj.softmax(g.scores()).astype(g.v.dtype)
            y = g.mix(weights)
            return [y, *vj.grad(y, [g.q, g.k, weights], g.q)]

        sizes = Sizes(1, 2, 2, 200, 264)
        self.compare(results, sizes.draw(self.rng), sizes)

    def test_a_cache_and_one_new_key(self):
        def results(g):
            parts = [g._replace(k=k).scores() for k in (g.k[:, :, :-1], g.k[:, :, -1:])]
            return [g.mix(vj.softmax(vj.concat(parts, -1)))]

        sizes = Sizes(2, 4, 4, 1, 2001)
        self.compare(results, sizes.draw(self.rng), sizes)

    def test_a_table_with_indices_for_each_of_two_softmaxes(self):
        def results(g):
            places = (g.i * g.j + g.lengths[:, None, None, None]) % 32
            maps = vj.softmax(g.scores() + g.table[places])
            y = (maps[0] - maps[1] / 2).astype(g.v.dtype) @ g.v[0]
            return [y, *vj.grad(y, [g.q, g.table], g.q[0])]

        sizes = Sizes(2, 1, 1, 200, 264)
        compare(results, sizes.place, sizes.draw(self.rng))

    def published(self, first):
        for name in NAMES[first::3][: None if self.device == "cuda" else 1]:
            variant = VARIANTS[name]
            # Parameters' gradients are a few sums, whose errors are luck in any one draw.
            described = variant.inputs(tiny=True)
            draws = [[x.draw(self.rng) for x in described.values()] for _ in range(16)]

            def results(arrays, variant=variant, names=tuple(described)):
                return variant.results(**dict(zip(names, arrays, strict=True)))

            def place(hosts):
                return [vj.asarray(x) for x in hosts]

            with self.subTest(name):
                stored, exact = compare(results, place, *draws, ranks=range(self.can_stream))
                for x, right in zip(stored, exact, strict=True):
                    self.assertLess(np.linalg.norm(x - right), 0.1 * np.linalg.norm(right))

    def test_published_variants(self):
        self.published(0)

    def test_more_published_variants(self):
        self.published(1)

    def test_a_third_set_of_published_variants(self):
        self.published(2)
