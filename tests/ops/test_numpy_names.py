"""NumPy's usual functions and methods, beside those of the standard."""

import operator
import warnings

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import varjit as vj
from tests.support import DeviceTest, evaluate, seeded, wide
from varjit._array.contraction import plan_einsum

# Each is run with xp as NumPy and as varjit. x is (3, 4), t is (2, 3, 4), v is (4,), n holds NaN
# and infinities, and i holds small integers.
EXPRESSIONS = """
xp.concatenate([x, v[None]]), xp.transpose(t, (1, 0, 2)), xp.ravel(t.T), x.ravel()
xp.hstack([x, x]), xp.hstack([v, 1]), xp.vstack([v, x]), xp.atleast_2d(v), xp.atleast_1d(v[0])
*xp.split(x, 2, 1), *xp.split(v, [1, 3, 9]), *xp.array_split(t, 3, -1)
xp.pad(x, 1), xp.pad(x, ((0, 1), (2, 0)), constant_values=7), xp.pad(i, (1, 2))
xp.roll(x, 1, (0, 1)), xp.roll(x, (1, 2), 1), xp.roll(x, (3, -1), (0, 1)), xp.pad(x, [[1], [2]])
xp.pad(x, (5, 9), "edge"), xp.pad(x, (5, 9), "reflect"), xp.pad(x[:1], 2, "reflect")
xp.pad(x, (5, 9), "symmetric"), xp.pad(x, (5, 9), "wrap")
xp.diag(v), xp.diag(v, -1), xp.diag(v, 2), xp.diag(x, 1), xp.diag(x, 9), xp.identity(2, "float64")
t.diagonal(-1, 2, 1), xp.trace(x), t.trace(1, 1, 2)
xp.outer(v, x), xp.dot(v, v), x.dot(v), xp.dot(t, t.mT), xp.dot(v, 2), xp.dot(i, i)
xp.power(x, 2), xp.mod(x, 0.3), xp.true_divide(x, v), xp.absolute(x), xp.arctan2(x, v)
xp.arcsinh(x)
xp.invert(i), xp.left_shift(i, 2), xp.right_shift(i, 1), xp.amax(x, 0), xp.amin(x), *divmod(i, 3)
xp.cbrt(x), xp.exp2(x), xp.rint(x * 3), xp.angle(x + 1j * v), (x * 1j).conjugate().imag, x.real
x.round(2), xp.round(x * 1000, -2), xp.round(i * 15, -1), n.round(1)
xp.clip(i.astype("int8"), -999, 2)
x.var(0, ddof=1), x.std(ddof=1), x.mean(1, dtype="float32").astype("float64"), x.cumprod()
t.repeat(2, 1)
xp.median(x), xp.median(t, (0, 1), keepdims=True), xp.median(n[1:3]), xp.median(n)
xp.quantile(x, [0, 0.3, 1], 1)
xp.nansum(n[:2]), xp.nanmean(n[:2]), xp.nanmax(n), xp.nanmin(n[:2]), xp.nanmax(n[:1])
xp.nan_to_num(n), xp.nan_to_num(n, nan=1, neginf=-2), xp.isclose(n, n), xp.isclose(x, x + 1e-6)
xp.diff(x, 2), xp.diff(i, prepend=0), xp.diff(x > 0, axis=0), xp.flip(x, 0), xp.roll(t, 5)
xp.tile(v, 2)
xp.argwhere(x > 0), xp.flatnonzero(i), *i.nonzero(), xp.bincount(i, minlength=9)
xp.bincount(i[:4], v)
xp.unique(n), *xp.unique(i, True, True, True), xp.isin(x, t), xp.isin(x * 1j, xp.tile(x[0] * 1j, 9))
xp.fmod(x * 5, v), xp.fmod(i - 3, 2), xp.fmax(n, 1.5), xp.fmin(1.5, n), xp.deg2rad(x), xp.degrees(x)
xp.percentile(t, [10, 50], 1), xp.ptp(x, 0), xp.average(x), xp.average(x, 1, v)
xp.average(x, None, x)
xp.nanvar(xp.where(x > 1, xp.nan, x), 1, ddof=1), xp.nanstd(n[:2]), xp.cov(x), xp.cov(v)
xp.corrcoef(x, x * x, False)
*xp.histogram(t), *xp.histogram(t, 3, (-1, 1)), *xp.histogram(i, [0, 3, 5]), *xp.histogram(v * 0, 2)
xp.digitize(i, [1, 3]), xp.digitize(i, [1, 3], True), xp.interp(x * 2, xp.sort(v), v, right=9)
xp.append(x, v), xp.column_stack([v, x.T]), xp.fliplr(x), xp.flipud(x), xp.rot90(x)
xp.rot90(t, -1, (2, 0))
xp.inner(t, x), xp.vdot(x * 1j, x), xp.kron(v, x), xp.cross(x, x * x, axis=0), xp.around(x, 1)
xp.select([x > 1, x > 0], [v, 2], -x), *xp.unravel_index(i, (2, 3)), *xp.where(x > 0), x[range(2)]
xp.linspace(v, x, 3, dtype="f8"), xp.logspace(0, 2, 3, dtype="f8"), xp.arange(i.max() + 1)
xp.eye(2, 3, 1, dtype="f8")
xp.argsort(i, kind="stable"), xp.sort(x, None), xp.take_along_axis(x, i[:2], None)
xp.full((2, 4), v)
""".strip().splitlines()


class NumPyNames(DeviceTest):
    def test_expressions(self):
        hosts = {
            "x": self.normal(3, 4, dtype=np.float64),
            "t": self.normal(2, 3, 4, dtype=np.float64),
            "v": self.normal(4, dtype=np.float64),
            "n": np.array([np.nan, 1.25, np.inf, -np.inf, np.nan]),
            "i": np.array([3, 0, 3, 1, 5, 0]),
        }
        names = {name: vj.asarray(host) for name, host in hosts.items()}
        for line in EXPRESSIONS:
            with (
                self.subTest(line),
                warnings.catch_warnings(action="ignore", category=RuntimeWarning),
            ):
                results = eval(f"[{line}]", {"xp": vj, **names})
                evaluate(results)
                for actual, expected in zip(
                    results, eval(f"[{line}]", {"xp": np, **hosts}), strict=True
                ):
                    self.assertEqual(actual.dtype, expected.dtype)
                    self.assert_close(actual, expected, 1e-6 if "float32" in line else 1e-12)

    def test_answers_that_are_not_arrays(self):
        x = vj.asarray([[1.0, 2], [3, np.nan]])
        self.assertEqual(
            (x.itemsize, x.nbytes, 3 in x, 5 in x, round(x[0, 0] / 3, 1).item()),
            (4, 16, True, False, np.float32(0.3)),
        )
        self.assertEqual(
            [vj.array_equal(x, x), vj.array_equal(x, x, True), vj.array_equal(x, x[0])],
            [False, True, False],
        )
        self.assertEqual([vj.allclose(x[0], [1, 2.000001]), vj.allclose(x[0], 1)], [True, False])
        self.assertEqual(
            (
                operator.index(x.argmax()),
                vj.zeros(x.argmax()).shape,
                vj.ones(np.array([2, 1])).shape,
            ),
            (3, (3,), (2, 1)),
        )

    def test_python_numbers_keep_the_precision_of_the_var_beside_them(self):
        host = np.array([0.1, 0.2])
        x, large = vj.zeros(2, "float64"), vj.zeros(2, "uint64")
        x[:] = [0.1, 0.2]
        large[:] = [2**63 + 1, 1]
        self.assert_equal(x, host)
        self.assert_equal(vj.hstack([x, 0.1]) + [0.1] * 3, np.hstack([host, 0.1]) + 0.1)
        self.assert_equal(vj.where([True, False], [0.1, 0], x), host)
        self.assert_equal(vj.isin(large, [1, 5]), [False, True])
        self.assertEqual(
            (large.tolist(), (vj.asarray(1700000001) > 1.7e9).item()), ([2**63 + 1, 1], True)
        )
        self.assert_equal(vj.quantile(vj.full(4, 7.7, "float64"), [0.05, 0.35]), [7.7, 7.7])

    def test_numpys_numbers_and_casts(self):
        self.assert_equal(vj.linspace(np.uint8(10), np.uint8(0), 3), np.float32([10, 5, 0]))
        self.assert_equal(vj.full(2, np.int8(3)), np.int8([3, 3]))
        self.assert_equal(vj.asarray(np.array([np.nan, -1, 300]), "u1"), np.uint8([0, 0, 255]))
        self.assertEqual(
            ([vj.int8(1).dtype.kind, vj.bfloat16.kind], vj.uint8([1, 2]).tobytes()),
            (["i", "f"], b"\1\2"),
        )

    def test_assignment_takes_a_number_that_loses_nothing(self):
        mask, counts = vj.ones(2, bool), vj.ones(2, "uint8")
        mask[0], counts[0] = 0, 2.0
        with self.assertRaisesRegex(ValueError, "300"):
            counts[:] = [1, 300]
        with self.assertRaises(IndexError):
            vj.put_along_axis(counts, np.array([2]), 9, 0)
        self.assertEqual((mask.tolist(), counts.tolist()), ([False, True], [2, 1]))

    def test_numpy_on_the_left(self):
        x, total = vj.ones(2, "float16"), np.ones(2)
        same = total
        total += x
        self.assertEqual(
            (type(total), same.tolist(), type(np.sqrt(x))), (np.ndarray, [2, 2], np.ndarray)
        )
        self.assert_equal(total @ x + total**x, [6, 6])
        self.assert_equal(np.float64(3) * x, np.float16([3, 3]))
        self.assert_equal(np.float64(3) > x, [True, True])
        with self.assertRaisesRegex(TypeError, "cannot write to a Var"):
            np.add.at(x, [0], 1)

    def test_composed_functions_work_under_jit(self):
        def f(x):
            return (
                vj.quantile(x, 0.3),
                *vj.histogram(x, 2),
                vj.isin(x, x[:40]),
                vj.roll(x, 3),
                vj.einsum("i,i", x, x),
            )

        jitted = vj.jit(f)
        for x in vj.asarray(self.normal(2, 50)):
            for actual, expected in zip(jitted(x), f(x), strict=True):
                self.assert_equal(actual, expected.numpy())

    def test_methods_that_work_in_place(self):
        x = vj.asarray([[3, 1], [2, 0]])
        self.assertIsNone(x.sort(0))
        self.assert_equal(x, [[2, 0], [3, 1]])
        x.fill(7)
        self.assert_equal(x, np.full((2, 2), 7))

    def test_numpys_own_reductions_stay_lazy(self):
        host = self.normal(3, 4)
        for f in (
            np.sum,
            np.prod,
            np.mean,
            np.var,
            np.std,
            np.max,
            np.min,
            np.any,
            np.all,
            np.argmax,
        ):
            self.assert_close(f(vj.asarray(host), axis=1), f(wide(host), axis=1), 1e-5)

    def test_norms(self):
        host = self.normal(3, 4, 5)
        for axis, orders in (
            (-1, (None, 0, 1, 2, 3, -1, np.inf, -np.inf)),
            ((2, 0), ("fro", 1, -1, np.inf, -np.inf)),
            (None, [None]),
        ):
            for order in orders:
                self.assert_close(
                    vj.norm(host, order, axis), np.linalg.norm(wide(host), order, axis), 1e-6
                )
        self.assert_equal(vj.norm(np.float16([300, 400]), keepdims=True), np.float16([500]))
        self.assert_equal(vj.norm([3, 4]), np.float32(5))
        zeros = vj.zeros(2)
        self.assert_equal(vj.grad(zeros.norm(), zeros), [0, 0])

    def test_einsum(self):
        sizes = dict(zip("ijkl", (2, 3, 4, 1), strict=True))

        @seeded(60)
        @given(st.lists(st.text("ijkl", max_size=3), min_size=1, max_size=3), st.data())
        def check(terms, data):
            dotted = [data.draw(st.sampled_from([None, None, (), (2,), (3, 1)])) for _ in terms]
            hosts = [
                self.rng.integers(-3, 4, (*(lead or ()), *(sizes[c] for c in term))).astype(
                    np.float32
                )
                for term, lead in zip(terms, dotted, strict=True)
            ]
            equation = ",".join(
                "..." * (lead is not None) + term for term, lead in zip(terms, dotted, strict=True)
            )
            letters = data.draw(st.permutations(sorted(set("".join(terms)))))
            if data.draw(st.booleans()):
                equation += f"->{''.join(letters[: data.draw(st.integers(0, 4))])}..."
            self.assert_equal(vj.einsum(equation, *hosts), np.einsum(equation, *hosts))

        check()

    def test_einsum_that_changes_nothing_gives_a_var_of_its_own(self):
        x = vj.asarray([1.0, 2.0])
        y = vj.einsum("i->i", x)
        y.assign([3.0, 4.0])
        self.assert_equal(x, [1, 2])

    def test_jit_replays_einsum_whether_or_not_its_plan_is_cached(self):
        a, b = self.rng.integers(-3, 4, (2, 3, 3)).astype(np.float32)
        plan_einsum.cache_clear()
        for _ in range(2):
            f = vj.jit(lambda a, b: vj.einsum("ij,kj->ki", a, b))
            for _ in range(2):
                self.assert_equal(f(vj.asarray(a), vj.asarray(b)), b @ a.T)
            plan_einsum.cache_clear()
            self.assert_equal(f(vj.asarray(b), vj.asarray(a)), a @ b.T)
            self.assertEqual((f.info().recordings, f.info().replays), (1, 2))
            vj.einsum("ij,kj->ki", a, b)

    def test_einsum_multiplies_matrices_in_the_cheap_order(self):
        a, v = vj.asarray(self.normal(64, 64)), vj.asarray(self.normal(64))
        kernels = vj.explain(vj.einsum("ij, jk, k -> i", a, a, v)).kernels
        self.assertEqual([kernel.template for kernel in kernels], ["blas", "blas"])
        self.assertLess(sum(kernel.bytes for kernel in kernels), 2.1 * a.nbytes)
        self.assert_equal(vj.einsum("i,i", np.int8([100, 1]), np.int8([1, 1])), np.int8(101))
        self.assert_equal(
            vj.einsum("i,j->", np.float16([6e4, 6e4]), np.float16([2**-10])),
            np.float16(12e4 / 1024),
        )

    def test_layer_norm(self):
        x, weight, bias = (
            self.normal(9, 300, dtype=np.float16) + 50,
            *self.normal(2, 300, dtype=np.float16),
        )
        centred = wide(x) - wide(x).mean(1, keepdims=True)
        unit = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5)
        y = vj.layer_norm(x, weight, bias)
        self.assert_kernels(1, y)
        self.assertEqual(y.dtype, vj.float16)
        self.assert_close(y, unit * weight + bias, 2**-11, 1e-4)
        self.assert_close(vj.layer_norm(wide(x)), unit, atol=1e-12)

    def test_the_other_dtypes_limits(self):
        self.assertEqual(
            [vj.finfo(d).max for d in ("float16", "float8_e4m3fn", "float8_e5m2")],
            [65504, 448, 57344],
        )
        self.assertEqual(vj.finfo(vj.bfloat16).eps, 2**-7)
        pairs = [
            ("int16", "float32"),
            ("int32", "float32"),
            ("float16", "bfloat16"),
            ("float8_e5m2", "float16"),
        ]
        self.assertEqual([vj.can_cast(*pair) for pair in pairs], [True, False, False, True])
        self.assert_equal(
            vj.nextafter(np.float16([1, 0, 65504]), np.inf),
            np.float16([1 + 2**-10, 2**-24, np.inf]),
        )
