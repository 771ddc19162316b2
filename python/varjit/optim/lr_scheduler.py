"""PyTorch's schedules of the learning rate. Call `step()` after the optimiser's.

A rule is written once, for NumPy's numbers and for Vars. It gets numbers in a plain call, and so
launches nothing. Under `jit` it gets Vars, so that a replay advances the schedule on the device.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from varjit import _core
from varjit._core import Var
from varjit._errors import JitError
from varjit._text import brief, check_choice
from varjit.nn._support import positive
from varjit.optim._settings import Setting
from varjit.optim._stepper import Stepper

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

Number = Any  # a float64 of NumPy's, or a Var


def _xp(t: Number) -> Any:
    return _core if isinstance(t, Var) else np


class _Schedule:
    _saved: tuple[str, ...] = ()  # the attributes that a state has

    def __init__(self, optimizer: Stepper) -> None:
        self._name = type(self).__name__
        if not isinstance(optimizer, Stepper):
            raise TypeError(f"{self._name}: needs an optimiser, got {type(optimizer).__name__}")
        self.optimizer = optimizer

    def _within(
        self, name: str, value: float, most: float = math.inf, opens: bool = False
    ) -> float:
        """`value`, if it is from 0 to `most`. With `opens` it must be above 0."""
        if not (0 <= value <= most and value < math.inf) or (opens and value == 0):
            low, high = "above" if opens else "at least", "finite" if most > 1 else "at most 1"
            raise ValueError(
                f"{type(self).__name__}: {name} must be {low} 0 and {high}, got {value}"
            )
        return float(value)

    def _per_group(self, name: str, given: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        found = list(given) if isinstance(given, list | tuple) else [given] * count
        if len(found) != count:
            raise ValueError(f"{self._name}: needs one {name} or {count}, got {len(found)}")
        return found

    def get_last_lr(self) -> list[Any]:
        """The present rate of each group."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        """How far it has come, and the rates. vj.save takes it."""
        return {name: getattr(self, name) for name in self._saved} | {"rates": self.get_last_lr()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the state of a schedule that was made with the same arguments."""
        groups = len(self.optimizer.param_groups)
        if not (
            isinstance(state, Mapping)
            and state.keys() == {*self._saved, "rates"}
            and len(state["rates"]) == groups
        ):
            raise ValueError(f"load_state_dict: needs {self._name}'s state for {groups} group(s)")
        self.optimizer._set_rates(state["rates"])
        for name in self._saved:
            setattr(self, name, state[name])


class LRScheduler(_Schedule):
    """The base of the schedules that follow a count of steps. `LambdaLR` takes a rule of yours."""

    _saved = ("last_epoch", "base_lrs")

    def __init__(self, optimizer: Stepper) -> None:
        super().__init__(optimizer)
        self.base_lrs: list[float] = []
        for group in optimizer.param_groups:
            if group.initial_lr is None:
                group.initial_lr = group["lr"]
            self.base_lrs.append(group.initial_lr)
        self._count = Setting(self._name, "last_epoch", 0, optimizer._params[0].device)
        self._move_to(0)

    @property
    def last_epoch(self) -> Any:
        """The number of steps so far: an int, or inside `jit` a Var."""
        count = self._count.get()
        return count if isinstance(count, Var) else int(count)

    @last_epoch.setter
    def last_epoch(self, count: int) -> None:
        self._count.set(count)

    def step(self) -> None:
        """Sets the rates of the next step. It may be called inside a function under `jit`."""
        self._move_to(self.last_epoch + 1)

    def _move_to(self, count: Any) -> None:
        rates = enumerate(self.get_last_lr())
        if isinstance(count, Var):
            found = [self._rate(count, rate, i) for i, rate in rates]
        else:
            with np.errstate(all="ignore"):  # in the side of a `where` that is not taken
                found = [float(self._rate(np.float64(count), rate, i)) for i, rate in rates]
        self.optimizer._set_rates(found)
        self._count.set(count)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        """That of a group after `t` steps. `rate` is the one before."""
        raise NotImplementedError


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(steps)`. There may be a function for each group.

    Inside `jit`, the steps are a Var.
    """

    def __init__(
        self, optimizer: Stepper, lr_lambda: Callable[[Any], Any] | Sequence[Callable[[Any], Any]]
    ) -> None:
        _Schedule.__init__(self, optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        try:
            factor = self.lr_lambdas[group](t if isinstance(t, Var) else int(t))
        except JitError as error:
            raise JitError(
                "LambdaLR: inside jit, lr_lambda gets a Var and cannot read it. Use vj.where and "
                "vj.minimum, or call step outside the jitted function"
            ) from error
        return factor * self.base_lrs[group]


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Stepper, step_size: int, gamma: float = 0.1) -> None:
        self.step_size = positive(type(self).__name__, "step_size", step_size)
        self.gamma = self._within("gamma", gamma)
        super().__init__(optimizer)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        return _xp(t).where((t > 0) & (t % self.step_size == 0), rate * self.gamma, rate)


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at each step."""

    def __init__(self, optimizer: Stepper, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(self, optimizer: Stepper, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones = _core._integers("MultiStepLR", "milestones", list(milestones))
        self.gamma = self._within("gamma", gamma)
        super().__init__(optimizer)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        for milestone in self.milestones:
            rate = _xp(t).where(t == milestone, rate * self.gamma, rate)
        return rate


class ConstantLR(LRScheduler):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Stepper, factor: float = 1 / 3, total_iters: int = 5) -> None:
        self.factor = self._within("factor", factor, 1, opens=True)
        self.total_iters = positive("ConstantLR", "total_iters", total_iters)
        super().__init__(optimizer)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        later = _xp(t).where(t == self.total_iters, rate / self.factor, rate)
        return _xp(t).where(t == 0, rate * self.factor, later)


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes from the one to the other in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Stepper,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        self.start_factor = self._within("start_factor", start_factor, 1, opens=True)
        self.end_factor = self._within("end_factor", end_factor, 1)
        self.total_iters = positive("LinearLR", "total_iters", total_iters)
        super().__init__(optimizer)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        def factor(t: Number) -> Number:
            done = t / self.total_iters
            return self.start_factor * (1 - done) + self.end_factor * done

        change = factor(t) / _xp(t).where(t == 0, 1, factor(t - 1))
        return _xp(t).where(t > self.total_iters, rate, rate * change)


class PolynomialLR(LRScheduler):
    """Scales the rate by (1 - steps / total_iters) ** power, down to 0."""

    def __init__(self, optimizer: Stepper, total_iters: int = 5, power: float = 1.0) -> None:
        self.total_iters = positive("PolynomialLR", "total_iters", total_iters)
        self.power = self._within("power", power)
        super().__init__(optimizer)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        left = self.total_iters - t
        return _xp(t).where((t == 0) | (left < 0), rate, rate * (left / (left + 1)) ** self.power)


def _half_cosine(t: Number, period: Number) -> Number:
    """(1 + cos(pi t / period)) / 2, in a form that does not cancel as it nears 0."""
    return _xp(t).sin((period - t) / period * (math.pi / 2)) ** 2


class CosineAnnealingLR(LRScheduler):
    """Takes the rate down to `eta_min` in `T_max` steps, along a cosine. Then it rises again."""

    def __init__(self, optimizer: Stepper, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max = positive("CosineAnnealingLR", "T_max", T_max)
        self.eta_min = self._within("eta_min", eta_min)
        super().__init__(optimizer)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        now, before = (_half_cosine(i % (2 * self.T_max), self.T_max) for i in (t, t - 1))
        height = (rate - self.eta_min) / before
        height = _xp(t).where(before == 0, self.base_lrs[group] - self.eta_min, height)
        return _xp(t).where(t == 0, rate, height * now + self.eta_min)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls along a cosine for `T_0` steps, and starts again, for `T_mult` times as long."""

    def __init__(self, optimizer: Stepper, T_0: int, T_mult: int = 1, eta_min: float = 0.0) -> None:
        op = type(self).__name__
        self.T_0, self.T_mult = positive(op, "T_0", T_0), positive(op, "T_mult", T_mult)
        self.eta_min = self._within("eta_min", eta_min)
        super().__init__(optimizer)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        xp, growth = _xp(t), self.T_mult
        if growth == 1:
            since, period = t % self.T_0, self.T_0
        else:
            # Half a step keeps the logarithm clear of the whole numbers, where it might round down.
            restarts = xp.floor(xp.log((t + 0.5) * (growth - 1) / self.T_0 + 1) / math.log(growth))
            period = xp.rint(growth**restarts) * self.T_0
            since = t - (period - self.T_0) / (growth - 1)
        return (self.base_lrs[group] - self.eta_min) * _half_cosine(since, period) + self.eta_min


class _Composed(LRScheduler):
    def __init__(self, optimizer: Stepper | None, schedulers: Sequence[LRScheduler]) -> None:
        op, self._schedulers = type(self).__name__, list(schedulers)
        if not schedulers or not all(isinstance(x, LRScheduler) for x in schedulers):
            raise TypeError(f"{op}: needs schedules that count steps, got {brief(schedulers)}")
        optimizer = optimizer or schedulers[0].optimizer
        if any(x.optimizer is not optimizer for x in schedulers):
            raise ValueError(f"{op}: the schedules must all be for the same optimiser")
        optimizer._set_rates(schedulers[0].base_lrs)  # which undoes the start of each
        super().__init__(optimizer)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._share_base_rates()

    def _share_base_rates(self) -> None:
        for x in self._schedulers:
            x.base_lrs = self.base_lrs
            if isinstance(x, _Composed):
                x._share_base_rates()


class ChainedScheduler(_Composed):
    """Applies each of the schedules at each step."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Stepper | None = None) -> None:
        super().__init__(optimizer, schedulers)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        for x in self._schedulers:
            rate = x._rate(t, rate, group)
        return rate


class SequentialLR(_Composed):
    """Goes on to the next of the schedules at each milestone. Each starts from the first rate."""

    def __init__(
        self, optimizer: Stepper, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        self._starts = (0, *_core._integers("SequentialLR", "milestones", milestones))
        if len(self._starts) != len(schedulers) or any(a > b for a, b in pairwise(self._starts)):
            raise ValueError(
                f"SequentialLR: needs {len(schedulers) - 1} milestone(s) that rise from 0, "
                f"got {milestones}"
            )
        super().__init__(optimizer, schedulers)

    def _rate(self, t: Number, rate: Number, group: int) -> Number:
        xp, found = _xp(t), rate
        pairs = list(zip(self._schedulers, self._starts, strict=True))
        if not isinstance(t, Var):  # a function of the user's need not work outside its own steps
            pairs = [pair for pair in pairs if pair[1] <= t][-1:]
        for x, start in pairs:
            before = xp.where(t == start, self.base_lrs[group], rate) if start else rate
            found = xp.where(t < start, found, x._rate(xp.maximum(t - start, 0), before, group))
        return found


class ReduceLROnPlateau(_Schedule):
    """Multiplies the rate by `factor` once a metric has not improved for over `patience` steps.

    An improvement must exceed `threshold`, which is relative, or with "abs" absolute. A cut is
    followed by `cooldown` steps that do not count. None goes below `min_lr`, or is under `eps`.
    """

    _saved = ("best", "num_bad_epochs", "cooldown_counter")

    def __init__(
        self,
        optimizer: Stepper,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        super().__init__(optimizer)
        check_choice(self._name, "mode", mode, ("min", "max"))
        check_choice(self._name, "threshold_mode", threshold_mode, ("rel", "abs"))
        self.mode, self.factor, self.patience = mode, self._within("factor", factor, 1), patience
        self.threshold, self.threshold_mode, self.cooldown = threshold, threshold_mode, cooldown
        self.min_lrs, self.eps = self._per_group("min_lr", min_lr), eps
        self.best: float | None = None
        self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, value: float) -> bool:
        if self.best is None:
            return math.isfinite(value)
        gain = self.best - value if self.mode == "min" else value - self.best
        return gain > self.threshold * (abs(self.best) if self.threshold_mode == "rel" else 1)

    def step(self, metrics: float | Var) -> None:
        """Reads the metric, so it cannot be called inside `jit`."""
        value = float(metrics)
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            pairs = zip(self.get_last_lr(), self.min_lrs, strict=True)
            cuts = [(old, max(old * self.factor, least)) for old, least in pairs]
            self.optimizer._set_rates([new if old - new > self.eps else old for old, new in cuts])
