#pragma once

#include "cpu/sort/histogram.h"

// The second half of a pass over long rows, which moves each tile's keys to their ranks.
template <class Arguments>
struct SortPass {
  using Args = Arguments;
  using Offset = typename Args::Offset;

  static VJ_INLINE void run(const Args& a, i64 block) {
    const i64 row = block / a.tiles;
    Offset next[kDigits] = {}, earlier[kDigits] = {};
    for (i64 other = row * a.tiles; other < (row + 1) * a.tiles; ++other) {
      if (other == block) __builtin_memcpy(earlier, next, sizeof next);
      for (int d = 0; d < kDigits; ++d) next[d] += a.counts[other * kDigits + d];
    }
    count_to_ranks(next);
    for (int d = 0; d < kDigits; ++d) next[d] += earlier[d];
    each_in_tile(a, block, [&](auto key, Offset index) {
      const Offset rank = next[digit_of(key, a.pass)]++;
      if (a.is_last()) return a.finish(row, rank, key, index);
      a.keys_out[row * a.length + rank] = key;
      if constexpr (Args::kByIndex) a.indices_out[row * a.length + rank] = index;
    });
  }
};
