// Loads of boxes by the tensor memory accelerator of sm_90.
#pragma once

#include "cuda/mma/barriers.h"

// The driver's description of a stack of matrices: see TensorMap in src/base/launch.h.
struct alignas(kTensorMapAlignment) TensorMap {
  u64 opaque[kTensorMapWords];

  // Into the same place in each of a cluster's `Blocks`, whose barriers count its bytes. What lies
  // outside the matrix is zeros.
  template <int Blocks = 1>
  VJ_INLINE void load_box(u32 to, int along, int line, int matrix, Barrier barrier) const {
    if constexpr (Blocks == 1) {
      asm volatile(
          "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
          "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
          "l"(this), "r"(along), "r"(line), "r"(matrix), "r"(barrier.address)
          : "memory");
    } else {
      asm volatile(
          "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
          ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
          "l"(this), "r"(along), "r"(line), "r"(matrix), "r"(barrier.address),
          "h"(static_cast<u16>((1 << Blocks) - 1))
          : "memory");
    }
  }
};
