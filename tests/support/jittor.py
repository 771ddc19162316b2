"""The base of the Jittor layer's tests."""

import numpy as np

import varjit.jittor as jt
from tests.support import DeviceTest, evaluate, wide


class JittorTest(DeviceTest):
    device = "cpu"

    def setUp(self):
        super().setUp()
        self.enterContext(jt.flag_scope(use_cuda=self.device == "cuda"))

    def assert_all(self, *pairs, rtol=0.0, atol=0.0):
        """Evaluates (Var, expected[, dtype]) together. A scalar is expected to have shape [1]."""
        evaluate([pair[0]._value for pair in pairs])
        for n, (x, expected, *dtype) in enumerate(pairs):
            with self.subTest(pair=n):
                self.assertIsInstance(x, jt.Var)
                self.assertEqual(x.shape, np.atleast_1d(expected).shape)
                self.assertEqual([str(x.dtype)] * len(dtype), dtype)
                np.testing.assert_allclose(wide(x.data), wide(expected), rtol, atol)
