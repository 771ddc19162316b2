"""Products of fp8 matrices whose blocks have scales."""

from varjit import _core
from varjit._array.creation import zeros
from varjit._array.manipulation import along, operands, repeat
from varjit._core import Var
from varjit._types import ArrayLike, DTypeLike

OP = "scaled_matmul"
USUAL_BLOCK = 128  # only a block of this size may be cut short by the end of its axis


def _block(name: str, x: Var, scale: Var, axis: int) -> int:
    """How many elements along an axis share a scale."""
    size, count = x.shape[axis], scale.shape[axis]
    is_equal = count > 0 and size % count == 0
    is_cut_short = count == -(-size // USUAL_BLOCK) and size % USUAL_BLOCK > 0
    if is_equal != is_cut_short:
        return size // count if is_equal else USUAL_BLOCK
    sizes = f"{name}_scale {scale.shape} and {name} {x.shape}"
    if is_equal:
        raise ValueError(
            f"{OP}: on axis {axis} of {sizes}, a block could be {size // count} or {USUAL_BLOCK}; "
            "repeat the scales to the axis's length"
        )
    raise ValueError(
        f"{OP}: on axis {axis} of {sizes}, the scales cover neither equal blocks nor ones of "
        f"{USUAL_BLOCK}"
    )


def _spread(name: str, x: Var, scale: Var) -> Var:
    """The scale of each element, as an array that broadcasts to x."""
    if not x.dtype.is_float or x.dtype.itemsize != 1:
        raise TypeError(f"{OP}: {name} must be float8_e4m3fn or float8_e5m2, got {x.dtype}")
    if not scale.dtype.is_float:
        raise TypeError(f"{OP}: {name}_scale must be a float, got {scale.dtype}")
    if x.ndim < 2 or scale.ndim not in (0, x.ndim):
        raise ValueError(
            f"{OP}: {name} needs at least two axes, and {name}_scale as many or none; got "
            f"{x.shape} and {scale.shape}"
        )
    given = scale if scale.ndim > 0 else scale.reshape((1,) * x.ndim)
    spread = given.astype(_core.float32, copy=False)
    for axis, size in enumerate(x.shape):
        if given.shape[axis] not in (1, size):
            spread = repeat(spread, _block(name, x, given, axis), axis)[along(axis, slice(size))]
    return spread


def scaled_matmul(
    a: ArrayLike,
    a_scale: ArrayLike,
    b: ArrayLike,
    b_scale: ArrayLike,
    *,
    dtype: DTypeLike = _core.bfloat16,
) -> Var:
    """(a * a_scale) @ (b * b_scale) for fp8 matrices, summed in float32 and rounded once.

    A scale has its operand's rank, and each of its elements covers an equal block: such as the
    whole array, a row or column, 1 × 128, or 128 × 128. A last block of 128 may be cut short.
    """
    a, b = operands(OP, (a, b))
    beside = zeros((), _core.float32, device=a.device)
    scales = [float(scale) if type(scale) is int else scale for scale in (a_scale, b_scale)]
    a_scale, b_scale = operands(OP, scales, beside)
    a_scale, b_scale = _spread("a", a, a_scale), _spread("b", b, b_scale)
    dtype = _core._dtype_of(OP, dtype)
    if not dtype.is_float:
        raise TypeError(f"{OP}: dtype must be a float, got {dtype}")
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(
            f"{OP}: {a.shape} has {a.shape[-1]} columns, but {b.shape} has {b.shape[-2]} rows"
        )
    if a_scale.shape[-1] == b_scale.shape[-2] == 1:  # then they scale the sums
        exact = (x.astype(_core.bfloat16) for x in (a, b))
        y = _core.matmul(*exact, dtype=_core.float32) * (a_scale * b_scale)
    else:
        y = (a.astype(_core.float32) * a_scale) @ (b.astype(_core.float32) * b_scale)
    return y.astype(dtype, copy=False)
