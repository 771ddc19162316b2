// Sorts the tiles of a streaming kernel into empty, partial and full, whether its masks come from
// indices or from data. A block takes a tile. It works out the masks' ranges from those of the rows
// and columns, and tries every pair only where that leaves the answer open.
//
// The functor is as in cuda/stream/stream.h, but a Row has only is_live, is_full and ranges.
#pragma once

#include "cuda/stream/ranges.h"
#include "cuda/stream/tiles.h"

template <int Columns, class Functor>
struct Summarise {
  struct Args {
    StreamSizes sizes;
    Summary summary;
    typename Functor::Args functor;
  };
  static constexpr int kThreads = kSummaryThreads;

  static VJ_INLINE void run(const Args& args) {
    using Row = typename Functor::Row;
    __shared__ Row rows[kTileRows];
    const auto across = static_cast<u32>(args.summary.across);
    const auto down = static_cast<u32>(args.summary.down);
    const i64 first = blockIdx.x / across / down * args.summary.inner.size * args.sizes.rows;
    const auto row = static_cast<int>(blockIdx.x / across % down * kTileRows + threadIdx.x);
    const auto given = static_cast<int>(blockIdx.x % across * Columns + threadIdx.x % Columns);
    const int column = lesser(given, static_cast<int>(args.sizes.columns) - 1);
    const Row own = rows[threadIdx.x] =
        Functor::row(args.functor, first + lesser(row, static_cast<int>(args.sizes.rows) - 1));
    const auto staged = Functor::column(args.functor, first, column);
    const auto [live, full] = own.ranges(args.functor, staged, column);

    // Any tile may be taken as partial. With indices alone, one that is left open nearly always is.
    bool is_live = live.high != 0, is_full = full.low != 0;
    if (is_live && !(is_full && live.low != 0) && !Functor::kRangesSuffice) {
      __syncthreads();
      is_live = false, is_full = true;
#pragma unroll 16
      for (int i = 0; i < Columns; ++i) {
        const Row& other = rows[threadIdx.x / Columns * Columns + i];
        is_live |= other.is_live(args.functor, staged, column);
        is_full &= other.is_full(args.functor, staged, column);
      }
      is_live = __syncthreads_or(is_live) != 0;
      is_full = __syncthreads_and(is_full) != 0;
    }
    if (threadIdx.x == 0)
      args.summary.states[blockIdx.x] = is_live * Summary::kLive | is_full * Summary::kFull;
  }
};
