// As the target's probability nears 1, log(sum) - logit and probability - 1 both cancel. So the
// loss and its gradient come from the sum over the other classes alone.
#include <cmath>

#include "ops/support.h"

namespace vj {
namespace {

enum Input : uint8_t { kLogits, kIsTarget, kCounted, kTerms, kOthers, kOwn };

Exprs cross_entropy_gradient(const Backward& b) {
  const Expr share = b.seed / (b[kOthers] + b[kOwn]);
  // The logits of a row that is not counted may be anything.
  return {where(b[kCounted], where(b[kIsTarget], -b[kOthers], b[kTerms]) * share, 0)};
}

constexpr Op kCrossEntropy{"cross_entropy", Kind::Composite, cross_entropy_gradient};

}  // namespace

Expr cross_entropy(const Expr& logits, const Expr& targets, const Expr& counted) {
  const int64_t classes = logits->shape.back();
  const DType index = index_type(classes);
  const Expr is_target = equal(cast(iota(classes, logits->device), index), cast(targets, index));
  const Expr peak = detach(max(logits, along(-1)));
  const Expr terms = unary("exp", logits - peak);
  const Expr others = sum(where(is_target, 0, terms), along(-1));
  // Unlike a gather's, the gradient of this sum needs no array of its own.
  const Expr picked = sum(where(is_target, logits, 0), along(-1));
  const Expr gap = where(equal(picked, HUGE_VAL), 0, peak - picked);
  return composite(kCrossEntropy, {logits, is_target, counted, terms, others, unary("exp", -gap)},
                   {}, [&] {
                     const Expr rest = unary("log1p", others + unary("expm1", -gap));
                     return where(counted, gap + where(equal(gap, HUGE_VAL), 0, rest), 0);
                   });
}

}  // namespace vj
