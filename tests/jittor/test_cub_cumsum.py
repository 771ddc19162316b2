"""`cub_cumsum`, whose GPU kernel is CUB's. test_jittor_gradients.py has Jittor's own cases."""

import functools
import unittest
from unittest import mock

import numpy as np

import varjit as vj
import varjit.jittor as jt
from tests.support import bfloat16, has_nvrtc
from tests.support.jittor import JittorTest
from varjit.jittor import _cub


class CubCumsum(JittorTest):
    def small(self, shape, dtype=np.float32):
        """Whole numbers, so that every order of adding them is exact."""
        return self.rng.integers(-1, 2, shape).astype(dtype)

    def test_both_directions_and_their_gradients(self):
        for shape in ((3, 1), (3, 513), (2, 100_003)):
            host, seed = self.small(shape), self.small(shape)
            x = vj.asarray(host)
            for reverse, step in ((False, 1), (True, -1)):
                with self.subTest(shape=shape, reverse=reverse):
                    y = _cub.cumsum(x, 1, reverse)
                    gradient = vj.grad(y, x, vj.asarray(seed))
                    self.assert_equal(y, host[:, ::step].cumsum(1)[:, ::step])
                    self.assert_equal(gradient, seed[:, ::-step].cumsum(1)[:, ::-step])

    def test_dtypes(self):
        for dtype in (np.bool_, np.int8, bfloat16, np.float64, np.complex64):
            with self.subTest(dtype=dtype):
                host = self.small((200, 2), dtype)
                exact = host.cumsum(0, np.int64 if host.dtype.kind in "bi" else None)
                self.assert_equal(_cub.cumsum(vj.asarray(host), 0), exact)

    def test_under_jit(self):
        sums = vj.jit(lambda x: _cub.cumsum(x, 1))
        for _ in range(4):
            host = self.small((3, 513))
            self.assert_equal(sums(vj.asarray(host)), host.cumsum(1))

    def test_only_a_gpu_runs_cub(self):
        plan = vj.explain(jt.cub_cumsum(jt.array(self.small((3, 513))))._value)
        uses_cub = any("cub::BlockScan" in kernel.source for kernel in plan.kernels)
        self.assertEqual(uses_cub, self.device == "cuda")


@unittest.skipUnless(has_nvrtc(), "no CUDA toolkit")
class WithNoGpu(unittest.TestCase):
    def test_the_kernel_compiles(self):
        x = vj.asarray(np.ones((2, 5), np.float16), device="cpu")
        with mock.patch.object(vj, "code", functools.partial(vj.code, cpu="")):
            plan = vj.explain(_cub.scan_rows(x, x.dtype, False), target="sm_90")
        self.assertEqual({binary[:4] for binary in plan.compile()}, {b"\x7fELF"})
