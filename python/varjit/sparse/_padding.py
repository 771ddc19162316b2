"""Rows that count from 1, or an indptr that stops short, would drop entries unnoticed."""

import numpy as np

from varjit import _core
from varjit._array.conversion import asarray, marked
from varjit._array.host import leaf_types
from varjit._core import Var
from varjit._types import ArrayLike

Parts = tuple[ArrayLike, ArrayLike, ArrayLike]

_DLPACK_CPU = 1


def _is_on_host(part: object) -> bool:
    if isinstance(part, Var):
        return False
    if hasattr(part, "__dlpack_device__"):
        return bool(part.__dlpack_device__()[0] == _DLPACK_CPU)
    return not hasattr(part, "__cuda_array_interface__") and Var not in leaf_types("asarray", part)


def with_checked_padding(data: Var, parts: Parts, shape: tuple[int, int], compressed: bool) -> Var:
    """`data`, which was made from the first of `parts`. Padding from the host must hold zeros."""
    values, first, second = parts
    marking, other = (second, first) if compressed else (first, second)
    if not _is_on_host(marking):
        return data
    if compressed:
        end = int(np.asarray(marking)[-1])
        is_padding = np.arange(data.size) >= end if 0 <= end < data.size else np.False_
        cause = f"lies past indptr[-1], which is {end}"
    else:
        is_padding = np.asarray(marking) == shape[0]
        cause = f"has row {shape[0]} of {shape}, where rows count from 0"
    if not is_padding.any():
        return data
    complaint = f"sparse: data[{{}}] {cause}. That is padding, which must hold zeros"
    if _is_on_host(values):
        for place in np.flatnonzero(is_padding & (np.asarray(values) != 0))[:1]:
            raise ValueError(complaint.format(place))
    elif not compressed and _is_on_host(other):
        # A Var's padding may hold anything, unless it looks like a cell of the last row.
        columns = np.asarray(other)
        suspects = is_padding & (columns >= 0) & (columns <= shape[1])
        if suspects.any():
            checked = _core._zero_at(data, asarray(suspects, device=data.device), complaint)
            return marked(checked, data.requires_grad)
    return data
