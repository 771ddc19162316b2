// The entry point of every CPU kernel: a range of blocks, which threads share out.
#pragma once

#include "common/tile.h"

// For loops, whose copies would only take time to compile.
#define VJ_ROLLED _Pragma("GCC unroll 1")

// A kernel type has Args and run(args, block).
#define VJ_KERNEL(name, ...)                                                                      \
  using Kernel = __VA_ARGS__;                                                                     \
  extern "C" __attribute__((visibility("default"), flatten)) void name(const Kernel::Args* given, \
                                                                       i64 first, i64 last) {     \
    const Kernel::Args args = *given; /* a copy that no store can alias */                        \
    for (i64 block = first; block < last; ++block) Kernel::run(args, block);                      \
  }

// A kernel with a block for each of args.items.
template <class Work>
using EachItem = Work;

// N elements as they lie in memory.
template <class T, int N>
using Packed = Lanes<T, N>;
