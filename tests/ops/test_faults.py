"""Faults that users have met in other libraries, each on the input that showed it.

Those that need more have their own tests: streams in test_interchange.py, a million ops in
test_runtime.py, and reading before a gradient in test_autodiff.py.
"""

import numpy as np

import varjit as vj
from tests.support import DeviceTest

inf, nan = np.inf, np.nan


class Faults(DeviceTest):
    def test_scans(self):
        self.assert_equal(vj.cumsum(vj.ones(6000, "float16"))[-1], np.float16(6000))
        self.assert_equal(vj.cumsum([True, True, False, True]), np.int64([1, 2, 2, 3]))
        self.assert_equal(vj.cumsum(np.int8([100, 100, 100])), np.int64([100, 200, 300]))
        self.assert_equal(vj.cumsum(vj.zeros((2, 0, 5)), 1), np.zeros((2, 0, 5), np.float32))
        self.assert_equal(vj.cumsum(vj.ones((2, 4099)), 1)[:, -1], [4099, 4099])
        self.assert_equal(vj.cumprod([-1, 2, 3]), [-1, -2, -6])

    def test_a_long_scan_has_the_same_bits_each_time(self):
        results = {vj.cumsum(vj.sin(vj.arange(2**21))).numpy().tobytes() for _ in range(20)}
        self.assertEqual(len(results), 1)

    def test_reductions(self):
        self.assert_equal(vj.argmax([2, nan, 7]), 1)
        self.assert_equal(vj.argmax(vj.full(5, -inf)), 0)
        self.assert_equal(vj.var(1e5 + vj.arange(4.0)), np.float32(1.25))
        self.assert_equal(vj.mean(vj.ones(500_000)), np.float32(1))
        self.assert_close(vj.logsumexp([100, 100]), 100 + np.log(2), 1e-7)
        self.assert_equal(vj.logsumexp([-inf, -inf]), -inf)
        self.assert_equal(vj.rms_norm(vj.full(8, 300, "float16")), np.ones(8, np.float16))

    def test_casts_and_scalars(self):
        self.assert_equal(
            vj.asarray([460, 500, -1e4, nan]).astype("float8_e4m3fn"), [448, 448, -448, nan]
        )
        round_trip = vj.asarray([2049, 7e4]).astype("float16").astype("float32")
        self.assert_kernels(1, round_trip)
        self.assert_equal(round_trip, [2048, inf])
        self.assertEqual((vj.ones(4) * (1 / 7)).numpy().view(np.uint32).tolist(), [0x3E124925] * 4)

    def test_integer_division(self):
        x, y = vj.asarray([-9, 9]), vj.asarray([4, -4])
        self.assert_equal(x // y, [-3, -3])
        self.assert_equal(x % y, [3, -3])
        self.assert_equal(vj.asarray(6) % 0, 0)

    def test_gradients(self):
        x, ties, b = vj.asarray([0.0, 2, 3]), vj.asarray([1.0, 1, 0]), vj.asarray([2.0, 2])
        self.assert_equal(vj.grad(x.prod(), x), [6, 0, 0])
        self.assert_equal(vj.grad(ties.max(), ties), [0.5, 0.5, 0])
        self.assert_close(vj.grad((vj.asarray([0.0, 3]) ** b).sum(), b), [0, 9.88751], 1e-6)

    def test_a_random_mask_is_the_same_in_the_gradient(self):
        x = vj.ones(4096)
        y = x * (vj.random.uniform(4096) > 0.5)
        self.assert_equal(vj.grad(y.sum(), x), y.numpy())
        self.assertTrue(0 < y.sum() < 4096)

    def test_numpy_input_in_any_form(self):
        host = self.normal(3, 4)
        for form in (
            host.astype(">f4"),
            np.asfortranarray(host),
            host[::-1, ::-1].copy()[::-1, ::-1],
        ):
            self.assert_equal(vj.asarray(form), host)

    def test_vars_are_values(self):
        host = np.zeros(4096)
        x = vj.asarray(host)
        host[:] = 1
        self.assert_equal(x.sum(), 0)
        x = vj.asarray([3, 4])
        y = 2 * x
        x[0] = 0
        self.assert_equal(y, [6, 8])


class PastThirtyTwoBits(DeviceTest):
    """Each array is in memory, and every element of each result is compared."""

    def test_all(self):
        if self.device == "cpu":
            self.skipTest("too slow without a GPU")
        self.take_much_memory()
        for check in (self.sum_and_scan, self.rms_norm, self.gather_and_scatter, self.long_sort):
            with self.subTest(check.__name__):
                check()
            vj.release_memory()

    def sizes(self):
        return 2**31 + 4096, 2**32 + 4096

    def stored(self, x):
        vj.eval(x)
        return x

    def sum_and_scan(self):
        for size in self.sizes():
            x = self.stored((vj.arange(size) % 3 == 0).astype("int8"))
            self.assertEqual(x.sum().item(), (size + 2) // 3)
            totals = self.stored(x.cumsum(dtype="uint32"))
            self.assertTrue((totals == vj.arange(size) // 3 + 1).all())
            self.assertEqual(totals[-1].item(), (size + 2) // 3)
            del x, totals

    def rms_norm(self):
        for size in self.sizes():
            rows = size // 4096
            phase = (vj.arange(rows)[:, None] + vj.arange(4096)) % 4
            y = self.stored(vj.rms_norm(self.stored(phase.astype("float16"))))
            exact = vj.asarray(np.float16(np.arange(4) / np.sqrt(3.5 + 1e-5)))
            self.assertTrue((y == exact[phase]).all())
            self.assertTrue((self.stored(vj.cumsum(y > 0, 1).astype("int16"))[:, -1] == 3072).all())
            self.assertTrue(((y > 0).sum(0) == (phase > 0).sum(0)).all())
            del y

    def gather_and_scatter(self):
        size = self.sizes()[1]
        x = vj.zeros(size, "int8")
        x[vj.asarray([-1, 2**31])] = vj.asarray([5, 7])
        self.assert_equal(self.stored(x)[vj.asarray([size - 1, 2**31, 2**32])], np.int8([5, 7, 0]))
        self.assertEqual(x.sum().item(), 12)

    def long_sort(self):
        size = 2**30 + 5  # from where ranks take 64 bits
        places = vj.argsort((vj.arange(size) % 2).astype("int16"), descending=True)
        rank, odd = vj.arange(size), size // 2
        self.assertTrue((places == vj.where(rank < odd, 2 * rank + 1, 2 * (rank - odd))).all())
