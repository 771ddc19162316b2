"""Seeded matrices, and comparisons with array-api-strict in double precision."""

import array_api_strict as xp
import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, cases, evaluate, wide

DTYPES = (np.float32, np.complex128, np.float64, np.complex64)


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def rounding(dtype):
    return float(np.finfo(dtype).eps)


class StandardTest(DeviceTest):
    def draws(self, count):
        """Each has a generator of its own, and the next dtype. Library calls cost a GPU little."""
        for number in range(cases(count * (3 if self.device == "cuda" else 1))):
            self.rng = np.random.default_rng([FIRST_SEED, number])
            yield number, DTYPES[number % len(DTYPES)]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def values(self, shape, dtype):
        x = self.rng.standard_normal(shape)
        if np.dtype(dtype).kind == "c":
            x = x + 1j * self.rng.standard_normal(shape)
        return x.astype(dtype)

    def conditioned(self, batch, m, n, dtype):
        """Singular values that are spread from 1 to 3."""
        u, s, vh = np.linalg.svd(self.values((*batch, m, n), dtype), full_matrices=False)
        return (u * np.linspace(3, 1, s.shape[-1]) @ vh).astype(dtype)

    def definite(self, batch, n, dtype):
        a = self.conditioned(batch, n, n, dtype)
        product = a @ adjoint(a)
        return (product + adjoint(product)) / dtype(2)

    def assert_near(self, x, expected, ulps):
        """Beside the greatest element."""
        evaluate(x)
        self.assertEqual(x.shape, expected.shape)
        allowed = ulps * rounding(x.numpy().dtype) * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(wide(x.numpy()), expected, rtol=0, atol=allowed)

    def conforms(self, module, name, *hosts, ulps, **options):
        with self.subTest(name, shapes=[x.shape for x in hosts], dtype=hosts[0].dtype, **options):
            found = getattr(getattr(vj, module), name)(*map(vj.asarray, hosts), **options)
            reference = getattr(getattr(xp, module), name)
            usual = reference(*map(xp.asarray, hosts), **options)
            exact = reference(*(xp.asarray(wide(x)) for x in hosts), **options)
            parts = (x if isinstance(x, tuple) else (x,) for x in (found, usual, exact))
            for x, like, right in zip(*parts, strict=True):
                self.assertEqual(x.dtype, np.from_dlpack(like).dtype)
                if x.dtype.kind == "i":
                    self.assert_equal(x, np.from_dlpack(right))
                else:
                    self.assert_near(x, np.from_dlpack(right), ulps)
