"""Each ordered pair of transforms, one inside the other, against plain Python loops in float64.

A *form* makes a function f(x, w) of another, with a result of x's shape. It is written in a
`library`, which has either varjit's transforms or Python's loops. Each use of the inner function
gets an `x` from the transform, and a `w` that it closes over.
"""

import itertools
from types import SimpleNamespace

import numpy as np

import varjit as vj
from tests.support import FIRST_SEED, DeviceTest, cases
from tests.support.loops import PLAIN
from varjit import nn

SHAPE = (2, 3)


def vmap(library, f, x, w, choices):
    return library.vmap(lambda row: f(row, w))(x)


def scan(library, f, x, w, choices):
    def step(carry, row):
        new = f(0.5 * carry + row, w)
        return new, new * carry

    carry, ys = library.scan(step, vj.cos(x[0]), x, reverse=choices.reverse)
    return ys + carry


def while_loop(library, f, x, w, choices):
    """It takes up to 3 steps, by the data, so that the items of a `vmap` differ."""

    def body(state):
        total, y = state
        return total + 1, f(y, w) + 0.5 * y

    limit = 1.5 + 2 * vj.sin(3 * x.sum())
    return library.while_loop(lambda s: s[0] < limit, body, (vj.zeros((), x.dtype), x), 3)[1]


def cond(library, f, x, w, choices):
    """Each branch would give NaN where the other is taken."""

    def if_true(x):
        return f(x, w) * vj.sqrt(1 + vj.sign(x.sum()) * 2)

    def if_false(x):
        return f(x * w, w) + vj.sqrt(1 - 2 * vj.sign(x.sum()) * (1 + w * w))

    return library.cond(x.sum() > 0, if_true, if_false, x)


def checkpoint(library, f, x, w, choices):
    return library.checkpoint(lambda x: vj.sin(f(x, w)) * x)(x)


FORMS = vmap, scan, while_loop, cond, checkpoint
INNERMOST = (
    lambda x, w: vj.tanh(x * w + 0.3),
    lambda x, w: vj.sin(x + w * x.sum()),
    lambda x, w: w * x / (1 + (x * x).mean()),
)


def nested(library, outer, inner, choices):
    def middle(x, w):
        return inner(library, choices.innermost, x, w, choices)

    return lambda x, w: outer(library, middle, x, w, choices)


def derivatives(f, x, w, seed, tangents):
    """The value, its gradients, and its derivative along `tangents`."""
    y, pullback = vj.vjp(f, x, w)
    return [y, *pullback(seed, allow_unused=True), vj.jvp(f, (x, w), tangents)[1]]


class Nesting(DeviceTest):
    def draw(self):
        x, seed, along_x = map(vj.asarray, self.normal(3, *SHAPE, dtype=np.float64))
        w, along_w = (vj.asarray(self.normal(dtype=np.float64)) for _ in range(2))
        return x, w, seed, (along_x, along_w)

    def check(self, outer, inner):
        self.rng = np.random.default_rng([FIRST_SEED, FORMS.index(outer), FORMS.index(inner)])
        choices = SimpleNamespace(
            innermost=INNERMOST[self.rng.integers(len(INNERMOST))],
            reverse=bool(self.rng.integers(2)),
        )
        f, looped = (nested(library, outer, inner, choices) for library in (vj, PLAIN))
        jitted = self.counted(lambda *given: derivatives(f, *given))
        for _ in range(cases(4) + 1):
            given = self.draw()
            with vj.flag_scope(lazy=False):  # so that all the pairs share a few kernels
                expected = [x.numpy() for x in derivatives(looped, *given)]
            for results in (derivatives(f, *given), jitted(*given)):
                vj.eval(results)
                for found, wanted in zip(results, expected, strict=True):
                    self.assert_close(found, wanted, 1e-10, 1e-12)
                    self.assertTrue(np.isfinite(wanted).all())
        self.assertEqual(self.runs, 1)
        self.assertTrue(vj.gradcheck(f, given[:2], order=2))

    def test_a_gradient_draws_the_random_numbers_of_its_value(self):
        """The function is linear, so it is x times its gradient. No two rows share a mask."""
        repeats = {
            "vmap": vj.vmap,
            "scan": lambda f: lambda x: vj.scan(lambda _, row: (None, f(row)), None, x)[1],
            "checkpoint": vj.checkpoint,
        }
        x = vj.asarray(self.normal(4, 4, 64, dtype=np.float64))
        for outer, inner in itertools.product(repeats, repeat=2):
            f = repeats[outer](repeats[inner](lambda x: nn.dropout(x, 0.5)))

            def masks(x, f=f):
                y, pullback = vj.vjp(f, x)
                return y / x, pullback(vj.ones_like(y))[0]

            jitted, rows = vj.jit(masks), set()
            with self.subTest(outer=outer, inner=inner):
                for forward, backward in (masks(x), jitted(x), jitted(x)):
                    self.assert_equal(backward, forward.numpy())
                    rows |= set(map(bytes, forward.numpy().reshape(16, 64) > 0))
                self.assertEqual(len(rows), 3 * 16)


def add_test(outer, inner):
    name = f"test_{inner.__name__}_in_{outer.__name__}"
    setattr(Nesting, name, lambda self: self.check(outer, inner))


for pair in itertools.product(FORMS, repeat=2):
    add_test(*pair)
