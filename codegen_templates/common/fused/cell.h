// Kernels in which one thread holds a whole row, such as a 4 x 4 matrix. Such a row is a cell.
//
// Each value of the kernel is an array in registers, indexed by the row's coordinates, so
// reductions and scans along any of those axes are plain arithmetic. The functor has one statement
// for each value. Dense arrays move through `t`, the device's Items.
#pragma once

#include "common/fused/tile.h"

// An axis of size 1 is one that the value does not vary along: any coordinate reads it.
template <class T, int... Sizes>
struct Cell {
  Vec<T, (Sizes * ...)> at;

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

// Loops over coordinates. Each `f` gives the element at them.
template <int... Sizes>
struct Loops {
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
        Loops<Kept...>::template map<T>([](auto...) { return Monoid::template identity<T>(); });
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
