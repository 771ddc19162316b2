// The gamma function's logarithm and its derivatives, and the inverse of erf.
#pragma once

#include "common/math.h"

#ifndef __CUDA_ARCH__
extern "C" double lgamma_r(double, int*) noexcept;  // lgamma itself writes a global sign
#endif

namespace math {

constexpr f64 kHalfTurn = 3.141592653589793;

#ifdef __CUDA_ARCH__
VJ_INLINE f32 log_gamma(f32 x) { return ::lgammaf(x); }
VJ_INLINE f64 log_gamma(f64 x) { return ::lgamma(x); }
VJ_INLINE f32 inverse_erf(f32 x) { return ::erfinvf(x); }
VJ_INLINE f64 inverse_erf(f64 x) { return ::erfinv(x); }
#else
template <class T>
VJ_INLINE T log_gamma(T x) {
  int sign = 0;
  return static_cast<T>(lgamma_r(x, &sign));
}

// Winitzki's approximation, and then Halley's iteration. Near 1 only erfc has the digits.
template <class T>
VJ_INLINE T inverse_erf(T given) {
  const f64 x = fabs(f64{given}), logarithm = log1p(-x) + log1p(x);
  if (!(x < 1)) return given * static_cast<T>(x == 1 ? __builtin_inf() : __builtin_nan(""));
  const f64 middle = 4.33 + logarithm / 2;
  f64 y = x < 0.1 ? x * 0.886 : sqrt(sqrt(middle * middle - logarithm / 0.147) - middle);
  for (int i = 0; i < (sizeof(T) == 4 ? 2 : 3); ++i) {
    const f64 step = (x < 0.5 ? erf(y) - x : 1 - x - erfc(y)) * exp(y * y) * 0.886226925452758;
    y -= step / (1 + y * step);
  }
  return static_cast<T>(copysign(y, f64{given}));
}
#endif

// The sum of (x + k)^-s over k >= 0, for x > 0 and a whole s, by Euler and Maclaurin's formula.
// With an s of 1, that of -digamma(x).
template <class T>
VJ_INLINE T positive_zeta(T s, T x) {
  constexpr T kBernoulli[] = {1. / 12,          -1. / 720,
                              1. / 30240,       -1. / 1209600,
                              1. / 47900160,    -691. / 1307674368000,
                              1. / 74724249600, -3617. / 10670622842880000.};  // over factorials
  const auto power = [&](T base) {
    T result = base;
    for (T i = 1; i < s; ++i) result *= base;
    return result;
  };
  T sum = 0;
  for (; x < 9 + s; ++x) sum += power(1 / x);
  const T last = power(1 / x);
  T series = 0, term = s * last / x, next = s + 1;
  for (const T factor : kBernoulli) {
    series += factor * term;
    term *= next * (next + 1) / x / x, next += 2;
  }
  return sum + (series + last / 2 + (s == 1 ? -log(x) : pow(x, 1 - s) / (s - 1)));
}

// For any x. The terms on both sides of 0 add up to a function of x's fraction alone.
template <class T>
VJ_INLINE T hurwitz_zeta(T given, f64 s) {
  const f64 x = given;
  if (!(x <= 0)) return static_cast<T>(positive_zeta(s, x));
  const f64 fraction = x - rint(x), sign = fmod(s, 2.0) == 0 ? 1 : -1;
  if (fraction == 0)  // a pole, whose sign may depend on the side
    return static_cast<T>(x == 0 || sign > 0 ? pow(x == 0 ? x : 0.0, -s) : fraction / fraction);
  const f64 periodic = s == 1 ? kHalfTurn / tan(kHalfTurn * fraction)
                              : pow(fraction, -s) + positive_zeta(s, 1 + fraction) +
                                    sign * positive_zeta(s, 1 - fraction);
  return static_cast<T>(periodic - sign * positive_zeta(s, 1 - x));
}

}  // namespace math
