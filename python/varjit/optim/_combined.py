"""Several optimisers on one backward pass."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NoReturn

from varjit import _core
from varjit._core import Var
from varjit._text import brief
from varjit.optim._optimizer import Optimizer
from varjit.optim._stepper import Stepper
from varjit.optim._targets import checked_groups, separate


class Combined(Stepper):
    """Optimisers of different parameters, which share each backward pass and skip steps together.

    Call `step` and `backward` on this, in the place of theirs. `max_grad_norm` clips all the
    gradients as one, before each optimiser clips its own. `param_groups` has the groups of all.
    """

    def __init__(self, *optimizers: Optimizer, max_grad_norm: float | None = None) -> None:
        if not optimizers or not all(isinstance(x, Optimizer) for x in optimizers):
            raise TypeError(f"Combined: needs optimisers as its arguments, got {brief(optimizers)}")
        self.optimizers = optimizers
        self.param_groups = [group for x in optimizers for group in x.param_groups]
        params = checked_groups("Combined", [p for x in optimizers for p in x._params])[0]["params"]
        separate(params)
        super().__init__(params, max_grad_norm)

    def _has_no_rate(self, value: object = None) -> NoReturn:
        raise AttributeError("Combined: each of its optimisers has an lr, as in optimizers[0].lr")

    lr = property(_has_no_rate, _has_no_rate)

    def _may_be_unused(self) -> list[bool]:
        return [flag for x in self.optimizers for flag in x._may_be_unused()]

    def _rule_state(self) -> object:
        return [(x._rule_state(), x._norm) for x in self.optimizers]

    def _set_rates(self, rates: Sequence[Any]) -> None:
        rest = iter(rates)
        for x in self.optimizers:
            x._set_rates(list(islice(rest, len(x.param_groups))))

    def _apply(self, gradients: dict[int, Var], skips: Var) -> None:
        first = 0
        for x in self.optimizers:
            numbers = [i for i in range(len(x._params)) if first + i in gradients]
            own = [gradients[first + i] for i in numbers]
            if own and x._clips:
                own, norm, _ = x._clipped(own)
                _core._assign_unless(x._norm, skips, norm)
            x._apply(dict(zip(numbers, own, strict=True)), skips)
            first += len(x._params)

    def state_dict(self) -> dict[str, Any]:
        """That of each optimiser, and its own. vj.save takes it."""
        return {
            "optimizers": [x.state_dict() for x in self.optimizers],
            "max_grad_norm": self.max_grad_norm if self._clips else None,
            "arrays": self._saved_arrays(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the state of such a combination. After an error nothing has changed."""
        old = self.state_dict()
        if not (
            isinstance(state, Mapping)
            and state.keys() == old.keys()
            and len(state["optimizers"]) == len(self.optimizers)
        ):
            names = ", ".join(x._name for x in self.optimizers)
            raise ValueError(f"load_state_dict: needs the state of Combined({names})")
        try:
            self._load(state)
        except Exception:
            self._load(old)
            raise

    def _load(self, state: Mapping[str, Any]) -> None:
        for x, own in zip(self.optimizers, state["optimizers"], strict=True):
            x.load_state_dict(own)
        self._load_arrays(state["arrays"])
        self.max_grad_norm = state["max_grad_norm"]
