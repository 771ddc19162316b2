// CUB's collectives. Their headers take about two seconds to compile, which a sort can afford: its
// kernels depend on a dtype and a size class, never on the expression around it.
#pragma once

#if !__has_include(<cub/version.cuh>)
#error sorting on a GPU needs the CUB headers. Install the CUDA Toolkit, or set CUDA_HOME to its folder
#endif

#include <cub/block/block_radix_rank.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_exchange.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_scan.cuh>

#include "cuda/sort/tile.h"

template <class T, int Threads>
using BlockScan = cub::BlockScan<T, Threads, cub::BLOCK_SCAN_WARP_SCANS>;

// These rank a warp-striped tile's keys by one digit, which is the heart of a radix sort's pass.
// The second knows each digit's count before it ranks, so other blocks can be told sooner.
template <int Threads>
using MatchRank = cub::BlockRadixRankMatch<Threads, kDigitBits, /*descending=*/false>;
template <int Threads>
using EarlyCountsRank =
    cub::BlockRadixRankMatchEarlyCounts<Threads, kDigitBits, /*descending=*/false>;

// Tells them which digit to go by.
struct DigitOfPass {
  int pass;

  template <class Key>
  VJ_INLINE u32 Digit(Key key) const {
    return digit_of(key, pass);
  }
};
