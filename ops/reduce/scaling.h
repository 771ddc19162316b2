// What keeps an intermediate value in range, and its input's digits.
//
// A scale is a power of two, so multiplying by it changes no digit. A null scale stands for 1.
#pragma once

#include "ops/reduce/reduction.h"

namespace vj {

// The float type to compute with `dtype` in: float64 for integers that float32 would round.
DType exact_type(DType dtype);

// Whether a sum of any number of `power`th powers of x surely stays among the normal numbers of
// `working`. That is so for float16 in float32, also after a cast.
bool stays_in_range(const Expr& x, int power, DType working);

// For each result of `r`, the scale that brings the greatest magnitude, or `floor` if that is
// given and greater, near 1. It has no gradient.
Expr scale_for(const Expr& x, const Reduction& r, const Expr& floor = {});

inline Expr scaled(const Expr& x, const Expr& scale) { return scale ? x * scale : x; }
inline Expr unscaled(const Expr& x, const Expr& scale) {
  return scale ? x * unary("unit_scale", scale) : x;  // which is its reciprocal, with no division
}

// x / divisor, but 0 where the divisor is: for functions with a kink at the origin.
Expr divide_or_zero(const Operand& x, const Expr& divisor);

// x - peak as a float type, for a `peak` that is no less. Integers are subtracted before they
// round.
Expr below_peak(const Expr& x, const Expr& peak, DType working);

}  // namespace vj
