"""Muon, optimisers that are combined, and one that a user writes."""

import pickle

import numpy as np

import varjit as vj
from tests.support import DeviceTest, wide
from tests.support.optimisers import adamw, muon, sgd
from tests.support.pages import run
from varjit import nn, optim
from varjit.optim import SGD, AdamW, Combined, Muon


class Muons(DeviceTest):
    def test_the_rule(self):
        for shape in ((5, 3), (3, 2, 2)):
            expected, state = self.normal(*shape, dtype=np.float64), {}
            w = nn.Parameter(expected)
            optimizer = Muon([w], 0.1, ns_dtype="float64")
            for _ in range(3):
                g = self.normal(*shape, dtype=np.float64)
                optimizer.step((w * g).sum())
                expected = muon(expected, g, state, 0.1)
            self.assert_close(w, expected, 0, 1e-11)

    def test_singular_values_near_1_at_any_scale(self):
        g = self.normal(8, 16)
        for scale, low, high in ((1, 0.6, 1.25), (1e30, 0.6, 1.25), (0, 0, 0)):
            w = vj.zeros((8, 16), requires_grad=True)
            Muon([w], 1.0).step((w * (g * scale)).sum())
            values = np.linalg.svdvals(w.numpy())
            self.assertTrue(low <= values.min() <= values.max() <= high, values)

    def test_a_state_has_its_options(self):
        w, path = vj.ones((2, 2), requires_grad=True), self.temporary_folder() / "muon.safetensors"
        first, second = Muon([w], ns_steps=2, adjust_lr_fn="match_rms_adamw"), Muon([w])
        vj.save(path, first.state_dict())
        second.load_state_dict(vj.load(path))
        self.assertEqual(second.state_dict()["options"], first.state_dict()["options"])
        self.assertRaisesRegex(
            ValueError, r"2 axes or more, got shape \(3,\)", Muon, [nn.Parameter([1.0] * 3)]
        )


class Combinations(DeviceTest):
    def made(self, dtype="float32", own_limit=None, **options):
        params = [vj.asarray([1, -2, 3], dtype, requires_grad=True) for _ in range(2)]
        parts = SGD(params[:1], 0.1, 0.9, max_grad_norm=own_limit), AdamW(params[1:], 0.1)
        return *params, Combined(*parts, **options)

    def test_each_rule_takes_its_part_of_one_gradient(self):
        for wrap, limit, own_limit in ((lambda f: f, None, None), (self.counted, 1.0, 0.5)):
            a, b, both = self.made(own_limit=own_limit, max_grad_norm=limit)

            @wrap
            def step(x, a=a, b=b, both=both):
                both.backward((a * b * x).sum())
                both.step((a * b * x).sum())

            u, v, states = wide(a), wide(b), ({}, {})
            for _ in range(3):
                step(vj.asarray(x := self.normal(3)))
                du, dv = 2 * v * x, 2 * u * x
                if limit:
                    norm = np.linalg.norm([du, dv])
                    self.assert_close(both.grad_norm, norm, 1e-5)
                    du, dv = (g * min(1, limit / norm) for g in (du, dv))
                    du = du * min(1, own_limit / np.linalg.norm(du))
                u, v = sgd(u, du, states[0], 0.1, 0.9), adamw(v, dv, states[1], 0.1)
            self.assert_close(a, u, 1e-5)
            self.assert_close(b, v, 1e-5)
        self.assertLessEqual(self.runs, 2)

    def test_the_backward_pass_runs_once(self):
        calls = []

        class Noted(vj.Function):
            def forward(self, x):
                return x * 1

            def backward(self, g):
                calls.append(g)
                return g

        a, b, both = self.made()
        both.step(Noted.apply(a * b).sum())
        self.assertEqual(len(calls), 1)

    def test_all_skip_a_step_that_is_bad_for_one(self):
        a, b, both = self.made()
        both.step((a * np.inf + b).sum())
        self.assertEqual((a.tolist(), b.tolist(), both.skipped_steps), ([1, -2, 3], [1, -2, 3], 1))

    def test_each_decides_whether_a_parameter_may_be_unused(self):
        a, b = (vj.ones(3, requires_grad=True) for _ in range(2))
        both = Combined(SGD([a], 0.5), SGD([b], 0.5, allow_unused=True))
        both.step(a.sum())
        self.assertEqual((a.tolist(), b.tolist()), ([0.5] * 3, [1] * 3))
        self.assertRaisesRegex(vj.GradError, "parameter 0", both.step, b.sum())

    def test_a_saved_state_goes_on_bit_for_bit(self):
        path = self.temporary_folder() / "both.safetensors"
        first, second = self.made("float16"), self.made("float16")
        first[2].step((first[0] * first[1]).sum())
        vj.save(path, first[2].state_dict())
        second[2].load_state_dict(vj.load(path))
        for old, new in zip(first[:2], second[:2], strict=True):
            new.assign(old.detach())
        found = []
        for a, b, both in (first, second, pickle.loads(pickle.dumps(first))):
            both.step((a * b).sum())
            found.append((a.tolist(), b.tolist(), both.skipped_steps))
        self.assertEqual(found, [(*found[0][:2], 0)] * 3)

    def test_a_state_that_does_not_fit_changes_nothing(self):
        both, other = self.made()[2], self.made()[2]
        other.optimizers[0].lr = 5.0
        state = other.state_dict()
        state["optimizers"][1] = state["optimizers"][0]
        self.assertRaisesRegex(ValueError, "needs AdamW's state", both.load_state_dict, state)
        self.assertEqual(both.optimizers[0].lr, 0.1)

    def test_two_losses_of_one_forward_pass(self):
        a, b, both = self.made()
        shared, (first, second) = a * b, both.optimizers
        first.backward(shared.sum())
        second.step(-shared.sum())
        first.step()
        self.assert_close(a, [0.9, -1.8, 2.7], 1e-6)
        self.assert_close(b, np.array([1, -2, 3]) * 0.999 + [0.1, -0.1, 0.1], 1e-6)

    def test_bad_arguments(self):
        a, _, both = self.made()
        self.assertRaisesRegex(ValueError, "given twice", Combined, SGD([a], 1), SGD([a], 1))
        self.assertRaisesRegex(TypeError, "needs optimisers", Combined, list(both.optimizers))
        self.assertRaisesRegex(AttributeError, "has an lr", setattr, both, "lr", 0.1)


class Written(DeviceTest):
    def test_the_manual(self):
        page = run("optim.md", self.device)
        self.assertLess(page.loss.item(), 0.15)  # chance is 0.69
        self.assertEqual(page.step.info().replays, 98)

    def test_the_manual_s_optimiser(self):
        w = vj.asarray([1, -2, 3], "bfloat16", requires_grad=True)
        optimizer = run("optim.md", self.device).Lion([w], 0.001, weight_decay=0.5)
        step = self.counted(lambda g: optimizer.step((w * g).sum()))
        expected, mean = wide(w), 0
        for i in range(8):
            optimizer.lr *= 0.9
            g = self.rng.integers(1, 9, 3) * [1, -1, (-1) ** i]
            step(vj.asarray(g, "bfloat16"))
            expected -= optimizer.lr * (np.sign(0.9 * mean + 0.1 * g) + 0.5 * expected)
            mean = 0.99 * mean + 0.01 * g
        self.assert_close(optimizer.state_dict()["arrays"]["0.master"], expected, 1e-6)
        self.assertEqual(self.runs, 1)

    def test_state_of_any_shape_and_the_count_of_steps(self):
        class Summed(optim.Optimizer):
            def initial_state(self, weight, group):
                start = vj.ones((), device=weight.device)
                return {"total": start, "steps": start}

            def updated(self, weight, g, state, c):
                state["total"] += g.sum()
                return weight - c["lr"] * state["total"], state | {"steps": c["step"]}

        w = vj.zeros(3, requires_grad=True)
        optimizer = Summed([w], {"lr": 1.0})
        for factor in (1, np.inf, 1):
            optimizer.step(w.sum() * factor)
        arrays = optimizer.state_dict()["arrays"]
        self.assertEqual((w.tolist(), arrays["0.steps"].item()), ([-11] * 3, 2))

    def test_mistakes(self):
        class Forgetful(optim.Optimizer):
            def initial_state(self, weight, group):
                return {"mean": vj.zeros_like(weight)}

            def updated(self, weight, g, state, c):
                return weight, {}

        w = vj.zeros(3, requires_grad=True)
        with self.assertRaisesRegex(TypeError, r"needs decay = optim.Hyperparameter\(\)"):
            Forgetful([w], {"lr": 1.0, "decay": 0.5})
        with self.assertRaisesRegex(TypeError, r"a dict of \['mean'\]"):
            Forgetful([w], {"lr": 1.0}).step(w.sum())
