// Several launches of one kernel as a single launch, which threads can share. Each has arguments
// and blocks of its own.
#pragma once

#include "cpu/kernel.h"

template <class Kernel, int Count>
struct Batch {
  struct Args {
    i64 starts[Count];  // the first block of each. Those that are not in use start after the last
    typename Kernel::Args items[Count];
  };

  static VJ_INLINE void run(const Args& args, i64 block) {
    int item = 0;
    while (item + 1 < Count && args.starts[item + 1] <= block) ++item;
    const typename Kernel::Args own = args.items[item];
    Kernel::run(own, block - args.starts[item]);
  }
};
