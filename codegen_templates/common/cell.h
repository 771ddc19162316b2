// Cells: tiles so small that one thread holds all of one, such as a short row or a 4 x 4 matrix.
//
// Each value of the kernel is an array in registers, indexed by the tile's coordinates, so
// reductions and scans along any of those axes are plain arithmetic. The functor has one statement
// for each value. Dense arrays move through `t`, the device's Items.
#pragma once

#include "common/tile.h"

// An axis of size 1 is one that the value does not vary along: any coordinate reads it.
template <class T, int... Sizes>
struct Cell {
  Lanes<T, (Sizes * ...)> at;

  template <class... I>
  static VJ_INLINE int offset(I... i) {
    int total = 0;
    ((total = Sizes == 1 ? total : total * Sizes + i), ...);
    return total;
  }

  template <class... I>
  VJ_INLINE T operator()(I... i) const {
    return at[offset(i...)];
  }
};

template <int Size, int... Inner, class F, class... I>
VJ_INLINE void nest(F& body, I... outer) {
  VJ_UNROLL
  for (int i = 0; i < Size; ++i) {
    if constexpr (sizeof...(Inner) == 0) {
      body(outer..., i);
    } else {
      nest<Inner...>(body, outer..., i);
    }
  }
}

#ifdef __CUDA_ARCH__
constexpr u32 kModerate = 1U << 30;

// A refined reciprocal and one correction give the rounded quotient, if no step can overflow or
// underflow: with |x| from 2^-63 to 2^65 and |y| from 2^-31 to 2^33. Otherwise clears kModerate.
VJ_INLINE f32 divide_moderate(f32 x, f32 y, u32& moderate) {
  const u32 rebased = bit_cast<u32>(y) + (32U << 23);
  moderate &= (bit_cast<u32>(x) + (64U << 23)) & (rebased & ~(rebased << 1));
  const f32 rough = math::fast_reciprocal(y);
  const f32 reciprocal = math::fma(rough, math::fma(-y, rough, 1.0F), rough);
  const f32 quotient = x * reciprocal;
  return math::fma(math::fma(-y, quotient, x), reciprocal, quotient);
}

__device__ __attribute__((noinline)) inline void divide_any(f32* x, const f32* y, int count) {
#pragma unroll 1
  for (int i = 0; i < count; ++i) x[i] /= y[i];
}
#endif

// Loops over coordinates. Each `f` gives the element at them.
template <int... Sizes>
struct Box {
  template <class F>
  static VJ_INLINE void each(F body) {
    nest<Sizes...>(body);
  }

  template <class T, class F>
  static VJ_INLINE Cell<T, Sizes...> map(F f) {
    Cell<T, Sizes...> result;
    each([&](auto... i) { result.at[result.offset(i...)] = f(i...); });
    return result;
  }

  // As map of x(...) / y(...), with the same bits. The compiler's own division repeats the
  // reciprocal and branches for each element. This shares a divisor's, and branches once.
  template <class X, class Y>
  static VJ_INLINE Cell<f32, Sizes...> divide(X x, Y y) {
#ifdef __CUDA_ARCH__
    u32 moderate = ~0U;
    auto result = map<f32>([&](auto... i) { return divide_moderate(x(i...), y(i...), moderate); });
    if ((moderate & kModerate) == 0) {
      auto dividends = map<f32>(x);
      divide_any(dividends.at.lane, map<f32>(y).at.lane, (Sizes * ...));
      result = dividends;
    }
    return result;
#else
    return map<f32>([&](auto... i) { return x(i...) / y(i...); });
#endif
  }

  // Along the axes where `Kept` is 1.
  template <class Monoid, class T, int... Kept, class F>
  static VJ_INLINE Cell<T, Kept...> reduce(F f) {
    Cell<T, Kept...> totals;
    each([&](auto... i) {
      const bool first = ((Kept > 1 || i == 0) && ...);
      T& total = totals.at[totals.offset(i...)];
      total = first ? f(i...) : Monoid{}(total, f(i...));
    });
    return totals;
  }

  template <class Monoid, class T, bool Backward, bool Exclusive, int... Kept, class F>
  static VJ_INLINE Cell<T, Sizes...> scan(F f) {
    auto carries =
        Box<Kept...>::template map<T>([](auto...) { return Monoid::template identity<T>(); });
    Cell<T, Sizes...> result;
    const auto step = [&](auto... i) {
      T& carry = carries.at[carries.offset(i...)];
      const T before = carry;
      carry = Monoid{}(carry, f(i...));
      result.at[result.offset(i...)] = Exclusive ? before : carry;
    };
    each([&](auto... i) { step((Backward ? Sizes - 1 - i : i)...); });
    return result;
  }
};
