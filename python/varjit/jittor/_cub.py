"""`cub_cumsum`, which on a GPU runs CUB's BlockScan, as Jittor's does."""

import varjit as vj

_ITEMS = 8  # that a thread scans at once
_ENOUGH_BLOCKS, _SHORTEST_SEGMENT = 1024, 16384

_HEADER = f"""
#include <cub/block/block_exchange.cuh>
#include <cub/block/block_scan.cuh>
constexpr int kItems = {_ITEMS};
"""

# A block scans one segment of a row, a tile at a time, from the sum of the segments before.
_BODY = """
using T = starts_type;
using Exchange = cub::BlockExchange<T, block_size, kItems>;
using Scan = cub::BlockScan<T, block_size, cub::BLOCK_SCAN_WARP_SCANS>;
__shared__ Exchange::TempStorage exchange;
__shared__ Scan::TempStorage scan;

const i64 length = x.shape[1], row = blockIdx.x / starts.shape[1];
const i64 begin = blockIdx.x % starts.shape[1] * span, end = min(begin + span, length);
const auto at = [&](i64 step) { return row * length + (reverse ? length - 1 - step : step); };
T carry = starts[blockIdx.x];
for (i64 tile = begin; tile < end; tile += block_size * kItems) {
  T items[kItems], total;
  for (int i = 0; i < kItems; ++i) {
    const i64 step = tile + i * block_size + threadIdx.x;
    items[i] = step < end ? to<T>(x[at(step)]) : T{};
  }
  Exchange(exchange).StripedToBlocked(items, items);
  Scan(scan).InclusiveScan(items, items, [](T a, T b) { return a + b; }, total);
  __syncthreads();
  Exchange(exchange).BlockedToStriped(items, items);
  for (int i = 0; i < kItems; ++i) {
    const i64 step = tile + i * block_size + threadIdx.x;
    if (step < end) y[at(step)] = to<y_type>(carry + items[i]);
  }
  carry = carry + total;
  __syncthreads();
}
"""


def scan_rows(x: vj.Var, dtype: vj.DType, reverse: bool) -> vj.Var:
    """The running sums of a matrix's rows. A few long rows are cut up, to fill the GPU."""
    rows, length = x.shape
    segments = max(min(_ENOUGH_BLOCKS // rows, length // _SHORTEST_SEGMENT), 1)
    span = -(-length // segments)
    terms = x.detach().astype(vj.float32 if dtype.itemsize < 4 else dtype)
    terms = vj.pad(terms.flip(1) if reverse else terms, ((0, 0), (0, segments * span - length)))
    starts = terms.reshape(rows, segments, span).sum(2).cumsum(1, exclusive=True)
    sums: vj.Var = vj.code(
        {"x": x, "starts": starts, "span": span, "reverse": reverse},
        {"y": (x.shape, dtype)},
        cuda=_BODY,
        cuda_header=_HEADER,
        grid=rows * segments,
        block=32 if length <= 64 * _ITEMS else 256,
        gradient=lambda _, seeds: {"x": scan_rows(seeds["y"], dtype, not reverse), "starts": None},
        name="cub_cumsum",
    )
    return sums


def cumsum(x: vj.Var, axis: int, reverse: bool = False) -> vj.Var:
    """`vj.cumsum`, which is also what runs on the CPU."""
    own = vj.cumsum(x, axis, reverse=reverse)  # lazy, so on a GPU it only checks x and types it
    if x.device.type != "cuda" or x.size == 0:
        return own
    moved = vj.moveaxis(x, axis, -1)
    sums = scan_rows(moved.reshape(-1, moved.shape[-1]), own.dtype, reverse)
    return vj.moveaxis(sums.reshape(moved.shape), -1, axis)
