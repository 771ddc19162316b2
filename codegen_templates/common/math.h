// Scalar maths, the same on both devices. The formulas in ops/elementwise/table.cpp call these.
#pragma once

#include "common/types.h"

#ifdef __CUDA_ARCH__
#define VJ_LIBM(name) ::name
#else
#include "cpu/functions.h"
#define VJ_LIBM(name) __builtin_##name
#endif

namespace math {

#define VJ_UNARY(name)                                      \
  VJ_INLINE f32 name(f32 x) { return VJ_LIBM(name##f)(x); } \
  VJ_INLINE f64 name(f64 x) { return VJ_LIBM(name)(x); }
#define VJ_ROUNDING(name)         \
  VJ_UNARY(name)                  \
  template <class Whole>          \
  VJ_INLINE Whole name(Whole x) { \
    return x;                     \
  }
#ifdef __CUDA_ARCH__
// CUDA reduces a huge argument by a long routine. Under this test the compiler leaves that out of
// line, with the same results.
#define VJ_PERIODIC(name)                                                                          \
  VJ_OUT_OF_LINE f32 name##_of_huge(f32 x) { return ::name##f(x); }                                \
  VJ_INLINE f32 name(f32 x) { return ::fabsf(x) >= 105615.0F ? name##_of_huge(x) : ::name##f(x); } \
  VJ_INLINE f64 name(f64 x) { return ::name(x); }
#else
#define VJ_PERIODIC VJ_UNARY
#endif
#define VJ_BINARY(name)                                               \
  VJ_INLINE f32 name(f32 x, f32 y) { return VJ_LIBM(name##f)(x, y); } \
  VJ_INLINE f64 name(f64 x, f64 y) { return VJ_LIBM(name)(x, y); }

// clang-format off
#ifdef __CUDA_ARCH__
VJ_UNARY(exp) VJ_UNARY(expm1) VJ_UNARY(log) VJ_UNARY(log1p) VJ_UNARY(log2) VJ_UNARY(tanh) VJ_UNARY(erf)
VJ_PERIODIC(sin) VJ_PERIODIC(cos) VJ_BINARY(pow)
#endif
VJ_UNARY(sqrt) VJ_UNARY(cbrt) VJ_UNARY(exp2) VJ_UNARY(log10) VJ_UNARY(erfc) VJ_UNARY(fabs)
VJ_PERIODIC(tan) VJ_UNARY(asin) VJ_UNARY(acos) VJ_UNARY(atan)
VJ_UNARY(sinh) VJ_UNARY(cosh) VJ_UNARY(asinh) VJ_UNARY(acosh) VJ_UNARY(atanh)
VJ_ROUNDING(floor) VJ_ROUNDING(ceil) VJ_ROUNDING(rint) VJ_ROUNDING(trunc)
VJ_BINARY(fmod) VJ_BINARY(atan2) VJ_BINARY(copysign)

VJ_INLINE f32 fma(f32 x, f32 y, f32 z) { return VJ_LIBM(fmaf)(x, y, z); }
// clang-format on
VJ_INLINE f64 fma(f64 x, f64 y, f64 z) { return VJ_LIBM(fma)(x, y, z); }

#ifdef __CUDA_ARCH__
VJ_INLINE f32 hypot(f32 x, f32 y) { return ::hypotf(x, y); }
#else
// Unlike the library's, this vectorises. An infinity wins over a NaN.
VJ_INLINE f32 hypot(f32 x, f32 y) {
  const auto root = static_cast<f32>(sqrt(f64{x} * x + f64{y} * y));
  return detail::select(__builtin_isinf(x) | __builtin_isinf(y), __builtin_inff(), root);
}
#endif
// CUDA's overflows at the greatest double, even beside a number that is too small to matter.
VJ_INLINE f64 hypot(f64 x, f64 y) {
  const bool rising = fabs(x) < fabs(y);
  const f64 large = fabs(rising ? y : x), small = fabs(rising ? x : y);
  return small < large * 0x1p-27 ? large : VJ_LIBM(hypot)(x, y);
}

// A term of a contraction, added to its total. Only a GPU is sure to have the instruction.
template <class T>
VJ_INLINE T multiply_add(T x, T y, T total) {
#ifdef __CUDA_ARCH__
  return fma(x, y, total);
#else
  return total + x * y;
#endif
}

// Integers wrap: their arithmetic is done unsigned.
template <class T>
using Ring = If<is_real<T> || is_complex<T>, T, If<sizeof(T) == 8, u64, u32>>;

// Counts a negative index from the end. One that is out of range stays as it is.
template <class T>
VJ_INLINE T wrap_index(T index, T size) {
  const auto given = static_cast<Ring<T>>(index), moved = given + static_cast<Ring<T>>(size);
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 4) {  // the compiler would test for a carry, in three instructions
    asm("min.u32 %0, %0, %1;" : "+r"(index) : "r"(moved));
    return index;
  }
#endif
  return static_cast<T>(moved < given ? moved : given);
}

template <class T>
VJ_INLINE T add(T x, T y) {
  return static_cast<T>(static_cast<Ring<T>>(x) + static_cast<Ring<T>>(y));
}

template <class T>
VJ_INLINE T subtract(T x, T y) {
  return static_cast<T>(static_cast<Ring<T>>(x) - static_cast<Ring<T>>(y));
}

template <class T>
VJ_INLINE T multiply(T x, T y) {
  return static_cast<T>(static_cast<Ring<T>>(x) * static_cast<Ring<T>>(y));
}

template <class T>
VJ_INLINE T negative(T x) {
  return static_cast<T>(-static_cast<Ring<T>>(x));
}

template <class T>
VJ_INLINE T abs(T x) {
  if constexpr (is_real<T>) {
    return fabs(x);
  } else {
    return x < T{} ? negative(x) : x;
  }
}

template <class T>
VJ_INLINE T sign(T x) {
  return x > T{} ? T{1} : x < T{} ? static_cast<T>(-1) : x == T{} ? T{} : x;
}

template <class T>
VJ_INLINE T invert(T x) {
  if constexpr (is_same<T, bool>) {
    return !x;
  } else {
    return static_cast<T>(~x);
  }
}

// Both sides are read whichever is chosen, so the choice needs no branch.
template <class T>
VJ_INLINE T where(bool condition, T x, T y) {
  return condition ? x : y;
}

template <class T>
VJ_INLINE T zero_unless(T x, bool kept) {
  return where(kept, x, T{});
}

// A NaN if x is one, and otherwise y. It has no branch, which would keep a loop from vectorising.
template <class T>
VJ_INLINE T nan_or(T x, T y) {
  if constexpr (is_real<T>) {
    return bit_cast<T>(bit_cast<Word<T>>(y) | (Word<T>{} - (x != x)));
  } else {
    return y;
  }
}

// NaN wins.
template <class T>
VJ_INLINE T maximum(T x, T y) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (is_same<T, f32>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
  }
#endif
  return nan_or(x, x > y ? x : y);
}

template <class T>
VJ_INLINE T minimum(T x, T y) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (is_same<T, f32>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
  }
#endif
  return nan_or(x, x < y ? x : y);
}

template <class T>
VJ_INLINE T relu(T x) {
  return maximum(x, T{});
}

template <class T>
VJ_INLINE bool is_infinite(T x) {
  return is_real<T> && abs(x) == highest<T>();
}

template <class T>
VJ_INLINE T real(T x) {
  return x;
}

template <class T>
VJ_INLINE T imag(T /*x*/) {
  return T{};
}

template <class T>
VJ_INLINE T conj(T x) {
  return x;
}

template <class T>
VJ_INLINE bool signbit(T x) {
  return bit_cast<Word<T>>(x) >> (8 * sizeof(T) - 1) != 0;
}

// With -0 and -inf made positive, where pow(x, 0.5) differs from the square root.
template <class T>
VJ_INLINE T unsigned_for_root(T x) {
  return x == lowest<T>() ? highest<T>() : x + T{};
}

template <class T>
VJ_INLINE T logaddexp(T x, T y) {
  return maximum(x, y) + log1p(exp(x == y ? T{} : -abs(x - y)));
}

// Works on the bits, so it takes the narrow floats as they are.
template <class T>
VJ_INLINE T nextafter(T from, T towards) {
  const auto x = to<Arithmetic<T>>(from), y = to<Arithmetic<T>>(towards);
  if (x != x || y != y || x == y) return x != x ? from : towards;
  constexpr Word<T> kSign = Word<T>{1} << (8 * sizeof(T) - 1);
  const auto bits = bit_cast<Word<T>>(from);
  const auto next = x == 0 ? (y < 0 ? kSign + 1 : 1) : (x < y) == (x > 0) ? bits + 1 : bits - 1;
  return bit_cast<T>(static_cast<Word<T>>(next));
}

template <class T>
VJ_INLINE T times(T x, f64 factor) {
  return x * static_cast<T>(factor);
}

// Takes the sign of x. Integers give 0 where the hardware would trap.
template <class T>
VJ_INLINE T truncated_remainder(T x, T y) {
  if constexpr (is_real<T>) {
    return fmod(x, y);
  } else {
    return y != 0 && (y > 0 || y != static_cast<T>(-1)) ? static_cast<T>(x % y) : T{};
  }
}

template <class T>
VJ_INLINE T truncated_quotient(T x, T y) {
  return y == 0 ? T{} : y == -1 ? negative(x) : x / y;
}

// Whether 0 <= x < size.
template <class T>
VJ_INLINE bool is_within(T x, T size) {
  return static_cast<Ring<T>>(x) < static_cast<Ring<T>>(size);
}

// Takes the sign of y.
template <class T>
VJ_INLINE T remainder(T x, T y) {
  const T rest = truncated_remainder(x, y);
  if constexpr (is_real<T>) {
    if (rest == 0) return copysign(T{}, y);
  }
  return rest != 0 && (rest < T{}) != (y < T{}) ? add(rest, y) : rest;
}

template <class T>
VJ_INLINE T floor_divide(T x, T y) {
  if constexpr (is_real<T>) {
    const T rest = fmod(x, y);
    if (y == 0) return x / y;
    const T whole = rint((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0) ? 1 : 0);
    return whole == 0 ? copysign(T{}, x / y) : whole;
  } else {
    if (y == 0) return 0;
    if (y < T{} && y == static_cast<T>(-1)) return negative(x);
    return static_cast<T>(x / y - (x % y != 0 && (x < T{}) != (y < T{}) ? 1 : 0));
  }
}

template <class T>
VJ_INLINE T power(T x, T y) {
  if constexpr (is_real<T>) {
    return pow(x, y);
  } else {
    if (y < T{}) return abs(x) != 1 ? T{} : (y & 1) != 0 ? x : T{1};
    T result = 1;
    for (; y != 0; y >>= 1, x = multiply(x, x))
      result = (y & 1) != 0 ? multiply(result, x) : result;
    return result;
  }
}

template <int N, class T>
VJ_INLINE T whole_power(T x) {
  if constexpr (N == 1) {
    return x;
  } else {
    const T root = whole_power<N / 2>(x);
    return N % 2 == 0 ? root * root : root * root * x;
  }
}

// A count that is negative or too large shifts everything out.
template <class T>
VJ_INLINE T shift_left(T x, T count) {
  return static_cast<u64>(count) < 8 * sizeof(T) ? static_cast<T>(static_cast<Ring<T>>(x) << count)
                                                 : T{};
}

template <class T>
VJ_INLINE T shift_right(T x, T count) {
  if (static_cast<u64>(count) < 8 * sizeof(T)) return static_cast<T>(x >> count);
  return x < T{} ? static_cast<T>(-1) : T{};
}

// Within an ulp, for templates whose accuracy allows it.
template <class T>
VJ_INLINE T fast_reciprocal(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (is_same<T, f32>) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }
#endif
  return 1 / x;
}

// A GPU's correctly rounded division and root each branch, and are slow for zeros and tiny numbers.
// The next three functions do without them.

// Exact if the quotient can be held, correctly rounded but for about one in a million, and
// otherwise within 2 ulps.
template <class T>
VJ_INLINE T fast_divide(T x, T y) {
#ifdef __CUDA_ARCH__
  if constexpr (is_same<T, f32>) {
    const f32 scale = fabs(y) > 0x1p126F ? 0.25F : fabs(y) < 0x1p-126F ? 0x1p24F : 1;
    const f32 reciprocal = fast_reciprocal(y * scale), rough = x * scale * reciprocal;
    const f32 rest = fma(-(y * scale), rough, x * scale);
    return fabs(rest) < highest<f32>() ? fma(rest, reciprocal, rough) : rough;
  }
#endif
  return x / y;
}

// Correctly rounded, but for about one in a million.
template <class T>
VJ_INLINE T inverse_root(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (is_same<T, f32>) {
    const f32 rough = ::rsqrtf(x), root = x * rough;
    const f32 rest = fma(-fma(x, rough, -root), rough, fma(-root, rough, 1.0F));
    return fabs(rest) < 1 ? fma(rest, 0.5F * rough, rough) : rough;
  }
#endif
  return 1 / sqrt(x);
}

template <class T>
VJ_INLINE T sigmoid(T x) {
#ifdef __CUDA_ARCH__
  // A quarter of the divisor, so that its reciprocal is never flushed to zero.
  if constexpr (is_same<T, f32>) return fast_reciprocal(fma(exp(-x), 0.25F, 0.25F)) * 0.25F;
#endif
  return 1 / (1 + exp(-x));
}

// sigmoid(x) * sigmoid(-x). It shares its exponential and division with a sigmoid(x) beside it.
template <class T>
VJ_INLINE T sigmoid_slope(T x) {
  const T value = sigmoid(x);
  return value * where(x > 0, value * exp(-x), 1 - value);
}

template <class T>
struct Binade {
  static constexpr int kShift = sizeof(T) == 4 ? 23 : 52, kBias = sizeof(T) == 4 ? 127 : 1023;

  // The biased exponent, within the range where a power and its reciprocal are both normal.
  static VJ_INLINE i32 of(T x) {
    const auto biased = static_cast<i32>(bit_cast<Word<T>>(x) >> kShift) & (2 * kBias + 1);
    return lesser(greater(biased, 1), 2 * kBias - 1);
  }
  static VJ_INLINE T power(i32 biased) {
    return bit_cast<T>(static_cast<Word<T>>(static_cast<Word<T>>(biased) << kShift));
  }
};

template <class T>
VJ_INLINE T greatest_part(T x) {
  return abs(x);
}

// floor(log2 |x|), within that range. For 0 it is far below, but can still be added up.
template <class T>
VJ_INLINE T exponent(T x) {
  return where(x == 0, T{-0x1p60}, static_cast<T>(Binade<T>::of(x) - Binade<T>::kBias));
}

// 2 ** -exponent(x).
template <class T>
VJ_INLINE T unit_scale(T x) {
  return Binade<T>::power(2 * Binade<T>::kBias - Binade<T>::of(x));
}

// x * 2 ** n, for a whole `n` and an x near 1. In two steps, since the power may be out of range.
template <class T, class Real>
VJ_INLINE T load_exponent(T x, Real n) {
  constexpr i32 kBias = Binade<Real>::kBias;
  const Real low = where<Real>(n > 2 - 2 * kBias, n, 2 - 2 * kBias);
  const i32 both = static_cast<i32>(where<Real>(low < 2 * kBias, low, 2 * kBias)) + 2 * kBias;
  return x * Binade<Real>::power(both / 2) * Binade<Real>::power(both - both / 2);
}

}  // namespace math
