"""The ways to compute a convolution, whose arguments have been checked.

Arrays are (batch, channels, ...). Results may be wider than their operands.
"""

import math
from collections.abc import Sequence

from varjit import _core
from varjit._array.dtypes import result_type, working_dtype
from varjit._array.manipulation import moveaxis
from varjit._core import Var
from varjit.nn._support import widened
from varjit.nn._windows import Slide, fold, stops, windows


def _is_depthwise(weight: Var, groups: int) -> bool:
    """A filter that reads one channel has too little work for a matrix product."""
    return weight.shape[1] == 1 and (groups > 1 or len(weight) == 1)


def _with_bias(y: Var, bias: Var | None) -> Var:
    return y if bias is None else y + bias.reshape((len(bias),) + (1,) * (y.ndim - 2))


def _implicit(
    x: Var,
    weight: Var,
    bias: Var | None,
    along: list[Slide],
    groups: int,
    sizes: Sequence[int],
    transposes: bool,
) -> Var:
    widens = bias is not None and x.dtype == _core.float16  # the bias may bring a sum into range
    return _with_bias(_core._convolution(x, weight, sizes, along, groups, transposes, widens), bias)


def _by_sums(patches: Var, weight: Var, bias: Var | None, groups: int) -> Var:
    taps = weight.shape[2:]
    filters = weight.reshape((groups, len(weight) // groups, *taps) + (1,) * len(taps))
    terms = _core._terms(widened(patches)[:, :, None], widened(filters))
    y = terms.sum(tuple(range(3, 3 + len(taps))))
    return _with_bias(y.reshape((len(patches), len(weight), *patches.shape[-len(taps) :])), bias)


def forward(op: str, x: Var, weight: Var, bias: Var | None, along: list[Slide], groups: int) -> Var:
    if _is_depthwise(weight, groups):
        return _by_sums(windows(op, x, along), weight, bias, groups)
    return _implicit(x, weight, bias, along, groups, stops(op, x.shape, along), False)


def transposed(
    op: str,
    x: Var,
    weight: Var,
    bias: Var | None,
    along: list[Slide],
    groups: int,
    sizes: tuple[int, ...],
) -> Var:
    """`sizes` are those of the result's images."""
    shape = (len(x), groups * weight.shape[1], *sizes)
    # With one term for each, the patches below are a product that fuses, and are never stored.
    if not len(weight) == groups == shape[1]:
        return _implicit(x, weight, bias, along, groups, sizes, True)
    dtype, places = result_type(x, weight), (len(x), *x.shape[2:])
    rows = (groups, len(weight) // groups)
    filters = weight.reshape((*rows, math.prod(weight.shape[1:]))).astype(dtype, copy=False)
    columns = x.swapaxes(0, 1).reshape((*rows, math.prod(places))).astype(dtype, copy=False)
    patches = _core.matmul(filters.mT, columns, dtype=working_dtype(columns))
    patches = patches.reshape((shape[1], *weight.shape[2:], *places))
    return _with_bias(fold(moveaxis(patches, weight.ndim - 1, 0), along, shape), bias)
