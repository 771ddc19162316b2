// Counter-based random numbers. Only correctly rounded operations are used, so that every device
// gives the same bits.
#pragma once

#include "common/math.h"

namespace rng {

struct Bits {
  u64 first, second;  // the second refines a draw where the first has too few
};

// A block of Philox 4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).
VJ_INLINE Bits philox(u64 position, u64 stream, u64 seed) {
  u32 counter[4] = {static_cast<u32>(position), static_cast<u32>(position >> 32),
                    static_cast<u32>(stream), static_cast<u32>(stream >> 32)};
  u32 key[2] = {static_cast<u32>(seed), static_cast<u32>(seed >> 32)};
  VJ_UNROLL
  for (int round = 0; round < 10; ++round) {
    const u64 low = u64{0xD2511F53} * counter[0];
    const u64 high = u64{0xCD9E8D57} * counter[2];
    counter[0] = static_cast<u32>(high >> 32) ^ counter[1] ^ key[0];
    counter[1] = static_cast<u32>(high);
    counter[2] = static_cast<u32>(low >> 32) ^ counter[3] ^ key[1];
    counter[3] = static_cast<u32>(low);
    key[0] += 0x9E3779B9;
    key[1] += 0xBB67AE85;
  }
  return {u64{counter[1]} << 32 | counter[0], u64{counter[3]} << 32 | counter[2]};
}

// In [0, 1), with no more bits than T has, so that rounding cannot give 1.
template <class T>
VJ_INLINE T uniform(Bits bits) {
  constexpr int kDigits = sizeof(T) == 4 ? 24 : 53;
  return static_cast<T>(bits.first >> (64 - kDigits)) * (1 / static_cast<T>(u64{1} << kDigits));
}

VJ_INLINE u64 high_product(u64 x, u64 y) {
#ifdef __CUDA_ARCH__
  return __umul64hi(x, y);
#else
  return static_cast<u64>(static_cast<unsigned __int128>(x) * y >> 64);
#endif
}

// The 128 bits as a fraction, times `bound` and rounded down. The bias is at most bound / 2^128.
VJ_INLINE u64 below(Bits bits, u64 bound) {
  const u64 fraction = bits.first * bound;
  const bool carries = fraction + high_product(bits.second, bound) < fraction;
  return high_product(bits.first, bound) + (carries ? 1 : 0);
}

// For x in (0, 1]: x = m * 2^e with m near 1, and log m = 2 atanh((m - 1) / (m + 1)).
template <class T>
VJ_INLINE T logarithm(T x) {
  const u32 exponent = bit_cast<u32>(static_cast<f32>(x) * 1.41421356F) >> 23;
  const T m = x * bit_cast<f32>((254 - exponent) << 23);
  const T s = (m - 1) / (m + 1);
  T series = 0;
  VJ_UNROLL
  for (int n = sizeof(T) == 4 ? 9 : 21; n > 0; n -= 2)
    series = series * (s * s) + T{1} / static_cast<T>(n);
  return 2 * s * series +
         static_cast<T>(static_cast<i32>(exponent) - 127) * static_cast<T>(0.6931471805599453);
}

// For |x| <= pi / 2.
template <class T>
VJ_INLINE T sine(T x) {
  T series = 1;
  VJ_UNROLL
  for (int n = sizeof(T) == 4 ? 12 : 22; n > 0; n -= 2) {
    series = 1 - series * (x * x) * (T{1} / static_cast<T>(n * (n + 1)));
  }
  return x * series;
}

// Box and Muller's transform, of 32 bits each for the radius and the angle. The largest radii take
// 32 more, without which the tails would end at 6.7 standard deviations.
template <class T>
VJ_INLINE T normal(Bits bits) {
  const auto whole = static_cast<u32>(bits.first >> 32);
  const T fraction = (static_cast<T>(static_cast<u32>(bits.second)) + T{0.5}) * T{0x1p-32};
  const T u = (static_cast<T>(whole) + math::where(whole < 256, fraction, T{0.5})) * T{0x1p-32};
  const T angle = (static_cast<T>(static_cast<i32>(bits.first)) + T{0.5}) *
                  static_cast<T>(3.141592653589793 * 0x1p-32);
  return math::sqrt(-2 * logarithm(u)) * sine(angle);
}

}  // namespace rng
