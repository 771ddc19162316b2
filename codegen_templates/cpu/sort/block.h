#pragma once

#include "cpu/sort/histogram.h"

// A block is a row that fits the cache.
template <class Arguments>
struct BlockSort {
  using Args = Arguments;

  static VJ_INLINE void run(const Args& a, i64 row) {
    const auto length = static_cast<int>(a.length);
    typename Args::Key keys[2][kLongestTile];
    u16 indices[2][kLongestTile];
    for (int i = 0; i < length; ++i) {
      keys[0][i] = a.key_of(a.in[row * length + i]);
      indices[0][i] = i;
    }
    int from = 0;
    for (int pass = 0; pass < a.passes; ++pass) {
      u32 next[kDigits] = {};
      for (int i = 0; i < length; ++i) ++next[digit_of(keys[from][i], pass)];
      if (next[digit_of(keys[from][0], pass)] == static_cast<u32>(length)) continue;
      count_to_ranks(next);
      for (int i = 0; i < length; ++i) {
        const u32 rank = next[digit_of(keys[from][i], pass)]++;
        keys[1 - from][rank] = keys[from][i];
        if constexpr (Args::kByIndex) indices[1 - from][rank] = indices[from][i];
      }
      from = 1 - from;
    }
    for (int i = 0; i < length; ++i) a.finish(row, i, keys[from][i], indices[from][i]);
  }
};
