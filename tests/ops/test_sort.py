"""Sorting, selecting and searching, at the lengths where the kernels change."""

import unittest
from unittest import mock

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, has_nvrtc, wide

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40]


def order(host, axis=-1, descending=False):
    """Stable in both directions."""
    host = wide(host) if host.dtype == bfloat16 else host
    if not descending:
        return np.argsort(host, axis, kind="stable")
    return np.flip(
        host.shape[axis] - 1 - np.argsort(np.flip(host, axis), axis, kind="stable"), axis
    )


class Sort(DeviceTest):
    def values(self, shape, dtype=np.float32):
        """With ties, and with each special value."""
        if np.dtype(dtype).kind in "biu":
            low, high = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            host = self.rng.integers(low, high, shape, dtype, endpoint=True)
            return np.where(self.rng.random(shape) < 0.2, dtype(high), host)
        host = self.rng.standard_normal(shape)
        return np.where(self.rng.random(shape) < 0.2, self.rng.choice(SPECIAL, shape), host).astype(
            dtype
        )

    def check(self, host, axis=-1, descending=False):
        x, expected = vj.asarray(host), order(host, axis, descending)
        self.assert_equal(vj.argsort(x, axis, descending=descending), expected)
        self.assert_equal(
            vj.sort(x, axis, descending=descending), np.take_along_axis(host, expected, axis)
        )

    def check_topk(self, host, k, axis=-1, largest=True):
        values, indices = vj.topk(vj.asarray(host), k, axis, largest=largest)
        expected = order(host, axis, largest).take(range(k), axis)
        self.assert_equal(indices, expected)
        self.assert_equal(values, np.take_along_axis(host, expected, axis))

    def test_rows_that_a_warp_or_a_block_holds(self):
        for length in (1, 2, 3, 8, 17, 64, 65, 256, 257, 1000, 4097, 8192):
            with self.subTest(length=length):
                self.check(self.values((37, length)), descending=length % 2 == 0)

    def test_long_rows(self):
        for shape in ((3, 8193), (70, 20_000), (1, 3_000_001)):
            with self.subTest(shape=shape):
                self.check(self.values(shape), descending=shape[0] == 3)

    def test_rows_in_which_digits_repeat(self):
        steps = np.arange(100_000, dtype=np.float32)
        self.check(np.stack([steps, -steps, steps * 0, steps % 2]))

    def test_dtypes(self):
        dtypes = (
            np.bool_,
            np.int8,
            np.uint16,
            np.int32,
            np.int64,
            np.uint64,
            np.float16,
            bfloat16,
            np.float64,
        )
        for turn, dtype in enumerate(dtypes):
            for length in (40, 700, 20_000):
                with self.subTest(dtype=dtype, length=length):
                    self.check(self.values((2, length), dtype), descending=turn % 2 == 0)

    def test_short_rows_of_64_bits(self):
        for length in (3, 9, 30, 200):
            with self.subTest(length=length):
                self.check(self.values((37, length), np.float64), descending=length == 30)

    def test_any_axis_and_layout(self):
        host = self.values((5, 300, 3))
        for axis in (0, 1, -1):
            self.check(host, axis)
        self.assert_equal(vj.sort(vj.asarray(host)[::-2].mT, None), np.sort(host[::-2], None))
        self.check(host[:0], 1)

    def test_complex_numbers_go_by_their_real_parts_first(self):
        host = (
            self.rng.integers(3, size=(2, 90)) + 1j * self.rng.integers(3, size=(2, 90))
        ).astype(np.complex64)
        self.check(host)
        self.check(host, descending=True)

    def test_lexsort(self):
        for length in (1, 40, 700, 20_000):
            shape = (2, length)
            keys = [
                self.values(shape, np.int8),
                self.values(shape).round(),
                self.values(shape, np.bool_),
            ]
            with self.subTest(length=length):
                self.assert_equal(vj.lexsort([vj.asarray(key) for key in keys]), np.lexsort(keys))

    def test_lexsort_takes_an_array_of_keys_and_any_axis(self):
        keys = self.values((3, 40, 5)).round()
        for axis in (0, -1):
            self.assert_equal(vj.lexsort(vj.asarray(keys), axis), np.lexsort(keys, axis))
        self.assert_equal(vj.lexsort(keys[:, :0]), np.lexsort(keys[:, :0]))
        self.assertEqual(vj.lexsort(([0.5, 0.25, 0.25], [1j, 1j, 0j])).tolist(), [2, 1, 0])

    def test_lexsort_is_lazy(self):
        x = vj.asarray(self.normal(2, 9))
        launches = vj.stats()["launches"]
        self.assertEqual(vj.lexsort(x).shape, (9,))
        self.assertEqual(vj.stats()["launches"], launches)

    def test_lexsort_errors(self):
        x = vj.zeros(3)
        for arguments, error, message in [
            (([],), ValueError, "needs at least one key"),
            (([x, x[1:]],), ValueError, r"the keys' shapes must be equal, got \(3,\) and \(2,\)"),
            ((x,), ValueError, r"an array of keys needs at least two axes, got shape \(3,\)"),
            (([x], 1), IndexError, "axis 1"),
            (([x, x.astype("float8_e5m2")],), TypeError, "float8_e5m2 is for storage only"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(error, f"lexsort: {message}"):
                vj.lexsort(*arguments)

    def test_a_sort_keeps_every_bit(self):
        bits = self.rng.integers(2**32, size=20_000, dtype=np.uint32)
        result = vj.sort(vj.asarray(bits.view(np.float32))).numpy()
        np.testing.assert_array_equal(np.sort(result.view(np.uint32)), np.sort(bits))

    def test_topk(self):
        cases = [
            (1, 1),
            (64, 8),
            (300, 1),
            (1000, 250),
            (1000, 251),
            (8193, 2048),
            (50_000, 0),
            (50_000, 64),
        ]
        for length, k in cases:
            with self.subTest(length=length, k=k):
                self.check_topk(self.values((5, length)), k, largest=length != 300)
                self.check_topk(self.normal(5, length), k)
        self.check_topk(self.normal(3_000_001), 1000)
        self.check_topk(self.normal(2000, 3), 5, axis=0, largest=False)

    def test_topk_dtypes(self):
        for dtype in (np.bool_, np.int8, np.uint64, bfloat16, np.float64):
            for largest in (False, True):
                with self.subTest(dtype=dtype, largest=largest):
                    self.check_topk(self.values((3, 10_001), dtype), 40, largest=largest)

    def test_topk_reads_its_input_once(self):
        x = vj.asarray(self.normal(16, 32768))
        plan = vj.explain(vj.topk(x, 16))
        self.assertLess(sum(kernel.bytes for kernel in plan.kernels), 1.1 * x.nbytes)

    def test_searchsorted(self):
        for dtype in (np.float32, np.int64):
            for size in (0, 1, 2, 7, 1000):
                host, probes = np.sort(self.values(size, dtype)), self.values((3, 50), dtype)
                for side in ("left", "right"):
                    self.assert_equal(
                        vj.searchsorted(host, probes, side), np.searchsorted(host, probes, side)
                    )

    def test_searchsorted_compares_exactly_across_dtypes(self):
        x = vj.asarray([2**24, 2**24 + 1, 2**24 + 2])
        self.assertEqual(x.searchsorted(2**24 + 0.5).item(), 1)
        self.assertEqual(x.searchsorted(vj.asarray([2.0**24]), "right").tolist(), [1])
        self.assertEqual(vj.asarray([1, 2], "int8").searchsorted(1000).item(), 2)

    def test_nonzero_and_unique_of_many(self):
        host = self.rng.integers(-3000, 3000, (700, 900)).astype(np.int32)
        x = vj.asarray(host)
        for actual, expected in zip(vj.nonzero(x > 2000), np.nonzero(host > 2000), strict=True):
            self.assert_equal(actual, expected)
        for actual, expected in zip(
            vj.unique_all(x), np.unique(host, True, True, True), strict=True
        ):
            self.assert_equal(actual, expected)
        self.assert_equal(vj.isin(x, x[0]), np.isin(host, host[0]))


@unittest.skipUnless(has_nvrtc(), "no CUDA toolkit")
class Cub(unittest.TestCase):
    def test_its_kernels_serve_every_expression_of_a_dtype_and_size_class(self):
        def sources(x):
            kernels = vj.explain(vj.argsort(x), target="sm_90").kernels
            return {kernel.source for kernel in kernels if kernel.name.startswith("sort")}

        x = vj.asarray(np.ones((3, 8192), np.float32))
        self.assertEqual(sources(x), sources(vj.exp(x[:2, :7200]) + 1))
        self.assertEqual(len(set().union(*(sources(x[:, :n]) for n in range(257, 8193, 64)))), 20)

    def test_missing_headers_are_named(self):
        locate = vj._libraries.locate
        with mock.patch.object(
            vj._libraries, "locate", lambda name: "" if name == "include" else locate(name)
        ):
            plan = vj.explain(vj.sort(vj.asarray(np.ones(1000, np.int16))), target="sm_80")
        with self.assertRaisesRegex(vj.CompileError, "sorting on a GPU needs the CUB headers"):
            plan.compile()
