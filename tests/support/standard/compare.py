"""Calls a function in both namespaces, and compares the results."""

import array_api_strict as strict
import numpy as np

import varjit as vj

BOOL = ["bool"]
SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
FLOAT = ["float32", "float64"]
COMPLEX = ["complex64", "complex128"]
INTEGER = SIGNED + UNSIGNED
REAL = INTEGER + FLOAT
NUMERIC = REAL + COMPLEX
ALL = BOOL + NUMERIC

FUNCTIONS = {
    name: f
    for name in strict.__all__
    if callable(f := getattr(strict, name)) and name.islower() and "strict" not in name
}
ELEMENTWISE = [
    name
    for name, f in FUNCTIONS.items()
    if f.__module__.endswith("_elementwise_functions") and name != "clip"
]


def given_to(xp, value):
    """NumPy's arrays and dtypes become those of `xp`."""
    if isinstance(value, np.ndarray):
        return xp.asarray(value.copy())
    if isinstance(value, np.dtype):
        return getattr(xp, value.name)
    return (
        type(value)(given_to(xp, item) for item in value)
        if isinstance(value, list | tuple)
        else value
    )


def call(xp, name, args, kwargs):
    return getattr(xp, name)(
        *given_to(xp, args), **{key: given_to(xp, x) for key, x in kwargs.items()}
    )


def assert_same(actual, expected, ulps=0, scale=0, what=""):
    """The same form and dtypes. Floats may differ by `ulps` of themselves, or of `scale`."""
    if isinstance(expected, list | tuple):
        assert isinstance(actual, tuple), what
        assert getattr(actual, "_fields", None) == getattr(expected, "_fields", None), what
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, ulps, scale, what)
    elif not hasattr(expected, "__dlpack__"):
        assert actual == expected, f"{what}: {actual} is not {expected}"
    else:
        assert isinstance(actual, vj.Var), what
        actual, expected = actual.numpy(), np.from_dlpack(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
            f"{what}: {actual!r} is not {expected!r}"
        )
        if expected.dtype.kind in "fc" and ulps:
            limits = np.finfo(expected.dtype)
            slack = ulps * float(limits.eps)
            np.testing.assert_allclose(
                actual, expected, slack, slack * max(scale, float(limits.tiny)), err_msg=what
            )
        else:
            np.testing.assert_array_equal(actual, expected, what)
