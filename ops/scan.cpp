// Running sums, products, extremes and log-sums. Each is one monoid of the scan template.
#include "ops/course.h"

namespace vj {
namespace {

// `x` must be in a type that the monoid accumulates in.
Expr scan(const Op& monoid, const Expr& x, const Course& course, const Scalar& identity) {
  if (x->shape[course.axis] > 1)
    return make_node({&monoid, x->dtype, x->shape, course.params()}, {x});
  return course.exclusive ? constant_of({x}, x->shape, identity, x->dtype) : x;
}

Exprs cumsum_gradient(const Backward& b) { return {Course::of(*b.output).back().sum(b.seed)}; }

// In a logarithmic number of steps that only multiply, so every derivative is right at zeros.
Expr cumprod_by_doubling(Expr x, const Course& course) {
  if (course.exclusive) x = course.delay(x, 1, true);
  for (int64_t steps = 1; steps < x->shape[course.axis]; steps *= 2)
    x = x * course.delay(x, steps, true);
  return x;
}

Exprs cumprod_second_gradient(const Backward& b) {
  const auto product = [&](const Exprs& x) {
    return cumprod_by_doubling(x[0], Course::of(*b.output));
  };
  const auto first = [&](const Exprs& x) { return differentiate(product, {x[0]}, x[1]).front(); };
  return differentiate(first, {b[0], b[1]}, b.seed);
}

constexpr Op kCumprodGradient{"cumprod_gradient", Kind::Composite, cumprod_second_gradient};

// Divides the products by each factor. The first zero instead gets the products that leave it out.
Exprs cumprod_gradient(const Backward& b) {
  const Course course = Course::of(*b.output);
  return {composite(kCumprodGradient, {b[0], b.seed}, course.params(), [&] {
    const Expr zero = equal(b[0], 0);
    const Expr first = zero & equal(course.with(true).sum(zero), 0);
    const Expr without =
        cumprod(where(first, 1, b[0]), course.axis, course.reverse, course.exclusive);
    const Expr total = course.back().sum(b.seed * conj(b.output));
    return where(zero, course.back().sum(b.seed * conj(without)),
                 where(equal(total, 0), 0, total / conj(b[0])));
  })};
}

// The inclusive scan of the same input, and the seed that it would have had.
std::pair<Expr, Expr> as_inclusive(const Backward& b) {
  const Course course = Course::of(*b.output);
  if (!course.exclusive) return {b.output, b.seed};
  return {scan(*b.output->op, b[0], course.with(false), false),
          course.back().delay(b.seed, 1, false)};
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
  const auto [y, seed] = as_inclusive(b);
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

Exprs logcumsumexp_gradient(const Backward& b) {
  const auto [y, seed] = as_inclusive(b);
  // Each ratio is at most 1. A part of -inf is a mask, and gets nothing.
  const auto share = [](const Expr& term, const Expr& part, const Expr& whole) {
    const Expr drop = where(unary("isinf", part), binary("minimum", part, 0), part - whole);
    return term * unary("exp", drop);
  };
  return {share(sum_onwards(seed, y, Course::of(*b.output), share), b[0], y)};
}

constexpr Op kCumsum{"cumsum", Kind::Scan, cumsum_gradient, "Sum"};
constexpr Op kCumprod{"cumprod", Kind::Scan, cumprod_gradient, "Product"};
constexpr Op kCummax{"cummax", Kind::Scan, running_extreme_gradient, "Max"};
constexpr Op kCummin{"cummin", Kind::Scan, running_extreme_gradient, "Min"};
constexpr Op kLogcumsumexp{"logcumsumexp", Kind::Scan, logcumsumexp_gradient, "LogSumExp"};

Course checked_course(const Op& op, const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  refuse_fp8(op.name, x->dtype);
  return {normalize_axis(op.name, axis, x->rank()), reverse, exclusive};
}

Expr running_total(const Op& op, const Expr& x, const Course& course, const Scalar& identity) {
  const Expr y = scan(op, cast(x, total_type(x->dtype)), course, identity);
  return is_float(x->dtype) ? cast(y, x->dtype) : y;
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
  return running_total(kCumsum, x, checked_course(kCumsum, x, axis, reverse, exclusive), false);
}

Expr cumprod(const Expr& x, int64_t axis, bool reverse, bool exclusive) {
  return running_total(kCumprod, x, checked_course(kCumprod, x, axis, reverse, exclusive), true);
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
