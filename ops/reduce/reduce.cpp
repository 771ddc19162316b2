// Reductions. Four monoids are primitive; the rest is composed, and fuses into one kernel.
#include "ops/products/products.h"
#include "ops/reduce/product_gradient.h"
#include "ops/reduce/reduction.h"

namespace vj {
namespace {

Over same_axes(const Backward& b) { return {b.attributes<ReduceAttributes>().axes, true}; }

Exprs extreme_gradient(const Backward& b) {
  const Expr winners = reaches(b[0], b.output);
  return {where(winners, b.seed / sum(winners, same_axes(b)), 0)};
}

Exprs prod_gradient(const Backward& b) {
  return {product_gradient(b[0], b.seed, b.attributes<ReduceAttributes>().axes)};
}

constexpr Op kSum{.name = "sum",
                  .kind = Kind::Reduce,
                  .gradient = sum_gradient,
                  .formula = "Sum",
                  .algebra = Algebra::Sum};
constexpr Op kConvolvedSum{"sum", Kind::Composite, sum_gradient};
constexpr Op kProduct{"prod", Kind::Reduce, nullptr, "Product"};
constexpr Op kWideProduct{"prod", Kind::Composite, prod_gradient};
constexpr Op kMax{.name = "max",
                  .kind = Kind::Reduce,
                  .gradient = extreme_gradient,
                  .formula = "Max",
                  .algebra = Algebra::Max};
constexpr Op kMin{.name = "min",
                  .kind = Kind::Reduce,
                  .gradient = extreme_gradient,
                  .formula = "Min",
                  .algebra = Algebra::Min};

Expr extreme(std::string_view op, const Op& monoid, const Expr& x, const Reduction& r) {
  refuse_complex(op, x->dtype);
  if (r.count == 0) {
    fail(ErrorKind::Value, "{}: axes {} of {} hold no element", op, to_string(r.axes),
         to_string(x->shape));
  }
  return r.apply(monoid, cast(x, word_type(x->dtype)));
}

Expr first_extreme(std::string_view op, const Op& monoid, const Expr& x, const Over& over) {
  const Reduction r(op, x, over);
  const ScopedMode mode(grad_enabled, false);
  Shape reduced(x->rank(), 1);
  for (const int64_t axis : r.axes) reduced[axis] = x->shape[axis];
  const DType dtype = index_type(r.count);
  const Expr index = cast(reshape(iota(r.count, x->device), reduced), dtype);
  const Expr winners = reaches(x, extreme(op, monoid, x, r));
  return r.finish(r.apply(kMin, where(winners, index, r.count)), DType::Int64);
}

}  // namespace

bool Reduction::has_short_runs(const Expr& x) const {
  constexpr int64_t kManyRuns = 256, kLeastSize = 1 << 18;
  return x->size() >= kLeastSize && x->size() == count * element_count(kept) && run > 1 &&
         run <= kShortRun && count >= run * kManyRuns;
}

const int64_t* Reduction::first_of_run() const {
  auto last = std::ssize(kept);
  while (kept[last - 1] == 1) --last;
  return std::ranges::lower_bound(axes, last);
}

Expr Reduction::sum(const Expr& x) const {
  return has_short_runs(x) ? vj::sum(vj::sum(x, across_runs()), within_runs()) : apply(kSum, x);
}

Expr Reduction::max(const Expr& x) const {
  return has_short_runs(x) ? vj::max(vj::max(x, across_runs()), within_runs()) : apply(kMax, x);
}

Expr sum(const Expr& x, const Over& over) {
  const Reduction r("sum", x, over);
  const Expr terms = cast(x, total_type(x->dtype));
  Expr convolved = as_convolution(terms, r.kept);
  const Expr y =
      convolved ? composite(kConvolvedSum, {terms}, {}, [&] { return convolved; }) : r.sum(terms);
  return r.finish(y, sum_type(x->dtype));
}

Expr prod(const Expr& x, const Over& over) {
  const Reduction r("prod", x, over);
  const Expr factors = cast(x, total_type(x->dtype));
  const auto compute = [&] {
    return cast(r.apply(kProduct, cast(x, product_type(x->dtype)), true), factors->dtype);
  };
  const Expr y = r.count == 1
                     ? factors
                     : composite(kWideProduct, {factors}, ReduceAttributes{r.axes}, compute);
  return r.finish(y, sum_type(x->dtype));
}

Expr max(const Expr& x, const Over& over) {
  const Reduction r("max", x, over);
  return r.finish(extreme("max", kMax, x, r), x->dtype);
}

Expr min(const Expr& x, const Over& over) {
  const Reduction r("min", x, over);
  return r.finish(extreme("min", kMin, x, r), x->dtype);
}

Expr absmax(const Expr& x, const Over& over) {
  const Reduction r("absmax", x, over);
  return r.finish(extreme("absmax", kMax, unary("abs", widen(x)), r), part_type(x->dtype));
}

Expr any(const Expr& x, const Over& over) {
  const Reduction r("any", x, over);
  return r.finish(r.apply(kMax, cast(cast(x, DType::Bool), DType::Int32), false), DType::Bool);
}

Expr all(const Expr& x, const Over& over) {
  const Reduction r("all", x, over);
  return r.finish(r.apply(kMin, cast(cast(x, DType::Bool), DType::Int32), true), DType::Bool);
}

Expr argmax(const Expr& x, const Over& over) { return first_extreme("argmax", kMax, x, over); }

Expr argmin(const Expr& x, const Over& over) { return first_extreme("argmin", kMin, x, over); }

}  // namespace vj
