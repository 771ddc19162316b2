"""flags.tf32, which lets a GPU round the operands of float32 products to 11 bits."""

import numpy as np

import varjit as vj
from tests.support import DeviceTest

NEAR_ONE = 1 + 2**-12

# Each sums 256 terms of an array of (256, 256) times ones.
PRODUCTS = {
    "matmul": lambda x: x @ vj.ones((256, 256)),
    "grouped_matmul": lambda x: vj.grouped_matmul(x, vj.ones((2, 256, 64)), [100, 256]),
    "conv1d": lambda x: vj.nn.conv1d(x.reshape((8, 128, 64)), vj.ones((16, 128, 2))),
}


class Tf32(DeviceTest):
    def check(self, y, is_allowed):
        term = 1 if is_allowed and self.device == "cuda" else NEAR_ONE
        self.assert_equal(y, np.full(y.shape, 256 * term, np.float32))

    def test_it_counts_when_the_product_is_made(self):
        x = vj.asarray(np.full((256, 256), NEAR_ONE, np.float32))
        for name, f in PRODUCTS.items():
            with self.subTest(name):
                exact = f(x)
                with vj.flag_scope(tf32=True):
                    self.check(exact, False)
                    rounded = f(x)
                self.check(rounded, True)

    def test_a_jitted_function_follows_it(self):
        x, f = vj.asarray(np.full((256, 256), NEAR_ONE, np.float32)), vj.jit(PRODUCTS["matmul"])
        for is_allowed in (False, True, True, False):
            with vj.flag_scope(tf32=is_allowed):
                self.check(f(x), is_allowed)

    def test_doubles_are_left_alone(self):
        x = vj.asarray(np.full((256, 256), NEAR_ONE))
        with vj.flag_scope(tf32=True):
            self.assert_equal(x @ vj.ones_like(x), np.full(x.shape, 256 * NEAR_ONE))
