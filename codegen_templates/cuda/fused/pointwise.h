// Kernels with no reduction or scan. The whole space is one row, and each block takes one chunk.
#pragma once

#include "cuda/fused/tile.h"

template <class Index, TileConfig Config>
struct PointwiseTile : RegisterTile<Config> {
  static constexpr int kStep =
      Config.threads * Config.vector_width;  // from one vector of a thread to its next

  Index first, end;
  bool repeats = false;

  VJ_INLINE PointwiseTile(const Geometry& geometry, u32 block)
      : first(static_cast<Index>(block) * Config.vectors * kStep +
              static_cast<Index>(threadIdx.x) * Config.vector_width),
        end(static_cast<Index>(geometry.length)) {}

  VJ_INLINE bool holds_vector() const { return this->present && !repeats; }

  // A clamped tail computes the last vector again in place of a missing one. A branch
  // would keep a thread's gathers from being in flight together.
  template <class F>
  VJ_INLINE void each_vector(F body) {
    VJ_UNROLL
    for (int k = 0; k < Config.vectors; ++k) {
      const Index position = first + k * kStep;
      if constexpr (Config.tail == Tail::Clamped) {
        repeats = position >= end;
        body(k, repeats ? end - Config.vector_width : position);
      } else {
        this->visit(k, position < end, position, body);
      }
    }
  }
};
