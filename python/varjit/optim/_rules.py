"""The update rules. They are PyTorch's."""

from collections.abc import Mapping
from typing import Any

from varjit import _core
from varjit._array.conversion import asarray
from varjit._core import DType, Var
from varjit.optim._optimizer import Optimizer, State
from varjit.optim._settings import Group, Hyperparameter
from varjit.optim._targets import Parameters


class SGD(Optimizer):
    """Gradient descent, with momentum and weight decay.

    With g the gradient plus weight_decay * w: v = momentum * v + g, and w -= lr * v. `nesterov`
    steps along g + momentum * v instead.
    """

    momentum = Hyperparameter()
    weight_decay = Hyperparameter()
    _options = ("nesterov",)

    def __init__(
        self,
        params: Parameters,
        lr: float,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        *,
        nesterov: bool = False,
        max_grad_norm: float | None = None,
        allow_unused: bool = False,
    ) -> None:
        self._nesterov = bool(nesterov)
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__(params, defaults, max_grad_norm, allow_unused)

    def _moments(self, group: Group) -> tuple[str, ...]:
        if group["momentum"] != 0:
            return ("velocity",)
        group.settings["momentum"].keep_zero()
        return ()

    def _scalars(self, group: Group, step: Var, dtype: DType) -> dict[str, Var]:
        scalars = {name: x.vars[0].astype(dtype) for name, x in group.settings.items()}
        return scalars | {"decays": scalars["weight_decay"] != 0}

    def _updated(self, weight: Var, g: Var, state: State, c: dict[str, Var]) -> tuple[Var, State]:
        g = _core.where(c["decays"], g + c["weight_decay"] * weight, g)  # a weight may be infinite
        if "velocity" not in state:
            return weight - c["lr"] * g, {}
        velocity = c["momentum"] * state["velocity"] + g
        g = g + c["momentum"] * velocity if self._nesterov else velocity
        return weight - c["lr"] * g, {"velocity": velocity}


class AdamW(Optimizer):
    """Adam, with a weight decay that does not pass through its moments."""

    betas = Hyperparameter()
    eps = Hyperparameter()
    weight_decay = Hyperparameter()

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        max_grad_norm: float | None = None,
        allow_unused: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults, max_grad_norm, allow_unused)

    def _moments(self, group: Group) -> tuple[str, ...]:
        return "mean", "root"  # of the mean square, which would overflow from gradients of 2e19 on

    def _upgraded(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        found = dict(arrays)
        for name in arrays:
            if name.endswith("square"):
                found[name.replace("square", "root")] = _core.sqrt(asarray(found.pop(name)))
        return found

    def _scalars(self, group: Group, step: Var, dtype: DType) -> dict[str, Var]:
        lr, beta1, beta2, eps, decay = (x for s in group.settings.values() for x in s.vars)
        step = _core.maximum(step, 1).astype("float64")
        scalars = {
            "rate1": 1 - beta1,
            "beta2": beta2,
            "rate2": 1 - beta2,
            "eps": _core.maximum(eps, 2.0**-149 if dtype == _core.float32 else 2.0**-1074),
            "shrink": 1 - lr * decay,
            "size": lr / (1 - beta1**step),
            "unbias": _core.rsqrt(1 - beta2**step),
        }
        c = {name: x.astype(dtype) for name, x in scalars.items()}
        # Each thread takes these roots, so they are not in float64. The first is 1 - sqrt(beta2).
        return c | {
            "fade": c["rate2"] / (1 + _core.sqrt(c["beta2"])),
            "gain": _core.sqrt(c["rate2"]),
        }

    def _updated(self, weight: Var, g: Var, state: State, c: dict[str, Var]) -> tuple[Var, State]:
        # This avoids mean * beta, as a beta near 1 rounds badly, and g - mean, which may overflow.
        mean = state["mean"] - state["mean"] * c["rate1"] + g * c["rate1"]
        root = _core.hypot(state["root"] - state["root"] * c["fade"], g * c["gain"])
        change = c["size"] * (mean / (root * c["unbias"] + c["eps"]))
        return weight * c["shrink"] - change, {"mean": mean, "root": root}
