// Combining values into global memory from many threads at once, in no fixed order.
#pragma once

#include "cuda/kernel.h"

template <class Monoid, class T>
VJ_INLINE void combine_at(T* to, T x) {
  if constexpr (is_same<Monoid, Replace>) {
    *to = x;
  } else if constexpr (is_complex<T>) {
    static_assert(is_same<Monoid, Sum>);
    combine_at<Sum>(&to->re, x.re);
    combine_at<Sum>(&to->im, x.im);
  } else if constexpr (is_same<Monoid, Sum> && is_same<T, f32>) {
    // The hardware's addition would take a subnormal number for zero.
    if (x == 0 || !(math::abs(x) < 0x1p-126F)) return static_cast<void>(atomicAdd(to, x));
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

// Into neighbouring elements, aligned as a pack.
template <class Monoid, class T, int N>
VJ_INLINE void combine_pack_at(T* to, const Lanes<T, N>& pack) {
  if constexpr (is_same<Monoid, Replace>) {
    Packed<T, N>::store(pack, to);
  } else if constexpr (__CUDA_ARCH__ >= 900 && is_same<Monoid, Sum> && is_same<T, f32> && N == 4) {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(pack[0]),
                 "f"(pack[1]), "f"(pack[2]), "f"(pack[3])
                 : "memory");
  } else {
    VJ_UNROLL
    for (int lane = 0; lane < N; ++lane) combine_at<Monoid>(to + lane, pack[lane]);
  }
}

// Combines each lane into `array` at its place, unless that is negative. A `Whole` pack's places
// follow one another.
template <class Monoid, bool Whole, class Tile, class T, class Index, int N>
VJ_INLINE void scatter(const Tile& t, const Lanes<T, N>& pack, const Lanes<Index, N>& places,
                       T* array) {
  if (!t.holds_pack()) return;
  if constexpr (Whole) {
    if (places[0] >= 0) combine_pack_at<Monoid>(array + places[0], pack);
  } else {
    t.lanes([&](int lane) {
      if (places[lane] >= 0) combine_at<Monoid>(array + places[lane], pack[lane]);
    });
  }
}
