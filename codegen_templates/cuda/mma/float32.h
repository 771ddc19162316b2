// A step of a product of float32 operands, by fused multiply-adds or in TF32 on the tensor cores.
//
// Each warp has 32 of the tile's rows, as two fragments of cuda/mma/product.h. So all have the same
// columns, and skip those that lie past the product's edge.
#pragma once

#include "cuda/mma/copiers.h"

template <bool AHasTermsAlong, bool BHasTermsAlong>
struct Float32Step {
  static constexpr int kTerms = terms_of_step(sizeof(f32));
  static constexpr int kSkipped = 32;  // columns at a time
  using Sums = f32[2][kMmaSyncColumns / 2];

  Float32Boxes<AHasTermsAlong> a;
  Float32Boxes<BHasTermsAlong> b;
  int columns;  // that are left in the product

  static VJ_INLINE u32 first_row() { return threadIdx.x / kWarp * 32; }

  VJ_INLINE void add_exactly(Sums& sums) const {
    const u32 row = threadIdx.x % kWarp / 4, column = threadIdx.x % 4 * 2;
#pragma unroll 1
    for (u32 term = 0; term < kTerms; term += 4) {
      Vec<f32, 4> rows[4][1];
      VJ_UNROLL
      for (int i = 0; i < 4; ++i) a.load(rows[i], first_row() / 8 + i, row, term);
      each_fragment([&](int j) {
        Vec<f32, 4> pair[2];
        b.load(pair, j, column, term);
        VJ_UNROLL
        for (int n = 0; n < 32; ++n) {
          const int t = n / 8, i = n / 2 % 4, e = n % 2;
          f32& sum = sums[i / 2][4 * j + i % 2 * 2 + e];
          sum = math::fma(rows[i][0][t], pair[e][t], sum);
        }
      });
    }
  }

  VJ_INLINE void add_in_tf32(Sums& sums) const {
    const u32 side = threadIdx.x % kWarp / 4;
#pragma unroll 1
    for (u32 first = 0; first < kTerms; first += 8) {
      const u32 term = first + threadIdx.x % 4;
      Vec<u32, 4> rows[2];
      VJ_UNROLL
      for (int n = 0; n < 8; ++n)
        rows[n / 4][n % 4] =
            a.tf32_at(first_row() / 8 + n / 4 * 2 + n % 2, side, term + n / 2 % 2 * 4);
      each_fragment([&](int j) {
        const u32 column[] = {b.tf32_at(j, side, term), b.tf32_at(j, side, term + 4)};
        VJ_UNROLL
        for (int i = 0; i < 2; ++i) mma_sync_tf32(sums[i] + 4 * j, rows[i], column);
      });
    }
  }

 private:
  // body(j) for each 8 columns.
  template <class F>
  VJ_INLINE void each_fragment(F body) const {
    VJ_UNROLL
    for (int first = 0; first < kMmaSyncColumns; first += kSkipped) {
      if (first > 0 && first >= columns) break;
      VJ_UNROLL
      for (int j = first / 8; j < (first + kSkipped) / 8; ++j) body(j);
    }
  }
};
