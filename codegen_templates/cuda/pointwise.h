// Kernels with no reduction or scan. The whole space is one tile, and each block takes one chunk.
#pragma once

#include "cuda/tile.h"

template <class Index, Tiling How>
struct PointwiseTile : Registers<How> {
  static constexpr int kStep = How.threads * How.lanes;  // from one pack of a thread to its next
  template <class T>
  using Outer = Single<T>;

  Index first, end;

  VJ_INLINE PointwiseTile(const Geometry& geometry, u32 block)
      : first(static_cast<Index>(block) * How.packs * kStep +
              static_cast<Index>(threadIdx.x) * How.lanes),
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
  VJ_INLINE void packs(F body) {
    VJ_UNROLL
    for (int k = 0; k < How.packs; ++k) {
      this->visit(k, first + k * kStep < end, first + k * kStep, body);
    }
  }
};
