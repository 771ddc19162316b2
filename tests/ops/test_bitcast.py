"""bitcast, against NumPy's view."""

import itertools

import numpy as np
from ml_dtypes import float8_e4m3fn, float8_e5m2

import varjit as vj
from tests.support import DeviceTest, bfloat16, evaluate


class Bitcast(DeviceTest):
    def assert_views(self, pairs):
        """For each array and dtype."""
        found = [vj.bitcast(vj.asarray(x), dtype) for x, dtype in pairs]
        evaluate(*found)
        for y, (x, dtype) in zip(found, pairs, strict=True):
            with self.subTest(given=x.dtype, wanted=dtype):
                self.assertEqual((y.dtype, y.shape), (np.dtype(dtype).name, x.view(dtype).shape))
                self.assertEqual(y.numpy().tobytes(), x.tobytes())

    def test_every_pattern_of_the_narrow_floats_is_kept(self):
        for words, floats in (
            (np.arange(2**8, dtype=np.uint8), (float8_e4m3fn, float8_e5m2)),
            (np.arange(2**16, dtype=np.uint16), (np.float16, bfloat16)),
        ):
            dtypes = itertools.permutations((words.dtype, *floats), 2)
            self.assert_views([(words.view(given), wanted) for given, wanted in dtypes])

    def test_each_pair_of_sizes(self):
        data = self.rng.integers(0, 256, (3, 48), np.uint8)
        data[0] = 255  # NaNs
        dtypes = np.int8, bfloat16, np.float32, np.int64, np.complex128
        self.assert_views([(data.view(a), b) for a, b in itertools.product(dtypes, dtypes)])
        self.assert_views([(data.view(np.complex64), np.float64), (data > 99, np.uint8)])
        self.assert_views([(data[:0].view(np.int32), np.int8), (data[:, :0], np.float32)])

    def test_fuses_with_views_constants_and_arithmetic(self):
        host = self.normal(5, 7)
        x = vj.asarray(host)
        power = vj.bitcast(vj.bitcast(x.T * 3, "int32") & 0x7F800000, "float32")
        self.assert_kernels(1, power)
        self.assert_equal(power, np.exp2(np.floor(np.log2(abs(host.T * 3)))))
        self.assert_equal(vj.bitcast(vj.full((), 1.0, "bfloat16"), "uint16"), np.uint16(0x3F80))
        self.assert_equal(
            vj.bitcast(vj.arange(3, dtype="int16"), "float16"), np.int16([0, 1, 2]).view(np.float16)
        )

    def test_no_gradient_flows_through_it(self):
        x = vj.asarray(np.float32([1, 2]), requires_grad=True)
        for dtype in ("float32", "float16"):
            same = vj.bitcast(vj.bitcast(x, dtype), "float32")
            self.assert_equal(vj.grad((x * same).sum(), x), np.float32([1, 2]))

    def test_mistakes(self):
        with self.assertRaisesRegex(TypeError, "not every byte is a bool"):
            vj.bitcast(vj.ones(2, "uint8"), "bool")
        for x, dtype in ((vj.ones(3, "int8"), "int16"), (vj.ones(()), "int8")):
            with self.assertRaisesRegex(ValueError, f"whole elements of {dtype}"):
                vj.bitcast(x, dtype)
