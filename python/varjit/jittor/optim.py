"""vj.optim's optimisers, with Jittor's arguments.

An update gives one of this layer's Vars another varjit Var, so varjit's optimiser cannot hold
those. It holds placeholders, which take the parameters' values before a step and give theirs after.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import varjit as vj
from varjit import _core, optim
from varjit.jittor._autodiff import grad
from varjit.jittor._flags import current_device, enable_grad
from varjit.jittor._handle import wrap
from varjit.jittor._missing import left_out
from varjit.jittor._var import Var
from varjit.nn import Module
from varjit.optim._optimizer import Pullback
from varjit.optim._targets import Names

Parameters = Iterable[Var] | Iterable[dict[str, Any]]


def _is_in_a_layer(model: Module, x: object) -> bool:
    """A user's own module may replace its Vars freely, as it does a hidden state."""
    layers = (m for m in model.modules() if type(m).__module__.startswith("varjit.jittor.nn."))
    return any(part.value is x for layer in layers for part in layer._parts())


class Optimizer:
    """The base of SGD, RMSprop, Adam and AdamW.

    `params` are Vars, or dicts of "params" and the hyperparameters that differ for them. Each step
    reads those dicts, which are `param_groups`, and the optimiser's attributes for the rest.
    """

    lr: float | Var
    _has_gradients = False  # from `backward`

    def __init__(
        self, params: Parameters, make: Callable[..., optim.Optimizer], **defaults: Any
    ) -> None:
        self._name, self._settings = type(self).__name__, list(defaults)
        vars(self).update(defaults)
        is_list = isinstance(params, Iterable) and not isinstance(params, Var | Mapping)
        items: list[Any] = list(params) if is_list else []
        are_groups = all(isinstance(item, dict) and "params" in item for item in items)
        self.param_groups: list[dict[str, Any]] = items if are_groups else [{"params": items}]
        for group in self.param_groups:
            group["params"] = list(group["params"])
        found = self._listed()
        if not found or not all(isinstance(p, Var) for p in found):
            raise TypeError(f"{self._name}: needs a list of jt.Vars, such as model.parameters()")
        if len(set(found)) < len(found):
            raise ValueError(f"{self._name}: a parameter is given twice")
        self._found, self._device = found, current_device()
        self._stand_ins = {
            id(p): vj.asarray(p._use().detach(), requires_grad=True)
            for p in found
            if p.dtype.is_float()
        }
        groups = [
            {"params": [self._stand_ins[id(p)] for p in group["params"] if p.dtype.is_float()]}
            | self._hyperparameters(group)
            for group in self.param_groups
        ]
        self._inner = make(groups, lr=0.0)
        self._names = Names(found)
        self.n_step = 0

    def _listed(self) -> list[Var]:
        return [p for group in self.param_groups for p in group["params"]]

    def _hyperparameters(self, group: dict[str, Any]) -> dict[str, Any]:
        values = {name: group.get(name, getattr(self, name)) for name in self._settings}
        return {name: x.item() if isinstance(x, Var) else x for name, x in values.items()}

    def _share_settings(self) -> None:
        if list(map(id, self._listed())) != list(map(id, self._found)):
            raise ValueError(f"{self._name}: the parameters have changed; make a new optimiser")
        for group, inner in zip(self.param_groups, self._inner.param_groups, strict=True):
            for name, value in self._hyperparameters(group).items():
                if inner[name] != value:
                    inner[name] = value

    def _prepare(self) -> list[Var]:
        """Brings varjit's optimiser up to date. Returns the parameters to train."""
        self._share_settings()
        for p in self._found:
            if (stand_in := self._stand_ins.get(id(p))) is None:
                continue
            if (p._value.shape, p._value.dtype) != (stand_in.shape, stand_in.dtype):
                raise ValueError(
                    f"{self._name}: a parameter was {stand_in.dtype}{list(stand_in.shape)} and is "
                    f"now {p.dtype}{list(p.shape)}; make a new optimiser"
                )
            stand_in.assign(p._value.detach().to_device(self._device))
            stand_in.requires_grad = p.requires_grad
        return [p for p in self._found if p.requires_grad]

    def _pullback(self, op: str, loss: Var, trained: list[Var]) -> Pullback:
        if not isinstance(loss, Var) or not loss.dtype.is_float():
            got = loss.dtype if isinstance(loss, Var) else type(loss).__name__
            raise TypeError(f"{op}: the loss must be a float jt.Var, got {got}")
        self._names.check(
            op, {i for i, p in enumerate(self._found) if p.requires_grad}, _is_in_a_layer
        )

        def pull(factor: vj.Var | None) -> list[vj.Var]:
            found = grad(loss if factor is None else wrap(loss._value * factor), trained)
            self.n_step += 1
            return [g._value.detach().to_device(self._device) for g in found]

        return pull

    @enable_grad()
    def backward(self, loss: Var, retain_graph: bool = False) -> None:
        """Adds the gradient of the sum of `loss` to what the next step uses."""
        pull = self._pullback("backward", loss, self._prepare())
        self._inner._backward(loss._value, pull)
        self._has_gradients = True

    @enable_grad()
    def step(self, loss: Var | None = None, retain_graph: bool = False) -> None:
        """Updates by the gradient of the sum of `loss`, and what `backward` added."""
        trained = self._prepare()
        pull = None if loss is None else self._pullback("step", loss, trained)
        self._inner._step(None if loss is None else loss._value, pull)
        self._has_gradients = False
        for p in trained:
            p._restart(self._stand_ins[id(p)])
        _core._raise_due_fault()

    @property
    def skipped_steps(self) -> int:
        """The number of steps whose gradient was not finite."""
        return int(self._inner.skipped_steps)

    def zero_grad(self) -> None:
        """Drops what `backward` has added up. Each step does this."""
        self._inner.zero_grad()
        self._has_gradients = False

    def find_grad(self, v: Var) -> Var:
        """What `backward` has added up for a parameter. The next step drops it."""
        if not self._has_gradients:
            raise ValueError("find_grad: there is a gradient only between backward and step")
        for stand_in, total in zip(self._inner._params, self._inner._sums, strict=True):
            if stand_in is self._stand_ins.get(id(v)):
                return wrap(total.detach()).stop_grad()
        raise ValueError(f"find_grad: needs a float parameter of this {self._name}")

    def clip_grad_norm(self, max_norm: float, norm_type: int = 2) -> Var:
        """Scales what `backward` has added up to a 2-norm of at most this. Returns the old norm."""
        if norm_type != 2:
            raise left_out(f"norm_type={norm_type}", "clip by the 2-norm")
        return wrap(self._inner.clip_grad_norm(max_norm))

    def state_dict(self) -> dict[str, Any]:
        """All that the next step depends on, but for the parameters. jt.save takes it."""
        self._prepare()
        state = self._inner.state_dict()
        vj.eval(state["arrays"])
        return {
            "defaults": self._hyperparameters({}) | {"n_step": self.n_step},
            "own": [[name for name in self._settings if name in g] for g in self.param_groups],
            "state": state | {"arrays": {k: x.numpy() for k, x in state["arrays"].items()}},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the state of an optimiser of this kind, for parameters of the same shapes."""
        if not isinstance(state, Mapping) or state.keys() != {"defaults", "own", "state"}:
            raise ValueError(f"load_state_dict: needs a dict from {self._name}.state_dict")
        self._inner.load_state_dict(state["state"])
        vars(self).update({name: state["defaults"][name] for name in (*self._settings, "n_step")})
        for group, inner, own in zip(
            self.param_groups, self._inner.param_groups, state["own"], strict=True
        ):
            for name in self._settings:
                group.pop(name, None)
            group.update({name: inner[name] for name in own})


class SGD(Optimizer):
    """varjit.optim.SGD."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Var,
        momentum: float = 0,
        weight_decay: float = 0,
        dampening: float = 0,
        nesterov: bool = False,
    ) -> None:
        if dampening:
            raise left_out("SGD's dampening", "scale lr by 1 - dampening")
        make = partial(optim.SGD, nesterov=nesterov)
        super().__init__(params, make, lr=lr, momentum=momentum, weight_decay=weight_decay)


class AdamW(Optimizer):
    """varjit.optim.AdamW."""

    _kind = optim.AdamW

    def __init__(
        self,
        params: Parameters,
        lr: float | Var,
        eps: float = 1e-8,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, self._kind, lr=lr, eps=eps, betas=betas, weight_decay=weight_decay)


class Adam(AdamW):
    """varjit.optim.Adam, whose weight decay is added to the gradient."""

    _kind = optim.Adam


class RMSprop(Optimizer):
    """varjit.optim.RMSprop."""

    def __init__(
        self, params: Parameters, lr: float | Var = 1e-2, eps: float = 1e-8, alpha: float = 0.99
    ) -> None:
        super().__init__(params, optim.RMSprop, lr=lr, eps=eps, alpha=alpha)


class LambdaLR:
    """Each group's first rate times lr_lambda(epoch). Making one takes the step to epoch 0."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        groups = optimizer.param_groups
        self.lr_lambdas = [lr_lambda] * len(groups) if callable(lr_lambda) else list(lr_lambda)
        if len(self.lr_lambdas) != len(groups):
            raise ValueError(
                f"LambdaLR: needs {len(groups)} function(s), got {len(self.lr_lambdas)}"
            )
        self.optimizer, self.last_epoch = optimizer, last_epoch
        self.base_lrs = [g.setdefault("initial_lr", g.get("lr", optimizer.lr)) for g in groups]
        self.step()

    def step(self, epoch: int | None = None) -> None:
        """Goes on by one epoch, or to the one given."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        for n, group in enumerate(self.optimizer.param_groups):
            group["lr"] = self.base_lrs[n] * self.lr_lambdas[n](self.last_epoch)

    def get_last_lr(self) -> list[float]:
        """Each group's rate."""
        return [group["lr"] for group in self.optimizer.param_groups]
