#pragma once

#include "common/sort/keys.h"

// How many of the sorted elements come before each probe; on the `Right`, equal ones do. If they
// are `Stacked`, each row of probes has a sorted row of its own.
template <class T, bool Right, bool Stacked>
struct Search {
  struct Args {
    const T* sorted;
    const T* probes;
    i64* out;
    i64 size, items, probes_of_row;
  };

  // Every thread takes the same number of steps, and none branches.
  static VJ_INLINE void run(const Args& a, i64 item) {
    if (item >= a.items) return;
    const auto probe = Keys<T>::canonical(a.probes[item]);
    const T* sorted = Stacked ? a.sorted + item / a.probes_of_row * a.size : a.sorted;
    const auto precedes = [&](i64 i) {
      const auto key = Keys<T>::canonical(sorted[i]);
      return Right ? key <= probe : key < probe;
    };
    i64 low = 0;
    for (i64 left = a.size; left > 1; left -= left / 2)
      low += precedes(low + left / 2) ? left / 2 : 0;
    a.out[item] = low + (precedes(low) ? 1 : 0);
  }
};
