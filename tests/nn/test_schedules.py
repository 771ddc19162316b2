"""Schedules of the learning rate, against their closed forms, on the host and under jit."""

import pickle

import numpy as np

import varjit as vj
from tests.support import DeviceTest
from tests.support.optimisers import SCHEDULES, STEPS, warm_cosine
from varjit.optim import SGD, Combined
from varjit.optim import lr_scheduler as lr


def fresh():
    w = vj.zeros((), "float64", requires_grad=True)
    return w, SGD([w], 1.0)


class Schedules(DeviceTest):
    def test_rates_on_the_host(self):
        for name, (make, expected) in SCHEDULES.items():
            optimizer = fresh()[1]
            schedule, found = make(lr, optimizer), []
            with self.subTest(name), vj.profile() as profile:
                for _ in STEPS:
                    found.append((optimizer.lr, *schedule.get_last_lr()))
                    schedule.step()
                np.testing.assert_allclose(np.transpose(found), [expected] * 2, 1e-12, 1e-15)
            self.assertEqual(len(profile.kernels), 0)

    def test_a_step_inside_jit_is_replayed(self):
        for name, (make, expected) in SCHEDULES.items():
            optimizer = fresh()[1]
            schedule, found = make(lr, optimizer), []
            step = self.counted(schedule.step)
            for _ in STEPS:
                found.append(optimizer.lr)
                step()
            with self.subTest(name):
                np.testing.assert_allclose(found, expected, 1e-12, 1e-15)
                self.assertEqual((self.runs, schedule.last_epoch), (2, len(STEPS)))

    def test_a_changed_rate_compiles_nothing(self):
        for is_inside in (False, True):
            w, optimizer = fresh()
            schedule = warm_cosine(lr, optimizer)

            @self.counted
            def step(w=w, optimizer=optimizer, schedule=schedule if is_inside else None):
                optimizer.step(-w)
                if schedule:
                    schedule.step()

            for i in STEPS:
                if i == 4:
                    before = vj.stats()
                step()
                if not is_inside:
                    schedule.step()
            self.assert_close(w, SCHEDULES["warm cosine"][1].sum(), 1e-12)
            self.assertEqual(self.runs, 1 + is_inside)
            for name in ("compiles", "disk_hits"):
                self.assertEqual(vj.stats()[name], before[name])

    def test_groups_of_combined_optimisers(self):
        a, b, c = (vj.zeros((), requires_grad=True) for _ in range(3))
        first, second = SGD([{"params": [a], "lr": 4.0}, {"params": [b]}], 2.0), SGD([c], 1.0)
        schedule = lr.ExponentialLR(Combined(first, second), 0.5)
        schedule.step()
        self.assertEqual((schedule.get_last_lr(), first.lr, second.lr), ([2, 1, 0.5], 1, 0.5))

    def test_a_saved_schedule_goes_on(self):
        path = self.temporary_folder() / "schedule.safetensors"
        schedule, resumed = (warm_cosine(lr, fresh()[1]) for _ in range(2))
        for _ in range(5):
            schedule.step()
        vj.save(path, schedule.state_dict())
        resumed.load_state_dict(vj.load(path))
        copies = [schedule, resumed, pickle.loads(pickle.dumps(schedule))]
        for each in copies:
            each.step()
        self.assertEqual([each.get_last_lr() for each in copies], [schedule.get_last_lr()] * 3)

    def test_a_plateau(self):
        optimizer, found = fresh()[1], []
        schedule = lr.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, cooldown=1, min_lr=0.2)
        for metric in (3, vj.asarray(2.0), 2, 2, 2, 2, np.nan, 1, 1, 1, 1, 1, 1):
            schedule.step(metric)
            found.append(optimizer.lr)
        self.assertEqual(found, [1] * 3 + [0.5] * 3 + [0.25] * 3 + [0.2] * 4)

    def test_bad_arguments(self):
        optimizer = fresh()[1]
        steps = lr.StepLR(optimizer, 1)
        for error, message, f in (
            (TypeError, "StepLR: needs an optimiser, got list", lambda: lr.StepLR([], 1)),
            (ValueError, "start_factor must be above 0", lambda: lr.LinearLR(optimizer, 0.0)),
            (ValueError, "needs 1 milestone", lambda: lr.SequentialLR(optimizer, [steps] * 2, [])),
            (ValueError, "same optimiser", lambda: lr.ChainedScheduler([steps], fresh()[1])),
            (ValueError, "needs StepLR's state", lambda: steps.load_state_dict({})),
            (vj.JitError, "gets a Var", vj.jit(lr.LambdaLR(optimizer, lambda t: min(t, 1)).step)),
        ):
            self.assertRaisesRegex(error, message, f)
