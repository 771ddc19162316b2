// RMSNorm is composed of primitives, which the scheduler makes one kernel. Its gradient recomputes
// the scale from x, which it must read anyway.
#include "ops/support.h"

namespace vj {
namespace {

Expr scale_of(const Expr& x, const Expr& eps) {
  return unary("rsqrt", mean(unary("square", x), along(-1)) + eps);
}

// The inputs are x, eps and, if params[0], the weight.
Exprs rms_norm_gradient(const Backward& b) {
  const DType dtype = b[1]->dtype;
  const bool weighted = b.output->params[0] != 0;
  const Expr x = cast(b[0], dtype);
  const Expr seed = cast(b.seed, dtype);
  const Expr scale = scale_of(x, b[1]);
  const Expr unit = x * scale;
  const Expr g = weighted ? seed * cast(b[2], dtype) : seed;
  Exprs gradients{(g - unit * (mean(g * x, along(-1)) * scale)) * scale};
  if (weighted) gradients.insert(gradients.end(), {Expr{}, seed * unit});
  return gradients;
}

constexpr Op kRmsNorm{"rms_norm", Kind::Composite, rms_norm_gradient};

}  // namespace

Expr rms_norm(const Expr& x, const Expr& weight, double eps) {
  if (x->shape.empty()) fail(ErrorKind::Value, "rms_norm: x needs at least one axis, got shape ()");
  check_eps("rms_norm", eps);
  DType dtype = real_type("rms_norm", x->dtype);
  if (weight) {
    refuse_fp8("rms_norm", weight->dtype);
    if (weight->shape != Shape{x->shape.back()}) {
      fail(ErrorKind::Value, "rms_norm: weight has shape {}, but the last axis of x {} needs ({},)",
           to_string(weight->shape), to_string(x->shape), x->shape.back());
    }
    dtype = promote("rms_norm", dtype, weight->dtype);
  }
  const Expr epsilon = full({}, eps, arithmetic_type(dtype), x->device);
  Exprs arguments;
  arguments.reserve(4);  // with the value that composite() adds
  arguments.push_back(x);
  arguments.push_back(epsilon);
  if (weight) arguments.push_back(weight);
  return composite(kRmsNorm, std::move(arguments), {weight ? 1 : 0}, [&] {
    const Expr wide = cast(x, epsilon->dtype);
    const Expr unit = wide * scale_of(wide, epsilon);
    return cast(weight ? unit * weight : unit, dtype);
  });
}

}  // namespace vj
