"""What vj.explain says of each kernel: its ops, bytes, lines and boundaries."""

import functools
import inspect

import varjit as vj
from tests.support import DeviceTest


def here():
    return inspect.currentframe().f_back.f_lineno


class Explain(DeviceTest):
    def stored(self, *shape):
        return vj.asarray(self.normal(*shape))

    def test_ops_and_bytes(self):
        x, row = self.stored(100, 200), self.stored(200)
        plan = vj.explain(y := vj.exp(x * row), y.sum(1))
        (kernel,) = plan.kernels
        self.assertEqual(kernel.ops, ("multiply", "exp", "sum"))
        self.assertEqual((kernel.bytes_read, kernel.bytes_written), (80_800, 80_400))
        self.assertEqual((kernel.bytes, kernel.lines, kernel.boundaries), (161_200, (), ()))
        self.assertIn("161,200 bytes  multiply exp sum", str(plan))
        exp = next(op for op in plan.ops if op.name == "exp")
        self.assertEqual((exp.array, exp.is_output), ("float32[100, 200]", True))
        self.assertEqual([plan.ops[n].name for n in exp.inputs], ["multiply"])

    def assert_apart(self, result, reason, text):
        """On both kinds of target, for the last kernel."""
        for target in ("cpu", "sm_90"):
            plan = vj.explain(result, target=target)
            boundary = plan.kernels[-1].boundaries[-1]
            self.assertEqual(boundary.reason, reason, plan)
            self.assertRegex(boundary.text, text)
            self.assertLess(boundary.kernel, len(plan.kernels) - 1)
            self.assertIn(f"apart from {boundary.kernel}: {boundary.text}", str(plan))

    def test_each_reason_for_a_boundary(self):
        x, long = self.stored(300, 300), self.stored(2**20)
        with vj.flag_scope(fuse=False):
            self.assert_apart(vj.exp(x) + 1, "unfused", "fusion is off")
        self.assert_apart(x @ x + 1, "call", "matmul .* leave its result in memory")
        self.assert_apart(vj.exp(x) @ x, "call", "matmul .* take this input from memory")
        self.assert_apart(vj.softmax(x).cumsum(0), "axes", r"along axis 1 .* cumsum along axis 0")
        self.assert_apart(x.cumsum(1)[:100].sum(1), "size", r"\(300, 300\) .* \(100, 300\)")
        self.assert_apart(x.cumsum(1)[:, ::-1] + x, "positions", "add needs cumsum")
        self.assert_apart(vj.cumsum(long.cumsum(), reverse=True), "directions", "opposite")
        self.assert_apart(long - long.sum(), "long", "two passes")
        self.assert_apart(functools.reduce(lambda y, _: vj.sin(y), range(400), x), "limit", "limit")
        sparse = vj.sparse.CSR(([2.0, 5.0], [1, 0], [0, 1, 2]), (2, 300))
        vj.eval(sparse @ x[0])
        self.assert_apart(sparse @ vj.exp(x[0]), "call", "take this input from memory")
        sums = x.cumsum(1)
        plan = vj.explain(sums + sums @ x)
        reasons = [(b.array.name, b.reason) for b in plan.kernels[-1].boundaries]
        self.assertEqual(reasons, [("cumsum", "detour"), ("matmul", "call")])

    def test_kernels_that_only_read_the_same_array(self):
        x = self.stored(300, 300)
        self.assert_apart([x.cumsum(0), x.cumsum(1)], "axes", "cumsum along axis . .* and cumsum")

    def test_lines_are_recorded_when_asked_for(self):
        x = self.stored(30, 30)
        before = vj.exp(x)
        with vj.flag_scope(lines=True):
            y, first = vj.tril(before), here()  # which is written in Python
            z, second = y.sum(1), here()
            plan = vj.explain(z)
        name = "test_lines_are_recorded_when_asked_for"
        lines = vj.Line(__file__, first, name), vj.Line(__file__, second, name)
        self.assertEqual(plan.kernels[0].lines, lines)
        self.assertIsNone(next(op for op in plan.ops if op.name == "exp").line)
        self.assertIn(f"from test_explain.py:{first},{second}", str(plan))

    def test_a_gradient_has_the_line_of_its_op_also_under_jit(self):
        numbers = []

        def gradient(x):
            y, _ = vj.sin(x), numbers.append(here())
            return vj.grad(y.sum(), x)

        jitted, x = vj.jit(gradient), self.stored(8)
        jitted(x)
        with vj.flag_scope(lines=True):
            for f in (gradient, jitted, jitted):
                cos = next(op for op in vj.explain(f(x)).ops if op.name == "cos")
                self.assertEqual((cos.gradient_of, cos.line.number), ("sin", numbers[0]))

    def test_lines_change_no_kernel(self):
        x = self.stored(30, 30)
        vj.eval(vj.softmax(x))
        plans = vj.stats()["plans"]
        with vj.flag_scope(lines=True):
            vj.eval(vj.softmax(x))
        self.assertEqual(vj.stats()["plans"], plans)

    def test_a_plan_holds_no_memory(self):
        before = vj.stats()
        plan = vj.explain(self.stored(100, 100).sum())
        self.assertEqual(len(plan.kernels), 1)
        for name in ("live_bytes", "live_nodes"):
            self.assertLessEqual(vj.stats()[name], before[name])
