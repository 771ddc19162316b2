// Loads of boxes by the tensor memory accelerator of sm_90.
#pragma once

#include "cuda/mma/barriers.h"
#include "cuda/mma/patches.h"

// The driver's description of matrices or images: see TensorMap in src/base/launch.h.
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

  // Of matrices that lie along two axes.
  VJ_INLINE void load_box(u32 to, int along, int line, int inner, int outer,
                          Barrier barrier) const {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
        "l"(this), "r"(along), "r"(line), "r"(inner), "r"(outer), "r"(barrier.address)
        : "memory");
  }

  // In im2col mode: a line for each of the map's number of windows, from this one on.
  template <int Axes>
  VJ_INLINE void load_patches(u32 to, const Patches::Window<Axes>& window,
                              const Patches::Tap<Axes>& tap, Barrier barrier) const {
    const auto offset = [&](int axis) { return static_cast<u16>(tap.offsets[axis]); };
#define VJ_IM2COL(rank, coordinates, offsets, ...)                                      \
  asm volatile("cp.async.bulk.tensor." #rank                                            \
               "d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "          \
               "[%0], [%1, {%3, " coordinates ", %4}], [%2], {" offsets "};" ::"r"(to), \
               "l"(this), "r"(barrier.address), "r"(tap.channel), "r"(window.image),    \
               "r"(window.corner[0]), "h"(offset(0))__VA_OPT__(, ) __VA_ARGS__          \
               : "memory")
    if constexpr (Axes == 1) VJ_IM2COL(3, "%5", "%6");
    if constexpr (Axes == 2)
      VJ_IM2COL(4, "%5, %7", "%6, %8", "r"(window.corner[1]), "h"(offset(1)));
    if constexpr (Axes == 3) {
      VJ_IM2COL(5, "%5, %7, %9", "%6, %8, %10", "r"(window.corner[1]), "h"(offset(1)),
                "r"(window.corner[2]), "h"(offset(2)));
    }
  }
};
