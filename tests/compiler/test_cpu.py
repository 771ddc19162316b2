"""What only the CPU back end has: its threads, its memory and its vector loops."""

import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import varjit as vj
from tests.support import DeviceTest, definitions, python

SUMS = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(os.environ["CORES"])])
import varjit as vj
x = vj.random.normal((700, 1500), device="cpu")
vj.eval(x)
for y in (x.sum(), x.sum(0), x.sum(1), x.cumsum(0), x.flatten().cumsum()):
    print(hashlib.sha256(y.numpy().tobytes()).hexdigest())
"""

FORK = """
import os, signal
import varjit as vj
def total():
    return vj.arange(2**21, device="cpu").sum().item()
expected = total()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(total() != expected)
assert os.wait()[1] == 0 and total() == expected
"""

FORK_WHILE_BUSY = """
import os, signal, threading, time
import varjit as vj
x = vj.ones((600, 600), device="cpu")
def is_right():
    return (x @ x).max().item() == 600
vj.eval(x)
results, done = [is_right()], threading.Event()
def work():
    while not done.is_set():
        results.append(is_right())
signal.alarm(120)
thread = threading.Thread(target=work)
thread.start()
for _ in range(20):
    time.sleep(0.003)
    if os.fork() == 0:
        signal.alarm(60)
        os._exit(not is_right())
    results.append(os.wait()[1] == 0)
done.set()
thread.join()
assert all(results)
"""


class Cpu(DeviceTest):
    device = "cpu"

    def test_sums_do_not_depend_on_the_number_of_threads(self):
        alone, together = (python(SUMS, CORES=cores).stdout for cores in (1, 64))
        self.assertEqual((alone, len(alone.split())), (together, 5))

    def test_a_forked_child_has_its_own_threads(self):
        python(FORK)

    def test_a_fork_while_another_thread_multiplies(self):
        python(FORK_WHILE_BUSY)

    def test_many_short_jobs_each_run_every_task_once(self):
        x = vj.asarray(np.ones(300_000, np.int32))
        with ThreadPoolExecutor(3) as pool:
            totals = list(pool.map(lambda k: (x + k).sum().item(), range(3000)))
        self.assertEqual(totals, [(1 + k) * x.size for k in range(3000)])

    def test_large_buffers_are_reused(self):
        def faults():
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

        x = vj.asarray(np.ones(10**7, np.float32))
        vj.eval(x + 1, x[9:] + 1)
        vj.eval(x[9:] + 1)
        before, repeats = faults(), 20
        for shorter in range(repeats):
            vj.eval(x[9 + shorter * 1000 :] + 1)
        # Even in huge pages, each fresh result would take about twenty.
        self.assertLess(faults() - before, 10 * repeats)

    def test_a_vector_lane_and_a_scalar_give_the_same_bits(self):
        for dtype in (np.float16, np.float32, np.float64):
            host = self.normal(64, dtype=dtype) * 3
            padded = vj.asarray(np.pad(host.reshape(-1, 2), [(0, 0), (0, 1)]))
            for name in "exp expm1 log log1p log2 tanh sigmoid erf sin cos".split():
                if dtype == np.float32 or name == "exp":
                    in_vectors = getattr(vj.asarray(host), name)().numpy().reshape(-1, 2)
                    self.assert_equal(getattr(padded[:, :2], name)(), in_vectors)

    def test_strips_of_every_width(self):
        host = self.rng.integers(-9, 9, (2, 2200)).astype(np.float32)
        x = vj.asarray(host)
        for width in (*range(65, 135), *range(1020, 1060), 2200):
            rows, expected = x[:, :width], host[:, :width]
            self.assert_equal(rows.sum(1), expected.sum(1))
            self.assert_equal(rows.cumsum(1), expected.cumsum(1))
            backwards = expected[:, ::-1].cumsum(1)[:, ::-1] - expected
            self.assert_equal(rows.cumsum(1, reverse=True, exclusive=True), backwards)

    def test_windows_that_reach_past_both_ends_of_their_array(self):
        def taps(xp, x, step):
            p = xp.pad(x, ((1, 1), (2, 2)))
            return sum((i + 1) * p[i % 3 :][:3, i::step][:, : x.shape[1] // step] for i in range(5))

        for width in (7, 1024, 2051):
            host = self.rng.integers(-9, 9, (3, width)).astype(np.float32)
            for step in (1, 2, 5):
                for x in (host, host[::-1]):
                    self.assert_equal(taps(vj, vj.asarray(x), step), taps(np, x, step))

    def test_patches_of_a_transpose(self):
        for dtype in (np.bool_, np.int8, np.float16, np.float32, np.int64):
            for batch, rows, columns in ((1, 128, 192), (3, 67, 130), (2, 9, 1021), (2, 1023, 10)):
                a, b = (
                    self.rng.integers(0, 2 if dtype == np.bool_ else 99, shape).astype(dtype)
                    for shape in ((batch, columns, rows), (batch, rows, columns))
                )
                y = vj.maximum(vj.asarray(a).mT, b)
                self.assertEqual(vj.explain(y).kernels[0].template, "transpose")
                self.assert_equal(y, np.maximum(a.mT, b))

    def test_a_long_scan_is_shared_out(self):
        for shape, axis in (((2, 300_001), 1), ((40_001, 7), 0)):
            host = self.rng.integers(-9, 9, shape).astype(np.float32)
            for reverse, exclusive in ((False, False), (True, True)):
                doubled = vj.asarray(host) * 2
                y = vj.cumsum(doubled, axis, reverse=reverse, exclusive=exclusive) + 1
                (kernel,) = vj.explain(doubled, y).kernels
                self.assertGreater(kernel.blocks, 8)
                vj.eval(doubled, y)
                self.assert_equal(doubled, host * 2)
                self.assert_equal(y, definitions.cumsum(host * 2, axis, reverse, exclusive) + 1)

    def test_what_is_the_same_down_columns_is_computed_once(self):
        table, places = self.normal(20, 300), self.rng.uniform(0, 17, (130, 131)).astype(np.float32)
        y = vj.asarray(table)[:, vj.floor(vj.asarray(places) * 16).astype("int64")]
        self.assertEqual(vj.explain(y).kernels[-1].template, "column")
        self.assert_equal(y, table[:, np.floor(places * 16).astype(int)])

    def test_a_power_of_float32s_is_nearly_exact(self):
        special = [0, 1, 2, 3, 0.5, 2.5, 1e-45, 2**24 - 1, 2**24, 3e38, np.inf, np.nan]
        special = np.float32([*special, *np.negative(special)])
        near_one = 1 + self.normal(500) * 1e-5
        for x, y in (
            (special[:, None], special),
            (np.exp(self.normal(500) * 20), self.normal(500) * 2),
            (near_one, self.normal(500) * 4e6),
        ):
            expected = (np.float64(x) ** np.float64(y)).astype(np.float32)
            result = vj.asarray(x) ** vj.asarray(y)
            self.assert_close(result, expected, 2**-23, 2e-45)
            known = ~np.isnan(expected)
            np.testing.assert_array_equal(
                np.signbit(result.numpy())[known], np.signbit(expected)[known]
            )

    def test_column_sum_of_large_terms_that_cancel(self):
        host = np.zeros((40, 300), np.float32)
        host[:2], host[2:4] = 3e38, -3e38
        self.assert_equal(vj.sum(host, 0), np.zeros(300, np.float32))

    def test_nan_wins_from_every_place(self):
        host = np.where(np.eye(100, dtype=bool), np.nan, self.normal(100, 100))
        for y in (vj.max(host, 1), vj.min(host, 1), vj.max(host, 0)):
            self.assert_equal(y, np.full(100, np.nan, np.float32))
