// The entry point of every CPU kernel: a range of blocks, which threads share out.
#pragma once

#include "common/indexing.h"
#include "common/vector.h"

// For loops, whose copies would only take time to compile.
#define VJ_ROLLED _Pragma("GCC unroll 1")

inline constexpr int kCacheLine = 64;  // bytes

template <class T>
using Quad [[gnu::vector_size(4 * sizeof(T))]] = T;

// Picks four of the elements of two Quads. `Word` is an integer of their size.
#ifdef __clang__
#define VJ_SHUFFLE(Word, x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define VJ_SHUFFLE(Word, x, y, ...) __builtin_shuffle(x, y, Quad<Word>{__VA_ARGS__})
#endif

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
