// RMSNorm and LayerNorm are composed of primitives, which the scheduler makes one kernel. The
// gradient recomputes the scale from x, which it must read anyway.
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

// The result's dtype, once x and eps are checked.
DType normed_type(std::string_view op, const Expr& x, double eps) {
  if (x->shape.empty()) fail(ErrorKind::Value, "{}: x needs at least one axis, got shape ()", op);
  check_eps(op, eps);
  return real_type(op, x->dtype);
}

// Likewise with a weight or bias, which may be null.
DType with_parameter(std::string_view op, std::string_view name, const Expr& x,
                     const Expr& parameter, DType dtype) {
  if (!parameter) return dtype;
  refuse_fp8(op, parameter->dtype);
  refuse_complex(op, parameter->dtype);
  if (parameter->shape != Shape{x->shape.back()}) {
    fail(ErrorKind::Value, "{}: {} has shape {}, but the last axis of x {} needs ({},)", op, name,
         to_string(parameter->shape), to_string(x->shape), x->shape.back());
  }
  return promote(op, dtype, parameter->dtype);
}

}  // namespace

Expr layer_norm(const Expr& x, const Expr& weight, const Expr& bias, double eps) {
  constexpr std::string_view kOp = "layer_norm";
  const DType dtype = with_parameter(
      kOp, "bias", x, bias, with_parameter(kOp, "weight", x, weight, normed_type(kOp, x, eps)));
  const Expr wide = cast(x, arithmetic_type(dtype));
  const Expr y = rms_norm(wide - mean(wide, along(-1)), weight, eps);
  return cast(bias ? y + bias : y, dtype);
}

Expr rms_norm(const Expr& x, const Expr& weight, double eps) {
  const DType dtype =
      with_parameter("rms_norm", "weight", x, weight, normed_type("rms_norm", x, eps));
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
