"""A step with a bad index, or a gradient that is not finite, is skipped and loses nothing."""

import copy
import gc
from itertools import product

import numpy as np

import varjit as vj
import varjit.jittor as jt
from tests.support import DeviceTest
from varjit import nn
from varjit.optim import SGD, AdamW

GOOD, BAD = [0, 1, 2, 1], [0, 1, 7, 1]
WRAPS = {"plain": lambda f: f, "jit": vj.jit}


def values(*owners):
    states = [x.state_dict() for x in owners]
    return [{k: x.tolist() for k, x in state.get("arrays", state).items()} for state in states]


class Run:
    def __init__(self, wrap):
        vj.random.seed(0)
        self.model = nn.Sequential(nn.Embedding(3, 3), nn.BatchNorm(3))
        self.optimizer = AdamW(self.model.parameters(), 0.1, max_grad_norm=1.0)
        self._step, self._backward = wrap(self.train), wrap(self.add)
        self.finish = wrap(lambda: self.optimizer.step())

    def loss(self, ids, labels):
        return nn.cross_entropy(self.model(ids), labels)

    def train(self, ids, labels):
        self.optimizer.step(loss := self.loss(ids, labels))
        return loss

    def add(self, ids, labels):
        self.optimizer.backward((loss := self.loss(ids, labels)) / 2)
        return loss

    def step(self, ids=GOOD, labels=GOOD):
        return self._step(vj.asarray(ids), vj.asarray(labels))

    def backward(self, labels=GOOD):
        return self._backward(vj.asarray(GOOD), vj.asarray(labels))

    def state(self):
        return values(self.model, self.optimizer)


class BadIndices(DeviceTest):
    def test_a_bad_step_is_as_if_it_had_not_been_taken(self):
        for way, wrap in WRAPS.items():
            with self.subTest(way):
                run, twin = Run(wrap), Run(wrap)
                reruns = vj.stats()["reruns"]
                for bad in ({"labels": BAD}, {"ids": BAD}) * 2:
                    before, loss = run.state(), run.step(**bad)
                    self.assertRaisesRegex(IndexError, "index 7", loss.item)
                    self.assertEqual(run.state(), before)
                    self.assertEqual(run.step().item(), twin.step().item())
                self.assertEqual(run.state(), twin.state())
                self.assertEqual(vj.stats()["reruns"] > reruns, way == "jit")

    def test_check_nan_runs_a_step_twice_but_raises_once(self):
        w = vj.ones(3, requires_grad=True)
        optimizer = SGD([w], 1.0)
        with vj.flag_scope(check_nan=True):
            optimizer.step(loss := w[vj.asarray(7)])
            self.assertRaises(IndexError, loss.item)
            optimizer.step(w[vj.asarray(0)])
        self.assertEqual(w.tolist(), [0, 1, 1])

    def test_a_later_step_raises_once_and_is_itself_taken(self):
        for way, wrap in WRAPS.items():
            with self.subTest(way):
                run, twin = Run(wrap), Run(wrap)
                for _ in range(3):
                    run.step(labels=BAD)
                    vj.synchronize()
                    twin.step()  # another optimiser is not told
                    self.assertRaisesRegex(IndexError, "index 7 .* earlier step", run.step)
                    run.step(), twin.step()
                self.assertEqual(run.state(), twin.state())

    def test_each_bad_step_raises_while_the_host_runs_ahead(self):
        run, twin, errors = Run(vj.jit), Run(vj.jit), 0
        for i in range(210):
            is_bad = i % 50 in (3, 4) and i < 200
            if i == 200:
                vj.synchronize()
            try:
                run.step(labels=BAD if is_bad else GOOD)
            except IndexError:
                errors += 1
            if not is_bad:
                twin.step()
        self.assertEqual((errors, run.state()), (8, twin.state()))

    def test_a_bad_part_spoils_the_step(self):
        for way, wrap in WRAPS.items():
            with self.subTest(way):
                run = Run(wrap)
                run.backward(), run.finish()
                for is_read in (True, False):
                    before, loss = run.state(), run.backward(BAD)
                    if is_read:
                        self.assertRaises(IndexError, loss.item)
                    run.backward()
                    run.optimizer.load_state_dict(run.optimizer.state_dict())
                    run.finish()
                    self.assertEqual(run.state(), before)
                vj.synchronize()
                run.backward()
                self.assertRaisesRegex(IndexError, "earlier step", run.finish)
                run.backward(), run.finish()
                self.assertEqual(run.state()[1]["steps"], [3, 3, 3])

    def test_what_was_launched_before_the_step(self):
        run = Run(lambda f: f)
        run.step()
        run.model(vj.asarray(GOOD))  # no part of the next step, so it is not undone
        for forward in (run.loss, vj.jit(run.loss)):
            for wait in (lambda: None, vj.synchronize):
                before, loss = run.state(), forward(vj.asarray(BAD), vj.asarray(GOOD))
                vj.eval(loss)
                wait()
                run.optimizer.step(loss)
                self.assertRaises(IndexError, loss.item)
                self.assertEqual(run.state(), before)

    def test_a_bad_index_in_an_input_a_rate_or_the_loss_alone(self):
        w, table = vj.ones(4, requires_grad=True), vj.asarray([1.0, 2.0, 3.0])
        vj.eval(x := table[vj.asarray(BAD)], rate := table[vj.asarray(BAD)][2])
        moved = table.to_device("cpu")[vj.asarray(BAD, device="cpu")].to_device(self.device)
        many = sum(table[vj.asarray([i // 139 * 7])] for i in range(140))
        for lr, factor, term in ((1, x, 0), (1, 1, x), (rate, 1, 0), (1, moved, 0), (1, many, 0)):
            optimizer = SGD([w], lr)
            optimizer.step((w * factor + term).sum())
            self.assertEqual((w.tolist(), optimizer.skipped_steps), ([1] * 4, 0))
            vj.synchronize()
            optimizer.lr = 0
            self.assertRaisesRegex(IndexError, "earlier step", optimizer.step, w.sum())

    def test_the_jittor_layer(self):
        self.enterContext(jt.flag_scope(use_cuda=int(self.device == "cuda")))
        model = jt.nn.Sequential(jt.nn.Embedding(3, 3), jt.nn.BatchNorm(3))
        optimizer = jt.optim.SGD(model.parameters(), 0.1)

        def step(ids):
            optimizer.step(jt.nn.cross_entropy_loss(model(jt.array(ids)), jt.array(GOOD)))

        before, twin = values(model), copy.deepcopy(model)
        step(BAD)
        self.assertEqual(values(model), before)
        vj.synchronize()
        self.assertRaisesRegex(IndexError, "earlier step", step, GOOD)
        after, model, optimizer = values(model), twin, jt.optim.SGD(twin.parameters(), 0.1)
        step(GOOD)
        self.assertEqual(values(twin), after)
        optimizer.step(twin[0].weight * np.inf)
        self.assertEqual((values(twin), optimizer.skipped_steps), (after, 1))


class NotFinite(DeviceTest):
    def test_the_step_is_skipped_and_counted(self):
        for wrap in WRAPS.values():
            for make in (
                lambda ps: SGD(ps, 0.5, 0.9, 0.1, max_grad_norm=1.0),
                lambda ps: AdamW(ps, 0.5),
            ):
                self.check_skips(wrap, make)

    def check_skips(self, wrap, make):
        params = [vj.ones(2, dtype, requires_grad=True) for dtype in ("float32", "bfloat16")]
        optimizer = make(params)
        step = wrap(lambda x: optimizer.step((params[0] * x + params[1]).sum()))
        for count, bad in enumerate((np.inf, np.nan, -np.inf), 1):
            step(vj.asarray([2.0, 1.0]))
            (before,), weights = values(optimizer), [p.tolist() for p in params]
            step(vj.asarray([bad, 1.0]))
            self.assertEqual(values(optimizer), [before | {"skipped_steps": count}])
            self.assertEqual([p.tolist() for p in params], weights)
        self.assertEqual(before["steps"], [3, 3])
        other = make(params)
        other.load_state_dict(optimizer.state_dict())
        self.assertEqual((other.skipped_steps, type(other.skipped_steps)), (3, int))

    def test_accumulation_and_running_statistics(self):
        layer, x = nn.BatchNorm(3), self.normal(4, 3)
        optimizer, before = SGD(layer.parameters(), 0.5), values(layer)
        x[1, 1] = np.inf
        optimizer.step(layer(vj.asarray(x)).sum())
        optimizer.backward(layer(vj.asarray(x)).sum())
        self.assertFalse(np.isfinite(optimizer.clip_grad_norm(1.0).item()))
        optimizer.step()
        self.assertEqual((values(layer), optimizer.skipped_steps), (before, 2))
        optimizer.step(layer.bias.sum() + layer.weight.sum())
        self.assertEqual(layer.bias.tolist(), [-0.5] * 3)

    def test_running_statistics_that_no_parameter_leads_to(self):
        layer, x = nn.BatchNorm(3, affine=False), vj.asarray(self.normal(4, 3))
        w = vj.ones(3, requires_grad=True)
        optimizer = SGD([w], 0.5)
        for factor, batches in ((1.0, 1), (np.inf, 1), (1.0, 2)):
            before = values(layer)
            vj.eval(features := layer(x))
            optimizer.step((features * w).sum() * factor)
            self.assertEqual(values(layer) == before, factor == np.inf)
            self.assertEqual(layer.num_batches_tracked.item(), batches)

    def test_such_statistics_when_only_the_forward_pass_is_jitted(self):
        layer, head = nn.BatchNorm(3, affine=False), nn.Linear(3, 1)
        optimizer, good = SGD(head.parameters(), 0.5), self.normal(4, 3)
        bad = np.where(np.eye(4, 3), np.inf, good).astype("float32")
        with_head, alone = vj.jit(lambda x: head(layer(x))), vj.jit(layer)
        for forward in (with_head, lambda x: head(alone(x))):
            for batch in (bad, good, good, good, good, bad):
                before = values(layer)
                optimizer.step(forward(vj.asarray(batch)).sum())
                self.assertEqual(values(layer) == before, batch is bad)
            optimizer.step((forward(vj.asarray(bad)) + forward(vj.asarray(good))).sum())
            self.assertTrue(np.isfinite(layer.running_var.numpy()).all())


class WhoseStatistics(DeviceTest):
    """A skipped step undoes exactly the passes that its loss derives from."""

    def setUp(self):
        super().setUp()
        self.w = vj.ones(3, requires_grad=True)
        self.optimizer = SGD([self.w], 0.5)

    def batch(self):
        return vj.asarray(self.normal(4, 3))

    def step(self, features, factor):
        self.optimizer.step((features * self.w).sum() * factor)

    def test_however_the_features_were_made_and_the_step_is_called(self):
        def evaluated(x):
            vj.eval(x)
            return x

        def without_history(layer):
            def forward(x):
                with vj.no_grad():
                    return evaluated(evaluated(layer(x)) * 2)

            return forward

        makers = {
            "evaluated": lambda layer: lambda x: evaluated(evaluated(layer(x)).detach() * 2),
            "no_grad": without_history,
            "jit": vj.jit,
            "through jit": lambda layer: lambda x: doubled(layer(x).detach()),
        }
        doubled = vj.jit(lambda x: evaluated(x * 2))
        for (name, make), affine, wrap in product(makers.items(), (False, True), WRAPS.values()):
            with self.subTest(name, affine=affine, wrap=wrap):
                layer, other = nn.BatchNorm(3, affine=affine), nn.BatchNorm(3, affine=affine)
                forward, unrelated, step = make(layer), make(other), wrap(self.step)
                for count, factor in enumerate((1.0, np.inf, 1.0, 1.0, 1.0, np.inf), 1):
                    before = values(layer)
                    unrelated(self.batch())
                    step(forward(self.batch()).detach(), vj.asarray(factor))
                    self.assertEqual(values(layer) == before, factor == np.inf)
                    self.assertEqual(other.num_batches_tracked.item(), count)

    def test_evaluated_data_that_is_newer_than_an_unrelated_pass(self):
        layer = nn.BatchNorm(3, affine=False)
        vj.eval(layer(self.batch()))
        before = values(layer)
        vj.eval(data := vj.asarray([1, np.inf, 1]) * 2)
        self.step(data, 1.0)
        self.assertEqual((values(layer), self.optimizer.skipped_steps), (before, 1))

    def test_many_passes_after_many_unrelated_ones(self):
        layer = nn.BatchNorm(3)
        for _ in range(12):
            vj.eval(layer(self.batch()), layer.running_mean, layer.running_var)
        before, total = values(layer), 0
        for _ in range(12):
            total = total + layer(self.batch())
            vj.eval(total, layer.running_mean, layer.running_var)
        self.step(total, np.inf)
        self.assertEqual(values(layer), before)

    def test_a_pass_among_many_whose_features_alone_were_kept(self):
        for wrap in WRAPS.values():
            model = nn.Sequential(nn.BatchNorm(3, affine=False), nn.BatchNorm(3, affine=False))
            forward, states, features = wrap(model), [], []
            for _ in range(24):
                states.append(values(model))
                features.append(forward(self.batch()) * 2)
                vj.eval(features[-1], *model.state_dict().values())
            self.step(features[5], np.inf)
            self.assertEqual(values(model), states[5])

    def test_many_passes_in_turn_with_those_of_another_layer(self):
        layer, other, total = nn.BatchNorm(3), nn.BatchNorm(3), 0
        before = values(layer)
        for _ in range(24):
            vj.eval(total := total + layer(self.batch()), other(self.batch()))
        self.step(total, np.inf)
        self.assertEqual((values(layer), other.num_batches_tracked.item()), (before, 24))

    def test_a_loss_that_also_derives_from_a_pass_that_was_trained_on(self):
        layer, states = nn.BatchNorm(3, affine=False), []
        total = first = layer(self.batch())
        for _ in range(12):
            states.append(values(layer))
            vj.eval(total := total + layer(self.batch()), *layer.state_dict().values())
        self.step(first, 1.0)
        self.step(total, np.inf)
        self.assertEqual(values(layer), states[0])

    def test_a_pass_that_follows_a_step_in_one_jitted_call(self):
        def train_and_forward(x, y):
            self.step(layer(x), 1.0)
            return layer(y)

        layer, call = nn.BatchNorm(3), vj.jit(train_and_forward)
        for count in range(1, 5):
            self.step(call(self.batch(), self.batch()), np.inf)
            self.assertEqual(layer.num_batches_tracked.item(), count)

    def test_a_pass_is_undone_once_and_never_over_loaded_state(self):
        layer = nn.BatchNorm(3, affine=False)
        first = layer(self.batch())
        self.step(first, 1.0)
        before = values(layer)
        self.step(first, np.inf)
        self.assertEqual(values(layer), before)
        second = layer(self.batch())
        layer.running_mean.assign(vj.full(3, 7.0))
        self.step(second, np.inf)
        self.assertEqual(layer.running_mean.tolist(), [7.0] * 3)

    def test_two_bad_passes_before_their_steps(self):
        layer = nn.BatchNorm(3, affine=False)
        before = values(layer)
        for features in [layer(self.batch() * np.inf) for _ in range(2)]:
            self.step(features, 1.0)
        self.assertEqual(layer.running_var.tolist(), before[0]["running_var"])

    def test_passes_that_no_step_meets_hold_a_bounded_number_of_nodes(self):
        layer, x, total, counts = nn.BatchNorm(3), self.batch(), 0, []
        for _ in range(2):
            for _ in range(48):
                vj.eval(total := total + layer(x).detach(), *layer.state_dict().values())
            gc.collect()
            counts.append(vj.stats()["live_nodes"])
        self.assertLess(counts[1], counts[0] + 48)  # each pass makes three
