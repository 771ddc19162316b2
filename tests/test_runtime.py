"""Laziness, the plan cache, flags, threads and very large graphs and arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import varjit as vj
from support import DeviceTest


def counted(name, f):
    before = vj.stats()[name]
    f()
    return vj.stats()[name] - before


class Runtime(DeviceTest):
    def test_nothing_runs_until_a_read(self):
        x = vj.asarray([1.0, 2])
        self.assertEqual(counted("launches", lambda: vj.explain(vj.exp(x).sum())), 0)
        y = (x * 2).sum()
        self.assertEqual(counted("launches", lambda: vj.eval({"a": [y, None]})), 1)
        self.assertEqual(counted("launches", y.item), 0)

    def test_flag_scope(self):
        @vj.flag_scope(lazy=False)
        def eager():
            return vj.asarray([1.0, 2]) * 2 + 1

        for _ in range(2):
            self.assertEqual(counted("launches", eager), 2)
        self.assertTrue(vj.flags.lazy)
        self.assert_equal(eager(), [3, 5])

    def test_a_repeated_graph_is_not_planned_again(self):
        def step(scale):
            self.assert_equal(
                (vj.asarray([[1.0, 2], [3, 4]]) * scale).sum(1), [3 * scale, 7 * scale]
            )

        step(2)
        self.assertEqual(counted("plans", lambda: step(5)), 0)

    def test_a_held_value_is_not_recomputed_forever(self):
        total = vj.asarray(self.normal(50, 60)).sum(1)
        for _ in range(2):
            vj.eval(total * 2)
        self.assertNotIn("sum", vj.explain(total * 2).kernels[0].ops)

    def test_memory_is_returned(self):
        def work():
            x = vj.asarray(self.normal(100, 100), requires_grad=True)
            vj.grad(vj.softmax(x @ x)[[1, 2]].max(), x).numpy()

        work()
        self.assertEqual((counted("live_bytes", work), counted("live_nodes", work)), (0, 0))

    def test_a_million_ops(self):
        nodes = vj.stats()["live_nodes"]
        y = x = vj.zeros(2, requires_grad=True)
        for _ in range(10**6):
            y = y + 1
        self.assert_equal(y, [10**6, 10**6])
        self.assert_equal(vj.grad(y.sum(), x), [1, 1])
        del x, y
        self.assertLessEqual(vj.stats()["live_nodes"], nodes)

    def test_threads_share_a_graph(self):
        host = self.rng.integers(0, 9, (300, 500))
        shared = vj.asarray(host).cumsum(1)
        with ThreadPoolExecutor(8) as pool:
            totals = list(pool.map(lambda k: (shared * k).sum(0).numpy(), range(64)))
        np.testing.assert_array_equal(totals, np.outer(range(64), host.cumsum(1).sum(0)))


class Huge(DeviceTest):
    def test_past_32_bit_indices(self):
        if self.device == "cpu":
            self.skipTest("takes too long without a GPU")
        for rows in (2**19 + 1, 2**20 + 1):
            x = (vj.arange(rows * 4096) % 4096 < 1024).astype("float16").reshape(rows, 4096)
            vj.eval(x)
            self.assertEqual(x.sum(dtype="int64").item(), rows * 1024)
            self.assert_equal(x.sum(0, dtype="float32")[1023:1025], [rows, 0])
            for y, last in ((vj.rms_norm(x, eps=0), [2, 0]), (vj.cumsum(x, 1), [1024, 1024])):
                vj.eval(y)
                self.assert_equal(y[-1, 1023::3072], last)
            del y
            ranks = vj.cumsum(x > 0).astype("int32")
            vj.eval(ranks)
            self.assertEqual(ranks[-1].item(), rows * 1024)
            del ranks
