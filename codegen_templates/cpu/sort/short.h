#pragma once

#include "common/sort/args.h"
#include "cpu/kernel.h"

// A block is a row, so short that an element's rank is best found by counting those before it.
template <class Arguments>
struct ShortSort {
  using Args = Arguments;

  static VJ_INLINE void run(const Args& a, i64 row) {
    const auto length = static_cast<int>(a.length);
    typename Args::Key keys[kShortCpuRow];
    for (int i = 0; i < length; ++i) keys[i] = a.key_of(a.in[row * length + i]);
    for (int i = 0; i < length; ++i) {
      u32 rank = 0;
      for (int j = 0; j < length; ++j)
        rank += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
      a.finish(row, rank, keys[i], i);
    }
  }
};
