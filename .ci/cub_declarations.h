// The names that the sort templates take from CUB, whose own headers clang-tidy cannot parse.
#pragma once

namespace cub {

enum BlockScanAlgorithm { BLOCK_SCAN_WARP_SCANS };
struct NullType {};

template <class T, int Threads, BlockScanAlgorithm>
class BlockScan;
template <int Threads, int Bits, bool Descending>
class BlockRadixRankMatch;
template <int Threads, int Bits, bool Descending>
class BlockRadixRankMatchEarlyCounts;
template <class Key, int Items, int Threads, class Value>
class WarpMergeSort;
template <class T, int Items, int Threads>
class WarpExchange;

template <class T>
struct WarpScan {
  struct TempStorage {};

  __device__ explicit WarpScan(TempStorage&);
  __device__ void ExclusiveSum(T, T&);
};

}  // namespace cub
