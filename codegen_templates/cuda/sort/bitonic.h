#pragma once

#include "common/sort/args.h"
#include "cuda/kernel.h"

// A bitonic network over `RowThreads` lanes of a warp, each with `Items` neighbouring ranks. It
// needs no shared memory, and serves the short rows where CUB's WarpMergeSort is slower.
template <class Arguments, int Threads, int RowThreads, int Items>
struct BitonicSort {
  using Args = Arguments;
  // A key, with its index below it to break ties.
  using Item = If<Args::kByIndex, u64, typename Args::Key>;
  static constexpr int kThreads = Threads;
  static_assert(!Args::kByIndex || sizeof(typename Args::Key) == 4);

  static VJ_INLINE void run(const Args& a) {
    const i64 row = (i64{blockIdx.x} * Threads + threadIdx.x) / RowThreads;
    const u32 lane = threadIdx.x % RowThreads;
    const u32 length = row < a.rows ? a.length : 0;
    Item items[Items];
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      const u32 index = i * RowThreads + lane;
      items[i] = index < length ? a.key_of(a.in[row * length + index]) : Args::kPadding;
      if constexpr (Args::kByIndex) items[i] = items[i] << 32 | index;
    }
    merge<2>(items, lane);
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      if (length > 0) a.finish(row, lane * Items + i, items[i], static_cast<u32>(items[i]));
    }
  }

  // Sorts each `Span` ranks, whose halves are sorted, and goes on to longer spans.
  template <int Span>
  static VJ_INLINE void merge(Item (&items)[Items], u32 lane) {
    exchange<Span - 1, Span / 2>(items, lane);
    if constexpr (Span < RowThreads * Items) merge<2 * Span>(items, lane);
  }

  // Orders each rank with the one that differs in the bits of `Mask`, of which `Top` is the
  // highest.
  template <int Mask, int Top>
  static VJ_INLINE void exchange(Item (&items)[Items], u32 lane) {
    Item others[Items];
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      others[i] = items[i ^ Mask % Items];
      if constexpr (Top >= Items) others[i] = shuffle_xor(others[i], Mask / Items);
    }
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      const bool upper = ((lane * Items + i) & Top) != 0;
      if ((others[i] < items[i]) != upper) items[i] = others[i];
    }
    if constexpr (Top > 1) exchange<Top / 2, Top / 2>(items, lane);
  }
};
