"""The sparse classes, and conversions among them, dense arrays and SciPy."""

import copy
import pickle

import numpy as np
import scipy.sparse
from hypothesis import given

import varjit as vj
from tests.support import FLOATS, DeviceTest, bfloat16, seeded, wide
from tests.support.matrices import (
    COO,
    CSC,
    CSR,
    FORMATS,
    SCIPY,
    any_entries,
    half_zeros,
    index_parts,
    scattered,
)

SHAPES = ((5, 8), (8, 5), (5, 5), (8, 8))
CONVERSIONS = {CSR: "tocsr", CSC: "tocsc", COO: "tocoo"}


class Dense(DeviceTest):
    def check_round_trip(self, kind, x, index=np.int32):
        m = SCIPY[kind](wide(x))
        a = kind.fromdense(x, index_dtype=index)
        self.assertEqual((a.shape, a.dtype, a.nnz), (x.shape, x.dtype, m.nnz))
        self.assert_equal(a.data, m.data, x.dtype)
        for part, expected in zip(index_parts(a), index_parts(m), strict=True):
            self.assert_equal(part, expected, index)
        self.assert_equal(a.todense(), x)
        self.assert_equal(a.T.todense(), x.T)
        padded = kind.fromdense(x, m.nnz + 5, index)
        self.assertEqual(padded.nnz, m.nnz + 5)
        self.assert_equal(padded.todense(), x)

    def test_shapes(self):
        for kind in FORMATS:
            for shape in (*SHAPES, (1, 1), (0, 3), (3, 0), (1, 64), (130, 257)):
                with self.subTest(kind=kind, shape=shape):
                    self.check_round_trip(kind, half_zeros(self.rng, shape))

    def test_dtypes(self):
        for dtype in (*FLOATS, np.complex64, np.complex128):
            for kind in FORMATS:
                for shape in SHAPES:
                    with self.subTest(dtype=dtype, kind=kind, shape=shape):
                        self.check_round_trip(kind, half_zeros(self.rng, shape, dtype))

    def test_wide_indices_and_whole_numbers(self):
        for kind, dtype in zip(FORMATS, (np.bool_, np.int8, np.int64), strict=True):
            self.check_round_trip(kind, (half_zeros(self.rng, (5, 8)) * 9).astype(dtype), np.int64)

    def test_all_zeros_and_none(self):
        for kind in FORMATS:
            self.check_round_trip(kind, np.zeros((5, 8), np.float32))
            self.check_round_trip(kind, np.ones((8, 8), np.float32))

    def test_special_values_are_entries(self):
        x = np.array([[np.nan, -0.0, 1e-45], [0, -np.inf, 0]], np.float32)
        self.assert_equal(CSR.fromdense(x).data, [np.nan, np.float32(1e-45), -np.inf])
        self.assert_equal(COO.fromdense(x, nnz=9).todense(), x)

    def test_what_padding_is(self):
        x = [[0.0, 3], [4, 0]]
        for parts, expected in (
            (vj.sparse.csr_fromdense(x, nnz=3), ([3, 4, 0], [1, 0, 0], [0, 1, 2])),
            (vj.sparse.coo_fromdense(x, nnz=3), ([3, 4, 0], [0, 1, 2], [1, 0, 2])),
        ):
            for part, values in zip(parts, expected, strict=True):
                self.assert_equal(part, values)

    def test_too_small_an_nnz(self):
        for kind in FORMATS:
            a = kind.fromdense(vj.ones((2, 3)), nnz=4)
            for result in (a.data, *index_parts(a), a.todense(), a @ vj.ones(3)):
                with self.assertRaisesRegex(ValueError, "x has 6 nonzero elements, but nnz is 4"):
                    result.numpy()
            self.assertRaisesRegex(ValueError, "but nnz is 0", kind.fromdense, vj.ones((2, 3)), 0)

    def test_with_an_nnz_nothing_is_evaluated(self):
        launches = vj.stats()["launches"]
        CSR.fromdense(vj.eye(9) * 2, nnz=9)
        self.assertEqual(vj.stats()["launches"], launches)

    def test_entries_in_one_cell_add_up(self):
        coo = vj.sparse.coo_todense([2.0, 3], [1, 1], [0, 0], shape=(2, 2))
        self.assert_equal(coo, [[0, 0], [5, 0]])
        csr = vj.sparse.csr_todense([2.0, 1, 3], [2, 0, 2], [0, 3], shape=(1, 3))
        self.assert_equal(csr, [[1, 0, 5]])


class Conversions(DeviceTest):
    def test_any_matrix(self):
        @seeded(60)
        @given(any_entries())
        def check(entries):
            a, dense = entries.matrix(), entries.scipy.toarray()
            for source, expected in ((a, dense), (a.T, dense.T)):
                for kind, method in CONVERSIONS.items():
                    b = getattr(source, method)()
                    self.assertEqual((type(b), b.nnz), (kind, a.nnz))
                    # From its parts too, so that their padding is marked as it should be.
                    again = kind((b.data, *index_parts(b)), b.shape)
                    self.assert_close(again.todense(), expected, atol=1e-12)
                    self.assertIs(type(b.to_scipy()), SCIPY[kind])
                    np.testing.assert_allclose(b.to_scipy().toarray(), expected, atol=1e-12)

        check()

    def test_the_order_is_scipys(self):
        for source in FORMATS:
            a = scattered(self.rng, source, (7, 5), 30, np.float64, padding=2).matrix()
            for method in CONVERSIONS.values():
                actual, expected = getattr(a, method)().to_scipy(), getattr(a.to_scipy(), method)()
                np.testing.assert_allclose(actual.data, expected.data, atol=1e-12)
                for part, wanted in zip(index_parts(actual), index_parts(expected), strict=True):
                    np.testing.assert_array_equal(part, wanted)

    def test_index_dtypes_are_kept(self):
        for index in (np.int32, np.int64):
            a = scattered(self.rng, CSR, (7, 5), 20, index=index).matrix()
            for b in (a.tocsc(), a.tocoo(), a.tocoo().tocsr(), a.tocoo().T):
                self.assertEqual([part.dtype for part in index_parts(b)], [index, index])

    def test_from_each_of_scipys_formats(self):
        m = scipy.sparse.random_array((6, 4), density=0.4, rng=0)
        for name in ("csr", "csc", "coo", "bsr", "dia", "dok", "lil"):
            for flavour in ("array", "matrix"):
                a = vj.sparse.from_scipy(getattr(scipy.sparse, f"{name}_{flavour}")(m))
                self.assertIs(type(a), {"csc": CSC, "coo": COO}.get(name, CSR))
                self.assert_equal(a.todense(), m.toarray())

    def test_scipys_memory_is_never_shared(self):
        m = scipy.sparse.csr_array(np.eye(2))
        a = vj.sparse.from_scipy(m)
        for other in (m, a.to_scipy()):
            other.data[:], other.indices[:] = 7, 0
        self.assert_equal(a.todense(), np.eye(2))

    def test_scipy_gets_16_bit_floats_as_float32(self):
        for dtype in (np.float16, bfloat16):
            m = CSR.fromdense(np.eye(2, dtype=dtype)).to_scipy()
            np.testing.assert_array_equal(m.toarray(), np.eye(2, dtype=np.float32), strict=True)


class Objects(DeviceTest):
    def test_a_transpose_copies_nothing(self):
        for kind, other in ((CSR, CSC), (CSC, CSR), (COO, COO)):
            a = scattered(self.rng, kind, (70, 50), 2000).matrix()
            vj.eval(a)
            before = vj.stats()
            vj.eval(t := a.T, t.data)
            self.assertEqual((type(t), t.shape, type(t.T)), (other, (50, 70), kind))
            for counter in ("launches", "live_bytes"):
                self.assertEqual(vj.stats()[counter], before[counter])
            del t

    def test_a_matrix_is_a_value(self):
        data, indices = vj.asarray([2.0, 5.0]), vj.asarray([1, 0])
        a = CSR((data, indices, [0, 1, 2]), (2, 2))
        t = a.T
        own = a.indices
        data[0], indices[0], own[1] = 9, 0, 1
        a.data *= 2
        self.assert_equal(a.todense(), [[0, 4], [10, 0]])
        self.assert_equal(t.todense(), [[0, 5], [2, 0]])

    def test_no_two_matrices_hold_one_var(self):
        a, data = CSR(([2.0, 5.0], [1, 0], [0, 1, 2]), (2, 2)), vj.ones(2)
        assigned = a.tocsr()
        assigned.data = data
        for other in (
            a.with_data(a.data),
            copy.copy(a),
            a.to_device(a.device),
            a.tocoo(),
            a.tocsr(),
            assigned,
        ):
            other.data *= 3
        self.assert_equal(a.data, [2, 5])
        self.assert_equal(data, [1, 1])

    def test_scipys_matrices_are_not_dense(self):
        m = scipy.sparse.eye_array(2)
        for use in (CSR.fromdense, vj.sparse.from_scipy(m).__matmul__):
            self.assertRaisesRegex(TypeError, "needs a dense array, got SciPy's dia_array", use, m)

    def test_pickling_and_copying(self):
        for kind in FORMATS:
            entries = scattered(self.rng, kind, (7, 5), 20, np.float64, padding=3)
            for b in (
                pickle.loads(pickle.dumps(entries.matrix().T)),
                copy.deepcopy(entries.matrix().T),
            ):
                self.assert_close(b.todense(), entries.scipy.T.toarray(), atol=1e-12)

    def test_other_values(self):
        a = COO(([1 + 2j, 3j], [0, 1], [1, 1]), (2, 2))
        self.assert_equal(a.conj().todense(), [[0, 1 - 2j], [0, -3j]])
        self.assert_equal((-a).astype("complex128").data, np.array([-1 - 2j, -3j]))
        self.assert_equal(a.with_data([7, 8]).todense(), [[0, 7], [0, 8]])

    def test_devices(self):
        a = CSC(([2.0], [1], [0, 0, 1]), (2, 2), device="cpu").to_device(self.device)
        self.assertEqual(a.device, vj.ones(1).device)
        self.assertEqual(repr(a), f"CSC(shape=(2, 2), nnz=1, dtype=float32, device='{a.device}')")
        with vj.flag_scope(device="cpu"):
            self.assert_equal(a @ [1.0, 10], [0, 20])
            v = vj.ones(2, device=self.device)
            self.assert_equal(vj.sparse.coo_matvec([2.0], [1], [0], v, shape=(2, 2)), [0, 2])
