import itertools

import numpy as np

import definitions
import varjit as vj
from support import DTYPES, DeviceTest

# Between them: each walk of both templates, with and without whole packs.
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

    def test_widening(self):
        self.assertEqual(vj.cumsum(vj.ones(6000, "float16"))[-1].item(), 6000)
        self.assert_equal(vj.cumsum([True, True, False, True]), [1, 2, 2, 3], "int64")
        self.assert_equal(vj.cumsum(vj.full(3, 100, "int8")), [100, 200, 300], "int64")
        self.assert_equal(vj.cumsum(vj.ones((2, 2)), dtype="int32"), [1, 2, 3, 4], "int32")

    def test_edges(self):
        self.assertEqual(vj.cumsum(vj.zeros((2, 0, 5)), 1).numpy().shape, (2, 0, 5))
        self.assert_equal(vj.cumsum(vj.ones((2, 4099)), 1)[:, -1], [4099, 4099])
        self.assert_equal(vj.cumsum([1, np.inf, 1], exclusive=True), [0, 1, np.inf])

    def test_the_same_bits_each_time(self):
        runs = {vj.cumsum(vj.sin(vj.arange(2**21))).numpy().tobytes() for _ in range(20)}
        self.assertEqual(len(runs), 1)
