"""Ops on two sparse matrices, indexing and extremes, against SciPy."""

import itertools
import operator
import re
from unittest import mock

import numpy as np
import scipy.sparse

import varjit as vj
from tests.support import DeviceTest, bfloat16, cases, wide
from tests.support.matrices import COO, CSC, CSR, FORMATS, Entries, scattered
from tests.support.pages import run

SHAPES = (7, 5), (5, 7), (1, 6), (6, 1), (0, 4), (4, 0)
ELEMENTWISE = operator.add, operator.sub, operator.mul


def small_blocks():
    """The product then takes its terms in several blocks, as it does for large matrices."""
    return mock.patch("varjit.sparse._product._LEAST_BLOCK", 1)


class AlgebraTest(DeviceTest):
    device = "cpu"  # it has no tests, and so needs no twin

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def draw(self, shape, specials=()):
        """A matrix and SciPy's. Small integers make ties, cancellations and exact sums."""
        count = self.pick([0, 12, 12, 12, 90]) if all(shape) else 0
        row, col = (self.rng.integers(0, max(size, 1), count) for size in shape)
        data = self.rng.integers(-3, 3, count).astype(np.float64)
        for value in specials if count else ():
            data[self.rng.integers(count)] = value
        entries = Entries(self.pick(FORMATS), shape, row, col, data, self.pick([0, 3]))
        return entries.matrix(), entries.scipy.tocsr()

    def assert_matches(self, found, expected):
        self.assertEqual(found.shape, expected.shape)
        np.testing.assert_array_equal(found.to_scipy().toarray(), expected.toarray())


class TwoMatrices(AlgebraTest):
    def test_elementwise(self):
        for n in range(cases(60)):
            shape, specials = self.pick(SHAPES), (np.nan, np.inf)[: n % 3]
            (a, x), (b, y) = self.draw(shape, specials), self.draw(shape)
            for op in ELEMENTWISE:
                with self.subTest(n=n, op=op):
                    found = op(a, b)
                    self.assertIs(type(found), CSC if type(a) is CSC else CSR)
                    self.assertLessEqual(found.nnz, a.nnz + b.nnz)
                    self.assert_matches(found, op(x, y))
                    self.assertEqual(found.pruned().nnz, op(x, y).nnz)

    def test_matrices_on_one_pattern_do_not_grow(self):
        entries = scattered(self.rng, CSC, (7, 5), 20, np.float64, padding=3)
        a, x = entries.matrix(), entries.scipy.toarray()
        for op in ELEMENTWISE:
            self.assertEqual(op(a, a * 3).nnz, a.nnz)
            self.assert_close(op(a, a * 3).todense(), op(x, x * 3), atol=1e-13)
        self.assert_close(sum([a, a, a]).todense(), 3 * x, atol=1e-13)

    def test_a_row_or_a_column_broadcasts_in_a_product(self):
        (a, x), (row, y), (column, z) = map(self.draw, [(7, 5), (1, 5), (7, 1)])
        self.assert_matches(a * row, x * y)
        self.assert_matches(column * a, z * x)

    def test_products(self):
        for n in range(cases(60)):
            shape, width = self.pick(SHAPES), self.pick([6, 6, 1, 0])
            (a, x), (b, y) = self.draw(shape, [np.nan] * (n % 2)), self.draw((shape[1], width))
            with self.subTest(n=n), small_blocks():
                found = a @ b
                self.assertIs(type(found), CSC if type(a) is CSC else CSR)
                self.assert_matches(found, x @ y)
                x.data[:], y.data[:] = 1, 1
                self.assertEqual(found.nnz, (x @ y).nnz)
                self.assert_matches(vj.sparse.matmul(a, b, nnz=found.nnz + n % 3), found.to_scipy())

    def test_the_terms_of_a_product_are_not_all_held(self):
        height, inner = 40, 4000
        ones = np.ones((height, inner))
        a, b = (vj.sparse.from_scipy(scipy.sparse.csr_array(x)) for x in (ones, ones.T))
        vj.reset_peak_bytes()
        before = vj.stats()["peak_bytes"]
        product = a @ b
        gradient = vj.grad(product.sum(), b.data)
        vj.eval(product, gradient)
        self.assertLess(vj.stats()["peak_bytes"] - before, 12 * height * height * inner)
        self.assert_equal(product.data, np.full(height * height, float(inner)))
        self.assert_equal(gradient, np.full(b.nnz, float(height)))

    def test_wide_matrices_cost_only_their_entries(self):
        width = 2**40
        a = COO((np.array([2.0, 3]), np.array([0, 1]), np.array([5, width - 1])), (2, width))
        b = COO((np.array([1.0, 4]), np.array([1, 1]), np.array([0, 1])), (2, 2))
        found = (b @ a + a)[::-1].to_scipy()
        self.assertEqual(found.indices.tolist(), [5, width - 1, 5])
        self.assertEqual(found.data.tolist(), [2, 15, 2])
        self.assert_equal(a.argmax(), 2 * width - 1)

    def test_the_manual(self):
        page = run("sparse.md", self.device)
        x = page.a.to_scipy().astype(np.float64)
        self.assert_close(page.batch.todense(), (x @ x + x)[[3, 14, 15]].toarray(), 1e-6)

    def test_dtypes(self):
        """Sums of 16-bit floats are rounded once, and those of bools are a logical or."""
        ones = np.ones((1, 300))
        for dtype, total in ((bfloat16, 300), (np.bool_, True)):
            a = CSR.fromdense(ones.astype(dtype))
            self.assert_equal((a @ a.T).data, np.array([total], dtype))
        self.assertEqual((a.astype("int32") + a.astype("float64")).dtype, vj.float64)


class Parts(AlgebraTest):
    def index(self, size):
        bounds = [None, *range(-size - 1, size + 2)]
        return self.pick(
            [
                slice(self.pick(bounds), self.pick(bounds), self.pick([None, 2, -1])),
                self.rng.integers(-size, max(size, 1), 8 * (size > 0)),
                self.rng.random(size) < 0.5,
            ]
        )

    def test_rows_and_columns(self):
        for n in range(cases(60)):
            a, x = self.draw(self.pick(SHAPES), [np.nan])
            rows, columns = map(self.index, a.shape)
            for key in (rows, (slice(None), columns), (rows, slice(1, None))):
                with self.subTest(n=n, key=key):
                    self.assertIs(type(a[key]), type(a))
                    self.assert_matches(a[key], x[key])

    def test_a_selection_holds_only_its_entries(self):
        x = scipy.sparse.csr_array(np.tri(7, 5))
        a = vj.sparse.from_scipy(x)
        self.assertEqual([a[1:3].nnz, a[[0, 6, 0]].nnz, a[-1].nnz], [5, 7, 5])
        self.assert_matches(a[vj.asarray([2, 2]), ...], x[[2, 2]])
        self.assert_matches(a[2], x[[2]])
        self.assert_matches(a[[]], x[:0])

    def test_elements_and_diagonals(self):
        for n in range(cases(24)):
            a, x = self.draw(self.pick(SHAPES), [np.nan])
            k = int(self.rng.integers(-8, 9)) if n % 2 else 0
            self.assert_equal(a.diagonal(k), x.diagonal(k))
            if all(a.shape):
                key = tuple(self.rng.integers(-size, size, 9) for size in a.shape)
                self.assert_equal(a[key], x[key])
                self.assert_equal(a[0, -1], x[0, -1])

    def test_extremes(self):
        """At a NaN, argmax follows NumPy. SciPy's would point at a zero that max does not give."""
        for n in range(cases(40)):
            a, x = self.draw(self.pick(SHAPES[:4]), (-np.inf, np.nan)[: n % 3])
            for op, axis in itertools.product(("max", "min"), (None, 0, -1)):
                with self.subTest(n=n, op=op, axis=axis):
                    best = getattr(x, op)(axis)
                    self.assert_equal(
                        getattr(a, op)(axis), best if axis is None else best.toarray()
                    )
                    peer = x.toarray() if np.isnan(x.data).any() else x
                    places = getattr(peer, "arg" + op)(axis)
                    self.assert_equal(getattr(a, "arg" + op)(axis), places, np.int64)
        self.assertEqual(a.max(0, keepdims=True).shape, (1, a.shape[1]))
        self.assertEqual(a.argmax(keepdims=True).shape, (1, 1))


OF_TWO = {
    "sum": lambda a, b: (a + b - b * 3).todense(),
    "elementwise product": lambda a, b: (a * b).todense(),
    "product": lambda a, b: (a @ b.T).todense(),
    "selection": lambda a, b: a[[3, 0, 3]].todense() * b[1:].todense(),
    "diagonal": lambda a, b: a.diagonal(1) * b[[0, 1, 2, 3], [4, 0, 2, 2]],
    "max": lambda a, b: a.max(1) * b.min(),
}


class Transforms(AlgebraTest):
    def operands(self, dtype=np.float64):
        """The values of two matrices, and a function that makes the matrices from such."""
        both = [scattered(self.rng, kind, (4, 5), 12, dtype, padding=2) for kind in (CSR, COO)]
        values = [self.normal(14, dtype=dtype) * (1 + 2j if dtype is complex else 1) for _ in both]
        return values, lambda *data: [x.matrix(own) for x, own in zip(both, data, strict=True)]

    def test_gradients_to_second_order(self):
        values, make = self.operands()
        for name, f in OF_TWO.items():
            with self.subTest(name), small_blocks():
                self.assertTrue(vj.gradcheck(lambda *data, f=f: f(*make(*data)) ** 2, values, 2))

    def test_complex_gradients_of_a_product(self):
        values, make = self.operands(complex)
        self.assertTrue(vj.gradcheck(lambda *data: OF_TWO["product"](*make(*data)), values))

    def test_counting_entries_keeps_the_history_of_values(self):
        values, make = self.operands()
        a, b = make(*values)
        loss = ((a * b)[1:] @ b.T).sum()
        dense = ((a.todense() * b.todense())[1:] @ b.todense().T).sum()
        expected = vj.grad(dense, a.data)
        self.assert_close(vj.grad(loss, a.data), expected.numpy(), atol=1e-12)

    def test_jit_replays_on_other_patterns(self):
        step = self.counted(lambda a, b: [f(a, b) for f in OF_TWO.values()])
        for _ in range(3):
            values, make = self.operands()
            a, b = make(*values)
            for found, f in zip(step(a, b), OF_TWO.values(), strict=True):
                self.assert_close(found, f(a, b).numpy(), atol=1e-12)
        self.assertEqual(self.runs, 1)

    def test_vmap_over_values(self):
        (first, second), make = self.operands()
        batch = np.stack([first, first[::-1]])
        for name, f in OF_TWO.items():
            with self.subTest(name):
                expected = [wide(f(*make(data, second)).numpy()) for data in batch]
                found = vj.vmap(lambda data, f=f: f(*make(data, vj.asarray(second))))(batch)
                self.assert_close(found, np.stack(expected), atol=1e-12)


class Mistakes(DeviceTest):
    def test_messages(self):
        a = CSR.fromdense(np.ones((2, 3)))
        bad = CSR((np.ones(1), [9], [0, 1, 1]), (2, 3))
        for code, error, message in (
            (
                "a + a.T",
                ValueError,
                "add: two sparse matrices need one shape, got (2, 3) and (3, 2)",
            ),
            ("a * a.T", ValueError, "multiply: two sparse matrices need one shape"),
            ("a @ a", ValueError, "matmul: two sparse matrices need (n, k) and (k, m)"),
            ("a / a", TypeError, "divide: one operand must be dense"),
            ("a - 1", TypeError, "a sparse matrix cannot be added to"),
            ("a[2]", IndexError, "index 2 is out of range for axis 0 of (2, 3)"),
            ("a[[0, 2]]", IndexError, "out of range"),
            ("a[0, 0, 0]", IndexError, "takes an index for each of 2 axes"),
            ("a[[[0]]]", IndexError, "picked by a vector"),
            ("a[:0].max(0)", ValueError, "max: a sparse matrix has no element"),
            ("a.argmax(2)", ValueError, "argmax: axis must be 0 or 1"),
            ("(a * 1j).max()", TypeError, "max: needs real values"),
            ("matmul(a, a.data)", TypeError, "needs two sparse matrices, got Var"),
            ("matmul(a, a.T, nnz=3).to_scipy()", ValueError, "has more than 3 entries"),
            ("a.take([0, 0], nnz=5).to_scipy()", ValueError, "Give take a larger nnz"),
            ("(a + bad).to_scipy()", ValueError, "indices[0] is out of range"),
            ("(bad @ a.T).to_scipy()", ValueError, "indices[0] is out of range"),
            ("bad[:1].to_scipy()", ValueError, "indices[0] is out of range"),
        ):
            with self.subTest(code), self.assertRaisesRegex(error, re.escape(message)):
                exec(code, {"a": a, "bad": bad, "matmul": vj.sparse.matmul})
