"""Products of fp8 matrices whose blocks have scales."""

import math

from varjit import _core
from varjit._array.creation import zeros
from varjit._array.manipulation import along, operands, repeat
from varjit._core import Var
from varjit._types import ArrayLike, DTypeLike

OP = "scaled_matmul"
# Only a block of this size may be cut short by the end of its axis. It is also that of a step of
# the generated kernels, and of their tiles.
USUAL_BLOCK = 128
LEAST_TERMS = 1 << 24  # of a product that gets such a kernel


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


class _Operand:
    def __init__(self, name: str, x: Var, scale: Var) -> None:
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
        self.values, self.scale = x, given.astype(_core.float32, copy=False)
        # Of the axes that have several.
        self._blocks = {
            axis - x.ndim: 1 if count == x.shape[axis] else _block(name, x, given, axis)
            for axis, count in enumerate(given.shape)
            if count != 1
        }

    def has_scales_for(self, units: dict[int, int]) -> bool:
        """Whether runs of so many elements along these axes each have one scale."""
        return all(block % units.get(axis, 1) == 0 for axis, block in self._blocks.items())

    def scales(self, units: dict[int, int]) -> Var:
        """That of each such run, in an array that broadcasts to them."""
        spread = self.scale
        for axis, block in self._blocks.items():
            if block > (unit := units.get(axis, 1)):
                runs = slice(-(-self.values.shape[axis] // unit))
                spread = repeat(spread, block // unit, axis)[along(axis % spread.ndim, runs)]
        return spread


def _composed(a: _Operand, b: _Operand) -> Var:
    a_scale, b_scale = a.scales({}), b.scales({})
    if a_scale.shape[-1] == b_scale.shape[-2] == 1:  # then they scale the sums
        exact = (x.values.astype(_core.bfloat16) for x in (a, b))
        return _core.matmul(*exact, dtype=_core.float32) * (a_scale * b_scale)
    return (a.values.astype(_core.float32) * a_scale) @ (b.values.astype(_core.float32) * b_scale)


def _on_tensor_cores(a: _Operand, b: _Operand, dtype: _core.DType) -> Var | None:
    """None unless they can take these scales, and are accurate enough and worth a kernel."""
    (*batch, m, k), (*stack, _, n) = a.values.shape, b.values.shape
    if (
        dtype.itemsize > 2
        or a.values.size * n < LEAST_TERMS
        or stack not in ([], batch)
        or not _core._has_own_products(a.values)
    ):
        return None
    count = math.prod(stack)
    left, right = a.values.reshape((count, -1, k)), b.values.reshape((count, k, n))
    if a.scale.shape[-1] == b.scale.shape[-2] == 1:
        sums = _core._fp8_product(left, right, (), _core.float32).reshape((*batch, m, n))
        return (sums * (a.scales({}) * b.scales({}))).astype(dtype)
    of_a, of_b = {-1: USUAL_BLOCK}, {-2: USUAL_BLOCK, -1: USUAL_BLOCK}
    if not (a.has_scales_for(of_a) and b.has_scales_for(of_b)):
        return None
    steps, blocks = -(-k // USUAL_BLOCK), -(-n // USUAL_BLOCK)
    scales = (
        _core.broadcast_to(a.scales(of_a), (*batch, m, steps)).reshape((count, -1, steps)),
        _core.broadcast_to(b.scales(of_b), (*stack, steps, blocks)).reshape((count, steps, -1)).mT,
    )
    summed = dtype if dtype.itemsize == 2 else _core.float32
    return _core._fp8_product(left, right, scales, summed).reshape((*batch, m, n)).astype(dtype)


def scaled_matmul(
    a: ArrayLike,
    a_scale: ArrayLike,
    b: ArrayLike,
    b_scale: ArrayLike,
    *,
    dtype: DTypeLike = _core.bfloat16,
) -> Var:
    """(a * a_scale) @ (b * b_scale) for fp8 matrices.

    It is summed in float32, but for a result of up to 16 bits a GPU may first add each 128 terms to
    about 14 bits, on its fp8 tensor cores.

    A scale has its operand's rank, and each of its elements covers an equal block: such as the
    whole array, a row or column, 1 × 128, or 128 × 128. A last block of 128 may be cut short.
    """
    a, b = operands(OP, (a, b))
    beside = zeros((), _core.float32, device=a.device)
    scales = [float(scale) if type(scale) is int else scale for scale in (a_scale, b_scale)]
    a_scale, b_scale = operands(OP, scales, beside)
    left, right = _Operand("a", a, a_scale), _Operand("b", b, b_scale)
    dtype = _core._dtype_of(OP, dtype)
    if not dtype.is_float:
        raise TypeError(f"{OP}: dtype must be a float, got {dtype}")
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(
            f"{OP}: {a.shape} has {a.shape[-1]} columns, but {b.shape} has {b.shape[-2]} rows"
        )
    y = _composed(left, right).astype(dtype, copy=False)
    quick = _on_tensor_cores(left, right, dtype)
    return y if quick is None else _core._with_gradient_of(quick, y)
