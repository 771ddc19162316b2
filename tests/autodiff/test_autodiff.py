"""The gradient interface, and what is kept of a value's history."""

import gc
import operator

import numpy as np

import varjit as vj
from tests.support import DeviceTest


class Interface(DeviceTest):
    def test_gradients_have_the_form_of_the_targets(self):
        a, b = vj.asarray([1.0, 2]), vj.asarray(3.0, "float16")
        before = vj.stats()["launches"]
        found = vj.grad((a * b).sum(), {"a": a, "more": [b, (a,)]})
        self.assertEqual(vj.stats()["launches"], before)
        self.assert_equal(found["a"], [3, 3], "float32")
        self.assert_equal(found["more"][0], 3, "float16")
        self.assert_equal(found["more"][1][0], [3, 3])

    def test_an_op_that_changes_nothing_is_still_a_target_of_its_own(self):
        x = vj.ones(2)
        y = x.reshape(2).astype("float32")
        self.assert_equal(vj.stack(vj.grad((2 * x + y).sum(), [x, y])), [[3, 3], [1, 1]])

    def test_seed_and_higher_derivatives(self):
        x = vj.asarray([1.0, 2])
        first = vj.grad(x**3, x, seed=[1, 10])
        second = vj.grad(first.sum(), x)
        self.assert_equal(vj.stack([first, second]), [[3, 120], [6, 120]])

    def test_an_unreached_target_is_an_error(self):
        x, y = vj.ones(2), vj.ones(2)
        with vj.no_grad():
            hidden = y * 2
        for loss in (x.sum(), (x * y.detach()).sum(), (x * hidden).sum(), (x * (y > 0)).sum()):
            with self.assertRaisesRegex(vj.GradError, r"targets\[1\].*allow_unused"):
                vj.grad(loss, [x, y])
            self.assert_equal(vj.grad(loss, y, allow_unused=True), [0, 0])

    def test_vjp_survives_reads_and_can_be_pulled_twice(self):
        def f(x, y):
            product = x * y
            self.assertEqual(product.tolist(), [6])
            return product, x

        (product, _), pullback = vj.vjp(f, vj.asarray([2.0]), vj.asarray([3.0]))
        self.assert_equal(product, [6])
        self.assert_equal(vj.concat(pullback(([1], [10]))), [13, 2])
        self.assert_equal(vj.concat(pullback(([2], [0]))), [6, 4])

    def test_vjp_and_value_and_grad_report_an_unreached_argument(self):
        def f(x):
            return x.detach().sum()

        for call in (vj.vjp(f, vj.ones(2))[1], lambda: vj.value_and_grad(f)(vj.ones(2))):
            self.assertRaisesRegex(vj.GradError, "allow_unused", call)
        self.assert_equal(vj.value_and_grad(f, allow_unused=True)(vj.ones(2))[1], [0, 0])

    def test_pulling_back_often_leaves_the_value_readable(self):
        host = self.normal(4, 8)
        x = vj.asarray(host)
        y, pullback = vj.vjp(lambda w: x[:, ::2] @ w, vj.eye(4))
        for _ in range(4):
            self.assert_equal(pullback(vj.eye(4))[0], host[:, ::2].T)
        self.assert_equal(y, host[:, ::2])

    def test_gradients_reach_vars_in_lists_and_in_random_parameters(self):
        a = vj.asarray(2.0)
        self.assertEqual(vj.grad(vj.sum([[a * a, 1], (a * 3, a)]), a).item(), 8)
        mean, std = vj.zeros(()), vj.ones(())
        z = vj.random.normal(4, mean, std)
        self.assert_close(vj.stack(vj.grad(z.sum(), [mean, std])), [4, z.sum().item()], 1e-6)

    def test_narrow_gradients_add_up_in_float32(self):
        x = vj.ones(1, "bfloat16")
        self.assert_equal(vj.grad(vj.stack([x] * 300).sum(), x), [300], "bfloat16")

    def test_value_and_grad(self):
        both = vj.value_and_grad(lambda k, p: (p["w"] ** 2).sum() * k, argnums=1)
        value, gradient = both(2, {"w": vj.asarray([1.0, 2])})
        self.assertEqual(value.item(), 10)
        self.assert_equal(gradient["w"], [4, 8])

    def test_a_random_mask_is_the_same_in_the_gradient(self):
        x = vj.ones(4096, requires_grad=True)
        y = x * (vj.random.uniform(4096) > 0.5)
        value = y.numpy()
        self.assert_equal(vj.grad(y.sum(), x), value)


class History(DeviceTest):
    def chain(self, x):
        steps = [vj.exp(x)]
        for f in (vj.softmax, lambda y: y.cumsum(), lambda y: y[::-1] * x, vj.sum):
            steps.append(f(steps[-1]))
        return steps

    def test_reading_never_changes_a_gradient(self):
        host = self.normal(8)
        x = vj.asarray(host)
        expected = vj.grad(self.chain(x)[-1], x).numpy()
        for read in range(5):
            for marked in (True, False):
                x = vj.asarray(host, requires_grad=marked)
                steps = self.chain(x)
                repr(steps[read])
                if marked:
                    self.assert_close(vj.grad(steps[-1], x), expected, atol=1e-6)
                else:
                    with self.assertRaisesRegex(vj.GradError, "requires_grad"):
                        vj.grad(steps[-1], x, allow_unused=True)

    def test_reading_unrelated_values_is_no_error(self):
        p, target, q = (vj.asarray([value]) for value in (1.0, 2.0, 3.0))
        k = p + q
        vj.eval(target * 1, k)
        self.assert_equal(vj.grad(k * target, target), [4])

    def test_updating_a_marked_intermediate_hides_no_gradient(self):
        for marked in (True, False):
            x = vj.asarray([1.0, 2], requires_grad=marked)
            h = x * 2
            h.requires_grad = True
            h += 1
            h @= vj.eye(2)
            self.assertTrue(h.requires_grad)
            if marked:
                self.assert_equal(vj.grad((h + x).sum(), x), [3, 3])
            else:
                self.assertRaises(vj.GradError, vj.grad, (h + x).sum(), x)

    def test_a_marked_accumulator_hides_no_gradient(self):
        def twice(h, y):
            h += y
            h *= 2

        def read_first(h, y):
            vj.eval(y)
            h += y

        updates = (operator.iadd, vj.Var.assign, lambda h, y: operator.setitem(h, 0, y[0]), twice)
        for update in (*updates, *map(vj.jit, updates), read_first):
            for marked in (True, False) * 3:  # so that jit gets to rerun
                x, other = vj.asarray([1.0, 2], requires_grad=marked), vj.asarray([1.0, 2])
                h = vj.zeros(2, requires_grad=True)
                update(h, x * 3)
                with self.assertRaisesRegex(vj.GradError, r"in place.*x = x \+ y|was freed"):
                    vj.grad((h + x).sum(), x)
                self.assert_equal(vj.grad((h + other).sum(), [h, other])[1], [1, 1])

    def test_nor_one_that_a_jitted_function_makes(self):
        def accumulate(x):
            h, y = vj.zeros(2, requires_grad=True), x * 3
            h += y
            return (h + x + y).sum(), y

        x = vj.asarray([1.0, 2])
        for f in (accumulate, vj.jit(accumulate)):
            loss, y = f(x)
            for target in (x, y):
                self.assertRaisesRegex(vj.GradError, "in place", vj.grad, loss, target)

        def cut_only(x, y):
            h = vj.zeros(2, requires_grad=True)
            h += y
            return vj.grad((h + x).sum(), x)

        self.assertRaisesRegex(vj.GradError, "in place", vj.jit(cut_only), x, x * 2)

    def test_an_update_from_a_gradient_or_under_no_grad_cuts_history_silently(self):
        def gradient(w, x):
            return vj.grad((w * x).sum(), w)

        def through_state(w, x):
            momentum = 0.5 * gradient(w, x) * x
            vj.eval(momentum)
            w -= momentum

        def launched(w, x):
            vj.eval(g := gradient(w, x))
            return g

        apply, launched = vj.jit(operator.isub), vj.jit(launched)
        for update in (
            lambda w, x: w.assign(w - x * gradient(w, x)),
            vj.jit(lambda w, x: w.assign(w - x * gradient(w, x))),
            lambda w, x: apply(w, gradient(w, x)),
            lambda w, x: w.assign(w - launched(w.detach(), x)),
            through_state,
            vj.no_grad()(lambda w, x: w.assign(x)),
        ):
            x, w = vj.asarray([1.0, 2]), vj.zeros(2, requires_grad=True)
            w += x
            for _ in range(5):
                update(w, x)
                self.assert_equal(vj.grad((w * x).sum(), x), w.detach().numpy())

    def test_a_total_that_is_never_read_stays_flat_in_memory(self):
        w, total, seen = vj.ones(100, requires_grad=True), vj.zeros(()), []
        for _ in range(100):
            loss = (vj.asarray(np.ones(100, np.float32)) * w).mean()
            w -= vj.grad(loss, w)
            total += loss
            vj.eval(w)
            seen.append(vj.stats()["live_bytes"])
        self.assertLessEqual(max(seen[50:]), max(seen[:50]))
        self.assert_close(total, 50.5, 1e-5)

    def test_marking_too_late_is_an_error(self):
        x = vj.asarray([1.0, 2])
        y = x * x
        vj.eval(y)
        x.requires_grad = True
        with self.assertRaises(vj.GradError):
            vj.grad((y + x).sum(), x)

    def test_history_goes_with_the_marked_var(self):
        gc.collect()
        before = vj.stats()["live_bytes"]
        x = vj.asarray(self.normal(1000), requires_grad=True)
        loss = vj.cumsum(vj.exp(x)).sum()
        vj.eval(loss)
        self.assertGreaterEqual(vj.stats()["live_bytes"] - before, 4000)
        del x
        self.assertEqual(vj.stats()["live_bytes"] - before, 4)

    def test_state_that_is_only_read_through_its_users_stays_flat_in_memory(self):
        shift = vj.sparse.CSR(([1.0] * 3, [1, 2, 0], [0, 1, 2, 3]), shape=(3, 3))
        for step in (vj.softmax, lambda x: shift @ x, lambda x: (x[:, None] * x).mean(1)):
            x, seen = vj.asarray([0.1, 0.2, 0.3]), []
            for _ in range(20):
                x = step(x)
                x.sum().item()
                seen.append(vj.stats()["live_nodes"])
            self.assertLessEqual(max(seen[10:]), max(seen[:10]), seen)

    def test_training_stays_flat_in_memory(self):
        data = vj.asarray(self.normal(16, 8))
        w, momentum, total = vj.ones(8, requires_grad=True), vj.zeros(8), vj.zeros(())
        seen = []
        for _ in range(40):
            loss = ((data @ w) ** 2).mean()
            momentum = 0.5 * momentum + vj.grad(loss, w)
            w -= 0.1 * momentum
            total += loss
            total.item()
            seen.append([vj.stats()[name] for name in ("live_nodes", "live_bytes", "plans")])
        self.assertTrue(w.requires_grad)
        self.assertLess(loss.item(), 1e-2)
        self.assertTrue(np.all(np.max(seen[20:], 0) <= np.max(seen[:20], 0)), seen)
