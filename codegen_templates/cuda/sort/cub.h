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

// Tells CUB's radix ranking which digit to go by.
struct DigitOfPass {
  int pass;

  template <class Key>
  VJ_INLINE u32 Digit(Key key) const {
    return digit_of(key, pass);
  }
};
