// Interval arithmetic on the integers and bools of a mask.
#pragma once

#include "common/stream/sizes.h"
#include "cuda/kernel.h"

// Its bounds are far enough inside an int32's that no op on two ranges wraps. Otherwise nothing is
// known.
struct Range {
  static constexpr int kLimit = (1 << 30) - 1;
  int low = -kLimit, high = kLimit;

  static VJ_INLINE Range between(i64 low, i64 high) {
    return low > -kLimit && high < kLimit ? Range{static_cast<int>(low), static_cast<int>(high)}
                                          : Range{};
  }
  static VJ_INLINE Range of_one(i64 x) { return between(x, x); }

  // Of each thread's number.
  static VJ_INLINE Range of_block(i64 x) {
    __shared__ int bounds[2][kSummaryThreads / kWarp];
    Range all = of_one(x);
    all = {__reduce_min_sync(kWholeWarp, all.low), __reduce_max_sync(kWholeWarp, all.high)};
    __syncthreads();
    if (threadIdx.x % kWarp == 0)
      bounds[0][threadIdx.x / kWarp] = all.low, bounds[1][threadIdx.x / kWarp] = all.high;
    __syncthreads();
    VJ_UNROLL
    for (int warp = 0; warp < kSummaryThreads / kWarp; ++warp)
      all = {lesser(all.low, bounds[0][warp]), greater(all.high, bounds[1][warp])};
    return all;
  }

  VJ_INLINE bool is_known() const { return low > -kLimit; }

  VJ_INLINE Range operator+(Range y) const {
    return is_known() && y.is_known() ? between(low + y.low, high + y.high) : Range{};
  }
  VJ_INLINE Range operator-(Range y) const { return *this + Range{-y.high, -y.low}; }
  VJ_INLINE Range magnitude() const {
    return is_known() ? Range{greater(greater(low, -high), 0), greater(-low, high)} : Range{};
  }

  VJ_INLINE Range operator<(Range y) const {
    return is_known() && y.is_known() ? Range{high < y.low, low < y.high} : Range{0, 1};
  }
  VJ_INLINE Range operator==(Range y) const { return !(*this < y) & !(y < *this); }

  // These are for bools.
  VJ_INLINE Range operator!() const { return {1 - high, 1 - low}; }
  VJ_INLINE Range operator&(Range y) const { return {low & y.low, high & y.high}; }
  VJ_INLINE Range operator|(Range y) const { return {low | y.low, high | y.high}; }
};

// Of whether a pair may add something, and whether no mask hides it.
struct Ranges {
  Range live, full;
};
