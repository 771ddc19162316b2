// Several launches of one kernel as a single launch, which threads can share.
#pragma once

#include "common/batch.h"
#include "cpu/kernel.h"

template <class Kernel, int Count>
struct Batch {
  using Args = BatchArgs<Kernel, Count>;

  static VJ_INLINE void run(const Args& args, i64 block) {
    int item = 0;
    while (item + 1 < Count && args.starts[item + 1] <= block) ++item;
    const typename Kernel::Args own = args.items[item];
    Kernel::run(own, block - args.starts[item]);
  }
};
