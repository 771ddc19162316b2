"""Attention that takes running sums of its scores."""

import numpy as np

import varjit as vj
from tests.support.attention import INF, SCANNED, Sizes, stick_breaking, with_gradients
from tests.support.schedules import ranked
from tests.support.streams import StreamTest, compare, values


class StreamScans(StreamTest):
    def test_each_kind(self):
        for name in SCANNED:
            self.check(name, Sizes(shared=4, queries=301))

    def test_each_main_loop_and_tile(self):
        self.only_on("cuda")
        self.check("stick_breaking", Sizes(1, 2, 1, 129, 530), ("main_loop", "rows", "columns"))

    def test_sizes_and_dtypes(self):
        self.only_on("cuda")
        for name, sizes in (
            ("stick_breaking", Sizes(2, 2, 2, 3, 1000)),
            ("counted", Sizes(1, 2, 2, 1024, 1024, 32, 32, np.float16, heads_inside=True)),
            ("selective", Sizes(1, 2, 2, 400, 17, 32, 32, np.float32)),
        ):
            self.check(name, sizes)

    def test_a_scan_that_is_read_or_summed(self):
        def results(g):
            totals = vj.cumsum(vj.exp(g.scores()), -1, exclusive=True) / 256
            return [g.mix(totals), totals, vj.square(totals).sum(-2)]

        sizes = Sizes(2, 2, 2, 70, 203)
        self.compare(results, sizes.draw(self.rng), sizes)

    def test_an_infinite_term_reaches_only_the_later_sums(self):
        def results(g):
            terms = vj.where(g.j == g.i, INF, vj.sigmoid(g.scores()) / 64)
            weights = vj.exp(-vj.cumsum(terms, -1, exclusive=True))
            return [g.mix(weights), weights.sum(-2)]

        sizes = Sizes(1, 2, 2, 150, 150)
        self.compare(results, sizes.draw(self.rng), sizes)

    def test_scans_that_no_stream_can_take(self):
        def results(g):
            s = vj.sigmoid(g.scores()) / 16
            others = vj.cumsum(s, 1), vj.cumsum(s.reshape((2, 2, -1)), -1).reshape(s.shape) / 64
            return [*map(g.mix, others), g.mix(vj.cumsum(vj.flip(s, -1), -1))]

        sizes = Sizes(2, 2, 2, 40, 72)
        compare(results, sizes.place, sizes.draw(self.rng))

    def test_in_blocks(self):
        sizes = Sizes(4, 2, 2, 96, 160, 32, 32, np.float32)
        g = sizes.place(sizes.draw(self.rng))
        with ranked(streams=False):
            stored = values(with_gradients(stick_breaking, g))
        with ranked(streams=True, blocks=1 << 15):
            found = values(with_gradients(stick_breaking, g))
        for x, expected in zip(found, stored, strict=True):
            np.testing.assert_allclose(x, expected, rtol=0, atol=1e-5 * abs(expected).max())
