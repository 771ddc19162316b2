// Matrix products with a dtype of their own.
#pragma once

#include "ops/ops.h"

namespace vj {

// The gradient for a float32 product of 16-bit operands is rounded to 16 bits, so that the products
// that it enters use tensor cores. Float16 has less range than float32, so by default the gradient
// is first scaled to fit, which takes a pass over it.
enum class SeedRange : uint8_t { Scaled, Unscaled };

// Sums in the wider of `dtype` and the operands' dtype, and rounds once to `dtype`.
Expr matmul(const Expr& a, const Expr& b, DType dtype, SeedRange range = SeedRange::Scaled);

inline Expr transposed(const Expr& x) { return move_axis(x, -2, -1); }  // each matrix

}  // namespace vj
