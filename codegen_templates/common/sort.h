// One pass of a stable radix sort, as two kernels with a scan between them, and a binary search.
#pragma once

#include "common/types.h"

constexpr int kDigits = 256;

// Counts the digits in each chunk.
struct CountArgs {
  const u8* digits;
  i64* counts;  // [digit][chunk]
  i64 size, chunk, chunks;
};

// Moves each item to its digit's next place.
struct PlaceArgs {
  const u8* digits;
  const i64* starts;  // the exclusive scan of the counts
  const i64* items;
  i64* out;
  i64 size, chunk, chunks;
};

// How many of the sorted keys are less than each probe.
struct LowerBound {
  struct Args {
    const i64* keys;
    const i64* probes;
    i64* out;
    i64 size, items;
  };

  static VJ_INLINE void run(const Args& a, i64 item) {
    if (item >= a.items) return;
    const i64 probe = a.probes[item];
    i64 low = 0;
    for (i64 high = a.size; low < high;) {
      const i64 middle = low + (high - low) / 2;
      if (a.keys[middle] < probe) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    a.out[item] = low;
  }
};
