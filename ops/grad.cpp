// Gives the autodiff engine the ops that it needs. Contributions add up in at least float32.
#include "ops/conditional_gradient.h"
#include "ops/support.h"

namespace vj {
namespace {

Expr add_gradients(const Expr& a, const Expr& b) { return widen(a) + widen(b); }

Expr unbroadcast(const Expr& gradient, const Shape& shape) {
  if (gradient->shape == shape) return gradient;
  const int64_t added = std::ssize(gradient->shape) - std::ssize(shape);
  Dims axes;
  for (int64_t d = 0; d < std::ssize(gradient->shape); ++d) {
    if (d < added || gradient->shape[d] != shape[d - added]) axes.push_back(d);
  }
  return reshape(sum(widen(gradient), {axes, true}), shape);
}

Expr finish_gradient(const Expr& total, const Expr& input) {
  const DType dtype = is_fp8(input->dtype) ? DType::Float32 : input->dtype;
  return total ? cast(total, dtype) : constant_of({input}, input->shape, 0.0, dtype);
}

Expr finish_if_any(const Expr& total, const Expr& input) {
  return total ? finish_gradient(total, input) : total;
}

}  // namespace

Exprs grad(std::span<const Expr> outputs, std::span<const Expr> seeds,
           std::span<const Expr> targets, Absent absent) {
  return backward(outputs, seeds, targets,
                  {add_gradients, is_slice_gradient, join_slice_gradients, unbroadcast,
                   absent == Absent::Zeros ? finish_gradient : finish_if_any, condition_of, only_if,
                   with_condition, either_holds, both_hold, is_sparse_condition, keep_zeros});
}

}  // namespace vj
