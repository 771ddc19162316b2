"""The classes. A matrix is a Var of values and a pattern, which does the work."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np

from varjit import _core
from varjit._array.conversion import as_operand, asarray, marked
from varjit._array.host import leaf_types
from varjit._array.in_place import in_place
from varjit._core import Device, DType, Var
from varjit._text import brief
from varjit._types import ArrayLike, DeviceLike, DTypeLike

if TYPE_CHECKING:
    import scipy.sparse

Parts = tuple[ArrayLike, ArrayLike, ArrayLike]
_State = tuple[Var, Var, Var, Sequence[int], bool]
_M = TypeVar("_M", bound="Matrix")

_DLPACK_CPU = 1


def _refusal(message: str) -> Any:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise TypeError(message)

    return refuse


def _own(x: object, device: DeviceLike | None = None) -> Var:
    """A Var that nothing else holds, so that an update in place reaches one matrix alone."""
    return asarray(x, device=device, requires_grad=isinstance(x, Var) and x.requires_grad)


def _is_on_host(part: object) -> bool:
    if isinstance(part, Var):
        return False
    if hasattr(part, "__dlpack_device__"):
        return bool(part.__dlpack_device__()[0] == _DLPACK_CPU)
    return not hasattr(part, "__cuda_array_interface__") and Var not in leaf_types("asarray", part)


def _refuse_scipy(op: str, x: object) -> None:
    if type(x).__module__.startswith("scipy.sparse"):
        raise TypeError(f"{op}: needs a dense array, got SciPy's {type(x).__name__}")


class Matrix(ABC):
    """What CSR, CSC and COO have in common.

    Entries in one cell add up, and padding is skipped. A bad pattern raises ValueError when a
    result is read. What is derived from the pattern is made once, and shared by every matrix on it.
    """

    _data: Var
    _names: ClassVar[tuple[str, str]]
    _compressed: ClassVar[bool] = True
    _transposed = False  # whether the index parts are those of the transpose, taken by rows

    __array_ufunc__ = None  # so that ndarray @ matrix comes here
    __array__ = _refusal("a sparse matrix becomes an array only by todense()")
    __add__ = __radd__ = __sub__ = __rsub__ = _refusal(
        "a sparse matrix cannot be added: use todense(), or with_data() to change its entries"
    )

    def __init__(
        self, parts: Parts, shape: Sequence[int], *, device: DeviceLike | None = None
    ) -> None:
        op, names = type(self).__name__, self._names
        if not isinstance(parts, tuple | list) or len(parts) != 3:
            raise TypeError(f"{op}: needs the three parts (data, {', '.join(names)})")
        devices = {str(part.device) for part in parts if isinstance(part, Var)}
        if device is None and len(devices) > 1:
            raise ValueError(f"{op}: parts are on both {' and '.join(sorted(devices))}")
        device = device or next(iter(devices), None)
        data, *index_parts = (_own(part, device) for part in parts)
        # An empty list is read as floats, but is meant as indices.
        first, second = (
            part.astype(_core.int32) if part.size == 0 and part.dtype.is_float else part
            for part in index_parts
        )
        self._assemble(data, _core._unshared(first), _core._unshared(second), shape)
        if data.shape != first.shape:
            raise ValueError(f"{op}: data has shape {data.shape}, but {names[0]} has {first.shape}")
        self._check_padding(parts)

    def _check_padding(self, parts: Parts) -> None:
        """Rows that count from 1, or an indptr that stops short, would drop entries unnoticed."""
        values, first, second = parts
        marking, other = (second, first) if self._compressed else (first, second)
        if not _is_on_host(marking):
            return
        if self._compressed:
            end = int(np.asarray(marking)[-1])
            is_padding = np.arange(self.nnz) >= end if 0 <= end < self.nnz else np.False_
            cause = f"lies past indptr[-1], which is {end}"
        else:
            is_padding = np.asarray(marking) == self.shape[0]
            cause = f"has row {self.shape[0]} of {self.shape}, where rows count from 0"
        if not is_padding.any():
            return
        complaint = f"sparse: data[{{}}] {cause}. That is padding, which must hold zeros"
        if _is_on_host(values):
            for place in np.flatnonzero(is_padding & (np.asarray(values) != 0))[:1]:
                raise ValueError(complaint.format(place))
        elif not self._compressed and _is_on_host(other):
            # A Var's padding may hold anything, unless it looks like a cell of the last row.
            columns = np.asarray(other)
            suspects = is_padding & (columns >= 0) & (columns <= self.shape[1])
            if suspects.any():
                checked = _core._zero_at(
                    self._data, asarray(suspects, device=self.device), complaint
                )
                self._data = marked(checked, self._data.requires_grad)

    def _assemble(self, data: Var, first: Var, second: Var, shape: Sequence[int]) -> None:
        self._data, self._first, self._second = data, first, second
        self._pattern = _core._Pattern(
            type(self).__name__, self._compressed, first, second, shape, self._transposed
        )

    def __varjit_parts__(self) -> _State:
        return self._data, self._first, self._second, self.shape, self._transposed

    @classmethod
    def _make(cls, state: _State) -> Self:
        matrix = object.__new__(cls)
        data, first, second, shape, matrix._transposed = state
        matrix._assemble(data, first, second, shape)
        return matrix

    def __reduce__(self) -> tuple[Any, tuple[_State]]:
        return self._make, (self.__varjit_parts__(),)

    def __copy__(self) -> Self:
        return self.with_data(self._data)

    def _on(self, kind: type[_M], data: Var, flip: bool = False) -> _M:
        """A matrix on this one's index parts."""
        other = object.__new__(kind)
        other._data, other._first, other._second = data, self._first, self._second
        other._pattern = self._pattern.transpose() if flip else self._pattern
        other._transposed = self._transposed != flip
        return other

    @classmethod
    def fromdense(
        cls, x: ArrayLike, nnz: int | None = None, index_dtype: DTypeLike = _core.int32
    ) -> Self:
        """The nonzero elements of `x`, padded to `nnz`. With no `nnz`, `x` is evaluated."""
        _refuse_scipy("fromdense", x)
        dense = asarray(x)
        if dense.ndim != 2:
            raise ValueError(f"fromdense: needs a matrix, got shape {dense.shape}")
        by_rows = dense.T if cls._transposed else dense
        parts = _core._from_dense(by_rows, cls._compressed, nnz, index_dtype)
        return cls._make((*parts, dense.shape, cls._transposed))

    @property
    def data(self) -> Var:
        return self._data

    @data.setter
    @in_place("data", "Give the matrix a name first, or use with_data")
    def data(self, values: ArrayLike) -> None:
        if values is self._data:  # after an update in place
            return
        self._data = self._values(values)

    def _values(self, values: ArrayLike) -> Var:
        data = self._beside("data", values)
        if (data.shape, data.device) != (self._data.shape, self.device):
            raise ValueError(
                f"{type(self).__name__}: data needs shape {self._data.shape} on {self.device}, "
                f"got {data.shape} on {data.device}"
            )
        return _own(data)

    @property
    @abstractmethod
    def T(self) -> "Matrix":
        """The transpose of the values that the matrix has now. Nothing is copied."""

    @property
    def shape(self) -> tuple[int, int]:
        return self._pattern.shape

    @property
    def ndim(self) -> int:
        return 2

    @property
    def dtype(self) -> DType:
        return self._data.dtype

    @property
    def device(self) -> Device:
        return self._data.device

    @property
    def nnz(self) -> int:
        """The stored entries, padding included."""
        return self._data.size

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(shape={self.shape}, nnz={self.nnz}, dtype={self.dtype}, "
            f"device='{self.device}')"
        )

    def _beside(self, op: str, x: object) -> Var:
        if isinstance(x, Matrix):
            raise TypeError(f"{op}: one operand must be dense, got two sparse matrices")
        _refuse_scipy(op, x)
        return x if isinstance(x, Var) else as_operand(x, self._data, assigned=False)

    def _along(self, op: str, axis: int) -> "_core._Pattern":
        """The pattern whose rows run along `axis`."""
        if isinstance(axis, bool | Var) or axis not in (-2, -1, 0, 1):
            raise ValueError(f"{op}: axis must be 0 or 1 for a sparse matrix, got {brief(axis)}")
        return self._pattern if axis % 2 else self._pattern.transpose()

    def with_data(self, values: ArrayLike) -> Self:
        """A matrix of other values on this one's pattern."""
        return self._on(type(self), self._values(values))

    def astype(self, dtype: DTypeLike) -> Self:
        return self.with_data(self._data.astype(dtype))

    def conj(self) -> Self:
        return self.with_data(_core.conj(self._data))

    def to_device(self, device: DeviceLike) -> Self:
        data, first, second = (x.to_device(device) for x in (self._data, self._first, self._second))
        return self._make((data, first, second, self.shape, self._transposed))

    def __matmul__(self, dense: ArrayLike) -> Var:
        return self._pattern.matmul(self._data, self._beside("matmul", dense))

    def __rmatmul__(self, dense: ArrayLike) -> Var:
        return self._pattern.rmatmul(self._data, self._beside("matmul", dense))

    def _scaled(self, op: str, factor: ArrayLike) -> Self:
        if isinstance(factor, Matrix):
            self._beside(op, factor)
        return self._on(type(self), self._pattern.scale(op, self._data, factor))

    def __mul__(self, factor: ArrayLike) -> Self:
        """Each entry times its element of `factor`, which broadcasts to the matrix."""
        return self._scaled("multiply", factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: ArrayLike) -> Self:
        return self._scaled("divide", divisor)

    def __neg__(self) -> Self:
        return self.with_data(-self._data)

    def sum(self, axis: int | None = None, keepdims: bool = False) -> Var:
        if axis is None:
            # With no entries, only the lines' sums can report a bad indptr.
            by_lines = self._compressed and self.nnz == 0
            terms = (
                self.sum(0 if self._transposed else 1)
                if by_lines
                else self._pattern.masked(self._data)
            )
            total = terms.sum()
            return total.reshape(1, 1) if keepdims else total
        totals = self._along("sum", axis).row_sums(self._data)
        return _core.expand_dims(totals, axis) if keepdims else totals

    def softmax(self, axis: int = -1) -> Self:
        """Over the stored entries of each row, or with axis=0 of each column."""
        return self.with_data(self._along("softmax", axis).row_softmax(self._data))

    def todense(self) -> Var:
        return self._pattern.to_dense(self._data)

    def _converted(self, kind: type[_M]) -> _M:
        if isinstance(self, kind):
            return self._on(kind, asarray(self._data))
        pattern = self._pattern.transpose() if kind._transposed else self._pattern
        convert = pattern.to_compressed_rows if kind._compressed else pattern.to_coordinates
        return kind._make((*convert(self._data), self.shape, kind._transposed))

    def tocsr(self) -> "CSR":
        """With the same nnz. From COO, a cell's entries are added up, and padding makes up."""
        return self._converted(CSR)

    def tocsc(self) -> "CSC":
        """As `tocsr`."""
        return self._converted(CSC)

    def tocoo(self) -> "COO":
        return self._converted(COO)

    def to_scipy(self) -> "scipy.sparse.sparray":
        """SciPy's array of this format, without padding. 16-bit floats become float32."""
        import scipy.sparse

        stored = self._pattern.transpose() if self._transposed else self._pattern
        check = stored.to_compressed_rows if self._compressed else self._pattern.to_coordinates
        narrow = self.dtype.is_float and self.dtype.itemsize < 4
        parts = check(self._data.astype(_core.float32) if narrow else self._data)
        _core.eval(parts)
        data, first, second = (part.numpy() for part in parts)
        if not self._compressed:
            kept = first < self.shape[0]
            return scipy.sparse.coo_array((data[kept], (first[kept], second[kept])), self.shape)
        kind = scipy.sparse.csc_array if self._transposed else scipy.sparse.csr_array
        return kind((data[: second[-1]], first[: second[-1]], second), self.shape, copy=True)


class _Compressed(Matrix):
    _names = ("indices", "indptr")

    @property
    def indices(self) -> Var:
        return _core._index_part(self._first)

    @property
    def indptr(self) -> Var:
        return _core._index_part(self._second)


class CSR(_Compressed):
    """Compressed rows: row i holds data[indptr[i]:indptr[i + 1]], in those columns of `indices`.

    Entries past indptr[-1] are padding.
    """

    @property
    def T(self) -> "CSC":
        return self._on(CSC, asarray(self._data), flip=True)


class CSC(_Compressed):
    """Compressed columns: as CSR, with rows and columns exchanged."""

    _transposed = True

    @property
    def T(self) -> CSR:
        return self._on(CSR, asarray(self._data), flip=True)


class COO(Matrix):
    """Coordinates: data[i] lies at (row[i], col[i]). Entries with row == shape[0] are padding."""

    _names = ("row", "col")
    _compressed = False

    @property
    def row(self) -> Var:
        if self._transposed:  # padding is marked in the other part
            return self._pattern.to_coordinates(self._data)[1]
        return _core._index_part(self._first)

    @property
    def col(self) -> Var:
        return _core._index_part(self._first if self._transposed else self._second)

    @property
    def T(self) -> "COO":
        return self._on(COO, asarray(self._data), flip=True)
