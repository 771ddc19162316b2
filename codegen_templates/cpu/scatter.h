// Combining values into an array. One thread does it all, so their order is fixed. The interface is
// that of cuda/scatter.h.
#pragma once

#include "cpu/kernel.h"

template <class Monoid, bool Whole, class Tile, class T, class Index, int N>
VJ_INLINE void scatter(const Tile& t, const Lanes<T, N>& pack, const Lanes<Index, N>& places,
                       T* array) {
  if (Whole && places[0] < 0) return;
  t.lanes([&](int lane) {
    if (!Whole && places[lane] < 0) return;
    T& to = array[Whole ? places[0] + lane : places[lane]];
    to = Monoid{}(to, pack[lane]);
  });
}
