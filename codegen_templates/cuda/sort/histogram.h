#pragma once

#include "cuda/sort/tile.h"

// Counts the digits of every pass from one read of long rows. The counts are [row][pass][digit],
// and must start as zero.
template <class Arguments, int Threads, int Items>
struct Histogram : WarpStriped<Threads, Items> {
  using Args = Arguments;
  using Key = typename Args::Key;

  static VJ_INLINE void run(const Args& a) {
    __shared__ u32 counts[sizeof(Key) * kDigits];
    constexpr WarpStriped<Threads, Items> t;
    const auto passes = static_cast<int>(a.passes);
    const i64 row = blockIdx.x / static_cast<u32>(a.tiles), tile = blockIdx.x - row * a.tiles;
    for (u32 d = threadIdx.x; d < sizeof(Key) * kDigits; d += Threads) counts[d] = 0;
    __syncthreads();
    for (i64 first = tile * t.kTile; first < a.length; first += a.tiles * t.kTile) {
      Key keys[Items];
      t.load_keys(a, keys, a.in + row * a.length + first, t.size(a.length - first));
#pragma unroll 1
      for (int pass = 0; pass < passes; ++pass) {
        // Padding adds to the last digit, whose count no rank depends on.
        t.items([&](int i) { atomicAdd(&counts[pass * kDigits + digit_of(keys[i], pass)], 1U); });
      }
    }
    __syncthreads();
    for (int d = threadIdx.x; d < passes * kDigits; d += Threads) {
      if (counts[d] != 0)
        atomicAdd(&a.counts[row * passes * kDigits + d], typename Args::Offset{counts[d]});
    }
  }
};
