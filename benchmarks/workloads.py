"""The workloads, each written once for all frameworks, and their targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

Array = Any
SPARSE_ROWS = 2**21


class Csr(NamedTuple):
    """A square matrix."""

    data: torch.Tensor
    indices: torch.Tensor
    indptr: torch.Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, len(self.indptr) - 1

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self)


Maker = Callable[[], torch.Tensor | Csr]


@dataclass(frozen=True)
class Workload:
    name: str
    f: Callable[..., Any]  # of a Framework and the inputs
    inputs: list[Maker]
    over_floor: float | None = None  # the target: at most this many times the floor
    lead: float | None = None  # or at least this many times as fast as the fastest peer

    @property
    def is_sparse(self) -> bool:
        return self.name.startswith("spm")


def normal(dtype: torch.dtype) -> Callable[..., Maker]:
    return lambda *shape: lambda: torch.randn(shape, dtype=dtype, device="cuda")


f32, f16, bf16 = normal(torch.float32), normal(torch.float16), normal(torch.bfloat16)


def _csr(lengths: torch.Tensor, columns: torch.Tensor) -> Csr:
    indptr = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
    return Csr(torch.randn(len(columns), device="cuda"), columns.int(), indptr.int())


def band() -> Csr:
    columns = torch.arange(SPARSE_ROWS, device="cuda")[:, None] + torch.arange(
        -13, 14, device="cuda"
    )
    inside = (columns >= 0) & (columns < SPARSE_ROWS)
    return _csr(inside.sum(1), columns[inside])


def zipf() -> Csr:
    lengths = (4 / torch.rand(SPARSE_ROWS, device="cuda") ** 0.8).clamp(max=200_000).long()
    rows = torch.repeat_interleave(lengths)
    cells = torch.unique(rows * SPARSE_ROWS + torch.randint_like(rows, SPARSE_ROWS))
    return _csr(torch.bincount(cells // SPARSE_ROWS, minlength=SPARSE_ROWS), cells % SPARSE_ROWS)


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
    return xp.transposed_product(a, v)


SQUARE, CUBE, IMAGES = f32(8192, 8192), f32(64, 64, 64, 64), f32(16, 14, 14, 2048)
TOKENS, WEIGHT, MATRICES = f16(32768, 4096), f16(4096), f32(2**20, 4, 4)

WORKLOADS = [
    Workload("cumsum_2000x3007", scan(1), [f32(2000, 3007)], 1.5),
    Workload("cumsum_nd_axis0", scan(0), [IMAGES], 1.3),
    Workload("cumsum_nd_axis2", scan(2), [IMAGES], 1.3),
    Workload("cumsum_nd_2047", scan(3), [f32(16, 14, 14, 2047)], 1.5),
    Workload("cumsum_1d", scan(0), [f32(2**27)], 1.2),
    Workload("cumsum_rows", scan(1), [SQUARE], 1.08),
    Workload("cumsum_cols", scan(0), [SQUARE], 1.25),
    Workload("cumsum_tall", scan(0), [f32(2**20, 32)], 1.5),
    Workload("cumsum_grad", with_vjp(lambda xp, x: xp.cumsum(xp.exp(x), 1)), [SQUARE] * 2, 1.15),
    Workload("softmax_cumsum", softmax_cumsum, [SQUARE], 1.12),
    Workload("max_nhwc", lambda xp, x: xp.max(xp.permute(x, (0, 3, 1, 2))), [CUBE], 1.2),
    Workload("sum_rows", lambda xp, x: xp.sum(x, 1), [SQUARE], 0.97),
    Workload("sum_cols", lambda xp, x: xp.sum(x, 0), [SQUARE], 1.03),
    Workload("amax_fp8_64x4", amax_fp8, [CUBE, f32(1, 1, 1, 1)], 1.25),
    Workload("amax_fp8", amax_fp8, [f32(8192, 16384), f32(1, 1)], 1.02),
    Workload("gelu_bias", gelu_bias, [bf16(16384, 8192), bf16(8192)], 1.05),
    Workload("transpose_add", lambda xp, x, y: x.T * 2 + y, [SQUARE] * 2, 1.01),
    Workload("softmax_4k", softmax, [bf16(32768, 4096)], 1.04),
    Workload("softmax_128k", softmax, [bf16(1024, 131072)], 1.2),
    Workload("rms_norm", rms_norm, [TOKENS, WEIGHT], 1.015),
    Workload("rms_by_hand", rms_by_hand, [TOKENS, WEIGHT], 1.015),
    Workload("rms_norm_grad", with_vjp(rms_norm), [TOKENS, TOKENS, WEIGHT], 1.2),
    Workload("add_rms_fp8", add_rms_fp8, [TOKENS, TOKENS, WEIGHT], 1.025),
    Workload("sinkhorn_1m", sinkhorn, [MATRICES], 1.5),
    Workload("sinkhorn_1m_grad", with_vjp(sinkhorn), [MATRICES] * 2, 3.0),
    Workload("sinkhorn_by_hand", lambda xp, x: xp.sinkhorn_by_hand(x), [MATRICES], 7.0),
    Workload("small_add_half", lambda xp, x: x + 5.0, [f16(4, 4, 4)], lead=1.4),
    Workload("small_rms_16x1024", rms_norm, [f16(16, 1024), f16(1024)], lead=1.7),
    Workload("small_sinkhorn_32", sinkhorn, [f32(32, 4, 4)], lead=5),
    Workload("spmv_band", product, [band, f32(SPARSE_ROWS)], 1.1),
    Workload("spmv_t_band", transposed_product, [band, f32(SPARSE_ROWS)], 1.15),
    Workload("spmm4_band", product, [band, f32(SPARSE_ROWS, 4)], 1.7),
    Workload("spmm64_band", product, [band, f32(SPARSE_ROWS, 64)], 2.4),
    Workload("spmv_zipf", product, [zipf, f32(SPARSE_ROWS)], 2.7),
    Workload("spmv_t_zipf", transposed_product, [zipf, f32(SPARSE_ROWS)], 2.9),
    Workload("spmm4_zipf", product, [zipf, f32(SPARSE_ROWS, 4)], 5.5),
    Workload("spmm64_zipf", product, [zipf, f32(SPARSE_ROWS, 64)], 9.0),
]

# Sizes near the listed ones, to show a kernel that is tuned to a shape. They have no target.
NEIGHBOURS = [
    Workload("near_cumsum_rows", scan(1), [f32(8191, 6148)]),
    Workload("near_cumsum_odd", scan(1), [f32(8192, 8191)]),
    Workload("near_sum_rows", lambda xp, x: xp.sum(x, 1), [f32(8191, 6148)]),
    Workload("near_sum_odd", lambda xp, x: xp.sum(x, 1), [f32(8192, 8191)]),
    Workload("near_amax_fp8", amax_fp8, [f32(8191, 12288), f32(1, 1)]),
    Workload("near_rms_norm", rms_norm, [f16(32767, 3072), f16(3072)]),
    Workload("near_rms_odd", rms_norm, [f16(32768, 4095), f16(4095)]),
    Workload("near_sinkhorn", sinkhorn, [f32(1_000_003, 3, 5)]),
]
