"""A value that Python's loop or branch would not use must put no NaN in a gradient.

Each program takes the square root of 0 somewhere, so a zero seed would make one.
"""

import numpy as np

import varjit as vj
from tests.support.loops import LoopTest, fused_loops

TWO = np.float32(2)


def roots(o, c, xs, wrap=lambda f: f, reverse=False):
    return o.scan(wrap(lambda c, x: (vj.sqrt(c * x), c)), c, xs, reverse=reverse)[1]


def count_down(o, x, a):
    """A step reads the root that the step before has taken."""
    step = lambda s: (s[0] - 1, s[1] + a * s[2], vj.sqrt(s[0] - 1))  # noqa: E731
    return o.while_loop(lambda s: s[0] > 0, step, (x, a, vj.sqrt(x)), 6)[1]


class Absent(LoopTest):
    def test_a_carry_whose_last_value_is_unused(self):
        self.check(roots, TWO, np.float32([1, 1, 0]))
        self.check(lambda *x: roots(*x, reverse=True), TWO, np.float32([0, 1, 3]))
        c, xs = vj.ones(4096, requires_grad=True), vj.ones((9, 4096))
        self.assertEqual(fused_loops(vj.grad(roots(vj, c, xs).sum(), c)), ["thread_loop"] * 2)

    def test_with_checkpoints(self):
        for steps in (9, 11):
            xs = np.float32([*range(steps)][::-1])
            self.check(lambda o, *x: roots(o, *x, wrap=o.checkpoint), TWO, xs)

    def test_a_carry_whose_earlier_values_are_unused(self):
        def program(o, c, xs):
            step = lambda s, x: ((s[0] + x, vj.sqrt(s[0] * x)), None)  # noqa: E731
            return o.scan(step, (c, vj.sqrt(c - 2)), xs)[0]

        self.check(program, TWO, np.float32([0, 1, 0, 3]))

    def test_carries_that_are_used_in_turn(self):
        def program(o, a, xs):
            return o.scan(lambda s, x: ((s[1], vj.sqrt(s[0] * x)), None), (a, a * 3), xs)[0][1]

        self.check(program, TWO, np.float32([0, 1, 0, 3]))

    def test_a_weight_gets_nothing_from_an_unused_step(self):
        def program(o, h, w, xs):
            return o.scan(lambda h, x: (vj.sqrt((vj.log(x) * h) @ w), h), h, xs)[1]

        h, w, xs = (1 + abs(self.normal(*s)) for s in ((3, 40), (40, 40), (3, 3, 40)))
        xs[-1] = 0
        self.check(program, h, w, xs)

    def test_while_loop(self):
        for x in (3, 1, 0):
            self.check(count_down, np.float32(x), TWO)

    def test_mapped_items_that_stop_at_different_steps(self):
        def program(o, xs, a):
            return o.vmap(lambda x: count_down(o, x, a))(xs)

        def of_each(o, xs, a):
            return o.vmap(lambda x: vj.grad(count_down(o, x, a), [x, a], allow_unused=True))(xs)

        self.check(program, np.float32([3, 1, 0, 2]), TWO)
        self.check(of_each, np.float32([3, 1, 2]), TWO)

    def test_an_operand_of_the_branch_that_is_not_taken(self):
        def program(o, x, w):
            root = vj.sqrt(x)
            return [
                o.cond(x.min() > 0, lambda: root * 2, lambda: x),
                o.cond(x.min() <= 0, lambda: x, lambda: root @ w),
            ]

        w = self.normal(40, 40)
        for least in (0, 1):
            self.check(program, np.arange(least, least + 40, dtype=np.float32), w)
        xs = np.arange(80, dtype=np.float32).reshape(2, 40)
        self.check(lambda o, xs, w: o.vmap(lambda x: program(o, x, w))(xs), xs, w)

    def test_what_no_step_or_inner_branch_uses(self):
        def program(o, x, w):
            root, never = vj.sqrt(x), x < -1
            step = lambda c, p: (o.cond(p, lambda: c + root, lambda: c), None)  # noqa: E731
            inner = lambda: o.cond(never[0], lambda: vj.tanh(root @ w), lambda: x)  # noqa: E731
            replaced = o.checkpoint(lambda a, b: o.scan(lambda *_: (a * 2, None), b, length=3)[0])
            return o.scan(step, x, never)[0], o.cond(~never[0], inner, lambda: x), replaced(x, root)

        self.check(program, np.zeros(2, np.float32), self.normal(2, 2))

    def test_a_branch_guards_a_singular_matrix(self):
        def program(o, x):
            def guarded(x):
                y = vj.linalg.slogdet(vj.diag(x)).logabsdet
                return o.cond(vj.isfinite(y), lambda: y, lambda: x[0])

            return guarded(x[0]), o.vmap(guarded)(x)

        self.check(program, np.float32([[0, 1], [2, 3]]))

    def test_second_derivatives(self):
        def slope(o, c, xs):
            return vj.grad((roots(o, c, xs) ** 3).sum(), [c, xs])

        self.check(slope, TWO, np.float32([1, 3, 0]))


class GradientsInSteps(LoopTest):
    def test_one_that_would_go_back_through_earlier_steps_is_refused(self):
        w, xs = vj.asarray(2.0, requires_grad=True), vj.ones(3)

        def nested(c, x):
            return vj.scan(lambda d, _: (d, vj.grad(d * w, w)), c, xs)[1].sum() * w, None

        for step, init, given in (
            (lambda c, x: (c * w, vj.grad(c * w, w)), xs[0], xs),
            (lambda c, x: (c + x, vj.grad(c * w, w)), w, xs),
            (lambda c, x: (c + x, vj.grad(x * w, w)), xs[0], xs * w),
            (lambda s, x: ((s[1], s[1] * w), vj.grad(s[0] * w, w)), (xs[0], xs[1]), xs),
            (nested, xs[0], xs),
        ):
            with self.assertRaisesRegex(vj.GradError, "scan: a step takes the gradient"):
                vj.scan(step, init, given)

    def test_others_are_as_in_python(self):
        def program(o, w, xs):
            def step(s, x):
                own = vj.grad(vj.sin(w * x * s[1].detach()), w)
                _, partial = vj.value_and_grad(lambda v: v * v * s[1])(w)
                return (s[0] + own + partial, s[1] * w), None

            return o.scan(step, (w, w), xs)[0]

        self.check(program, TWO, self.normal(3))
