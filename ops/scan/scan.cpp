// Running sums, products, extremes and log-sums. Each is one monoid of the scan template.
#include <cmath>

#include "ops/reduce/product_gradient.h"
#include "ops/reduce/scaling.h"

namespace vj {
namespace {

// `x` must be in a type that the monoid accumulates in.
Expr scan(const Op& monoid, const Expr& x, const Course& course, const Scalar& identity) {
  if (x->shape[course.axis] > 1)
    return make_node({&monoid, x->dtype, x->shape, course.params()}, {x});
  return course.exclusive ? constant_of({x}, x->shape, identity, x->dtype) : x;
}

Exprs cumsum_gradient(const Backward& b) { return {Course::of(*b.output).back().sum(b.seed)}; }

// The seed that the inclusive scan of the same input would have had.
Expr inclusive_seed(const Backward& b) {
  const Course course = Course::of(*b.output);
  return course.exclusive ? course.back().delay(b.seed, 1, false) : b.seed;
}

Exprs cumprod_gradient(const Backward& b) {
  return {running_product_gradient(b[0], b.seed, Course::of(*b.output))};
}

// For each i, the sum of weigh(terms[j], y[i], y[j]) over the j that the scan meets from i on.
// Weights must multiply along the way. A difference of running sums, or a sum of logarithms, would
// lose small terms beside large ones.
template <class F>
Expr sum_onwards(const Expr& terms, const Expr& y, const Course& course, F weigh) {
  const auto join = [&](const Exprs& later, const Exprs& own) {
    return Exprs{own[0] + weigh(later[0], own[1], later[1]), own[1]};
  };
  return associative_scan(join, {terms, y}, course.axis, !course.reverse).front();
}

// While the extreme stays the same, each result is shared by the elements so far that reach it.
Exprs running_extreme_gradient(const Backward& b) {
  const Course course = Course::of(*b.output).with(false);
  const Expr y =
      Course::of(*b.output).exclusive ? scan(*b.output->op, b[0], course, false) : b.output;
  const Expr seed = inclusive_seed(b);
  const auto same = [](const Expr& p, const Expr& q) {
    return equal(p, q) | (unary("isnan", p) & unary("isnan", q));
  };
  const Expr hits = reaches(b[0], y), so_far = course.sum(hits);
  const Expr before_run = where(same(y, course.delay(y, 1, false)), 0, so_far - 1);
  const Expr ties = so_far - cummax(before_run, course.axis, course.reverse, false);
  const Expr shares = sum_onwards(seed / ties, y, course,
                                  [&](const Expr& term, const Expr& own, const Expr& later) {
                                    return where(same(own, later), term, 0);
                                  });
  return {where(hits, shares, 0)};
}

// The weights come from the running maxima and the sums below them. At a large offset, the results
// themselves have too few digits.
Exprs logcumsumexp_gradient(const Backward& b) {
  const Course course = Course::of(*b.output);
  // Each ratio is at most 1. A part of -inf is a mask, and gets nothing.
  const auto share = [](const Expr& term, const Expr& part, const Expr& whole) {
    return term * unary("exp", where(equal(part, -HUGE_VAL), part, binary("gap", part, whole)));
  };
  const auto shrink = [&](const Expr& term, const Expr& own, const Expr& earlier) {
    return share(term, earlier, own);
  };
  const Expr peaks = detach(cummax(b[0], course.axis, course.reverse, false));
  const Expr own = share(full({}, 1.0, peaks->dtype, peaks->device), b[0], peaks);
  const Expr totals = sum_onwards(own, peaks, course.back(), shrink);
  return {own * sum_onwards(divide_or_zero(inclusive_seed(b), totals), peaks, course, share)};
}

constexpr Op kCumsum{"cumsum", Kind::Scan, cumsum_gradient, "Sum"};
constexpr Op kCumprod{"cumprod", Kind::Scan, nullptr, "Product"};
constexpr Op kWideCumprod{"cumprod", Kind::Composite, cumprod_gradient};
constexpr Op kCummax{"cummax", Kind::Scan, running_extreme_gradient, "Max"};
constexpr Op kCummin{"cummin", Kind::Scan, running_extreme_gradient, "Min"};
constexpr Op kLogcumsumexp{"logcumsumexp", Kind::Scan, logcumsumexp_gradient, "LogSumExp"};

Course checked_course(const Op& op, const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  refuse_fp8(op.name, x->dtype);
  return {normalize_axis(op.name, axis, x->rank()), reverse, exclusive};
}

// `bound` keeps the identity of a wider integer within the dtype.
Expr running_extreme(const Op& op, std::string_view bound, const Expr& x, const Course& course,
                     const Scalar& identity) {
  refuse_complex(op.name, x->dtype);
  const Expr y = scan(op, cast(x, word_type(x->dtype)), course, identity);
  return cast(course.exclusive && !is_float(x->dtype) ? binary(bound, y, identity) : y, x->dtype);
}

}  // namespace

Expr cumsum(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  const Course course = checked_course(kCumsum, x, axis, reverse, exclusive);
  const Expr y = scan(kCumsum, cast(x, total_type(x->dtype)), course, false);
  return is_float(x->dtype) ? cast(y, x->dtype) : y;
}

Expr cumprod(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  const Course course = checked_course(kCumprod, x, axis, reverse, exclusive);
  const Expr factors = cast(x, total_type(x->dtype));
  const auto compute = [&] {
    return cast(scan(kCumprod, cast(x, product_type(x->dtype)), course, true), factors->dtype);
  };
  const Expr y = x->shape[course.axis] > 1
                     ? composite(kWideCumprod, {factors}, course.params(), compute)
                     : scan(kCumprod, factors, course, true);
  return is_float(x->dtype) ? cast(y, x->dtype) : y;
}

Expr cummax(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  return running_extreme(kCummax, "maximum", x,
                         checked_course(kCummax, x, axis, reverse, exclusive), lowest(x->dtype));
}

Expr cummin(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  return running_extreme(kCummin, "minimum", x,
                         checked_course(kCummin, x, axis, reverse, exclusive), highest(x->dtype));
}

Expr logcumsumexp(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  const Course course = checked_course(kLogcumsumexp, x, axis, reverse, exclusive);
  const DType dtype = real_type(kLogcumsumexp.name, x->dtype);
  return cast(scan(kLogcumsumexp, cast(x, arithmetic_type(dtype)), course, lowest(dtype)), dtype);
}

}  // namespace vj
