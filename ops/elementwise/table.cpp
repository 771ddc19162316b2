// The table of elementwise ops. Formulas are kernel source; see codegen_templates/common/math.h.
#include <numbers>

#include "ops/reduce/scaling.h"

namespace vj {
namespace {

using enum Typing::Takes;
using Works = Typing::Works;
using Gives = Typing::Gives;
using P = const Point&;
using std::numbers::inv_sqrtpi, std::numbers::ln10, std::numbers::ln2;

constexpr int kReal = kBool | kInteger | kFloat, kAll = kReal | kComplex;
constexpr std::string_view kReals = "real numbers";

constexpr Typing Any{kAll};
constexpr Typing Ordered{kReal, kReals};
constexpr Typing Numeric{kAll & ~kBool, "integers, floats or complex numbers"};
constexpr Typing RealNumeric{kInteger | kFloat, "integers or floats"};
constexpr Typing Inexact{kAll, {}, Works::Inexact};
constexpr Typing Real{kReal, kReals, Works::Inexact};
constexpr Typing Stored{kReal, kReals, Works::Stored};
constexpr Typing Part{kAll, {}, Works::Promoted, Gives::Part};
constexpr Typing InexactPart{kAll, {}, Works::Inexact, Gives::Part};
constexpr Typing Parts{kReal, kReals, Works::Inexact, Gives::Complex};
constexpr Typing Test{kAll, {}, Works::Promoted, Gives::Bool};
constexpr Typing Ordering{kReal, kReals, Works::Promoted, Gives::Bool};
constexpr Typing RealTest{kReal, kReals, Works::Inexact, Gives::Bool};
constexpr Typing Logic{kAll, {}, Works::Bool};
constexpr Typing Bits{kBool | kInteger, "integers or bool"};
constexpr Typing Integer{kInteger, "integers"};

constexpr ElementwiseOp row(std::string_view name, std::string_view python, const char* doc,
                            Typing typing, std::string_view formula, int cost,
                            ElementwiseOp::Partial dx = nullptr,
                            ElementwiseOp::Partial dy = nullptr) {
  const int arity = formula.find("{1}") == std::string_view::npos ? 1 : 2;
  return {{name, Kind::Elementwise, elementwise_gradient, formula, cost},
          typing,
          arity,
          python,
          doc,
          {dx, dy}};
}

constexpr ElementwiseOp known_as(Algebra algebra, ElementwiseOp op) {
  op.algebra = algebra;
  return op;
}

constexpr ElementwiseOp with_range(std::string_view range, ElementwiseOp op) {
  op.range = range;
  return op;
}

constexpr ElementwiseOp with_quick(std::string_view formula, int cost, ElementwiseOp op) {
  op.quick_formula = formula, op.quick_cost = cost;
  return op;
}

Expr over(const Expr& x, const Operand& y);
Expr by_dividend(P p) { return over(p.g, p.y); }
Expr by_divisor(P p) { return -over(p.g, p.y) * p.out; }

// The division of a gradient rule. Gradients are often zero or tiny, and a GPU's correctly rounded
// division is then several times as slow.
constexpr ElementwiseOp kGradientQuotient = known_as(
    Algebra::Quotient,
    row("divide", "", nullptr, Inexact, "math::fast_divide({0}, {1})", 8, by_dividend, by_divisor));

Expr over(const Expr& x, const Operand& y) { return apply(kGradientQuotient, x, y); }

constexpr ElementwiseOp kTerm =
    known_as(Algebra::Term,
             row(
                 "multiply", "", nullptr, Any, "math::multiply({0}, {1})", 1,
                 [](P p) { return terms_of(p.g, p.y); }, [](P p) { return terms_of(p.g, p.x); }));

// The part of the gradient that goes to `mine`. Ties share it, and NaN wins.
Expr share(P p, std::string_view reaches, const Expr& mine, const Expr& other) {
  const auto wins = [&](const Expr& x, const Expr& y) {
    return binary(reaches, x, y) | unary("isnan", x);
  };
  return where(wins(mine, other), where(wins(other, mine), p.g * 0.5, p.g), 0);
}

// At x = 0 and at infinities, the textbook forms give 0 * inf where the limit is 0.
Expr power_by_base(P p) {
  const Expr base = where(equal(p.x, 0) & equal(p.y, 0), 1, p.x);
  // y - 1 would round a small y, so the division by x is then a step of its own.
  const Expr divides = less(unary("abs", p.y), 0.5) & binary("not_equal", base, 0);
  const Expr power = binary("pow", base, where(divides & unary("isfinite", base), p.y, p.y - 1));
  const Expr factor = where(unary("isinf", p.y) & equal(power, 0), 0, p.y);
  return p.g * (factor * power / where(divides, base, 1));
}

Expr power_by_exponent(P p) {
  const Expr flat =
      (equal(p.x, 0) & at_most(0, unary("real", p.y))) | (unary("isinf", p.x) & equal(p.out, 0));
  return p.g * p.out * unary("log", where(flat, 1, p.x));
}

Expr seed(P p) { return p.g; }
Expr if_first(P p) { return where(equal(p.out, p.x), p.g, 0); }
Expr if_second(P p) { return where(equal(p.out, p.x), 0, p.g); }
Expr root_slope(P p) { return over(p.g, p.out * 2); }
Expr inverse_root_slope(P p) { return p.g * -0.5 * p.out * p.out * p.out; }
Expr erf_slope(P p) { return p.g * (2 * inv_sqrtpi) * unary("exp", -(p.x * p.x)); }
Expr times_i(const Expr& x) { return x * Scalar(std::complex<double>(0, 1)); }

// g / sqrt(low * high), for the inverse of a function. That is g / derivative(out), which is less
// accurate, but knows which side of a branch cut a complex `x` is on.
Expr inverse_slope(P p, std::string_view derivative, const Expr& low, const Expr& high) {
  const Expr slope = unary("rsqrt", low) * unary("rsqrt", high);
  if (!is_complex(p.x->dtype)) return p.g * slope;
  const Expr opposed = less(unary("real", slope * unary(derivative, p.out)), 0);
  return p.g * where(equal(unary("imag", low), 0) & opposed, -slope, slope);
}

Expr asinh_slope(P p) {
  if (!is_complex(p.x->dtype)) return p.g / binary("hypot", p.x, 1);
  return inverse_slope(p, "cosh", 1 - times_i(p.x), 1 + times_i(p.x));
}

// g * side / (x^2 + y^2), with no square formed.
Expr angle_slope(P p, const Expr& side) {
  const Expr radius = binary("hypot", p.x, p.y);
  return p.g * divide_or_zero(divide_or_zero(where(unary("isinf", side), 0, side), radius), radius);
}

// g * side / hypot(x, y), in halves where that overflows.
Expr radius_slope(P p, const Expr& side) {
  const Expr overflows = unary("isinf", p.out);
  const auto fitted = [&](const Expr& x) { return where(overflows, x * 0.5, x); };
  return p.g * divide_or_zero(fitted(side), binary("hypot", fitted(p.x), fitted(p.y)));
}

// g / (1 + x^2), with no square formed.
Expr atan_slope(P p) {
  if (is_complex(p.x->dtype)) return p.g / (1 + times_i(p.x)) / (1 - times_i(p.x));
  const Expr radius = binary("hypot", p.x, 1);
  return over(over(p.g, radius), radius);
}

// 1 / cosh(x)^2. From the output, as 1 - tanh(x)^2, it would cancel.
Expr tanh_slope(const Expr& x) {
  if (!is_complex(x->dtype)) return unary("tanh_slope", x);
  const Expr decay = unary("square", unary("exp", where(less(unary("real", x), 0), x, -x)));
  return decay * 4 / unary("square", decay + 1);
}

// Whether a product, say, keeps this value for its own gradient.
bool feeds_call(const Node& node) {
  for (const Edge* edge = node.users; edge != nullptr; edge = edge->next) {
    const Node& user = *edge->user;
    if (user.kind() == Kind::Call || (user.kind() == Kind::View && feeds_call(user))) return true;
  }
  return false;
}

// Between two products, the argument would be a second array to keep for each layer. So the slope
// then comes from the result, and is exact only to within a rounding of 1.
Expr tanh_gradient(P p) {
  return p.g * (feeds_call(*p.node) ? (1 - p.out) * (1 + p.out) : tanh_slope(p.x));
}

Expr sigmoid_gradient(P p) {
  return p.g * (feeds_call(*p.node) ? p.out * (1 - p.out) : unary("sigmoid_slope", p.x));
}

Expr sign_slope(P p) {
  if (!is_complex(p.x->dtype)) return {};
  return divide_or_zero(p.g - conj(p.out * p.out * p.g), unary("abs", p.x) * 2);
}

// Equal infinities share the gradient, as other equal numbers do.
Expr weighted(P p, const Expr& mine, const Expr& other) {
  return p.g * unary("sigmoid", binary("gap", mine, other));
}

// clang-format off
constexpr ElementwiseOp kTable[] = {
    with_range("{0} + {1}", known_as(Algebra::Add, row("add", "add", "x + y.", Any, "math::add({0}, {1})", 1, seed, seed))),
    with_range("{0} - {1}", known_as(Algebra::Subtract, row("subtract", "sub", "x - y.", Numeric, "math::subtract({0}, {1})", 1, seed, [](P p) { return -p.g; }))),
    known_as(Algebra::Gap, row("gap", "", nullptr, Real, "{0} == {1} ? 0 : {0} - {1}", 3, seed, [](P p) { return -p.g; })),
    known_as(Algebra::Tie, row("tie", "", nullptr, Real, "{0} == 0 ? 1 : 0", 2)),
    known_as(Algebra::Multiply, row("multiply", "mul", "x * y.", Any, "math::multiply({0}, {1})", 1,
        [](P p) { return p.g * p.y; }, [](P p) { return p.g * p.x; })),
    known_as(Algebra::Divide, row("divide", "truediv", "x / y. Integers give float32.", Inexact, "{0} / {1}", 8, by_dividend, by_divisor)),
    row("floor_divide", "floordiv", "x // y. An integer over 0 gives 0.", RealNumeric, "math::floor_divide({0}, {1})", 30),
    row("remainder", "mod", "x % y, with the sign of y. An integer over 0 gives 0.", RealNumeric, "math::remainder({0}, {1})", 30,
        seed, [](P p) { return -p.g * binary("floor_divide", p.x, p.y); }),
    row("fmod", "", "The remainder with the sign of x. An integer over 0 gives 0.", RealNumeric, "math::truncated_remainder({0}, {1})", 30,
        seed, [](P p) { return -p.g * unary("rint", (p.x - p.out) / p.y); }),
    row("truncated_divide", "", nullptr, Integer, "math::truncated_quotient({0}, {1})", 30),
    known_as(Algebra::Power, row("pow", "pow", "x ** y. An integer to a negative power is truncated.", Numeric, "math::power({0}, {1})", 60, power_by_base, power_by_exponent)),
    row("maximum", "", "The greater of x and y. NaN wins.", Ordered, "math::maximum({0}, {1})", 1,
        [](P p) { return share(p, "greater_equal", p.x, p.y); }, [](P p) { return share(p, "greater_equal", p.y, p.x); }),
    row("minimum", "", "The lesser of x and y. NaN wins.", Ordered, "math::minimum({0}, {1})", 1,
        [](P p) { return share(p, "less_equal", p.x, p.y); }, [](P p) { return share(p, "less_equal", p.y, p.x); }),
    row("fmax", "", "The greater of x and y. NaN loses.", Ordered, "{0} < {1} || {0} != {0} ? {1} : {0}", 3, if_first, if_second),
    row("fmin", "", "The lesser of x and y. NaN loses.", Ordered, "{0} > {1} || {0} != {0} ? {1} : {0}", 3, if_first, if_second),
    row("atan2", "", "The angle whose tangent is x / y, from -pi to pi.", Real, "math::atan2({0}, {1})", 40,
        [](P p) { return angle_slope(p, p.y); }, [](P p) { return angle_slope(p, -p.x); }),
    row("hypot", "", "sqrt(x**2 + y**2), without overflow.", Real, "math::hypot({0}, {1})", 25,
        [](P p) { return radius_slope(p, p.x); }, [](P p) { return radius_slope(p, p.y); }),
    with_quick("quick_logaddexp({0}, {1})", 15, row("logaddexp", "", "log(exp(x) + exp(y)), without overflow.", Real, "math::logaddexp({0}, {1})", 40,
        [](P p) { return weighted(p, p.x, p.y); }, [](P p) { return weighted(p, p.y, p.x); })),
    row("copysign", "", "The magnitude of x with the sign of y.", Real, "math::copysign({0}, {1})", 1,
        [](P p) { return p.g * unary("sign", p.x) * unary("sign", p.out); }),
    row("nextafter", "", "The float next to x, towards y.", Stored, "math::nextafter({0}, {1})", 10, seed),
    row("complex", "", "x + iy, from real x and y.", Parts, "math::complex({0}, {1})", 0,
        [](P p) { return unary("real", p.g); }, [](P p) { return unary("imag", p.g); }),

    known_as(Algebra::Negate, row("negative", "neg", "-x.", Numeric, "math::negative({0})", 1, [](P p) { return -p.g; })),
    row("positive", "pos", "+x.", Numeric, "{0}", 0, seed),
    with_range("{0}.magnitude()", row("abs", "abs", "The magnitude of x.", Part, "math::abs({0})", 1, [](P p) { return p.g * unary("sign", conj(p.x)); })),
    row("sign", "", "x / abs(x), or 0 at 0.", Numeric, "math::sign({0})", 2, sign_slope),
    row("real", "", "The real part.", Part, "math::real({0})", 0, seed),
    row("imag", "", "The imaginary part.", Part, "math::imag({0})", 0, [](P p) { return times_i(p.g); }),
    row("conj", "", "The complex conjugate.", Any, "math::conj({0})", 1, [](P p) { return conj(p.g); }),
    row("angle", "", "The argument of a complex number, from -pi to pi.", InexactPart, "math::atan2(math::imag({0}), math::real({0}))", 40,
        [](P p) { return divide_or_zero(times_i(p.g), p.x); }),
    known_as(Algebra::Rectifies, row("relu", "", "maximum(x, 0).", RealNumeric, "math::relu({0})", 1, [](P p) { return where(at_most(p.x, 0), 0, p.g); })),
    known_as(Algebra::KeepsZero, row("square", "", "x * x.", Numeric, "math::multiply({0}, {0})", 1, [](P p) { return p.g * (p.x * 2); })),
    known_as(Algebra::KeepsZero, row("cube", "", "x * x * x.", Numeric, "math::multiply(math::multiply({0}, {0}), {0})", 2,
        [](P p) { return p.g * (p.x * p.x * 3); })),
    row("reciprocal", "", "1 / x.", Inexact, "1 / {0}", 6, [](P p) { return -p.g * p.out * p.out; }),
    row("sqrt", "", "The square root.", Inexact, "math::sqrt({0})", 8, root_slope),
    row("rsqrt", "", "1 / sqrt(x).", Inexact, "math::inverse_root({0})", 8, inverse_root_slope),
    row("pow_half", "", nullptr, Real, "math::sqrt(math::unsigned_for_root({0}))", 10, root_slope),
    row("pow_minus_half", "", nullptr, Real, "math::inverse_root(math::unsigned_for_root({0}))", 10, inverse_root_slope),
    row("pow_four", "", nullptr, Real, "math::whole_power<4>({0})", 2, [](P p) { return p.g * (unary("cube", p.x) * 4); }),
    row("pow_five", "", nullptr, Real, "math::whole_power<5>({0})", 3, [](P p) { return p.g * (unary("pow_four", p.x) * 5); }),
    row("pow_six", "", nullptr, Real, "math::whole_power<6>({0})", 3, [](P p) { return p.g * (unary("pow_five", p.x) * 6); }),
    row("cbrt", "", "The cube root.", Real, "math::cbrt({0})", 20, [](P p) { return p.g / (p.out * p.out * 3); }),

    known_as(Algebra::Exp, row("exp", "", "e ** x.", Inexact, "math::exp({0})", 10, [](P p) { return p.g * p.out; })),
    row("exp2", "", "2 ** x.", Real, "math::exp2({0})", 10, [](P p) { return p.g * p.out * ln2; }),
    row("expm1", "", "exp(x) - 1, accurate near 0.", Inexact, "math::expm1({0})", 20, [](P p) { return p.g * unary("exp", p.x); }),
    row("log", "", "The natural logarithm.", Inexact, "math::log({0})", 20, [](P p) { return over(p.g, p.x); }),
    row("log1p", "", "log(1 + x), accurate near 0.", Inexact, "math::log1p({0})", 25, [](P p) { return over(p.g, p.x + 1); }),
    row("log2", "", "The logarithm to base 2.", Inexact, "math::log2({0})", 20, [](P p) { return over(p.g * (1 / ln2), p.x); }),
    row("log10", "", "The logarithm to base 10.", Inexact, "math::log10({0})", 20, [](P p) { return over(p.g * (1 / ln10), p.x); }),
    with_quick("quick_sigmoid({0})", 4, known_as(Algebra::Sigmoid, row("sigmoid", "", "1 / (1 + exp(-x)).", Real, "math::sigmoid({0})", 18, sigmoid_gradient))),
    with_quick("quick_sigmoid_slope({0})", 6, row("sigmoid_slope", "", nullptr, Real, "math::sigmoid_slope({0})", 20, [](P p) { return -p.g * p.out * unary("tanh", p.x * 0.5); })),
    with_quick("quick_tanh_slope({0})", 3, row("tanh_slope", "", nullptr, Real, "math::sigmoid_slope({0} * 2) * 4", 22, [](P p) { return p.g * p.out * unary("tanh", p.x) * -2; })),
    row("erf", "", "The error function.", Real, "math::erf({0})", 25, erf_slope),
    row("erfc", "", "1 - erf(x), accurate for large x.", Real, "math::erfc({0})", 40, [](P p) { return -erf_slope(p); }),
    row("erfinv", "", "The inverse of erf.", Real, "math::inverse_erf({0})", kCostOfCalls, [](P p) { return p.g * (0.5 / inv_sqrtpi) * unary("exp", p.out * p.out); }),
    row("lgamma", "", "The logarithm of the gamma function's magnitude.", Real, "math::log_gamma({0})", kCostOfCalls, [](P p) { return p.g * unary("digamma", p.x); }),
    row("digamma", "", "The derivative of lgamma.", Real, "-math::hurwitz_zeta({0}, 1)", kCostOfCalls, [](P p) { return p.g * binary("zeta", p.x, 2); }),
    row("zeta", "", nullptr, Real, "math::hurwitz_zeta({0}, {1})", kCostOfCalls, [](P p) { return -p.g * p.y * binary("zeta", p.x, p.y + 1); }),

    row("deg2rad", "", "Degrees as radians.", Real, "math::times({0}, 0.017453292519943295)", 1, [](P p) { return unary("deg2rad", p.g); }),
    row("rad2deg", "", "Radians as degrees.", Real, "math::times({0}, 57.29577951308232)", 1, [](P p) { return unary("rad2deg", p.g); }),
    row("sin", "", "The sine.", Inexact, "math::sin({0})", 30, [](P p) { return p.g * unary("cos", p.x); }),
    row("cos", "", "The cosine.", Inexact, "math::cos({0})", 30, [](P p) { return -p.g * unary("sin", p.x); }),
    row("tan", "", "The tangent.", Inexact, "math::tan({0})", 40, [](P p) { return p.g * (is_complex(p.x->dtype) ? tanh_slope(times_i(p.x)) : p.out * p.out + 1); }),
    row("asin", "", "The inverse sine.", Inexact, "math::asin({0})", 30,
        [](P p) { return inverse_slope(p, "cos", 1 - p.x, 1 + p.x); }),
    row("acos", "", "The inverse cosine.", Inexact, "math::acos({0})", 30,
        [](P p) { return -inverse_slope(p, "sin", 1 - p.x, 1 + p.x); }),
    row("atan", "", "The inverse tangent.", Inexact, "math::atan({0})", 30, atan_slope),
    row("sinh", "", "The hyperbolic sine.", Inexact, "math::sinh({0})", 25, [](P p) { return p.g * unary("cosh", p.x); }),
    row("cosh", "", "The hyperbolic cosine.", Inexact, "math::cosh({0})", 20, [](P p) { return p.g * unary("sinh", p.x); }),
    with_quick("quick_tanh({0})", 15, row("tanh", "", "The hyperbolic tangent.", Inexact, "math::tanh({0})", 16, tanh_gradient)),
    row("asinh", "", "The inverse hyperbolic sine.", Inexact, "math::asinh({0})", 40, asinh_slope),
    row("acosh", "", "The inverse hyperbolic cosine.", Inexact, "math::acosh({0})", 40,
        [](P p) { return inverse_slope(p, "sinh", p.x - 1, p.x + 1); }),
    row("atanh", "", "The inverse hyperbolic tangent.", Inexact, "math::atanh({0})", 40,
        [](P p) { return p.g / (1 - p.x) / (1 + p.x); }),

    row("mantissa", "", nullptr, Inexact, "{0} * math::unit_scale(math::greatest_part({0}))", 4),
    row("exponent", "", nullptr, InexactPart, "math::exponent(math::greatest_part({0}))", 6),
    row("ldexp", "", nullptr, Inexact, "math::load_exponent({0}, math::real({1}))", 10),
    row("unit_scale", "", nullptr, Real, "math::unit_scale({0})", 3),

    row("floor", "", "The nearest whole number at or below x.", Ordered, "math::floor({0})", 1),
    row("ceil", "", "The nearest whole number at or above x.", Ordered, "math::ceil({0})", 1),
    row("rint", "", "The nearest whole number; of two, the even one.", Any, "math::rint({0})", 1),
    row("trunc", "", "The nearest whole number towards 0.", Ordered, "math::trunc({0})", 1),

    with_range("{0} == {1}", row("equal", "eq", "x == y.", Test, "{0} == {1}", 1)),
    with_range("!({0} == {1})", row("not_equal", "ne", "x != y.", Test, "{0} != {1}", 1)),
    with_range("{0} < {1}", row("less", "lt", "x < y.", Ordering, "{0} < {1}", 1)),
    with_range("!({1} < {0})", row("less_equal", "le", "x <= y.", Ordering, "{0} <= {1}", 1)),
    with_range("{1} < {0}", row("greater", "gt", "x > y.", Ordering, "{0} > {1}", 1)),
    with_range("!({0} < {1})", row("greater_equal", "ge", "x >= y.", Ordering, "{0} >= {1}", 1)),
    row("within", "", nullptr, Ordering, "math::is_within({0}, {1})", 1),
    row("isnan", "", "Whether x is NaN, in either part.", Test, "{0} != {0}", 1),
    row("isinf", "", "Whether x is infinite, in either part.", Test, "math::is_infinite({0})", 1),
    row("isfinite", "", "Whether x is neither NaN nor infinite.", Test, "math::subtract({0}, {0}) == 0", 2),
    row("signbit", "", "Whether the sign bit is set, as it is for -0.0.", RealTest, "math::signbit({0})", 1),

    with_range("{0} & {1}", known_as(Algebra::And, row("logical_and", "", "Whether x and y are both nonzero.", Logic, "{0} && {1}", 1))),
    with_range("{0} | {1}", known_as(Algebra::Or, row("logical_or", "", "Whether x or y is nonzero.", Logic, "{0} || {1}", 1))),
    row("logical_xor", "", "Whether just one of x and y is nonzero.", Logic, "{0} != {1}", 1),
    with_range("!{0}", known_as(Algebra::Not, row("logical_not", "", "Whether x is zero.", Logic, "!{0}", 1))),
    with_range("{0} & {1}", known_as(Algebra::And, row("bitwise_and", "and", "x & y.", Bits, "{0} & {1}", 1))),
    with_range("{0} | {1}", known_as(Algebra::Or, row("bitwise_or", "or", "x | y.", Bits, "{0} | {1}", 1))),
    row("bitwise_xor", "xor", "x ^ y.", Bits, "{0} ^ {1}", 1),
    with_range("!{0}", known_as(Algebra::Not, row("bitwise_invert", "invert", "~x.", Bits, "math::invert({0})", 1))),
    row("bitwise_left_shift", "lshift", "x << y. A count out of range gives 0.", Integer, "math::shift_left({0}, {1})", 2),
    row("bitwise_right_shift", "rshift", "x >> y, which keeps the sign of x.", Integer, "math::shift_right({0}, {1})", 2),
};
// clang-format on

}  // namespace

Expr terms_of(const Expr& x, const Expr& y) { return apply(kTerm, x, y); }

std::span<const ElementwiseOp> elementwise_ops() { return kTable; }

}  // namespace vj
