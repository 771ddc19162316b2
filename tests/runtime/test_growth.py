"""Long runs stay flat in memory, and large graphs take time in proportion to their size."""

import json
import textwrap

from tests.support import DeviceTest, cases, python

PRELUDE = """
import json, os, time
import numpy as np
import varjit as vj

def sample():
    pages = int(open("/proc/self/statm").read().split()[1])
    return vj.stats() | {"host_bytes": pages * os.sysconf("SC_PAGESIZE")}
"""

TRAINING = """
data = vj.random.normal((ROWS + 100, 16))
labels = data @ vj.random.normal((16, 1))
w = vj.zeros((16, 1), requires_grad=True)
vj.eval(data, labels, w)
samples, total = [], vj.zeros(())
for step in range(STEPS):
    rows = slice(100 + step % ROWS)
    loss = ((data[rows] @ w - labels[rows]) ** 2 * vj.ones(2 + step % COLUMNS)).mean()
    w.assign(w - (0.1 + 1e-7 * step) * vj.grad(loss, w))
    total += loss.detach()
    vj.eval(w, total, loss)
    if step + 1 in (STEPS // 5, STEPS):
        samples.append({"loss": loss.item()} | sample())  # a first read pins some memory
print(json.dumps(samples))
"""

# The best of a few times on this thread's own clock. Ten small graphs and a large one take turns,
# and about as long as each other, so that other load slows them alike.
SCALING = """
x = vj.asarray(np.ones((4, 4), np.float32), requires_grad=True)

def chain(count):
    y = x
    for _ in range(count):
        y = vj.tanh(y * 0.5 + x)
    return y

def layers(count):
    y = x
    for _ in range(count):
        y = vj.softmax(y @ x) + y
    return y

def fan(count):
    parts = [(x * n).sum(n % 2) for n in range(count)]
    while len(parts) > 1:
        parts = [sum(parts[n : n + 4]) for n in range(0, len(parts), 4)]
    return parts[0]

def seconds(build, count):
    start = time.thread_time()
    loss = build(count).sum()
    vj.explain(loss, vj.grad(loss, x))
    return time.thread_time() - start

ratios = {}
for build, count in ((chain, 100), (layers, 30), (fan, 200)):
    turns = [
        (sum(seconds(build, count) for _ in range(10)) / 10, seconds(build, 10 * count))
        for _ in range(3)
    ]
    small, large = map(min, zip(*turns))
    ratios[build.__name__] = large / small
print(json.dumps(ratios))
"""


class Growth(DeviceTest):
    def measure(self, program):
        done = python(PRELUDE + textwrap.dedent(program), VARJIT_DEVICE=self.device)
        return json.loads(done.stdout)

    def assert_flat(self, early, late):
        """In 100,000 steps, a leak of 32 bytes a step would show."""
        self.assertLess(late["loss"], 1e-6)
        self.assertLess(late["host_bytes"] - early["host_bytes"], 2 * 2**20)
        for name in (
            "live_nodes",
            "live_bytes",
            "reserved_bytes",
            "cached_plans",
            "loaded_kernels",
        ):
            self.assertLessEqual(late[name], early[name], name)

    def test_a_hundred_thousand_steps(self):
        early, late = self.measure("STEPS, ROWS, COLUMNS = 100_000, 1, 1" + TRAINING)
        self.assert_flat(early, late)
        self.assertEqual(late["plans"], early["plans"])

    def test_the_same_with_no_shape_twice(self):
        # Each is planned anew, and the first fifth must fill the plan cache.
        steps = min(max(cases(25_000), 12_500), 100_000)
        early, late = self.measure(f"STEPS, ROWS, COLUMNS = {steps}, 4999, 21" + TRAINING)
        self.assert_flat(early, late)
        self.assertEqual(late["cached_plans"], 2048)
        self.assertEqual(late["plans"] - early["plans"], steps * 4 // 5)

    def test_loaded_kernels_are_bounded(self):
        program = """
            vj._core._limit_loaded_kernels(3)
            x, counts = vj.asarray([0.25, 4]), []
            for name in 2 * ("sqrt", "floor", "ceil", "square", "negative", "sign"):
                assert getattr(vj, name)(x).tolist() == getattr(np, name)([0.25, 4]).tolist()
                maps = open("/proc/self/maps").read().split()
                libraries = {word for word in maps if "/pointwise_" in word}
                counts.append(max(vj.stats()["loaded_kernels"], len(libraries)))
            print(counts)
        """
        self.assertEqual(self.measure(program), [1, 2] + [3] * 10)

    def test_ten_times_the_nodes(self):
        """A square law would take a hundred times as long."""
        for name, ratio in self.measure(SCALING).items():
            self.assertLess(ratio, 25, name)
