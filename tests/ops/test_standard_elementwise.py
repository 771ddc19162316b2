"""The standard's elementwise functions and its special cases, against array-api-strict."""

import inspect
import itertools
import math
import operator

import array_api_strict as strict
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import varjit as vj
from tests.support import DeviceTest, evaluate, seeded
from tests.support.standard.cases import Draw
from tests.support.standard.compare import (
    ALL,
    COMPLEX,
    ELEMENTWISE,
    FLOAT,
    FUNCTIONS,
    assert_same,
    call,
)

EXACT = """add subtract negative positive real imag conj ceil floor round trunc maximum
    minimum copysign nextafter remainder""".split()
OPERATORS = (
    "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift lt le eq ne gt ge".split()
)
inf, nan, pi = math.inf, math.nan, math.pi
SPECIAL = [nan, inf, -inf, 0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 2.5]

# The standard's results where a part is not finite. NumPy's expm1 departs from them, and the
# standard fixes no other such case of sign.
DEPARTURES = {
    "expm1": {
        (inf, 0): (inf, 0), (-inf, 2): (-1, 0), (-inf, inf): (-1, 0), (inf, inf): (inf, nan),
        (-inf, nan): (-1, 0), (inf, nan): (inf, nan), (nan, 0): (nan, 0), (1, inf): (nan, nan),
        (inf, 2): (-inf, inf), (nan, 1): (nan, nan),
    },
    "sign": {(nan, 1): (nan, nan), (1, nan): (nan, nan), (nan, inf): (nan, nan)},
}  # fmt: skip
# There the standard fixes nothing, or leaves it to the platform.
OPEN_AT_INFINITY = "multiply divide pow square reciprocal".split()


def arity(name):
    return len(inspect.signature(FUNCTIONS[name]).parameters)


def allowed(name, args):
    """Moves the second argument to where the standard fixes the result."""
    *others, y = args
    if ("shift" in name or name == "pow") and np.asarray(y).dtype.kind in "iu":
        y = y & 63 if isinstance(y, int) else np.asarray(y & 63)
    return (*others, y)


class Elementwise(DeviceTest):
    def results(self, names, x, y):
        """For each function that takes them: its name, and its results in both namespaces."""
        found = []
        for name in names:
            if name.startswith("bitwise") and np.result_type(x, y).kind in "fc":
                continue
            args = allowed(name, (x, y)[: arity(name)])
            try:
                expected = call(strict, name, args, {})
            except TypeError:
                continue
            found.append([name, args, expected])
        shared = {
            id(a): vj.asarray(a) for _, args, _ in found for a in args if isinstance(a, np.ndarray)
        }
        actual = [
            getattr(vj, name)(*(shared.get(id(a), a) for a in args)) for name, args, _ in found
        ]
        if actual:
            evaluate(actual)  # together, so that they share kernels
        return [(name, ours, theirs) for (name, _, theirs), ours in zip(found, actual, strict=True)]

    def compare(self, names, x, y):
        # A complex result is accurate as a whole, and a power magnifies its rounding.
        is_complex = np.iscomplexobj(x) or np.iscomplexobj(y)
        for name, actual, expected in self.results(names, x, y):
            ulps = 0 if name in EXACT else 200 if is_complex and name == "pow" else 8
            scale = (
                1
                if name in ("logaddexp", "log1p", "expm1") and (is_complex or name == "logaddexp")
                else 0
            )
            assert_same(actual, expected, ulps, scale, f"{name} of {x!r} and {y!r}")

    def arrays(self, data, dtype, shape):
        elements = {
            "min_magnitude": 1e-3,
            "max_magnitude": 5,
            "allow_nan": False,
            "allow_infinity": False,
        }
        return data.draw(hnp.arrays(dtype, shape, elements=elements if dtype.kind == "c" else None))

    def check_dtype(self, dtype):
        @seeded(15)
        @given(st.data())
        def check(shape, data):
            self.compare(
                ELEMENTWISE, *(self.arrays(data, np.dtype(dtype), shape) for _ in range(2))
            )

        for shape in ((), (0, 3), (13,)):
            check(shape)

    def test_promotion_broadcasting_and_numbers(self):
        binary = [name for name in ELEMENTWISE if arity(name) == 2]

        @seeded(2)
        @given(st.data())
        def check(dtype, data):
            draw = Draw(data.draw, dtype, 2, False)
            x = self.arrays(data, draw.dtype, (2, 1))
            other = self.arrays(data, draw.partner(), (3,))
            number = self.arrays(data, draw.dtype, ()).item()
            self.compare(binary, *draw.one((x, other), (x, number), (number, x), (other, x)))

        for dtype in ALL:
            check(dtype)

    def test_operators(self):
        for dtype in ("uint8", "float64"):
            hosts = np.array([7, 2, 5], dtype), np.array([2, 3, 1], dtype)
            pairs = []
            for name, form in itertools.product(OPERATORS, ("plain", "reflected", "in place")):
                f = getattr(operator, f"i{name.strip('_')}" if form == "in place" else name, None)

                def apply(xp, f=f, form=form, hosts=hosts):
                    x, y = (xp.asarray(host.copy()) for host in hosts)
                    return f(3 if form == "reflected" else x, y)

                try:
                    expected = apply(strict)
                except TypeError:
                    continue
                pairs.append((apply(vj), expected, f"{name}, {form}"))
            evaluate([ours for ours, *_ in pairs])
            for ours, theirs, what in pairs:
                assert_same(ours, theirs, 2, what=what)

    def assert_same_zeros(self, name, actual, expected, where=True):
        if expected.dtype.kind == "f" and name not in ("maximum", "minimum", "sign"):
            zeros = (expected == 0) & where
            np.testing.assert_array_equal(
                np.signbit(actual[zeros]), np.signbit(expected[zeros]), name
            )

    def test_real_special_cases(self):
        for dtype in FLOAT:
            x, y = np.array(list(itertools.product(SPECIAL, SPECIAL)), dtype).T.copy()
            for name, actual, expected in self.results(ELEMENTWISE, x, y):
                with self.subTest(name, dtype=dtype):
                    assert_same(actual, expected, 8)
                    self.assert_same_zeros(name, actual.numpy(), np.from_dlpack(expected))

    def test_a_number_as_exponent_has_the_special_cases_of_pow(self):
        host = np.array(SPECIAL)
        for exponent in (2, 3, 0.5, -0.5, -1):
            actual, expected = (
                vj.asarray(host) ** exponent,
                np.power(host, np.full(host.shape, exponent)),
            )
            assert_same(actual, expected, 2)
            self.assert_same_zeros("pow", actual.numpy(), expected)

    def test_complex_special_cases(self):
        """Both sides of each branch cut too. Signs are open where a part is not finite."""
        names = [name for name in ELEMENTWISE if name not in (*DEPARTURES, *OPEN_AT_INFINITY)]
        for dtype in COMPLEX:
            z = np.array([complex(*parts) for parts in itertools.product(SPECIAL, SPECIAL)], dtype)
            for name, actual, expected in self.results(names, z, z[::-1].copy()):
                actual, expected = actual.numpy(), np.from_dlpack(expected)
                for part in (np.real, np.imag) if expected.dtype.kind == "c" else (np.asarray,):
                    ours, theirs = part(actual), part(expected)
                    if expected.dtype.kind == "c":
                        open_sign = np.isnan(expected) | np.isnan(z)
                        ours, theirs = (np.where(open_sign, abs(x), x) for x in (ours, theirs))
                    with self.subTest(name, dtype=dtype, part=part.__name__):
                        wrong = ~np.isclose(ours, theirs, 1e-5, 0, equal_nan=True)
                        self.assertEqual(
                            list(zip(z[wrong], actual[wrong], expected[wrong], strict=True)), []
                        )
                        self.assert_same_zeros(name, ours, theirs, np.isfinite(z))

    def test_where_numpy_departs_from_the_standard(self):
        for name, table in DEPARTURES.items():
            z, expected = (
                np.array([complex(*p) for p in parts]) for parts in (table, table.values())
            )
            np.testing.assert_array_equal(
                getattr(vj, name)(z).numpy().view(float), expected.view(float)
            )


for _dtype in ALL:
    setattr(Elementwise, f"test_{_dtype}", lambda self, dtype=_dtype: self.check_dtype(dtype))
