// A few elements that one thread holds, and running totals of them.
#pragma once

#include "common/monoids.h"
#include "common/sizes.h"

// With N = 1, every index reads the one element, which is how a value is broadcast.
template <class T, int N>
struct Vec {
  T data[N];

  VJ_INLINE T& operator[](int i) { return data[N == 1 ? 0 : i]; }
  VJ_INLINE const T& operator[](int i) const { return data[N == 1 ? 0 : i]; }
};

template <class T>
using Single = Vec<T, 1>;

// A reduction in progress, or the carry of a scan, for `Rows` rows.
template <class Monoid, class T, int Rows>
struct Accumulator {
#ifdef __CUDA_ARCH__
  using Part = T;
#else
  // A CPU thread adds long runs in sequence, where a GPU adds in a tree.
  static constexpr bool kAdds = is_same<Monoid, Sum> || is_same<Monoid, LogSumExp>;
  using Part = If<kAdds && is_same<T, f32>, f64, If<kAdds && is_same<T, c64>, c128, T> >;
#endif

  VJ_INLINE Accumulator() {
    VJ_UNROLL
    for (int i = 0; i < Rows; ++i) part[i] = identity();
  }

  static VJ_INLINE Part identity() { return Monoid::template identity<Part>(); }
  static VJ_INLINE Part join(Part x, Part y) { return Monoid{}(x, y); }
  VJ_INLINE void add(int e, Part x) { part[e] = join(part[e], x); }
  VJ_INLINE void add_before(int e, Part x) { part[e] = join(x, part[e]); }
  VJ_INLINE T operator[](int e) const { return static_cast<T>(part[e]); }

  Vec<Part, Rows> part;
};
