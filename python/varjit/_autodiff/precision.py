"""gradcheck's float64 mode, and the ops that round to less in spite of it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from varjit import _core
from varjit._core import DType
from varjit._settings import mode


class _Thread(threading.local):
    noted: set[DType] | None = None  # None outside the mode


_thread = _Thread()


def is_widening() -> bool:
    """Whether this thread is inside gradcheck, where new floats are float64."""
    return _thread.noted is not None


def note_narrow(dtype: DType) -> None:
    """Tells gradcheck that an op has rounded to this float or complex dtype."""
    if _thread.noted is not None and (dtype.is_float or dtype.is_complex):
        _thread.noted.add(dtype)


@contextmanager
def widening() -> Iterator[set[DType]]:
    """Enters the mode. Gives the dtypes noted in the block, which an enclosing block gets too."""
    outer = _thread.noted
    noted: set[DType] = set()
    _thread.noted = noted
    try:
        with mode(_core._swap_widen_floats, True):
            yield noted
    finally:
        _thread.noted = outer
        if outer is not None:
            outer |= noted
