// Kernels with no reduction or scan. The whole space is one row, and each block takes one chunk.
#pragma once

#include "cuda/fused/tile.h"

template <class Index, TileConfig Config>
struct PointwiseTile : RegisterTile<Config> {
  static constexpr int kStep =
      Config.threads * Config.vector_width;  // from one vector of a thread to its next

  Index first, end;

  VJ_INLINE PointwiseTile(const Geometry& geometry, u32 block)
      : first(static_cast<Index>(block) * Config.vectors * kStep +
              static_cast<Index>(threadIdx.x) * Config.vector_width),
        end(static_cast<Index>(geometry.length)) {}

  template <class F>
  VJ_INLINE void each_vector(F body) {
    VJ_UNROLL
    for (int k = 0; k < Config.vectors; ++k) {
      const Index position = first + k * kStep;
      this->visit(k, position < end, position, body);
    }
  }
};
