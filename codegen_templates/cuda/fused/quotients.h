// Divisions that share their divisor's reciprocal, and give the same bits as the compiler's own.
// That computes the reciprocal again, and branches, for each element.
//
// A refined reciprocal and one correction give the rounded quotient, if no step can overflow or
// underflow. A few divisions are estimated so, and are done again in the rare case that one could.
#pragma once

#include "cuda/kernel.h"

VJ_INLINE f32 refined_reciprocal(f32 y) {
  const f32 rough = math::fast_reciprocal(y);
  return math::fma(rough, math::fma(-y, rough, 1.0F), rough);
}

VJ_INLINE f32 corrected(f32 quotient, f32 x, f32 y, f32 reciprocal) {
  return math::fma(math::fma(-y, quotient, x), reciprocal, quotient);
}

VJ_OUT_OF_LINE f32 divide_slowly(f32 x, f32 y) { return x / y; }

// A greater divisor could make a quotient subnormal. One that is too small for a reciprocal gives a
// NaN.
inline constexpr f32 kMostDivisor = 0x1p32F;

// A NaN if |y| is above that. The compiler keeps it, where it would compute it again for each
// vector.
VJ_INLINE f32 kept_reciprocal(f32 y) {
  f32 reciprocal =
      math::where(math::abs(y) <= kMostDivisor, refined_reciprocal(y), bit_cast<f32>(0x7fffffffU));
  asm volatile("" : "+f"(reciprocal));
  return reciprocal;
}

// Dividends may be zero, as many are after a ReLU or a mask, or else from 2^-90 up.
struct Quotients {
  u32 least = ~0U;  // of twice the dividends' bits less one, which makes zero the greatest
  f32 total = 0;    // which shows an overflow or a NaN

  VJ_INLINE f32 estimate(f32 x, f32 y, f32 reciprocal) {
    const f32 rough = x * reciprocal, quotient = corrected(rough, x, y, reciprocal);
    least = math::minimum(least, 2 * bit_cast<u32>(x) - 1);
    total += math::abs(quotient);
    return math::copysign(quotient, rough);  // for a zero
  }

  // For one whose reciprocal was only refined. The total overflows if it is too great.
  VJ_INLINE void check_divisor(f32 y) {
    total = math::fma(math::abs(y), static_cast<f32>(0x1p128 / kMostDivisor), total);
  }

  VJ_INLINE bool are_exact() const {
    return (least >= 2 * bit_cast<u32>(0x1p-90F)) & (total < highest<f32>());
  }
};
