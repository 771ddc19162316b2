"""Muon: momentum, made nearly orthogonal. Its rule is PyTorch's."""

import math

from varjit import _core
from varjit._array.creation import zeros_like
from varjit._array.products import norm
from varjit._core import Var
from varjit._text import brief, check_choice
from varjit._types import DTypeLike
from varjit.nn._support import positive
from varjit.optim._optimizer import Optimizer, State
from varjit.optim._rules import next_mean
from varjit.optim._settings import Group, Hyperparameter
from varjit.optim._targets import Parameters


class Muon(Optimizer):
    """Steps along the momentum, with its singular values brought near 1 by Newton-Schulz steps.

    It is for the matrices of hidden layers, and takes a convolution's weight as (out, the rest).
    `Combined` joins it to an optimiser for the other parameters. The rate of a matrix is scaled by
    sqrt(max(1, out / in)), or with `adjust_lr_fn="match_rms_adamw"` by 0.2 sqrt(max(out, in)).
    """

    weight_decay = Hyperparameter()
    momentum = Hyperparameter(below=1)
    eps = Hyperparameter()
    _options = ("nesterov", "ns_coefficients", "ns_steps", "adjust_lr_fn", "ns_dtype")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        ns_dtype: DTypeLike = "bfloat16",
        max_grad_norm: float | None = None,
        allow_unused: bool = False,
    ) -> None:
        self._adjust_lr_fn = "original" if adjust_lr_fn is None else adjust_lr_fn
        check_choice("Muon", "adjust_lr_fn", self._adjust_lr_fn, ("original", "match_rms_adamw"))
        self._ns_dtype = _core._dtype_of("Muon", ns_dtype).name
        check_choice("Muon", "ns_dtype", self._ns_dtype, ("bfloat16", "float32", "float64"))
        if not isinstance(ns_coefficients, tuple | list) or len(ns_coefficients) != 3:
            raise TypeError(f"Muon: needs three ns_coefficients, got {brief(ns_coefficients)}")
        self._ns_coefficients = tuple(map(float, ns_coefficients))
        self._nesterov, self._ns_steps = bool(nesterov), positive("Muon", "ns_steps", ns_steps)
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "eps": eps}
        super().__init__(params, defaults, max_grad_norm, allow_unused)

    def initial_state(self, weight: Var, group: Group) -> State:
        if weight.ndim < 2:
            raise ValueError(
                f"Muon: needs parameters of 2 axes or more, got shape {weight.shape}. Give the "
                "others to another optimiser, and join the two with Combined"
            )
        return {"mean": zeros_like(weight)}

    def updated(self, weight: Var, g: Var, state: State, c: dict[str, Var]) -> tuple[Var, State]:
        mean = next_mean(state["mean"], g, 1 - c["momentum"])
        direction = next_mean(mean, g, 1 - c["momentum"]) if self._nesterov else mean
        rows, columns = len(weight), math.prod(weight.shape[1:])
        x = direction.reshape((rows, columns))
        length = _core.maximum(norm(x), c["eps"])
        x = x / _core.where(length == 0, 1, length)
        x = self._orthogonalised(x.T).T if rows > columns else self._orthogonalised(x)
        if self._adjust_lr_fn == "original":
            scale = math.sqrt(max(1, rows / max(columns, 1)))
        else:
            scale = 0.2 * math.sqrt(max(rows, columns))
        change = x.astype(weight.dtype).reshape(weight.shape) * (c["lr"] * scale)
        return weight * (1 - c["lr"] * c["weight_decay"]) - change, {"mean": mean}

    def _orthogonalised(self, x: Var) -> Var:
        """Each step maps the singular values of a wide matrix by a s + b s³ + c s⁵."""
        (a, b, c), dtype = self._ns_coefficients, self._ns_dtype
        wide = "float32" if dtype == "bfloat16" else dtype  # so that each sum is rounded once
        x = x.astype(dtype)
        for _ in range(self._ns_steps):
            gram = x @ x.T
            mix = _core.matmul(gram, gram, dtype=wide) * c + gram.astype(wide) * b
            x = (_core.matmul(mix.astype(dtype), x, dtype=wide) + x.astype(wide) * a).astype(dtype)
        return x
