"""Data from Python and NumPy is read as it was meant, or refused."""

import inspect
import itertools
import operator
import re
from collections import deque

import numpy as np
import scipy.sparse

import varjit as vj
import varjit.jittor as jt
from tests.support import DeviceTest
from tests.support.matrices import COO, CSC, CSR
from tests.support.namespace import functions

# Each gives what NumPy does, to the last bit. `x` is [1.0, 2.0] in float64, as a Var or an array.
DOUBLE = """
xp.append(x, 0.1); xp.append([0.1], x); xp.concat([i, x, [0.1]]); xp.stack([i, [0.1, 0.2], x])
xp.hstack([0.1, i, x]); xp.vstack([[0.1, 0.2], x]); xp.column_stack([i, x, [0.1, 0.2]])
xp.pad(x, 1, constant_values=0.1); xp.full_like(x, 0.1); xp.full_like(x, [0.1, 0.2])
xp.select([i > 5, i > 0], [x, 0.1], 0.2); xp.select([i > 5, i > 0], [x, [0.1, 0.2]], [0.3, 0.4])
xp.where(i > 0, x, [0.1, 0.2]); xp.where(i > 0, [0.1, 0.2], x); xp.clip([0.1, 3.1], None, x)
xp.clip(0.1, None, x); xp.clip(i, -x, [0.1, 0.2]); xp.add(x, [0.1, 0.2]); xp.outer([0.1], x)
xp.array([[x[0], 0.1], [0.2, 0.3]]); xp.array([[0.1, 0.2], x]); xp.array([i[0], 0.1], "float64")
xp.array([0.1, np.float64(0.2)]); xp.stack([np.float64(0.1), 0.2]); xp.linspace(x, [0.1, 0.2], 2)
xp.diff(x, prepend=0.1); xp.diff(x, append=[0.1]); xp.sum([0.1], dtype="float64")
xp.isin(x / 10, [0.1]); xp.isin([0.1], x / 10); xp.searchsorted(x / 10, [0.1, 0.2])
xp.isin(i + 2**24, [2.0**24 + 1]); xp.searchsorted(i + 2**30, [2.0**30 + 0.5])
"""


def array_parameters(f):
    """How many of the first parameters take an array, as far as the signature says."""
    if not inspect.isfunction(f):
        names = inspect.signature(f).parameters
        arrays = "x y condition min max values weight bias logits data".split()
        return len(list(itertools.takewhile(arrays.__contains__, names)))
    kinds = [
        str(p.annotation)
        for p in inspect.signature(f).parameters.values()
        for _ in range(3 if p.kind == p.VAR_POSITIONAL else 1)
    ]
    return len(list(itertools.takewhile(lambda kind: "ndarray" in kind, kinds)))


def vars_of(result):
    parts = result if isinstance(result, tuple | list) else [result]
    return [x for x in parts if isinstance(x, vj.Var)]


class Precision(DeviceTest):
    def test_python_numbers_beside_float64(self):
        host = {"np": np, "xp": np, "x": np.array([1.0, 2]), "i": np.arange(2)}
        lines = re.split("; |\n", DOUBLE.strip())
        for x_kind in (np.asarray, vj.asarray):
            names = host | {"xp": vj, "x": x_kind(host["x"]), "i": vj.asarray(host["i"])}
            results = [eval(line, names) for line in lines]
            vj.eval(results)
            for line, result in zip(lines, results, strict=True):
                with self.subTest(line, x=x_kind.__module__):
                    self.assert_equal(result, eval(line, host))

    def test_no_function_rounds_a_list_beside_float64(self):
        """A list that was rounded is a float32 input of the graph, so nothing needs to run."""
        values, tried = [0.1, 0.2, 0.3], set()
        doubles = np.array(values), vj.asarray(np.array(values))
        for (name, f), double in itertools.product(functions().items(), doubles):
            for count in range(2, array_parameters(f) + 1):
                for place in range(count):
                    arguments = [double if n == place else values for n in range(count)]
                    try:
                        results = vars_of(f(*arguments))
                    except (TypeError, ValueError):
                        continue
                    if not results or name == "full_like":  # which takes the list's dtype
                        continue
                    tried.add(name)
                    inputs = [op for op in vj.explain(results).ops if op.name == "input"]
                    with self.subTest(name, place=place, count=count):
                        self.assertNotIn(vj.float32, [op.dtype for op in inputs])
        self.assertGreater(len(tried), 45)

    def test_a_dtype_or_a_dense_operand_sets_the_precision(self):
        self.assert_equal(vj.astype([0.1], "float64"), np.array([0.1]))
        product = vj.sparse.coo_matvec([0.1], [0], [0], np.ones(1), shape=(1, 1))
        self.assert_equal(product, np.array([0.1]))

    def test_float32_stays(self):
        x = vj.asarray([0.1, 0.2])
        for y in (
            vj.append(x, np.float64(0.1)),
            vj.where(x > 0, x, np.float64(0.1)),
            vj.select([x > 0], [0.1], 0.2),
            vj.asarray([[x[0], 0.1], [0.2, 0.3]]),
            vj.asarray([np.float32(1), 0.1]),
            vj.linspace(np.float64(0), 1),
        ):
            self.assertEqual(y.dtype, vj.float32)
        self.assert_equal(vj.isin(x, [0.1]), [True, False])

    def test_large_ints_stay_whole(self):
        self.assert_equal(vj.asarray([2**63 + 1, 1]), np.array([2**63 + 1, 1], np.uint64))
        self.assert_equal(vj.asarray([np.uint64(2**62 + 1), -1]), np.array([2**62 + 1, -1]))
        self.assertRaisesRegex(ValueError, "no integer dtype", vj.asarray, [2**63, -1])

    def test_vars_in_a_deque_keep_their_gradients(self):
        x = vj.asarray(2.0)
        self.assertEqual(vj.grad(vj.asarray(deque([x, x])).sum(), x).item(), 2)


class Refusals(DeviceTest):
    def test_masked_arrays_on_every_way_in(self):
        m, x = np.ma.array([1.0, 2], mask=[False, True]), vj.ones(2)
        index = np.ma.array([0, 1], mask=[False, True])

        class Lends:
            def __array__(self, dtype=None, copy=None):
                return m

        calls = """vj.asarray(m); vj.array(m, int); vj.asarray(m, copy=False); vj.from_dlpack(m)
            vj.asarray([m, m]); vj.asarray([[m], [x]]); vj.asarray([1.0, m[1]]); vj.asarray(m[1])
            vj.asarray(deque([m])); vj.asarray(Lends()); x + m; x * m; x @ m; x < m
            operator.iadd(x, m); x.assign(m); x[index]; x[m > 0]; operator.setitem(x, ..., m)
            operator.setitem(x, index, 0); vj.concat([x, m]); vj.where(m > 0, x, 0); vj.full(2, m)
            vj.pad(x, index); vj.split(x, index); vj.zeros(index); vj.arange(index[1:].reshape(()))
            vj.jit(lambda y: y)(m); vj.save(path, {"a": [m]}); jt.array(m); jt.ones(2) + m
            COO((m, [0, 1], [0, 1]), (2, 2)); COO((x, index, [0, 1]), (2, 2))
            CSR.fromdense(m[None])
            COO((x, [0, 1], [0, 1]), (2, 2)) @ m; vj.quantile(x, m / 2)"""
        names = globals() | locals() | {"jt": jt, "path": self.temporary_folder() / "file"}
        for call in re.split(r"; |\n +", calls):
            with self.subTest(call), self.assertRaisesRegex(TypeError, r"masked.*fill them"):
                eval(call, names)
        self.assertEqual((m + x).tolist(), [2, None])  # NumPy's operator, which keeps the mask
        self.assert_equal(vj.asarray(np.ma.array([1, 2], mask=False)), np.array([1, 2]))

    def test_no_function_takes_a_masked_array(self):
        plain, tried = np.array([1.0, 2, 3]), set()
        masked = np.ma.array(plain, mask=[False, True, False])
        for name, f in functions().items():
            count = array_parameters(f)
            for place in range(count):
                with self.subTest(name, place=place), self.assertRaises((TypeError, ValueError)):
                    tried.add(name)
                    f(*(masked if n == place else plain for n in range(count)))
        self.assertGreater(len(tried), 150)

    def test_what_is_no_array_of_numbers(self):
        endless = []
        endless += [endless, endless]
        for data, error, message in (
            ({1, 2}, TypeError, "got set"),
            ((n for n in range(2)), TypeError, "got generator"),
            ({0: 1}.values(), TypeError, "got dict_values"),
            ([1, None], TypeError, "got NoneType"),
            (["1.5"], TypeError, "got str"),
            (np.array([1, 2], object), TypeError, "got object"),
            (np.array(["2020-01-01"], "datetime64[D]"), TypeError, "got datetime64"),
            ([np.timedelta64(1, "s")], TypeError, "got timedelta64"),
            ([2**70], TypeError, "does not fit in 64 bits"),
            (scipy.sparse.eye_array(2), TypeError, "use vj.sparse.from_scipy"),
            (endless, ValueError, "hold themselves"),
        ):
            for dtype in (None, float):
                self.assertRaisesRegex(error, message, vj.asarray, data, dtype)

    def test_arrays_to_join_need_an_order(self):
        x = vj.ones(2)
        for join in (vj.concat, vj.stack, vj.hstack, vj.vstack, vj.column_stack):
            for arrays in ({x}, {0: x}, iter([x, x])):
                self.assertRaisesRegex(TypeError, "must be a list or tuple", join, arrays)

    def test_numpys_matrix_has_another_star(self):
        x, matrix = vj.ones((2, 2)), scipy.sparse.csr_matrix(np.eye(2)).todense()
        for pair in ((x, matrix), (matrix, x)):
            self.assertRaisesRegex(TypeError, "matrix product", operator.mul, *pair)
        self.assert_equal(vj.asarray(matrix), np.eye(2))

    def test_no_argument_is_truncated(self):
        names = {"vj": vj, "i": vj.ones(3, "int8"), "x": vj.ones((2, 2))}
        for call, error, message in (
            ("i.reindex((3,), ['i0 + 1'], 0.5)", TypeError, "overflow_value: cannot put float32"),
            ("i.reindex((3,), ['i0 + 1'], -vj.inf)", ValueError, "-inf does not fit in int8"),
            ("i.reindex((3,), ['i0 + 1'], 300)", ValueError, "300 does not fit in int8"),
            ("(i > 0).reindex((3,), ['i0 + 1'], -1)", TypeError, "overflow_value: cannot put"),
            ("vj.pad(i, 1, constant_values=0.5)", TypeError, "pad: 0.5 does not fit in int8"),
            ("vj.pad(i, 1, constant_values=(0, 300))", ValueError, "pad: 300 does not fit"),
            ("vj.pad(i > 0, 1, constant_values=-1)", TypeError, "pad: -1 does not fit in bool"),
            ("vj.full_like(i, vj.nan)", TypeError, "full_like: nan does not fit"),
            ("vj.full_like(i, [1, 2, 0.5])", TypeError, "full_like: .* does not fit"),
            ("vj.full_like(i, x.mean())", TypeError, r"Var of shape \(\) does not fit"),
            ("vj.arange(0, 2, 0.5, int)", TypeError, "needs a whole start and step"),
            ("vj.arange(300, dtype='int8')", ValueError, "0 to 299 do not fit in int8"),
            ("vj.arange(-1, 2, dtype='uint8')", ValueError, "-1 to 1 do not fit"),
            ("vj.index(300, 0, dtype='int8')", ValueError, "do not fit in int8"),
            ("vj.unravel_index([-1], (2, 2))[0].numpy()", IndexError, "-1 is out of range"),
            ("x.sum(0, -1)", TypeError, "keepdims must be True or False, got -1"),
        ):
            with self.subTest(call), self.assertRaisesRegex(error, message):
                eval(call, names)
        wholes = """vj.zeros(n); vj.eye(n); vj.eye(2, k=n); vj.roll(x, n); vj.repeat(x, n)
            vj.tile(x, n); vj.pad(x, n); vj.linspace(0, 1, n); vj.split(x, n); x.reshape(n, -1)
            vj.tril(x, n); vj.diag(x, n); vj.rot90(x, n); vj.topk(x, n); vj.diff(x, n); x.sum(n)"""
        for call, n in itertools.product(re.split(r"; |\n +", wholes), (1.5, 1.0, True)):
            with self.subTest(call, n=n), self.assertRaisesRegex(TypeError, "must be an int"):
                eval(call, names | {"n": n})

    def test_whole_values_still_fit(self):
        i = np.arange(6).reshape(2, 3)
        self.assert_equal(vj.full_like(i, 2.0), np.full_like(i, 2))
        self.assert_equal(vj.reindex(i[0], (3,), ["i0 + 1"], -1.0), np.array([1, 2, -1]))
        self.assert_equal(vj.arange(0.0, 127.5, dtype="int8"), np.arange(128).astype(np.int8))
        for values in ((7, 8), ((7, 8), (9, 10))):
            expected = np.pad(i, (1, 2), constant_values=values)
            self.assert_equal(vj.pad(i, (1, 2), constant_values=values), expected)


class SparsePadding(DeviceTest):
    def test_from_the_host_it_must_hold_zeros(self):
        for kind, first, second, cause in (
            (COO, [1, 2], [0, 1], "rows count from 0"),
            (CSR, [0, 1], [0, 1, 1], "past indptr"),
            (CSC, [0, 1], [0, 1, 1], "past indptr"),
        ):
            message = rf"sparse: data\[1\].*{cause}.*must hold zeros"
            for last in (2, np.nan):
                self.assertRaisesRegex(
                    ValueError, message, kind, ([1, last], first, second), (2, 2)
                )
            for data in ([1.0, 0], vj.asarray([1.0, 0])):
                self.assertEqual(kind((data, first, second), (2, 2)).todense().numpy().sum(), 1)

    def test_rows_from_1_are_noticed_beside_a_var(self):
        a = COO((vj.asarray([1.0, 2]), [1, 2], [0, 1]), (2, 2))
        self.assertRaisesRegex(ValueError, r"data\[1\].*count from 0", a.todense().numpy)

    def test_a_vars_padding_keeps_its_zero_gradient(self):
        data = vj.asarray([1.0, 0], requires_grad=True)
        a = COO((data, [0, 2], [0, 0]), (2, 2))
        for gradient in vj.grad(a.todense().sum(), [data, a.data]):
            self.assert_equal(gradient, [1, 0])

    def test_scipys_stale_entries_are_left_behind(self):
        m = scipy.sparse.csr_array(np.eye(2, dtype=np.float32))
        m.indptr[-1] = 1
        self.assertEqual(vj.sparse.from_scipy(m).nnz, 1)
