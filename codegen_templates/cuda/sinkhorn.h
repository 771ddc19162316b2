// How a thread's matrix gets to and from global memory, for common/sinkhorn.h.
#pragma once

#include "cuda/kernel.h"

// Each thread's `Count` packs follow the previous thread's. Moved directly, each access of a warp
// would touch 32 sectors and fill none, so the warp moves them in order through shared memory.
template <class Pack, int Count>
struct ItemAccess {
  static constexpr int kStride = Count | 1;  // odd, so that no two threads meet in a bank
  static constexpr bool kStaged = Count > 1 && kItemThreads* kStride * sizeof(Pack) <= 48 * 1024;

  int lane = static_cast<int>(threadIdx.x % kWarp);
  i64 first;    // the warp's first item
  int present;  // packs that the warp moves

  VJ_INLINE ItemAccess(i64 item, i64 items)
      : first(item - lane),
        present(Count * static_cast<int>(math::minimum<i64>(items - first, kWarp))) {}

  template <class T>
  VJ_INLINE void load(Pack (&packs)[Count], const T* array) const {
    const Pack* from = reinterpret_cast<const Pack*>(array) + first * Count;
    VJ_UNROLL
    for (int i = 0; i < Count; ++i) {
      packs[i] =
          moved(i) < present ? Pack::load(reinterpret_cast<const T*>(from + moved(i))) : Pack{};
    }
    if constexpr (kStaged) exchange<true>(packs);
  }

  template <class T>
  VJ_INLINE void store(Pack (&packs)[Count], T* array) const {
    Pack* to = reinterpret_cast<Pack*>(array) + first * Count;
    if constexpr (kStaged) exchange<false>(packs);
    VJ_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (moved(i) < present) to[moved(i)] = packs[i];
    }
  }

 private:
  // Which of the warp's packs this thread moves in step i.
  VJ_INLINE int moved(int i) const { return kStaged ? i * kWarp + lane : lane * Count + i; }

  static VJ_INLINE Pack* board() {
    __shared__ Pack packs[kItemThreads / kWarp][kWarp * kStride];
    return packs[threadIdx.x / kWarp];
  }

  // Turns the packs that a thread moves into those that it owns, or back.
  template <bool Inwards>
  VJ_INLINE void exchange(Pack (&packs)[Count]) const {
    const auto place = [&](int i, bool owned) -> Pack& {
      const auto n = static_cast<u32>(moved(i));
      return board()[owned ? lane * kStride + i : n / Count * kStride + n % Count];
    };

    VJ_UNROLL
    for (int i = 0; i < Count; ++i) place(i, !Inwards) = packs[i];
    __syncwarp();
    VJ_UNROLL
    for (int i = 0; i < Count; ++i) packs[i] = place(i, Inwards);
    __syncwarp();
  }
};

#include "common/sinkhorn.h"
