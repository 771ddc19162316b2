"""vj.Function."""

import gc
import weakref
from collections import Counter, deque
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from types import SimpleNamespace

import numpy as np

import varjit as vj
from tests.support import DeviceTest


class Exp(vj.Function):
    """Its forward has no gradient of its own, so all orders must come from backward."""

    def forward(self, x):
        self.y = vj.exp(x.detach())
        return self.y

    def backward(self, seed):
        return seed * self.y


class Scaled(vj.Function):
    """Its gradient is wrong on purpose, to tell it from that of the ops."""

    def __init__(self, factor=10):
        self.factor = factor

    def forward(self, x, step=1.0):
        self.kept = {"x": [x], "step": step}
        return x * step

    def backward(self, seed):
        return seed * self.kept["x"][0] * self.kept["step"] * self.factor


class Sine(vj.Function):
    def forward(self, x):
        self.host = x.numpy()
        return vj.asarray(np.sin(self.host))

    def backward(self, seed):
        return seed.numpy() * np.cos(self.host)


@dataclass(frozen=True, slots=True)
class Settings:
    mask: object


def function(forward, backward):
    return type("Mine", (vj.Function,), {"forward": forward, "backward": backward}).apply


class Functions(DeviceTest):
    def setUp(self):
        super().setUp()
        self.x = vj.asarray([1.0, 2, 3])

    def test_the_rule_replaces_that_of_the_ops(self):
        for call, factor in ((Scaled.apply, 10), (Scaled(3), 3), (Scaled(4).apply, 4)):
            y = call(self.x, step=2.0)
            self.assert_equal(vj.grad(y.sum(), self.x), np.float32([2, 4, 6]) * factor)
            self.assert_equal(y, [2, 4, 6])

    def test_higher_derivatives_through_results_and_other_saved_vars(self):
        def cube(self, x):
            self.square = x * x
            return self.square * x

        cubed = function(cube, lambda self, seed: 3 * self.square * seed)
        self.assertTrue(vj.gradcheck(lambda x: Exp.apply(x) * cubed(x), [self.x], 2))
        self.assert_close(
            vj.jvp(Exp.apply, [self.x], [self.x])[1], np.exp([1, 2, 3]) * [1, 2, 3], 1e-6
        )

    def test_several_results_and_arguments(self):
        calls = []

        def backward(self, by_sum, by_label, by_order, by_product):
            calls.append((by_label, by_order))
            return {"x": by_sum + by_product * 2}, None, [None, by_sum * 3]

        f = function(
            lambda self, d, n, pair: (d["x"] + pair[1], "label", d["x"] > 1, d["x"] * n), backward
        )
        other, unused = vj.asarray([5.0]), vj.asarray([7.0])
        total, label, order, product = f({"x": self.x}, 2, [unused, other])
        self.assertEqual((label, order.dtype), ("label", vj.bool))
        by_x, by_other, by_unused = vj.grad((total + product).sum(), [self.x, other, unused])
        self.assert_equal(vj.concat([by_x, by_other, by_unused]), [3, 3, 3, 9, 0])
        self.assertEqual(calls, [(None, None)])
        self.assert_equal(vj.grad(product.sum(), self.x), [2, 2, 2])

    def test_a_sparse_argument(self):
        a = vj.sparse.CSR((self.x, [0, 1, 1], [0, 2, 3]), (2, 2))
        f = function(lambda self, a: a.data * 2, lambda self, seed: seed * 5)
        self.assert_equal(vj.grad(f(a).sum(), a.data), [5, 5, 5])

    def test_numpy_inside(self):
        self.assertTrue(vj.gradcheck(lambda x: Sine.apply(x * 2) ** 2, [self.x]))

    def test_reading_in_backward_loses_no_history(self):
        before = vj.cumsum(self.x * 2)
        reader = function(lambda self, x: x * 1, lambda self, seed: seed.numpy())
        gradient = vj.grad((reader(before) * before.detach()).sum(), self.x)
        self.assert_equal(gradient, [40, 36, 24])

    def test_a_seed_that_is_cut_off_is_no_zero_in_jvp(self):
        for backward in (
            vj.no_grad()(lambda self, seed: seed * vj.ones(3)),
            lambda self, seed: vj.full(3, seed.item()),
        ):
            total = function(lambda self, x: x.sum(), backward)
            self.assert_equal(vj.grad(total(self.x), self.x), [1, 1, 1])
            with self.assertRaisesRegex(vj.GradError, "cannot be differentiated again"):
                vj.jvp(total, self.x, self.x)
        flat = function(lambda self, x: vj.floor(x), lambda self, seed: vj.zeros_like(seed))
        self.assert_equal(vj.jvp(flat, self.x, self.x)[1], [0, 0, 0])

    def test_numpy_on_a_scalar(self):
        x = vj.asarray(1.0)
        self.assert_close(vj.grad(Sine.apply(x), x), np.cos(1), 1e-6)

    def test_an_incomplete_gradient_is_an_error(self):
        def keep(self, x):
            self.x = x
            return x

        half_hidden = function(keep, lambda self, seed: seed * vj.asarray(self.x.numpy()))
        self.x.requires_grad = True
        for f in (Sine.apply, half_hidden):
            first = vj.grad((f(self.x) * self.x).sum(), self.x)
            with self.assertRaisesRegex(vj.GradError, "cannot be differentiated again"):
                vj.grad(first.sum(), self.x)
        weight = vj.ones(3)
        y = function(lambda self, x: x * weight, lambda self, seed: seed)(self.x) + weight
        self.assert_equal(vj.grad(y.sum(), self.x), [1, 1, 1])
        with self.assertRaisesRegex(vj.GradError, r"Mine: forward uses a Var of shape \(3,\)"):
            vj.grad(y.sum(), weight)

    def test_a_number_that_was_read_is_no_constant_in_a_second_derivative(self):
        def keeping(what):
            def forward(self, x):
                self.x, self.kept = x, what(x)
                return vj.asarray(x.numpy() ** 2)

            return forward

        def second(forward, backward):
            x = vj.asarray(3.0, requires_grad=True)
            first = vj.grad(function(forward, backward)(x), x)
            self.assert_equal(first, 6)
            return vj.grad(first + x, x)

        for forward, backward in (
            (keeping(vj.Var.item), lambda self, seed: seed * 2 * self.kept),
            (keeping(lambda x: vj.full((), x.item())), lambda self, seed: seed * 2 * self.kept),
            (keeping(lambda x: None), lambda self, seed: seed * 2 * self.x.item()),
        ):
            self.assertRaisesRegex(vj.GradError, "read to the host", second, forward, backward)
        for backward in (
            lambda self, seed: seed * 2 * self.x * self.kept,
            lambda self, seed: seed * 2 * self.x * bool(repr(seed * self.x)),
        ):
            self.assert_equal(second(keeping(lambda x: x.numpy() > 0), backward), 3)

    def test_nor_is_a_var_that_forward_reads_but_is_not_passed(self):
        weight = vj.asarray(2.0)
        y = function(lambda self, x: x * weight.item(), lambda self, seed: seed * 2)(self.x)
        self.assertRaisesRegex(vj.GradError, "not an argument", vj.grad, y.sum() + weight, weight)

    def test_backward_sees_host_data_as_it_was(self):
        def forward(self, x, kept, unwrap, with_a_var):
            self.kept, self.unwrap = (x, kept) if with_a_var else (kept,), unwrap
            return x

        def backward(self, seed):
            return seed * vj.asarray(np.float32(self.unwrap(self.kept[-1]))), None, None, None

        def nested(x, depth):
            return nested(Settings(x), depth - 1) if depth else x

        with self.assertRaisesRegex(ValueError, "nest more than 100 deep"):
            function(forward, backward)(self.x, nested(0, 200), None, False)
        for wrap, unwrap in (
            (lambda mask: mask, lambda kept: kept),
            (lambda mask: {"masks": deque([mask])}, lambda kept: kept["masks"][0]),
            (lambda mask: SimpleNamespace(inner=Settings(mask)), lambda kept: kept.inner.mask),
            (lambda mask: nested(mask, 20), lambda kept: attrgetter("mask" + ".mask" * 19)(kept)),
            (lambda mask: lambda: mask, lambda kept: kept()),
            (lambda mask: partial(list, mask), lambda kept: kept()),
        ):
            for with_a_var in (False, True):
                for mask in (np.array([True, False, True]), [1, 0, 1], bytearray([1, 0, 1])):
                    y = function(forward, backward)(self.x, wrap(mask), unwrap, with_a_var)
                    mask[0] = 0
                    self.assert_equal(vj.grad(y.sum(), self.x), [1, 0, 1])

    def test_so_does_the_gradient_of_a_kernel(self):
        body = "for (i64 i : each(x.size)) y[i] = x[i];"
        total, mask = 0, np.ones(3, np.float32)
        for factor in (1, 10):
            total += vj.code(
                {"x": self.x},
                {"y": self.x},
                cpu=body,
                cuda=body,
                gradient=lambda v, seeds: {"x": seeds["y"] * mask * factor},  # noqa: B023
            ).sum()
            mask[0] = 0
        self.assert_equal(vj.grad(total, self.x), [1, 11, 11])

    def test_what_backward_writes_reaches_the_caller(self):
        class Watched(vj.Function):
            def __init__(self):
                self.log, self.last, self.notes = [], np.zeros(3), SimpleNamespace(seen=0)

            def forward(self, x):
                self.log.append("forward")
                return x

            def backward(self, seed):
                self.log.append("backward")
                self.last[:] = self.notes.seen = seed.tolist()
                return seed * 2

        watched = Watched()
        vj.grad(watched(watched(self.x)).sum(), self.x)
        self.assertEqual(watched.log, ["forward"] * 2 + ["backward"] * 2)
        self.assertEqual((watched.last.tolist(), watched.notes.seen), ([2] * 3, [2] * 3))

    def test_the_writes_of_several_backward_calls_add_up(self):
        def forward(self, x, notes):
            self.notes = notes
            notes.counts["both"] += 1
            notes.scale = float(notes.counts["both"])
            return x

        def backward(self, seed):
            notes = self.notes
            notes.calls += 1
            notes.counts["both"] += 1
            notes.counts["new"] += 0.5
            notes.total += 1
            notes.text += "b"
            notes.scales.append(notes.scale)
            return seed, None

        def slope(x):
            return vj.grad(op(op(op(x, notes), notes), notes).sum(), x)

        op = function(forward, backward)
        for call in (slope, vj.jit(slope)):
            notes = SimpleNamespace(
                calls=0, counts=Counter(), total=np.zeros(1), text="", scales=[]
            )
            for done in (3, 6, 9):
                call(self.x)
                self.assertEqual(
                    (notes.calls, notes.total[0], notes.text), (done, done, "b" * done)
                )
                self.assertEqual(notes.counts, {"both": 2 * done, "new": done / 2})
            self.assertEqual(notes.scales, [3, 2, 1, 9, 8, 7, 15, 14, 13])

    def test_host_data_that_backward_only_reads_lets_jit_replay(self):
        def forward(self, x):
            self.mask, self.sizes = mask, [1, 2]
            return x

        mask = np.ones(3, np.float32)
        op = function(forward, lambda self, seed: seed * self.mask)
        slope = vj.jit(vj.value_and_grad(lambda x: op(x).sum()))
        for _ in range(4):
            self.assert_equal(slope(self.x)[1], mask)
        self.assertGreaterEqual(slope.info().replays, 2)  # `copy` changes the class once

    def test_updates_in_place_reach_neither_side(self):
        def forward(self, x):
            x *= 2
            return x

        self.assert_equal(function(forward, None)(self.x) + self.x, [3, 6, 9])
        seen = vj.asarray(self.x)
        y = Scaled.apply(seen)
        seen += 1
        self.assert_equal(vj.grad(y.sum(), self.x), [10, 20, 30])

    def test_what_is_saved_goes_with_the_history(self):
        def forward(self, x):
            self.host = np.ones(3)
            saved.append(weakref.ref(self.host))
            return x * 2

        saved = []
        gc.disable()
        self.addCleanup(gc.enable)
        y = function(forward, None)(self.x)
        self.assertIsNotNone(saved[0]())
        vj.eval(y)
        self.assertIsNone(saved[0]())
        self.x.requires_grad = True
        counts = []
        for _ in range(30):
            self.x -= 0.01 * vj.grad(Exp.apply(self.x).sum(), self.x)
            vj.eval(self.x)
            counts.append(vj.stats()["live_nodes"])
        self.assertEqual(counts[-1], counts[5])

    def test_under_jit(self):
        Scaled.apply(vj.ones(1))  # copy.copy notes a class's slots in it, the first time
        f = self.counted(lambda x, step: Scaled.apply(x, step=step))
        for values, step in (([1.0, 2], 2.0), ([3.0, 4], 2.0), ([3.0, 4], 0.5)):
            x = vj.asarray(values)
            self.assert_equal(vj.grad(f(x, step).sum(), x), np.float32(values) * step * 10)
        self.assertEqual(self.runs, 2)

    def test_mistakes(self):
        def differentiate(forward, backward):
            return vj.grad(function(forward, backward)(self.x, 2).sum(), self.x)

        def same(self, x, n):
            return x

        for error, message, forward, backward in (
            (TypeError, "forward must return a Var", lambda self, x, n: x.numpy(), None),
            (TypeError, "a flat tuple", lambda self, x, n: (x, [x]), None),
            (ValueError, r"needs 2 gradient\(s\), got 1", same, lambda self, seed: seed),
            (
                ValueError,
                r"shape \(3,\) got a gradient of shape \(2,\)",
                same,
                lambda self, g: (g[:2], None),
            ),
            (TypeError, "must be an array or None, got str", same, lambda self, g: ("g", None)),
            (NotImplementedError, "Mine needs a method backward", same, vj.Function.backward),
            (KeyError, "own", same, lambda self, seed: {}["own"]),
        ):
            with self.subTest(message), self.assertRaisesRegex(error, message):
                differentiate(forward, backward)
        with self.assertRaisesRegex(TypeError, "pass Vars by position"):
            Scaled.apply(x=self.x)
        self.assert_equal(vj.grad(Scaled.apply(self.x).sum(), self.x), [10, 20, 30])
