// A block's tile of keys, in the arrangement that CUB calls warp-striped: each warp holds an
// unbroken stretch of the tile, interleaved between its lanes. Loads coalesce, and ranking by
// matching lanes keeps equal digits in order.
#pragma once

#include "common/sort/args.h"
#include "cuda/kernel.h"

template <int Threads, int Items>
struct WarpStriped {
  static constexpr int kThreads = Threads, kTile = Threads * Items;

  // Of this thread's item `i`, in the tile.
  static VJ_INLINE int position(int i) {
    return static_cast<int>(threadIdx.x / kWarp * (kWarp * Items) + threadIdx.x % kWarp) +
           i * kWarp;
  }

  // Of a tile that has `left` elements from its start to the end of the row.
  static VJ_INLINE int size(i64 left) { return left < kTile ? static_cast<int>(left) : kTile; }

  template <class F>
  static VJ_INLINE void items(F body) {
    VJ_UNROLL
    for (int i = 0; i < Items; ++i) body(i);
  }

  // All loads are issued before any is waited for. Items past `count` are left as they are.
  template <class T>
  static VJ_INLINE void load(T (&held)[Items], const T* tile, int count) {
    const T* own = tile + position(0);
    items([&](int i) {
      if (position(i) < count) held[i] = own[i * kWarp];
    });
  }

  template <class Args, class T>
  static VJ_INLINE void load_keys(const Args& a, typename Args::Key (&keys)[Items], const T* tile,
                                  int count) {
    T elements[Items] = {};
    load(elements, tile, count);
    items([&](int i) { keys[i] = position(i) < count ? a.key_of(elements[i]) : Args::kPadding; });
  }
};
