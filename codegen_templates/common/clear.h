// Zeroes memory, one widest store for each item.
#pragma once

#include "common/vector.h"

struct Clear {
  struct alignas(kVectorBytes) Item : Vec<u32, kVectorBytes / 4> {};

  struct Args {
    Item* out;
    i64 items;
  };

  static VJ_INLINE void run(const Args& a, i64 item) {
    if (item < a.items) a.out[item] = {};
  }
};
