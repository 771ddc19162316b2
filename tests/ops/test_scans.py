"""The scans other than cumsum."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest, wide

# The ufunc, and its identity.
SCANS = {
    "cumprod": (np.multiply, 1),
    "cummax": (np.maximum, -np.inf),
    "cummin": (np.minimum, np.inf),
    "logcumsumexp": (np.logaddexp, -np.inf),
}
SCAN_OPTIONS = [{"reverse": r, "exclusive": e} for r in (False, True) for e in (False, True)]


def expected(name, host, axis, reverse=False, exclusive=False):
    ufunc, identity = SCANS[name]
    host = np.moveaxis(wide(host), axis, 0)[:: -1 if reverse else 1]
    result = ufunc.accumulate(np.insert(host, 0, identity, 0))
    result = result[:-1] if exclusive else result[1:]
    return np.moveaxis(result[:: -1 if reverse else 1], 0, axis)


class Scans(DeviceTest):
    def test_each_tiling_and_direction(self):
        cases = [
            ((4, 1), 1),
            ((7000, 40), 1),
            ((70, 4099), 1),
            ((400_000,), 0),
            ((50, 9), 0),
            ((40_000, 8), 0),
        ]
        for turn, (shape, axis) in enumerate(cases):
            host = self.normal(*shape) * 30
            for name, options in zip(SCANS, np.roll(SCAN_OPTIONS, turn), strict=True):
                with self.subTest(name, shape=shape, **options):
                    x = (
                        np.sign(host)
                        * 2
                        ** (np.arange(shape[axis]) % 2 * 2.0 - 1).reshape(
                            -1, *[1] * (len(shape) - 1 - axis)
                        )
                        if name == "cumprod"
                        else host
                    )
                    x = x.astype(np.float32)
                    slack = 2e-4 if name == "logcumsumexp" else 0
                    self.assert_close(
                        getattr(vj, name)(x, axis, **options),
                        expected(name, x, axis, **options),
                        atol=slack,
                    )

    def test_nan_wins_and_infinities_stay(self):
        host = np.float32([-np.inf, -np.inf, 1, np.inf, np.inf, np.nan, 2])
        for name in SCANS:
            self.assert_close(getattr(vj, name)(host), expected(name, host, 0), 1e-6)

    def test_dtypes(self):
        self.assert_equal(vj.cumprod(np.int8([100, 100])), np.int64([100, 10_000]))
        self.assert_equal(vj.cummax(np.int8([3, 1, 5]), exclusive=True), np.int8([-128, 3, 3]))
        self.assert_equal(
            vj.cummin(np.uint64([2**63, 1]), exclusive=True), np.uint64([2**64 - 1, 2**63])
        )
        self.assert_equal(
            vj.cummin([True, False, True], exclusive=True), np.array([True, True, False])
        )
        self.assert_equal(
            vj.cumprod(np.float16([300, 300, 2**-10])), np.float16([300, np.inf, 90_000 / 1024])
        )

    def test_gradients_in_each_direction(self):
        x = self.normal(2, 4)
        for name in SCANS:

            def finite(x, scan=getattr(vj, name)):  # noqa: B008
                ys = [scan(x, 1, **options) for options in SCAN_OPTIONS]
                return [vj.where(y.isinf(), 0, y) * x for y in ys]

            with self.subTest(name):
                self.assertTrue(vj.gradcheck(finite, [x], 2))

    def test_the_gradient_of_cumprod_at_zeros(self):
        x = np.float32([[2, 0, 3, 4], [0, 2, 0, 3], [0, 0, 0, 5]])
        self.assertTrue(
            vj.gradcheck(lambda x: [x.cumprod(1), x.cumprod(1, **SCAN_OPTIONS[3])], [x], 2)
        )

    def test_ties_share_the_gradient(self):
        x = vj.asarray([1.0, 0, 1, 2, 2])
        seed = [1, 2, 4, 8, 16]
        self.assert_equal(vj.grad(x.cummax(), x, seed), [5, 0, 2, 16, 8])
        self.assert_equal(vj.grad((-x).cummin(reverse=True), x, seed), [0, 0, 0, -7.5, -23.5])

    def test_a_large_seed_does_not_swamp_the_others(self):
        x, seed = vj.asarray([0, 1e9, 2e9, np.inf]), np.float32([1e-9, -0.25, 1e20, 3])
        self.assert_equal(vj.grad(x.cummax(), x, seed), seed)
        self.assert_equal(vj.grad(x.logcumsumexp(), x, seed), seed)
        self.assert_equal(vj.grad(x.cummax(), x, [1, 2, np.inf, 3]), [1, 2, np.inf, 3])

    def test_gradients_of_long_rows(self):
        host, seed = self.normal(2, 3, 1000)
        x, y = vj.asarray(host), expected("logcumsumexp", host, 1)
        exact = np.exp(wide(host)) * np.cumsum((seed * np.exp(-y))[:, ::-1], 1)[:, ::-1]
        self.assert_close(vj.grad(x.logcumsumexp(1), x, seed), exact, 1e-4, 1e-5)
        peaks = expected("cummax", host, 1)
        exact = ((host[:, :, None] == peaks[:, None]) * wide(seed)[:, None]).sum(2)
        self.assert_close(vj.grad(x.cummax(1), x, seed), exact, 1e-5, 1e-5)

    def test_a_factor_that_no_product_has_gets_no_gradient(self):
        x = vj.asarray([2, 3, np.nan])
        self.assert_equal(vj.grad(x.cumprod(exclusive=True).sum(), x), [4, 2, 0])

    def test_the_gradient_of_logcumsumexp_with_extreme_logits(self):
        x = vj.asarray([-np.inf, -1000, 1000, 1000, -np.inf])
        self.assert_close(
            vj.grad(x.logcumsumexp(), x, [1, -1, 1, 2, 0]), [0, -1, 2, 1, 0], atol=1e-3
        )
