"""Every CUDA template compiles for each architecture, with no need of a GPU."""

import math
import random
import unittest

import numpy as np

import varjit as vj
from tests.support import cases, has_nvrtc
from tests.support.schedules import first_match
from tests.support.workloads import workloads


@unittest.skipUnless(has_nvrtc(), "no CUDA toolkit")
class Templates(unittest.TestCase):
    def check(self, target):
        templates = set()
        for expected, vars in workloads():
            with self.subTest(expected):
                _, plan = first_match(vars, expected, target)
                self.assertEqual({binary[:4] for binary in plan.compile()}, {b"\x7fELF"})
                templates |= {kernel.template for kernel in plan.kernels}
        fused = set("pointwise transpose row rows column cell plane clear code".split())
        self.assertEqual(
            templates,
            fused
            | {"faults"}
            | {
                f"sort/{name}"
                for name in "merge bitonic block histogram pass select search".split()
            }
            | {"sinkhorn", "runs", "dots", "lines", "narrow_lines", "wide_lines"},
        )

    def test_sm_80(self):
        self.check("sm_80")

    def test_sm_90(self):
        self.check("sm_90")

    def test_sm_100a(self):
        self.check("sm_100a")

    def test_many_kinds_of_total_down_columns_fit_shared_memory(self):
        x = vj.asarray(np.zeros((512, 8192), np.float16))
        totals = [x.astype(dtype).sum(0) for dtype in ("float64", "complex128")]
        (binary,) = vj.explain(vj.cumsum(x, 0).astype("float16"), totals, target="sm_90").compile()
        self.assertEqual(binary[:4], b"\x7fELF")


class Schedules(unittest.TestCase):
    SIZES = (2, 3, 7, 12, 33, 64, 65, 67, 100, 127, 129, 256, 1000, 4097, 16384, 40001, 70000)
    STEPS = (
        lambda x, axis: x.sum(axis, keepdims=True),
        lambda x, axis: x.astype("complex128").sum(axis, keepdims=True).real,
        lambda x, axis: x - x.mean(axis, keepdims=True),
        lambda x, axis: x.var(axis, keepdims=True),
        lambda x, axis: vj.flip(vj.cumsum(vj.flip(x, axis), axis), axis),
        lambda x, axis: vj.roll(x, 1, axis) + x,
        vj.cumsum,
        vj.softmax,
    )

    def assert_scheduled(self, results, target):
        for kernel in vj.explain(results, target=target).kernels:
            self.assertGreater(kernel.blocks, 0)
            self.assertLessEqual(kernel.threads, 1024)

    def test_short_unaligned_rows_that_are_scanned_and_summed_across(self):
        for length, dtype in ((65, "float32"), (67, "float32"), (101, "float16"), (127, "float16")):
            x = vj.asarray(np.zeros((70_000, length), dtype))
            self.assert_scheduled([x.sum(0), vj.cumsum(x, 1)], "sm_90")

    def test_random_reductions_and_scans(self):
        rng = random.Random(0)
        arrays = [vj.asarray(np.zeros(1 << 22, dtype)) for dtype in ("f2", "f4", "f8")]
        for _ in range(cases(3000)):
            shape, start = rng.choices(self.SIZES, k=rng.randint(1, 3)), rng.choice((0, 0, 1))
            if not 1 << 17 < math.prod(shape) < 1 << 22:
                continue
            values = [rng.choice(arrays)[start : start + math.prod(shape)].reshape(shape)]
            for step in rng.choices(self.STEPS, k=rng.randint(1, 4)):
                values.append(step(rng.choice(values), rng.randrange(len(shape))))
            self.assert_scheduled(values[1:], rng.choice(("sm_80", "sm_90")))
