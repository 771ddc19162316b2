"""Products that compute their operands as they go, and those of few rows."""

import itertools
import math
import random

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, cases, eps, wide
from tests.support.exact_products import ExactProducts
from tests.support.products import (
    BF16,
    EPILOGUES,
    F16,
    F32,
    PROLOGUES,
    QUANTISED,
    ROW_EPILOGUES,
    Product,
)
from tests.support.schedules import ranked

SKINNY = {"main_loop": "skinny"}
COMPUTES = {"prologues": bool}
LAYOUTS = (False, False), (False, True)


def first(ranks):
    return ranks[:1]


class Prologues(ExactProducts, DeviceTest):
    def test_each_on_the_left(self):
        for number, name in enumerate(PROLOGUES):
            product = Product(
                m=2200, n=136, transposed=(number == 1, False), prologues=(name, None)
            )
            self.check(product, EPILOGUES["bias"], schedule=COMPUTES)

    def test_quantised_weights_beside_many_rows(self):
        for number, name in enumerate(QUANTISED):
            layout = LAYOUTS[number % 2]
            product = Product(m=300, n=1000, transposed=layout, result=F32, prologues=(None, name))
            self.check(product, EPILOGUES["none"], schedule=COMPUTES)

    def test_two_strides_in_a_batch(self):
        for layout in LAYOUTS:
            product = Product(200, 136, 72, (4, 3), layout, prologues=("heads", "heads"))
            self.check(product, EPILOGUES["operands"], schedule=COMPUTES)

    def test_before_totals_of_rows(self):
        product = Product(m=2100, n=200, k=96, prologues=("gathered", "cast"))
        self.check(product, ROW_EPILOGUES["nearest"], schedule=COMPUTES)

    def random_products(self, start, skinny):
        for seed in range(start, start + cases({"cpu": 1, "cuda": 12}[self.device])):
            rng = random.Random(FIRST_SEED + seed)
            batch = rng.choice([(), (), (2,), (3, 2)])
            m = rng.choice([2, rng.randint(11, 128)]) if skinny else rng.randint(130, 500)
            k, n = rng.randint(70, 1500), rng.randint(130, 500)
            if skinny:
                n += (1 << 20) // k // math.prod(batch)
            else:
                batch = (*batch, (1 << 18) // (m * n) + 1)
            k, n = (-(-size // (step := rng.choice([2, 8, 8, 64]))) * step for size in (k, n))
            names = rng.choice([None, "cast", "scaled"]), rng.choice([*PROLOGUES, *QUANTISED])
            product = Product(
                m,
                n,
                k,
                batch,
                transposed=(rng.random() < 0.3, rng.random() < 0.5),
                dtype=rng.choice([F16, BF16]),
                result=F32 if names[1] in QUANTISED else rng.choice([None, F32]),
                prologues=names,
            )
            epilogue = EPILOGUES[rng.choice(["none", "bias", "operands", "kept", "positions"])]
            self.check(product, epilogue, lambda ranks, rng=rng: [rng.choice(ranks[:3])])

    def test_random_products(self):
        self.random_products(0, skinny=False)

    def test_random_products_of_few_rows(self):
        self.random_products(500, skinny=True)

    def test_few_rows_in_each_layout(self):
        for m, layout in itertools.product((2, 13, 75), LAYOUTS):
            product = Product(m, n=1096, k=1000, transposed=layout)
            self.check(product, EPILOGUES["operands"], schedule=SKINNY)

    def test_a_matrix_times_a_vector(self):
        product = Product(m=1096, n=1, k=1024, result=F32, prologues=("int4", None))
        self.check(product, EPILOGUES["operands"], first, SKINNY | COMPUTES)

    def test_quantised_weights_on_the_left_of_few_columns(self):
        for n, name, layout in ((5, "int8", (False, False)), (24, "int4", (False, True))):
            product = Product(1096, n, 1024, (), layout, result=F32, prologues=(name, None))
            self.check(product, EPILOGUES["none"], first, SKINNY | COMPUTES)

    def test_few_rows_and_quantised_weights(self):
        for number, name in enumerate(QUANTISED):
            rows = 1 if name.startswith("int4") else 2, 20
            for m, layout in zip(rows, LAYOUTS[:: (-1) ** number], strict=True):
                product = Product(
                    m, 1056, 1024 + 32 * m, (), layout, result=F32, prologues=(None, name)
                )
                self.check(product, EPILOGUES["bias"], first, SKINNY | COMPUTES)

    def test_few_rows_and_two_weights(self):
        for m, layout, name in ((2, 0, None), (5, 1, None), (32, 1, "int4"), (9, 0, "int8")):
            product = Product(
                m, 528, 2112, (), LAYOUTS[layout], result=F32, prologues=(None, name), paired=True
            )
            self.check(product, EPILOGUES["operands"], first, SKINNY | {"products": 2})

    def test_blocks_that_share_a_long_sum_repeat_within_the_dtypes_bound(self):
        for dtype, flips in ((F16, False), (BF16, True)):
            x, w = self.normal(3, 20_000, dtype=dtype), self.normal(20_000, 264, dtype=dtype)
            sums, sizes = wide(x) @ wide(w), np.abs(wide(x)) @ np.abs(wide(w))
            a, b = vj.asarray(x), vj.asarray(w.T.copy()).T if flips else vj.asarray(w)

            def results(a=a, b=b):
                return (a @ b).astype(F32)

            for rank in self.ranks(results, SKINNY | {"splits": lambda count: count > 1}):
                with self.subTest(dtype=dtype, rank=rank), ranked(rank):
                    found = results().numpy()
                    bound = eps(dtype) / 2 * np.abs(sums) + 8 * eps(F32) * sizes
                    self.assertTrue((np.abs(found - sums) <= bound).all())
                    for _ in range(3):
                        np.testing.assert_array_equal(results().numpy(), found)

    def test_an_infinity_reaches_only_its_own_row_and_column(self):
        """A vector that is missing repeats the operand's first."""
        for m, n, k, schedule in ((5, 1096, 1000, SKINNY), (300, 1000, 200, COMPUTES)):
            x, w = np.ones((m, k), F32), np.ones((k, n), F32)
            x[0, 0] = w[0, 0] = np.inf
            a, b = vj.asarray(x.astype(F16)), vj.asarray(w)

            def results(a=a, b=b):
                return a @ b.astype(F16)

            for rank in self.ranks(results, schedule):
                with self.subTest(m=m, rank=rank), ranked(rank):
                    self.assert_equal(results(), (wide(x) @ wide(w)).astype(F16))

    def test_a_bad_index_in_a_prologue_reaches_only_its_own_product(self):
        table, x = vj.ones((50, 1024), dtype=BF16), vj.ones((4, 1024), dtype=BF16)
        good, bad = (vj.asarray(np.arange(1024) % count) for count in (50, 51))
        vj.eval(table, x, good, bad)

        def results():
            p, q = x @ table[good].T, x @ table[bad].T
            return p * 2, p * q

        for rank in self.ranks(results, COMPUTES)[:2]:
            with self.subTest(rank=rank), ranked(rank):
                vj.eval(found := results())
                self.assert_equal(found[0], np.full((4, 1024), 2048, BF16))
                self.assertRaises(IndexError, found[1].numpy)

    def test_a_jitted_step_does_not_write_over_what_a_prologue_reads(self):
        self.check_jitted_steps((40_000, 256), F32, schedule=COMPUTES)

    def test_an_operand_that_is_copied_after_all_reads_no_view_that_is_stored_later(self):
        """The last product needs `h` row-major, where the first would have it permuted."""

        class Operands:
            @staticmethod
            def arrays(xp, draw):
                return draw((2, 4, 8, 128), F16), draw((1024, 1024), F32), draw((128, 64), F16)

        for finish in (lambda p: p, lambda p: p + 1):

            def results(xp, x, w, other, finish=finish):
                h = x * 2
                turned = h.transpose((2, 0, 1, 3))
                rows = turned.reshape((8, 1024))
                y = finish(rows @ w.astype(F16))
                return [rows, y, turned.sum(0), h.reshape((-1, 128)) @ other]

            self.check(Operands, results, schedule=SKINNY)

    def test_gradients_after_a_decoding_step_has_been_read(self):
        x, w, seed = (
            self.rng.integers(-1, 2, s).astype(F32) for s in ((2, 1024), (1024, 1024), (2, 1024))
        )
        a, b = (vj.asarray(h, requires_grad=True) for h in (x, w))
        y = vj.maximum(a.astype(F16) @ b.astype(F16), 0.5)
        self.assert_equal(y, np.maximum(x @ w, 0.5).astype(F16))
        kept = seed * (x @ w > 0.5)
        for found, exact in zip(
            vj.grad(y, [a, b], vj.asarray(seed.astype(F16))), (kept @ w.T, x.T @ kept), strict=True
        ):
            self.assert_equal(found, exact)
