"""Counter-based random numbers.

A Var's numbers depend on the seed and on the order in which random Vars were made, but not on
fusion, the order of evaluation or the device. The seed starts at 0.
"""

import math
from collections.abc import Mapping

import numpy as np

from varjit import _core
from varjit._array.conversion import asarray, marked
from varjit._array.dtypes import finfo
from varjit._core import DType, Var
from varjit._errors import JitError
from varjit._text import brief
from varjit._types import ArrayLike, DeviceLike, DTypeLike, Ints

__all__ = [
    "bernoulli",
    "categorical",
    "get_state",
    "normal",
    "permutation",
    "randint",
    "seed",
    "set_state",
    "uniform",
]

_CHANCES = 2**62  # a probability is a whole number of these


def seed(value: int) -> None:
    """Starts the sequence of random Vars anew."""
    if not isinstance(value, int | np.integer):
        raise TypeError(f"seed: needs an int, got {type(value).__name__}")
    if not 0 <= value < 2**64:
        raise ValueError(f"seed: needs an int from 0 to 2**64 - 1, got {value}")
    _core._set_random_state(int(value), 0)


def get_state() -> dict[str, int]:
    """The seed and the number of draws since, for `set_state`. `vj.save` can store it."""
    if _core._is_recording():
        raise JitError("jit: the random state differs at each call, so get it outside the function")
    return dict(zip(("seed", "draws"), _core._random_state(), strict=True))


def set_state(state: Mapping[str, int]) -> None:
    """Goes on with the sequence of random Vars from where `get_state` was called."""
    match state:
        case {"seed": int(start), "draws": int(draws)} if 0 <= start | draws < 2**64:
            _core._set_random_state(start, draws)
        case _:
            raise ValueError(f"set_state: needs a dict from get_state, got {brief(state)}")


def _is_standard(*parameters: float | Var) -> bool:
    return all(isinstance(p, int | float) for p in parameters) and parameters == (0, 1)


def _rounded_type(op: str, dtype: DTypeLike | None, x: Var, *parameters: float | Var) -> DType:
    """The dtype of the result, for numbers `x` that were drawn in at least float32."""
    asked = x.dtype if dtype is None else _core._dtype_of(op, dtype)
    arrays = [_core._operand(op, p, x) for p in parameters if not isinstance(p, int | float)]
    return _core._result_type(op, asked, [array.dtype for array in arrays], [])


def _inside(x: Var, low: Var, high: Var) -> Var:
    """Moves what rounding took out of [low, high) to the nearest number of its dtype inside."""
    start, end = low.astype(x.dtype), high.astype(x.dtype)
    rises, last = low < high, _core.nextafter(end, start)
    x = _core.where((x > last) == rises, last, x)
    if x.dtype == low.dtype:
        return x
    return _core.where(
        _core.where(rises, x < low, x > low) & (low != high), _core.nextafter(start, end), x
    )


def _check_order(op: str, names: str, shape: object, first: object, second: object) -> None:
    """NumPy's order, which ends with the shape, would otherwise pass for this one."""
    if not isinstance(shape, int | float):
        return
    if isinstance(second, tuple | list) or (
        shape == 0 and isinstance(first, int | float) and first
    ):
        raise TypeError(
            f"{op}: takes (shape, {names}), with the shape first, as in {op}((3,), 0, 1); "
            f"got ({brief(shape)}, {brief(first)}, {brief(second)})"
        )


def uniform(
    shape: Ints = (),
    low: float | Var = 0.0,
    high: float | Var = 1.0,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """Uniform in [low, high). It is drawn in at least float32, and rounded once."""
    _check_order("uniform", "low, high", shape, low, high)
    unit = _core._uniform(shape, dtype, device)
    rounded = _rounded_type("uniform", dtype, unit, low, high)
    if rounded == unit.dtype and _is_standard(low, high):
        return marked(unit, requires_grad)
    bounds = finfo(rounded)
    if not all(bounds.min <= p <= bounds.max for p in (low, high) if isinstance(p, int | float)):
        raise ValueError(f"uniform: low and high must be finite in {rounded}, got {low} and {high}")
    wide = _core._result_type("uniform", unit.dtype, [rounded], [])
    start, end = (
        _core._full("uniform", (), p, wide, unit.device)
        if isinstance(p, int | float)
        else _core._operand("uniform", p, unit).astype(wide)
        for p in (low, high)
    )
    # The bounds are halved, since the width may be twice the largest float.
    plain = isinstance(low, int | float) and isinstance(high, int | float)
    half_width = high * 0.5 - low * 0.5 if plain else end * 0.5 - start * 0.5
    x = ((unit * half_width + start * 0.5) * 2).astype(rounded)
    return marked(_core._with_gradient_of(_inside(x, start, end), x), requires_grad)


def normal(
    shape: Ints = (),
    mean: float | Var = 0.0,
    std: float | Var = 1.0,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Var:
    """Gaussian. It is drawn in at least float32, and rounded once."""
    _check_order("normal", "mean, std", shape, mean, std)
    unit = _core._normal(shape, dtype, device)
    x = unit if _is_standard(mean, std) else unit * std + mean
    return marked(x.astype(_rounded_type("normal", dtype, unit, mean, std)), requires_grad)


def randint(
    low: int,
    high: int,
    shape: Ints = (),
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Var:
    """Integers in [low, high)."""
    return _core._randint(low, high, shape, dtype, device)


def bernoulli(
    p: ArrayLike = 0.5, shape: Ints | None = None, *, device: DeviceLike | None = None
) -> Var:
    """True with probability `p`, which is broadcast to `shape`.

    An array of them that is not all from 0 to 1 raises ValueError when the result is read.
    """
    # A float32 uniform number is 0 once in 2^24 draws, so smaller chances need more bits.
    if isinstance(p, int | float):
        if not 0 <= p <= 1:
            raise ValueError(f"bernoulli: p must be from 0 to 1, got {p}")
        count = _core._full("bernoulli", (), p * _CHANCES, _core.float64, device).astype(
            _core.int64
        )
    else:
        chance = asarray(p, _core.float64 if isinstance(p, list | tuple) else None, device=device)
        chance = chance if chance.dtype == _core.float64 else chance.astype(_core.float32)
        count = _core._checked(
            (chance * _CHANCES).astype(_core.int64),
            (chance >= 0) & (chance <= 1),
            "bernoulli: p must be from 0 to 1",
        )
    if shape is not None:
        count = count.broadcast_to(shape)
    return randint(0, _CHANCES, count.shape, device=count.device) < count


def categorical(logits: ArrayLike, axis: int = -1) -> Var:
    """Indices along `axis`, drawn with the probabilities softmax(logits).

    Logits with a NaN, or that are all -inf, raise ValueError when the result is read.
    """
    scores = asarray(logits, _core.float64 if isinstance(logits, list | tuple) else None)
    peak = scores.max(axis, keepdims=True)
    # Beside large logits the noise would be lost to rounding.
    lowered = _core.where(scores == peak, 0, scores.astype(_core.float64) - peak)
    waits = -_core.log(uniform(scores.shape, dtype="float64", device=scores.device))
    drawn = _core.argmax(lowered - _core.log(waits), axis, keepdims=True)
    message = "categorical: each set of logits needs one above -inf, and no NaN"
    return _core._checked(drawn, peak > -math.inf, message).squeeze(axis)


def permutation(x: int | Var, *, device: DeviceLike | None = None) -> Var:
    """The integers below `x` in a random order; or, of a Var, its rows."""
    if not isinstance(x, Var):
        return _core._permutation(x, device)
    rows = asarray(x, device=device)
    return rows[_core._permutation(len(rows), rows.device)]
