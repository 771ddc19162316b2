"""`grad`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import overload

import varjit as vj
from varjit import _core
from varjit.jittor._handle import wrap
from varjit.jittor._var import Var


def _check(loss: Var, targets: Sequence[Var]) -> None:
    if not isinstance(targets, list | tuple):
        raise TypeError(f"grad: targets must be a Var or a list, got {type(targets).__name__}")
    for name, x in (("the loss", loss), *((f"target {n}", x) for n, x in enumerate(targets))):
        if not isinstance(x, Var):
            raise TypeError(f"grad: {name} must be a jt.Var, got {type(x).__name__}")
        if not x.dtype.is_float():
            raise TypeError(f"grad: {name} must have a float dtype, got {x.dtype}")


@overload
def grad(loss: Var, targets: Var, retain_graph: bool = True) -> Var: ...
@overload
def grad(loss: Var, targets: Sequence[Var], retain_graph: bool = True) -> list[Var]: ...
def grad(loss: Var, targets: Var | Sequence[Var], retain_graph: bool = True) -> Var | list[Var]:
    """The gradient of the sum of `loss` for each target, or zeros if none reaches it."""
    if isinstance(targets, Var):
        return grad(loss, [targets])[0]
    _check(loss, targets)
    _core._count_gradient()
    wanted = [x._value for x in targets if not x._stopped]
    gradients, results = iter(_core._grad([loss._value], [vj.ones_like(loss._value)], wanted)), []
    for x in targets:
        x._is_target = True
        gradient = None if x._stopped else next(gradients)
        results.append(wrap(vj.zeros_like(x._value) if gradient is None else gradient))
    return results
