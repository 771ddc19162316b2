// Complex numbers. Only kernels that use them include this.
//
// Branch cuts, infinities and signed zeros are those of the array API standard. The inverse
// functions follow Kahan, "Branch Cuts for Complex Elementary Functions" (1987).
#pragma once

#include "common/math.h"

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  using Real = T;
  T re, im;

  Complex() = default;
  VJ_INLINE Complex(T real, T imaginary = 0) : re(real), im(imaginary) {}
  template <class U>
  VJ_INLINE Complex(const Complex<U>& z) : re(static_cast<T>(z.re)), im(static_cast<T>(z.im)) {}
#ifndef __CUDA_ARCH__
  // As for Narrow.
  VJ_INLINE Complex(const Complex& z) : re(z.re), im(z.im) {}
  VJ_INLINE Complex& operator=(const Complex& z) {
    re = z.re;
    im = z.im;
    return *this;
  }
#endif

  friend VJ_INLINE bool operator==(const Complex& z, const Complex& w) {
    return z.re == w.re && z.im == w.im;
  }
  friend VJ_INLINE Complex operator-(const Complex& z) { return {-z.re, -z.im}; }
  friend VJ_INLINE Complex operator+(const Complex& z, const Complex& w) {
    return {z.re + w.re, z.im + w.im};
  }
  friend VJ_INLINE Complex operator-(const Complex& z, const Complex& w) {
    return {z.re - w.re, z.im - w.im};
  }
  friend VJ_INLINE Complex operator*(const Complex& z, const Complex& w) {
    return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
  }
  // Smith's way, which never squares the divisor.
  friend VJ_INLINE Complex operator/(const Complex& z, const Complex& w) {
    if (w.im == 0) return {z.re / w.re, z.im / w.re};
    const bool steep = math::abs(w.re) < math::abs(w.im);
    T large = steep ? w.im : w.re, small = steep ? w.re : w.im;
    T x = steep ? z.im : z.re, y = steep ? z.re : z.im;
    const T ratio = small / large;
    // The sums below could overflow, or round to a subnormal.
    constexpr T kHuge = sizeof(T) == 4 ? 0x1p126 : 0x1p1022, kTiny = 0x1p26 / kHuge;
    const T size = math::maximum(math::abs(large), math::maximum(math::abs(x), math::abs(y)));
    const T factor = size > kHuge ? T{0.5} : size < kTiny ? T{0x1p54} : T{1};
    large *= factor, small *= factor, x *= factor, y *= factor;
    const T scale = large + small * ratio;
    return {(x + y * ratio) / scale, (steep ? x * ratio - y : y - x * ratio) / scale};
  }
};

namespace math {

template <class T>
struct Limits {
  static constexpr T kHalfPi = 1.57079632679489661923, kLn2 = 0.69314718055994530942;
  static constexpr T kLn10 = 2.30258509299404568402;
  // Past kLarge, 1 is lost beside a number. Squares from kTiny to kHuge are normal numbers.
  static constexpr T kLarge = sizeof(T) == 4 ? 0x1p25 : 0x1p54;
  static constexpr T kHuge = sizeof(T) == 4 ? 0x1p60 : 0x1p500, kTiny = 1 / kHuge;
  static constexpr T kSaturated = sizeof(T) == 4 ? 10 : 20;  // past this, exp(-2x) is lost beside 1
};

#define VJ_COMPLEX(Result, name) \
  template <class T>             \
  VJ_INLINE Result name(Complex<T> z)

// clang-format off
VJ_COMPLEX(T, real) { return z.re; }
VJ_COMPLEX(T, imag) { return z.im; }
VJ_COMPLEX(T, abs) { return hypot(z.re, z.im); }
VJ_COMPLEX(T, greatest_part) { return maximum(abs(z.re), abs(z.im)); }
VJ_COMPLEX(bool, is_infinite) { return is_infinite(z.re) || is_infinite(z.im); }
VJ_COMPLEX(Complex<T>, conj) { return {z.re, -z.im}; }
VJ_COMPLEX(Complex<T>, rint) { return {rint(z.re), rint(z.im)}; }
VJ_COMPLEX(Complex<T>, times_i) { return {-z.im, z.re}; }
VJ_COMPLEX(Complex<T>, over_i) { return {z.im, -z.re}; }
VJ_COMPLEX(bool, is_large) { return abs(z.re) > Limits<T>::kLarge || abs(z.im) > Limits<T>::kLarge; }
// clang-format on

template <class T>
VJ_INLINE Complex<T> complex(T re, T im) {
  return {re, im};
}

template <class T>
VJ_INLINE Complex<T> scaled(Complex<T> z, T factor) {
  return {z.re * factor, z.im * factor};
}

// An even power of two that brings a huge or tiny z to where its magnitude is accurate.
VJ_COMPLEX(T, moderator) {
  const T size = greatest_part(z);
  return size > Limits<T>::kHuge   ? Limits<T>::kTiny
         : size < Limits<T>::kTiny ? Limits<T>::kHuge
                                   : T{1};
}

VJ_COMPLEX(Complex<T>, sign) {
  if (z == T{}) return {};
  z = scaled(z, moderator(z));
  return z / abs(z);
}

VJ_COMPLEX(Complex<T>, sqrt) {
  if (is_infinite(z.im)) return {highest<T>(), z.im};
  if (z == T{}) return {0, z.im};
  const T scale = moderator(z);
  const Complex<T> w = scaled(z, scale);
  const T root = sqrt((abs(w.re) + abs(w)) / 2) / sqrt(scale), other = abs(z.im) / (2 * root);
  return z.re < 0 ? Complex<T>(other, copysign(root, z.im))
                  : Complex<T>(root, copysign(other, z.im));
}

VJ_COMPLEX(Complex<T>, inverse_root) { return 1 / sqrt(z); }

VJ_COMPLEX(Complex<T>, log) {
  const T large = maximum(abs(z.re), abs(z.im)), small = minimum(abs(z.re), abs(z.im));
  const T angle = atan2(z.im, z.re);
  if (large > T{0.5} && large < 2)
    return {log1p((large - 1) * (large + 1) + small * small) / 2, angle};
  const T scale = moderator(z);
  return {log(abs(scaled(z, scale))) - log(scale), angle};
}

VJ_COMPLEX(Complex<T>, log2) { return scaled(log(z), 1 / Limits<T>::kLn2); }
VJ_COMPLEX(Complex<T>, log10) { return scaled(log(z), 1 / Limits<T>::kLn10); }

VJ_COMPLEX(Complex<T>, log1p) {
  if (!(abs(z) < T{0.5})) return log(Complex<T>(z.re + 1, z.im));
  return {log1p(z.re * (2 + z.re) + z.im * z.im) / 2, atan2(z.im, z.re + 1)};
}

// factor * exp(x) * (cos y + i sin y), which may be finite where exp(x) is not.
template <class T>
VJ_INLINE Complex<T> polar(T x, T y, T factor) {
  const bool split = x > Limits<T>::kSaturated;
  const T first = exp(split ? x / 2 : x), second = split ? first * factor : factor;
  if (y == 0) return {first * second, y};
  if (is_infinite(x) && y - y != 0) return {first, x < 0 ? copysign(T{}, y) : y - y};
  return {cos(y) * first * second, sin(y) * first * second};
}

VJ_COMPLEX(Complex<T>, exp) { return polar(z.re, z.im, T{1}); }

VJ_COMPLEX(Complex<T>, expm1) {
  if (!(abs(z.re) < 1)) return exp(z) - T{1};
  const T half = sin(z.im / 2);
  return {expm1(z.re) * cos(z.im) - 2 * half * half, exp(z.re) * sin(z.im)};
}

// x * y, where a zero prevails over a NaN or an infinity.
template <class T>
VJ_INLINE T zero_or_product(T x, T y) {
  const T product = x * y;
  return product == product ? product : x == 0 ? x : y == 0 ? y : product;
}

VJ_COMPLEX(Complex<T>, cosh) {
  if (!(abs(z.re) > Limits<T>::kSaturated))
    return {cosh(z.re) * cos(z.im), zero_or_product(sinh(z.re), sin(z.im))};
  const Complex<T> w = polar(abs(z.re), z.im, T{0.5});
  return z.re < 0 ? conj(w) : w;
}

VJ_COMPLEX(Complex<T>, sinh) {
  if (!(abs(z.re) > Limits<T>::kSaturated))
    return {zero_or_product(sinh(z.re), cos(z.im)), zero_or_product(sin(z.im), cosh(z.re))};
  const Complex<T> w = polar(abs(z.re), z.im, T{0.5});
  return {z.re < 0 ? -w.re : w.re, w.im};
}

VJ_COMPLEX(Complex<T>, tanh) {
  if (is_infinite(z.re) && z.im - z.im != 0) return {copysign(T{1}, z.re), copysign(T{}, z.im)};
  const T t = tan(z.im), secant2 = 1 + t * t;
  if (abs(z.re) > Limits<T>::kSaturated)
    return {t == t ? copysign(T{1}, z.re) : t, 4 * t / secant2 * exp(-2 * abs(z.re))};
  const T s = sinh(z.re), divisor = 1 + secant2 * s * s;
  return {z.re == 0 ? z.re : secant2 * sqrt(1 + s * s) * s / divisor, t == 0 ? t : t / divisor};
}

VJ_COMPLEX(Complex<T>, cos) { return cosh(times_i(z)); }
VJ_COMPLEX(Complex<T>, sin) { return over_i(sinh(times_i(z))); }
VJ_COMPLEX(Complex<T>, tan) { return over_i(tanh(times_i(z))); }

// log(2 |z|), for a large z.
VJ_COMPLEX(T, log_twice) { return log(abs(scaled(z, T{0.5}))) + 2 * Limits<T>::kLn2; }

VJ_COMPLEX(Complex<T>, acos) {
  if (is_large(z)) return {atan2(abs(z.im), z.re), -copysign(log_twice(z), z.im)};
  const Complex<T> a = sqrt(Complex<T>(1 - z.re, -z.im)), b = sqrt(Complex<T>(1 + z.re, z.im));
  return {z.re == 0 ? Limits<T>::kHalfPi : 2 * atan2(a.re, b.re), asinh(b.re * a.im - b.im * a.re)};
}

VJ_COMPLEX(Complex<T>, acosh) {
  const Complex<T> w = acos(z);
  return {abs(w.im), copysign(w.re, z.im)};
}

VJ_COMPLEX(Complex<T>, asinh) {
  if (is_large(z)) return {copysign(log_twice(z), z.re), atan2(z.im, abs(z.re))};
  if (z.im == 0) return {asinh(z.re), z.im};
  const Complex<T> a = sqrt(Complex<T>(1 + z.im, -z.re)), b = sqrt(Complex<T>(1 - z.im, z.re));
  return {asinh(a.re * b.im - b.re * a.im), atan2(z.im, a.re * b.re - a.im * b.im)};
}

VJ_COMPLEX(Complex<T>, atanh) {
  const T x = abs(z.re), y = z.im;
  if (is_large(z)) {
    const T half = abs(scaled(z, T{0.5}));
    return {copysign(is_infinite(z) ? T{} : x / 4 / half / half, z.re),
            y == y ? copysign(Limits<T>::kHalfPi, y) : y};
  }
  const T re = x == 0   ? x
               : x == 1 ? (log(hypot(T{2}, y)) - log(abs(y))) / 2
                        : log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
  const T im = x == 1 && y != 0 ? atan2(copysign(T{2}, y), -abs(y))
                                : atan2(2 * y, (1 - x) * (1 + x) - y * y);
  return {copysign(re, z.re), im / 2};
}

VJ_COMPLEX(Complex<T>, asin) { return over_i(asinh(times_i(z))); }
VJ_COMPLEX(Complex<T>, atan) { return over_i(atanh(times_i(z))); }

#undef VJ_COMPLEX

// Small whole exponents are multiplied out, which is exact where it can be.
template <class T>
VJ_INLINE Complex<T> power(Complex<T> z, Complex<T> w) {
  if (z == T{} && w.re > 0) return {};
  if (w.im != 0 || w.re != rint(w.re) || abs(w.re) >= 100) return exp(w * log(z));
  Complex<T> result = T{1}, square = z;
  for (auto n = static_cast<int>(abs(w.re)); n != 0; n >>= 1, square = square * square) {
    if ((n & 1) != 0) result = result == T{1} ? square : result * square;
  }
  // Parts that overflowed may have met as inf - inf.
  if (result - result != T{} && z - z == T{}) return exp(w * log(z));
  return w.re < 0 ? T{1} / result : result;
}

}  // namespace math
