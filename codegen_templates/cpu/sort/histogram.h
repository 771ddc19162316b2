#pragma once

#include "common/sort/args.h"
#include "cpu/kernel.h"

// Turns each digit's count into its first rank.
template <class Offset>
VJ_INLINE void count_to_ranks(Offset (&counts)[kDigits]) {
  Offset total = 0;
  for (Offset& count : counts) count = (total += count) - count;
}

// body(key, index) for each element of a block's tile, as the last pass left them.
template <class Args, class F>
VJ_INLINE void each_in_tile(const Args& a, i64 block, F body) {
  const i64 first = block / a.tiles * a.length, end = a.start_of(block % a.tiles + 1);
  for (i64 i = a.start_of(block % a.tiles); i < end; ++i) {
    if (a.pass == 0) {
      body(a.key_of(a.in[first + i]), i);
    } else {
      body(a.keys_in[first + i], Args::kByIndex ? a.indices_in[first + i] : 0);
    }
  }
}

// The first half of a pass over long rows. The counts are [row][tile][digit].
template <class Arguments>
struct Histogram {
  using Args = Arguments;

  static VJ_INLINE void run(const Args& a, i64 block) {
    typename Args::Offset counts[kDigits] = {};
    each_in_tile(a, block, [&](auto key, auto) { ++counts[digit_of(key, a.pass)]; });
    __builtin_memcpy(a.counts + block * kDigits, counts, sizeof counts);
  }
};
