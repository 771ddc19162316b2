// The radix sort's passes. A block is a chunk.
#pragma once

#include "common/sort.h"
#include "cpu/kernel.h"

struct RadixCount {
  using Args = CountArgs;

  static VJ_INLINE void run(const Args& a, i64 chunk) {
    i64 counts[kDigits] = {};
    const i64 end = math::minimum(a.size, (chunk + 1) * a.chunk);
    for (i64 i = chunk * a.chunk; i < end; ++i) ++counts[a.digits[i]];
    for (int d = 0; d < kDigits; ++d) a.counts[d * a.chunks + chunk] = counts[d];
  }
};

struct RadixPlace {
  using Args = PlaceArgs;

  static VJ_INLINE void run(const Args& a, i64 chunk) {
    i64 next[kDigits];
    for (int d = 0; d < kDigits; ++d) next[d] = a.starts[d * a.chunks + chunk];
    const i64 end = math::minimum(a.size, (chunk + 1) * a.chunk);
    for (i64 i = chunk * a.chunk; i < end; ++i) a.out[next[a.digits[i]]++] = a.items[i];
  }
};
