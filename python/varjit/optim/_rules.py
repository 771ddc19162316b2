"""The update rules. They are PyTorch's."""

from collections.abc import Mapping
from typing import Any

from varjit import _core
from varjit._array.conversion import asarray
from varjit._array.creation import ones_like, zeros_like
from varjit._core import DType, Var
from varjit.optim._optimizer import Optimizer, State
from varjit.optim._settings import Group, Hyperparameter
from varjit.optim._targets import Parameters


def _velocity(weight: Var, group: Group) -> State:
    if group["momentum"] != 0:
        return {"velocity": zeros_like(weight)}
    group.settings["momentum"].keep_zero()
    return {}


def _with_decay(group: Group, dtype: DType, *names: str) -> dict[str, Var]:
    """Those hyperparameters, and what `_decayed` needs."""
    c = {name: group.settings[name].vars[0].astype(dtype) for name in (*names, "weight_decay")}
    return c | {"decays": c["weight_decay"] != 0}


def _decayed(g: Var, weight: Var, c: dict[str, Var]) -> Var:
    return _core.where(c["decays"], g + c["weight_decay"] * weight, g)  # a weight may be infinite


def _root_scalars(beta: Var, eps: Var, dtype: DType) -> dict[str, Var]:
    """For the root of a mean square. The square would overflow from gradients of 2e19 on."""
    least = 2.0**-149 if dtype == _core.float32 else 2.0**-1074
    # Each thread takes these roots, so they are not in float64. The fade is 1 - sqrt(beta).
    rate = (1 - beta).astype(dtype)
    return {
        "eps": _core.maximum(eps, least).astype(dtype),
        "fade": rate / (1 + _core.sqrt(beta.astype(dtype))),
        "gain": _core.sqrt(rate),
    }


def _next_root(root: Var, g: Var, c: dict[str, Var]) -> Var:
    return _core.hypot(root - root * c["fade"], g * c["gain"])


def next_mean(mean: Var, g: Var, rate: Var) -> Var:
    # This avoids mean * beta, as a beta near 1 rounds badly, and g - mean, which may overflow.
    return mean - mean * rate + g * rate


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

    def initial_state(self, weight: Var, group: Group) -> State:
        return _velocity(weight, group)

    def scalars(self, group: Group, step: Var, dtype: DType) -> dict[str, Var]:
        return _with_decay(group, dtype, "lr", "momentum")

    def updated(self, weight: Var, g: Var, state: State, c: dict[str, Var]) -> tuple[Var, State]:
        g = _decayed(g, weight, c)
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

    def initial_state(self, weight: Var, group: Group) -> State:
        return {"mean": zeros_like(weight), "root": zeros_like(weight)}

    def _upgraded(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        found = dict(arrays)
        for name in arrays:
            if name.endswith("square"):
                found[name.replace("square", "root")] = _core.sqrt(asarray(found.pop(name)))
        return found

    def scalars(self, group: Group, step: Var, dtype: DType) -> dict[str, Var]:
        lr, beta1, beta2, eps, decay = (x for s in group.settings.values() for x in s.vars)
        step = _core.maximum(step, 1).astype("float64")
        scalars = {
            "rate1": 1 - beta1,
            "shrink": 1 - lr * decay,
            "size": lr / (1 - beta1**step),
            "unbias": _core.rsqrt(1 - beta2**step),
        }
        c = {name: x.astype(dtype) for name, x in scalars.items()}
        return c | _root_scalars(beta2, eps, dtype)

    def updated(self, weight: Var, g: Var, state: State, c: dict[str, Var]) -> tuple[Var, State]:
        mean, root = next_mean(state["mean"], g, c["rate1"]), _next_root(state["root"], g, c)
        change = c["size"] * (mean / (root * c["unbias"] + c["eps"]))
        return weight * c["shrink"] - change, {"mean": mean, "root": root}


class Adam(AdamW):
    """Adam, whose weight decay is added to the gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        max_grad_norm: float | None = None,
        allow_unused: bool = False,
    ) -> None:
        values = lr, betas, eps, weight_decay
        super().__init__(params, *values, max_grad_norm=max_grad_norm, allow_unused=allow_unused)

    def scalars(self, group: Group, step: Var, dtype: DType) -> dict[str, Var]:
        c = super().scalars(group, step, dtype)
        return c | _with_decay(group, dtype) | {"shrink": ones_like(c["shrink"])}

    def updated(self, weight: Var, g: Var, state: State, c: dict[str, Var]) -> tuple[Var, State]:
        return super().updated(weight, _decayed(g, weight, c), state, c)


class RMSprop(Optimizer):
    """Steps along the gradient over the root of its running mean square, which fades by `alpha`.

    `centered` takes its running deviation instead. Momentum acts on the quotient.
    """

    alpha = Hyperparameter(below=1)
    eps = Hyperparameter()
    weight_decay = Hyperparameter()
    momentum = Hyperparameter()

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        max_grad_norm: float | None = None,
        allow_unused: bool = False,
    ) -> None:
        self._centered = bool(centered)
        defaults = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"momentum": momentum}, max_grad_norm, allow_unused)

    def initial_state(self, weight: Var, group: Group) -> State:
        names = ("root", "mean") if self._centered else ("root",)
        return {name: zeros_like(weight) for name in names} | _velocity(weight, group)

    def scalars(self, group: Group, step: Var, dtype: DType) -> dict[str, Var]:
        alpha, eps = (group.settings[name].vars[0] for name in ("alpha", "eps"))
        c = _with_decay(group, dtype, "lr", "momentum") | _root_scalars(alpha, eps, dtype)
        if not self._centered:
            return c
        gain = 2 * c["gain"] * _core.sqrt(alpha.astype(dtype))
        return c | {"rate": (1 - alpha).astype(dtype), "gain": gain}

    def updated(self, weight: Var, g: Var, state: State, c: dict[str, Var]) -> tuple[Var, State]:
        g = _decayed(g, weight, c)
        if self._centered:
            # The variance gains alpha (1 - alpha) (g - mean)². The mean square less the squared
            # mean is the same, but cancels. The difference is halved, so that it cannot overflow.
            root = _next_root(state["root"], g * 0.5 - state["mean"] * 0.5, c)
            new = {"root": root, "mean": next_mean(state["mean"], g, c["rate"])}
        else:
            new = {"root": _next_root(state["root"], g, c)}
        change = g / (new["root"] + c["eps"])
        if "velocity" in state:
            change = new["velocity"] = c["momentum"] * state["velocity"] + change
        return weight - c["lr"] * change, new
