"""Reinterpreting the bits of an array."""

import functools
import operator

from varjit import _core
from varjit._array.creation import arange
from varjit._array.dtypes import PARTS
from varjit._core import Var
from varjit._types import ArrayLike, DTypeLike

_WORDS = {1: _core.uint8, 2: _core.uint16, 4: _core.uint32, 8: _core.uint64}


def _resized(words: Var, size: int) -> Var:
    """Unsigned integers as ones of `size` bytes. The low bits come first in memory."""
    *outer, length = words.shape
    given = words.dtype.itemsize
    if size < given:
        shifts = arange(0, 8 * given, 8 * size, words.dtype, device=words.device)
        pieces = (words[..., None] >> shifts).astype(_WORDS[size])
        return pieces.reshape((*outer, length * len(shifts)))
    count = size // given
    shifted = (words[..., i::count].astype(_WORDS[size]) << 8 * given * i for i in range(count))
    return functools.reduce(operator.or_, shifted)


def bitcast(x: ArrayLike, dtype: DTypeLike) -> Var:
    """The same bits as another dtype, as NumPy's `view` gives them. It has no gradient.

    With a dtype of another size, the last axis grows or shrinks to hold the same bytes.
    """
    x, dtype = _core._operand("bitcast", x), _core._dtype_of("bitcast", dtype)
    if dtype == _core.bool:
        raise TypeError("bitcast: not every byte is a bool; compare with 0 instead")
    if x.dtype.itemsize != dtype.itemsize and (
        x.ndim == 0 or x.shape[-1] * x.dtype.itemsize % dtype.itemsize
    ):
        raise ValueError(
            f"bitcast: {x.dtype}{list(x.shape)} needs a last axis whose bytes make whole "
            f"elements of {dtype}"
        )
    if x.dtype == dtype:
        return x.detach()
    if x.dtype.itemsize == dtype.itemsize:
        return _core._bitcast(x, dtype)
    if x.dtype == _core.complex128:
        parts = _core.stack([x.real, x.imag], -1)
        return bitcast(parts.reshape((*x.shape[:-1], 2 * x.shape[-1])), dtype)
    if dtype == _core.complex128:
        parts = bitcast(x, PARTS[dtype])
        return _core.complex(parts[..., ::2], parts[..., 1::2])
    return bitcast(_resized(bitcast(x, _WORDS[x.dtype.itemsize]), dtype.itemsize), dtype)
