// Running sums, products, extremes and log-sums. Each is one monoid of the scan template.
#include <cmath>

#include "ops/reduce/product_gradient.h"
#include "ops/reduce/scaling.h"

namespace vj {
namespace {

// `x` must be in a type that the monoid accumulates in.
Expr scan(const Op& monoid, const Expr& x, const ScanAxis& direction, const Scalar& identity) {
  if (x->shape[direction.axis] > 1) return make_node({&monoid, x->dtype, x->shape, direction}, {x});
  return direction.exclusive ? constant_of({x}, x->shape, identity, x->dtype) : x;
}

Exprs cumsum_gradient(const Backward& b) { return {b.attributes<ScanAxis>().back().sum(b.seed)}; }

Exprs cumprod_gradient(const Backward& b) {
  return {running_product_gradient(b[0], b.seed, b.attributes<ScanAxis>())};
}

// For each i, the sum of weigh(terms[j], y[i], y[j]) over the j that the scan meets from i on.
// Weights must multiply along the way. A difference of running sums, or a sum of logarithms, would
// lose small terms beside large ones.
template <class F>
Expr sum_onwards(const Expr& terms, const Expr& y, const ScanAxis& direction, F weigh) {
  const auto join = [&](const Exprs& later, const Exprs& own) {
    return Exprs{own[0] + weigh(later[0], own[1], later[1]), own[1]};
  };
  return associative_scan(join, {terms, y}, direction.axis, !direction.reverse).front();
}

// While the extreme stays the same, each result is shared by the elements so far that reach it.
Exprs running_extreme_gradient(const Backward& b) {
  const ScanAxis direction = b.attributes<ScanAxis>().with(false);
  const Expr y =
      b.attributes<ScanAxis>().exclusive ? scan(*b.output->op, b[0], direction, false) : b.output;
  const Expr seed = b.attributes<ScanAxis>().inclusive_seed(b.seed);
  const auto same = [](const Expr& p, const Expr& q) {
    return equal(p, q) | (unary("isnan", p) & unary("isnan", q));
  };
  const Expr hits = reaches(b[0], y), so_far = direction.sum(hits);
  const Expr before_run = where(same(y, direction.delay(y, 1, false)), 0, so_far - 1);
  const Expr ties = so_far - cummax(before_run, direction.axis, direction.reverse, false);
  const Expr shares = sum_onwards(seed / ties, y, direction,
                                  [&](const Expr& term, const Expr& own, const Expr& later) {
                                    return where(same(own, later), term, 0);
                                  });
  return {where(hits, shares, 0)};
}

// The weights come from the running maxima and the sums below them. At a large offset, the results
// themselves have too few digits.
Exprs logcumsumexp_gradient(const Backward& b) {
  const ScanAxis direction = b.attributes<ScanAxis>();
  // Each ratio is at most 1. A part of -inf is a mask, and gets nothing.
  const auto share = [](const Expr& term, const Expr& part, const Expr& whole) {
    return term * unary("exp", where(equal(part, -HUGE_VAL), part, binary("gap", part, whole)));
  };
  const auto shrink = [&](const Expr& term, const Expr& own, const Expr& earlier) {
    return share(term, earlier, own);
  };
  const Expr peaks = detach(cummax(b[0], direction.axis, direction.reverse, false));
  const Expr own = share(full({}, 1.0, peaks->dtype, peaks->device), b[0], peaks);
  const Expr totals = sum_onwards(own, peaks, direction.back(), shrink);
  const Expr terms = divide_or_zero(direction.inclusive_seed(b.seed), totals);
  return {own * sum_onwards(terms, peaks, direction, share)};
}

constexpr Op kCumsum{.name = "cumsum",
                     .kind = Kind::Scan,
                     .gradient = cumsum_gradient,
                     .formula = "Sum",
                     .algebra = Algebra::RunningSum};
constexpr Op kCumprod{"cumprod", Kind::Scan, nullptr, "Product"};
constexpr Op kWideCumprod{"cumprod", Kind::Composite, cumprod_gradient};
constexpr Op kCummax{"cummax", Kind::Scan, running_extreme_gradient, "Max"};
constexpr Op kCummin{"cummin", Kind::Scan, running_extreme_gradient, "Min"};
constexpr Op kLogcumsumexp{"logcumsumexp", Kind::Scan, logcumsumexp_gradient, "LogSumExp"};

Expr running_extreme(const Op& op, const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  const ScanAxis direction{checked_axis(op.name, x, axis), reverse, exclusive};
  refuse_complex(op.name, x->dtype);
  const Scalar identity = &op == &kCummax ? lowest(x->dtype) : highest(x->dtype);
  const Expr y = scan(op, cast(x, word_type(x->dtype)), direction, identity);
  if (!exclusive || is_float(x->dtype)) return cast(y, x->dtype);
  // This keeps the identity of a wider integer within the dtype.
  return cast(binary(&op == &kCummax ? "maximum" : "minimum", y, identity), x->dtype);
}

}  // namespace

Expr cumsum(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  const ScanAxis direction{checked_axis(kCumsum.name, x, axis), reverse, exclusive};
  return cast(scan(kCumsum, cast(x, total_type(x->dtype)), direction, false), sum_type(x->dtype));
}

Expr cumprod(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  const ScanAxis direction{checked_axis(kCumprod.name, x, axis), reverse, exclusive};
  const Expr factors = cast(x, total_type(x->dtype));
  const auto compute = [&] {
    return cast(scan(kCumprod, cast(x, product_type(x->dtype)), direction, true), factors->dtype);
  };
  const Expr y = x->shape[direction.axis] > 1
                     ? composite(kWideCumprod, {factors}, direction, compute)
                     : scan(kCumprod, factors, direction, true);
  return cast(y, sum_type(x->dtype));
}

Expr cummax(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  return running_extreme(kCummax, x, axis, reverse, exclusive);
}

Expr cummin(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  return running_extreme(kCummin, x, axis, reverse, exclusive);
}

Expr logcumsumexp(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  const ScanAxis direction{checked_axis(kLogcumsumexp.name, x, axis), reverse, exclusive};
  const DType dtype = real_type(kLogcumsumexp.name, x->dtype);
  return cast(scan(kLogcumsumexp, cast(x, arithmetic_type(dtype)), direction, lowest(dtype)),
              dtype);
}

}  // namespace vj
