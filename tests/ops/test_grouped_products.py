"""grouped_matmul, against a loop over the groups in double precision."""

from unittest import mock

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, bfloat16, cases, eps, evaluate, wide
from tests.support.schedules import product_ranks, ranked


def expected(x, w, ends, seed):
    """The product, and its gradients."""
    x, w, seed = map(wide, (x, w, seed))
    y, for_x, for_w = map(np.zeros_like, (seed, x, w))
    for i, rows in enumerate(map(slice, [0, *ends], ends)):
        y[rows], for_x[rows] = x[rows] @ w[i], seed[rows] @ w[i].conj().T
        for_w[i] = x[rows].conj().T @ seed[rows]
    return y, for_x, for_w


class Grouped(DeviceTest):
    def found(self, x, w, ends, seed):
        x, w = vj.asarray(x), vj.asarray(w)
        y = vj.grouped_matmul(x, w, vj.asarray(ends))
        evaluate(*(results := (y, *vj.grad(y, [x, w], seed))))
        return results

    def check(self, rows, k, n, ends):
        """Small integers add up exactly in any order."""
        shapes = (rows, k), (len(ends), k, n), (rows, n)
        x, w, seed = (self.rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes)
        given = x, w, np.array(ends, np.int32), seed
        for result, exact in zip(self.found(*given), expected(*given), strict=True):
            with self.subTest(shapes=shapes, ends=ends):
                self.assert_equal(result, exact, "float32")

    def test_random_groups(self):
        for seed in range(FIRST_SEED, FIRST_SEED + cases(12)):
            rng = np.random.default_rng(seed)
            rows, k, n, groups = rng.choice([1, 2, 7, 33, 130], 4).tolist()
            self.check(rows, k, n, np.sort(rng.integers(0, rows + 1, groups)).tolist())

    def test_empty_uneven_and_long_groups(self):
        for ends in ([0, 0, 0, 0], [0, 41, 41, 41], [1, 2, 3, 41], [12, 24, 36, 37], [0, 0, 0, 1]):
            self.check(41, 5, 6, ends)
        self.check(40_000, 5, 6, [1, 39_000])

    def test_empty_arrays(self):
        for sizes in ((0, 2, 3, [0, 0]), (4, 0, 3, [1, 4]), (4, 2, 0, [1, 4]), (4, 2, 3, [])):
            self.check(*sizes)

    def test_each_dtype_rounds_once(self):
        for dtype in (bfloat16, np.float16, np.float64, np.complex64):
            x, w, seed = (
                (self.normal(*shape) + (1j if dtype is np.complex64 else 1) * self.normal(*shape))
                for shape in ((40, 16), (3, 16, 8), (40, 8))
            )
            given = x.astype(dtype), w.astype(dtype), [30, 30, 38], seed.astype(dtype)
            for result, exact in zip(self.found(*given), expected(*given), strict=True):
                self.assertEqual(result.dtype, np.dtype(dtype).name)
                self.assert_close(result, exact, eps(dtype) / 2, 256 * min(eps(dtype), 2**-23))

    def test_a_nan_stays_in_its_group(self):
        x, w, seed = self.normal(41, 5), self.normal(4, 5, 6), self.normal(41, 6)
        x[0], x[40], w[1], w[3], seed[40] = [np.nan] * 5
        given = x, w, [3, 3, 30, 35], seed
        for result, exact in zip(self.found(*given), expected(*given), strict=True):
            self.assert_close(result, exact, atol=1e-5)

    def test_gradients_of_gradients(self):
        def gradients(x, w, seed):
            return vj.grad(vj.grouped_matmul(x, w.mT, [2, 2, 6]), [x, w], seed)

        vj.gradcheck(gradients, [vj.asarray(self.normal(*s)) for s in ((7, 3), (3, 4, 3), (7, 4))])

    def test_one_recording_serves_any_groups(self):
        f = self.counted(lambda x, w, ends: vj.grouped_matmul(x, w, ends))
        x, w = self.normal(41, 5), self.normal(4, 5, 6)
        for ends in ([1, 2, 3, 41], [0, 40, 40, 40], [10, 20, 30, 40]):
            y = f(*map(vj.asarray, (x, w, ends)))
            self.assert_close(y, expected(x, w, ends, np.zeros((41, 6)))[0], atol=1e-5)
        self.assertEqual(self.runs, 1)

    def test_bad_ends_are_an_error_when_a_result_is_read(self):
        x, w = vj.asarray(self.normal(41, 5)), vj.asarray(self.normal(4, 5, 6))
        for ends, bad in (([5, 3, 9, 9], 3), ([-1, 3, 9, 9], -1), ([1, 2, 3, 2**40], 2**40)):
            y = vj.grouped_matmul(x, w, vj.asarray(ends))
            for result in (y, *vj.grad(y.sum(), [x, w])):
                with self.assertRaisesRegex(ValueError, f"from 0 to the 41 rows; got {bad}"):
                    result.numpy()


class InTiles(Grouped):
    """The CPU, with the batch of padded tiles that a GPU runs for doubles."""

    device = "cpu"

    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch("varjit._core._has_own_products", lambda _: False))


class OnTensorCores(DeviceTest):
    """Small integers add up exactly in any order, and are then rounded once."""

    def check(self, rows, k, n, ends, dtype=bfloat16, flips=False, pick=list):
        shapes = (rows, k), (len(ends), k, n), (rows, n)
        x, w, seed = (self.rng.integers(-2, 3, shape).astype(dtype) for shape in shapes)
        x[ends[-1] :], seed[ends[-1] :] = np.nan, np.nan
        w[np.diff([0, *ends]) == 0] = np.nan
        y, *gradients = (exact.astype(dtype) for exact in expected(x, w, ends, seed))
        a, given, last = map(vj.asarray, (x, seed, ends))
        b = vj.asarray(w.mT.copy()).mT if flips else vj.asarray(w)

        def results():
            product = vj.grouped_matmul(a, b, last)
            return vj.maximum(product, -1), *vj.grad(product, [a, b], given)

        ranks = product_ranks(results) if self.device == "cuda" else [0]
        for rank in pick(ranks):
            with self.subTest(shapes=shapes, ends=ends[:9], rank=rank), ranked(rank):
                vj.eval(found := results())
                for result, exact in zip(
                    found, (np.maximum(y, dtype(-1)), *gradients), strict=True
                ):
                    self.assert_equal(result, exact)

    def test_each_main_loop(self):
        self.check(1500, 256, 264, [0, 1, 129, 129, 385, 900, 1301])

    def test_each_main_loop_with_transposed_matrices_and_odd_sizes(self):
        self.check(700, 77, 131, [300, 300, 700], np.float16, flips=True)

    def test_float32_exactly_and_in_tf32(self):
        for tf32, flips in ((False, False), (False, True), (True, False), (True, True)):
            with vj.flag_scope(tf32=tf32):
                self.check(700, 77, 170, [130, 130, 650], np.float32, flips)

    def test_blocks_that_take_many_tiles(self):
        self.only_on("cuda")
        ends = np.sort(self.rng.integers(0, 30_000, 300)).tolist()
        self.check(30_000, 136, 1100, ends, pick=lambda ranks: {ranks[0], ranks[-1]})

    def test_few_rows_and_many(self):
        for rows, ends in ((1, [0, 0]), (1, [1]), (300_000, [5, 140_000, 290_000])):
            self.check(rows, 8, 8, ends, pick=lambda ranks: {ranks[0], ranks[-1]})

    def test_bad_ends_reach_no_other_memory(self):
        x, w = vj.ones((300, 64), bfloat16), vj.ones((3, 64, 64), bfloat16)
        for ends in ([200, 100, 300], [-(2**40), 5, 2**40]):
            y = vj.grouped_matmul(x, w, vj.asarray(ends))
            for result in (y, *vj.grad(y, [x, w], x)):
                with self.assertRaisesRegex(ValueError, "ends must not fall"):
                    result.numpy()


class Mistakes(DeviceTest):
    def test_are_refused_at_the_call(self):
        x, w = vj.ones((4, 2)), vj.ones((2, 2, 3))
        for error, message, arguments in (
            (ValueError, r"got \(4, 2\), \(2, 3\) and \(2,\)", (x, w[0], [1, 2])),
            (ValueError, r"\(2, 2, 3\) and \(3,\)", (x, w, [1, 2, 3])),
            (ValueError, r"\(2, 3, 2\)", (x, w.mT, [1, 2])),
            (TypeError, "ends must be integers", (x, w, [1.0, 2.0])),
            (TypeError, "16 bits or more, got int32", (x.astype("int32"), w, [1, 2])),
            (TypeError, "got float8_e5m2", (x, w.astype("float8_e5m2"), [1, 2])),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                vj.grouped_matmul(*arguments)
