// Zeroes the scratch that blocks post their totals in.
#pragma once

#include "cuda/kernel.h"

struct Clear {
  struct Args {
    Words<16>* scratch;
    i64 items;
  };

  static VJ_INLINE void run(const Args& a, i64 item) {
    if (item < a.items) a.scratch[item] = {};
  }
};
