"""x[key] and x[key] = value against NumPy, and the gathers and scatters behind them."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import varjit as vj
from tests.support import DeviceTest, bfloat16, seeded, wide

SHAPE = (3, 4, 5)
UFUNCS = {"scatter_add": np.add, "scatter_max": np.maximum, "scatter_min": np.minimum}


@st.composite
def keys(draw):
    """Any key that NumPy takes for SHAPE."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    count = draw(st.sampled_from([2, 3, 0, 1]))
    items, axis = [], 0
    while axis < len(SHAPE) and len(items) < 5:
        kind = draw(
            st.sampled_from(["array", "slice", "mask", "int", "new", "dots", "true", "end"])
        )
        size = SHAPE[axis]
        if kind == "end":
            break
        if kind == "int":
            items.append(draw(st.integers(-size, size - 1)))
        elif kind == "slice":
            items.append(draw(st.slices(size)))
        elif kind == "array":
            items.append(rng.integers(-size, size, draw(st.sampled_from([(count,), (2, 1), ()]))))
        elif kind == "mask":
            covered = SHAPE[axis : axis + draw(st.integers(1, 2))]
            items.append(rng.permutation(np.prod(covered)).reshape(covered) < count)
            axis += len(covered) - 1
        elif kind != "dots":
            items.append(None if kind == "new" else True)
            axis -= 1
        elif not any(item is Ellipsis for item in items):
            # It spans one axis only if the key goes on to name all the others.
            return (
                *items,
                ...,
                *(rng.integers(-n, n, count) for n in SHAPE[axis + draw(st.integers(0, 1)) :]),
            )
        axis += 1
    return tuple(items)


def updated(x, key, value):
    y = vj.asarray(x)
    y[key] = value
    return y


def on_device(key):
    return tuple(vj.asarray(item) if isinstance(item, np.ndarray) else item for item in key)


class Indexing(DeviceTest):
    def test_reading_and_assigning_follow_numpy(self):
        host = np.arange(60, dtype=np.float32).reshape(SHAPE)

        @seeded(80)
        @given(keys(), st.booleans(), st.sampled_from(["whole", "last axis", "number"]))
        def check(key, as_vars, extent):
            x, own_key = vj.asarray(host), on_device(key) if as_vars else key
            self.assert_equal(x[own_key], host[key])
            value = -1 - np.arange(host[key].size, dtype=np.float32).reshape(host[key].shape)
            if extent != "whole":
                value = (
                    -7.0
                    if extent == "number"
                    else -np.ones(value.shape[-1:], np.float32).cumsum().reshape(value.shape[-1:])
                )
            expected = host.copy()
            expected[key] = x[own_key] = value
            self.assert_equal(x, expected)

        check()

    def test_lists_and_other_integers(self):
        host = self.normal(4, 5)
        x = vj.asarray(host)
        for key in (
            [],
            [True, False, True, True],
            ([0, -1], [4, 4]),
            np.uint8([3, 0]),
            np.int16(2),
            False,
        ):
            self.assert_equal(x[key], host[key])
        self.assert_equal(x[x.argmax(0)[0]], host[host.argmax(0)[0]])

    def test_the_last_of_several_updates_stays(self):
        index = self.rng.integers(50, size=100_000)
        x, expected = vj.zeros((50, 4)), np.zeros((50, 4), np.float32)
        expected[index] = x[index] = self.normal(100_000, 4)
        self.assert_equal(x, expected)
        x[[0, 0]] += 1
        self.assert_equal(x[0], expected[0] + 1)

    def test_assigning_through_a_mask_reads_nothing(self):
        x = vj.asarray([[1.0, -2], [-3, 4]])
        launches = vj.stats()["launches"]
        x[x < 0] = 0
        x[x[:, 0] > 0] = [5, 6]
        self.assertEqual(vj.stats()["launches"], launches)
        self.assert_equal(x, [[5, 6], [0, 4]])

    def test_under_jit(self):
        @vj.jit
        def step(x, index):
            x[index] = x[index] * 2
            x[x > 5] = 0
            return x[np.array([True, False, True])], vj.topk(x, 1).indices

        for index, picked, top in (([0], [2, 3], 2), ([1], [1, 3], 1), ([2], [1, 0], 1)):
            values, indices = step(vj.asarray([1.0, 2, 3]), vj.asarray(index))
            self.assertEqual((values.tolist(), indices.item()), (picked, top))
        with self.assertRaisesRegex(vj.JitError, "getitem: the result's shape depends on values"):
            vj.jit(lambda x: x[x > 0])(vj.ones(3))

    def test_an_index_from_a_reduction_is_no_error_in_spare_threads(self):
        for shape, axis in (((2, 3), 1), ((3, 100), 1), ((70, 5), 0), ((3, 700, 9), 1)):
            host = self.normal(*shape)
            x = vj.asarray(host)
            top = vj.take_along_axis(x, x.argmax(axis, keepdims=True), axis)
            self.assert_equal(top, host.max(axis, keepdims=True))

    def test_an_index_out_of_range_is_an_error_of_what_depends_on_it(self):
        x = vj.asarray(self.normal(4, 4))
        ways = {
            "getitem": lambda i: x[[0, 1], i],
            "take_along_axis": lambda i: vj.take_along_axis(x, i[None]),
            "scatter": lambda i: x.scatter(i, 1.0),
            "scatter_add": lambda i: x.scatter_add(i, x[:2]),
            "scatter_max": lambda i: x[:1].scatter_max(i, 1.0),
            "segment_sum": lambda i: vj.segment_sum(x[:2], i, 4),
            "segment_softmax": lambda i: vj.segment_softmax(x[:2], i, 4),
            "take": lambda i: vj.grad(x.take(i, 0).sum(), x),
            "setitem": lambda i: vj.grad(updated(x, i, value := x[:2]).sum(), value),
        }
        for op, way in ways.items():
            for bad in (4, -5, 2**40, -(2**63)):
                y = way(vj.asarray([0, bad]))
                with (
                    self.subTest(op, bad=bad),
                    self.assertRaisesRegex(IndexError, f"{op}: index {bad} is out"),
                ):
                    y.numpy()
        with self.assertRaisesRegex(IndexError, "segment_max: index -1"):
            vj.segment_max(x[:1], [-1], 4).numpy()
        self.assertTrue(x.isfinite().all())

    def test_the_error_names_the_index_as_it_was_given(self):
        x = vj.arange(5)
        for dtype in ("int8", "int32", "int64"):
            for bad in (5, -6, np.iinfo(dtype).min, np.iinfo(dtype).max):
                indices = np.array([-5, 4] * 20 + [bad, -1], dtype)
                with self.assertRaisesRegex(IndexError, f"index {bad} is out of range"):
                    x[vj.asarray(indices)].numpy()
            self.assert_equal(x[vj.asarray(indices[:40])], [0, 4] * 20)

    def test_a_bad_index_from_the_host_loses_nothing(self):
        x = vj.arange(3)
        with self.assertRaisesRegex(IndexError, "setitem: index 3 is out of range"):
            x[[0, 3]] = 7
        self.assert_equal(x, [0, 1, 2])
        x[vj.asarray([3])] = 7
        with self.assertRaisesRegex(IndexError, "setitem: index 3 is out of range"):
            x.numpy()


class GatherAndScatter(DeviceTest):
    def test_rows_of_any_width_and_alignment(self):
        index = self.rng.integers(-500, 500, 9000)
        for dtype, width, start in (
            (np.float32, 64, 0),
            (np.float32, 64, 1),
            (np.float32, 33, 0),
            (bfloat16, 40, 0),
            (np.int8, 32, 0),
            (np.complex128, 30, 0),
        ):
            with self.subTest(dtype=dtype, width=width, start=start):
                host = (self.normal(500, width + start) * 9).astype(dtype)
                x = vj.asarray(host)[:, start:]
                self.assert_equal(x[index], host[index, start:])
                self.assert_close(
                    x[index].sum(1, dtype=complex), wide(host[index, start:]).sum(1), atol=1e-3
                )

    def test_gathers_fuse(self):
        table, index = vj.asarray(self.normal(9, 8)), vj.asarray([3, 3, 0])
        self.assert_kernels(1, vj.softmax(vj.tanh(table)[index] * 2))
        self.assert_kernels(1, table[vj.arange(3), index].sum())
        self.assert_kernels(2, vj.zeros((9, 8)).scatter_add(index, vj.exp(table[index])))

    def test_scatters(self):
        for dtype in (np.float32, np.float64, np.int64, np.uint32, np.int8, np.float16, np.bool_):
            for width in (1, 32):
                host, updates = (
                    self.rng.integers(-3, 4, (n, width)).astype(dtype) for n in (900, 9000)
                )
                index = self.rng.integers(-900, 900, 9000)
                for name, ufunc in UFUNCS.items():
                    with self.subTest(name, dtype=dtype, width=width):
                        expected = host.copy()
                        ufunc.at(expected, index, updates)
                        self.assert_equal(getattr(vj, name)(host, index, updates), expected)

    def test_scatters_along_an_axis(self):
        host, updates = self.normal(6, 7) + 0j, self.normal(6, 20) * 1j
        index = self.rng.integers(7, size=(6, 20))
        added, replaced, x = host.copy(), host.copy(), vj.asarray(host)
        np.add.at(added, (np.arange(6)[:, None], index), updates)
        self.assert_close(x.scatter_add(index, updates, 1), added, atol=1e-5)
        np.put_along_axis(replaced, index, updates, 1)
        vj.put_along_axis(x, index, updates, 1)
        self.assert_equal(x, replaced)

    def test_subnormals_count_in_a_scatter(self):
        ids, unit = self.rng.integers(0, 5, 300), np.float32(2.0**-149)
        for shape in ((), (64,)):
            start = self.rng.integers(0, 9, (5, *shape)).astype(np.float32) * unit
            for values in ([0], [0, 0, 0, 1], [0, 3, 2**23, -(2**22)]):
                updates = self.rng.choice(values, (300, *shape)).astype(np.float32) * unit
                updates[1:][abs(updates[1:]) > 9 * unit] = 0  # so that each sum is exact
                expected = start.copy()
                np.add.at(expected, ids, updates)
                self.assert_equal(vj.asarray(start).scatter_add(ids, updates), expected)
        least = 2.0**-126
        x, updates = np.float32([[least / 2, least * 1.5, 1e-40], [least, -least, 1]])
        self.assert_equal(vj.asarray(x).scatter_add(np.arange(3), updates), x + updates)

    def test_nan_wins_a_scatter(self):
        x = vj.asarray([1, -np.nan, 1, np.nan])
        for scatter in (x.scatter_max, x.scatter_min):
            self.assert_equal(
                scatter([0, 0, 1, 3], [-np.nan, 5, 5, -5]), [np.nan, np.nan, 1, np.nan]
            )

    def test_narrow_floats_add_up_in_float32(self):
        ones, index = vj.ones(6000, "float16"), vj.zeros(6000, "int32")
        self.assert_equal(vj.zeros(1, "float16").scatter_add(index, ones), np.float16([6000]))
        self.assert_equal(vj.segment_sum(ones, index), np.float16([6000]))

    def test_segments(self):
        for shape in ((1,), (17, 3), (5000,), (70_000, 8)):
            data = self.normal(*shape)
            ids = np.minimum(self.rng.zipf(1.5, shape[0]), 30) * 2
            groups = [wide(data)[ids == i] for i in range(62)]
            with self.subTest(shape=shape):
                self.assert_close(
                    vj.segment_sum(data, ids, 62), [g.sum(0) for g in groups], 1e-5, 1e-4
                )
                self.assert_equal(
                    vj.segment_max(data, ids, 62), [g.max(0, initial=-np.inf) for g in groups]
                )
                self.assert_equal(
                    vj.segment_min(data, ids, 62), [g.min(0, initial=np.inf) for g in groups]
                )
                expected = np.zeros(shape)
                for i in set(ids):
                    expected[ids == i] = special.softmax(groups[i] * 10, 0)
                self.assert_close(vj.segment_softmax(data * 10, ids), expected, 1e-4, 1e-12)

    def test_extremes_at_zeros_and_infinities(self):
        x = vj.asarray([-np.inf, -np.inf, 1])
        self.assert_equal(vj.grad(vj.segment_max(x, [0, 0, 1]), x, [1, 1]), [0.5, 0.5, 1])
        zeros, ids = self.rng.choice([0.0, -0.0], 100_000), self.rng.integers(99, size=100_000)
        self.assertEqual(len({vj.segment_max(zeros, ids).tobytes() for _ in range(5)}), 1)

    def test_segments_of_integers_and_of_nothing(self):
        self.assert_equal(vj.segment_sum(np.int8([100, 100, 7]), [2, 2, 0]), np.int64([7, 0, 200]))
        self.assert_equal(vj.segment_max(np.int8([-3]), [1]), np.int8([-128, -3]))
        self.assert_equal(vj.segment_sum(vj.ones((0, 2)), [], 3), np.zeros((3, 2), np.float32))
        self.assert_equal(vj.segment_sum(vj.ones((2, 0)), [0, 1]), np.zeros((2, 0), np.float32))

    def test_a_gathers_gradient_is_reproducible(self):
        x, seed = vj.zeros((40, 50)), self.normal(200_000)
        key = np.minimum(self.rng.zipf(2, 200_000), 39), self.rng.integers(50, size=200_000)
        expected = np.zeros((40, 50))
        np.add.at(expected, key, seed)
        results = [vj.grad(x[key], x, seed) for _ in range(4)]
        self.assert_close(results[0], expected, 1e-5, 1e-4)
        self.assertEqual(len({result.numpy().tobytes() for result in results}), 1)


class CountingIndices(DeviceTest):
    def test_an_arange_among_the_indices(self):
        host, picks = self.normal(5, 4, 6), self.rng.integers(-4, 4, 5)
        keys = (
            lambda xp: (xp.arange(5), picks),
            lambda xp: (xp.arange(3), picks[:3]),
            lambda xp: (xp.arange(5), slice(None), picks),
            lambda xp: (xp.arange(5)[:, None], xp.arange(4), picks[:4]),
            lambda xp: (picks[:4], xp.arange(4), xp.arange(4)),
            lambda xp: (xp.arange(4), xp.arange(4)[:, None]),
            lambda xp: (xp.arange(5)[:, None], np.array([1, 1, 0])),
            lambda xp: (np.array([[0], [0]]), xp.arange(4)),
            lambda xp: (xp.arange(5),),
            lambda xp: (np.array([2]), slice(None), np.array([-1])),
        )
        for number, key in enumerate(keys):
            with self.subTest(number):
                x, seed = vj.asarray(host), self.normal(*host[key(np)].shape)
                self.assert_equal(x[key(vj)], host[key(np)])
                gradient, updated = np.zeros(host.shape), host.copy()
                np.add.at(gradient, key(np), seed)
                self.assert_close(vj.grad(x[key(vj)], x, seed), gradient, 1e-6, 1e-6)
                x[key(vj)] = updated[key(np)] = seed
                self.assert_equal(x, updated)

    def test_one_that_is_too_long_is_an_error(self):
        with self.assertRaisesRegex(IndexError, "index 3 is out of range"):
            vj.ones((3, 4))[vj.arange(4), vj.arange(4)].numpy()

    def test_a_write_at_each_row_is_one_kernel_after_the_copy(self):
        x = vj.asarray(self.normal(6, 50, 8))
        x[vj.arange(6), vj.asarray(self.rng.integers(0, 50, 6))] = vj.asarray(self.normal(6, 8))
        self.assert_kernels(2, x)

    def test_the_gradient_of_one_score_in_each_row_fuses(self):
        host, labels = self.normal(7, 30), self.rng.integers(0, 30, 7)
        x, expected = vj.asarray(host), np.eye(30)[labels] - special.softmax(wide(host), 1)
        scores = vj.log_softmax(x, 1)
        for picked in (
            scores[vj.arange(7), vj.asarray(labels)],
            vj.take_along_axis(scores, vj.asarray(labels[:, None]), 1),
        ):
            gradient = vj.grad(picked.sum(), x)
            self.assert_kernels(1, gradient)
            self.assert_close(gradient, expected, 1e-5, 1e-7)

    def test_a_few_writes_to_a_long_array_make_no_table_of_its_rows(self):
        host, places = np.zeros(100_000, np.float32), np.array([5, 99_999, 5, 7, 5, -1])
        x, values = vj.asarray(host), self.normal(6)
        x[vj.asarray(places)] = vj.asarray(values)
        self.assertLess(sum(kernel.bytes for kernel in vj.explain(x).kernels), 2.1 * host.nbytes)
        host[places] = values
        self.assert_equal(x, host)
