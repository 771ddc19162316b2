"""scan, against Python's loops."""

import ml_dtypes
import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, cases
from tests.support.loops import PLAIN, LoopTest, fused_loops, lorenz, lstm, normalised
from tests.support.schedules import ranked


def decay(o, h, xs, rate, reverse=False):
    return o.scan(lambda h, x: (vj.tanh(h * rate + x), h * x), h, xs, reverse=reverse)


class Scan(LoopTest):
    def test_a_recurrence_of_separate_items(self):
        for steps, shape, reverse in ((1, (), False), (11, (70, 3), True), (19, (5,), False)):
            with self.subTest(steps=steps):
                hosts = self.normal(*shape), self.normal(steps, *shape), self.normal()
                self.assertEqual(fused_loops(decay(vj, *map(vj.asarray, hosts))), ["thread_loop"])
                self.check(lambda o, *x, r=reverse: decay(o, *x, reverse=r), *hosts)

    def test_small_systems_with_shared_parameters(self):
        for shape in ((3,), (67, 3)):
            self.check(lorenz, self.normal(*shape), np.float32([10, 28, 8 / 3]))

    def test_steps_that_sum_the_whole_carry(self):
        for steps, reverse in ((1, False), (4, True), (5, False)):
            with self.subTest(steps=steps):
                hosts = self.normal(101), self.normal(steps, 101)
                self.assertEqual(
                    fused_loops(normalised(vj, *map(vj.asarray, hosts))), ["block_loop"]
                )
                self.check(lambda o, *x, r=reverse: normalised(o, *x, reverse=r), *hosts)

    def test_an_lstm(self):
        shapes = (5, 3, 40), (40, 144), (36, 144), (144,)
        self.check(lstm, *(self.normal(*shape) / np.float32(3) for shape in shapes))

    def test_items_that_take_a_block_each(self):
        def rod(o, u, rate):
            def step(u, _):
                edged = vj.pad(u, ((0, 0), (1, 1)))
                return u + rate * (edged[:, 2:] - 2 * u + edged[:, :-2]), u.max(-1)

            return o.scan(step, u, length=4)

        def chain(o, p, moves, seen):
            step = lambda p, x: (vj.logsumexp(p[..., None] + moves, -2) + moves[0, x], None)  # noqa: E731
            return o.scan(step, p, seen)[0]

        def mixed(o, u, rate):
            return o.scan(lambda u, _: (vj.roll(u, 1, 0) * rate + u[::-1], None), u, length=3)[0]

        u, rate = self.normal(3, 50), np.float32(0.2)
        for program, hosts, items in (
            (rod, (u, rate), 3),
            (mixed, (self.normal(34, 35), rate), 1),
            (chain, (self.normal(2, 33), self.normal(33, 33), np.array([4, 0, 32])), 2),
        ):
            kernels = vj.explain(program(vj, *map(vj.asarray, hosts)), target="sm_90").kernels
            found = [(k.template, k.schedule["items"]) for k in kernels if k.loop]
            self.assertEqual(found, [("block_loop", items)])
            self.check(program, *hosts)

    def test_sums_of_a_small_matrix_both_ways(self):
        def program(o, c, xs):
            return o.scan(lambda c, x: (c / c.sum(1, keepdims=True) / c.sum(0), c.T * x), c, xs)

        self.check(program, 1 + abs(self.normal(8, 8)), self.normal(3, 8, 8))

    def test_small_products_in_a_thread(self):
        def program(o, h, w, xs):
            return o.scan(lambda h, x: (vj.tanh(h @ w + x), None), h, xs)

        hosts = self.normal(50, 4), self.normal(4, 4) / np.float32(2), self.normal(6, 50, 4)
        self.assertEqual(fused_loops(program(vj, *map(vj.asarray, hosts))[0]), ["thread_loop"])
        self.check(program, *hosts)

    def test_carries_that_move_stay_or_are_replaced(self):
        def program(o, a, b, c, xs):
            def step(s, x):
                total = (s["a"] * x).sum()
                new = {"a": s["b"], "b": s["a"] + total, "same": s["same"], "new": c * 2}
                return new | {"twin": new["b"], "n": s["n"] + 1}, [x, s["twin"], c, None, s["n"]]

            init = {"a": a, "b": b, "same": c, "new": a, "twin": b, "n": vj.asarray(0)}
            return o.scan(step, init, xs)

        for size in (2, 45):
            self.check(program, *(self.normal(size) for _ in range(3)), self.normal(4, size))

    def test_a_carry_that_is_updated_in_part(self):
        def program(o, table, xs, places):
            def step(table, given):
                table = table * 1
                table[given[1]] = vj.sin(table[0] + given[0])
                return table, None

            def in_place(table, given):
                table = table[...]
                table[given[1]] = given[0]
                return table, table.sum()

            return [o.scan(f, table, (xs, places)) for f in (step, in_place)]

        self.check(program, self.normal(9, 40), self.normal(5, 40), np.array([3, 0, 8, 3, 1]))

    def test_slices_in_any_layout(self):
        def program(o, v, wide):
            views = wide.T, wide.T[::-1], vj.broadcast_to(wide[:, 0], (5, 41)), vj.ones((5, 41))
            xs = [x.astype(v.dtype) for x in views]
            return [normalised(o, v, x)[0] for x in xs], decay(o, v, xs[1], 0.5)

        self.check(program, self.normal(41), self.normal(41, 5))

    def test_results_that_are_views_of_what_a_call_stores(self):
        def program(o, c, xs):
            def step(c, x):
                views = (
                    vj.sort(x)[::-1],
                    vj.broadcast_to(vj.sort(-x)[0], x.shape),
                    vj.sort(c * x)[1:],
                )
                return vj.sort(c + x)[::-1], views

            return o.scan(step, c, xs)

        self.check(program, self.normal(5), self.normal(3, 5))

    def test_other_dtypes(self):
        def step(s, x):
            return (s[0] * x + 1, s[1] * 3 + 1, ~s[2], s[3] * 1j + x), s[1:3]

        for size in (3, 37):
            xs = vj.asarray(self.normal(5, size, dtype=ml_dtypes.bfloat16))
            init = xs[0], vj.ones(size, "uint8"), xs[1] > 0, vj.ones(size, "complex64")
            for fuse in (True, False):
                with vj.flag_scope(fuse=fuse):
                    found, right = (o.scan(step, init, xs) for o in (vj, PLAIN))
                    for x, y in zip(found[0] + found[1], right[0] + right[1], strict=True):
                        self.assert_equal(x, y.numpy())

    def test_a_table_is_neither_carried_nor_summed_at_each_step(self):
        def program(o, table, c, words):
            return o.scan(lambda s, i: ((s[0], vj.tanh(s[1] + s[0][i])), None), (table, c), words)

        hosts = self.normal(3000, 40), self.normal(40), self.rng.integers(3000, size=50)
        table, *rest = map(vj.asarray, hosts)
        kernels = vj.explain(vj.grad(program(vj, table, *rest)[0][1].sum(), table)).kernels
        self.assertLess(sum(k.bytes * (k.rounds or 1) for k in kernels), 4 * table.nbytes)
        self.check(program, *hosts[:2], hosts[2][:6])

    def test_numbers_take_the_dtype_of_what_they_meet(self):
        xs = np.arange(4, dtype=np.float64) / 3
        (total, count), ys = vj.scan(lambda c, x: ((c[0] + x, c[1] + 1), 2), (0, 0), xs)
        self.assert_equal(total, np.float64(0) + xs[1] + xs[2] + xs[3])
        self.assert_equal(count, 4, "int64")
        self.assert_equal(ys, [2] * 4)

    def test_no_steps_and_empty_arrays(self):
        h = vj.asarray(self.normal(3), requires_grad=True)
        last, ys = vj.scan(lambda h, x: (h * x, h), h, vj.zeros((0, 3)))
        self.assert_equal(ys, np.zeros((0, 3), np.float32))
        self.assert_equal(vj.grad(last.sum(), h), np.ones(3, np.float32))
        init = vj.zeros((0, 2)), h
        (none, last), ys = vj.scan(
            lambda c, x: ((c[0] + 1, c[1] * 2 + x.sum()), x), init, h[:, None][:, :0]
        )
        self.assertEqual((none.numpy().shape, ys.numpy().shape), ((0, 2), (3, 0)))
        self.assert_equal(last, h.numpy() * 8)
        self.assert_equal(vj.grad(last.sum(), h), np.full(3, 8, np.float32))

    def test_checkpoints(self):
        for steps, reverse in ((12, False), (11, True), (13, False)):
            with self.subTest(steps=steps):
                self.check(
                    lambda o, *x, r=reverse: normalised(o, *x, reverse=r, wrap=o.checkpoint),
                    self.normal(40),
                    self.normal(steps, 40),
                )

    def test_checkpoints_store_about_the_square_root_of_the_carries(self):
        start, p = vj.asarray(self.normal(4096, 3)), vj.asarray([10, 28, 8 / 3])
        peaks, found = [], []
        for wrap in (lambda f: f, vj.checkpoint):
            before = vj.stats()["live_bytes"]
            vj.reset_peak_bytes()
            loss = lorenz(vj, start * 0.01, p * 0.01, 400, wrap)[0].sum()
            found.append(vj.grad(loss, p).numpy())
            peaks.append((vj.stats()["peak_bytes"] - before) / start.nbytes)
            del loss
        self.assertTrue(400 < peaks[0] < 420 and peaks[1] < 3 * 20, peaks)
        np.testing.assert_allclose(*found, rtol=1e-3)

    def test_a_loop_with_no_gradient_stores_no_carry(self):
        start = vj.asarray(self.normal(4096, 3), requires_grad=True)
        before = vj.stats()["live_bytes"]
        vj.reset_peak_bytes()
        vj.eval(last := lorenz(vj, start, vj.asarray([1.0, 2, 3]), 100)[0])
        self.assertLess(vj.stats()["peak_bytes"] - before, 4 * start.nbytes)
        again = lorenz(vj, start, vj.asarray([1.0, 2, 3]), 100)[0]
        self.assert_equal(vj.grad(last.sum(), start), vj.grad(again.sum(), start).numpy())

    def test_each_step_draws_other_numbers_and_its_gradient_the_same(self):
        def both(wrap):
            vj.random.seed(3)
            x = vj.ones((9, 50))
            _, ys = vj.scan(wrap(lambda c, x: (c + 1, vj.nn.dropout(x, 0.5))), 0, x)
            vj.eval(gradient := vj.grad(ys.sum(), x), ys)
            self.assert_equal(gradient, ys.numpy())
            return ys.numpy()

        plain = both(lambda f: f)
        self.assertEqual(len(np.unique(plain, axis=0)), 9)
        np.testing.assert_array_equal(both(vj.checkpoint), plain)

    def test_second_derivatives(self):
        doubles = [self.normal(*s, dtype=np.float64) for s in ((2,), (3, 2), (), (35,), (2, 35))]
        vj.gradcheck(lambda *x: decay(vj, *x), doubles[:3], order=2)
        vj.gradcheck(lambda *x: normalised(vj, *x), doubles[3:], order=2)

    def test_under_jit_with_a_changing_number(self):
        def program(o, v, xs, rate):
            def step(v, x):
                return v * rate + x * v.mean() + vj.full(v.shape, rate), None

            return vj.value_and_grad(lambda v: o.scan(step, v, xs)[0].sum())(v)

        step = self.counted(lambda *given: program(vj, *given))
        for rate in (0.5, 0.25, 0.75, 0.5, 0.125):
            given = vj.asarray(self.normal(60)), vj.asarray(self.normal(6, 60)), rate
            for x, right in zip(step(*given), program(PLAIN, *given), strict=True):
                self.assert_close(x, right.numpy(), 1e-4, 1e-5)
        self.assertLessEqual(self.runs, 2)

    def test_a_bad_index_in_any_step_is_raised_by_what_depends_on_it(self):
        table = vj.asarray(self.normal(5, 40))
        for step in (lambda c, i: c[0] + table[i], lambda c, i: c[0] * table[i].sum()):

            def run(indices, step=step):
                init = table[0], table[1], table[2]
                f = lambda c, i: ((step(c, i), c[0], c[2] * 2), None)  # noqa: E731
                vj.eval(last := vj.scan(f, init, vj.asarray(indices))[0])
                return last

            self.assertEqual(run([1, 4, 2])[0].numpy().shape, (40,))
            own, later, apart = run([1, 7, 2])
            self.assertRaisesRegex(IndexError, "7", own.numpy)
            self.assertRaisesRegex(IndexError, "7", later.numpy)
            self.assert_equal(apart, table.numpy()[2] * 8)

    def test_a_body_with_streams_or_blocks(self):
        def program(o, x, y):
            def step(g, _):
                cost = ((x[:, None] - y[None]) ** 2).sum(-1)
                f = -vj.logsumexp(g - cost, 1)
                return -vj.logsumexp(f[:, None] - cost, 0), None

            return o.scan(step, y[:, 0], length=2)

        with ranked(streams=True) if self.device == "cuda" else ranked(blocks=40_000):
            self.check(program, self.normal(300, 2), self.normal(260, 2))

    def test_a_huge_operand_from_small_arrays_is_computed_in_each_step(self):
        def program(o, x, y, w):
            near = vj.exp(-((x[:, None] - y) ** 2).sum(-1)) + vj.sigmoid(x @ y.T) * 0.5
            return o.scan(lambda w, _: ((near * w).mean(1), None), w, length=3)[0]

        hosts = self.normal(90, 2), self.normal(90, 2), self.normal(90)
        with ranked(blocks=1 << 12):
            plan = vj.explain(found := program(vj, *map(vj.asarray, hosts)))
            self.assertLess(max(k.bytes for k in plan.kernels), 90 * 90 * 4)
            self.assert_close(found, program(PLAIN, *map(vj.asarray, hosts)).numpy(), 1e-5, 1e-7)

    def test_random_bodies(self):
        ops = (
            lambda a, b: vj.sin(a) * b,
            lambda a, b: a - b.mean(-1, keepdims=True),
            lambda a, b: vj.roll(a, 1, -1) + b,
            lambda a, b: vj.tanh(a + b[::-1]),
            lambda a, b: vj.cumsum(a, -1) / 8 + b,
            lambda a, b: vj.softmax(a * b),
            lambda a, b: a * vj.tanh(b.sum(0)),
            lambda a, b: a,
        )
        for seed in range(cases(12)):
            rng = np.random.default_rng(FIRST_SEED + seed)
            shape = tuple(rng.choice([1, 2, 3, 33], rng.integers(1, 3)))
            chosen = [(ops[rng.integers(len(ops))], *rng.integers(4 + k, size=2)) for k in range(4)]

            def program(o, a, b, w, xs, chosen=chosen, reverse=seed % 2 == 1):
                def step(carry, x):
                    values = [*carry, x, w]
                    for op, i, j in chosen:
                        values.append(op(values[i], values[j]))
                    return (values[-1], values[-3]), values[-2]

                return o.scan(step, (a, b), xs, reverse=reverse)

            hosts = [self.normal(*shape) for _ in range(3)], self.normal(seed % 4 + 2, *shape)
            with self.subTest(seed=seed):
                self.check(program, *hosts[0], hosts[1], ulps=2000)

    def test_mistakes_name_the_argument(self):
        x, outside = vj.ones((4, 3)), vj.zeros(())

        def updates(c, _):
            outside.assign(outside + 1)
            return c, None

        for error, message, arguments in (
            (
                ValueError,
                r"init\[1\] is float32\[3\].*carry\[1\] is float32\[\]",
                (lambda c, x: ((c[0], x.sum()), None), (0, x[0]), x),
            ),
            (
                TypeError,
                "init is float32.*carry is int32",
                (lambda c, x: (c.astype("int32"), x), x, x),
            ),
            (TypeError, "init is a tuple of 2.*a tuple of 1", (lambda c, x: (c[:1], x), (x, x), x)),
            (TypeError, r"must return \(carry, y\)", (lambda c, x: c, x, x)),
            (ValueError, r"xs\[0\] has 4 steps, but xs\[1\] has 3", (updates, 0, [x, x.T])),
            (ValueError, "length is 2, but xs has 4", (updates, 0, x, 2)),
            (ValueError, "xs has no axis", (updates, 0, outside)),
            (ValueError, "or a length", (updates, 0)),
            (ValueError, "length must be from 0", (updates, 0, None, -1)),
            (TypeError, r"init\['a'\] must be an array", (updates, {"a": "text"}, x)),
            (vj.JitError, "scan: a Var cannot be read", (lambda c, x: (c, float(x[0])), 0, x)),
            (vj.JitError, "scan: the function updates a Var", (updates, 0, x)),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                vj.scan(*arguments)
        self.assert_equal(outside, np.float32(0))
