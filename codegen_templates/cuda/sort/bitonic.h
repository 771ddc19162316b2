#pragma once

#include "common/sort/args.h"
#include "cuda/kernel.h"

// A bitonic network over `RowThreads` lanes of a warp, each with `Items` neighbouring ranks. It
// needs no shared memory, and serves the short rows where CUB's WarpMergeSort is slower.
template <class Arguments, int Threads, int RowThreads, int Items>
struct BitonicSort {
  using Args = Arguments;
  using Key = typename Args::Key;
  static constexpr int kThreads = Threads;

  struct Pair {
    Key key;
    u32 index;

    VJ_INLINE explicit operator u32() const { return index; }
    VJ_INLINE bool operator<(const Pair& other) const {
      return key < other.key || (key == other.key && index < other.index);
    }
  };

  // Indices break ties. One goes below its key in a single word, if both fit.
  static VJ_INLINE auto item_of(Key key, u32 index) {
    if constexpr (!Args::kByIndex) {
      return key;
    } else if constexpr (sizeof(Key) == 4) {
      return u64{key} << 32 | index;
    } else {
      return Pair{key, index};
    }
  }
  using Item = decltype(item_of(0, 0));

  static VJ_INLINE void run(const Args& a) {
    const i64 row = (i64{blockIdx.x} * Threads + threadIdx.x) / RowThreads;
    const u32 lane = threadIdx.x % RowThreads;
    const u32 length = row < a.rows ? a.length : 0;
    Item items[Items];
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      const u32 index = i * RowThreads + lane;
      items[i] =
          item_of(index < length ? a.key_of(a.in[row * length + index]) : Args::kPadding, index);
    }
    merge<2>(items, lane);
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) {
      if (length == 0) continue;
      if constexpr (Args::kByIndex) {
        a.finish(row, lane * Items + i, 0, static_cast<u32>(items[i]));
      } else {
        a.finish(row, lane * Items + i, items[i], 0);
      }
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
