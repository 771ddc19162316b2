"""NumPy's usual functions and methods, beside those of the standard."""

import operator
import warnings

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import varjit as vj
from support import DeviceTest, evaluate, seeded, wide

# Each is run with xp as NumPy and as varjit. x is (3, 4), t is (2, 3, 4), v is (4,), n holds NaN and
# infinities, and i holds small integers.
EXPRESSIONS = """
xp.concatenate([x, v[None]]), xp.transpose(t, (1, 0, 2)), xp.ravel(t.T), x.ravel()
xp.hstack([x, x]), xp.hstack([v, 1]), xp.vstack([v, x]), xp.atleast_2d(v), xp.atleast_1d(v[0])
*xp.split(x, 2, 1), *xp.split(v, [1, 3, 9]), *xp.array_split(t, 3, -1)
xp.pad(x, 1), xp.pad(x, ((0, 1), (2, 0)), constant_values=7), xp.pad(i, (1, 2))
xp.pad(x, (5, 9), "edge"), xp.pad(x, (5, 9), "reflect"), xp.pad(x[:1], 2, "reflect")
xp.pad(x, (5, 9), "symmetric"), xp.pad(x, (5, 9), "wrap")
xp.diag(v), xp.diag(v, -1), xp.diag(v, 2), xp.diag(x, 1), xp.diag(x, 9), xp.identity(2, "float64")
t.diagonal(-1, 2, 1), xp.trace(x), t.trace(1, 1, 2)
xp.outer(v, x), xp.dot(v, v), x.dot(v), xp.dot(t, t.mT), xp.dot(v, 2), xp.dot(i, i)
xp.power(x, 2), xp.mod(x, 0.3), xp.true_divide(x, v), xp.absolute(x), xp.arctan2(x, v), xp.arcsinh(x)
xp.invert(i), xp.left_shift(i, 2), xp.right_shift(i, 1), xp.amax(x, 0), xp.amin(x), *divmod(i, 3)
xp.cbrt(x), xp.exp2(x), xp.rint(x * 3), xp.angle(x + 1j * v), (x * 1j).conjugate().imag, x.real
x.round(2), xp.round(x * 1000, -2), xp.round(i * 15, -1), n.round(1), xp.clip(i.astype("int8"), -999, 2)
x.var(0, ddof=1), x.std(ddof=1), x.mean(1, dtype="float32").astype("float64"), x.cumprod(), t.repeat(2, 1)
xp.median(x), xp.median(t, (0, 1), keepdims=True), xp.median(n[1:3]), xp.median(n), xp.quantile(x, [0, 0.3, 1], 1)
xp.nansum(n[:2]), xp.nanmean(n[:2]), xp.nanmax(n), xp.nanmin(n[:2]), xp.nanmax(n[:1])
xp.nan_to_num(n), xp.nan_to_num(n, nan=1, neginf=-2), xp.isclose(n, n), xp.isclose(x, x + 1e-6)
xp.diff(x, 2), xp.diff(i, prepend=0), xp.diff(x > 0, axis=0), xp.flip(x, 0), xp.roll(t, 5), xp.tile(v, 2)
xp.argwhere(x > 0), xp.flatnonzero(i), *i.nonzero(), xp.bincount(i, minlength=9), xp.bincount(i[:4], v)
xp.unique(n), *xp.unique(i, True, True, True), xp.isin(x, t), xp.isin(x * 1j, xp.tile(x[0] * 1j, 9))
xp.argsort(i, kind="stable"), xp.sort(x, None), xp.take_along_axis(x, i[:2], None), xp.full((2, 4), v)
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
            with self.subTest(line), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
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

    def test_einsum_multiplies_matrices_in_the_cheap_order(self):
        a, v = vj.asarray(self.normal(64, 64)), vj.asarray(self.normal(64))
        kernels = vj.explain(vj.einsum("ij, jk, k -> i", a, a, v)).kernels
        self.assertEqual([kernel.template for kernel in kernels], ["blas", "blas"])
        self.assertLess(sum(kernel.bytes for kernel in kernels), 2.1 * a.nbytes)
        self.assert_equal(vj.einsum("i,i", np.int8([100, 1]), np.int8([1, 1])), np.int8(101))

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
