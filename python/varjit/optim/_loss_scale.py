"""Dynamic loss scaling, which keeps float16 gradients in range. It all runs on the device.

A fixed first scale would overflow for several steps, or underflow for hundreds. So the first is
chosen from the loss, and later ones follow the largest scaled gradient.
"""

from collections.abc import Sequence

from varjit import _core
from varjit._array.creation import full, zeros
from varjit._core import Device, Var
from varjit.optim._gradients import largest

_LEAST, _MOST = 2.0**-24, 2.0**40
_MOST_FLOAT16 = 2.0**15
_FIRST_GRADIENT = 2.0**8  # what the first scale makes of a typical gradient
# The largest scaled gradient is kept from _LOW to _HIGH. Below _FAINT, much of the rest is lost.
_FAINT, _LOW, _HIGH = 2.0**-4, 2.0**9, 2.0**12
_RECOVERY = 2 ** (1 / 500)  # of the limit, at each step


class LossScale:
    """`scale` is 0 when the next loss is to choose it.

    `limit` falls after an overflow, which may have been in a value that `largest` does not see.
    """

    def __init__(self, device: Device) -> None:
        self.scale = zeros((), "float32", device=device)
        self.limit = full((), _MOST, "float32", device=device)

    def factor(self, loss: Var) -> Var:
        """The power of two to multiply `loss` by."""
        size = abs(loss.astype(_core.float32).sum())
        # Near a minimum, a gradient is proportional to the square root of the loss.
        typical = _core.maximum(size, _core.sqrt(size))
        typical = _core.where(_core.isfinite(size) & (size > 0), typical, 1)
        first = _core.maximum(_FIRST_GRADIENT / typical, _core.minimum(_HIGH / typical, 1))
        scale = _core.minimum(_core.where(self.scale > 0, self.scale, first), self.limit)
        most = _MOST_FLOAT16 if loss.dtype == _core.float16 else _MOST
        exponent = _core.log2(_core.clip(scale, _LEAST, most)) + 1e-3  # log2 may round down
        return _core.exp2(_core.floor(exponent))

    def updates(self, factor: Var, scaled: Sequence[Var]) -> list[tuple[Var, Var]]:
        """Each Var of the state and its next value, once `factor` has given these gradients."""
        peak = largest(scaled)
        fits, is_faint = _core.isfinite(peak), peak < _FAINT
        change = _core.where(peak < _LOW, 2.0, _core.where(peak > _HIGH, 0.5, 1.0))
        scale = factor * _core.where(is_faint, 256.0, change)
        limit = _core.minimum(self.limit * _core.where(is_faint, 2.0, _RECOVERY), _MOST)
        return [
            (self.scale, _core.where(fits, scale, 0)),
            (self.limit, _core.where(fits, limit, factor / 4)),
        ]
