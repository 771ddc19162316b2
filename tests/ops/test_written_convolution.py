"""Sums of products that are written with reindex, against every one of their terms in float64."""

import math

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, bfloat16, cases, evaluate, wide


class Array:
    """An array, and where each point of a space lies in it. A term is a step and an axis."""

    def __init__(self, space, shape, indexes):
        self.space, self.shape = space, tuple(shape)
        self.texts = [
            " + ".join([str(offset), *(f"{step} * i{axis}" for step, axis in terms)])
            for offset, terms in indexes
        ]
        points = np.indices(space, sparse=True)
        at = [offset + sum(step * points[i] for step, i in terms) for offset, terms in indexes]
        self.inside = math.prod((i >= 0) & (i < n) for i, n in zip(at, shape, strict=True)) > 0
        self.places = np.ravel_multi_index(at, shape, "clip")

    def read(self, x):
        return np.where(self.inside, wide(x).ravel()[self.places], 0)

    def add(self, terms):
        places, terms = np.broadcast_arrays(self.places, np.where(self.inside, terms, 0))
        return np.bincount(places.ravel(), terms.ravel(), math.prod(self.shape)).reshape(self.shape)


class Written:
    """A random convolution, with its axes in any order, and some of them joined or reversed."""

    def __init__(self, rng):
        rank = rng.integers(0, 4)
        sizes = {"group": rng.choice([1, 1, 3]), "filter": rng.integers(8, 12), "channel": 9}
        sizes |= {f"tap{i}": rng.integers(1, 4) for i in range(rank)}
        sizes |= {f"position{i}": rng.integers(3, (0, 40, 12, 6)[rank]) for i in range(rank)}
        sizes["batch"] = 2**18 // math.prod(sizes.values()) + 1
        axis = dict(zip(rng.permutation(list(sizes)), range(len(sizes)), strict=True))
        self.space = tuple(int(sizes[name]) for name in axis)

        def window(i):
            stride, dilation = rng.integers(1, 3, 2) * rng.choice([1, 1, -1], 2)
            reaches = stride * (sizes[f"position{i}"] - 1), dilation * (sizes[f"tap{i}"] - 1)
            before, after = rng.integers(-1, 2, 2) * (sizes[f"tap{i}"] > 1)
            terms = [(stride, axis[f"position{i}"]), (dilation, axis[f"tap{i}"])]
            offset = -sum(min(reach, 0) for reach in reaches) - before
            return sum(map(abs, reaches)) + 1 - before - after, (offset, terms)

        def array(grouped, others, windows=()):
            plain = [(sizes[name], (0, [(1, axis[name])])) for name in ("group", grouped, *others)]
            if rng.random() < 0.5:
                terms = [(sizes[grouped], axis["group"]), (1, axis[grouped])]
                plain[:2] = [(sizes["group"] * sizes[grouped], (0, terms))]
            parts = [*plain, *windows]
            shape, indexes = zip(*(parts[i] for i in rng.permutation(len(parts))), strict=True)
            return Array(self.space, [int(n) for n in shape], indexes)

        self.arrays = [
            array("channel", ["batch"], map(window, range(rank))),
            array("filter", ["channel", *(f"tap{i}" for i in range(rank))]),
            array("filter", ["batch", *(f"position{i}" for i in range(rank))]),
        ]


def convolve(x, w, stride=1, fill=0.0):
    """As in the tutorial."""
    sides = [(n - 1) // stride + 1 for n in x.shape[1:3]]
    indexes = ["i0", f"i1 * {stride} + i3 - 1", f"i2 * {stride} + i4 - 1", "i5"]
    return (x.reindex((len(x), *sides, *w.shape), indexes, fill) * w).sum((3, 4, 5))


def expected(x, w, stride=1, fill=0.0):
    padded = np.pad(wide(x), [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=fill)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.tensordot(windows[:, ::stride, ::stride], wide(w), ((4, 5, 3), (0, 1, 2)))


class WrittenConvolution(DeviceTest):
    def integers(self, *shape, dtype=np.float32):
        return self.rng.integers(-2, 3, shape).astype(dtype)

    def assert_calls(self, count, *results):
        """A GPU has none for float64. One with few filters and no window is a fused sum there."""
        plan = vj.explain(*results)
        if self.device == "cpu":
            self.assertEqual([k.name for k in plan.kernels].count("convolution"), count, plan)
        else:
            self.assertEqual(plan.ir.count("slides="), count * ("float64" not in plan.ir), plan)

    def check(self, arrays, calls):
        """The last is the result. Small integers add up exactly in any order."""
        hosts = [self.integers(*array.shape) for array in arrays]
        a, b, seed = map(vj.asarray, hosts)
        first, second, result = arrays
        terms = a.reindex(first.space, first.texts) * b.reindex(second.space, second.texts)
        y = terms.reindex_reduce("add", result.shape, result.texts)
        found = *vj.grad(y, [a, b], seed), y
        self.assert_calls(calls, *found)
        evaluate(*found)
        read = [array.read(host) for array, host in zip(arrays, hosts, strict=True)]
        for i, array in enumerate(arrays):
            self.assert_equal(found[i], array.add(read[i - 1] * read[i - 2]), "float32")

    def test_random_layouts_with_any_array_as_the_result(self):
        for seed in range(FIRST_SEED, FIRST_SEED + cases(16)):
            rng = np.random.default_rng(seed)
            arrays = Written(rng).arrays
            with self.subTest(seed=seed):
                self.check([arrays[i] for i in rng.permutation(3)], 3)

    def test_near_misses_are_plain_sums(self):
        space = position, tap, channel, _ = 512, 8, 8, 8
        own = [(0, [(1, axis)]) for axis in range(4)]
        window, flat = (0, [(1, 0), (1, 1)]), (0, [(channel, 0), (channel, 1), (1, 2)])
        x = Array(space, (position + tap, channel), [window, own[2]])
        w, y = Array(space, space[1:], own[1:]), Array(space, space[::3], own[::3])
        for arrays in (
            [Array(space, [(position + tap) * channel], [flat]), w, y],  # the window is no axis
            [x, Array(space, (tap + channel, 8), [(0, [(1, 1), (1, 2)]), own[3]]), y],  # two
            [x, w, Array(space, space[:1], own[:1])],  # the filters are added up
        ):
            self.check(arrays, 0)

    def test_each_way_to_spell_the_tutorials(self):
        hosts = self.integers(2, 17, 16, 8), self.integers(3, 3, 8, 8)
        indexes = ["i0", "i1 + i3 - 1", "i2 + i4 - 1", "i5"]
        space = (2, 17, 16, 3, 3, 8, 8)

        def by_broadcast(x, w):
            return (w.broadcast(space, [0, 1, 2]) * x.reindex(space, indexes)).sum((3, 4, 5))

        def by_new_axis(x, w):
            return (x.reindex(space[:-1], indexes)[..., None] * w).sum((3, 4, 5))

        def by_two_sums(x, w):
            return (x.reindex(space, indexes) * w).sum(5).sum((3, 4))

        def of_bytes(x, w):
            return (x.astype("int8").reindex(space, indexes).astype(w.dtype) * w).sum((3, 4, 5))

        for f in (convolve, by_broadcast, by_new_axis, by_two_sums, of_bytes):
            x, w = map(vj.asarray, hosts)
            targets = [w] if f is of_bytes else [w, x]
            with self.subTest(f.__name__):
                y = f(x, w)
                self.assert_calls(1 + len(targets), y, vj.grad(y, targets, y))
                self.assert_equal(y, expected(*hosts), "float32")

    def test_gradients_of_each_dtype_are_those_of_the_layer(self):
        for dtype in (np.float32, np.float64, bfloat16, np.float16):
            hosts = self.integers(8, 17, 16, 8, dtype=dtype), self.integers(3, 3, 8, 8, dtype=dtype)
            x, w = map(vj.asarray, hosts)
            seed = vj.asarray(self.integers(8, 9, 8, 8, dtype=dtype))
            y = convolve(x, w, 2)
            found = y, *vj.grad(y, [x, w], seed)
            self.assert_calls(3, *found)
            x, w = x.astype("float64"), w.astype("float64")
            y = vj.nn.conv2d(x.permute((0, 3, 1, 2)), w.permute((3, 2, 0, 1)), None, 2, 1)
            y = y.permute((0, 2, 3, 1))
            evaluate(*(exacts := (y, *vj.grad(y, [x, w], seed.astype("float64")))))
            for result, exact in zip(found, exacts, strict=True):
                self.assert_equal(result, exact.numpy().astype(dtype))

    def test_second_derivatives_and_those_for_the_terms(self):
        hosts = self.integers(2, 17, 16, 8), self.integers(3, 3, 8, 8), self.integers(3, 3, 8, 8)
        x, w, other = map(vj.asarray, hosts)
        seed = vj.asarray(self.integers(2, 17, 16, 8))
        again = vj.grad(vj.grad(convolve(x, w), w, seed), seed, other)
        self.assert_calls(1, again)
        self.assert_equal(again, expected(hosts[0], hosts[2]), "float32")
        windows = x.reindex((2, 17, 16, *w.shape), ["i0", "i1 + i3 - 1", "i2 + i4 - 1", "i5"])
        found = vj.grad((windows * w).sum((3, 4, 5)).sum(), windows)
        self.assert_equal(found, np.broadcast_to(hosts[1], windows.shape))

    def test_a_jitted_function_sees_another_padding(self):
        hosts, f = (self.integers(2, 17, 16, 8), self.integers(3, 3, 8, 8)), vj.jit(convolve)
        for fill in (0.0, 2.0, 0.0, 3.0):
            y = f(*map(vj.asarray, hosts), 1, fill)
            self.assert_equal(y, expected(*hosts, 1, fill), "float32")

    def test_the_gradient_of_a_plain_sum(self):
        hosts = self.integers(2, 17, 16, 8), self.integers(3, 3, 8, 8)
        x, w = map(vj.asarray, hosts)
        y = convolve(x, w)
        exacts = vj.grad(y, [x, w], np.full(y.shape, 3, np.float32))
        for loss in (3 * y.sum(), y.sum() * vj.asarray(np.float32(3))):
            self.assert_calls(2, found := vj.grad(loss, [x, w]))
            evaluate(*found, *exacts)
            for result, exact in zip(found, exacts, strict=True):
                self.assert_equal(result, exact.numpy())
        self.assert_calls(2, vj.grad(convolve(x, w).sum(), [x, w]))

    def test_casts_and_partial_sums_still_round_to_16_bits_but_products_do_not(self):
        def windows(channels, dtype):
            x = vj.asarray(np.broadcast_to(channels, (4, 17, 16, 8)).astype(dtype))
            return x.reindex((4, 15, 14, 3, 3, 8, 8), ["i0", "i1 + i3", "i2 + i4", "i5"])

        ones, near_one = vj.ones((3, 3, 8, 8), "bfloat16"), 1 + 2**-7
        for terms, total in (
            ((windows(1 + 2**-10, np.float32) * ones).astype("bfloat16"), 72),
            (windows(near_one, bfloat16) * (ones * near_one), 72 * near_one**2),
            ((windows([258] + [1] * 7, bfloat16) * ones).sum(5, keepdims=True), 9 * 264),
        ):
            y = terms.sum((3, 4, 5), dtype="float32")
            self.assert_equal(y, np.full(y.shape, total, np.float32))

    def test_no_huge_array_is_stored(self):
        n = 2**16
        x, few, many = (vj.asarray(self.normal(*s)) for s in ((n + 1023,), (1024, 8), (16, 1024)))
        near = vj.exp(-abs(x[:n, None] - x[:1024]))[..., None]
        windows = x.reindex((n, 1024), ["i0 + i1"])
        for y in (
            (near * few.reindex((n, 1024, 8), ["i1", "i2"])).sum(1),
            (x.reindex((n, 16, 1024), ["i0 + i1"]) * many).sum(1).max(1),
            (windows.reindex((n, 1024, 8), ["i0", "i1"]) * few).sum(1),
        ):
            self.assert_calls(0, y)
