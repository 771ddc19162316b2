"""A step, whatever its rule: gradients, their accumulation and clipping, and skipping.

Whether a step is taken is known only on the device. So each update is a choice between the old
value and the new (`_assign_unless`), in the kernel that computes the new.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from varjit import _core, _running, distributed
from varjit._array.creation import zeros, zeros_like
from varjit._array.dtypes import working_dtype
from varjit._autodiff.transforms import checked_loss, no_grad
from varjit._core import Var
from varjit._io.state import assign_all
from varjit.optim._gradients import are_finite, clipped, norm_of
from varjit.optim._loss_scale import LossScale
from varjit.optim._settings import Group, Hyperparameter, Setting
from varjit.optim._targets import Targets

Updates = list[tuple[Var, Var]]  # Vars of the state, and their next values
# Takes a factor for the loss, or None, and gives the gradient for each parameter that is trained.
Pullback = Callable[[Var | None], list[Var]]

_numbers = itertools.count()


class Stepper:
    """The base of Optimizer, which has a rule, and of Combined, which has several."""

    max_grad_norm = Hyperparameter()
    param_groups: list[Group]

    def __init__(self, params: list[Var], max_grad_norm: float | None) -> None:
        self._name, self._params, device = type(self).__name__, params, params[0].device
        self._defaults = {"max_grad_norm": Setting(self._name, "max_grad_norm", 0.0, device)}
        self._set("max_grad_norm", max_grad_norm)
        is_wide = any(p.dtype == _core.float64 for p in params)
        self._norm = zeros((), "float64" if is_wide else "float32", device=device)
        # These are constants, which take no memory until `backward` is first called.
        self._sums = [zeros_like(p, working_dtype(p)) for p in params]
        self._accumulates = False
        self._start_checks()
        _core.eval(self._norm)

    def _may_be_unused(self) -> list[bool]:
        """For each parameter."""
        raise NotImplementedError

    def _apply(self, gradients: dict[int, Var], skips: Var) -> None:
        """Updates the parameters with these numbers."""
        raise NotImplementedError

    def _rule_state(self) -> object:
        """A tree of the Vars that `_apply` updates beside the parameters."""
        raise NotImplementedError

    def _set_rates(self, rates: Sequence[Any]) -> None:
        """For each group."""
        raise NotImplementedError

    def _set(self, name: str, value: Any) -> None:
        self._defaults[name].set(0.0 if value is None else value)
        self._clips = value is not None

    def _start_checks(self) -> None:
        device = self._norm.device
        self._number = next(_numbers)  # that the core defers this one's faults under
        self._targets = Targets(self._params, self._may_be_unused())
        self._skipped = zeros((), "int64", device=device)
        self._is_spoiled = zeros((), "bool", device=device)  # what has been added up, by a fault
        self._loss_scale = LossScale(device)
        _core.eval(self._skipped, self._loss_scale.scale, self._loss_scale.limit)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("_number", "_targets")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_checks()
        vars(self).update(state)

    @property
    def grad_norm(self) -> Var:
        """The gradient's norm before clipping, in the last step with `max_grad_norm`."""
        return self._norm.detach()

    @property
    def skipped_steps(self) -> Any:
        """The number of steps whose gradient was not finite: an int, or inside `jit` a Var."""
        return self._skipped.detach() if _core._is_recording() else self._skipped.item()

    def _trained(self) -> list[int]:
        if not (trained := [i for i, p in enumerate(self._params) if p.requires_grad]):
            raise ValueError(f"{self._name}: no parameter has requires_grad")
        return trained

    def _pullback(self, op: str, loss: Var) -> Pullback:
        return partial(self._targets.gradients, op, checked_loss(op, loss), self._trained())

    def _gradients(self, loss: Var, pull: Pullback) -> tuple[list[Var], Updates]:
        """For each trained parameter, that of `loss`; and the updates of the loss scale."""
        if not _core._has_float16_gradient(loss):
            return pull(None), []
        with no_grad():
            factor = self._loss_scale.factor(loss.to_device(self._norm.device))
        scaled = pull(factor.astype(loss.dtype).to_device(loss.device))
        inverse = 1 / factor
        gradients = [g.astype(working_dtype(g)) * inverse for g in scaled]
        return gradients, self._loss_scale.updates(factor, scaled)

    def _accumulated(self, op: str) -> list[Var]:
        if not self._accumulates:
            raise ValueError(f"{op}: there is no gradient yet; call backward(loss) first")
        return [self._sums[i] for i in self._trained()]

    def _faulted(self, values: list[Var], ends_step: bool) -> Var:
        """Whether a bad index went into these, or into what has been added up."""
        values = [x.to_device(self._norm.device) for x in values]
        faulted = _core._faulted(values, self._number, ends_step)
        return faulted | self._is_spoiled if self._accumulates else faulted

    def backward(self, loss: Var) -> None:
        """Adds the gradient of `loss` to what the next step uses, in float32 or more."""
        self._backward(loss, self._pullback("backward", loss))

    def _backward(self, loss: Var, pull: Pullback) -> None:
        _core.eval(self._queue_backward(loss, pull), _running.take_updated())

    def _queue_backward(self, loss: Var, pull: Pullback) -> list[Var]:
        """Returns what to evaluate, which comes later: a gradient that a Var held would be kept."""
        gradients, rescaling = self._gradients(loss, pull)
        self._accumulates = True
        sums = self._accumulated("backward")
        with no_grad():
            gradients = [total + g for total, g in zip(sums, gradients, strict=True)]
            is_finite = are_finite(gradients, one_by_one=True)
            self._is_spoiled.assign(self._faulted([loss, is_finite], ends_step=False))
            never = zeros_like(self._is_spoiled)  # the sums need not wait to know
            _assigned_unless(never, list(zip(sums, gradients, strict=True)))
            results = [loss, *sums, self._is_spoiled]
            results += _assigned_unless(self._is_spoiled, rescaling)
            return results + _core._undo_side_updates(self._is_spoiled | ~is_finite, loss)

    def zero_grad(self) -> None:
        """Drops what `backward` has added up. Each step does this."""
        if self._accumulates:
            for total in (*self._sums, self._is_spoiled):
                total.assign(zeros_like(total))

    def clip_grad_norm(self, max_norm: float) -> Var:
        """Scales what `backward` has added up to a 2-norm of at most this. Returns the old norm."""
        if not max_norm >= 0:
            raise ValueError(f"clip_grad_norm: max_norm must be at least 0, got {max_norm}")
        sums = self._accumulated("clip_grad_norm")
        gradients = self._averaged(sums)
        norm = norm_of(gradients)
        for total, g in zip(sums, clipped(gradients, norm, max_norm), strict=True):
            total.assign(g)
        return norm.astype(self._norm.dtype)

    @staticmethod
    def _averaged(gradients: list[Var]) -> list[Var]:
        is_shared = distributed.world_size() > 1
        return distributed.average_gradients(gradients) if is_shared else gradients

    def _clipped(self, gradients: list[Var]) -> tuple[list[Var], Var, Var]:
        """By `max_grad_norm`. Their norm and that limit come too."""
        norm, limit = norm_of(gradients), self._defaults["max_grad_norm"].vars[0]
        return clipped(gradients, norm, limit), norm, limit

    def step(self, loss: Var | None = None) -> None:
        """Updates the parameters by the gradient of `loss`, and what `backward` has added up.

        The gradient is first averaged over the ranks of vj.distributed, and then clipped. The loss
        and the updates are launched together. Nothing is updated if the gradient is not finite,
        which `skipped_steps` counts, or if an index was out of range. That raises IndexError when
        the loss is read, or else at the end of a later step.
        """
        self._step(loss, None if loss is None else self._pullback("step", loss))
        _core._raise_due_fault()

    def _step(self, loss: Var | None, pull: Pullback | None) -> None:
        results = self._queue_step(loss, pull)
        _core.eval(self._params, self._rule_state(), results, _running.take_updated())

    def _queue_step(self, loss: Var | None, pull: Pullback | None) -> list[Var]:
        """Returns what to evaluate beside the parameters and their state."""
        if loss is None or pull is None:
            results, gradients = [], self._accumulated("step")
            updates: Updates = []
        else:
            results, (gradients, updates) = [loss], self._gradients(loss, pull)
            if self._accumulates:
                gradients = list(map(_core.add, self._accumulated("step"), gradients))
        with no_grad():
            gradients = self._averaged(gradients)
            settings = [x for group in self.param_groups for x in group.settings.values()]
            numbers = [x for setting in settings for x in setting.vars]
            if self._clips:
                gradients, norm, limit = self._clipped(gradients)
                updates.append((self._norm, norm))
                is_finite = _core.isfinite(sum(numbers, norm + limit))
            else:
                is_finite = are_finite(gradients) & _core.isfinite(sum(numbers[1:], numbers[0]))
            faulted = self._faulted([*results, is_finite], ends_step=True)
            if distributed.world_size() > 1:
                faulted = distributed.all_reduce(faulted.astype("float32")) > 0
            is_bad = ~is_finite
            skips = faulted | is_bad
            results += _assigned_unless(
                faulted, [*updates, (self._skipped, self._skipped + is_bad)]
            )
            results += [] if loss is None else _core._undo_side_updates(skips, loss)
            self._apply(dict(zip(self._trained(), gradients, strict=True)), skips)
            self.zero_grad()
        return results

    def _checks(self, with_sums: bool) -> dict[str, Var]:
        """The arrays that a state may lack, as that of the first release does."""
        found = {
            "skipped_steps": self._skipped,
            "loss_scale": self._loss_scale.scale,
            "loss_scale_limit": self._loss_scale.limit,
        }
        return found | {"is_spoiled": self._is_spoiled} if with_sums else found

    def _arrays(self, with_sums: bool) -> dict[str, Var]:
        sums = {f"{i}.gradient": x for i, x in enumerate(self._sums) if with_sums}
        return self._checks(with_sums) | sums

    def _saved_arrays(self) -> dict[str, Var]:
        return {k: x.detach() for k, x in self._arrays(bool(self._accumulates)).items()}

    def _load_arrays(self, saved: Mapping[str, Any]) -> None:
        has_sums = "0.gradient" in saved
        arrays = {name: zeros_like(x) for name, x in self._checks(has_sums).items()}
        arrays["loss_scale_limit"] = LossScale(self._norm.device).limit
        arrays |= saved
        assign_all("load_state_dict", self._arrays(has_sums), arrays, strict=True)
        if has_sums:
            self._accumulates = True
        else:
            self.zero_grad()


def _assigned_unless(skips: Var, updates: Updates) -> list[Var]:
    for state, value in updates:
        _core._assign_unless(state, skips, value)
    return [state for state, _ in updates]
