"""Products of few rows that also compute the norm, or other reduction, before them."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, eps, wide
from tests.support.exact_products import ExactProducts
from tests.support.products import BF16, F16, F32, NORMED, NormedProduct
from tests.support.schedules import ranked

HOISTS = {"main_loop": "skinny", "ir": "reduce"}


class Norms(ExactProducts, DeviceTest):
    def check_normed(self, product, name, schedule=HOISTS):
        self.check(product, NORMED[name], lambda ranks: ranks[:2], schedule)

    def test_sizes_and_layouts(self):
        for m, k, transposed in (
            (2, 1000, False),
            (2, 4104, True),
            (3, 1096, True),
            (8, 520, False),
        ):
            self.check_normed(NormedProduct(m, 2056, k, transposed), "alone")

    def test_several_rows_in_each_row_of_the_product(self):
        self.check_normed(NormedProduct(m=2, k=1152, group=96), "alone")

    def test_quantised_weights(self):
        self.check_normed(NormedProduct(m=1, transposed=True, weights="int4"), "alone")

    def test_other_results_are_stored(self):
        for name in ("residual", "kept", "three_products"):
            self.check_normed(NormedProduct(m=3), name)

    def test_two_products_share_it(self):
        for name in ("gated", "gated_and_kept"):
            self.check_normed(NormedProduct(), name, HOISTS | {"products": 2})

    def test_results_that_are_used_before_or_beside_the_product(self):
        for name in ("in_epilogue", "in_weights", "used_first"):
            self.check(
                NormedProduct(k=1024, n=1024), NORMED[name], schedule={"main_loop": "skinny"}
            )

    def test_library_norms_are_within_the_dtypes_bound(self):
        x, gain, w = self.normal(2, 2048), self.normal(2048), self.normal(2048, 1024, dtype=F16)
        centred = wide(x) - wide(x).mean(-1, keepdims=True)
        for norm, h in ((vj.layer_norm, centred), (vj.rms_norm, wide(x))):
            h = h / np.sqrt((h * h).mean(-1, keepdims=True) + 1e-5) * gain
            vj.eval(given := [vj.asarray(each) for each in (x, gain, w)])

            def results(norm=norm, given=given):
                return norm(given[0], weight=given[1], eps=1e-5).astype(F16) @ given[2]

            for rank in self.ranks(results, HOISTS):
                with self.subTest(norm=norm, rank=rank), ranked(rank):
                    error = np.abs(results().numpy() - h @ wide(w))
                    self.assertTrue((error <= eps(F16) * (np.abs(h) @ np.abs(wide(w)))).all())

    def test_a_bad_index_reaches_only_what_it_feeds(self):
        table, w = vj.ones((50, 1024)), vj.ones((1024, 1024), dtype=BF16)
        x, bad = vj.ones((2, 1024)), vj.asarray([50])
        vj.eval(table, w, x, bad)

        def results():
            total = x.sum(-1, keepdims=True)
            return (x * total).astype(BF16) @ w, table[bad] * total * x

        for rank in self.ranks(results, HOISTS):
            with self.subTest(rank=rank), ranked(rank):
                vj.eval(found := results())
                self.assert_equal(found[0], np.full((2, 1024), 1 << 20, BF16))
                self.assertRaises(IndexError, found[1].numpy)

    def test_a_jitted_step_does_not_write_over_what_other_blocks_read(self):
        self.check_jitted_steps(
            (2, 4096), F32, lambda x: x - x.max(-1, keepdims=True), schedule=HOISTS
        )
