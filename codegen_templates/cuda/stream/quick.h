// The formulas that a stream takes where only sums can show their errors. Each is within a few
// ulps, beside what rounding its argument has caused.
#pragma once

#include "cuda/kernel.h"

constexpr f32 kLog2E = 1.44269504F;

// For a weight. Its error is about what rounding `x` has caused, and it flushes to zero.
VJ_INLINE f32 weight_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
VJ_INLINE f32 weight_exp(f32 x) { return weight_exp2(x * kLog2E); }

// A divisor that many pairs share. Their quotients are within 2 ulps.
struct SharedDivisor {
  f32 scale, reciprocal;

  VJ_INLINE explicit SharedDivisor(f32 y)
      : scale(math::fabs(y) < 0x1p-64F  ? 0x1p64F
              : math::fabs(y) > 0x1p64F ? 0x1p-64F
                                        : 1),
        reciprocal(math::fast_reciprocal(y * scale)) {}

  VJ_INLINE f32 operator()(f32 x) const { return x * scale * reciprocal; }
  VJ_INLINE f32 as_factor() const { return scale == 1 ? reciprocal : 0; }
};

VJ_INLINE f32 quick_sigmoid(f32 x) { return math::fast_reciprocal(1 + weight_exp(-x)); }

// The polynomial is log1p's from 0 to 1, fitted for the least relative error.
VJ_INLINE f32 quick_logaddexp(f32 x, f32 y) {
  constexpr f32 kFactors[] = {-0.0300657395F, 0.079204455F, -0.137537956F, 0.191536516F,
                              -0.248571634F,  0.33321324F,  -0.499996483F, 1};
  const f32 t = x == y ? 1 : weight_exp(-math::fabs(x - y));
  f32 rest = 0.00536481058F;
  VJ_UNROLL
  for (const f32 factor : kFactors) rest = math::fma(rest, t, factor);
  return math::fma(rest, t, math::maximum(x, y));
}

// sigmoid(-|x| * scale). A tanh and its slope share it.
VJ_INLINE f32 lesser_share(f32 x, f32 scale) {
  return math::fast_reciprocal(1 + weight_exp2(math::fabs(x) * (kLog2E * scale)));
}

VJ_INLINE f32 quick_sigmoid_slope(f32 x) {
  const f32 share = lesser_share(x, 1);
  return math::fma(-share, share, share);
}

VJ_INLINE f32 quick_tanh_slope(f32 x) {
  const f32 share = lesser_share(x, 2);
  return math::fma(share, -4.0F, 4.0F) * share;
}

// Near 0 that would cancel, so it is a polynomial, fitted for the least relative error.
VJ_INLINE f32 quick_tanh(f32 x) {
  const f32 square = x * x;
  f32 rest = math::fma(square, 0.0164373834F, -0.0526717119F);
  rest = math::fma(math::fma(rest, square, 0.133207232F), square, -0.333329469F);
  const f32 far = math::copysign(math::fma(lesser_share(x, 2), -2.0F, 1.0F), x);
  return math::fabs(x) < 0.55F ? math::fma(rest * square, x, x) : far;
}
