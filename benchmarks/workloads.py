"""The workloads, each written once for all frameworks and for any size, and their targets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

Array = Any
Shape = tuple[int, ...]

HALF_BAND = 13  # diagonals on each side of the main one
ZIPF_SCALE, ZIPF_EXPONENT, ZIPF_LIMIT = 4, 0.8, 200_000  # a row has min(4 / u^0.8, 200000) entries
UNIFORM_SHARE = 0.05  # of a uniform matrix's cells, which are drawn with repeats


# On the norm of the error over that of the reference, by the result's bytes per element. The
# reference never rounds, so a wide result may also be off by one rounding to the inputs' dtype.
TOLERANCES = {8: 1e-12, 4: 1e-4, 2: 1e-2, 1: 5e-2}
TIED_SHARE = 1e-2  # of indices that may differ, since PyTorch's topk orders equal elements freely


class Dense(NamedTuple):
    """Describes an input of normal numbers."""

    dtype: str
    shape: Shape


class Indices(NamedTuple):
    """Describes an input of uniform int64 indices."""

    shape: Shape
    below: int


class Sparse(NamedTuple):
    """Describes a square float32 matrix with int32 indices."""

    pattern: str  # "band", "zipf" or "uniform"
    rows: int
    format: str  # "csr", "coo" or "dense"


class Parts(NamedTuple):
    """A sparse matrix, in row-major order."""

    format: str
    shape: tuple[int, int]
    arrays: tuple[Array, Array, Array]  # (data, indices, indptr) or (data, row, col)

    @property
    def dtype(self) -> Any:
        return self.arrays[0].dtype

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)


Input = Dense | Indices | Sparse
Operand = Callable[[Shape], Input]  # from the workload's shape


@dataclass(frozen=True)
class Workload:
    name: str
    f: Callable[..., Any]  # of a Framework and the inputs
    shape: Shape
    operands: list[Operand]
    over_floor: float | None = None  # the target: at most this many times the floor
    lead: float | None = None  # or at least this many times as fast as the fastest peer
    over_torch: float | None = None  # or at most this many times PyTorch's time
    batch_axis: int = 0  # which shrinks for the CPU
    varied_axis: int = -1  # which differs in the neighbours

    @property
    def inputs(self) -> list[Input]:
        return [operand(self.shape) for operand in self.operands]

    @property
    def is_sparse(self) -> bool:
        return any(isinstance(described, Sparse) for described in self.inputs)

    @property
    def is_sparse_product(self) -> bool:
        return self.f in (product, transposed_product)

    @property
    def is_small(self) -> bool:
        return self.name.startswith("small_")

    def for_cpu(self) -> Self:
        return self._resized(self.name, self.batch_axis, self.shape[self.batch_axis] // 16)

    def neighbours(self) -> list[Self]:
        """At 3/4 of the size and at an odd one, to show a kernel that is tuned to a shape."""
        size = self.shape[self.varied_axis]
        return [
            self._resized(f"{self.name}@3/4", self.varied_axis, size * 3 // 4),
            self._resized(f"{self.name}@odd", self.varied_axis, (size - 2) | 1),
        ]

    def _resized(self, name: str, axis: int, size: int) -> Self:
        shape = list(self.shape)
        shape[axis] = size
        return replace(self, name=name, shape=tuple(shape))


def dense(dtype: str, shape_of: Callable[[Shape], Shape] = lambda shape: shape) -> Operand:
    return lambda shape: Dense(dtype, shape_of(shape))


def indices(shape_of: Callable[[Shape], Shape], axis: int = 0) -> Operand:
    """Into an axis of the workload's shape."""
    return lambda shape: Indices(shape_of(shape), shape[axis])


def sparse(pattern: str, format: str = "csr") -> Operand:
    return lambda shape: Sparse(pattern, shape[0], format)


def scan(axis: int) -> Callable[..., Array]:
    return lambda xp, x: xp.cumsum(x, axis)


def with_vjp(f: Callable[..., Array]) -> Callable[..., tuple[Array, ...]]:
    def both(xp: Any, seed: Array, *args: Array) -> tuple[Array, ...]:
        value, pullback = xp.vjp(lambda *xs: f(xp, *xs), *args)
        return value, *pullback(seed)

    return both


def softmax(xp: Any, x: Array) -> Array:
    return xp.softmax(x, -1)


def softmax_cumsum(xp: Any, x: Array) -> Array:
    p = xp.softmax(x, -1)
    return p * (1 - xp.cumsum(p, 1))


def then(earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, ...]:
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def recurrence(xp: Any, a: Array, b: Array) -> Array:
    """h[:, t] = a[:, t] * h[:, t - 1] + b[:, t]."""
    return xp.recurrence(a, b)


def amax_fp8(xp: Any, x: Array, scale: Array) -> tuple[Array, ...]:
    return xp.max(xp.abs(x)), xp.cast(xp.clip(x * scale, -448, 448), "float8_e4m3fn")


def gelu_bias(xp: Any, x: Array, bias: Array) -> Array:
    h = xp.cast(x, "float32") + xp.cast(bias, "float32")
    return xp.cast(0.5 * h * (1 + xp.tanh(0.7978845608 * (h + 0.044715 * h * h * h))), "bfloat16")


def rms_norm(xp: Any, x: Array, weight: Array) -> Array:
    return xp.rms_norm(x, weight)


def rms_by_hand(xp: Any, x: Array, weight: Array) -> Array:
    return xp.cast(xp.unit_rows(x, weight), "float16")


def add_rms_fp8(xp: Any, x: Array, residual: Array, weight: Array) -> tuple[Array, ...]:
    h = x + residual
    y = xp.unit_rows(h, weight)
    scale = xp.max(xp.abs(y), -1, keepdims=True) / 448
    return h, scale, xp.cast(y / scale, "float8_e4m3fn")


def sinkhorn(xp: Any, x: Array) -> Array:
    return xp.sinkhorn(x)


def product(xp: Any, a: Any, b: Array) -> Array:
    return a @ b


def transposed_product(xp: Any, a: Any, v: Array) -> Array:
    return xp.transpose(a) @ v


def first(f: Callable[..., Array]) -> Callable[..., Array]:
    """On a pattern that has not been seen before, with the kernels already compiled."""
    return lambda xp, a, b: f(xp, xp.unseen(a), b)


def values_gradient(xp: Any, a: Any, b: Array, seed: Array) -> Array:
    return xp.values_gradient(a, b, seed)


def max_nhwc(xp: Any, x: Array) -> Array:
    return xp.max(xp.permute(x, (0, 3, 1, 2)))


def sinkhorn_by_hand(xp: Any, x: Array) -> Array:
    return xp.sinkhorn_by_hand(x)


def gather(xp: Any, index: Array, x: Array) -> Array:
    return xp.take_rows(x, index)


def scatter_add(xp: Any, index: Array, x: Array, updates: Array) -> Array:
    return xp.scatter_add(x, index, updates)


def take_along(xp: Any, index: Array, x: Array) -> Array:
    return xp.take_along_axis(x, index, 1)


def sort(xp: Any, x: Array) -> Array:
    return xp.sort(x)


def argsort(xp: Any, x: Array) -> Array:
    return xp.argsort(x)


def topk(k: int) -> Callable[..., tuple[Array, ...]]:
    return lambda xp, x: tuple(xp.topk(x, k))


def like_torch(name: str, f: Callable[..., Any], shape: Shape, *operands: Operand) -> Workload:
    return Workload(name, f, shape, list(operands), over_torch=1.25)


cumsum_grad = with_vjp(lambda xp, x: xp.cumsum(xp.exp(x), 1))

F64, F32, F16, BF16 = dense("float64"), dense("float32"), dense("float16"), dense("bfloat16")
WEIGHT, BIAS = dense("float16", lambda s: s[-1:]), dense("bfloat16", lambda s: s[-1:])
SCALE, TRANSPOSE = dense("float32", lambda s: (1,) * len(s)), dense("float32", lambda s: s[::-1])
BAND, ZIPF = sparse("band"), sparse("zipf")

SQUARE, CUBE, IMAGES = (8192, 8192), (64, 64, 64, 64), (16, 14, 14, 2048)
TOKENS, MATRICES, ROWS = (32768, 4096), (2**20, 4, 4), 2**21
SEQUENCES = (16, 4096, 1024)
TABLE, EACH_ROW = (2**19, 128), indices(lambda s: s[:1])

WORKLOADS = [
    Workload("cumsum_2000x3007", scan(1), (2000, 3007), [F32], 1.5),
    Workload("cumsum_nd_axis0", scan(0), IMAGES, [F32], 1.3, batch_axis=-1),
    Workload("cumsum_nd_axis2", scan(2), IMAGES, [F32], 1.3),
    Workload("cumsum_nd_2047", scan(3), (16, 14, 14, 2047), [F32], 1.5),
    Workload("cumsum_1d", scan(0), (2**27,), [F32], 1.2),
    Workload("cumsum_rows", scan(1), SQUARE, [F32], 1.08),
    Workload("cumsum_cols", scan(0), SQUARE, [F32], 1.25),
    Workload("cumsum_tall", scan(0), (2**20, 32), [F32], 1.5),
    Workload("cumsum_grad", cumsum_grad, SQUARE, [F32, F32], 1.15),
    Workload("softmax_cumsum", softmax_cumsum, SQUARE, [F32], 1.12),
    Workload("recurrence", recurrence, SEQUENCES, [F32, F32], 1.4),
    Workload("recurrence_grad", with_vjp(recurrence), SEQUENCES, [F32, F32, F32], 1.6),
    Workload("max_nhwc", max_nhwc, CUBE, [F32], 1.2),
    Workload("sum_1d", lambda xp, x: xp.sum(x, 0), (2**27,), [F32]),
    Workload("sum_rows", lambda xp, x: xp.sum(x, 1), SQUARE, [F32], 0.97),
    Workload("sum_cols", lambda xp, x: xp.sum(x, 0), SQUARE, [F32], 1.03),
    Workload("amax_fp8_64x4", amax_fp8, CUBE, [F32, SCALE], 1.25),
    Workload("amax_fp8", amax_fp8, (8192, 16384), [F32, SCALE], 1.02),
    Workload("gelu_bias", gelu_bias, (16384, 8192), [BF16, BIAS], 1.05),
    Workload("transpose_add", lambda xp, x, y: x.T * 2 + y, SQUARE, [TRANSPOSE, F32], 1.01),
    Workload("softmax_4k", softmax, TOKENS, [BF16], 1.04),
    Workload("softmax_128k", softmax, (1024, 131072), [BF16], 1.2),
    Workload("rms_norm", rms_norm, TOKENS, [F16, WEIGHT], 1.015),
    Workload("rms_by_hand", rms_by_hand, TOKENS, [F16, WEIGHT], 1.015),
    Workload("rms_norm_grad", with_vjp(rms_norm), TOKENS, [F16, F16, WEIGHT], 1.2),
    Workload("add_rms_fp8", add_rms_fp8, TOKENS, [F16, F16, WEIGHT], 1.025),
    Workload("sinkhorn_1m", sinkhorn, MATRICES, [F32], 1.5, varied_axis=0),
    Workload("sinkhorn_1m_grad", with_vjp(sinkhorn), MATRICES, [F32, F32], 3.0, varied_axis=0),
    Workload("sinkhorn_by_hand", sinkhorn_by_hand, MATRICES, [F32], 7.0, varied_axis=0),
    Workload("small_add_half", lambda xp, x: x + 5.0, (4, 4, 4), [F16], lead=1.4),
    Workload("small_rms_16x1024", rms_norm, (16, 1024), [F16, WEIGHT], lead=1.7),
    Workload("small_sinkhorn_32", sinkhorn, (32, 4, 4), [F32], lead=5),
    like_torch("gather_rows", gather, TABLE, EACH_ROW, F32),
    like_torch("gather_1d", gather, (2**24,), EACH_ROW, F32),
    like_torch("gather_along", take_along, (8192, 4096), indices(lambda s: s, 1), F32),
    like_torch("scatter_add_rows", scatter_add, TABLE, EACH_ROW, F32, F32),
    like_torch("scatter_add_1d", scatter_add, (2**24,), EACH_ROW, F32, F32),
    like_torch("sort_1d", sort, (2**24,), F32),
    like_torch("sort_1d_f64", sort, (2**24,), F64),
    like_torch("sort_32", sort, (2**19, 32), F32),
    like_torch("sort_2048", sort, (2**13, 2048), F32),
    like_torch("argsort_1d", argsort, (2**24,), F32),
    like_torch("argsort_1d_f64", argsort, (2**24,), F64),
    like_torch("argsort_rows", argsort, (4096, 4096), F32),
    like_torch("argsort_short", argsort, (2**18, 64), F32),
    like_torch("argsort_256", argsort, (2**16, 256), F32),
    like_torch("argsort_256_f64", argsort, (2**16, 256), F64),
    like_torch("argsort_2048_f64", argsort, (2**13, 2048), F64),
    like_torch("argsort_8192", argsort, (2**11, 8192), F32),
    like_torch("topk_rows", topk(50), (1024, 50257), F32),
    like_torch("topk_short", topk(8), (2**17, 256), F32),
    like_torch("topk_1d", topk(1000), (2**25,), F32),
    Workload("spmv_band", product, (ROWS,), [BAND, F32], 1.1),
    Workload("spmv_t_band", transposed_product, (ROWS,), [BAND, F32], 1.15),
    Workload("spmm4_band", product, (ROWS, 4), [BAND, F32], 1.7),
    Workload("spmm64_band", product, (ROWS, 64), [BAND, F32], 2.4),
    Workload("spmv_zipf", product, (ROWS,), [ZIPF, F32], 2.7),
    Workload("spmv_t_zipf", transposed_product, (ROWS,), [ZIPF, F32], 2.9),
    Workload("spmm4_zipf", product, (ROWS, 4), [ZIPF, F32], 5.5),
    Workload("spmm64_zipf", product, (ROWS, 64), [ZIPF, F32], 9.0),
    Workload("coo_spmv_band", product, (ROWS,), [sparse("band", "coo"), F32]),
    Workload("coo_spmv_zipf", product, (ROWS,), [sparse("zipf", "coo"), F32]),
    Workload("coo_spmm64_zipf", product, (ROWS, 64), [sparse("zipf", "coo"), F32]),
    Workload("first_spmv_band", first(product), (ROWS,), [BAND, F32]),
    Workload("first_spmv_zipf", first(product), (ROWS,), [ZIPF, F32]),
    Workload("first_spmv_t_zipf", first(transposed_product), (ROWS,), [ZIPF, F32]),
    Workload("grad1_band", values_gradient, (ROWS, 1), [BAND, F32, F32]),
    Workload("grad64_band", values_gradient, (ROWS, 64), [BAND, F32, F32]),
    Workload("grad1_zipf", values_gradient, (ROWS, 1), [ZIPF, F32, F32]),
    Workload("grad64_zipf", values_gradient, (ROWS, 64), [ZIPF, F32, F32]),
    Workload("todense", lambda xp, a: xp.todense(a), (2**14,), [sparse("uniform")]),
    Workload("fromdense", lambda xp, x: xp.fromdense(x), (2**14,), [sparse("uniform", "dense")]),
]
