"""The Jittor layer's Vars, flags and ops."""

import copy
import operator
import pickle
import re
import unittest

import numpy as np
from scipy.special import erf, expit

import varjit as vj
import varjit.jittor as jt
from tests.support import ROOT, python, wide
from tests.support.jittor import JittorTest
from varjit.jittor import compile_extern


class Vars(JittorTest):
    def test_host_data_narrows_unless_asked_not_to(self):
        third = np.array([1 / 3])
        self.assert_all(
            (jt.array(3), 3, "int32"),
            (jt.array(True), True, "bool"),
            (jt.array([[0.5, 2]]), [[0.5, 2]], "float32"),
            (jt.array(np.arange(3)), [0, 1, 2], "int32"),
            (jt.array(np.arange(3, dtype=np.uint8)), [0, 1, 2], "uint8"),
            (jt.array(third), np.float32(third), "float32"),
            (jt.array(third, dtype=jt.float64), third, "float64"),
            (jt.array64(third), third, "float64"),
            (jt.float64(third), third, "float64"),
            (jt.int64([2**40]), [2**40], "int64"),
            (jt.Var([1, 2], "float"), [1, 2], "float32"),
        )
        with self.assertRaisesRegex(ValueError, "array: integers are narrowed.*array64"):
            jt.array([2**31])

    def test_creation(self):
        like = jt.ones([2], "int8")
        self.assert_all(
            (jt.zeros(2), [0, 0], "float32"),
            (jt.ones(1, 2), [[1, 1]], "float32"),
            (jt.ones((2,), jt.int32), [1, 1], "int32"),
            (jt.zeros(like.shape, dtype=np.float64), [0, 0], "float64"),
            (jt.full([2], 1.5), [1.5, 1.5], "float32"),
            (jt.zeros_like(like), [0, 0], "int8"),
            (jt.full_like(like, 7), [7, 7], "int8"),
            (jt.arange(2), [0, 1], "int32"),
            (jt.arange(1, 2, 0.5), [1, 1.5], "float32"),
            (jt.linspace(0, 4, 2), [0, 4], "float32"),
        )

    def test_random_numbers_follow_the_seed(self):
        def draw():
            jt.set_seed(5)
            return jt.fetch_sync([jt.rand(4000), jt.randn([4000]), jt.randint(3, shape=[4000])])

        uniform, normal, integers = draw()
        np.testing.assert_array_equal(draw(), [uniform, normal, integers])
        np.testing.assert_allclose([uniform.mean(), normal.std()], [0.5, 1], atol=0.05)
        self.assertEqual((set(integers), integers.dtype), ({0, 1, 2}, np.int32))

    def test_shapes_and_dtypes_compare_as_in_jittor(self):
        x = jt.zeros([2, 3])
        for same in ([2, 3], (2, 3), x.size()):
            self.assertTrue(x.shape == same and same == x.shape and not x.shape != same)  # noqa: SIM202
        self.assertTrue(x.shape != [3, 2])
        self.assertEqual([1] + x.shape[1:] + [4], [1, 3, 4])  # noqa: RUF005
        self.assertEqual((str(x.shape), x.size(-1), x.numel(), len(x)), ("[2,3,]", 3, 6, 2))
        for same in ("float32", "float", jt.float32, np.float32, np.dtype("f4")):
            self.assertTrue(x.dtype == same)
        self.assertTrue(x.dtype != "int32" and x.dtype != "no such name" and x.dtype.is_float())
        self.assertEqual((str(x.dtype), np.zeros(x.shape, x.dtype).dtype), ("float32", np.float32))

    def test_reading(self):
        x = jt.array([1.5]).name("x")
        self.assertEqual((x.item(), float(x), int(x), bool(x), x.name()), (1.5, 1.5, 1, True, "x"))
        self.assertEqual((f"{x:.2f}", repr(x)), ("1.50", "jt.Var([1.5], dtype=float32)"))
        self.assertIs(type(x.data), np.ndarray)
        self.assertTrue(np.allclose(x, 1.5) and x not in (None, "x"))
        precise = jt.float64([1 / 3])
        for twin in (copy.deepcopy(precise), pickle.loads(pickle.dumps(precise))):
            self.assert_all((twin, 1 / 3, "float64"))

    def test_data_is_replaced_whole_or_not_at_all(self):
        x = jt.array([1.0, 2.0])
        with self.assertRaisesRegex(ValueError, "read-only"):
            x.data[0] = 5
        x.data = np.array([3, 4])
        self.assert_all((x, [3, 4], "float32"))
        with self.assertRaisesRegex(ValueError, "data: needs 2 elements, got 3"):
            x.data = np.zeros(3)

    def test_vars_follow_use_cuda(self):
        with jt.flag_scope(use_cuda=0):
            before = jt.array([1.0, 2.0])
        with jt.no_grad():
            self.assertEqual(before.to_varjit().device, self.device)
        inside = before * jt.array([3.0, 4.0])
        self.assertEqual(inside._value.device, self.device)
        with jt.flag_scope(use_cuda=0):
            after = inside * before
        self.assertEqual(after._value.device, "cpu")
        before -= jt.grad(after, before)
        self.assert_all((after, [3, 16]), (before, [-5, -14]))

    def test_sync_all_evaluates_results_but_not_what_they_used(self):
        outer = jt.array(self.normal(64, 1)) * jt.array(self.normal(1, 64))
        result = outer.sum(1)
        jt.sync_all(True)
        self.assert_kernels(0, result._value)
        self.assert_kernels(1, outer._value)


class Ops(JittorTest):
    def test_unary_ops(self):
        a = self.rng.uniform(0.1, 0.9, 5).astype(np.float32)
        names = "abs negative sqrt exp log log2 sin cos tan sinh cosh tanh arcsin arccos arctan"
        references = {name: getattr(np, name) for name in f"{names} arcsinh arctanh".split()}
        references |= {"erf": erf, "sigmoid": expit, "sqr": np.square, "rsqrt": lambda v: v**-0.5}
        x = jt.array(a)
        self.assert_all(
            *((getattr(x, name)(), f(wide(a)), "float32") for name, f in references.items()),
            (jt.arccosh(x + 2), np.arccosh(wide(a) + 2)),
            (jt.unary(a, "exp"), np.exp(wide(a))),
            rtol=1e-6,
        )

    def test_rounding_and_casts(self):
        a = np.float32([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2**23 + 1])
        x, nearest = jt.array(a), [-3, -1, 0, 1, 2, 3, 2**23 + 1]
        self.assert_all(
            (x.round(), nearest, "float32"),
            (x.round_int(), nearest, "int32"),
            (x.floor_int(), np.floor(a), "int32"),
            (x.ceil(), np.ceil(a), "float32"),
            (x.int(), np.trunc(a), "int32"),
            (x.unary("int64"), np.trunc(a), "int64"),
            (x.double(), a, "float64"),
            (x.cast(jt.bool).type_as(x), np.ones(7), "float32"),
            (~x.long(), ~a.astype(int), "int32"),
        )

    def test_operators_on_either_side_and_in_place(self):
        a, b = np.int32([7, -7, 5]), np.int32([2, 2, 3])
        left, right, pairs = jt.array(a), jt.array(b), []
        for name in "add sub mul truediv floordiv mod pow lshift rshift and xor or".split():
            f, dtype = getattr(operator, f"__{name}__"), "float32" if name == "truediv" else "int32"
            x = alias = left.clone()
            x = getattr(operator, f"__i{name}__")(x, right)
            self.assertIs(x, alias)
            pairs += [(x, f(a, b), dtype), (f(a, right), f(a, b), dtype)]
        for f in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne):
            pairs.append((f(5, left), f(5, a), "bool"))
        self.assert_all(*pairs, rtol=1e-7)

    def test_binary_and_ternary_ops(self):
        a = np.float32([-1, 0, 300])
        x = jt.array(a)
        self.assert_all(
            (jt.binary(a, 2, "maximum"), [2, 2, 300], "float32"),
            (jt.logical_xor(x, [0, 0, 1]), [1, 0, 0], "bool"),
            (np.float64(2) * x, 2 * a, "float32"),
            (1 - (x > 0), [1, 1, 0], "int32"),
            (x.half() ** 2, a**2, "float32"),
            (jt.ternary(x, 1, 2), [1, 2, 1], "int32"),
            (jt.where(x < 0, x, 0.5), [-1, 0.5, 0.5], "float32"),
            (x.masked_fill(x > 0, -np.inf), [-1, 0, -np.inf]),
            (x.clamp(-0.5, 1), [-0.5, 0, 1]),
        )
        self.assert_all((jt.less(1, 2), True, "bool"), (jt.add(1, 2), 3, "int32"))

    def test_reductions_by_name(self):
        a = self.rng.integers(-3, 4, (3, 4)).astype(np.int32)
        names = [name.removeprefix("reduce_") for name in dir(jt) if name.startswith("reduce_")]
        self.assertEqual(len(names), 10)
        x, pairs = jt.array(a), []
        for name in names:
            expected, dtype = getattr(np, name).reduce(a, 1), "bool" if "logic" in name else "int32"
            pairs.append((getattr(jt, f"reduce_{name}")(x, 1), expected, dtype))
        pairs.append((jt.reduce(x, "add", 1, True), np.add.reduce(a, 1)[:, None]))
        self.assert_all(*pairs)

    def test_each_way_to_name_axes(self):
        a = self.normal(2, 3, 4)
        x, exact = jt.array(a), wide(a)
        self.assert_all(
            (x.sum(), exact.sum()),
            (x.sum(dims=()), exact.sum()),
            (x.sum(dim=-1), exact.sum(-1)),
            (x.mean([0, 2], True), exact.mean((0, 2), keepdims=True)),
            (x.max(dims=(0, 2), keepdim=True), exact.max((0, 2), keepdims=True)),
            (jt.min(x, 2, keepdims=True), exact.min(2, keepdims=True)),
            (x.var(2), exact.var(2)),
            (x.std(), exact.std(ddof=1)),
            (x.norm(), np.linalg.norm(exact, axis=-1)),
            (x.norm(1), np.abs(exact).sum(-1)),
            atol=2e-6,
        )

    def test_narrow_sums_do_not_overflow(self):
        small = jt.int8([100, 100, 100])
        self.assert_all(
            (small.sum(), 300, "int32"),
            ((small > 0).sum(), 3, "int32"),
            (jt.float16([60000, 60000, 0]).sum(), 120000, "float32"),
            (small.cumsum(), [100, 200, 300], "int32"),
            (jt.numpy_cumsum(small), [100, 200, 300], "int32"),
        )

    def test_searches_give_the_index_and_the_value(self):
        x = jt.array([[1.0, 5, 5], [7, 0, 3]])
        index, value = x.argmax(1)
        low_index, low = jt.arg_reduce(x, "min", dim=1, keepdims=True)
        order, ordered = x.argsort()
        rows, columns = (x > 4).where()
        self.assert_all(
            (index, [1, 0], "int32"),
            (value, [5, 7]),
            (jt.grad(value, x), [[0, 1, 0], [1, 0, 0]]),
            (low_index, [[0], [1]]),
            (low, [[1], [0]]),
            (order, [[0, 1, 2], [1, 2, 0]], "int32"),
            (ordered, [[1, 5, 5], [0, 3, 7]]),
            (rows, [0, 0, 1], "int32"),
            (columns, [1, 2, 0]),
        )

    def test_shapes_and_products(self):
        a = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
        x = jt.array(a)
        self.assert_all(
            (x.reshape(-1, 4), a.reshape(-1, 4)),
            (x.transpose(), a.T),
            (x.transpose(0, 1), a.swapaxes(0, 1)),
            (x.permute(2, 0, 1), a.transpose(2, 0, 1)),
            (x[0].permute(0, 1), a[0]),
            (x.flatten(1), a.reshape(2, 12)),
            (x.unsqueeze(-1).squeeze(3).flip(1), a[:, ::-1]),
            (x[1, 2, 3], 23),
            (x[jt.array([1]), ..., ::2], a[[1], ..., ::2]),
            (jt.contrib.concat(x.split(3, -1)[::-1], 2), np.roll(a, 1, 2)),
            (x.split([1, 2], 1)[1], a[:, 1:]),
            (jt.stack(list(x), 1), a.swapaxes(0, 1)),
            (x @ x[0].transpose(), a @ a[0].T),
        )

    def test_assignment(self):
        x = jt.zeros([2, 3], "int32")
        earlier = x[:]
        x[0] = jt.array([1.5, 2.5, 3.5])
        x[1][2] = 9
        x[1][0] += 4
        x[x == 2] = -1
        self.assert_all((x, [[1, -1, 3], [4, 0, 9]], "int32"), (earlier, np.zeros((2, 3))))


class MetaOperators(JittorTest):
    def test_a_convolution_and_its_gradient(self):
        image, weights = self.normal(2, 18, 18, 8), self.normal(3, 3, 8, 8)
        x, w = jt.array(image), jt.array(weights)
        windows = x.reindex([2, 16, 16, 3, 3, 8, 8], ["i0", "i1+i3", "i2+i4", "i5"])
        terms = windows * w.broadcast_var(windows)
        y = terms.sum([3, 4, 5])
        dw = jt.grad(y, w)
        vj.reset_peak_bytes()
        before = vj.stats()["live_bytes"]
        jt.sync_all(True)
        self.assertLess(vj.stats()["peak_bytes"] - before, terms.numel() * 4)
        seen = np.lib.stride_tricks.sliding_window_view(wide(image), (3, 3), (1, 2))
        self.assert_all(
            (y, np.einsum("nhwcij,ijck->nhwk", seen, weights)),
            (dw, np.einsum("nhwcij,k->ijck", seen, np.ones(8))),
            atol=1e-4,
        )

    def test_reindex_with_strings_and_with_vars(self):
        x, rows = jt.array([[1.0, 2], [3, 4]]), jt.array([1, 0, 2, 1])
        columns = jt.array([0.0, 1.5, 0, 0])
        picked = x.reindex([rows, columns], -1)
        self.assert_all(
            (x.reindex([4], ["i0 - 1", "1"], 9, ["i0 == 2"]), [9, 2, 9, 9]),
            (x.reindex(shape=[4], indexes=["@e0(i0)", "0"], extras=[columns]), [1, 3, 1, 1]),
            (picked, [3, 2, -1, 3]),
            (jt.reindex_var(x, [rows, rows], overflow_conditions=["i0 == 0"]), [0, 1, 0, 4]),
            (jt.grad(picked, x), [[0, 1], [2, 0]]),
        )
        with self.assertRaisesRegex(TypeError, "reindex"):
            x.reindex([4], ["@e0(i0) * 2", "0"], extras=[columns])
        with self.assertRaisesRegex(ValueError, r"needs 2 index Var\(s\) of one shape"):
            x.reindex_var([rows])

    def test_reindex_reduce(self):
        x, ids = jt.array([2, 3, 4, 5]), jt.array([1, 0, 1, 7])
        expected = {"add": [3, 6], "multiply": [3, 8], "maximum": [3, 4], "minimum": [3, 2]}
        self.assert_all(
            *(
                (x.reindex_reduce(op, [2], ["@e0(i0)"], extras=[ids]), values, "int32")
                for op, values in expected.items()
            )
        )

    def test_broadcast_and_index(self):
        x, (rows, columns) = jt.array([1, 2]), np.indices((2, 3))
        self.assert_all(
            (x.broadcast([2, 3], [1]), rows + 1),
            (jt.broadcast(x, jt.zeros(2, 3), dims=[-1]), rows + 1),
            (jt.float(4).broadcast([2, 3]), np.full((2, 3), 4), "float32"),
            (jt.index([2, 3], 1), columns, "int32"),
            (jt.zeros(2, 3).index(0, "float32"), rows, "float32"),
            *zip(jt.index([2, 3]), (rows, columns), strict=True),
        )


class Probes(JittorTest):
    def test_they_show_what_is_there(self):
        self.assertEqual({jt.has_cuda, jt.compiler.has_cuda}, {vj.has_cuda()})
        from varjit.jittor.compile_extern import cub_ops, cublas_ops, cudnn_ops

        self.assertIsNone(cudnn_ops)
        if not vj.has_cuda():
            self.assertEqual((cub_ops, cublas_ops), (None, None))
            with self.assertRaisesRegex(vj.DeviceError, "use_cuda=1 needs a GPU"):
                jt.flags.use_cuda = 1
        cub_ops, cublas_ops = compile_extern._ON_A_GPU.values()
        x = jt.array([[1.0, 2], [3, 4]])
        self.assert_all(
            (cub_ops.cub_cumsum(x, True), [[3, 2], [7, 4]]),
            (cublas_ops.cublas_matmul(x, x, True, False), [[10, 14], [14, 20]]),
        )
        with self.assertRaisesRegex(NotImplementedError, "cub_where.*jt.where"):
            cub_ops.cub_where(x)

    def test_the_examples_of_the_manual(self):
        page = (ROOT / "docs" / "jittor.md").read_text()
        examples = re.findall(r"```python\n(.*?)```", page, re.S)
        self.assertEqual(len(examples), 5)
        jt.set_seed(0)
        exec("\n".join(examples), {})


class Interface(unittest.TestCase):
    def test_varjit_does_not_import_the_layer(self):
        code = (
            "import sys, varjit; print('varjit.jittor' in sys.modules)\n"
            "import varjit.jittor as jt; print(jt.flags.use_cuda)"
        )
        self.assertEqual(python(code).stdout.split(), ["False", "0"])

    def test_scopes_restore_flags(self):
        @jt.flag_scope(lazy_execution=0, no_fuse=1)
        def seen():
            return vj.flags.lazy, vj.flags.fuse

        self.assertEqual([seen(), seen()], [(False, False)] * 2)
        with self.assertRaisesRegex(ValueError, "amp_reg"), jt.no_grad(log_v=1, amp_reg=2):
            pass
        self.assertEqual((jt.flags.lazy_execution, jt.flags.no_fuse, jt.flags.log_v), (1, 0, 0))
        self.assertEqual(jt.flags.no_grad, 0)

    def test_habits_of_scripts(self):
        from varjit.jittor.contrib import concat

        scope = jt.no_grad()
        with scope, scope:
            self.assertEqual(concat([+jt.ones(1), jt.zeros(1)]).tolist(), [1, 0])
        self.assertEqual((jt.flags.no_grad, [*range(jt.array(2))]), (0, [0, 1]))

    def test_what_is_left_out_names_the_way(self):
        with self.assertRaisesRegex(NotImplementedError, "jt.models is not part.*jt.nn"):
            from varjit.jittor import models  # noqa: F401
        for name, advice in (("dataset", "NumPy"), ("candidate", "code")):
            with self.assertRaisesRegex(NotImplementedError, advice):
                getattr(jt, name)
        with self.assertRaisesRegex(AttributeError, "no 'cbrt'.*to_varjit"):
            jt.cbrt(0.5)
        with self.assertRaisesRegex(AttributeError, "jt.Var has no 'cbrt'.*to_varjit"):
            jt.ones(2).cbrt()
        with self.assertRaisesRegex(AttributeError, "the flags are use_cuda.*got 'use_cdua'"):
            jt.flags.use_cdua = 1

    def test_wrong_arguments(self):
        x = jt.zeros(2, 3)
        for error, message, call in (
            (ValueError, "unary: op must be a dtype or one of abs.*'nop'", lambda: x.unary("nop")),
            (ValueError, "binary: the op must be one of 'add'.*'nop'", lambda: x.binary(x, "nop")),
            (ValueError, "reduce: op must be one of 'add'.*'nop'", lambda: x.reduce("nop")),
            (ValueError, "arg_reduce: op must be", lambda: x.arg_reduce("sum", 0)),
            (ValueError, "random: type must be", lambda: jt.random([2], type="flat")),
            (ValueError, "split: .* add up to 2", lambda: x.split([1, 2])),
            (ValueError, "flatten: start_dim 1", lambda: x.flatten(1, 0)),
            (IndexError, "sum: ", lambda: jt.reduce_add([1, 2], 1)),
            (TypeError, "sum: takes dim or dims", lambda: x.sum(0, dims=[1])),
            (TypeError, "reduce_bitwise_or: needs integers", lambda: x.reduce_bitwise_or()),
            (TypeError, "add: .*from_varjit", lambda: x + vj.zeros(3, device="cpu")),
            (TypeError, "concat: needs a list", lambda: jt.concat(x)),
            (TypeError, "jt.Var: holds real numbers", lambda: jt.array([1j])),
            (NotImplementedError, "compile_options", lambda: setattr(x, "compile_options", {})),
            (TypeError, "sync: needs a list", lambda: jt.sync(x)),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                call()

    def test_each_function_has_a_docstring(self):
        for owner in (jt, jt.Var):
            for name in dir(owner):
                if not name.startswith("_"):
                    self.assertTrue(getattr(owner, name).__doc__, name)
