"""while_loop and cond, against Python's."""

import numpy as np
import scipy.sparse

import varjit as vj
from tests.support.loops import PLAIN, LoopTest, fused_loops, square_root
from tests.support.schedules import ranked


def shrink(o, v, w, max_steps=30):
    """It takes several kernels for a step, and its carries cannot be updated in place."""

    def step(s):
        return s[1], vj.tanh(s[0] @ w) / 2, s[2] + s[0].sum()

    return o.while_loop(lambda s: (s[0] * s[0]).sum() > 0.05, step, (v, v / 2, v[0]), max_steps)


def either(o, x, w):
    return o.cond(x.sum() > 0, lambda x: (vj.sqrt(x.sum()) * x @ w, 1), lambda x: (w @ x, 2), x)


class While(LoopTest):
    def test_in_a_thread(self):
        self.assertEqual(fused_loops(square_root(vj, vj.asarray([9.0, 2]))), ["thread_loop"])
        for a in (1, [200, 2, 7]):
            self.check(square_root, np.float32(a))

    def test_steps_that_sum_the_whole_carry(self):
        v, w = self.normal(45), self.normal(45, 45) / np.float32(6)
        for scale, most in ((1, 30), (1, 3), (1, 0), (0.001, 30)):
            with self.subTest(scale=scale, most=most):
                self.check(lambda o, *x, m=most: shrink(o, *x, m), v * np.float32(scale), w)

    def test_a_carry_that_only_the_condition_reads_gets_no_gradient(self):
        def program(o, b):
            step = lambda s: (x := s[0] + (b - s[0]), vj.sqrt(((b - x) ** 2).sum()))  # noqa: E731
            return o.while_loop(lambda s: s[1] > 1e-6, step, (b * 0, b.sum()), 9)[0]

        self.check(program, np.float32([1, 2]))

    def test_a_bad_index_ends_a_loop_with_no_limit(self):
        table = vj.asarray([1, 2, 3, 200, 4])

        def search(start):
            return vj.while_loop(lambda i: table[i] < 99, lambda i: i + 1, start)

        for fuses in (True, False):
            with ranked(fuses_loops=fuses):
                self.assert_equal(vj.vmap(search)(vj.asarray([0, 3, -4])), [3, 3, -2])
                self.assertRaisesRegex(IndexError, "5", search(4).item)
                self.assertRaisesRegex(IndexError, "5", vj.vmap(search)(vj.asarray([0, 4])).numpy)

    def test_many_carries(self):
        def program(o, x):
            init = [x[k : k + 40] for k in range(14)]
            step = lambda s: [*s[1:], s[0] / 4]  # noqa: E731
            return o.while_loop(lambda s: abs(s[0]).sum() > 10, step, init, 20)

        self.check(program, self.normal(54))

    def test_with_no_limit_it_has_no_gradient(self):
        a = vj.asarray(1e6)
        root, steps = square_root(vj, a, None)
        self.assertRaisesRegex(vj.GradError, "max_steps", vj.grad, root, a)
        self.assert_equal(steps, square_root(PLAIN, a, None)[1].numpy())

    def test_conjugate_gradients_replay_with_other_counts(self):
        matrix = scipy.sparse.diags([-1.0, 2.1, -1.0], [-1, 0, 1], (300, 300)).tocsr()
        a = vj.sparse.from_scipy(matrix)

        def solve(o, b, tolerance):
            def step(s):
                x, r, p, square, count = s
                alpha = square / (p @ (q := a @ p))
                x, r = x + alpha * p, r - alpha * q
                return x, r, r + (r @ r) / square * p, r @ r, count + 1

            return o.while_loop(lambda s: s[3] > tolerance, step, (b * 0, b, b, b @ b, 0))[::4]

        for run in (lambda *given: solve(vj, *given), vj.jit(lambda *given: solve(vj, *given))):
            for tolerance in (1e-20, 1e-4, 1e9, 1e-10, 1e-20, 1e-2):
                b = vj.asarray(self.normal(300, dtype=np.float64))
                (x, count), (right, steps) = run(b, tolerance), solve(PLAIN, b, tolerance)
                self.assert_close(x, right.numpy(), 1e-9, 1e-9)
                self.assertEqual(count.item(), steps)

    def test_mapped_items_stop_by_themselves(self):
        a = np.float32([1, 200, 2, 7, 1e4] * 20)
        self.assertEqual(fused_loops(vj.vmap(lambda a: square_root(vj, a))(a)), ["thread_loop"])
        self.check(lambda o, a: o.vmap(lambda a: square_root(o, a))(a), a[:5])
        v = self.normal(3, 45) * np.float32([[1], [0.001], [0.1]])
        w = self.normal(45, 45) / np.float32(6)
        self.check(lambda o, v, w: o.vmap(lambda v: shrink(o, v, w))(v), v, w)

    def test_an_item_that_has_stopped_raises_nothing_and_makes_no_nan(self):
        def walk(o, i, x, table):
            step = lambda s: (s[0] + 1, s[1] * table[s[0]])  # noqa: E731
            return o.while_loop(lambda s: s[0] < len(table), step, (i, x), 9)

        def descend(o, x, by):
            return o.while_loop(lambda x: x > 0, lambda x: vj.sqrt(x) - by, x, 9)

        hosts = np.array([0, 4, 2]), self.normal(3), self.normal(4)
        self.check(lambda o, i, x, t: o.vmap(lambda *s: walk(o, *s, t))(i, x), *hosts)
        hosts = np.float32([90, -1, 3]), np.float32(1.1)
        self.check(lambda o, x, by: o.vmap(lambda x: descend(o, x, by))(x), *hosts)

    def test_nested_in_each_other_and_in_scan(self):
        def program(o, v, w, xs):
            def outer(s):
                return shrink(o, s[0] + v, w)[1] * 3, s[1] + 1

            def step(v, x):
                return o.while_loop(lambda s: s[1] < 2, outer, (v + x, vj.asarray(0)), 3)

            return o.scan(step, v, xs)

        self.check(
            program, self.normal(40), self.normal(40, 40) / np.float32(6), self.normal(2, 40)
        )

    def test_second_derivatives(self):
        vj.gradcheck(lambda a: square_root(vj, a)[0], [np.float64([5, 3])], order=2)
        v, w = (
            self.normal(34, dtype=np.float64),
            vj.asarray(self.normal(34, 34) / 6).astype("float64"),
        )
        vj.gradcheck(lambda v: shrink(vj, v, w, 3), [v], order=2)

    def test_a_profile_counts_the_steps(self):
        given = vj.asarray(self.normal(45)), vj.asarray(self.normal(45, 45))
        with vj.profile() as profile, ranked(fuses_loops=False):
            vj.eval(shrink(vj, *given, 5))
        looped = [row.calls for row in profile.kernels if "tanh" in row.ops]
        self.assertEqual(set(looped), {5})

    def test_mistakes(self):
        x = vj.ones(3)
        for error, message, arguments in (
            (
                ValueError,
                r"cond returns must be one bool, got bool\[3\]",
                (lambda x: x > 0, abs, x),
            ),
            (TypeError, "cond returns must be a bool, got float32", (vj.sum, abs, x)),
            (ValueError, r"init is float32\[3\].*float32\[\]", (lambda x: x.any(), vj.sum, x)),
            (vj.JitError, "while_loop: a Var cannot be read", (lambda x: bool(x.any()), abs, x)),
            (TypeError, "max_steps must be an int", (vj.any, abs, x, 2.5)),
            (TypeError, "body must be a function", (vj.any, x, x)),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                vj.while_loop(*arguments)


class Cond(LoopTest):
    def test_each_branch(self):
        x, w = abs(self.normal(40)), self.normal(40, 40)
        for sign in (1, -1):
            self.check(lambda o, *given: either(o, *given)[0], sign * x, w)
            self.assertEqual(either(vj, vj.asarray(sign * x), w)[1].item(), 1 if sign > 0 else 2)

    def test_the_branch_that_is_not_taken_raises_nothing_and_makes_no_nan(self):
        def program(o, x, i):
            def look_up():
                return vj.log(x[0]) * x[i]

            def root():
                return vj.sqrt(x[0])

            return [
                o.cond(i < len(x), look_up, lambda: x[1]),
                o.cond(i >= len(x), lambda: x[1], look_up),
                o.cond(x[0] > 0, root, lambda: x[0] ** 2),
                o.cond(x[0] < 0, lambda: x[i % 3], look_up),
            ]

        xs, indices = np.float32([[2, 3, 4], [-2, 3, 4]]), np.array([2, 9])
        for x, i in zip(xs, indices, strict=True):
            self.check(program, x, i)
        self.check(lambda o, *given: o.vmap(lambda *x: program(o, *x))(*given), xs, indices)
        x = vj.ones(3)
        self.assertRaises(IndexError, vj.cond(x.any(), lambda: x[vj.asarray(5)], x.sum).numpy)

    def test_check_nan_sees_only_the_branch_that_is_taken(self):
        x = vj.asarray(-4.0)
        with vj.flag_scope(check_nan=True):
            self.assertEqual(vj.cond(x > 0, vj.sqrt, vj.negative, x).item(), 4)
            self.assertRaises(FloatingPointError, vj.cond(x < 0, vj.sqrt, vj.negative, x).item)

    def test_a_number_takes_the_dtype_of_the_other_branch(self):
        x = vj.asarray(np.float64(0.1))
        self.assert_equal(vj.cond(x > 0, lambda: 0.3, lambda: x), np.float64(0.3))
        self.assert_equal(vj.cond(x < 0, lambda: x, lambda: 2), np.float64(2))

    def test_cheap_branches_fuse(self):
        x = vj.asarray(2.0)
        step = lambda c, _: (vj.cond(c < 20, lambda c: c * x, lambda c: c, c), None)  # noqa: E731
        last = vj.scan(step, 1.0, length=7)[0]
        gradient = vj.grad(last, x)
        self.assertEqual(fused_loops([last, gradient]), ["thread_loop"] * 2)
        self.assertEqual((last.item(), gradient.item()), (32, 80))

    def test_in_a_scan_and_mapped(self):
        def program(o, x, w, xs):
            return o.scan(lambda c, x: (vj.tanh(either(o, c + x, w)[0]), c), x, xs)

        x, w, xs = self.normal(3, 40), self.normal(40, 40) / np.float32(9), self.normal(5, 40)
        self.check(program, x[0], w, xs)
        self.check(lambda o, x, *rest: o.vmap(lambda x: program(o, x, *rest))(x), x, w, xs)

    def test_second_derivatives(self):
        x, w = abs(self.normal(3, dtype=np.float64)), self.normal(3, 3, dtype=np.float64)
        for sign in (1, -1):
            vj.gradcheck(lambda *given: either(vj, *given)[0], [sign * x, w], order=2)

    def test_mistakes(self):
        x = vj.ones(3)
        for error, message, arguments in (
            (
                ValueError,
                r"if_true\[1\] is float32\[3\].*if_false\[1\] is float32\[\]",
                (True, lambda: (x, x), lambda: (x, x[0])),
            ),
            (
                TypeError,
                "if_true is a list of 1, but that of if_false is float32",
                (True, lambda: [x], lambda: x),
            ),
            (ValueError, "pred must be one bool", (x > 0, abs, abs, x)),
            (vj.JitError, "cond: the function updates a Var", (True, lambda: x.assign(x), list)),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                vj.cond(*arguments)
