"""`grad`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import overload

import varjit as vj
from varjit import _core
from varjit.jittor._handle import Handle, stopped_late, wrap
from varjit.jittor._var import Var


def _check(loss: Var, targets: Sequence[Var]) -> None:
    if not isinstance(targets, list | tuple):
        raise TypeError(f"grad: targets must be a Var or a list, got {type(targets).__name__}")
    for name, x in (("the loss", loss), *((f"target {n}", x) for n, x in enumerate(targets))):
        if not isinstance(x, Var):
            raise TypeError(f"grad: {name} must be a jt.Var, got {type(x).__name__}")
        if not x.dtype.is_float():
            raise TypeError(f"grad: {name} must have a float dtype, got {x.dtype}")


def _gradients(outputs: list[Handle], targets: Sequence[Handle]) -> list[vj.Var | None]:
    values = [x._value for x in outputs]
    return _core._grad(values, [vj.ones_like(x) for x in values], [x._value for x in targets])


@overload
def grad(loss: Var, targets: Var, retain_graph: bool = True) -> Var: ...
@overload
def grad(loss: Var, targets: Sequence[Var], retain_graph: bool = True) -> list[Var]: ...
def grad(loss: Var, targets: Var | Sequence[Var], retain_graph: bool = True) -> Var | list[Var]:
    """The gradient of the sum of `loss` for each target, or zeros if none reaches it."""
    if isinstance(targets, Var):
        return grad(loss, [targets])[0]
    _check(loss, targets)
    Handle._gradients += 1
    wanted = [x for x in targets if not x._stopped]
    oldest = min((x._born for x in wanted), default=loss._born)
    late = [x for x in stopped_late.values() if oldest < x._born]
    found = _gradients([loss], [*wanted, *late])
    passed = [x for x, seed in zip(late, found[len(wanted) :], strict=True) if seed is not None]
    if passed and any(gradient is not None for gradient in _gradients(passed, wanted)):
        raise vj.GradError(
            "grad: stop_grad() was called on a Var after the loss was built from it. It stops "
            "only the ops that follow, so call it before using the Var"
        )
    gradients, results = iter(found), []
    for x in targets:
        x._is_target = True
        gradient = None if x._stopped else next(gradients)
        results.append(wrap(vj.zeros_like(x._value) if gradient is None else gradient, [loss]))
    return results
