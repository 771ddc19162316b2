#pragma once

#include "cuda/sort/cub.h"

// CUB's merge sort of a short row, by `RowThreads` lanes of a warp.
template <class Arguments, int Threads, int RowThreads, int Items>
struct MergeSort {
  using Args = Arguments;
  using Key = typename Args::Key;
  using Index = If<Args::kByIndex, u32, cub::NullType>;
  using Sort = cub::WarpMergeSort<Key, Items, RowThreads, Index>;
  using Exchange = cub::WarpExchange<If<Args::kByIndex, Index, Key>, Items, RowThreads>;
  static constexpr int kThreads = Threads;

  static VJ_INLINE void run(const Args& a) {
    __shared__ union {
      typename Sort::TempStorage sort;
      typename Exchange::TempStorage exchange;
    } of_rows[Threads / RowThreads];
    auto& shared = of_rows[threadIdx.x / RowThreads];
    const i64 row = (i64{blockIdx.x} * Threads + threadIdx.x) / RowThreads;
    const u32 lane = threadIdx.x % RowThreads;
    const u32 length = row < a.rows ? a.length : 0;
    Key keys[Items];
    Index indices[Items];
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      // Ties keep the order of the lanes' items. Where that cannot show, loads coalesce.
      const u32 index = Args::kByIndex ? lane * Items + i : i * RowThreads + lane;
      keys[i] = index < length ? a.key_of(a.in[row * length + index]) : Args::kPadding;
      if constexpr (Args::kByIndex) indices[i] = index;
    }
    Sort(shared.sort).StableSort(keys, indices, [](Key x, Key y) { return x < y; });
    __syncwarp();
    const auto store = [&](auto& sorted) {
      Exchange(shared.exchange).BlockedToStriped(sorted, sorted);
      VJ_UNROLL
      for (int i = 0; i < Items; ++i) {
        if (length > 0) a.finish(row, i * RowThreads + lane, sorted[i], sorted[i]);
      }
    };
    if constexpr (Args::kByIndex) {
      store(indices);
    } else {
      store(keys);
    }
  }
};
