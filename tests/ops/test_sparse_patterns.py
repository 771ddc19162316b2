"""What is derived from a sparse matrix's pattern: checked, made once, and right under jit."""

import gc
import re
from functools import partial

import numpy as np

import varjit as vj
from tests.support import DeviceTest
from tests.support.matrices import COO, CSC, CSR, FORMATS, scattered


def uses(a):
    """A result of each kind."""
    rows, columns = a.shape
    yield a @ vj.ones(columns)
    yield a @ vj.ones((columns, 32))
    yield vj.ones(rows) @ a
    yield a.todense()
    yield a.sum(0)
    yield a.sum()
    if a.nnz > 0:
        yield a.softmax().data
        yield vj.grad((a @ vj.ones(columns)).sum(), a.data)
        yield vj.sparse.sddmm(a, vj.ones((rows, 2)), vj.ones((2, columns))).data
        yield a.tocoo() @ vj.ones(columns)
    for b in (a.tocsr(), a.tocsc()):
        yield b @ vj.ones(columns)


class BadPatterns(DeviceTest):
    def check(self, a, message):
        for _ in range(2):
            for number, result in enumerate(uses(a)):
                with self.subTest(message, use=number):
                    self.assertRaisesRegex(ValueError, re.escape(message), result.numpy)
        self.assertRaisesRegex(ValueError, re.escape(message), a.to_scipy)

    def test_compressed(self):
        for indices, indptr, message in (
            ([0, 3, 1], [0, 1, 2, 3], "indices[1] is out of range for an axis of size 3"),
            ([0, 1, -1], [0, 1, 2, 3], "indices[2] is out of range"),
            ([2**32, 1, 1], [0, 1, 2, 3], "indices[0] is out of range"),
            ([0, 1, 2], [0, 2, 1, 3], "indptr[2] is less than the element before it"),
            ([0, 1, 2], [0, 1, 2, 4], "indptr[3] is out of range for data of length 3"),
            ([0, 1, 2], [0, 1, 2, 2**32 + 3], "indptr[3] is out of range"),
            ([0, 1, 2], [1, 1, 2, 3], "indptr[0] must be 0"),
        ):
            for kind in (CSR, CSC):
                self.check(kind(([1.0, 2, 3], indices, indptr), (3, 3)), message)

    def test_coordinates(self):
        for row, col, message in (
            ([0, 3], [0, 0], "row[1] is out of range for an axis of size 2"),
            ([-1, 0], [0, 0], "row[0] is out of range"),
            ([0, 1], [0, 3], "col[1] is out of range for an axis of size 3"),
            ([0, 1], [-(2**40), 0], "col[0] is out of range"),
        ):
            a = COO(([1.0, 2], row, col), (2, 3))
            self.check(a, message)
            self.check(a.T, message)

    def test_with_no_entries(self):
        self.check(CSR(([], [], [0, 5, 5]), (2, 2)), "is out of range for data of length 0")

    def test_noise(self):
        for kind in FORMATS:
            for bound in (3000, 2**31):
                first = self.rng.integers(-bound, bound, 9000, np.int32)
                second = self.rng.integers(-bound, bound, 9000 if kind is COO else 2001, np.int32)
                self.check(kind((vj.ones(9000), first, second), (2000, 2000)), "sparse: ")


class Sharing(DeviceTest):
    def products(self, a):
        x, y = vj.ones(a.shape[1]).copy(), vj.ones(a.shape[0]).copy()
        vj.eval(x, y)
        return a @ x, a.T @ y

    def test_a_pattern_is_analysed_once(self):
        for kind in FORMATS:
            entries = scattered(self.rng, kind, (9, 7), 20)
            index = [vj.asarray(part) for part in entries.index]
            a = kind((entries.data, *index), (9, 7))
            vj.eval(self.products(a))
            for b in (a, a.T, 2 * a, a.with_data(a.data + 1), kind((a.data * 3, *index), (9, 7))):
                self.assert_kernels(2, self.products(b))

    def test_the_parts_of_a_matrix_stand_for_its_pattern(self):
        a = scattered(self.rng, CSR, (9, 7), 20).matrix()
        vj.eval(self.products(a))
        self.assert_kernels(2, self.products(CSR((-a.data, a.indices, a.indptr), a.shape)))

    def test_the_same_parts_as_other_matrices(self):
        data, first, second = vj.asarray([2.0, 3, 4]), vj.asarray([1, 1, 0]), vj.asarray([0, 1, 2])
        for kind, shape, expected in (
            (CSR, (2, 2), [20, 30]),
            (CSC, (2, 2), [0, 32]),
            (CSR, (2, 3), [20, 30]),
            (COO, (2, 3), [400, 32]),
            (COO, (1, 3), [400]),
        ):
            self.assert_equal(
                kind((data, first, second), shape) @ [1.0, 10, 100][: shape[1]], expected
            )

    def test_an_index_that_is_updated_is_another_pattern(self):
        indices, indptr = vj.asarray([1, 0]), vj.asarray([0, 1, 2])
        for expected in ([50, 2], [52, 0]):
            y = vj.sparse.csr_matvec(
                [2.0, 5], indices, indptr, [1.0, 10], shape=(2, 2), transpose=True
            )
            self.assert_equal(y, expected)
            indices[0] = 0

    def test_transposed_values_are_kept_until_they_change(self):
        entries = scattered(self.rng, CSR, (9, 7), 20)
        a, v = entries.matrix(), vj.asarray(host := self.normal(9))
        replayed = vj.jit(lambda v: v @ a)
        for scale in (1, 2, 4):
            for product in (v @ a, replayed(v), replayed(v)):
                self.assert_close(product, host @ entries.scipy * scale, atol=1e-5)
            (kernel,) = vj.explain(a.T @ v).kernels
            self.assertNotIn("gather", kernel.ops)
            a.data *= 2
            vj.eval(a.data)

    def test_values_follow_writes_through_dlpack(self):
        a = CSR(([2.0, 5.0], [1, 0], [0, 1, 2]), shape=(2, 2), device="cpu")
        self.assert_equal([1.0, 10.0] @ a, [50, 2])
        exported = np.from_dlpack(a.data)
        for value in (3, 4):
            exported[0] = value
            self.assert_equal([1.0, 10.0] @ a, [50, value])

    def test_a_matrix_keeps_its_pattern_from_such_writes(self):
        host = np.array([1, 0])
        indices = vj.from_dlpack(host)
        a = CSR(([2.0, 5.0], indices, [0, 1, 2]), (2, 2))
        self.assert_equal(a @ [1.0, 10], [20, 5])
        host[0] = 0
        self.assert_equal(a @ [1.0, 10], [20, 5])
        self.assert_equal(CSR(([2.0, 5.0], indices, [0, 1, 2]), (2, 2)) @ [1.0, 10], [2, 5])

    def test_other_libraries_get_copies_of_its_parts(self):
        a = CSR(([2.0, 5.0], [1, 0], [0, 1, 2]), (2, 2), device="cpu")
        vj.eval(a.T @ [1.0, 10])
        np.from_dlpack(a.indices)[:] = 0
        self.assert_kernels(1, y := a.T @ [1.0, 10])
        self.assert_equal(y, [50, 2])

    def test_a_write_between_two_checks_leads_nowhere_else(self):
        for before, after in ((2, 1), (1, 2)):
            host = np.array([0, before])
            a = COO(([1.0, 1.0], vj.from_dlpack(host).astype("int32"), [0, 1]), (2, 2))
            vj.eval(a.sum())
            host[1] = after
            vj.eval(v := vj.asarray([1.0, 1, 777], device="cpu"))
            for b in (a, a.T):
                self.assert_equal(b @ v[:2], [1, before == 1])

    def test_an_index_that_is_exported_is_read_again(self):
        indices, indptr = vj.asarray([1, 0], device="cpu"), vj.asarray([0, 1, 2], device="cpu")
        a = CSR(([2.0, 5.0], indices, indptr), (2, 2))
        self.assert_equal(a @ [1.0, 10], [20, 5])
        np.from_dlpack(indices)[0] = 9
        y = vj.sparse.csr_matvec([2.0, 5.0], indices, indptr, [1.0, 10], shape=(2, 2))
        self.assertRaisesRegex(ValueError, "out of range", y.numpy)

    def test_what_was_derived_goes_with_the_pattern(self):
        def live():
            gc.collect()
            return vj.stats()["live_bytes"], vj.stats()["live_nodes"]

        for evaluated in (True, False):
            before = live()
            for kind in FORMATS:
                results = list(uses(scattered(self.rng, kind, (9, 7), 20).matrix()))
                vj.eval(results if evaluated else [])
            del results
            self.assertEqual(live(), before)

    def test_training_the_values_takes_flat_memory(self):
        a, seen = scattered(self.rng, COO, (9, 7), 20).matrix(), set()
        for step in range(8):
            vj.eval(self.products(a))
            a.data *= 0.5
            vj.eval(a)
            if step > 1:
                seen.add((vj.stats()["live_bytes"], vj.stats()["live_nodes"]))
        self.assertEqual(len(seen), 1)


class Jit(DeviceTest):
    def others(self, kind):
        """Patterns of the same sizes."""
        for count in (20, 17, 20, 0):
            yield scattered(self.rng, kind, (5, 8), count, np.float64, padding=20 - count)

    def test_products_with_another_pattern(self):
        for kind, name in ((CSR, "csr"), (COO, "coo")):
            for suffix, width in (("matvec", ()), ("matmat", (3,))):
                for transpose in (False, True):
                    f = self.counted(getattr(vj.sparse, f"{name}_{suffix}"))
                    for entries in self.others(kind):
                        m = entries.scipy.T if transpose else entries.scipy
                        b = self.normal(m.shape[1], *width, dtype=np.float64)
                        y = f(entries.data, *entries.index, b, shape=(5, 8), transpose=transpose)
                        self.assert_close(y, m @ b, atol=1e-12)
                    entries.index[kind is CSR][0] = 9
                    y = f(entries.data, *entries.index, b, shape=(5, 8), transpose=transpose)
                    self.assertRaisesRegex(ValueError, r"sparse: \w+\[\d\]", y.numpy)
                    self.assertEqual(self.runs, 1)

    def test_conversions_with_another_pattern(self):
        for kind, name in ((CSR, "csr"), (COO, "coo")):
            todense = self.counted(getattr(vj.sparse, f"{name}_todense"))
            fromdense = self.counted(getattr(vj.sparse, f"{name}_fromdense"))
            for entries in self.others(kind):
                dense = entries.scipy.toarray()
                self.assert_close(
                    todense(entries.data, *entries.index, shape=(5, 8)), dense, atol=1e-12
                )
                parts = fromdense(dense, nnz=20, index_dtype=np.int32)
                self.assert_equal(todense(*parts, shape=(5, 8)), dense)
            self.assertRaisesRegex(
                ValueError,
                "40 nonzero",
                fromdense(np.ones((5, 8)), nnz=20, index_dtype=np.int32)[0].numpy,
            )
            self.assertEqual((todense.info().recordings, fromdense.info().recordings), (2, 1))

    def test_fromdense_needs_its_nnz(self):
        self.assertRaisesRegex(vj.JitError, "Give an nnz", vj.jit(CSR.fromdense), vj.eye(2))
        self.assertRaisesRegex(vj.JitError, "at least 1", vj.jit(COO.fromdense), vj.eye(2), 0)

    def test_matrices_as_arguments_and_results(self):
        for kind in FORMATS:
            f = self.counted(lambda a, v: ((a * 2).T, vj.grad((v @ a).sum(), a.data)))
            for entries in self.others(kind):
                v = self.normal(5, dtype=np.float64)
                doubled, gradient = f(entries.matrix(), v)
                self.assert_close(doubled.todense(), 2 * entries.scipy.T.toarray(), atol=1e-12)
                self.assert_equal(gradient, entries.padded(v[entries.row]))
            self.assertEqual(self.runs, 1)

    def test_a_replay_analyses_no_pattern_again(self):
        a = scattered(self.rng, COO, (5, 8), 20).matrix()
        vj.eval(v := vj.ones(8).copy())
        for function, arguments in (
            (lambda v: a @ v, lambda: [v]),
            (lambda a, v: a @ v, lambda: [a, v]),
            (partial(vj.sparse.coo_matvec, shape=(5, 8)), lambda: [a.data, a.row, a.col, v]),
        ):
            f = vj.jit(function)
            for _ in range(3):
                before = vj.stats()["launches"]
                vj.eval(f(*arguments()))
            self.assertEqual(vj.stats()["launches"] - before, 1)

    def test_a_matrix_closed_over(self):
        a = CSR(([2.0, 5.0], [1, 0], [0, 1, 2]), shape=(2, 2))
        f = self.counted(lambda v: v @ a)
        self.assert_equal(f(vj.asarray([1.0, 10])), [50, 2])
        a.data *= 2
        self.assert_equal(f(vj.asarray([1.0, 10])), [100, 4])

    def test_a_matrix_that_is_replaced_by_one_of_the_same_values(self):
        data, v = vj.asarray([1.0, 2]), vj.asarray([10.0, 100])
        f = vj.jit(lambda v: a @ v)
        for indices, expected in (([0, 1], [10, 200]), ([1, 0], [100, 20])):
            a = CSR(([0.0, 0], indices, [0, 1, 2]), (2, 2)).with_data(data)
            self.assert_equal(f(v), expected)
        a = a.T
        self.assert_equal(f(v), [200, 10])
