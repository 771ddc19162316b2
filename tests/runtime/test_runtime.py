"""Laziness, the plan cache, flags, threads and very large graphs and arrays."""

import gc
import operator
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import varjit as vj
from tests.support import DeviceTest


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

    def assert_variants(self, most, results):
        """Counts sources, so that CUDA's are also counted where there is no GPU."""
        sources = {target: set() for target in (None, "sm_90")}
        for result in results:
            for target, found in sources.items():
                found.update(kernel.source for kernel in vj.explain(result, target=target).kernels)
        for target, found in sources.items():
            self.assertIn(len(found), range(1, most + 1), target)

    def test_a_thousand_scalars_compile_once(self):
        x = vj.asarray(self.normal(64, dtype=np.float16))
        scalars = [0, 1, -1, 2, *self.rng.standard_normal(996).tolist()]
        self.assert_variants(1, (x * scalar + scalar for scalar in scalars))
        vj.eval(x * 0.5 + 0.5)
        self.assertEqual(counted("plans", lambda: [vj.eval(x * s + s) for s in scalars]), 0)

    def test_a_thousand_row_counts_compile_at_most_four_variants(self):
        x = vj.asarray(self.normal(1000, 1024))
        parts = [x[:rows] for rows in range(1, 1001)]
        vj.eval(parts)
        for f in (vj.exp, vj.rms_norm, vj.softmax, lambda x: x.sum(1), lambda x: x.cumsum(1)):
            with self.subTest(f):
                self.assert_variants(4, map(f, parts))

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
        gc.collect()  # what earlier tests have left
        self.assertEqual((counted("live_bytes", work), counted("live_nodes", work)), (0, 0))

    def test_a_buffer_goes_after_its_last_reader(self):
        y = x = vj.asarray(self.normal(256, 256))
        for _ in range(20):
            y = vj.tanh(y)
        vj.reset_peak_bytes()
        before = vj.stats()["live_bytes"]
        with vj.flag_scope(fuse=False):
            self.assertEqual(counted("launches", lambda: vj.eval(y)), 20)
        self.assertEqual(vj.stats()["peak_bytes"] - before, 2 * x.size * 4)

    def test_unused_memory_is_given_back(self):
        size = 2**26
        kept = vj.arange(1000).cumsum()
        vj.eval(kept)
        gc.collect()  # earlier tests may have left GPU arrays in cycles, and others in the pool
        vj.release_memory()
        for _ in range(2):
            dropped = vj.arange(size, dtype="int32")
            vj.eval(dropped)
            vj.eval(last := dropped[-1] + 1)  # which may still be queued
            del dropped
            before = vj.stats()["reserved_bytes"]
            vj.release_memory()
            freed = before - vj.stats()["reserved_bytes"]
            self.assertEqual(freed >= 2 * size, self.device == "cuda", freed)  # it goes in chunks
            self.assertEqual(last.item(), size)
        self.assert_equal(kept, np.arange(1000).cumsum())

    def test_a_gradient_frees_the_values_that_it_has_used(self):
        layers = 6
        y = x = vj.asarray(self.normal(512, 16), requires_grad=True)
        weights = [vj.asarray(self.normal(16, 16) / 4, requires_grad=True) for _ in range(layers)]
        for w in weights:
            y = vj.tanh(y @ w)
        loss = y.sum()
        del y
        vj.reset_peak_bytes()
        before = vj.stats()["live_bytes"]
        vj.eval(loss, first := vj.grad(loss, [x, *weights]))
        self.assertEqual(vj.stats()["live_bytes"] - before, (1 + sum(g.size for g in first)) * 4)
        self.assertLess(vj.stats()["peak_bytes"] - before, (layers + 3) * x.size * 4)
        self.assert_close(vj.grad(loss, x), first[0].numpy(), atol=1e-6)

    def test_a_var_is_an_ordinary_object(self):
        x = vj.asarray([2, 3])
        self.assertEqual({x: "found"}[x], "found")
        self.assert_equal(x.__rsub__(10), [8, 7])
        self.assertIs(x.__add__("text"), NotImplemented)
        self.assertRaises(TypeError, pow, x, 2, 5)
        self.assertRaises(TypeError, operator.iadd, x, None)
        reference = weakref.ref(x)
        del x
        self.assertIsNone(reference())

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

    def test_a_var_may_be_updated_while_its_new_value_is_converted(self):
        """As by another thread."""
        x, others = vj.asarray(np.ones((2, 3), np.float32)), []

        class Meddler:
            def __index__(self):
                x.assign(np.zeros((2, 3), np.float32))
                others.extend(vj.zeros((5, 7), "int32") for _ in range(9))
                return 1

            def __array__(self, dtype=None, copy=None):
                return np.full((2, 3), self.__index__(), np.float32)

        self.assert_equal(x.assign(Meddler()), np.ones((2, 3), np.float32))
        x[Meddler() :] = 3
        self.assert_equal(x, [[0, 0, 0], [3, 3, 3]])
