"""The standard's functions that are not elementwise, against array-api-strict."""

import dataclasses
import inspect
import warnings

import array_api_strict as strict
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import varjit as vj
from tests.support import DeviceTest, evaluate, seeded
from tests.support.standard.cases import CASES, KINDS, Draw
from tests.support.standard.compare import ALL, ELEMENTWISE, FUNCTIONS, assert_same, call

# Ranks, and whether an axis is empty. A function takes them in turn with its dtypes.
FORMS = [(2, False), (1, False), (0, False), (3, False), (2, True)]


def comparable(name, result):
    """Of array-api-strict. Leaves out what the standard does not fix."""
    if name.startswith("empty"):
        return strict.zeros_like(result)
    if name == "unique_values":
        return np.sort(np.from_dlpack(result))
    return result


def dtype_name(dtype):
    return str(dtype).removeprefix("array_api_strict.")


class Standard(DeviceTest):
    def compare(self, name, args, kwargs, ulps):
        if name == "isin":  # array-api-strict 2.6 ignores `invert`
            expected = call(strict, name, args, {}) != kwargs["invert"]
        else:
            expected = call(strict, name, args, kwargs)
        actual = call(vj, name, args, kwargs)
        if name == "result_type":
            self.assertEqual(actual, dtype_name(expected))
        elif name in ("finfo", "iinfo"):
            self.assertEqual(
                {key: str(x) for key, x in vars(actual).items()},
                {
                    f.name: dtype_name(getattr(expected, f.name))
                    for f in dataclasses.fields(expected)
                },
            )
        else:
            if isinstance(actual, vj.Var):
                evaluate(actual)
            assert_same(actual, comparable(name, expected), ulps, 1)

    def check(self, name):
        self.enterContext(warnings.catch_warnings(action="ignore", category=RuntimeWarning))
        make, dtypes, ulps = CASES[name]
        parameters = inspect.signature(FUNCTIONS[name]).parameters.values()
        keywords = {
            p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
        }
        turns = max(len(dtypes), 2 * len(FORMS))

        @seeded(3)
        @given(st.data())
        def check(turn, data):
            draw = Draw(data.draw, dtypes[turn % len(dtypes)], *FORMS[turn % len(FORMS)])
            args, kwargs = make(draw)
            self.assertEqual(kwargs.keys(), keywords)
            self.compare(name, args, kwargs, ulps)

        for turn in range(turns):
            check(turn)

    def test_no_function_is_left_out(self):
        self.assertEqual(strict.__array_api_version__, vj.__array_api_version__)
        self.assertEqual(FUNCTIONS.keys(), {*CASES, *ELEMENTWISE, "__array_namespace_info__"})
        for name in ("e", "inf", "nan", "pi", "newaxis"):
            np.testing.assert_equal(getattr(vj, name), getattr(strict, name))

    def test_an_array_has_every_attribute(self):
        own = {"__array_namespace__", *vars(type(strict.ones(1)))}
        private = {name for name in own if not name.startswith("__") and name.startswith("_")}
        pythons = {
            "__annotations__",
            "__buffer__",
            "__slots__",
            "__weakref__",
            "__firstlineno__",
            "__static_attributes__",
        }
        self.assertEqual(own - private - pythons - set(dir(vj.Var)), set())
        x = vj.ones(1)
        self.assertIs(x.__array_namespace__(api_version="2023.12"), vj)
        self.assertEqual(x.to_device(x.device, stream=None).device, x.device)

    def test_inspection(self):
        ours, theirs = vj.__array_namespace_info__(), strict.__array_namespace_info__()
        self.assertEqual(ours.capabilities(), theirs.capabilities() | {"max dimensions": 32})
        for kind in (None, *KINDS, ("bool", "real floating")):
            self.assertEqual(
                ours.dtypes(kind=kind), {name: name for name in theirs.dtypes(kind=kind)}
            )
        self.assertEqual(ours.default_device(), self.device)
        self.assertIn(ours.default_device(), ours.devices())
        defaults = [vj.asarray(x).dtype for x in (0.5, 1j, 1)] + [vj.argmax([1]).dtype]
        kinds = "real floating", "complex floating", "integral", "indexing"
        self.assertEqual(ours.default_dtypes(), dict(zip(kinds, defaults, strict=True)))

    def test_promotion_of_every_pair(self):
        for a in ALL:
            for b in ALL:
                try:
                    expected = strict.result_type(getattr(strict, a), getattr(strict, b))
                except TypeError:
                    continue
                self.assertEqual(vj.result_type(a, b), dtype_name(expected))
                self.assertEqual(
                    vj.can_cast(a, b), strict.can_cast(getattr(strict, a), getattr(strict, b))
                )

    def test_copy_arguments(self):
        x, host = vj.ones(2), np.ones(2)
        self.assertIs(vj.asarray(x, copy=False), x)
        self.assertIs(vj.astype(x, x.dtype, copy=False), x)
        self.assertIsNot(vj.astype(x, x.dtype), x)
        shared = vj.asarray(host, copy=False), vj.from_dlpack(host, copy=False)
        copies = vj.from_dlpack(host, copy=True), vj.asarray(shared[0], copy=True)
        host[0] = 5
        self.assertEqual([y.tolist()[0] for y in shared + copies], [5, 5, 1, 1])
        for data, dtype in (
            ([1], None),
            (x, "int8"),
            (host, "float32"),
            (host.astype(">f8"), None),
        ):
            with self.assertRaisesRegex(ValueError, "copy is False"):
                vj.asarray(data, dtype, copy=False)


for _name in CASES:
    setattr(Standard, f"test_{_name}", lambda self, name=_name: self.check(name))
