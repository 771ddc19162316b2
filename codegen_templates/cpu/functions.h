// exp, log, sin and their relatives, with no branch, table or call, so that a loop over them
// vectorises. A scalar and a vector lane do the same operations, and so give the same bits. Each is
// within 3 ulps of the true value.
#pragma once

#include "common/types.h"

namespace math {
namespace detail {

template <class T>
struct Format {
  static constexpr bool kSingle = is_same<T, f32>;
  static constexpr int kMantissa = kSingle ? 23 : 52;
  static constexpr int kBias = kSingle ? 127 : 1023;
  static constexpr Word<T> kSign = Word<T>{1} << (8 * sizeof(T) - 1);
  static constexpr T kWhole = Word<T>{1} << kMantissa;  // from here on, every number is whole

  static constexpr long double kLn2 = 0.693147180559945309417232121458176568L;
  static constexpr T kLog2E = 1 / kLn2;
  // ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
  static constexpr T kLn2High = kSingle ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  static constexpr T kLn2Low = kSingle ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;

  // exp is 0 below the one and infinite above the other.
  static constexpr T kExpLeast = -(kBias + kMantissa) * kLn2;
  static constexpr T kExpMost = (kBias + 1.25L) * kLn2;
  // Below this, exp(x) is nothing beside 1.
  static constexpr T kNegligible = -(kMantissa + 4) * kLn2;
};

// x * y + z, in one instruction where there is one.
template <class T>
VJ_INLINE T mad(T x, T y, T z) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
  if constexpr (is_same<T, f32>) return __builtin_fmaf(x, y, z);
  if constexpr (is_same<T, f64>) return __builtin_fma(x, y, z);
#endif
  return x * y + z;
}

// Lowest power first.
template <class T, class... Rest>
VJ_INLINE T polynomial(T x, f64 first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return static_cast<T>(first);
  } else {
    return mad(polynomial(x, rest...), x, static_cast<T>(first));
  }
}

// A compiler may turn `?:` into branches, and then duplicate what follows for each side.
template <class T>
VJ_INLINE T select(bool condition, T x, T y) {
  const Word<T> mask = Word<T>{} - condition;
  return bit_cast<T>((bit_cast<Word<T>>(x) & mask) | (bit_cast<Word<T>>(y) & ~mask));
}

template <class T>
VJ_INLINE T at_most(T x, T limit) {
  return select(x > limit, limit, x);  // keeps NaN
}

template <class T>
VJ_INLINE T magnitude(T x) {
  return bit_cast<T>(bit_cast<Word<T>>(x) & ~Format<T>::kSign);
}

template <class T>
VJ_INLINE T with_sign_of(T sign, T x) {
  return bit_cast<T>(bit_cast<Word<T>>(magnitude(x)) |
                     (bit_cast<Word<T>>(sign) & Format<T>::kSign));
}

template <class T>
VJ_INLINE T power_of_two(Word<T> biased_exponent) {
  return bit_cast<T>(biased_exponent << Format<T>::kMantissa);
}

// exp(x) = 2^n * (1 + rest), for an x between kExpLeast and kExpMost.
template <class T>
struct Exponential {
  using F = Format<T>;

  VJ_INLINE explicit Exponential(T x) {
    constexpr T kShifter = F::kWhole * T{1.5};  // adding it leaves a whole number in the last bits
    const T shifted = mad(x, F::kLog2E, kShifter);
    const T whole = shifted - kShifter;
    const T r = mad(whole, -F::kLn2Low, mad(whole, -F::kLn2High, x));
    n = bit_cast<Word<T>>(shifted) - bit_cast<Word<T>>(kShifter);
    rest = mad(r * r, taylor(r), r);
  }

  // (exp(r) - 1 - r) / r^2, for |r| up to ln 2 / 2.
  static VJ_INLINE T taylor(T r) {
    if constexpr (F::kSingle) {
      return polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
    } else {
      return polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320,
                        1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
    }
  }

  Word<T> n;  // modulo the word
  T rest;
};

// log(x) = n * ln 2 + rest, for a positive finite x.
template <class T>
struct Logarithm {
  using F = Format<T>;

  VJ_INLINE explicit Logarithm(T x) {
    const bool subnormal = x < power_of_two<T>(1);
    const auto bits = bit_cast<Word<T>>(x * select(subnormal, F::kWhole, T{1}));
    // The exponent that leaves a factor 1 + f between the roots of 1/2 and 2.
    const auto one = bit_cast<Word<T>>(T{1});
    const auto root = bit_cast<Word<T>>(static_cast<T>(0.7071067811865476));
    const Word<T> exponent = (bits + (one - root)) >> F::kMantissa;
    const T f = bit_cast<T>(bits + one - (exponent << F::kMantissa)) - 1;
    const T bias = select<T>(subnormal, F::kBias + F::kMantissa, F::kBias);
    n = bit_cast<T>(bit_cast<Word<T>>(F::kWhole) | exponent) - (F::kWhole + bias);
    // log(1 + f) = 2 atanh(s), and its first term 2s is f - s f.
    const T s = f / (2 + f);
    rest = mad(s, mad(s * s, taylor(s * s), -f), f);
  }

  // (2 atanh(s) - 2s) / s^3, in z = s^2.
  static VJ_INLINE T taylor(T z) {
    if constexpr (F::kSingle) {
      return polynomial(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9);
    } else {
      return polynomial(z, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, 2. / 15, 2. / 17,
                        2. / 19, 2. / 21);
    }
  }

  VJ_INLINE T natural(T extra = 0) const {
    return mad(n, F::kLn2High, rest + mad(n, F::kLn2Low, extra));
  }

  // `result`, unless x is outside the domain or at one of its ends.
  static VJ_INLINE T patched(T x, T result) {
    const T special = select(x == 0, lowest<T>(), select<T>(x < 0, __builtin_nan(""), x));
    return select((x > 0) & (x < highest<T>()), result, special);
  }

  T n, rest;
};

// sin(x + pi/2 * Quarters), for x of 0 or more. It is reduced in turns, by pieces of 1 / 2 pi so
// short that their products with x are exact (after Payne and Hanek), and so for any x.
template <int Quarters>
VJ_INLINE f32 sine(f64 x) {
  const auto fraction = [x](f64 piece) { return x * piece - __builtin_rint(x * piece); };
  const f64 a = fraction(0x1.45f306dp-3), b = fraction(0x1.9391054p-32),
            c = fraction(0x1.4fe13abp-61), d = fraction(0x1.d1f534dp-90),
            e = fraction(0x1.b81b6c5p-119), tail = x * 0x1.5993c439041fep-150;
  constexpr f64 kShifter = Format<f64>::kWhole * 1.5, kPhase = Quarters / 4.0;
  const f64 shifted = mad(a + b + (c + d) + (e + kPhase), 2.0, kShifter);  // in half turns
  // Near a zero of the result, each of these sums cancels, and so is exact.
  const f64 turns = a - mad(shifted - kShifter, 0.5, -kPhase) + b + c + d + e + tail;
  const f64 r = turns * 6.283185307179586;
  const f64 value = r * polynomial(r * r, 1., -1. / 6, 1. / 120, -1. / 5040, 1. / 362880,
                                   -1. / 39916800, 1. / 6227020800);
  return static_cast<f32>(bit_cast<f64>(bit_cast<u64>(value) ^ bit_cast<u64>(shifted) << 63));
}

}  // namespace detail

VJ_INLINE f32 sin(f32 x) {
  using namespace detail;
  return bit_cast<f32>(bit_cast<u32>(sine<0>(magnitude(x))) ^
                       (bit_cast<u32>(x) & Format<f32>::kSign));
}

VJ_INLINE f32 cos(f32 x) { return detail::sine<1>(detail::magnitude(x)); }

VJ_INLINE f64 sin(f64 x) { return __builtin_sin(x); }
VJ_INLINE f64 cos(f64 x) { return __builtin_cos(x); }

template <class T>
VJ_INLINE T exp(T x) {
  using namespace detail;
  using F = Format<T>;
  // Masks of -inf are common, and reaching 0 by underflow is slow on some processors.
  const bool vanishes = x < F::kExpLeast;
  const Exponential<T> e(select(vanishes, T{}, at_most(x, F::kExpMost)));
  // In two factors, since 2^n itself may be subnormal or infinite.
  const Word<T> exponents = e.n + 2 * F::kBias;
  const T first = power_of_two<T>(exponents / 2);
  return select(vanishes, T{},
                mad(first, e.rest, first) * power_of_two<T>(exponents - exponents / 2));
}

template <class T>
VJ_INLINE T expm1(T x) {
  using namespace detail;
  using F = Format<T>;
  const Exponential<T> e(select(x < F::kNegligible, F::kNegligible, at_most(x, F::kExpMost)));
  const T half = power_of_two<T>(e.n + F::kBias - 1);
  return with_sign_of(x, select(e.n == 0, e.rest, 2 * mad(half, e.rest, half - T{0.5})));
}

template <class T>
VJ_INLINE T tanh(T x) {
  using namespace detail;
  const Exponential<T> e(at_most(2 * magnitude(x), -Format<T>::kNegligible));
  const T scale = power_of_two<T>(e.n + Format<T>::kBias);
  const T grown = mad(scale, e.rest, scale - 1);  // expm1(2|x|)
  return with_sign_of(x, grown / (grown + 2));
}

template <class T>
VJ_INLINE T log(T x) {
  return detail::Logarithm<T>::patched(x, detail::Logarithm<T>(x).natural());
}

template <class T>
VJ_INLINE T log2(T x) {
  const detail::Logarithm<T> parts(x);
  return detail::Logarithm<T>::patched(x,
                                       detail::mad(parts.rest, detail::Format<T>::kLog2E, parts.n));
}

template <class T>
VJ_INLINE T log1p(T x) {
  using namespace detail;
  const T sum = 1 + x;
  const T lost = (x - (sum - 1)) / sum;  // what rounding the sum took from its logarithm
  return Logarithm<T>::patched(sum, with_sign_of(x, Logarithm<T>(sum).natural(lost)));
}

// In double precision, which has the digits that a large exponent needs.
VJ_INLINE f32 pow(f32 x, f32 y) {
  using namespace detail;
  const f32 size = magnitude(x);
  const f64 exponent = y * log(f64{size});
  // Beyond these, a float32 is 0 or infinite.
  const Exponential<f64> e(select(exponent < -110, -110.0, at_most(exponent, 90.0)));
  const f64 scale = power_of_two<f64>(e.n + Format<f64>::kBias);
  const auto result = static_cast<f32>(mad(scale, e.rest, scale));
  const bool is_whole = __builtin_rintf(y) == y,
             is_odd = is_whole & (__builtin_rintf(y / 2) != y / 2);
  const bool is_complex = (x < 0) & (size < highest<f32>()) & !is_whole;
  const bool is_one = (y == 0) | (x == 1) | ((size == 1) & (magnitude(y) == highest<f32>()));
  return select(
      is_one, 1.0F,
      select(is_complex, __builtin_nanf(""), select(is_odd, with_sign_of(x, result), result)));
}

VJ_INLINE f64 pow(f64 x, f64 y) { return __builtin_pow(x, y); }

// Minimax fits by Lawson's iteration: of erf(x) / x - 1 up to 1, and of log erfc(x) from 1 to 4.
VJ_INLINE f32 erf(f32 x) {
  using namespace detail;
  const f32 a = at_most(magnitude(x), 4.0F);
  const f32 excess = polynomial(a * a, 0.128379166, -0.37612626, 0.112835854, -0.026853811,
                                0.00518832635, -0.000801017974, 7.8538098e-05);
  const Exponential<f32> tail(polynomial(a - 1, -1.84960556, -2.63895845, -0.843226969,
                                         -0.0410259627, 0.00902605336, -0.00115043554));
  const f32 scale = power_of_two<f32>(tail.n + Format<f32>::kBias);
  return with_sign_of(x, select(a < 1, mad(a, excess, a), 1 - mad(scale, tail.rest, scale)));
}

VJ_INLINE f64 erf(f64 x) { return __builtin_erf(x); }

}  // namespace math
