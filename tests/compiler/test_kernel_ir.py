"""A kernel's IR and schedule, as vj.explain gives them."""

import json
import re
import textwrap
import unittest

import varjit as vj
from tests.support import ROOT
from tests.support.workloads import array, workloads


def last_kernel(*vars):
    return vj.explain(vars, target="sm_90").kernels[-1]


class KernelIr(unittest.TestCase):
    def assert_ir(self, kernel, text):
        """The numbers of the graph's nodes are left out."""
        self.assertEqual(re.sub(r"%\d+", "%", kernel.ir), textwrap.dedent(text).lstrip())

    def test_the_example_in_the_manual(self):
        page = (ROOT / "docs" / "debugging.md").read_text()
        x = array(1024, 4096)
        plan = vj.explain(x / x.sum(1, keepdims=True), target="sm_90")
        (kernel,) = plan.kernels
        self.assertIn(f">>> print(plan.ir)\n{plan.ir}", page)
        self.assertIn(f">>> print(kernel.ir)\n{kernel.ir}", page)
        self.assertIn(f"\n{kernel.schedule['strategy'], kernel.schedule['loads']}\n", page)

    def test_views_become_addresses(self):
        x = array(6, 10)
        self.assert_ir(
            last_kernel(vj.cumsum(x[1:5, ::-2], 1, reverse=True)),
            """
            for i0 < 4 (parallel), i1 < 5 (scanned):
              v0 = load %[10*i0 - 2*i1 + 19] : float32
              v1 = scan cumsum(v0) along i1 reverse : float32
              store %[5*i0 + i1] = v1
            """,
        )

    def test_gathers_and_scatters_name_their_indices(self):
        x, index = array(6, 8), array(3, dtype="int64")
        ir = last_kernel(x.scatter_add(index, x[index])).ir
        self.assertRegex(ir, r"(v\d+) = clamp\(v\d+, 0, 5\) : index\n.* = load %0\[i1 \+ 8\*\1\]")
        self.assertRegex(
            ir, r"(v\d+) = v\d+ \? i1 \+ 8\*v\d+ : -1 : index\n  scatter_add %\d+\[\1\]"
        )

    def test_each_axis_has_its_role(self):
        x = array(100, 3, 4)
        y = vj.cumsum(x - x.max(1, keepdims=True), 2)
        roles = "for i0 < 100 (parallel), i1 < 3 (reduced), i2 < 4 (scanned):"
        self.assertEqual(last_kernel(y).ir.splitlines()[0], roles)

    def test_a_call_shows_what_is_fused_into_it(self):
        pattern = array(9, dtype="int32"), array(4, dtype="int32")
        matrix = vj.sparse.CSR((vj.exp(array(9)), *pattern), (3, 5))
        kernel = last_kernel(vj.tanh(matrix @ array(5)))
        steps = re.findall(r"= (exp|sparse_product|tanh)\(", kernel.ir)
        self.assertEqual(steps, ["exp", "sparse_product", "tanh"])
        self.assertEqual(kernel.schedule["loads"], (("v0", "streaming"),))

    def test_a_library_call_gives_its_sizes(self):
        kernel = last_kernel(array(70, 50).T @ array(70, 90))
        self.assertIn("= matmul(", kernel.ir)
        sizes = {"batch": 1, "m": 50, "n": 90, "k": 70, "transposed": (True, False)}
        self.assertEqual(kernel.schedule, {"template": "blas", "dtype": "float32", **sizes})

    def test_every_kernel_has_text_and_plain_data(self):
        def is_plain(value):
            if type(value) is tuple:
                return all(map(is_plain, value))
            return type(value) in (str, int, bool)

        page = (ROOT / "docs" / "debugging.md").read_text()
        for _, vars in workloads():
            for target in ("cpu", "sm_90"):
                for kernel in vj.explain(vars, target=target).kernels:
                    self.assertTrue(kernel.ir.endswith("\n"), kernel)
                    self.assertTrue(is_plain(tuple(kernel.schedule.items())), kernel.schedule)
                    schedule = json.loads(json.dumps(kernel.schedule))
                    self.assertEqual(schedule["template"], kernel.template)
                    self.assertEqual([key for key in schedule if f"`{key}`" not in page], [])
