"""A recorded step that repeats is run without making its nodes. Nothing else may show that."""

import threading

import numpy as np

import varjit as vj
from tests.support import DeviceTest


def count(name):
    return vj.stats()[name]


class Reruns(DeviceTest):
    def stepper(self, wrap):
        w, total = vj.asarray(np.ones(3, np.float32), requires_grad=True), vj.asarray(np.float32(0))

        def step(x, rate):
            y = vj.tanh(x * w + vj.random.normal(3) + np.arange(3, dtype=np.float32))
            loss = (y * y).sum()
            w.assign(w - rate * vj.grad(loss, w))
            total.assign(total + loss.detach())
            return loss, y

        vj.random.seed(1)
        return wrap(step), w, total

    def test_the_results_are_those_of_plain_calls(self):
        data, found = vj.asarray(self.normal(40, 3)), []
        for wrap in (lambda f: f, vj.jit):
            step, w, total = self.stepper(wrap)
            before = count("reruns")
            results = [step(data[i], 0.1 / (1 + i))[0] for i in range(0, 40, 4)]
            found.append([x.tolist() for x in (*results, w, total)])
        self.assertEqual(*found)
        self.assertGreaterEqual(count("reruns") - before, 7)  # so each slice had the same plan

    def test_inputs_that_lie_otherwise_or_are_pending(self):
        total = vj.asarray(np.zeros((2, 2), np.float32))
        add = vj.jit(lambda x: total.assign(total + x))
        x, before = np.arange(4, dtype=np.float32).reshape(2, 2), count("reruns")
        for i in range(5):
            turned = vj.asarray(x).T
            vj.eval(turned)
            for given in (vj.asarray(x), turned, vj.asarray(x) * i, vj.full((2, 2), 1.0 * i)):
                add(given)
        self.assert_equal(total, 15 * x + 5 * x.T + 10)
        self.assertGreaterEqual(count("reruns") - before, 8)

    def test_lost_history_is_still_an_error(self):
        step, *_ = self.stepper(vj.jit)
        before = count("reruns")
        for _ in range(5):
            x = vj.asarray(self.normal(3))
            loss, y = step(x, 0.1)
            for target in (x, y):
                with self.assertRaisesRegex(vj.GradError, "was freed"):
                    vj.grad(loss + target.sum(), target)
        self.assertGreater(count("reruns"), before)

    def test_so_is_a_lost_path_between_results(self):
        state = vj.asarray(np.ones(3, np.float32))

        @vj.jit
        def f(x):
            state.assign(state / 2 + x)
            y = x * 2
            return y, (y * state).sum()

        for _ in range(5):
            y, loss = f(np.ones(3, np.float32))
            for target in (y, state):
                self.assertRaises(vj.GradError, vj.grad, loss + target.sum(), target)

    def test_history_that_is_needed_is_kept(self):
        calls = vj.asarray(np.float32(0))

        @vj.jit
        def f(x):
            calls.assign(calls + 1)
            return (x * x).sum()

        for i in range(5):
            leaf = vj.asarray(np.float32([i, 1]), requires_grad=True)
            derived = leaf * 2
            vj.eval(derived)
            self.assertEqual(vj.grad(f(leaf) + f(derived), leaf).tolist(), [10 * i, 10])

    def test_a_bad_index_reaches_only_its_own_result(self):
        table, calls = vj.asarray(self.normal(3)), vj.asarray(np.int64(0))

        @vj.jit
        def pick(i):
            calls.assign(calls + 1)
            return table[i]

        results = [pick(np.array(i)) for i in (0, 1, 2, 0, 7, 1)]
        self.assertRaisesRegex(IndexError, "index 7", results.pop(4).item)
        self.assertEqual([x.item() for x in results], table.numpy()[[0, 1, 2, 0, 1]].tolist())
        self.assertEqual(calls.item(), 6)

    def test_state_that_is_most_of_the_memory_is_not_held_twice(self):
        state = [vj.asarray(np.zeros(1 << 22, np.float32)) for _ in range(6)]
        step = vj.jit(lambda: [x.assign(x + 1) for x in state])
        vj.reset_peak_bytes()
        before = count("reruns"), count("live_bytes")
        for _ in range(5):
            step()
        self.assertLessEqual(count("peak_bytes") - before[1], 4 << 22)
        self.assertEqual(count("reruns") - before[0], 3 if self.device == "cuda" else 0)
        self.assertEqual(state[5][7].item(), 5)

    def test_what_still_refers_to_old_state_keeps_its_value(self):
        x = vj.asarray(np.zeros(1000, np.float32))
        step = vj.jit(lambda: x.assign(x + 1))

        def evaluated(y):
            vj.eval(y)
            return y

        kept = []
        for keep in (
            lambda: x.detach(),
            lambda: x * 1,
            lambda: evaluated(x[3:]),
            lambda: vj.from_dlpack(x),
        ):
            for _ in range(4):
                step()
            kept.append(keep())
        step()
        self.assertEqual([set(y.tolist()) for y in (*kept, x)], [{4}, {8}, {12}, {16}, {17}])

    def test_state_that_is_read_elsewhere_or_later(self):
        def step(a, b, c, d, e):
            a[...] = a + a[::-1]
            old = b.copy()
            b[...] = b + 1
            c[...] = c * 2 + old.sum() + e[:, None]
            d[...] = d + d.T
            e[...] = e + 1

        hosts = [self.rng.integers(0, 2, s) for s in (1 << 19, 9, (7, 1 << 16), (600, 600), 7)]
        arrays, recorded, before = list(map(vj.asarray, hosts)), vj.jit(step), count("reruns")
        for _ in range(7):
            step(*hosts)
            recorded(*arrays)
        for pair in zip(arrays, hosts, strict=True):
            self.assert_equal(*pair)
        self.assertGreater(count("reruns"), before)

    def test_a_profile_sees_every_call(self):
        step, *_ = self.stepper(vj.jit)
        x = vj.asarray(self.normal(3))
        for _ in range(4):
            step(x, 0.1)
        with vj.profile(lines=False) as profile:
            for _ in range(4):
                step(x, 0.1)
        self.assertEqual(sum(e.calls for e in profile.evaluations), 4)

    def test_check_nan_costs_nothing_once_it_is_off(self):
        step, *_ = self.stepper(vj.jit)
        with vj.flag_scope(check_nan=True):
            x = vj.asarray(self.normal(3)) * 2
            vj.eval(x)
        before = count("reruns")
        for _ in range(6):
            step(x, 0.1)
        self.assertGreaterEqual(count("reruns") - before, 3)

    def test_check_nan_sees_a_late_call(self):
        def checked_log(x):
            with vj.flag_scope(check_nan=True):
                return vj.log(x)

        def same(x):
            return x

        # The log is checked inside the function, or before it and still pending.
        for inside, outside, good in ((checked_log, same, same), (same, checked_log, vj.log)):
            total = vj.asarray(np.zeros(3, np.float32))
            add = vj.jit(lambda x, total=total, inside=inside: total.assign(total + inside(x)))
            for _ in range(5):
                add(good(vj.asarray(np.ones(3, np.float32))))
            with self.assertRaisesRegex(FloatingPointError, "log made a NaN"):
                add(outside(vj.asarray(-np.ones(3, np.float32))))

    def test_threads_lose_no_update(self):
        total = vj.asarray(np.zeros(1 << 18, np.float32))
        add = vj.jit(lambda: total.assign(total + 1))
        threads = [threading.Thread(target=lambda: [add() for _ in range(100)]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.assert_equal(total, np.full(1 << 18, 400, np.float32))
