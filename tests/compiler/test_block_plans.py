"""Which programs run as loops over blocks, how much memory they take, and what explain says."""

import unittest

import numpy as np

import varjit as vj
from tests.support import DeviceTest, attention, has_nvrtc, heads, points
from tests.support.mock_plans import MockPlans
from tests.support.schedules import ranked
from varjit import nn

START = """
from tests.support.heads import LOSSES, descent, paired, with_gradients

def head(rows=(16384,), classes=50304):
    return blank((*rows, 768)), blank((classes, 768)), blank(rows, "int64")

def peak(results):
    "Beyond the inputs. The library takes its workspace first."
    vj.eval(blank((64, 64)) @ blank((64, 64)))
    vj.reset_peak_bytes()
    before = vj.stats()["live_bytes"]
    vj.eval(results())
    return vj.stats()["peak_bytes"] - before

def products(results, x, w):
    "In units of the logits'."
    return sum(k.flops * (k.rounds or 1) for k in plan(results)) / (2 * x.size * w.shape[0])

def rounds(*results):
    return [k.rounds for k in plan(results) if k.rounds]
"""


@unittest.skipUnless(has_nvrtc(), "no CUDA toolkit")
class GpuBlocks(MockPlans):
    start = MockPlans.start + START

    def test_a_head_takes_three_products_and_under_a_gigabyte(self):
        program = """
            found = []
            for rows in ((16384,), (16, 1024), (2, 8192)):
                x, w, t = head(rows)
                results = lambda: with_gradients(LOSSES["library"], x, w, t)
                found.append([products(results(), x, w), peak(results) < 1e9])
        """
        self.assertEqual(self.found(program), [[3, True]] * 3)

    def test_the_products_of_each_loss(self):
        program = """
            x, w, t = head()
            found = {}
            for name, loss in (LOSSES | {"paired": paired}).items():
                if loss is paired:
                    x, w, t = head((32768,), 32768)
                results = with_gradients(loss, x, w, t)
                fits = max(k.bytes_written for k in plan(results)) < 9e8
                found[name] = fits and products(results, x, w)
        """
        expected = dict.fromkeys(heads.LOSSES, 3) | {"both_axes": 4, "squared": 4, "paired": 4}
        self.assertEqual(self.found(program), expected)

    def test_a_head_under_jit_and_with_its_loss_read_first(self):
        program = """
            x, w, t = head()
            step = vj.jit(lambda *given: with_gradients(LOSSES["library"], *given))
            found = [max(peak(lambda: step(x, w, t)) for _ in range(4)) < 1e9]
            x.requires_grad = w.requires_grad = True
            scores = x @ w.T
            loss = vj.nn.cross_entropy(scores, t)
            found += [peak(lambda: loss) < 1e9, products(vj.grad(loss, [x, w]), x, w)]
            found.append(peak(lambda: vj.grad(loss, [x, w])) < 1e9)
        """
        self.assertEqual(self.found(program), [True, True, 3, True])

    def test_a_compiled_step_replays_its_rounds_as_one_graph(self):
        program = """
            x, w, t = head()
            step = vj.jit(descent(w))
            found = [max(peak(lambda: step(x, t)) for _ in range(8)) < 1e9]
            found += [vj.stats()[name] > 0 for name in ("reruns", "graph_launches")]
        """
        self.assertEqual(self.found(program), [True] * 3)

    def test_blocks_are_long_and_their_total_is_an_epilogue(self):
        program = """
            kernels = plan(with_gradients(LOSSES["library"], *head()))
            last = [k for k in kernels if k.rounds and k.flops][-1]
            found = [last.ops, last.rounds, last.schedule["k"]]
        """
        self.assertEqual(self.found(program), [["matmul", "add"], 4, 3328])

    def test_what_is_left_alone(self):
        program = """
            x, up, down = blank((1 << 18, 1024)), blank((1024, 4096)), blank((4096, 1024))
            y = x + vj.relu(x @ up) @ down
            q = blank((1, 8, 32768, 64))
            found = [
                rounds(y),
                rounds(vj.grad(y, [x, up, down], x)),
                rounds(with_gradients(LOSSES["library"], *head((4096,)))),
                rounds(vj.nn.attention(q, q, q)),  # a stream
                rounds(vj.exp(head()[0] @ head()[1].T).sum()),  # an epilogue
            ]
        """
        self.assertEqual(self.found(program), [[]] * 5)

    def test_a_loop_beside_streams(self):
        program = """
            x, w, t = head((4, 4096))
            q = x.reshape((4, 4096, 12, 64)).swapaxes(1, 2)
            h = vj.nn.attention(q, q, q, causal=True).swapaxes(1, 2).reshape(x.shape)
            loss = vj.nn.cross_entropy(h @ w.T, t)
            results = [loss, *vj.grad(loss, [x, w])]
            found = [templates(results).count("stream"), bool(rounds(results))]
            found.append(peak(lambda: results) < 1.1e9)
        """
        self.assertEqual(self.found(program), [3, True, True])


class CpuBlocks(DeviceTest):
    device = "cpu"

    def arrays(self, *shapes):
        return [vj.asarray(self.normal(*shape)) for shape in shapes]

    def peak(self, results):
        vj.reset_peak_bytes()
        before = vj.stats()["live_bytes"]
        vj.eval(results)
        return vj.stats()["peak_bytes"] - before

    def assert_linear(self, name, results, pairs):
        with self.subTest(name=name):
            self.assertLess(max(k.bytes_written for k in vj.explain(results).kernels), pairs / 4)

    def test_the_peak_of_attention(self):
        q, k, v = self.arrays(*[(1, 2, 6000, 16)] * 3)  # its scores have 288 MB
        y = nn.attention(q, k, v, causal=True, dropout_p=0.1)
        self.assertLess(self.peak([y, *vj.grad(y, [q, k, v], y)]), 80e6)

    def test_the_peak_of_pairs_of_points(self):
        clouds = self.arrays((8000, 3), (8001, 3), (8001, 4))
        self.assertLess(self.peak(points.with_gradients(points.SUMS["smoothed"], *clouds)), 80e6)

    def test_no_variant_stores_its_pairs(self):
        n = 16384
        q, k, v, table = self.arrays((2, 2, n, 8), (2, 1, n, 8), (2, 1, n, 8), (32,))
        ids, lengths = vj.asarray(np.zeros(n, np.int32)), vj.asarray(np.array([n, 5]))
        g = attention.Given(q, k, v, ids, lengths, table[0], table)
        for name, variant in attention.VARIANTS.items():
            self.assert_linear(name, attention.with_gradients(variant, g), 4 * n * n)

    def test_no_sum_stores_its_pairs(self):
        """Products of so many terms are taken in parts, with a remainder."""
        n = 50021
        clouds = self.arrays((n, 3), (n + 2, 3), (n + 2, 4))
        for name, f in points.SUMS.items():
            self.assert_linear(name, points.with_gradients(f, *clouds), n * n / 4)

    def test_a_plan_does_not_grow_with_the_rounds(self):
        def kernels(rows):
            x, w = self.arrays((rows, 8), (512, 8))
            with ranked(blocks=1 << 16):
                return vj.explain(vj.softmax(x @ w.T).T @ x).kernels

        few, many = kernels(1024), kernels(16384)
        self.assertEqual([k.name for k in few], [k.name for k in many])
        self.assertGreater(max(k.rounds or 0 for k in many), 1000)


class Explaining(DeviceTest):
    device = "cpu"

    def setUp(self):
        super().setUp()
        self.enterContext(vj.flag_scope(lines=True))
        self.x = vj.asarray(self.normal(2100, 16))
        self.scores = self.x @ self.x.T

    def kept(self, result):
        return {each.op.name for k in vj.explain(result).kernels for each in k.kept}

    def test_the_op_that_needs_all_of_an_array(self):
        s = self.scores
        self.assertEqual(self.kept(vj.sort(s, axis=1)[:, 0]), {"sort"})
        self.assertEqual(self.kept(vj.cumsum(vj.cumsum(s, 0), 1).sum()), {"cumsum"})
        self.assertEqual(self.kept(vj.exp(s)), {"exp"})

    def test_no_op_is_named_for_what_is_only_small_or_no_larger_than_its_operands(self):
        self.assertEqual(self.kept(vj.softmax(self.scores) @ self.x), set())
        self.assertEqual(self.kept(vj.sort(self.x[:500] @ self.x.T, axis=1)), set())
        vj.eval(self.scores)
        self.assertEqual(self.kept(vj.sort(self.scores * 2, axis=1)), set())

    def test_the_text_and_the_report_give_its_line(self):
        plan = vj.explain(vj.sort(self.scores, axis=1)[:, 0])
        for text in (repr(plan), plan.html()):
            self.assertRegex(text, r"2100, 2100\] whole: sort at test_block_plans.py:\d+ needs all")
        self.assertRegex(repr(vj.explain(vj.exp(self.scores))), r"exp at \S+ is a result")

    def test_a_loop_is_shown_once_with_its_rounds(self):
        with ranked(blocks=1 << 20):
            plan = vj.explain(vj.softmax(self.scores) @ self.x)
        rounds = max(k.rounds for k in plan.kernels)
        self.assertGreater(rounds, len(plan.kernels))
        self.assertIn("matmul", plan.kernels[0].ops)
        self.assertTrue(all(k.lines for k in plan.kernels))
        for text in (repr(plan), plan.html()):
            self.assertIn(f"in a loop of {rounds} rounds", text)
