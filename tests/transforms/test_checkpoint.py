"""vj.checkpoint gives what the plain function gives, in less memory."""

import copy
import pickle

import numpy as np

import varjit as vj
from tests.support import DeviceTest
from varjit import nn
from varjit._transforms.checkpoint import is_checkpointed


def plain(f):
    return f


class Block(nn.Module):
    def __init__(self, width):
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attention = nn.SelfAttention(width, 2, causal=True, dropout_p=0.1)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        x = x + self.dropout(self.attention(self.first(x)))
        return x + self.dropout(self.down(nn.gelu(self.up(self.second(x)))))


class Case(DeviceTest):
    def var(self, *shape, marked=True):
        return vj.asarray(self.normal(*shape, dtype=np.float64), requires_grad=marked)

    def assert_as_plain(self, program):
        """program(wrap) gives a list of Vars."""
        results = []
        for wrap in (plain, vj.checkpoint):
            vj.random.seed(0)
            self.rng = np.random.default_rng(0)
            results.append(program(wrap))
        for expected, found in zip(*results, strict=True):
            self.assert_close(found, expected.numpy(), 1e-12, 1e-13)


class Gradients(Case):
    def test_gradcheck(self):
        def f(x, w):
            return vj.checkpoint(lambda x: nn.dropout(vj.tanh(x @ w), 0.3) * x)(x)

        self.assertTrue(vj.gradcheck(f, [self.var(2, 3), self.var(3, 3)], order=2))

    def test_nested(self):
        def f(x, w):
            inner = vj.checkpoint(lambda x: vj.sin(x * w))
            return vj.checkpoint(lambda x: inner(inner(x) + w))(x)

        self.assertTrue(vj.gradcheck(f, [self.var(3), self.var(3)], order=2))

    def test_trees_and_results_with_no_gradient(self):
        def program(wrap):
            x, y = self.var(3), self.var(3)

            def f(given, *, scale):
                a = vj.exp(given["x"]) * scale
                return {"a": a, "more": (a, a * given["y"][0], a.argmax(), a.detach(), None, x, 2)}

            out = wrap(f)({"x": x, "y": [y]}, scale=0.5)
            same, product, place, detached, *rest = out["more"]
            self.assertIs(same, out["a"])
            self.assertEqual([rest[0], id(rest[1]), rest[2]], [None, id(x), 2])
            with self.assertRaises(vj.GradError):
                vj.grad(detached.sum(), x)
            return [place, *vj.grad((same * product + detached).sum(), [x, y])]

        self.assert_as_plain(program)

    def test_inputs_that_derive_from_each_other(self):
        def program(wrap):
            x = self.var(3)
            y = x * x
            return vj.grad(wrap(lambda a, b, c: vj.sin(a * b) * c)(x, y, x).sum(), [x, y])

        self.assert_as_plain(program)

    def test_a_detached_input_is_not_reached(self):
        x, y = self.var(3), self.var(3)
        loss = vj.checkpoint(lambda x, y: (x * y.detach()).sum())(x, y)
        with self.assertRaisesRegex(vj.GradError, "no gradient reaches"):
            vj.grad(loss, y)

    def test_vars_that_the_function_keeps_or_updates(self):
        def program(wrap):
            x, kept = self.var(3), []
            total = x * 2

            def f(x):
                nonlocal total
                hidden = vj.exp(vj.sin(x))
                kept.extend([hidden * 2, hidden.sum()])
                total += hidden
                return vj.cos(kept[0]) * hidden

            loss = (wrap(f)(x) * total).sum() + kept[1]
            return vj.grad(loss, [x, kept[0]])

        self.assert_as_plain(program)

    def test_reads_inside_and_before_the_gradient(self):
        def program(wrap):
            def f(x):
                hidden = vj.softmax(x * x)
                return vj.sin(hidden * x) * hidden.numpy().max()

            x = self.var(3)
            loss = wrap(f)(wrap(vj.exp)(x)).sum()
            loss.item()
            return [loss, vj.grad(loss, x), vj.grad(loss * 2, x)]

        self.assert_as_plain(program)
        with vj.flag_scope(lazy=False):
            self.assert_as_plain(program)

    def test_forward_mode_and_a_gradient_inside(self):
        def program(wrap):
            x, v = self.var(3), self.var(3)
            slope = wrap(lambda x: vj.value_and_grad(wrap(lambda x: vj.sin(x * x).sum()))(x)[1])
            return [*vj.jvp(slope, x, v), vj.grad(slope(x).sum(), x)]

        self.assert_as_plain(program)

    def test_ops_with_rules_of_their_own(self):
        class Cube(vj.Function):
            def forward(self, x):
                self.slope = 3 * x * x
                return x * x * x

            def backward(self, seed):
                return seed * self.slope

        def f(data, x):
            matrix = vj.sparse.CSR((data, [0, 2, 1, 2], [0, 2, 3, 4]), shape=(3, 3))
            g = vj.checkpoint(lambda x: Cube.apply(vj.sort(matrix.T @ x))[vj.asarray([2, 0])])
            return g(x)

        self.assertTrue(vj.gradcheck(f, [self.var(4), self.var(3)], order=2))

    def test_jit_draws_afresh_and_follows_floats(self):
        def program(wrap):
            w = self.var(3, 3)

            def f(x, scale):
                y = wrap(lambda x: nn.dropout(vj.tanh(x @ w) * scale, 0.5))(x)
                return vj.grad((y * y).sum(), w)

            jitted, x = self.counted(f), self.var(4, 3, marked=False)
            found = [jitted(x, scale) for scale in (0.5, 1.5, 2.5, 3.5)]
            self.assertEqual(self.runs, 2)  # the second takes the float as a variable
            return found

        self.assert_as_plain(program)

    def test_python_runs_once_and_the_work_twice(self):
        calls, x = [], self.var(3)

        def f(x):
            calls.append(None)
            return vj.sin(vj.tanh(x)).sum()

        for wrap, count in ((plain, 1), (vj.checkpoint, 2)):
            calls.clear()
            loss = wrap(f)(x)
            self.assertEqual(vj.explain(loss, vj.grad(loss, x)).ir.count("= tanh("), count)
            self.assertEqual(len(calls), 1)

    def test_what_it_returns(self):
        wrapped = vj.checkpoint(plain)
        self.assertEqual(wrapped.__name__, "plain")
        self.assertIs(vj.checkpoint(wrapped), wrapped)
        layer = nn.ReLU()
        found = map(is_checkpointed, (wrapped, vj.checkpoint(layer), plain, layer))
        self.assertEqual(list(found), [True, True, False, False])
        with self.assertRaisesRegex(TypeError, "checkpoint: needs a function or a Module, got int"):
            vj.checkpoint(3)


class Modules(Case):
    def test_it_stands_for_the_module(self):
        block = Block(4)
        model, wrapped = nn.Sequential(block), nn.Sequential(vj.checkpoint(block))
        for one, other in ((model, wrapped), (block, wrapped[0])):
            self.assertEqual(list(other.state_dict()), list(one.state_dict()))
            self.assertEqual(list(map(id, other.parameters())), list(map(id, one.parameters())))
        self.assertFalse(wrapped.eval()[0].training or block.dropout.training)
        self.assertTrue(block.train().training and wrapped[0].training)
        wrapped[0].dropout = nn.Identity()
        self.assertIs(block.dropout, wrapped[0].dropout)
        wrapped.astype("float64")
        self.assertEqual(block.up.weight.dtype, vj.float64)
        for twin in (copy.deepcopy(wrapped), pickle.loads(pickle.dumps(wrapped))):
            self.assertTrue(is_checkpointed(twin[0]))
            self.assertIsNot(twin[0].up.weight, block.up.weight)
            self.assert_equal(twin[0].up.weight, block.up.weight.numpy())

    def test_training_updates_running_statistics_once(self):
        def program(wrap, compiled):
            model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm(3), nn.Dropout(0.2), nn.Tanh())
            optimizer = vj.optim.SGD(model.astype("float64").parameters(), lr=0.1)
            step = compiled(lambda x: optimizer.step((wrap(model)(x) ** 3).sum()))
            for _ in range(3):
                step(self.var(5, 3, marked=False))
            self.assertEqual(model[1].num_batches_tracked.item(), 3)
            return list(model.state_dict().values())

        self.assert_as_plain(lambda wrap: program(wrap, plain))
        self.assert_as_plain(lambda wrap: program(wrap, vj.jit))

    def test_jit_follows_the_mode(self):
        model, x = vj.checkpoint(nn.Dropout(0.5)), vj.ones(64)
        jitted = self.counted(lambda x: model(x))
        self.assertEqual([jitted(x).max().item() for _ in range(2)], [2, 2])
        model.eval()
        self.assertEqual([jitted(x).max().item() for _ in range(2)], [1, 1])
        self.assertEqual(self.runs, 2)

    def test_a_loss_is_scaled_for_float16_inside(self):
        w = vj.ones(3, requires_grad=True)
        f = vj.checkpoint(lambda: (w.astype("float16") * 2).astype("float32"))
        self.assertTrue(vj._core._has_float16_gradient(f().sum()))


class Memory(DeviceTest):
    def test_a_transformer_takes_under_a_quarter(self):
        blocks = [Block(16) for _ in range(24)]
        x = vj.asarray(self.normal(16, 32, 16))
        parameters = nn.Sequential(*blocks).parameters()
        vj.eval(parameters)

        def gradients(model, reads_loss=False):
            loss = (model(x) ** 2).mean()
            if reads_loss:
                loss.item()
            found = vj.grad(loss, parameters)
            vj.eval(found, loss)
            return found

        def measured(f, *args):
            vj.random.seed(0)
            before = vj.stats()["live_bytes"]
            vj.reset_peak_bytes()
            found = [gradient.numpy() for gradient in f(*args)]
            return vj.stats()["peak_bytes"] - before, found

        whole, expected = measured(gradients, nn.Sequential(*blocks))
        model = nn.Sequential(*map(vj.checkpoint, blocks))
        for name, *call in (
            ("plain", gradients, model),
            ("the loss is read first", gradients, model, True),
            ("jit", vj.jit(gradients), model),
        ):
            with self.subTest(name):
                peak, found = measured(*call)
                self.assertLess(peak, whole / 4)
                for actual, wanted in zip(found, expected, strict=True):
                    np.testing.assert_allclose(actual, wanted, atol=1e-5 * abs(wanted).max())
