"""A pending graph is evaluated by itself when it keeps too much memory alive."""

import gc
import textwrap
from functools import partial

import varjit as vj
from tests.support import DeviceTest, python, wide

MB = 2**20


def count(name):
    return vj.stats()[name]


class PendingMemory(DeviceTest):
    def setUp(self):
        super().setUp()
        self.batch, self.weight = self.normal(1024, 512), self.normal(512, 4)  # 2 MB, and small
        self.scores = wide(self.batch) @ wide(self.weight)
        self.labels = self.scores.argmax(1)

    def peak_of(self, run):
        gc.collect()
        vj.reset_peak_bytes()
        before = count("live_bytes")
        run()
        return count("peak_bytes") - before

    def test_a_count_over_many_batches(self):
        def matches(x, w):
            return ((x @ w).argmax(1) == self.labels).sum()

        def run(f, w, batches):
            right, kernels = vj.zeros((), "int64"), []
            for _ in range(batches):
                right += f(vj.asarray(self.batch), w)
                kernels.append(count("compiles") + count("disk_hits"))
            self.assertEqual((right.item(), kernels[20]), (1024 * batches, kernels[-1]))

        replayed = vj.jit(lambda x, w, y: ((x @ w).argmax(1) == y).sum())
        for marked, f, batches in (
            (False, matches, 1000),
            (True, matches, 60),
            (False, lambda x, w: replayed(x, w, self.labels), 60),
        ):
            w = vj.asarray(self.weight, requires_grad=marked)
            self.assertLess(self.peak_of(partial(run, f, w, batches)), 16 * MB)

    def test_float_totals_that_no_gradient_can_pass(self):
        @vj.no_grad()
        def run():
            total, totals = vj.zeros(()), []
            for _ in range(60):
                total = total + (vj.asarray(self.batch) @ w).max()
                totals.append(total)
            self.assert_close(total, 60 * self.scores.max(), 1e-5)

        w = vj.asarray(self.weight, requires_grad=True)
        self.assertLess(self.peak_of(run), 16 * MB)

    def test_a_float_total_with_a_path_to_an_unmarked_var(self):
        def run():
            for _ in range(200):
                total.assign(total + (vj.asarray(self.batch) @ w).max())
            self.assert_close(total, 200 * self.scores.max(), 1e-5)

        w, total = vj.asarray(self.weight), vj.zeros(())
        self.assertLess(self.peak_of(run), 128 * MB)
        self.assertRaises(vj.GradError, vj.grad, total + w.sum(), w)

    def test_a_list_of_results_and_a_total_that_share_their_work(self):
        def run():
            right, predictions = vj.zeros((), "int64"), []
            for _ in range(60):
                x = vj.asarray(self.batch)
                predictions.append((x @ w).argmax(1))
                right += (predictions[-1] == self.labels).sum()
            self.assertEqual(right.item(), 60 * 1024)
            self.assertEqual({tuple(y.tolist()) for y in predictions}, {tuple(self.labels)})

        w = vj.asarray(self.weight)
        self.assertLess(self.peak_of(run), 16 * MB)

    def test_no_history_is_freed_for_it(self):
        w, right, loss = vj.asarray(self.weight), vj.zeros((), "int64"), vj.zeros(())
        launches, batch = count("launches"), self.batch[:, :256].copy()
        for _ in range(10):
            scores = vj.asarray(batch) @ w[:256]
            right += (scores.argmax(1) == self.labels).sum()
            loss += scores[0, 0]
        self.assertGreater(count("launches"), launches)
        self.assert_close(vj.grad(loss, w)[:256, 0], 10 * batch[0], 1e-5)

    def test_large_programs_stay_pending(self):
        """In a new process, since the pending Vars that other tests have left would count too."""
        program = """
            import numpy as np
            import varjit as vj

            large, batch = np.ones((2048, 2048), np.float32), np.ones((1024, 512), np.float32)
            weights = [vj.asarray(batch).T for _ in range(8)]
            stored = [vj.asarray(batch) for _ in range(8)]
            with vj.no_grad():
                normalised = vj.softmax(vj.asarray(large) * large + large)
                total = sum(w.sum() + vj.asarray(batch[:4]).sum() for w in weights)
                for w in weights:
                    w -= total
                loss = sum((w * w).sum() for w in stored)
                for n in range(len(stored)):
                    stored[n] = stored[n] - loss
            print(vj.stats()["launches"], len(vj.explain(normalised).kernels))
        """
        done = python(textwrap.dedent(program), VARJIT_DEVICE=self.device)
        self.assertEqual(done.stdout, "0 1\n")
