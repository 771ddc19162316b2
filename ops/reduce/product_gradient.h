// The gradients of prod and cumprod. They only multiply, so they are right at zeros and infinities,
// and no partial product overflows or underflows.
#pragma once

#include "ops/scan/scan.h"

namespace vj {

// For the factors `x`. The seed has the axes, which are sorted, with size 1.
Expr product_gradient(const Expr& x, const Expr& seed, const Dims& axes);

Expr running_product_gradient(const Expr& x, const Expr& seed, const ScanAxis& direction);

// The type that products of `dtype` are accumulated in. A parallel product multiplies factors that
// lie far apart, which may overflow where no product of neighbours does.
inline DType product_type(DType dtype) {
  return is_inexact(dtype) ? promote("prod", dtype, DType::Float64) : total_type(dtype);
}

}  // namespace vj
