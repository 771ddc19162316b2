// The softmax family is composed of primitives, which the scheduler makes one kernel. The gradients
// of softmax and log_softmax are their own: those need just the output.
#include <cmath>

#include "ops/reduce/scaling.h"

namespace vj {
namespace {

struct AxisAttributes {
  int64_t axis;

  VJ_ATTRIBUTES(axis)
};

// The seed's weighted mean is taken off twice. At a class that is nearly certain, the first
// difference cancels, and the second restores what the other classes add.
Exprs softmax_gradient(const Backward& b) {
  const Expr y = widen(b.output);
  const auto centred = [&](const Expr& g) {
    return g - sum(g * y, along(b.attributes<AxisAttributes>().axis));
  };
  return {y * centred(centred(widen(b.seed)))};
}

// g - p * sum(g), with a class's own seed apart, since 1 - p cancels.
Exprs log_softmax_gradient(const Backward& b) {
  const Expr g = widen(b.seed), y = widen(b.output);
  return {unary("exp", y) * (g - sum(g, along(b.attributes<AxisAttributes>().axis))) -
          g * unary("expm1", y)};
}

Exprs log_gradient(const Backward& b) { return {b.seed / b[0]}; }

constexpr Op kSoftmax{"softmax", Kind::Composite, softmax_gradient};
constexpr Op kLogSoftmax{"log_softmax", Kind::Composite, log_softmax_gradient};
constexpr Op kTotal{"sum", Kind::Composite, sum_gradient};
constexpr Op kLog{"log", Kind::Composite, log_gradient};

// log(sum(exp(shifted))), where the greatest is 0. The terms of 1 are counted apart, or they would
// round away the small ones that the logarithm consists of.
Expr log_total(const Expr& shifted, const Reduction& r) {
  const Expr weights = unary("exp", shifted);
  const Expr ones = unary("tie", shifted);
  const Expr ties = binary("maximum", r.sum(ones), 1);  // a row of -inf has none
  const Expr rest = r.sum(weights - ones);
  const Expr total = composite(kTotal, {weights}, {}, [&] { return ties + rest; });
  return composite(kLog, {total}, {}, [&] { return unary("log1p", (ties - 1) + rest); });
}

// finish(x less its maximum, the reduction)
template <class F>
Expr normalize(const Op& op, const Expr& x, int64_t axis, F finish) {
  const DType dtype = real_type(op.name, x->dtype);
  axis = normalize_axis(op.name, axis, x->rank());
  return composite(op, {x}, AxisAttributes{axis}, [&] {
    if (x->size() == 0) return cast(x, dtype);
    const Reduction r(op.name, x, along(axis));
    const Expr wide = cast(x, word_type(x->dtype));
    return cast(finish(below_peak(wide, r.max(wide), arithmetic_type(dtype)), r), dtype);
  });
}

}  // namespace

Expr softmax(const Expr& x, int64_t axis) {
  return normalize(kSoftmax, x, axis, [](const Expr& shifted, const Reduction& r) {
    const Expr weights = unary("exp", shifted);
    return weights * unary("reciprocal", r.sum(weights));
  });
}

Expr log_softmax(const Expr& x, int64_t axis) {
  return normalize(kLogSoftmax, x, axis, [](const Expr& shifted, const Reduction& r) {
    return shifted - log_total(shifted, r);
  });
}

// Elements of -inf are masks, and get no gradient. Those of +inf share it.
Expr logsumexp(const Expr& x, const Over& over) {
  const Reduction r("logsumexp", x, over);
  const DType dtype = real_type("logsumexp", x->dtype);
  if (r.count == 0) return constant_of({x}, r.result, -HUGE_VAL, dtype);
  const Expr wide = cast(x, arithmetic_type(dtype));
  const Expr peak = detach(r.max(wide));
  const Expr shifted = binary("gap", wide, where(equal(peak, -HUGE_VAL), 0, peak));
  return r.finish(log_total(shifted, r) + peak, dtype);
}

}  // namespace vj
