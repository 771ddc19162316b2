// Attention is two matrix products around a softmax. The scores are at least float32. The gradient
// needs only the weights, which are rounded to the dtype of the values, so no scores are saved.
#include <cmath>

#include "ops/nn/layers.h"
#include "ops/products/matmul.h"
#include "ops/support.h"

namespace vj {
namespace {

// The heads that share a head of `shared` make one matrix, so no key or value is repeated.
Expr grouped(const Expr& x, const Expr& shared) {
  Shape shape = x->shape;
  const int64_t groups = shared->shape.end()[-3];
  shape.end()[-2] *= std::exchange(shape.end()[-3], groups) / groups;
  return reshape(x, std::move(shape));
}

// x @ shared, for each head of x.
Expr by_head(const Expr& x, const Expr& shared, DType dtype) {
  Shape shape = x->shape;
  shape.back() = shared->shape.back();
  return reshape(matmul(grouped(x, shared), shared, dtype, SeedRange::Unscaled), std::move(shape));
}

// A query that sees no key has no maximum to subtract, and its total is 0 rather than 1 or more.
Expr softmax_or_zeros(const Expr& scores) {
  if (scores->size() == 0) return scores;
  const Expr peak = max(scores, along(-1));
  const Expr terms = unary("exp", scores - where(equal(peak, -HUGE_VAL), 0, peak));
  return terms * unary("reciprocal", binary("maximum", sum(terms, along(-1)), 1));
}

// The gradient for the scores, from that for the weights.
Expr through_softmax(const Expr& weights, const Expr& seed) {
  const Expr y = widen(weights), g = widen(seed);
  Expr average = sum(g * y, along(-1));
  if (y->dtype != weights->dtype) {
    // Rounded weights do not add up to 1, and where one is near 1 that error is all that is left.
    const Expr total = sum(y, along(-1));
    average = average / where(equal(total, 0), 1, total);
  }
  return y * (g - average);
}

constexpr Op kWeights{"softmax", Kind::Composite,
                      [](const Backward& b) { return Exprs{through_softmax(b.output, b.seed)}; }};

struct MixAttributes {
  bool has_dropout;

  VJ_ATTRIBUTES(has_dropout)
};

// The inputs are the scores, their weights, those after dropout, the values and, with dropout, the
// dropout mask. The gradient goes straight to the scores, since that for the weights may be beyond
// the range of float16.
Exprs mix_gradient(const Backward& b) {
  const Expr &used = b[2], &values = b[3];
  Exprs gradients(4);
  if (b.wanted[0]) {
    const DType dtype = values->dtype == DType::Float16 ? DType::Float32 : values->dtype;
    const Expr g = by_head(b.seed, transposed(values), dtype);
    gradients[0] =
        through_softmax(b[1], b.attributes<MixAttributes>().has_dropout ? where(b[4], g, 0) : g);
  }
  if (b.wanted[3])
    gradients[3] = matmul(transposed(grouped(used, values)), grouped(b.seed, values));
  return gradients;
}

constexpr Op kMix{"attention", Kind::Composite, mix_gradient};

}  // namespace

Expr attention(const Expr& q, const Expr& k, const Expr& v, const Operand& scale,
               const AttentionMasks& masks) {
  const auto make_scores = [&] {
    Expr scores = by_head(q, transposed(k), arithmetic_type(q->dtype)) * scale;
    if (masks.bias) scores = scores + masks.bias;
    return masks.seen ? where(masks.seen, scores, -HUGE_VAL) : scores;
  };
  // History keeps these alive, so they only pass the gradient on, and a second set is computed.
  const bool has_history = grad_enabled;
  const Expr scores = make_scores();
  const Expr weights = composite(kWeights, {scores}, {}, [&] {
    return cast(softmax_or_zeros(has_history ? make_scores() : scores), v->dtype);
  });
  const Expr used = masks.kept ? where(masks.kept, weights, 0) : weights;
  Exprs arguments{scores, weights, used, v};
  if (masks.kept) arguments.push_back(masks.kept);
  return composite(kMix, std::move(arguments), MixAttributes{bool{masks.kept}},
                   [&] { return by_head(used, v, v->dtype); });
}

}  // namespace vj
