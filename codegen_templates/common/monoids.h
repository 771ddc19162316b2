// The operators of reductions, scans and scatters. These are commutative. A user's monoid is
// generated (src/codegen/monoid.h), works on a State, and need not commute.
#pragma once

#include "common/sizes.h"
#include "common/special.h"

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

// The variance in one pass, from a running mean (Chan, Golub and LeVeque, 1979). That mean must not
// be far above the terms' spread.
struct Variance {
  static constexpr f32 kHeadroom = 0x1p-48F;

  struct alignas(kVarianceBytes) State {
    f32 mean, count;
    f32 squares, scaled;  // of the deviations. The second stands in where the first overflows

    State() = default;
    // Adding -0 changes nothing, so the compiler leaves it out.
    VJ_INLINE State(f32 x, f32 present) : mean(x), count(present), squares(-0.0F), scaled(-0.0F) {}

    VJ_INLINE f32 value() const {
      return squares < highest<f32>() ? squares / count : scaled / (count * kHeadroom);
    }
  };

  template <class T>
  static VJ_INLINE T identity() {
    return {0, 0};
  }
  VJ_INLINE State operator()(const State& x, const State& y) const {
    const f32 count = x.count + y.count, gap = y.mean - x.mean;
    const f32 move = gap * (y.count * math::fast_reciprocal(count + kHeadroom));
    State both(x.mean + move, count);
    both.squares = math::fma(move * x.count, gap, x.squares + y.squares);
    both.scaled = math::fma(move * (x.count * kHeadroom), gap, x.scaled + y.scaled);
    return both;
  }
};

// Its root, which has twice the range and takes half as many instructions again. The terms must be
// no more than half the greatest float.
struct Deviation {
  static constexpr f32 kTiny = 0x1p-64F, kStep = 0x1p88F;

  struct alignas(kVarianceBytes) State {
    f32 mean, count;
    // Of the deviations. While the first is tiny, the second is magnified and negative. From then
    // on it is shrunk, to stand in if the first overflows.
    f32 squares, scaled;

    State() = default;
    VJ_INLINE State(f32 x, f32 present) : mean(x), count(present), squares(-0.0F), scaled(-0.0F) {}

    VJ_INLINE f32 value() const {
      const f32 unit = squares < kTiny ? 1 / kStep : squares < highest<f32>() ? 1 : kStep;
      return math::sqrt((unit == 1 ? squares : math::abs(scaled)) / count) * unit + (mean - mean);
    }
  };

  template <class T>
  static VJ_INLINE T identity() {
    return {0, 0};
  }
  VJ_INLINE State operator()(const State& x, const State& y) const {
    const f32 count = x.count + y.count, gap = y.mean - x.mean;
    const f32 share = y.count * math::fast_reciprocal(count + kTiny), weight = share * x.count;
    State both(math::fma(gap, share, x.mean), count);
    both.squares = math::fma(gap * weight, gap, x.squares + y.squares);
    const bool is_tiny = both.squares < kTiny;
    const f32 part = math::abs(gap) * (is_tiny && weight > 0 ? -kStep : 1 / kStep);
    const auto kept = [&](f32 scaled) { return is_tiny || !(scaled < 0) ? scaled : 0; };
    both.scaled = math::fma(part * weight, math::abs(part), kept(x.scaled) + kept(y.scaled));
    return both;
  }
};

// For a scatter alone.
struct Replace {
  template <class T>
  VJ_INLINE T operator()(T /*x*/, T y) const {
    return y;
  }
};
