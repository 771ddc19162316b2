// Combining values into an array. One thread does it all, so their order is fixed. The interface is
// that of cuda/fused/scatter.h.
#pragma once

#include "cpu/kernel.h"

template <class Monoid, bool Vectorised, class Tile, class T, class Index, int N>
VJ_INLINE void scatter(const Tile& t, const Vec<T, N>& vector, const Vec<Index, N>& indices,
                       T* array) {
  if (Vectorised && indices[0] < 0) return;
  t.each_element([&](int e) {
    if (!Vectorised && indices[e] < 0) return;
    T& to = array[Vectorised ? indices[0] + e : indices[e]];
    to = Monoid{}(to, vector[e]);
  });
}
