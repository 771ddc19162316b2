"""vj.optim's schedules, with Jittor's count of epochs.

They set an optimiser's `lr`, and that of each group which has its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, SupportsFloat

import numpy as np

from varjit.jittor.optim import LambdaLR, Optimizer  # noqa: F401
from varjit.optim import lr_scheduler as rules


class _Schedule:
    def __init__(self, optimizer: Optimizer, make: Callable[..., Any], *args: Any) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: needs an optimiser, got {type(optimizer).__name__}"
            )
        self.optimizer, self._rule = optimizer, make(optimizer._inner, *args)

    def get_lr(self) -> float:
        """The optimiser's rate."""
        return float(self.optimizer.lr)


class _Counted(_Schedule):
    """As in Jittor, making one changes no rate, and its first `step` is to epoch 0."""

    def __init__(
        self, optimizer: Optimizer, last_epoch: int, make: Callable[..., Any], *args: Any
    ) -> None:
        super().__init__(optimizer, make, *args)
        self.last_epoch = last_epoch
        self._bases = {n: float(holder["lr"]) for n, holder in self._holders().items()}

    def _holders(self) -> dict[int, dict[str, Any]]:
        """What has a rate: some groups, by their numbers, and the optimiser."""
        own = {n: group for n, group in enumerate(self.optimizer.param_groups) if "lr" in group}
        return own | {-1: vars(self.optimizer)}

    def _rate(self, base: float, now: float) -> float:
        self._rule.base_lrs = [base]
        with np.errstate(all="ignore"):
            return float(self._rule._rate(np.float64(self.last_epoch), now, 0))

    def step(self) -> None:
        """Goes on by one epoch."""
        self.last_epoch += 1
        for n, holder in self._holders().items():
            now = float(holder["lr"])
            holder["lr"] = self._rate(self._bases.setdefault(n, now), now)


class StepLR(_Counted):
    """Multiplies by `gamma` at every `step_size` steps, but as in Jittor never at the first."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, max(last_epoch, 0), rules.StepLR, step_size, gamma)

    def _rate(self, base: float, now: float) -> float:
        return now if self.last_epoch == 1 else super()._rate(base, now)


class MultiStepLR(_Counted):
    """Multiplies by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Sequence[int] = (),
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, last_epoch, rules.MultiStepLR, milestones, gamma)


class ExponentialLR(_Counted):
    """The first rate times gamma ** epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, last_epoch, rules.ExponentialLR, gamma)

    def _rate(self, base: float, now: float) -> float:
        return base * float(self._rule.gamma) ** self.last_epoch


class CosineAnnealingLR(_Counted):
    """Half a cosine wave, from the first rate down to `eta_min` at epoch `T_max`."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0, last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, last_epoch, rules.CosineAnnealingLR, T_max, eta_min)


class ReduceLROnPlateau(_Schedule):
    """Multiplies by `factor` once more than `patience` steps have brought no better loss."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        verbose: bool = False,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        options = mode, factor, patience, threshold, threshold_mode, cooldown, min_lr, eps
        super().__init__(optimizer, rules.ReduceLROnPlateau, *options)
        self.verbose, self.last_epoch = verbose, 0

    def step(self, loss: SupportsFloat, epoch: int | None = None) -> None:
        """Takes note of one more loss."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.optimizer._share_settings()
        before = self._rule.get_last_lr()
        self._rule.step(float(loss))
        for n, rate in enumerate(self._rule.get_last_lr()):
            if rate != before[n]:
                group = self.optimizer.param_groups[n]
                (group if "lr" in group else vars(self.optimizer))["lr"] = rate
                if self.verbose:
                    print(f"epoch {self.last_epoch}: the lr of group {n} falls to {rate:.4e}")
