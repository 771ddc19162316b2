"""A product of 16-bit floats and the kernel that reads it, in each way that they can run."""

import itertools
import random

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, cases, eps, wide
from tests.support.exact_products import ExactProducts
from tests.support.products import BF16, EPILOGUES, F16, F32, ROW_EPILOGUES, Product
from tests.support.schedules import ranked


class Epilogues(ExactProducts, DeviceTest):
    def test_each_layout_with_each_main_loop(self):
        for transposed in itertools.product((False, True), repeat=2):
            self.check(Product(m=760, transposed=transposed), EPILOGUES["operands"])

    def test_tiles_of_each_width(self):
        for n, columns, transposed in (
            (24, 32, False),
            (90, 96, True),
            (312, 160, True),
            (152, 160, False),
            (328, 192, False),
            (440, 224, True),
        ):
            product = Product(m=256 * (1024 // n + 1), n=n, k=136, transposed=(False, transposed))
            self.check(product, EPILOGUES["bias_gradient"], schedule={"columns": columns})

    def test_totals_with_each_main_loop(self):
        self.check(Product(m=1001, n=307, k=77, batch=(3,), dtype=F16), EPILOGUES["bias_gradient"])

    def test_totals_of_the_whole_with_each_main_loop(self):
        for product in (Product(m=1001, n=307, k=77, batch=(3,)), Product(m=9200, n=1096, k=24)):
            self.check(product, EPILOGUES["amax"], schedule={"ir": "along i0, i1"})

    def test_float32_sums_with_each_main_loop(self):
        self.check(Product(m=1000, result=F32), EPILOGUES["kept"])

    def test_the_library_adds_float32_sums_to_an_array(self):
        """In place too, and with a transposed array, which it must leave to an epilogue."""
        a, b = (self.rng.integers(-3, 4, (600, 600)).astype(BF16) for _ in range(2))
        total, given = self.rng.integers(-99, 99, (600, 600)).astype(np.float32), vj.asarray(a)
        product = wide(a) @ wide(b)

        def sums():
            return vj.matmul(given, vj.asarray(b), dtype=F32)

        if self.device == "cuda":
            (kernel,) = vj.explain(vj.asarray(total) + sums()).kernels
            self.assertTrue(kernel.schedule["adds"])
        self.assert_equal(sums() + vj.asarray(total), (product + total).astype(np.float32))
        self.assert_equal(vj.asarray(total).T + sums(), (product + total.T).astype(np.float32))
        state, right = vj.asarray(total), vj.asarray(b)
        step = vj.jit(lambda: state.assign(state + vj.matmul(given, right, dtype=F32)))
        for _ in range(5):
            step()
        self.assert_equal(state, (5 * product + total).astype(np.float32))

    def test_two_products_of_one_operand_with_each_main_loop(self):
        for transposed, n, epilogue in (
            ((False, False), 520, "operands"),
            ((True, True), 411, "bias_gradient"),
        ):
            product = Product(m=760, n=n, transposed=transposed, result=F32, paired=True)
            self.check(product, EPILOGUES[epilogue], schedule={"products": 2})

    def test_two_products_that_are_both_kept(self):
        def both(xp, p, o):
            return [p, o.full, p - 2 * o.full]

        self.check(Product(batch=(3,), paired=True), both, schedule={"products": 2})

    def test_blocks_that_take_many_tiles(self):
        self.only_on("cuda")
        for k in (24, 450):
            self.check(Product(m=9200, n=2100, k=k), EPILOGUES["bias_gradient"])

    def test_totals_of_rows(self):
        for number, epilogue in enumerate(ROW_EPILOGUES.values()):
            product = Product(m=1001, n=500, k=90, transposed=(number == 1, number == 2))
            self.check(product, epilogue, lambda ranks, number=number: ranks[number % 2 :: 2])

    def test_strips_of_several_tiles(self):
        self.only_on("cuda")
        for product, epilogue in (
            (Product(m=33_700, n=1000, k=40), ROW_EPILOGUES["nearest"]),
            (Product(m=16_850, n=500, k=130, batch=(2,)), EPILOGUES["bias_gradient"]),
        ):
            with ranked(streams=False):
                (kernel,) = vj.explain(self.exact(product, epilogue)[0](), target="sm_90").kernels
            self.assertGreater(kernel.schedule["strip"], 1)
            self.check(product, epilogue)

    def random_products(self, first):
        for seed in range(first, first + cases({"cpu": 2, "cuda": 16}[self.device])):
            rng = random.Random(FIRST_SEED + seed)
            batch = rng.choice([(), (), (2,), (3, 2)])
            m = rng.choice([rng.randint(40, 2000), 256 * rng.randint(1, 6)])
            n = (1 << 18) // m // rng.choice([1, int(np.prod(batch))]) + rng.randint(20, 300)
            product = Product(
                m=m,
                n=-(-n // (step := rng.choice([1, 2, 8, 8, 64]))) * step,
                k=rng.randint(17, 600),
                batch=batch,
                transposed=(rng.random() < 0.5, rng.random() < 0.5),
                shared=rng.random() < 0.3,
                dtype=rng.choice([F16, BF16]),
                result=rng.choice([None, None, F32]),
            )
            epilogue = list(EPILOGUES.values())[seed % len(EPILOGUES)]
            self.check(product, epilogue, lambda ranks, rng=rng: [rng.choice(ranks)])

    def test_random_products(self):
        self.random_products(0)

    def test_more_random_products(self):
        self.random_products(500)

    def test_operands_whose_lines_are_not_aligned_and_their_gradients(self):
        shapes = (701, 403), (403, 777), (701, 777)
        x, w, seed = (self.rng.integers(-1, 2, shape).astype(BF16) for shape in shapes)
        exacts = wide(x) @ wide(w), wide(seed) @ wide(w).T, wide(x).T @ wide(seed)
        for flips in (False, True):
            a, b = (vj.asarray(h.T.copy()).T if flips else vj.asarray(h) for h in (x, w))
            y = (a * 1) @ b
            vj.eval(found := (y, *vj.grad(y, [a, b], vj.asarray(seed))))
            for result, exact in zip(found, exacts, strict=True):
                self.assert_equal(result, exact.astype(BF16))

    def test_a_permuted_copy(self):
        def heads(xp, p, o):
            return [(p + o.bias).reshape(4, 160, 8, 64).transpose(0, 2, 1, 3).reshape(-1)]

        self.check(Product(m=640, n=512), heads, lambda ranks: ranks[:2])

    def test_normal_numbers_are_within_the_dtypes_bound_and_repeat(self):
        for dtype in (F16, BF16):
            x, w = self.normal(700, 1000, dtype=dtype), self.normal(1000, 400, dtype=dtype)
            sums, sizes = wide(x) @ wide(w), np.abs(wide(x)) @ np.abs(wide(w))
            bound = (eps(dtype) / 2 * np.abs(sums) + 8 * eps(F32) * sizes) / 32 + 4 * eps(F32)
            a, b = vj.asarray(x), vj.asarray(w)

            def results(a=a, b=b):
                return vj.tanh((a @ b).astype(F32) / 32)

            for rank in self.ranks(results)[:3]:
                with self.subTest(dtype=dtype, rank=rank), ranked(rank):
                    first = results().numpy()
                    self.assertTrue((np.abs(first - np.tanh(sums / 32)) <= bound).all())
                    np.testing.assert_array_equal(results().numpy(), first)

    def test_what_lies_beyond_an_operand_is_not_read(self):
        around = np.full((720, 720), np.nan, BF16)
        around[:601, :603] = self.rng.integers(-1, 2, (601, 603))
        inside = wide(around[:601, :603])
        x = vj.asarray(around)[:601, :603]
        for results, expected in (
            (lambda: x @ x.T + 1, inside @ inside.T + 1),
            (lambda: x.T @ x + 1, inside.T @ inside + 1),
        ):
            rounded = wide((wide((expected - 1).astype(BF16)) + 1).astype(BF16))
            for rank in self.ranks(results):
                with self.subTest(rank=rank), ranked(rank):
                    self.assert_close(results(), rounded)

    def test_a_jitted_step_does_not_write_over_an_operand(self):
        self.check_jitted_steps((40_000, 256), F16, pick=lambda ranks: ranks[:3])

    def test_a_bad_index_behind_an_operand_reaches_the_result(self):
        table, w = vj.ones((50, 64), dtype=BF16), vj.ones((64, 512), dtype=BF16)
        rows = vj.asarray(np.arange(1024) % 51)
        vj.eval(table, w, rows)
        for rank in self.ranks(lambda: table[rows] @ w + 1)[:1]:
            with ranked(rank), self.assertRaises(IndexError):
                (table[rows] @ w + 1).numpy()
