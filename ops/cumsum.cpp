#include "ops/support.h"

namespace vj {
namespace {

// The same scan, walking the other way.
Exprs cumsum_gradient(const Backward& b) {
  const Dims& params = b.output->params;
  return {cumsum(b.seed, params[0], params[1] == 0, params[2] != 0)};
}

constexpr Op kCumsum{"cumsum", Kind::Scan, cumsum_gradient, "Sum"};

}  // namespace

Expr cumsum(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  refuse_fp8("cumsum", x->dtype);
  const int along = normalize_axis("cumsum", axis, x->rank());
  Expr y = cast(x, total_type(x->dtype));
  if (x->shape[along] > 1) {
    y = make_node({&kCumsum, y->dtype, y->shape, {along, reverse ? 1 : 0, exclusive ? 1 : 0}}, {y});
  } else if (exclusive) {
    y = constant_of({y}, y->shape, false, y->dtype);
  }
  return is_float(x->dtype) ? cast(y, x->dtype) : y;
}

}  // namespace vj
