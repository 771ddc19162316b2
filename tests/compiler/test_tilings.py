"""Arrays large enough to get each of the GPU's schedules.

They hold small integers, so that every order of addition gives the exact result. Totals are of
terms that zero does not map to zero, to show any that were made up past an array's end.
"""

import itertools

import numpy as np
import scipy.special

import varjit as vj
from tests.support import DeviceTest, bfloat16, cases, definitions, evaluate, wide
from tests.support.schedules import candidate_plans, first_match, ranked

ELEMENTS = 1 << 18  # fewer get the plainest kernels
CELL, COLUMN = {"template": "cell"}, {"template": "column"}
CLUSTER = {"strategy": "persistent", "cluster": lambda blocks: blocks >= 4}


class Large(DeviceTest):
    device = "cpu"  # has no tests, and so no twin

    def integers(self, *shape, dtype=np.float32):
        return self.rng.integers(-3, 4, shape).astype(dtype)

    def rows(self, length, dtype=np.float32, elements=ELEMENTS):
        return self.integers(elements // length + 3, length, dtype=dtype)

    def check(self, schedule, results, expected):
        """With a candidate that an H100 runs in one kernel, which matches `schedule`."""
        ranks, plan = first_match(results, schedule)
        self.assertEqual(sum(kernel.template != "clear" for kernel in plan.kernels), 1)
        with ranked(*ranks):
            evaluate(*results)
        for result, exact in zip(results, expected, strict=True):
            self.assert_equal(result, exact.astype(result.numpy().dtype))


class Rows(Large):
    def check_rows(self, schedule, host):
        """Each row takes two passes, and is scanned."""
        x, exact = vj.asarray(host), wide(host)
        top, total = x.max(1, keepdims=True), (x + 1).sum(1, keepdims=True, dtype="float32")
        results = [top, x * top + total, vj.cumsum(x + top, 1, dtype="float32")]
        top, total = exact.max(1, keepdims=True), (exact + 1).sum(1, keepdims=True)
        self.check(schedule, results, [top, exact * top + total, np.cumsum(exact + top, 1)])

    def test_held_by_a_thread(self):
        for length, dtype in ((2, np.float32), (3, np.float16), (7, np.float64), (33, np.float32)):
            with self.subTest(length=length):
                self.check_rows(CELL, self.rows(length, dtype))

    def test_held_by_a_warp_or_block(self):
        for length, dtype in (
            (72, np.float16),
            (96, np.float32),
            (1000, bfloat16),
            (6000, np.float64),
        ):
            with self.subTest(length=length):
                self.check_rows(
                    {"template": "row", "strategy": "persistent"}, self.rows(length, dtype)
                )

    def test_peeled(self):
        for length, dtype in ((67, np.float16), (1023, np.float32), (4098, bfloat16)):
            with self.subTest(length=length):
                self.check_rows(
                    {"strategy": "persistent", "peeled": True}, self.rows(length, dtype)
                )

    def test_held_by_a_cluster(self):
        for length, dtype in ((32768, np.float32), (100_003, np.float16), (262_144, bfloat16)):
            with self.subTest(length=length):
                self.check_rows(CLUSTER, self.rows(length, dtype))

    def test_a_cluster_loads_weights_late(self):
        for length, dtype in ((65536, np.float16), (50_001, np.float32), (130_002, np.float32)):
            with self.subTest(length=length):
                host, weight = self.rows(length, dtype), self.integers(length, dtype=dtype)
                x, w = vj.asarray(host), vj.asarray(weight)
                top, exact = (x * w).max(1, keepdims=True), (host * weight).max(1, keepdims=True)
                results = [x * top + w, (x - top) * w[::-1]]
                expected = [host * exact + weight, (host - exact) * weight[::-1]]
                self.check(CLUSTER | {"late": bool, "defers_stores": True}, results, expected)

    def test_many_clusters_agree_with_scipy(self):
        host = self.normal(200, 50_001)
        self.assert_close(vj.softmax(host), scipy.special.softmax(wide(host), 1), 2e-6)

    def test_scans_in_both_directions(self):
        for length in (100, 101, 2047, 6000):
            with self.subTest(length=length):
                host = self.rows(length)
                x = vj.asarray(host)
                results = [vj.cumsum(x, 1), vj.cumsum(x + 1, 1, reverse=True, exclusive=True)]
                expected = [host.cumsum(1), definitions.cumsum(host + 1, 1, True, True)]
                self.check(
                    {"template": "row", "strategy": "persistent", "ir": "reverse exclusive"},
                    results,
                    expected,
                )

    def test_operands_that_start_anywhere(self):
        for dtype, (length, start) in itertools.product(
            (np.float16, np.float32), ((1024, 1), (1021, 3), (4099, 2))
        ):
            with self.subTest(dtype=dtype, length=length):
                host, weight = self.rows(length + 5, dtype), self.integers(length + 1, dtype=dtype)
                x = vj.asarray(host)[:, start : start + length] * vj.asarray(weight)[1:]
                exact = wide(host)[:, start : start + length] * wide(weight)[1:]
                self.check({"load": "shifted"}, [x + 1], [exact + 1])
                top = exact.max(1, keepdims=True)
                self.check({"load": "shifted"}, [x - x.max(1, keepdims=True)], [exact - top])

    def test_a_neighbouring_row_does_not_leak(self):
        host = self.rows(1021)
        host[1::2] = np.nan
        x = vj.asarray(host)
        self.check({"peeled": True}, [x.sum(1), x.max(1)], [host.sum(1), host.max(1)])
        for reverse in (False, True):
            expected = definitions.cumsum(host, 1, reverse)
            self.check({"peeled": True}, [vj.cumsum(x, 1, reverse=reverse)], [expected])

    def test_a_gather_for_each_row_leaves_it_peeled(self):
        host = self.rows(1001)
        table, picks = self.integers(9), self.rng.integers(0, 9, (len(host), 1))
        x = vj.asarray(host) + vj.asarray(table)[vj.asarray(picks)]
        exact = host + table[picks]
        expected = exact - exact.max(1, keepdims=True)
        self.check({"peeled": True}, [x - x.max(1, keepdims=True)], [expected])

    def test_a_block_that_takes_many_rows_prefetches_its_next(self):
        def passes(x):
            y = x - x.max(1, keepdims=True)
            y = y - y.min(1, keepdims=True)
            return [y, y.sum(0)]

        host = self.integers(3001, 2048)
        self.check({"template": "rows", "prefetched": bool}, passes(vj.asarray(host)), passes(host))

    def test_totals_across_rows(self):
        for length, dtype in (
            (40, np.float32),
            (255, np.float32),
            (4096, np.float16),
            (4095, "f4"),
        ):
            with self.subTest(length=length):
                host = self.rows(length, dtype, 16 * ELEMENTS)
                x, exact = vj.asarray(host).astype("float32"), wide(host)
                y, exact = x - x.max(1, keepdims=True) + 2, exact - exact.max(1, keepdims=True) + 2
                self.check(
                    {"template": "rows"},
                    [y, y.sum(0), y.min(0)],
                    [exact, exact.sum(0), exact.min(0)],
                )


class LongScans(Large):
    def check_scan(self, schedule, host, axis):
        for reverse in (False, True):
            with self.subTest(shape=host.shape, reverse=reverse):
                y = vj.cumsum(vj.asarray(host) + 1, axis, reverse=reverse, exclusive=reverse) + 1
                expected = definitions.cumsum(host + 1, axis, reverse, reverse) + 1
                self.check(schedule, [y], [expected])

    def test_along_rows(self):
        """The longest has more than 32 x 32 chunks, and so three levels of totals."""
        for shape, dtype in (((1, 12_000_001), "f4"), ((5, 300_001), "i8"), ((3, 1 << 19), "f8")):
            self.check_scan(
                {"template": "row", "strategy": "look_back"}, self.integers(*shape, dtype=dtype), 1
            )

    def test_down_columns(self):
        shapes = (((600_000, 32), "f4"), ((100_001, 3), "f8"), ((3001, 1000), "i8"))
        for shape, dtype in (*shapes, ((2000, 1001), "f4"), ((3, 5000, 40), "f4")):
            self.check_scan(
                COLUMN | {"strategy": "look_back"},
                self.integers(*shape, dtype=dtype),
                len(shape) - 2,
            )

    def test_the_same_bits_each_time(self):
        for shape in ((1 << 22,), (1 << 17, 32), (4000, 1000)):
            x = vj.asarray(self.normal(*shape))
            runs = {vj.cumsum(vj.sin(x), 0).numpy().tobytes() for _ in range(10)}
            self.assertEqual(len(runs), 1)


class Reductions(Large):
    def test_shared_between_blocks(self):
        for shape, axis in (((1, 3_000_001), 1), ((7, 500_000), 1), ((5001, 1000), 0)):
            with self.subTest(shape=shape):
                host = self.integers(*shape)
                x = vj.asarray(host)
                results = [(x + 1).sum(axis), (x - 9).max(axis), x * 2]
                self.check(
                    {"strategy": "split"},
                    results,
                    [(host + 1).sum(axis), (host - 9).max(axis), host * 2],
                )

    def test_columns_of_several_passes_stay_on_chip(self):
        for shape in ((5, 7, 9000), (3, 150, 1000), (11, 301, 81), (2, 1000, 140)):
            host = self.integers(*shape)
            x, exact = vj.asarray(host), wide(host)
            results = [(x + 1) - ((x + 1) * (x + 5).min(1, keepdims=True)).sum(1, keepdims=True)]
            terms = (exact + 1) * (exact + 5).min(1, keepdims=True)
            expected = [exact + 1 - terms.sum(1, keepdims=True)]
            self.check(COLUMN | {"strategy": "persistent"}, results, expected)

    def test_odd_columns(self):
        for shape in ((3001, 1023), (100_001, 7)):
            host = self.integers(*shape)
            self.check(COLUMN, [(vj.asarray(host) + 1).sum(0)], [(host + 1).sum(0)])


class Planes(Large):
    def test_totals_along_each_axis_and_both(self):
        def gated(xp, x, w):
            rows, columns = (x + 1).sum(2, keepdims=True), (x * w - 9).max(1, keepdims=True)
            y = x * (rows * rows + 1) + columns
            return [y - y.min((1, 2), keepdims=True), rows, y.sum(1)]

        for shape in ((257, 38, 38), (300, 9, 100), (256, 128, 128), (600, 129, 9)):
            with self.subTest(shape=shape):
                x, w = self.integers(*shape), self.integers(shape[2])
                self.check(
                    {"template": "plane"}, gated(vj, vj.asarray(x), vj.asarray(w)), gated(np, x, w)
                )

    def test_three_axes(self):
        x = self.integers(300, 9, 12, 11, dtype=np.float64)
        results, expected = (
            [y - sum((y + 1).sum(a, keepdims=True) for a in (1, 2, 3, (1, 3)))]
            for y in (vj.asarray(x), x)
        )
        self.check({"template": "plane"}, results, expected)


class Quotients(Large):
    def numbers(self, *shape):
        """Mostly moderate, with rows of any bits and of special numbers."""
        x = self.normal(*shape) * np.exp2(self.rng.integers(-30, 30, (shape[0], 1)))
        x = x.astype(np.float32)
        x[::7] = self.rng.integers(0, 2**32, x[::7].shape, np.uint32).view(np.float32)
        special = [0, -0.0, np.inf, 1e-45, 3e38, 1, -1, 2 - 2**-23, 2**-90, 2**-126]
        x[::11] = self.rng.choice(special, x[::11].shape)
        x[3::11, ::2] = 0
        return x

    def test_shared_reciprocals_give_the_rounded_quotient_and_its_sign(self):
        x = self.numbers(3000, 512)
        for y in (x[::-1, :1], x[1:2], x[7:8], *np.float32([255, -3, 1e-9, 2**32, 1e-40, 3e38, 0])):
            with self.subTest(shape=y.shape, first=y.flat[0]):
                result = vj.asarray(x) / vj.asarray(y.copy())
                self.check({"reciprocal": bool}, [result], [x / y])
                signs = np.signbit(result.numpy()) == np.signbit(x / y)
                self.assertTrue((signs | np.isnan(x / y)).all())

    def test_operands_of_every_size(self):
        def sized(*shape):
            """Neighbours are alike, so that none sends the others down the slow path."""
            scales = np.exp2(self.rng.integers(-150, 127, (shape[0], 1)))
            signs = self.rng.choice([-1, 1], shape)
            return (signs * self.rng.uniform(1, 2, shape) * scales).astype(np.float32)

        x = sized(12_000, 256)
        for y in (sized(12_000, 256), sized(12_000, 1)):
            self.check({"reciprocal": bool}, [vj.asarray(x) / vj.asarray(y)], [x / y])

    def test_quotients_of_quotients_between_passes(self):
        def scaled(x):
            y = x / x.max(1, keepdims=True) / 3
            return [y, (y + 1) / y.min(1, keepdims=True), y / x / 7]

        x = self.numbers(3000, 200)
        self.check(
            {"reciprocal": lambda values: len(values) >= 4}, scaled(vj.asarray(x)), scaled(x)
        )

    def test_a_gradient_is_within_two_ulps_and_nearly_always_rounded(self):
        g, y = self.numbers(3000, 512), self.numbers(3000, 512)[::-1].copy()
        x = vj.ones(g.shape, requires_grad=True)
        actual, exact = vj.grad(x / vj.asarray(y), x, vj.asarray(g)).numpy(), g / y
        np.testing.assert_allclose(actual, exact, 2**-22, 2**-148)
        moderate = (abs(g) > 1e-25) & (abs(exact) > 1e-30)
        self.assertLess((actual != exact)[moderate].mean(), 1e-4)


class Candidates(Large):
    def check_each(self, f, *arrays):
        """A sample of the candidates; with more effort, all of them."""
        expected = f(np, *map(wide, arrays))
        inputs = [vj.asarray(x) for x in arrays]
        every = [
            ranks for ranks, _ in candidate_plans(f(vj, *(x.astype("float32") for x in inputs)))
        ]
        count = cases({"cpu": 1, "cuda": 8}[self.device])
        for ranks in every[:: -(-len(every) // count)]:
            with self.subTest(ranks=ranks), ranked(*ranks):
                evaluate(results := f(vj, *(x.astype("float32") for x in inputs)))
                for result, exact in zip(results, expected, strict=True):
                    self.assert_equal(result, exact.astype(np.float32))

    def test_elementwise(self):
        for n in (257, 384):
            x, row, column = self.integers(9, 131, n), self.integers(n), self.integers(131, 1)
            self.check_each(lambda xp, x, a, b: [x * a + b, x[:, :, ::-1] + 1], x, row, column)

    def test_rows(self):
        for length, dtype in (
            (24, bfloat16),
            (1000, np.float32),
            (2561, bfloat16),
            (40_000, np.float16),
        ):
            x, w = self.rows(length, dtype, 4 * ELEMENTS), self.integers(length)
            self.check_each(lambda xp, x, w: [centred(x, 1) * w, (x + 1).sum(1)], x, w)
            self.check_each(lambda xp, x, w: [(x * w + 1).sum(1), (x - 9).max(1)], x, w)

    def test_totals_across_rows(self):
        for length in (48, 1152, 2047):
            x = self.rows(length, elements=4 * ELEMENTS)
            self.check_each(lambda xp, x: [centred(x, 1), centred(x, 1).sum(0)], x)
        x = self.rows(67, elements=4 * ELEMENTS)
        self.check_each(lambda xp, x: [xp.cumsum(x + 1, 1), (x + 1).sum(0)], x)

    def test_columns(self):
        for shape in ((3, 200, 1002), (20_001, 48)):
            x = self.integers(*shape, dtype=bfloat16)
            self.check_each(lambda xp, x: [(x + 1).sum(-2), (x - 9).max(-2)], x)
            self.check_each(lambda xp, x: [centred(x, -2)], x)

    def test_scans(self):
        for shape, axis in (
            ((2, 200_001), 1),
            ((3, 900, 250), 1),
            ((20_001, 48), 0),
            ((90_000, 3), 1),
        ):
            self.check_each(lambda xp, x, a=axis: [xp.cumsum(x + 1, a)], self.integers(*shape))

    def test_transposes(self):
        for shape, dtype in (((3, 85, 1040), bfloat16), ((2, 1000, 201), np.float32)):
            x, scale = self.integers(*shape, dtype=dtype), self.integers(shape[0], 1, 1)
            self.check_each(lambda xp, x, s: [(x.mT * s).reshape(-1) + 1], x, scale)

    def test_planes(self):
        self.check_each(lambda xp, x: [centred(x, 1) * centred(x, 2)], self.integers(300, 33, 40))

    def test_gathers_raise_no_fault_past_the_end_of_a_row(self):
        def gathered(xp, table, picks):
            index = (picks - 1000).astype("int32")
            return [table[:, index] * 2, table[0][index] + 1]

        picks = self.rng.integers(1000, 1050, (523, 516)).astype(np.float32)
        self.check_each(gathered, self.integers(7, 50), picks)
        self.check_each(lambda *given: gathered(*given)[1:], self.integers(7, 50), picks)

    def test_a_kernel_that_follows_another_runs_backwards(self):
        def passes(x):
            y = x - (x + 1).max()
            y = y - (y + 1).max(0)
            return [y - (y + 1).max(), (y - y.min() - 20).max(0)]

        for shape in ((3001, 1023), (2048, 2048)):
            host = self.integers(*shape)
            results = passes(vj.asarray(host))
            kernels = vj.explain(results, target="sm_90").kernels
            self.assertGreaterEqual(sum(kernel.schedule["backwards"] for kernel in kernels), 2)
            evaluate(results)
            for result, exact in zip(results, passes(host), strict=True):
                self.assert_equal(result, exact)


class Transposes(Large):
    def test_tiles(self):
        shapes = (((640, 512), "f4"), ((1001, 333), "f2"), ((20, 20_000), "f8"), ((9000, 34), "i1"))
        for shape, dtype in shapes:
            with self.subTest(shape=shape):
                a, b = self.integers(*shape, dtype=dtype), self.integers(*shape[::-1], dtype=dtype)
                self.check(
                    {"load": "transposed"}, [vj.asarray(a).T * 2 + vj.asarray(b)], [a.T * 2 + b]
                )

    def test_a_result_that_is_reshaped(self):
        a = self.integers(3, 401, 250)
        self.check({"load": "transposed"}, [vj.asarray(a).mT.flatten() * 2], [a.mT.flatten() * 2])

    def test_a_batch_with_operands_of_two_widths(self):
        a, b = self.integers(70, 9, 500, dtype=np.float16), self.integers(500, 9, 70)
        c = self.integers(70, 9, 500, dtype=np.float64)
        y = vj.asarray(a).T * vj.asarray(b) + vj.asarray(c).T
        self.check({"load": "transposed"}, [y], [a.T * b + c.T])


class Cells(Large):
    def test_sums_over_two_axes(self):
        for count, rows, columns in ((20_001, 4, 4), (50_000, 3, 2), (7, 5, 7)):
            with self.subTest(rows=rows, columns=columns):
                host = self.integers(count, rows, columns)
                x = vj.asarray(host)
                x = x - x.sum(1, keepdims=True)
                host = host - host.sum(1, keepdims=True)
                results = [x * x.max(2, keepdims=True), vj.cumsum(x, 2)]
                self.check(CELL, results, [host * host.max(2, keepdims=True), host.cumsum(2)])

    def test_gathered_rows_are_not_cells(self):
        for length in (4, 16, 64):
            host, index = self.integers(1000, length), self.rng.integers(0, 1000, 100_000)
            total = vj.asarray(host)[index].sum(1)
            for _, plan in candidate_plans([total]):
                self.assertNotEqual(plan.kernels[0].template, "cell")
            self.check({"template": "row"}, [total], [host[index].sum(1)])

    def test_quotients_are_rounded_correctly(self):
        moderate = self.normal(200_000, 4, 4) * np.exp2(self.rng.integers(-30, 30, (200_000, 1, 1)))
        anything = self.rng.integers(0, 2**32, (20_000, 4, 4), np.uint32).view(np.float32)
        special = self.rng.choice([0, -0.0, np.inf, 1e-45, 3e38, 1, 2 - 2**-23], (5000, 4, 4))
        host = np.concatenate([moderate, anything, special], dtype=np.float32)
        x = vj.asarray(host)
        results = [x / x.max(axis, keepdims=True) for axis in (1, 2)]
        self.check(
            CELL | {"reciprocal": lambda values: len(values) == 2},
            results,
            [host / host.max(axis, keepdims=True) for axis in (1, 2)],
        )


class AnyShape(Large):
    def check_shapes(self, f, axis):
        """f(xp, x, w, axis) on random shapes and dtypes, sometimes cut from a wider array."""
        self.rng = np.random.default_rng(list(self._testMethodName.encode()))
        for _ in range(cases({"cpu": 2, "cuda": 8}[self.device])):
            length = int(2 ** self.rng.uniform(1, 18.5))
            length += -length % self.rng.choice([1, 2, 8])
            count = int(ELEMENTS * self.rng.uniform(1, 8)) // length + 1
            shape = (count, length) if axis == 1 else (length, count)
            dtype, cut = self.rng.choice(["f2", "f4", "f8", "i1"]), self.rng.choice([0, 0, 1, 8])
            host = self.integers(shape[0], shape[1] + cut, dtype=dtype)
            weight = self.integers(shape[1], dtype=dtype)
            total = "float64" if dtype == "f8" else "float32"
            x, w = vj.asarray(host)[:, cut:].astype(total), vj.asarray(weight).astype(total)
            with self.subTest(shape=shape, dtype=dtype, cut=cut):
                evaluate(results := f(vj, x, w, axis))
                expected = f(np, wide(host[:, cut:]), wide(weight), axis)
                for result, exact in zip(results, expected, strict=True):
                    self.assert_equal(result, exact.astype(total))


def flip(x, axis):
    return x[:, ::-1] if axis else x[::-1]


def centred(x, axis):
    return x - x.max(axis, keepdims=True) + 2


PROGRAMS = {
    "totals": lambda xp, x, w, axis: [(x + 1).sum(axis), (x * w - 20).max(axis), x + w],
    "scan": lambda xp, x, w, axis: [xp.cumsum(x + 1, axis) * w + x],
    "backward_scan": lambda xp, x, w, axis: [flip(xp.cumsum(flip(x + w, axis), axis), axis)],
    "norm": lambda xp, x, w, axis: [centred(x, axis) * w],
    "norm_and_scan": lambda xp, x, w, axis: [xp.cumsum(centred(x + w, axis), axis)],
    "both_axes": lambda xp, x, w, axis: [centred(x, axis) * w, centred(x, axis).sum(1 - axis)],
}


def any_shape_test(f, axis):
    return lambda self: self.check_shapes(f, axis)


for (name, f), axis in itertools.product(PROGRAMS.items(), (0, 1)):
    setattr(AnyShape, f"test_{name}_along_{axis}", any_shape_test(f, axis))
