"""The losses as modules, which keep their options. Their weights are saved, and not trained."""

from collections.abc import Callable
from typing import Any

from varjit._array.conversion import asarray
from varjit._core import Var
from varjit.nn import _losses
from varjit.nn._module import Module


class _Loss(Module):
    def __init__(self, function: Callable[..., Var], **options: Any) -> None:
        self._function, self._names = function, tuple(options)
        for name, x in options.items():
            setattr(self, name, asarray(x) if name.endswith("weight") and x is not None else x)

    def forward(self, x: Var, target: Var) -> Var:
        return self._function(x, target, **{name: getattr(self, name) for name in self._names})


class CrossEntropyLoss(_Loss):
    """`cross_entropy`."""

    def __init__(
        self,
        weight: Var | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            _losses.cross_entropy,
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )


class NLLLoss(_Loss):
    """`nll_loss`."""

    def __init__(
        self, weight: Var | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(
            _losses.nll_loss, weight=weight, ignore_index=ignore_index, reduction=reduction
        )


class KLDivLoss(_Loss):
    """`kl_div`."""

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(_losses.kl_div, reduction=reduction, log_target=log_target)


class BCELoss(_Loss):
    """`binary_cross_entropy`."""

    def __init__(self, weight: Var | None = None, *, reduction: str = "mean") -> None:
        super().__init__(_losses.binary_cross_entropy, weight=weight, reduction=reduction)


class BCEWithLogitsLoss(_Loss):
    """`binary_cross_entropy_with_logits`."""

    def __init__(
        self, weight: Var | None = None, *, reduction: str = "mean", pos_weight: Var | None = None
    ) -> None:
        function = _losses.binary_cross_entropy_with_logits
        super().__init__(function, weight=weight, reduction=reduction, pos_weight=pos_weight)


class MSELoss(_Loss):
    """`mse_loss`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(_losses.mse_loss, reduction=reduction)


class L1Loss(_Loss):
    """`l1_loss`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(_losses.l1_loss, reduction=reduction)


class SmoothL1Loss(_Loss):
    """`smooth_l1_loss`."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(_losses.smooth_l1_loss, reduction=reduction, beta=beta)


class HuberLoss(_Loss):
    """`huber_loss`."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(_losses.huber_loss, reduction=reduction, delta=delta)
