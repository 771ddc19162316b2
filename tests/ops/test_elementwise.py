import operator

import ml_dtypes
import numpy as np
import scipy.special

import varjit as vj
from tests.support import DTYPES, FLOATS, DeviceTest, bfloat16, eps, evaluate, wide

REAL = {
    **{
        name: getattr(np, name)
        for name in "sqrt exp expm1 log log1p log2 sin cos tan tanh".split()
        + "log10 exp2 cbrt asin acos atan sinh cosh asinh acosh atanh".split()
    },
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": scipy.special.expit,
    "erf": scipy.special.erf,
}
EXACT_UNARY = [
    "negative",
    "positive",
    "abs",
    "sign",
    "square",
    "floor",
    "ceil",
    "round",
    "trunc",
    "isnan",
    "isinf",
    "isfinite",
]
EXACT_BINARY = """add subtract multiply maximum minimum floor_divide remainder equal
    not_equal less less_equal greater greater_equal logical_and logical_or logical_xor""".split()
BITWISE = "bitwise_and bitwise_or bitwise_xor".split()
SPECIAL = [0.0, -0.0, 1, -1, 0.5, 2.5, -3.5, np.inf, -np.inf, np.nan]


class Elementwise(DeviceTest):
    def check_exact(self, names, *hosts):
        """Against NumPy in float32 or wider, rounded once."""
        dtype = hosts[0].dtype
        narrow = dtype in (np.float16, bfloat16)
        inputs = [vj.asarray(host) for host in hosts]
        results = [getattr(vj, name)(*inputs) for name in names]
        evaluate(results)
        for name, result in zip(names, results, strict=True):
            expected = getattr(np, name)(*(h.astype(np.float32) if narrow else h for h in hosts))
            with self.subTest(op=name, dtype=str(dtype)):
                self.assert_equal(
                    result, expected.astype(bool if expected.dtype == bool else dtype)
                )

    def test_real_functions(self):
        for dtype in FLOATS:
            host = np.concatenate([self.normal(501) * 3, SPECIAL]).astype(dtype)
            x = vj.asarray(host)
            results = {name: getattr(x, name)() for name in REAL}
            evaluate(results)
            ulps = 4 if np.dtype(dtype).itemsize > 2 else 0.51
            for name, result in results.items():
                with self.subTest(op=name, dtype=dtype.__name__):
                    self.assertEqual(result.dtype, dtype)
                    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
                    expected = REAL[name](wide(host))
                    expected[np.isinf(wide(expected.astype(dtype)))] *= np.inf
                    self.assert_close(result, expected, ulps * eps(dtype), tiny)

    def test_real_functions_over_their_whole_range(self):
        for dtype in (np.float32, np.float64):
            info, count = np.finfo(dtype), 100_000
            edges = np.log([info.max, info.tiny, info.smallest_subnormal], dtype=np.float64)
            host = np.concatenate(
                [
                    np.frombuffer(self.rng.bytes(count * info.bits // 8), dtype),
                    self.rng.uniform(-5, 5, count),
                    self.rng.uniform(-1.1, 1.1, count) * edges[2],
                    (edges + self.rng.uniform(-1, 1, (count // 10, 1))).ravel(),
                    np.pi / 2 * self.rng.integers(1, 1 << 24, count // 10),
                    SPECIAL,
                ]
            ).astype(dtype)
            x = vj.asarray(host)
            # SciPy's erf is no better than float64, and float64's sines are the C library's.
            only_single = ["erf", "sin", "cos"] * (dtype == np.float32)
            for name in "exp expm1 log log1p log2 tanh".split() + only_single:
                with self.subTest(op=name, dtype=dtype.__name__):
                    exact = REAL[name](host.astype(np.float64 if name == "erf" else np.longdouble))
                    expected, actual = exact.astype(dtype), getattr(x, name)().numpy()
                    finite = np.isfinite(expected)
                    np.testing.assert_array_equal(actual[~finite], expected[~finite])
                    actual, exact, expected = actual[finite], exact[finite], expected[finite]
                    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))
                    ulps = abs(actual - exact) / np.spacing(abs(expected))
                    self.assertLessEqual(ulps.max(), 3 if self.device == "cpu" else 8)

    def test_exact_float_ops(self):
        for dtype in FLOATS:
            values = np.concatenate([self.normal(22) * 10, SPECIAL]).astype(dtype)
            self.check_exact([*EXACT_UNARY, "logical_not"], values)
            self.check_exact([*EXACT_BINARY, "divide"], values[:, None], values)

    def test_exact_integer_ops(self):
        for dtype in (np.int8, np.uint8, np.int32, np.int64, np.uint64):
            limits = np.iinfo(dtype)
            values = np.append(
                np.arange(-9, 10).astype(dtype), np.array([limits.min, limits.max], dtype)
            )
            self.check_exact([*EXACT_UNARY, "bitwise_invert"], values)
            shifts = ["bitwise_left_shift", "bitwise_right_shift"]
            self.check_exact(EXACT_BINARY + BITWISE + shifts, values[:, None], values)

    def test_bool_ops(self):
        values = np.array([False, True])
        self.check_exact(
            ["abs", "logical_not", "bitwise_invert", "isnan", "isinf", "isfinite"], values
        )
        names = ["add", "multiply", "maximum", "minimum", "equal", "less", *BITWISE]
        self.check_exact(names, values[:, None], values)

    def test_powers(self):
        host = abs(self.normal(50)) + 0.1
        x = vj.asarray(host)
        for exponent in (2, 3, 4, 5, 6, 0.5, -0.5, -1, 1.7, 0):
            self.assertEqual("pow" in vj.explain(x**exponent).kernels[0].ops, exponent in (1.7, 0))
            self.assert_close(x**exponent, wide(host) ** exponent, 5e-7)
        for exponent in (4, 5, 6):
            y = vj.asarray(-host, requires_grad=True)
            slope = exponent * wide(-host) ** (exponent - 1)
            self.assert_close(vj.grad((y**exponent).sum(), y), slope, 5e-7)
        self.assert_close(2**x, 2 ** wide(host), 5e-7)
        self.assert_equal(vj.arange(-3, 4) ** 5, np.arange(-3, 4) ** 5)
        self.assert_equal(vj.arange(4) ** 2.0, [0, 1, 4, 9], "float32")

    def test_atan2_relu_clip_where(self):
        a, b = self.normal(7, 1), self.normal(9)
        x, y = vj.asarray(a), vj.asarray(b)
        self.assert_close(vj.atan2(x, y), np.arctan2(wide(a), b), 5e-7)
        self.assert_equal(vj.relu(y), np.maximum(b, 0))
        self.assert_equal(vj.clip(y, -0.5, x), np.clip(b, -0.5, a))
        self.assert_equal(vj.where(x > y, x, 2), np.where(a > b, a, 2))
        self.assert_equal(vj.where(y > 0, 1, 0.5), np.where(b > 0, 1, 0.5), "float32")

    def test_operators(self):
        a, b = np.array([7, -9, 12]), np.array([2, 4, 3])
        for (
            name
        ) in "add sub mul floordiv mod pow and_ or_ xor lshift rshift lt le gt ge eq ne".split():
            f = getattr(operator, name)
            for result in (f(vj.asarray(a), b), f(a, vj.asarray(b)), f(list(a), vj.asarray(b))):
                self.assertIsInstance(result, vj.Var)
                self.assert_equal(result, f(a, b))
        self.assertIsInstance(np.float32(2) * vj.ones(2), vj.Var)
        self.assertFalse(vj.ones(2) == "ones")

    def test_result_dtypes(self):
        def of(dtype):
            return vj.ones(2, dtype)

        for result, expected in (
            (vj.arange(4) * 0.5, "float32"),
            (of("float16") * np.float64(2), "float16"),
            (of("int32") + 1, "int32"),
            (of("bool") + 1, "int64"),
            (of("int64") + of("float16"), "float16"),
            (of("float16") + of("bfloat16"), "float32"),
            (of("int32") / of("int32"), "float32"),
            (of("uint8") + of("int8"), "int16"),
            (of("float32") + vj.ones((), "float64"), "float64"),
            (vj.exp(of("int64")), "float32"),
        ):
            self.assertEqual(result.dtype, expected)

    def test_scalars_keep_their_bits(self):
        self.assert_equal(vj.ones(1, "float64") * (1 / 7), np.array([1 / 7]))
        self.assert_equal(vj.zeros(1, "int64") + (2**62 + 1), np.array([2**62 + 1]))
        self.assert_equal(vj.asarray([0, 255], "uint8") < 300, [True, True])
        self.assert_equal(vj.asarray([0, 255], "uint8") > -1, [True, True])

    def test_integer_division_floors_and_never_traps(self):
        x, y = vj.asarray([-9, 9, 6]), vj.asarray([4, -4, 0])
        self.assert_equal(x // y, [-3, -3, 0])
        self.assert_equal(x % y, [3, -3, 0])

    def test_no_contraction(self):
        a, b, c = self.normal(3, 1000)
        self.assert_equal(vj.asarray(a) * b + c, a * b + c)


class Casts(DeviceTest):
    def test_between_all_dtypes(self):
        values = np.concatenate([self.normal(200) * 50, [0, 0.5, 1.5, 2049]])
        for source in DTYPES:
            host = values.astype(source)
            x = vj.asarray(host)
            results = [x.astype(target) for target in DTYPES]
            evaluate(results)
            for target, result in zip(DTYPES, results, strict=True):
                self.assert_equal(result, wide(host).astype(target))

    def test_every_narrow_float_widens_exactly(self):
        for dtype in (np.float16, bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2):
            size = np.dtype(dtype).itemsize
            host = np.arange(256**size).astype(f"u{size}").view(dtype)
            self.assert_equal(vj.asarray(host).astype("float32"), host.astype(np.float32))

    def test_narrowing_rounds_once_to_nearest_even(self):
        for dtype in (np.float16, bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2):
            size = np.dtype(dtype).itemsize
            steps = wide(np.arange(256**size // 2).astype(f"u{size}").view(dtype))
            steps = steps[np.isfinite(steps)]
            ties = (steps[:-1] + steps[1:]) / 2
            even = np.where(np.arange(ties.size) % 2 == 0, steps[:-1], steps[1:])
            for source in (np.float32, np.float64):
                near = ties.astype(source)
                values = np.stack([np.nextafter(near, 0), near, np.nextafter(near, np.inf)])
                expected = np.stack([steps[:-1], even, steps[1:]])
                self.assert_equal(
                    vj.asarray([values, -values]).astype(dtype), [expected, -expected]
                )

    def test_fp8_saturates_and_keeps_nan(self):
        x = vj.asarray([460, 500, -1e4, np.nan, np.inf, 1e6])
        self.assert_equal(x.astype("float8_e4m3fn"), [448, 448, -448, np.nan, 448, 448])
        self.assert_equal(x.astype("float8_e5m2"), [448, 512, -10240, np.nan, 57344, 57344])
