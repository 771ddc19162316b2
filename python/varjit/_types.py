"""Names for the kinds of argument, for annotations."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from varjit._core import Device, DType, Var

Number: TypeAlias = bool | int | float | complex | np.generic
ArrayLike: TypeAlias = Var | Number | np.ndarray[Any, Any] | Sequence[Any]
DTypeLike: TypeAlias = DType | str | type | np.dtype[Any]
DeviceLike: TypeAlias = Device | str
Ints: TypeAlias = int | Sequence[int]
