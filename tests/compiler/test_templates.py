"""Every CUDA template compiles for each architecture, with no need of a GPU."""

import unittest

import varjit as vj
from tests.support import has_nvrtc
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
