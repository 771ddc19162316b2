"""Concatenations, updates and the gradients of slices cost what their parts do."""

import functools
import itertools
import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import varjit as vj
from tests.support import DeviceTest, cases, evaluate, wide
from tests.support.schedules import first_match, ranked

LARGE = (520, 1024)  # which gets the schedules of large arrays


def moved(*results):
    return sum(kernel.bytes for kernel in vj.explain(*results).kernels)


def added_peak(f):
    vj.reset_peak_bytes()
    before = vj.stats()["live_bytes"]
    f()
    return vj.stats()["peak_bytes"] - before


class Concatenation(DeviceTest):
    def test_many_parts_are_read_and_written_once(self):
        a = self.normal(70, 32, 256)
        parts = [vj.asarray(part) for part in a]
        y = vj.stack([part * 2 for part in parts], axis=1)
        self.assertEqual(moved(y), 2 * a.nbytes)
        for target in ("cpu", "sm_90"):
            self.assertLessEqual(len(vj.explain(y, target=target).kernels), 3)
        self.assert_equal(y, np.moveaxis(a, 0, 1) * 2)

    def test_the_elementwise_users_of_many_parts_are_written_with_them(self):
        a, w = self.normal(30, 16, 256), self.normal(30, 1)
        y = vj.stack([vj.asarray(part) for part in a], axis=1) * vj.asarray(w) + 1
        self.assertLessEqual(moved(y := y.reshape(16, -1)), 2 * a.nbytes + 30 * w.nbytes)
        self.assert_equal(y, (np.moveaxis(a, 0, 1) * w + 1).reshape(16, -1))

    def test_a_long_chain_of_such_users_and_two_concatenations(self):
        a = self.normal(40, 64)
        first, second = (vj.concat([vj.asarray(part) for part in b]) for b in (a, a[::-1]))
        x, exact = vj.asarray(a.ravel()), a.ravel()
        for _ in range(5):
            other, others = x, a.ravel()
            for _ in range(30):
                other, others = other * 0.5 + 1, others * 0.5 + 1
            first, exact = first + other, exact + others
        self.assert_equal(first - second, exact - a[::-1].ravel())

    def test_many_interleaved_parts(self):
        a = self.normal(40, 300)
        y = vj.stack([vj.asarray(part) for part in a], axis=-1)
        self.assertLessEqual(moved(y), 4 * a.nbytes)
        self.assert_equal(y, a.T)

    def test_each_element_computes_only_its_own_costly_part(self):
        def encoded(xp, x, join):
            parts = [f(x * 2.0**k) for k in range(10) for f in (xp.sin, xp.cos)]
            return getattr(xp, join)(parts, axis=-1)

        def sines(kernel):
            sizes = re.findall(r"< (\d+)", kernel.ir.partition("\n")[0])
            return kernel.ir.count("= sin(") * math.prod(map(int, sizes))

        a = self.normal(5000, 3)
        for join in ("concat", "stack"):
            y = encoded(vj, vj.asarray(a), join)
            self.assert_close(y, encoded(np, wide(a), join), 0, 2e-7)
            y = encoded(vj, vj.asarray(self.normal(100_000, 8)), join)
            for result, target in itertools.product(
                (y, y.reshape(-1, 160).cumsum(1)), ("cpu", "sm_90")
            ):
                kernels = vj.explain(result, target=target).kernels
                self.assertEqual(sum(map(sines, kernels)), y.size // 2)

    def test_a_slice_reads_only_its_own_part(self):
        a, b = self.normal(4, 6), self.normal(4, 9)
        y = vj.concat([vj.asarray(a), vj.asarray(b)], axis=1)[:, 7:] + 1
        (kernel,) = vj.explain(y).kernels
        self.assertEqual(kernel.ir.count("load"), 1)
        self.assertNotIn(" if ", kernel.ir)
        self.assert_equal(y, b[:, 1:] + 1)

    def test_aligned_parts_share_one_load_whose_address_is_chosen(self):
        programs = {
            "scaled": lambda xp, x: x * 2 + 1,
            "padded": lambda xp, x: xp.pad(x, [(1, 0), (8, 8), (0, 0)]),
            "strided": lambda xp, x: x[:, ::2] * 2,
            "reduced": lambda xp, x: x - xp.max(x, axis=(1, 2), keepdims=True),
            "scanned": lambda xp, x: xp.cumsum(x, axis=2),
        }
        for (name, f), (dtype, axis) in zip(
            list(programs.items()) * 2,
            itertools.cycle([("float32", 1), ("float16", 2), ("float64", 1), ("float16", 1)]),
        ):
            with self.subTest(name, dtype=dtype, axis=axis):
                shapes = [(37, n, 48) if axis == 1 else (37, 48, n) for n in (88, 24, 40, 8, 56)]
                parts = [np.round(self.normal(*shape)).astype(dtype) for shape in shapes]
                y = f(vj, vj.concat([vj.asarray(part) for part in parts], axis=axis))
                ranks, _ = first_match(y, {"by_address": lambda selects: len(selects) == 4})
                with ranked(*ranks):
                    self.assert_equal(y, f(np, np.concatenate(parts, axis)))

    def test_a_part_with_another_use_keeps_its_own_load(self):
        a, b, c = (self.normal(300, n, 64) for n in (9, 5, 7))
        x, y, z = map(vj.asarray, (a, b, c))
        total = vj.concat([x, y, z], axis=1) + vj.pad(y, [(0, 0), (9, 7), (0, 0)])
        self.assert_equal(total, np.concatenate([a, 2 * b, c], axis=1))

    def test_padding_keeps_its_address_affine(self):
        a = self.normal(5, 8)
        y = vj.pad(vj.asarray(a), [(2, 1), (3, 0)], constant_values=7)
        (kernel,) = vj.explain(y).kernels
        self.assertIn("[8*i0 + i1 - 19] if ", kernel.ir)
        self.assert_equal(y, np.pad(a, [(2, 1), (3, 0)], constant_values=7))

    def test_margins_of_any_mode_need_no_division(self):
        a = self.normal(3, 6, 8)
        for mode in ("edge", "reflect", "wrap"):
            y = vj.pad(vj.asarray(a), [(0, 0), (2, 2), (2, 3)], mode)
            self.assertNotIn("clamp", "".join(kernel.ir for kernel in vj.explain(y).kernels))
            self.assert_equal(y, np.pad(a, [(0, 0), (2, 2), (2, 3)], mode))

    def test_what_lies_in_the_padding_raises_no_fault(self):
        table, picks = self.normal(3), np.array([1, 2, 3, 3, 1])
        y = vj.pad(vj.asarray(table)[(vj.asarray(picks) * 9 - 9) // 9], 4)
        self.assert_equal(y, np.pad(table[picks - 1], 4))
        with self.assertRaisesRegex(IndexError, "index 3 is out of range"):
            vj.pad(vj.asarray(table)[vj.asarray(picks)], 4).numpy()


class Updates(DeviceTest):
    def setUp(self):
        super().setUp()
        self.a = self.normal(*LARGE)
        self.x = vj.asarray(self.a) + 0
        evaluate(self.x)

    def test_an_array_that_nothing_else_needs_is_updated_where_it_lies(self):
        rows = np.array([5, 300, 7])
        for key, value in (
            (np.s_[77], lambda x: 3.0),
            (np.s_[:, 9:40:3], lambda x: x[:, 8:39:3] * 2),
            (np.s_[1:60], lambda x: x[:59]),
            (rows, lambda x: x[rows + 1]),
        ):
            with self.subTest(key=key):
                self.a[key] = np.copy(value(self.a))
                self.x[key] = value(self.x)
                self.assertLess(added_peak(lambda: evaluate(self.x)), self.a.nbytes // 4)
                self.assert_equal(vj.copy(self.x), self.a)

    def launches(self):
        before = vj.stats()["launches"]
        self.assertLess(added_peak(lambda: evaluate(self.x)), self.a.nbytes // 4)
        return vj.stats()["launches"] - before

    def test_one_kernel_reads_and_writes_a_part_unless_it_would_read_what_it_wrote(self):
        for key, value, launches in (
            (np.s_[3:90, 5:1000], lambda x, y: x[3:90, 5:1000] * y[:87, :1] + 1, 1),
            (np.s_[:, 9:200:3], lambda x, y: x[:, 9:200:3] ** 2 - x[:, 300:364], 1),
            (np.s_[:, -1], lambda x, y: x[:, 1], 1),
            (np.s_[:50], lambda x, y: x[50:100][::-1] + x[51], 1),
            (np.s_[:50], lambda x, y: x[:50] + x[49], 2),
            (np.s_[:50], lambda x, y: x[:50, ::-1], 2),
            (np.s_[:99, :99], lambda x, y: x[:99, :99].T, 2),
        ):
            with self.subTest(key=key, launches=launches):
                other = self.normal(*LARGE)
                self.a[key] = np.copy(value(self.a, other))
                self.x[key] = value(self.x, vj.asarray(other))
                self.assertEqual(self.launches(), launches)
                self.assert_equal(vj.copy(self.x), self.a)

    def test_a_chain_of_such_updates(self):
        for u in (self.x, self.a):
            u[0], u[:, 0] = u[-2], 7
            u[-1] = u[1]
            u[:, -1] = u[:, 1]
        self.assertEqual(self.launches(), 4)
        self.assert_equal(self.x, self.a)

    def test_each_schedule_of_such_a_kernel_updates_an_element_once(self):
        self.a = self.rng.integers(0, 9, (4100, 1031)).astype(np.float32)
        evaluate(x := vj.asarray(self.a) + 0, weights := vj.asarray(self.a[:999, :1]))
        for rank in range(cases({"cpu": 1, "cuda": 12}[self.device])):
            x[7:1006] += weights
            with ranked(3 * rank):
                evaluate(x)
            self.a[7:1006] += weights.numpy()
            self.assert_equal(vj.copy(x), self.a)

    def test_a_part_that_is_still_wanted_keeps_its_old_value(self):
        part, old = self.x[:9], self.a[:9].copy()
        doubled = self.x[:9] * 2
        later = doubled + 1
        self.x[:9] = doubled
        del doubled
        evaluate(self.x)
        self.assert_equal(part, old)
        self.assert_equal(later, old * 2 + 1)
        self.assert_equal(self.x[:9], old * 2)

    def test_a_part_with_another_user_is_stored_so_that_the_rest_is_not_copied(self):
        part = self.x[:9] * 2
        self.x[:9] = self.x[20:29] = part
        total = part.sum(0)
        del part
        self.assertEqual(self.launches(), 3)
        self.a[:9] = self.a[20:29] = self.a[:9] * 2
        self.assert_equal(self.x, self.a)
        self.assert_close(total, wide(self.a[:9]).sum(0), atol=1e-5)

    def test_a_long_update_on_the_cpu_stores_its_part_and_so_can_be_interrupted(self):
        x = vj.asarray(np.zeros((4096, 4096), np.float32))
        x[:1024] = functools.reduce(lambda t, _: vj.tan(t), range(40), x[:1024])
        self.assertEqual([len(vj.explain(x, target=t).kernels) for t in ("cpu", "sm_90")], [3, 2])

    def test_a_scatter_that_combines_is_in_place_too(self):
        rows, updates = np.array([5, 300, 5]), self.rng.integers(-3, 4, (3, LARGE[1]))
        self.x = vj.round(self.x).copy()
        evaluate(self.x)
        self.x = self.x.scatter_add(rows, updates.astype(np.float32))
        self.assertEqual(self.launches(), 1)
        np.add.at(expected := self.a.round(), rows, updates)
        self.assert_equal(self.x, expected)

    def test_threads_that_all_ask_for_an_update_make_it_once(self):
        x = vj.zeros((4000, 2000)).copy()
        with ThreadPoolExecutor(4) as threads:
            for _ in range(30):
                evaluate(x)
                x[:1000] += 1
                list(threads.map(vj.eval, [x] * 4))
        self.assert_equal(x.sum(1)[998:1002], np.float32([60_000, 60_000, 0, 0]))

    def test_a_compiled_call_updates_in_place(self):
        @vj.jit
        def write(cache, row, where):
            cache[3] += row
            cache[where] = row

        row, where = vj.asarray(self.a[0]), vj.asarray([9, 77])
        for _ in range(4):
            added = added_peak(lambda: write(self.x, row, where))
            self.a[3] += self.a[0]
            self.a[[9, 77]] = self.a[0]
        self.assertLess(added, self.a.nbytes // 4)
        self.assert_equal(self.x, self.a)

    def test_the_last_of_several_updates_stays_whatever_their_layout(self):
        rows, updates = self.rng.integers(0, 7, (40, 50)), self.normal(LARGE[1], 50, 40)
        self.x[vj.asarray(rows.T).T] = vj.asarray(updates).T
        for row, update in zip(rows.ravel(), updates.T.reshape(2000, -1), strict=True):
            self.a[row] = update
        self.assert_equal(self.x, self.a)

    def test_whatever_else_refers_to_the_old_value_keeps_it(self):
        def evaluated(y):
            evaluate(y)
            return y

        holders = {
            "a Var": (lambda x: x.detach(), lambda a: a),
            "a pending view": (lambda x: x[3], lambda a: a[3]),
            "an evaluated view": (lambda x: evaluated(x.T), lambda a: a.T),
            "a pending result": (lambda x: x.max(0), lambda a: a.max(0)),
        }
        for value, (name, (hold, expected)) in enumerate(holders.items(), 10):
            with self.subTest(name):
                held, old = hold(self.x), expected(self.a.copy())
                self.x[3] = self.a[3] = value
                evaluate(self.x)
                self.assert_equal(held, old)
                self.assert_equal(vj.copy(self.x), self.a)
                del held

    def test_an_update_between_two_others_keeps_its_value(self):
        self.x[0] = self.a[0] = 1
        between, old = self.x.detach(), self.a.copy()
        self.x[0] = self.a[0] = 2
        evaluate(self.x)
        self.assert_equal(between, old)
        self.assert_equal(self.x, self.a)

    def test_history_keeps_the_old_value(self):
        w = vj.ones(LARGE[1], requires_grad=True)
        loss = (self.x * w).sum()
        evaluate(loss)
        self.x[0] = 0
        evaluate(self.x)
        self.assert_close(vj.grad(loss, [w])[0], wide(self.a).sum(0), atol=1e-3)

    def test_under_jit(self):
        @vj.jit
        def write(cache, row):
            cache[3] = row + cache[4]
            cache[4] = cache[3] * 0.5

        for step in range(6):
            held, old = (self.x.detach(), self.a.copy()) if step == 4 else (None, None)
            row = self.normal(LARGE[1])
            write(self.x, vj.asarray(row))
            self.a[3] = row + self.a[4]
            self.a[4] = self.a[3] * 0.5
            self.assert_equal(vj.copy(self.x), self.a)
            if held is not None:
                self.assert_equal(held, old)

    def test_a_recurrence_down_the_rows(self):
        held = self.x.detach()
        for i in range(1, 200):
            self.x[i] = self.x[i - 1] * 0.5 + self.x[i]
            self.a[i] = self.a[i - 1] * 0.5 + self.a[i]
        self.assertLess(moved(self.x), 2 * self.a.nbytes + 6 * self.a[:200].nbytes)
        self.assertLess(added_peak(lambda: evaluate(self.x)), 1.5 * held.size * 4)
        self.assert_equal(self.x, self.a)

    def test_pending_steps_of_a_stencil(self):
        for u in (self.x, self.a):
            for _ in range(20):
                around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
                u[1:-1, 1:-1] += 0.125 * (around - 4 * u[1:-1, 1:-1])
        for target in (None, "sm_90"):
            kernels = vj.explain(self.x, target=target).kernels
            self.assertLessEqual(sum(kernel.bytes for kernel in kernels), 40 * self.a.nbytes)
            self.assertLessEqual(len({kernel.source for kernel in kernels}), 3)
        self.assert_equal(self.x, self.a)


def by_index(xs):
    return sum((xs[t] * xs[t]).sum() for t in range(len(xs)))


def by_unstack(xs):
    return sum((x * x).sum() for x in vj.unstack(xs))


def by_split(xs):
    return sum((x * x).sum() for x in vj.split(xs, len(xs) // 2))


def by_overlapping_slices(xs):
    pairs = sum((xs[t : t + 2] ** 2).sum() for t in range(len(xs) - 1))
    return (pairs + (xs[0] ** 2 + xs[-1] ** 2).sum()) / 2


def by_assignment(xs):
    out = vj.zeros(xs.shape)
    for t in range(len(xs)):
        out[t] = xs[t] * 2
    return (out * out).sum() / 4


class Loops(DeviceTest):
    def test_bytes_are_linear_in_the_steps(self):
        for loss in (by_index, by_unstack, by_split, by_overlapping_slices, by_assignment):
            with self.subTest(loss.__name__):
                counts = []
                for steps in (300, 30):
                    a = self.normal(steps, 64)
                    xs = vj.asarray(a, requires_grad=True)
                    results = (value := loss(xs)), *vj.grad(value, [xs])
                    counts.append(moved(*results))
                self.assertLess(counts[0], 13 * counts[1])
                self.assert_close(results[1], 2 * wide(a), 1e-6)

    def test_a_loss_over_chunks_holds_few_of_their_arrays(self):
        a, b = self.normal(32, 128, 64) / 8, self.normal(64, 2048)
        h, w = vj.asarray(a), vj.asarray(b, requires_grad=True)
        loss = sum(vj.logsumexp(h[i] @ w, axis=1).sum() for i in range(32))
        (gradient,) = vj.grad(loss, [w])
        # A chunk's scores and their gradient; a total, four terms and their sum; and small arrays.
        expected = 2 * (128 * 2048 * 4) + 6 * b.nbytes + a.nbytes
        self.assertLess(added_peak(lambda: evaluate(loss, gradient)), expected)
        rows = wide(a).reshape(-1, 64)
        weights = np.exp(rows @ wide(b))
        self.assert_close(gradient, rows.T @ (weights / weights.sum(1, keepdims=True)), atol=1e-4)
