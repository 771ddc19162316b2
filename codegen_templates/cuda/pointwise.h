// Kernels with no reduction or scan. The whole space is one tile, and each block takes one chunk.
#pragma once

#include "cuda/tile.h"

template <class Index, int LaneCount, int Packs, int Threads>
struct PointwiseTile : Registers<LaneCount, Packs, Threads> {
  template <class T>
  using Outer = Single<T>;

  Index first, end;

  VJ_INLINE explicit PointwiseTile(const Geometry& geometry)
      : first((static_cast<Index>(blockIdx.x) * Packs * Threads + static_cast<Index>(threadIdx.x)) *
              LaneCount),
        end(static_cast<Index>(geometry.length)) {}

  template <class F>
  VJ_INLINE void tiles(F body) const {
    body(0);
  }

  template <class F>
  VJ_INLINE void sweep(F body) const {
    body();
  }

  template <class F>
  VJ_INLINE void packs(F body) const {
    VJ_UNROLL
    for (int k = 0; k < Packs; ++k) {
      const Index position = first + k * Threads * LaneCount;
      if (position < end) body(k, position);
    }
  }
};
