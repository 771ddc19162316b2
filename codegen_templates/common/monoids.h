// The operators of reductions, scans and scatters. These are commutative. A user's monoid is
// generated (src/codegen/monoid.h), works on a State, and need not commute.
#pragma once

#include "common/math.h"

template <class Monoid>
inline constexpr bool is_ordered = requires {
  typename Monoid::State;
};

// A field of two states together, either of which may stand for no element.
template <class State, class T>
VJ_INLINE T if_present(const State& x, const State& y, T of_x, T of_y, T of_both) {
  return math::where(x.present == 0, of_y, math::where(y.present == 0, of_x, of_both));
}

struct Sum {
  template <class T>
  static VJ_INLINE T identity() {
    return T{};
  }
  template <class T>
  VJ_INLINE T operator()(T x, T y) const {
    return math::add(x, y);
  }
};

struct Product {
  template <class T>
  static VJ_INLINE T identity() {
    return T{1};
  }
  template <class T>
  VJ_INLINE T operator()(T x, T y) const {
    return math::multiply(x, y);
  }
};

struct Max {
  template <class T>
  static VJ_INLINE T identity() {
    return lowest<T>();
  }
  template <class T>
  VJ_INLINE T operator()(T x, T y) const {
    return math::maximum(x, y);
  }
};

struct LogSumExp {
  template <class T>
  static VJ_INLINE T identity() {
    return lowest<T>();
  }
  template <class T>
  VJ_INLINE T operator()(T x, T y) const {
    return math::logaddexp(x, y);
  }
};

struct Min {
  template <class T>
  static VJ_INLINE T identity() {
    return highest<T>();
  }
  template <class T>
  VJ_INLINE T operator()(T x, T y) const {
    return math::minimum(x, y);
  }
};

// For a scatter alone.
struct Replace {
  template <class T>
  VJ_INLINE T operator()(T /*x*/, T y) const {
    return y;
  }
};
