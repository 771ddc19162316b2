// Sorting and selecting on the CPU. The kernels are those of cuda/sort.h and cuda/select.h.
#pragma once

#include "common/sort.h"
#include "cpu/kernel.h"

constexpr int kLongestTile = 8192;  // that is held on the stack; as in ops/sort/sort.cpp

// Turns each digit's count into its first rank.
template <class Count>
VJ_INLINE void count_to_ranks(Count (&counts)[kDigits]) {
  Count total = 0;
  for (Count& count : counts) count = (total += count) - count;
}

// A block is a row, so short that an element's rank is best found by counting those before it.
template <class Arguments>
struct ShortSort {
  using Args = Arguments;

  static VJ_INLINE void run(const Args& a, i64 row) {
    const auto length = static_cast<int>(a.length);
    typename Args::Key keys[kDigits];
    for (int i = 0; i < length; ++i) keys[i] = a.key_of(a.in[row * length + i]);
    for (int i = 0; i < length; ++i) {
      u32 rank = 0;
      for (int j = 0; j < length; ++j)
        rank += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
      a.finish(row, rank, keys[i], i);
    }
  }
};

// A block is a row that fits the cache.
template <class Arguments>
struct HeldSort {
  using Args = Arguments;

  static VJ_INLINE void run(const Args& a, i64 row) {
    const auto length = static_cast<int>(a.length);
    typename Args::Key keys[2][kLongestTile];
    u16 places[2][kLongestTile];
    for (int i = 0; i < length; ++i) {
      keys[0][i] = a.key_of(a.in[row * length + i]);
      places[0][i] = i;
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
        if constexpr (Args::kByPlace) places[1 - from][rank] = places[from][i];
      }
      from = 1 - from;
    }
    for (int i = 0; i < length; ++i) a.finish(row, i, keys[from][i], places[from][i]);
  }
};

// body(key, place) for each element of a block's tile, as the last pass left them.
template <class Args, class F>
VJ_INLINE void walk_tile(const Args& a, i64 block, F body) {
  const i64 first = block / a.tiles * a.length, end = a.start_of(block % a.tiles + 1);
  for (i64 i = a.start_of(block % a.tiles); i < end; ++i) {
    if (a.pass == 0) {
      body(a.key_of(a.in[first + i]), i);
    } else {
      body(a.keys_in[first + i], Args::kByPlace ? a.places_in[first + i] : 0);
    }
  }
}

// The first half of a pass over long rows. The counts are [row][tile][digit].
template <class Arguments>
struct CountDigits {
  using Args = Arguments;

  static VJ_INLINE void run(const Args& a, i64 block) {
    typename Args::Count counts[kDigits] = {};
    walk_tile(a, block, [&](auto key, auto) { ++counts[digit_of(key, a.pass)]; });
    __builtin_memcpy(a.counts + block * kDigits, counts, sizeof counts);
  }
};

template <class Arguments>
struct SortPass {
  using Args = Arguments;
  using Count = typename Args::Count;

  static VJ_INLINE void run(const Args& a, i64 block) {
    const i64 row = block / a.tiles;
    Count next[kDigits] = {}, earlier[kDigits] = {};
    for (i64 other = row * a.tiles; other < (row + 1) * a.tiles; ++other) {
      if (other == block) __builtin_memcpy(earlier, next, sizeof next);
      for (int d = 0; d < kDigits; ++d) next[d] += a.counts[other * kDigits + d];
    }
    count_to_ranks(next);
    for (int d = 0; d < kDigits; ++d) next[d] += earlier[d];
    walk_tile(a, block, [&](auto key, Count place) {
      const Count rank = next[digit_of(key, a.pass)]++;
      if (a.is_last()) return a.finish(row, rank, key, place);
      a.keys_out[row * a.length + rank] = key;
      if constexpr (Args::kByPlace) a.places_out[row * a.length + rank] = place;
    });
  }
};
