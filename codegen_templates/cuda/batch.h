// Several launches of one kernel as a single launch.
#pragma once

#include "common/batch.h"
#include "cuda/kernel.h"

template <class Kernel, int Count>
struct Batch {
  using Args = BatchArgs<Kernel, Count>;
  static constexpr int kThreads = Kernel::kThreads, kResident = Kernel::kResident;

  static VJ_INLINE void run(const Args& args) {
    int item = 0;
    VJ_UNROLL
    for (int half = 32; half > 0; half /= 2) {
      if (half < Count && item + half < Count &&
          static_cast<u32>(args.starts[item + half]) <= blockIdx.x)
        item += half;
    }
    Kernel::run(args.items[item], blockIdx.x - static_cast<u32>(args.starts[item]));
  }
  static_assert(Count <= 64);
};
