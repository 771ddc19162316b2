// Gives the autodiff engine the two ops that it needs.
#include "ops/support.h"

namespace vj {
namespace {

// Gradients are added up, which fp8 cannot be.
DType gradient_type(DType dtype) { return is_fp8(dtype) ? DType::Float32 : dtype; }

Expr fit(const Expr& gradient, const Expr& input) {
  const DType dtype = gradient_type(input->dtype);
  if (!gradient) return constant_of({input}, input->shape, 0.0, dtype);
  if (gradient->shape == input->shape) return cast(gradient, dtype);
  const int64_t added = std::ssize(gradient->shape) - std::ssize(input->shape);
  Dims axes;
  for (int64_t d = 0; d < std::ssize(gradient->shape); ++d) {
    if (d < added || gradient->shape[d] != input->shape[d - added]) axes.push_back(d);
  }
  return reshape(cast(sum(widen(gradient), {axes, true}), dtype), input->shape);
}

}  // namespace

Exprs grad(std::span<const Expr> outputs, std::span<const Expr> seeds,
           std::span<const Expr> targets) {
  static constexpr GradientAlgebra kAlgebra{[](const Expr& a, const Expr& b) { return a + b; },
                                            fit};
  return backward(outputs, seeds, targets, kAlgebra);
}

}  // namespace vj
