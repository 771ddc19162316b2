// Ranking a tile's keys by one digit, which is the heart of a radix sort's pass.
#pragma once

#include <cub/block/block_radix_rank.cuh>

#include "cuda/sort/tile.h"

template <int Threads>
using RadixRank = cub::BlockRadixRankMatchEarlyCounts<Threads, kDigitBits, /*descending=*/false>;

// Tells RadixRank which digit to go by.
struct DigitOfPass {
  int pass;

  template <class Key>
  VJ_INLINE u32 Digit(Key key) const {
    return digit_of(key, pass);
  }
};
