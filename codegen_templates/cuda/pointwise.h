// Kernels with no reduction or scan. The whole space is one tile, and each block takes one chunk.
#pragma once

#include "cuda/tile.h"

template <class Index, Tiling How>
struct PointwiseTile : Registers<How> {
  static constexpr int kStep = How.threads * How.lanes;  // from one pack of a thread to its next
  template <class T>
  using Outer = Single<T>;

  Index first, end;
  bool repeats = false;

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

  VJ_INLINE bool holds_pack() const { return this->present && !repeats; }

  // Where a missing pack cannot be computed from zeros, the last one is computed again. A branch
  // would keep a thread's gathers from being in flight together.
  template <class F>
  VJ_INLINE void packs(F body) {
    VJ_UNROLL
    for (int k = 0; k < How.packs; ++k) {
      const Index position = first + k * kStep;
      if constexpr (How.guarded) {
        repeats = position >= end;
        body(k, repeats ? end - How.lanes : position);
      } else {
        this->visit(k, position < end, position, body);
      }
    }
  }
};
