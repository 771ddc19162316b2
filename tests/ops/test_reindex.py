"""The meta-operators, against loops over their definitions."""

import random

import numpy as np

import varjit as vj
from tests.support import DeviceTest, bfloat16, cases, evaluate, wide
from tests.support.expressions import expression, pairs

FOLDS = {
    "add": (np.add, 0),
    "multiply": (np.multiply, 1),
    "maximum": (np.maximum, -np.inf),
    "minimum": (np.minimum, np.inf),
}


def read(x, y_shape, found, fill):
    y = np.full(y_shape, fill, x.dtype)
    for place, index in found:
        y[place] = x[index]
    return y


def folded(y, op, x_shape, found):
    f, unit = FOLDS[op]
    x = np.full(x_shape, unit, np.float64)
    for place, index in found:
        x[index] = f(x[index], y[place])
    return x


def affine(rng, rank):
    steps = [rng.choice([0, 0, 0, 1, 1, 1, -1, 2, 3, -2]) for _ in range(rank)]
    offset = rng.choice([0, 0, -1, 2, 5])
    text = " + ".join([f"{step} * i{d}" for d, step in enumerate(steps)] + [str(offset)])
    return text, lambda at: offset + sum(step * at[f"i{d}"] for d, step in enumerate(steps))


class Reindex(DeviceTest):
    def count(self, on_cpu):
        """A GPU's machine has more cores to compile with."""
        return cases(on_cpu) * (1 if self.device == "cpu" else 4)

    def check(self, op, x_shape, y_shape, indexes, conditions=(), extras=()):
        x, y = self.normal(*x_shape), self.normal(*y_shape)
        texts, tests = [text for text, _ in indexes], [text for text, _ in conditions]
        found = list(pairs(x_shape, y_shape, [f for _, f in indexes], [f for _, f in conditions]))
        with self.subTest(op=op, x=x_shape, y=y_shape, indexes=texts, conditions=tests):
            forth = vj.asarray(x).reindex(y_shape, texts, -7, tests, extras)
            back = vj.asarray(y).reindex_reduce(op, x_shape, texts, tests, extras)
            evaluate(forth, back)
            self.assert_equal(forth, read(x, y_shape, found, -7))
            self.assert_close(back, folded(y, op, x_shape, found), 1e-5, 1e-5)

    def test_random_affine_maps(self):
        rng = random.Random(0)
        for _ in range(self.count(12)):
            x_shape, y_shape = (
                [rng.randint(1, 7) for _ in range(rng.randint(1, n))] for n in (2, 4)
            )
            indexes = [affine(rng, len(y_shape)) for _ in x_shape]
            conditions = [("i0 % 3 == 1", lambda at: at["i0"] % 3 == 1)] * (rng.random() < 0.3)
            self.check(
                rng.choice(["add", "add", "maximum", "minimum"]),
                tuple(x_shape),
                tuple(y_shape),
                indexes,
                conditions,
            )

    def test_quotients_and_remainders(self):
        def digit(text):
            return text, lambda at: eval(text.replace("/", "//"), {}, at)

        for op, x_shape, y_shape, *texts in (
            ("add", (3, 3), (7, 6), "i0 / 2", "i1 / 2"),
            ("maximum", (5, 5), (11,), "i0 / 4", "i0 % 4"),
            ("add", (2, 4), (4, 5), "(i0 + 2 * i1 + 1) % 3", "(8 - i0 - i1) / 3"),
            ("minimum", (4, 3), (3, 4), "(i0 * 4 + i1) / 3", "i0"),
        ):
            self.check(op, x_shape, y_shape, list(map(digit, texts)))
        image = vj.asarray(self.normal(64, 64))
        self.assert_kernels(1, image.reindex_reduce("add", (32, 32), ["i0 / 2", "i1 / 2"]))

    def test_random_expressions(self):
        rng = random.Random(0)
        extras = [
            self.rng.integers(-2, 7, 5).astype(np.int8),
            self.rng.random((4, 6)) < 0.5,
            np.array([3, 2**64 - 1, 2**32, 1], np.uint64),
        ]
        names = ["i0", "i1"] * 4 + ["xshape0", "yshape1", "ystride0"]
        x = np.arange(11)
        for _ in range(self.count(8)):
            drawn = [expression(rng, 3, names, extras) for _ in range(4)]
            parts = [
                vj.reindex(x, (4, 6), [f"({text}) % 7 + 4"], -1, extras=extras) for text, _ in drawn
            ]
            evaluate(together := vj.stack(parts))
            for part, (text, f) in zip(together.numpy(), drawn, strict=True):
                found = pairs((11,), (4, 6), [lambda at, f=f: abs(f(at)) % 7 * np.sign(f(at)) + 4])
                np.testing.assert_array_equal(part, read(x, (4, 6), found, -1), text)

    def test_each_fold_through_extras(self):
        ids = self.rng.integers(-1, 6, 40)
        indexes = [("@e0(i0)", lambda at: ids[at["i0"]]), ("i2", lambda at: at["i2"])]
        for op in FOLDS:
            self.check(
                op, (5, 3), (40, 2, 3), indexes, [("i0 == 3", lambda at: at["i0"] == 3)], [ids]
            )

    def test_an_extra_is_read_only_where_c_would(self):
        x, extra = vj.arange(5), [3, 0]
        for index, condition, expected in (
            ("@e0(i0 - 1)", "false", [-1, 3, 0, -1]),
            ("i0 == 0 || i0 > 2 ? 4 : @e0(i0 - 1)", "false", [4, 3, 0, 4]),
            ("i0", "i0 < 2 && @e0(i0)", [-1, 1, 2, 3]),
            ("i0", "!(i0 > 2 || @e0(i0))", [0, -1, -1, 3]),
        ):
            self.assert_equal(x.reindex((4,), [index], -1, [condition], [extra]), expected)

    def test_gradients(self):
        def f(x):
            y = x.reindex((3, 3, 2), ["i0 * 2 + i1 - 1", "i2"], 0.5) * x[0]
            picked = x.reindex((4, 2), ["@e0(i0)", "1 - i1"], extras=[[4, 0, 4, 9]]) ** 2
            return picked, [
                y.reindex_reduce(op, (4,), ["i0 + i1"], ["i1 == 2"]) ** 2
                for op in ("add", "maximum")
            ]

        self.assertTrue(vj.gradcheck(f, [self.normal(5, 2) + 2], 2))

    def test_gradients_at_zeros_and_ties(self):
        x = vj.asarray([0.0, 2, 3, 5, 5, 7])
        product = x.reindex_reduce("multiply", (3,), ["i0 / 3"], ["i0 == 5"])
        peaks = x.reindex_reduce("maximum", (3,), ["i0 / 3"], ["i0 == 5"])
        by_product, by_peaks = (vj.grad(y, x, [1, 1, 1]) for y in (product, peaks))
        self.assert_equal(by_product, [6, 0, 0, 5, 5, 0])
        self.assert_equal(by_peaks, [0, 0, 1, 0.5, 0.5, 0])
        self.assert_equal(product, [0, 25, 1])

    def test_dtypes(self):
        ones = vj.ones(6000, "float16")
        self.assert_equal(ones.reindex_reduce("add", (1,), ["0"]), [6000], "float16")
        small = vj.asarray([-5, 7, 100], "int8")
        self.assert_equal(
            small.reindex_reduce("maximum", (4,), ["i0 + 1"]), [-128, -5, 7, 100], "int8"
        )
        for dtype in (np.bool_, bfloat16, np.complex64):
            y = vj.asarray(np.array([0, 1], dtype)).reindex((3,), ["i0"], True)
            self.assert_equal(y, np.array([0, 1, 1], dtype))

    def test_empty_arrays_and_single_numbers(self):
        none, x = vj.zeros(0), vj.asarray([1.0, 2])
        self.assert_equal(none.reindex((2,), ["i0"], 3), [3, 3])
        self.assert_equal(x.reindex((0, 2), ["i1"]), np.zeros((0, 2), np.float32))
        self.assert_equal(x.reindex((2,), ["@e0(i0)"], 3, extras=[[]]), [3, 3])
        self.assert_equal(none.reindex_reduce("multiply", (2,), ["i0"]), [1, 1])
        self.assert_equal(x.reindex_reduce("multiply", (), []), 2)
        self.assert_equal(x[1].reindex((2,), []), [2, 2])
        self.assert_equal(vj.grad(x.reindex((0,), ["i0"]).sum(), x), [0, 0])

    def test_numbers_in_expressions_are_arguments(self):
        sources = set()
        for size, stride, shift, parts in ((64, 2, 1, 3), (200, 3, 5, 7), (88, 5, 2, 9)):
            x = vj.asarray(self.normal(size, 4))
            y = x.reindex((size, 4), [f"i0 * {stride} - {shift} + i0 / {parts}", "i1"], float(size))
            sources.add(tuple(kernel.source for kernel in vj.explain(y).kernels))
        self.assertEqual(len(sources), 1)

    def test_windows_are_a_view_but_are_lent_as_a_copy(self):
        x = vj.asarray(np.arange(5.0), device="cpu")
        windows = x.reindex((3, 3), ["i0 + i1"])
        self.assert_kernels(0, windows)
        np.from_dlpack(windows)[0, 1] = -1
        self.assert_equal(x, np.arange(5.0))

    def test_large_maps(self):
        x = self.normal(6, 130, 131, 8)
        indexes = ["i0", "i1 * 2 + i3 - 1", "i2 * 2 + i4 - 1", "i5"]
        y = vj.asarray(x).reindex((6, 65, 66, 3, 3, 8), indexes)
        covers = [
            np.bincount((np.arange(n)[:, None] * 2 + np.arange(3)).ravel())[1 : size + 1]
            for n, size in ((65, 130), (66, 131))
        ]
        expected = wide(x) * covers[0][:, None, None] * covers[1][:, None]
        self.assert_close(y.reindex_reduce("add", x.shape, indexes), expected, 1e-6)
        doubled = vj.asarray(x).reindex((6, 260, 262, 8), ["i0", "i1 / 2", "i2 >> 1", "i3"])
        self.assert_equal(doubled, x.repeat(2, 1).repeat(2, 2))

    def test_under_jit(self):
        f = self.counted(lambda x, ids, fill: x.reindex((3,), ["@e0(i0)"], fill, extras=[ids]))
        for ids, fill, expected, gradient in (
            ([0, 5, 0], 0.5, [1, 0.5, 1], [2, 0]),
            ([1, 1, -1], 9.0, [2, 2, 9], [0, 2]),
            ([1, 0, 7], 4.0, [2, 1, 4], [1, 1]),
        ):
            x = vj.asarray([1.0, 2])
            y = f(x, vj.asarray(ids), fill)
            self.assert_equal(vj.grad(y.sum(), x), gradient)
            self.assert_equal(y, expected)
        self.assertEqual(self.runs, 2)

    def test_broadcast_and_index(self):
        x = self.normal(2, 3)
        for shape, dims, expected in (
            ((4, 2, 3), (), np.broadcast_to(x, (4, 2, 3))),
            ((2, 4, 3), [1], np.broadcast_to(x[:, None], (2, 4, 3))),
            (vj.zeros((5, 2, 3, 4)), [-1], np.broadcast_to(x[..., None], (5, 2, 3, 4))),
            ((1,), (), x),
        ):
            self.assert_equal(vj.asarray(x).broadcast(shape, dims), expected)
        rows, columns = vj.index((2, 3))
        self.assert_equal(rows * 10 + columns, np.array([[0, 1, 2], [10, 11, 12]]))
        self.assert_equal(vj.asarray(x).index(-1, dtype="int32"), [[0, 1, 2]] * 2, "int32")

    def test_mistakes(self):
        x = vj.zeros((2, 3))
        for error, message, call in (
            (
                ValueError,
                r"an index for each axis of \(2, 3\), got 1",
                lambda: x.reindex((2,), ["0"]),
            ),
            (TypeError, "indexes must be a list", lambda: x.reindex((2,), "i0")),
            (TypeError, "each of indexes must be a str", lambda: x.reindex((2,), [0, 1])),
            (
                TypeError,
                r"extras\[0\] must hold integers",
                lambda: x.reindex((), ["0", "0"], extras=[x]),
            ),
            (TypeError, "overflow_value must be a number", lambda: x.reindex((), ["0", "0"], x)),
            (ValueError, "reindex: .*300", lambda: x.astype("int8").reindex((), ["0", "0"], 300)),
            (ValueError, "reindex: ", lambda: x.reindex((-1,), ["0", "0"])),
            (ValueError, "up to 32", lambda: x.reindex((), ["0", "0"], 0, ["0"] * 33)),
            (ValueError, "op must be 'add'", lambda: x.reindex_reduce("mean", (), [])),
            (TypeError, "needs real numbers", lambda: (x * 1j).reindex_reduce("maximum", (), [])),
            (ValueError, "cannot broadcast", lambda: x.broadcast((2, 4, 3), [0])),
            (ValueError, "broadcast: ", lambda: x.broadcast((2, 3, 4, 5), [2, -2])),
            (IndexError, "index: ", lambda: x.index(2)),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                call()
