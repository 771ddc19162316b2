"""The classes. A matrix is a Var of values and a pattern, which does the work."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar, overload

from varjit import _core
from varjit._array.conversion import as_operand, asarray
from varjit._array.in_place import in_place
from varjit._core import Device, DType, Var
from varjit._text import brief
from varjit._types import ArrayLike, DeviceLike, DTypeLike
from varjit.sparse import _elementwise, _extremes, _product, _selection
from varjit.sparse._padding import Parts, with_checked_padding
from varjit.sparse._rows import Rows, Stored, kept

if TYPE_CHECKING:
    import scipy.sparse

_State = tuple[Var, Var, Var, Sequence[int], bool]
_M = TypeVar("_M", bound="Matrix")


def _refusal(message: str) -> Any:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise TypeError(message)

    return refuse


def _own(x: object, device: DeviceLike | None = None) -> Var:
    """A Var that nothing else holds, so that an update in place reaches one matrix alone."""
    return asarray(x, device=device, requires_grad=isinstance(x, Var) and x.requires_grad)


def _refuse_scipy(op: str, x: object) -> None:
    if type(x).__module__.startswith("scipy.sparse"):
        raise TypeError(f"{op}: needs a dense array, got SciPy's {type(x).__name__}")


def _check_shapes(op: str, a: "Matrix", b: "Matrix", fit: bool, needs: str) -> None:
    if not fit:
        raise ValueError(f"{op}: two sparse matrices need {needs}, got {a.shape} and {b.shape}")


def _spans(whole: "Matrix", line: "Matrix") -> bool:
    return all(size in (1, full) for full, size in zip(whole.shape, line.shape, strict=True))


def _matrix(rows: Rows) -> "CSR":
    return CSR._make((*rows, False))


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
        self._data = with_checked_padding(data, parts, self.shape, self._compressed)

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

    @property
    def _stored(self) -> Stored:
        return Stored(self._pattern, self._data)

    def _with(self, op: str, other: "Matrix") -> tuple[Stored, Stored, bool]:
        """Both operands, transposed if this is CSC, and whether they share their pattern."""
        if other.device != self.device:
            raise ValueError(f"{op}: operands are on both {self.device} and {other.device}")
        own, others = (
            (type(x), x._transposed, _core._node_id(x._first), _core._node_id(x._second))
            for x in (self, other)
        )
        a, b = (x._stored.T if isinstance(self, CSC) else x._stored for x in (self, other))
        return a, b, own == others

    def _result(self, rows: Rows) -> "CSR | CSC":
        """Of an op on what `_with` gives."""
        return _matrix(rows).T if isinstance(self, CSC) else _matrix(rows)

    def _added(self, op: str, other: object) -> "CSR | CSC":
        if not isinstance(other, Matrix):
            raise TypeError(
                f"a sparse matrix cannot be added to a {type(other).__name__}: use todense(), or "
                "with_data() to change its entries"
            )
        _check_shapes(op, self, other, self.shape == other.shape, "one shape")
        return self._result(_elementwise.add(op, *self._with(op, other)))

    def __add__(self, other: "Matrix") -> "CSR | CSC":
        return self._added("add", other)

    def __sub__(self, other: "Matrix") -> "CSR | CSC":
        return self._added("subtract", other)

    def __radd__(self, other: object) -> "Matrix":
        """Python's `sum` starts from 0."""
        is_start = type(other) is int and other == 0
        return self.__copy__() if is_start else self._added("add", other)

    def __rsub__(self, other: object) -> "Matrix":
        return self._added("subtract", other)

    def _times(self, other: "Matrix", nnz: int | None) -> "CSR | CSC":
        _check_shapes("matmul", self, other, self.shape[1] == other.shape[0], "(n, k) and (k, m)")
        a, b, _ = self._with("matmul", other)
        a, b = (b, a) if isinstance(self, CSC) else (a, b)
        return self._result(_product.matmul(a, b, nnz))

    @overload
    def __matmul__(self, other: "Matrix") -> "CSR | CSC": ...
    @overload
    def __matmul__(self, other: ArrayLike) -> Var: ...
    def __matmul__(self, other: "Matrix | ArrayLike") -> "Matrix | Var":
        if isinstance(other, Matrix):
            return self._times(other, None)
        return self._pattern.matmul(self._data, self._beside("matmul", other))

    def __rmatmul__(self, dense: ArrayLike) -> Var:
        return self._pattern.rmatmul(self._data, self._beside("matmul", dense))

    def _scaled(self, op: str, factor: ArrayLike) -> Self:
        if isinstance(factor, Matrix):
            self._beside(op, factor)
        return self._on(type(self), self._pattern.scale(op, self._data, factor))

    @overload
    def __mul__(self, factor: "Matrix") -> "Matrix": ...
    @overload
    def __mul__(self, factor: ArrayLike) -> Self: ...
    def __mul__(self, factor: "Matrix | ArrayLike") -> "Matrix":
        """Each entry times its element of `factor`, which broadcasts to the matrix."""
        if not isinstance(factor, Matrix):
            return self._scaled("multiply", factor)
        if self.shape == factor.shape:
            return self._result(_elementwise.multiply(*self._with("multiply", factor)))
        whole, line = (self, factor) if _spans(self, factor) else (factor, self)
        _check_shapes("multiply", self, factor, _spans(whole, line), "one shape, or a line of it")
        return whole._scaled("multiply", line.todense())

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

    def _extreme(self, op: str, axis: int | None, keepdims: bool) -> Var:
        pattern = self._pattern if axis is None else self._along(op, axis)
        return _extremes.extreme(op, Stored(pattern, self._data), axis, keepdims)

    def max(self, axis: int | None = None, keepdims: bool = False) -> Var:
        """As of the dense matrix: a cell with no entry counts as 0."""
        return self._extreme("max", axis, keepdims)

    def min(self, axis: int | None = None, keepdims: bool = False) -> Var:
        return self._extreme("min", axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Var:
        """Where `max` first is. With no axis, that is a position in row-major order."""
        return self._extreme("argmax", axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Var:
        return self._extreme("argmin", axis, keepdims)

    def diagonal(self, k: int = 0) -> Var:
        """The elements at (i, i + k)."""
        return _selection.diagonal(self._stored, k)

    def take(self, indices: ArrayLike | slice, axis: int = 0, *, nnz: int | None = None) -> Self:
        """These rows, or with axis=1 columns, padded to `nnz`. Without that they are counted."""
        self._along("take", axis)
        picked = _matrix(_selection.lines(self._stored, indices, axis % 2, nnz))
        return (picked.T if axis % 2 else picked)._converted(type(self))

    def __getitem__(self, key: Any) -> Any:
        """A matrix of some rows and columns, or with no slice a Var of elements."""
        indices = _selection.split_key(key)
        if not any(isinstance(index, slice) for index in indices):
            return _selection.elements(self._stored, *indices)
        picked = self.__copy__()
        for axis in (1, 0) if isinstance(self, CSC) else (0, 1):  # first the one with no sort
            if not _selection.is_whole(indices[axis], self.shape[axis]):
                picked = picked.take(indices[axis], axis)
        return picked

    def pruned(self) -> Self:
        """In order, with one entry for each nonzero cell and no padding. Reads the values."""
        cells = self._with("pruned", self)[0].cells()
        return self._result(kept(cells, cells.data != 0, None))._converted(type(self))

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
