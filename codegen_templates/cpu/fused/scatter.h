// Combining values into an array. One thread does it all, so their order is fixed. The interface is
// that of cuda/fused/scatter.h.
#pragma once

#include "cpu/kernel.h"

template <class Monoid, class Tile, class T, class Index, int N>
VJ_INLINE void scatter(const Tile& t, const Vec<T, N>& vector, const Vec<Index, N>& indices,
                       T* array) {
  t.each_element([&](int e) {
    if (indices[e] >= 0) array[indices[e]] = Monoid{}(array[indices[e]], vector[e]);
  });
}

template <class Monoid, class Tile, class T, int N>
VJ_INLINE void scatter(const Tile& t, const Vec<T, N>& vector, i64 last, T* array) {
  if (last < 0) return;
  T* const to = array + last + 1 - t.width;
  if constexpr (is_same<Monoid, Replace>) {
    t.store(vector, to);
  } else {
    t.each_element([&](int e) { to[e] = Monoid{}(to[e], vector[e]); });
  }
}
