// The radix sort's passes. A warp takes each chunk, 32 digits at a time and in order.
#pragma once

#include "common/sort.h"
#include "cuda/kernel.h"

struct WarpChunk {
  static constexpr int kThreads = 128;

  i64 chunk = thread_number(kThreads) / kWarp;
  int lane = static_cast<int>(threadIdx.x % kWarp);
  i64* next = table();  // by digit

  static VJ_INLINE i64* table() {
    __shared__ i64 tables[kThreads / kWarp][kDigits];
    return tables[threadIdx.x / kWarp];
  }

  // visit(i, place) for each item, counting each digit's places up from `next`.
  template <class Args, class F>
  VJ_INLINE void walk(const Args& a, F visit) {
    const i64 end = math::minimum(a.size, (chunk + 1) * a.chunk);
    for (i64 base = chunk * a.chunk; base < end; base += kWarp) {
      const bool inside = base + lane < end;
      const int digit = inside ? a.digits[base + lane] : kDigits;
      const u32 peers = __match_any_sync(kWholeWarp, digit);
      const int earlier = __popc(peers & ((1U << lane) - 1));
      __syncwarp();
      if (inside) visit(base + lane, next[digit] + earlier);
      __syncwarp();
      if (inside && earlier == 0) next[digit] += __popc(peers);
    }
    __syncwarp();
  }
};

struct RadixCount : WarpChunk {
  using Args = CountArgs;

  static VJ_INLINE void run(const Args& a) {
    WarpChunk warp;
    if (warp.chunk >= a.chunks) return;
    for (int d = warp.lane; d < kDigits; d += kWarp) warp.next[d] = 0;
    warp.walk(a, [](i64, i64) {});
    for (int d = warp.lane; d < kDigits; d += kWarp)
      a.counts[d * a.chunks + warp.chunk] = warp.next[d];
  }
};

struct RadixPlace : WarpChunk {
  using Args = PlaceArgs;

  static VJ_INLINE void run(const Args& a) {
    WarpChunk warp;
    if (warp.chunk >= a.chunks) return;
    for (int d = warp.lane; d < kDigits; d += kWarp)
      warp.next[d] = a.starts[d * a.chunks + warp.chunk];
    warp.walk(a, [&](i64 i, i64 place) { a.out[place] = a.items[i]; });
  }
};
