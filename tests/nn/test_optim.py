"""vj.optim, against the update rules in NumPy's float64."""

import copy
import pickle

import numpy as np

import varjit as vj
import varjit.jittor as jt
from tests.support import DATA, DeviceTest, wide
from tests.support.optimisers import adam, adamw, rmsprop, sgd
from varjit import nn
from varjit.optim import SGD, Adam, AdamW, RMSprop


def loss_of(params, x):
    """The gradient is w * x."""
    return sum((w.astype("float32") ** 2 * x).sum() for w in params) / 2


class Optimizers(DeviceTest):
    def params(self, dtype="float32"):
        rng = np.random.default_rng(1)
        return [vj.asarray(rng.normal(size=s), dtype, requires_grad=True) for s in ((2, 3), 3)]

    def test_rules_with_a_changing_rate(self):
        for kind, rule, options, limit in (
            (SGD, sgd, {}, None),
            (SGD, sgd, {"momentum": 0.9, "weight_decay": 0.1}, 0.5),
            (SGD, sgd, {"momentum": 0.5, "nesterov": True}, None),
            (AdamW, adamw, {}, None),
            (AdamW, adamw, {"betas": (0.8, 0.9), "eps": 0.1, "weight_decay": 0.3}, 2.0),
            (Adam, adam, {"weight_decay": 0.3}, None),
            (RMSprop, rmsprop, {"alpha": 0.5}, None),
            (RMSprop, rmsprop, {"alpha": 0.8, "momentum": 0.5, "centered": True}, None),
        ):
            for wrap in (lambda f: f, self.counted):
                with self.subTest(kind=kind, **options):
                    self.check_rule(kind, rule, options, limit, wrap)
            self.assertEqual(self.runs, 1)

    def check_rule(self, kind, rule, options, limit, wrap):
        params = self.params()
        optimizer = kind(params, 0.1, **options, max_grad_norm=limit)
        step = wrap(lambda x: optimizer.step(loss_of(params, x)))
        expected, states = list(map(wide, params)), [{}, {}]
        for i in range(6):
            optimizer.lr *= 0.8
            x = self.normal(3)
            step(vj.asarray(x))
            norm = np.sqrt(sum(((w * x) ** 2).sum() for w in expected))
            scale = min(1, limit / norm) if limit else 1
            expected = [
                rule(w, w * x * scale, state, 0.1 * 0.8 ** (i + 1), **options)
                for w, state in zip(expected, states, strict=True)
            ]
            if i == 0:
                compiled = vj.stats()["compiles"], vj.stats()["disk_hits"]
        self.assertEqual((vj.stats()["compiles"], vj.stats()["disk_hits"]), compiled)
        for pair in zip(params, expected, strict=True):
            self.assert_close(*pair, 1e-5, 1e-6)
        self.assert_close(optimizer.grad_norm, np.float32(norm if limit else 0), 1e-5)

    def test_groups_and_frozen_parameters(self):
        a, b, frozen = (vj.ones(3, requires_grad=marked) for marked in (True, True, False))
        optimizer = SGD([{"params": [a, frozen]}, {"params": b, "lr": 0.5}], 1.0)
        step = vj.jit(lambda: optimizer.step((a + b + frozen).sum()))
        optimizer.lr = 0.25
        step()
        optimizer.param_groups[1]["lr"] = 2.0
        step()
        self.assertEqual([x.tolist()[0] for x in (a, b, frozen)], [0.5, -1.5, 1])
        self.assertEqual([group["lr"] for group in optimizer.param_groups], [0.25, 2.0])

    def test_a_parameter_that_thaws_starts_as_a_new_one(self):
        a, b = vj.ones(3, requires_grad=True), vj.ones(3)
        optimizer, norms = AdamW([a, b], 0.01, weight_decay=0.0, max_grad_norm=9.0), []
        for i in range(50):
            b.requires_grad = i >= 40
            optimizer.step((a + b).sum())
            norms.append(optimizer.grad_norm)
        self.assert_close(vj.stack([a[0], b[0]]), np.array([0.5, 0.9]), 1e-5)
        self.assert_close(vj.stack(norms[39:41]), np.sqrt([3, 6]), 1e-6)

    def test_a_rate_set_under_jit(self):
        w = vj.zeros(3, requires_grad=True)
        optimizer = SGD([w], 1.0)

        @self.counted
        def step(rate):
            optimizer.lr = rate
            optimizer.step(w.sum())

        for rate in (1.0, 2.0, 4.0, 8.0, 16.0):
            step(rate)
        self.assertEqual((w.tolist()[0], optimizer.lr, self.jitted.info().replays), (-31, 16, 2))

    def test_master_weights_keep_small_steps(self):
        w = vj.ones(3, "bfloat16", requires_grad=True)
        optimizer = SGD([w], 2**-10)
        for _ in range(64):  # each is a quarter of the spacing below 1
            optimizer.step(w.sum())
        self.assert_equal(w, np.full(3, 1 - 2**-4), "bfloat16")
        w[0] = 8  # which overrules the master
        optimizer.step(w.sum())
        self.assertEqual(w.tolist(), [8, 1 - 2**-4, 1 - 2**-4])

    def test_accumulation_and_clipping(self):
        xs = self.normal(4, 3, 3)
        for wrap in (lambda f: f, vj.jit):
            params = self.params()
            optimizer, expected = SGD(params, 0.1), list(map(wide, params))

            def finish(x, params=params, optimizer=optimizer):
                optimizer.clip_grad_norm(1.0)
                optimizer.step(loss_of(params, x))

            add = wrap(lambda x, p=params, o=optimizer: o.backward(loss_of(p, x)))
            finish = wrap(finish)
            for first, second, last in xs:
                add(vj.asarray(last))
                optimizer.zero_grad()
                for f, x in ((add, first), (add, second), (finish, last)):
                    f(vj.asarray(x))
                sums = [w * (wide(first) + second) for w in expected]
                scale = min(1, 1 / np.sqrt(sum((g * g).sum() for g in sums)))
                expected = [
                    w - 0.1 * (g * scale + w * last) for w, g in zip(expected, sums, strict=True)
                ]
            for pair in zip(params, expected, strict=True):
                self.assert_close(*pair, 1e-5, 1e-6)

    def test_a_saved_state_goes_on_bit_for_bit(self):
        path, xs = self.temporary_folder() / "state", self.normal(6, 3)
        params = self.params("bfloat16")
        optimizer = AdamW(params, 0.1, (0.5, 0.6), max_grad_norm=1.0)
        for x in xs[:2]:
            optimizer.step(loss_of(params, x))
        optimizer.backward(loss_of(params, xs[2]))
        vj.save(path, {"params": params, "optimizer": optimizer.state_dict()})
        state = vj.load(path)
        others = [vj.asarray(w, requires_grad=True) for w in state["params"]]
        resumed = AdamW(others)
        resumed.load_state_dict(state["optimizer"])
        for x in xs[3:]:
            optimizer.step(loss_of(params, x))
            resumed.step(loss_of(others, x))
        found = resumed.state_dict()["arrays"]
        for name, x in optimizer.state_dict()["arrays"].items():
            self.assert_equal(found[name], x.numpy())
        for other in (SGD(others, 0.1), AdamW(others[:1]), AdamW(others[::-1])):
            with self.assertRaisesRegex(ValueError, "load_state_dict"):
                other.load_state_dict(state["optimizer"])

    def test_a_state_has_all_that_the_next_step_depends_on(self):
        def make(weights, own, **options):
            return SGD([{"params": weights[0], **own}, {"params": weights[1]}], 0.1, 0.5, **options)

        path, params, others = self.temporary_folder() / "state", self.params(), self.params()
        optimizer, resumed = make(params, {"lr": 0.5}, nesterov=True), make(others, {})
        vj.save(path, optimizer.state_dict())
        resumed.load_state_dict(vj.load(path))
        for each, weights in ((optimizer, params), (resumed, others)):
            each.lr = 0.25
            each.step(loss_of(weights, self.normal(3) * 0 + 1))
        self.assertEqual([w.tolist() for w in others], [w.tolist() for w in params])
        regrouped = SGD([{"params": others}, {"params": []}], 0.1, 0.5)
        self.assertRaisesRegex(ValueError, r"\[2, 0\]", regrouped.load_state_dict, vj.load(path))

    def test_what_the_first_release_stored(self):
        """Two steps with gradients w and 2 w, and then backward with 3 w."""
        data, expected, moments = DATA, np.ones(3), {}
        for x in (1, 2, 3):
            expected = adamw(expected, expected * x, moments, 0.1)
        state, model = vj.load(data / "adamw1.safetensors"), nn.RMSNorm(3)
        optimizer = AdamW(model.parameters())
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        pickled = pickle.loads((data / "adamw1.pickle").read_bytes())
        for layer, each in ((model, optimizer), copy.deepcopy(pickled), pickled):
            each.step()
            self.assert_close(layer.weight, expected, 1e-6)
            self.assertEqual(each.skipped_steps, 0)

    def test_clipping_at_every_scale(self):
        for dtype, sizes in (("float32", (1e19, 8e37, 1e-30)), ("float64", (1e200, 1e-200))):
            for size, limit in ((s, x) for s in sizes for x in (min(s, 1), min(s, 1e-9))):
                with self.subTest(size=size, limit=limit):
                    w = vj.zeros(2, dtype, requires_grad=True)
                    optimizer = SGD([w], 1.0, max_grad_norm=limit)
                    optimizer.step((w * vj.asarray([3 * size, 4 * size], dtype)).sum())
                    self.assert_close(w, np.array([-0.6, -0.8]) * limit, 1e-6)
                    if size != 8e37:
                        self.assert_close(optimizer.grad_norm, np.float64(5 * size), 1e-6)

    def test_extreme_gradients(self):
        gradients = np.array(
            [[1e20, 3e38, 1e-30, 0], [1, -3e38, 2e-30, 0], *[[1, 1, 1e-30, 0]] * 3]
        )
        for options in ({}, {"eps": 0.0}, {"betas": (0.0, 0.0)}):
            w, expected, state = vj.ones(4, requires_grad=True), np.ones(4), {}
            optimizer = AdamW([w], 0.1, **options)
            for g in gradients:
                optimizer.step((w * vj.asarray(g, "float32")).sum())
                reference = options | {"eps": 1e-300} if "eps" in options else options
                expected = adamw(expected, g, state, 0.1, **reference)
            self.assert_close(w, expected, 1e-5)
        w = vj.asarray([-np.inf, 0, 0, 0], requires_grad=True)
        SGD([w], 1.0).step(vj.exp(w).sum())
        self.assertEqual(w.tolist(), [-np.inf, -1, -1, -1])

    def test_float16_trains_as_float32_does(self):
        ones = vj.ones((4096, 1024), "float16")

        def mean_square(w):
            return nn.mse_loss(ones * w, vj.full(ones.shape, 0.95))

        for name, loss, lr, slope in (
            ("mean", mean_square, 0.1, lambda w: 2 * (w - 0.95)),
            ("faint", lambda w: (w.astype("float32") ** 2).sum() * 1e-9, 1e8, lambda w: 2e-9 * w),
            ("steep", lambda w: (w.astype("float32") ** 2).sum() * 1e6, 1e-7, lambda w: 2e6 * w),
            ("float16 loss", lambda w: (w * w).sum(), 0.1, lambda w: 2 * w),
        ):
            for way in ("step", "backward", "jit") if name == "mean" else ("step",):
                with self.subTest(name, way=way):
                    self.check_float16(loss, lr, slope, way)

    def check_float16(self, loss, lr, slope, way):
        w, expected = vj.ones(1, "float16", requires_grad=True), np.ones(1)
        optimizer = SGD([w], lr, max_grad_norm=1e9)

        def step():
            if way == "backward":
                optimizer.backward(loss(w))
            optimizer.step(None if way == "backward" else loss(w))

        step = vj.jit(step) if way == "jit" else step
        for _ in range(4):
            gradient = slope(wide(w))
            step()
            expected = expected - lr * gradient
            self.assert_close(optimizer.grad_norm, gradient[0], 2e-3)
            self.assert_close(w, expected, 1e-3)
        self.assertEqual(optimizer.skipped_steps, 0)

    def test_the_loss_scale_recovers_from_overflow_and_is_saved(self):
        w = vj.zeros(1, requires_grad=True)
        optimizer, other = SGD([w], 1.0), SGD([w], 1.0)

        def step(size):
            before = w.item()
            optimizer.step((w.astype("float16").astype("float32") * size).sum())
            change = before - w.item()
            w.assign(0)
            return change / size

        for size, most_skips in ((1.0, 0), (1e6, 9), (1e-9, 0)):
            skipped, shares = optimizer.skipped_steps, [step(size) for _ in range(40)]
            self.assertLessEqual(optimizer.skipped_steps - skipped, most_skips)
            self.assertAlmostEqual(shares[-1], 1, delta=1e-3)
        other.load_state_dict(optimizer.state_dict())
        optimizer = other
        self.assertAlmostEqual(step(1e-9), 1, delta=1e-3)

    def test_float16_in_the_jittor_layer(self):
        self.enterContext(jt.flag_scope(use_cuda=int(self.device == "cuda")))
        w = jt.ones(1, "float16")
        jt.optim.SGD([w], 1e8).step(w.float32() ** 2 * 1e-9)
        self.assertAlmostEqual(w.item(), 0.8, delta=1e-3)

    def test_a_parameter_that_its_module_has_replaced(self):
        for change in (
            lambda model: model.astype("float64"),
            lambda model: setattr(model[0], "weight", vj.ones(3, requires_grad=True)),
            lambda model: model.layers.__setitem__(0, nn.RMSNorm(3)),
        ):
            for allow_unused in (True, False):
                model = nn.Sequential(nn.RMSNorm(3), nn.RMSNorm(3))
                optimizer = SGD(model.parameters(), 0.5, allow_unused=allow_unused)
                change(model)
                with self.assertRaisesRegex(vj.GradError, "make a new optimiser"):
                    optimizer.step(model(vj.ones(3)).sum())
        optimizer = SGD(model.parameters(), 0.5, allow_unused=True)
        optimizer.step(model.astype("float32").to_device(self.device)[0].weight.sum())
        self.assertEqual([p.tolist()[0] for p in model.parameters()], [0.5, 1])

    def test_a_replaced_layer_in_the_jittor_layer(self):
        model = jt.nn.Module()
        model.hidden, model.head = jt.zeros(3), jt.nn.RMSNorm(3)
        optimizer = jt.optim.SGD(model.parameters(), 0.5)
        model.hidden = jt.ones(3)
        optimizer.step(model.head.weight)
        self.assertEqual(model.head.weight.tolist(), [0.5] * 3)
        model.head = jt.nn.RMSNorm(3)
        with self.assertRaisesRegex(vj.GradError, "head.weight was replaced"):
            optimizer.step(model.head.weight)

    def test_memory_stays_flat(self):
        params, x, seen = self.params("bfloat16"), vj.asarray(self.normal(3)), set()
        optimizer = AdamW(params, max_grad_norm=1.0)
        for i in range(40):
            loss = loss_of(params, x)
            optimizer.step(loss)
            if i > 3:
                seen.add((vj.stats()["live_nodes"], vj.stats()["live_bytes"], vj.stats()["plans"]))
        self.assertEqual(len(seen), 1)

    def test_an_unused_parameter(self):
        a, b = self.params()
        self.assertRaises(vj.GradError, SGD([a, b], 0.1).step, a.sum())
        before = b.numpy()
        SGD([a, b], 0.1, allow_unused=True).step(a.sum())
        self.assert_equal(b, before)

    def test_bad_arguments(self):
        a, b = self.params()
        for error, message, call in (
            (TypeError, "list of Vars", lambda: SGD(a, 0.1)),
            (TypeError, "float Vars", lambda: SGD([vj.arange(2)], 0.1)),
            (ValueError, "requires_grad", lambda: SGD([], 0.1)),
            (ValueError, "requires_grad", lambda: SGD([vj.ones(2)], 0.1)),
            (ValueError, "twice", lambda: SGD([a, b, a], 0.1)),
            (ValueError, "lr must be at least 0", lambda: SGD([a], -0.1)),
            (ValueError, "finite", lambda: SGD([a], np.nan)),
            (TypeError, "lr must be a number", lambda: SGD([a], "0.1")),
            (ValueError, "below 1", lambda: AdamW([a], betas=(0.9, 1.0))),
            (ValueError, "'rate'", lambda: SGD([{"params": [a], "rate": 1}], 0.1)),
            (ValueError, "momentum must be 0", lambda: setattr(SGD([a], 0.1), "momentum", 0.9)),
            (ValueError, "no gradient yet", lambda: SGD([a], 0.1).step()),
        ):
            with self.subTest(message):
                self.assertRaisesRegex(error, message, call)
