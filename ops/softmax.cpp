// Softmax is composed of primitives, which the scheduler makes one kernel. Only its gradient is
// its own: that needs just the output.
#include "ops/support.h"

namespace vj {
namespace {

Exprs softmax_gradient(const Backward& b) {
  const Expr y = widen(b.output);
  const Expr g = widen(b.seed);
  return {y * (g - sum(g * y, along(b.output->params[0])))};
}

Exprs log_softmax_gradient(const Backward& b) {
  const Expr g = widen(b.seed);
  return {g - unary("exp", widen(b.output)) * sum(g, along(b.output->params[0]))};
}

constexpr Op kSoftmax{"softmax", Kind::Composite, softmax_gradient};
constexpr Op kLogSoftmax{"log_softmax", Kind::Composite, log_softmax_gradient};

// finish(x less its maximum, the exponential of that, the exponentials' sum)
template <class F>
Expr normalize(const Op& op, const Expr& x, int64_t axis, F finish) {
  const DType dtype = real_type(op.name, x->dtype);
  axis = normalize_axis(op.name, axis, x->rank());
  return composite(op, {x}, {axis}, [&] {
    if (x->size() == 0) return cast(x, dtype);
    const Expr wide = cast(x, arithmetic_type(dtype));
    const Expr shifted = wide - max(wide, along(axis));
    const Expr weights = unary("exp", shifted);
    return cast(finish(shifted, weights, sum(weights, along(axis))), dtype);
  });
}

}  // namespace

Expr softmax(const Expr& x, int64_t axis) {
  return normalize(kSoftmax, x, axis, [](const Expr&, const Expr& weights, const Expr& total) {
    return weights * unary("reciprocal", total);
  });
}

Expr log_softmax(const Expr& x, int64_t axis) {
  return normalize(kLogSoftmax, x, axis, [](const Expr& shifted, const Expr&, const Expr& total) {
    return shifted - unary("log", total);
  });
}

}  // namespace vj
