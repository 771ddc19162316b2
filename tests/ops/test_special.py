"""lgamma, digamma and erfinv, against SciPy's in float64."""

import numpy as np
from scipy import special

import varjit as vj
from tests.support import DeviceTest, eps, wide


class Special(DeviceTest):
    def test_gamma_functions_and_their_derivatives(self):
        positive = np.concatenate([np.logspace(-9, 9, 200), np.linspace(0.5, 12, 200)])
        for dtype in (np.float32, np.float64):
            host = np.concatenate([positive, -np.arange(100) * 1.5 - 0.23]).astype(dtype)
            x, exact, ulps = vj.asarray(host, requires_grad=True), wide(host), 16 * eps(dtype)
            second = vj.grad(vj.digamma(x).sum(), x)
            # Near a root, only the absolute error is small.
            self.assert_close(vj.lgamma(x), special.gammaln(exact), ulps, 4 * ulps)
            self.assert_close(vj.grad(vj.lgamma(x).sum(), x), special.digamma(exact), ulps, ulps)
            self.assert_close(second, special.polygamma(1, exact), 4 * ulps)
            self.assert_close(vj.grad(second.sum(), x), special.polygamma(2, exact), 16 * ulps)

    def test_poles_and_infinities(self):
        host = np.array([0, -0.0, -3, np.inf, np.nan])
        self.assert_equal(vj.digamma(host), special.digamma(host))
        self.assert_equal(vj.lgamma(host), special.gammaln(host))
        host = np.array([0, 1, -1, 2, np.nan])
        self.assert_equal(vj.erfinv(host), special.erfinv(host))

    def test_erfinv(self):
        parts = np.linspace(-1, 1, 401), 1 - np.logspace(-16, -1, 99), np.logspace(-30, -1, 99)
        for dtype in (np.float32, np.float64):
            host = np.concatenate(parts).astype(dtype)
            self.assert_close(vj.erfinv(host), special.erfinv(wide(host)), 8 * eps(dtype))

    def test_the_sign_of_minus_zero_is_zero(self):
        self.assert_equal(vj.signbit(vj.sign(np.float32([-0.0, 0, -1]))), [False, False, True])
