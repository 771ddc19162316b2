// Combining values into global memory from many threads at once, in no fixed order.
#pragma once

#include "cuda/kernel.h"

// The hardware's atomic addition takes subnormal operands and sums for zero. That changes nothing
// if the term is at least this large: a subnormal is then rounded away, and no sum is subnormal.
VJ_INLINE bool suits_atomic_add(f32 x) { return !(math::abs(x) < 0x1p-101F); }

template <class Monoid, class T>
VJ_INLINE void combine_at(T* to, T x) {
  if constexpr (is_same<Monoid, Replace>) {
    *to = x;
  } else if constexpr (is_complex<T>) {
    static_assert(is_same<Monoid, Sum>);
    combine_at<Sum>(&to->re, x.re);
    combine_at<Sum>(&to->im, x.im);
  } else if constexpr (is_same<Monoid, Sum> && is_same<T, f32>) {
    if (suits_atomic_add(x)) return static_cast<void>(atomicAdd(to, x));
    if (x == 0) return;
    auto* word = reinterpret_cast<u32*>(to);
    for (u32 old = 0;;) {
      const u32 found = atomicCAS(word, old, bit_cast<u32>(bit_cast<f32>(old) + x));
      if (found == old) return;
      old = found;
    }
  } else if constexpr (is_same<Monoid, Sum>) {
    atomicAdd(reinterpret_cast<math::Ring<T>*>(to), static_cast<math::Ring<T>>(x));
  } else if constexpr (!is_real<T>) {
    is_same<Monoid, Max> ? atomicMax(to, x) : atomicMin(to, x);
  } else {
    // Most values change nothing, and cost only the load.
    auto* word = reinterpret_cast<Word<T>*>(to);
    for (Word<T> old = *static_cast<volatile Word<T>*>(word);;) {
      // The two orders differ in a zero's sign and a NaN's bits, which must not depend on timing.
      const T one = Monoid{}(bit_cast<T>(old), x);
      const auto first = bit_cast<Word<T>>(one),
                 second = bit_cast<Word<T>>(Monoid{}(x, bit_cast<T>(old)));
      const Word<T> joined = is_same<Monoid, Max> && one == one ? first & second : first | second;
      if (joined == old) return;
      const Word<T> found = atomicCAS(word, old, joined);
      if (found == old) return;
      old = found;
    }
  }
}

#if __CUDA_ARCH__ >= 900
VJ_INLINE void add_four_at(f32* to, const Vec<f32, 4>& x) {
  bool all_suit = true, has_tiny = false;
  VJ_UNROLL
  for (int i = 0; i < 4; ++i) {
    all_suit &= suits_atomic_add(x[i]);
    has_tiny |= !suits_atomic_add(x[i]) && x[i] != 0;
  }
  if (all_suit) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(x[0]), "f"(x[1]),
                 "f"(x[2]), "f"(x[3])
                 : "memory");
    return;
  }
  // Zeros are common, so they stay in one operation. A subnormal that one has flushed is added
  // again.
  f32 rest[4] = {x[0], x[1], x[2], x[3]};
  if (!has_tiny) {
    asm volatile("atom.global.add.v4.f32 {%0, %1, %2, %3}, [%4], {%5, %6, %7, %8};"
                 : "=f"(rest[0]), "=f"(rest[1]), "=f"(rest[2]), "=f"(rest[3])
                 : "l"(to), "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3])
                 : "memory");
  }
  VJ_UNROLL
  for (int i = 0; i < 4; ++i) {
    if (has_tiny || (x[i] == 0 && math::abs(rest[i]) < 0x1p-126F)) combine_at<Sum>(to + i, rest[i]);
  }
}
#endif

// Into neighbouring elements, aligned as a vector.
template <class Monoid, class T, int N>
VJ_INLINE void combine_vector_at(T* to, const Vec<T, N>& vector) {
  if constexpr (is_same<Monoid, Replace>) {
    Packed<T, N>::store(vector, to);
#if __CUDA_ARCH__ >= 900
  } else if constexpr (is_same<Monoid, Sum> && is_same<T, f32> && N == 4) {
    add_four_at(to, vector);
#endif
  } else {
    VJ_UNROLL
    for (int e = 0; e < N; ++e) combine_at<Monoid>(to + e, vector[e]);
  }
}

// Combines each element into `array` at its index, unless that is negative.
template <class Monoid, class Tile, class T, class Index, int N>
VJ_INLINE void scatter(const Tile& t, const Vec<T, N>& vector, const Vec<Index, N>& indices,
                       T* array) {
  if (!t.holds_vector()) return;
  t.each_element([&](int e) {
    if (indices[e] >= 0) combine_at<Monoid>(array + indices[e], vector[e]);
  });
}

// Likewise at consecutive indices, which end with `last`.
template <class Monoid, class Tile, class T, class Index, int N>
VJ_INLINE void scatter(const Tile& t, const Vec<T, N>& vector, Index last, T* array) {
  if (t.holds_vector() && last >= 0) combine_vector_at<Monoid>(array + (last + 1 - N), vector);
}
