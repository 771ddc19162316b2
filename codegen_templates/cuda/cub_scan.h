// CUB's block scan, compiled once to LTO-IR for each monoid and type.
#pragma once

#include <cub/block/block_scan.cuh>

#include "cuda/block_scan.h"

template <class Monoid, class T, int Threads>
__device__ T block_exclusive_scan(T x, T& all) {
  using Scan = cub::BlockScan<T, Threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  Scan(storage).ExclusiveScan(x, x, Monoid::template identity<T>(), Monoid{}, all);
  __syncthreads();  // before the storage is used again
  return x;
}

#define VJ_BLOCK_SCANS(Monoid, T)                                    \
  template __device__ T block_exclusive_scan<Monoid, T, 64>(T, T&);  \
  template __device__ T block_exclusive_scan<Monoid, T, 128>(T, T&); \
  template __device__ T block_exclusive_scan<Monoid, T, 256>(T, T&); \
  template __device__ T block_exclusive_scan<Monoid, T, 512>(T, T&);
