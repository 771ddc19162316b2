import itertools

import numpy as np

import varjit as vj
from tests.support import DTYPES, DeviceTest, definitions

# These reach each strategy of the row and column templates, with whole and partial vectors.
SHAPES = [(3, 2), (70, 24), (5, 1000), (3, 4099), (2, 300_000), (100_003, 3), (9000, 64), (1, 7)]


class Cumsum(DeviceTest):
    def test_tile_sizes_and_directions(self):
        for shape in SHAPES:
            host = self.rng.integers(-9, 9, shape).astype(np.float32)
            x = vj.asarray(host)
            for axis, reverse in itertools.product((0, 1), (False, True)):
                exclusive = (axis + reverse + shape[0]) % 2 == 1
                with self.subTest(shape=shape, axis=axis, reverse=reverse, exclusive=exclusive):
                    self.assert_equal(
                        vj.cumsum(x, axis, reverse=reverse, exclusive=exclusive),
                        definitions.cumsum(host, axis, reverse, exclusive),
                    )

    def test_dtypes(self):
        for dtype in DTYPES:
            host = self.rng.integers(0, 2, (2, 3000)).astype(dtype)
            exact = host.astype(np.int64).cumsum(1)
            y = vj.cumsum(host, 1)
            self.assert_equal(y, exact.astype(dtype) if y.dtype.is_float else exact)

    def test_a_given_dtype(self):
        self.assert_equal(vj.cumsum(vj.ones((2, 2)), dtype="int32"), [1, 2, 3, 4], "int32")

    def test_an_exclusive_sum_subtracts_nothing(self):
        self.assert_equal(vj.cumsum([1, np.inf, 1], exclusive=True), [0, 1, np.inf])
