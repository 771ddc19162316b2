"""Dense matrix products."""

import numpy as np

import varjit as vj
from support import DTYPES, DeviceTest, wide


class Matmul(DeviceTest):
    def test_shapes(self):
        for left, right in (
            ((5,), (5,)),
            ((4, 5), (5,)),
            ((5,), (2, 5, 3)),
            ((2, 4, 5), (5, 3)),
            ((4, 5), (2, 5, 3)),
            ((2, 1, 4, 5), (3, 5, 1)),
            ((130, 257), (257, 65)),
            ((3, 1), (1, 4)),
            ((3, 0), (0, 2)),
            ((0, 3), (3, 2)),
        ):
            a, b = self.normal(*left), self.normal(*right)
            with self.subTest(left=left, right=right):
                self.assert_close(vj.asarray(a) @ b, wide(a) @ wide(b), atol=3e-7 * left[-1])

    def test_dtypes(self):
        for dtype in DTYPES:
            a, b = self.rng.integers(0, 4, (2, 24, 24)).astype(dtype)
            self.assert_equal(a @ vj.asarray(b), (wide(a) @ wide(b)).astype(dtype))

    def test_narrow_floats_accumulate_in_float32(self):
        ones = vj.ones((2, 6000), "float16")
        self.assert_equal(ones @ ones.T, np.full((2, 2), 6000, np.float16))

    def test_views_are_read_in_place(self):
        host = self.normal(12, 16)
        x = vj.asarray(host)
        for kernels, f in (
            (1, lambda x: x.T @ x),
            (1, lambda x: x[1:8, 3:9] @ x[::2, 1:]),
            (2, lambda x: x[:, ::2].T @ x),
            (2, lambda x: x[::-1].T @ x),
        ):
            self.assert_kernels(kernels, f(x))
            self.assert_close(f(x), f(wide(host)), atol=1e-5)

    def test_a_product_that_the_cpu_does_in_bands_of_rows(self):
        a = self.normal(4200, 4096)
        shift = vj.asarray(np.roll(np.eye(4096, dtype=np.float32), 1, 1))
        for left in (vj.asarray(a), vj.asarray(a.T.copy()).T):
            self.assert_equal(left @ shift, np.roll(a, 1, 1))
