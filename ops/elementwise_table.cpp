// The table of elementwise ops. Formulas are kernel source; see codegen_templates/common/math.h.
#include <numbers>

#include "ops/ops.h"

namespace vj {
namespace {

using enum ElementwiseOp::Typing;
using P = const Point&;

constexpr ElementwiseOp row(std::string_view name, std::string_view python,
                            ElementwiseOp::Typing typing, std::string_view formula, int cost,
                            ElementwiseOp::Partial dx = nullptr,
                            ElementwiseOp::Partial dy = nullptr) {
  const int arity = formula.find("{1}") == std::string_view::npos ? 1 : 2;
  return {{name, Kind::Elementwise, elementwise_gradient, formula, cost},
          typing,
          arity,
          python,
          {dx, dy}};
}

// The part of the gradient that goes to `mine`. Ties share it, and NaN wins.
Expr share(P p, std::string_view reaches, const Expr& mine, const Expr& other) {
  const auto wins = [&](const Expr& x, const Expr& y) {
    return binary(reaches, x, y) | unary("isnan", x);
  };
  return where(wins(mine, other), where(wins(other, mine), p.g * 0.5, p.g), 0);
}

// At x = 0 the textbook forms give 0 * inf where the limit is 0.
Expr power_by_base(P p) {
  return p.g * p.y * binary("pow", where(equal(p.x, 0) & equal(p.y, 0), 1, p.x), p.y - 1);
}

Expr power_by_exponent(P p) {
  return p.g * p.out * unary("log", where(equal(p.x, 0) & at_most(0, p.y), 1, p.x));
}

// clang-format off
constexpr ElementwiseOp kTable[] = {
    row("add", "add", Any, "math::add({0}, {1})", 1, [](P p) { return p.g; }, [](P p) { return p.g; }),
    row("subtract", "sub", Numeric, "math::subtract({0}, {1})", 1, [](P p) { return p.g; }, [](P p) { return -p.g; }),
    row("multiply", "mul", Any, "math::multiply({0}, {1})", 1, [](P p) { return p.g * p.y; }, [](P p) { return p.g * p.x; }),
    row("divide", "truediv", Real, "{0} / {1}", 8, [](P p) { return p.g / p.y; }, [](P p) { return -(p.g / p.y) * p.out; }),
    row("floor_divide", "floordiv", Numeric, "math::floor_divide({0}, {1})", 30),
    row("remainder", "mod", Numeric, "math::remainder({0}, {1})", 30,
        [](P p) { return p.g; }, [](P p) { return -p.g * binary("floor_divide", p.x, p.y); }),
    row("pow", "pow", Numeric, "math::power({0}, {1})", 60, power_by_base, power_by_exponent),
    row("maximum", "", Any, "math::maximum({0}, {1})", 1,
        [](P p) { return share(p, "greater_equal", p.x, p.y); }, [](P p) { return share(p, "greater_equal", p.y, p.x); }),
    row("minimum", "", Any, "math::minimum({0}, {1})", 1,
        [](P p) { return share(p, "less_equal", p.x, p.y); }, [](P p) { return share(p, "less_equal", p.y, p.x); }),
    row("atan2", "", Real, "math::atan2({0}, {1})", 40,
        [](P p) { return p.g * p.y / (p.x * p.x + p.y * p.y); }, [](P p) { return -p.g * p.x / (p.x * p.x + p.y * p.y); }),

    row("negative", "neg", Numeric, "math::negative({0})", 1, [](P p) { return -p.g; }),
    row("positive", "pos", Numeric, "{0}", 0, [](P p) { return p.g; }),
    row("abs", "abs", Any, "math::abs({0})", 1, [](P p) { return p.g * unary("sign", p.x); }),
    row("sign", "", Numeric, "math::sign({0})", 2),
    row("relu", "", Numeric, "math::relu({0})", 1, [](P p) { return where(at_most(p.x, 0), 0, p.g); }),
    row("square", "", Numeric, "math::multiply({0}, {0})", 1, [](P p) { return p.g * (p.x * 2); }),
    row("cube", "", Numeric, "math::multiply(math::multiply({0}, {0}), {0})", 2, [](P p) { return p.g * (p.x * p.x * 3); }),
    row("reciprocal", "", Real, "1 / {0}", 6, [](P p) { return -p.g * p.out * p.out; }),
    row("sqrt", "", Real, "math::sqrt({0})", 8, [](P p) { return p.g / (p.out * 2); }),
    row("rsqrt", "", Real, "1 / math::sqrt({0})", 14, [](P p) { return p.g * -0.5 * unary("cube", p.out); }),
    row("exp", "", Real, "math::exp({0})", 10, [](P p) { return p.g * p.out; }),
    row("expm1", "", Real, "math::expm1({0})", 20, [](P p) { return p.g * unary("exp", p.x); }),
    row("log", "", Real, "math::log({0})", 20, [](P p) { return p.g / p.x; }),
    row("log1p", "", Real, "math::log1p({0})", 25, [](P p) { return p.g / (p.x + 1); }),
    row("log2", "", Real, "math::log2({0})", 20, [](P p) { return p.g / (p.x * std::numbers::ln2); }),
    row("sin", "", Real, "math::sin({0})", 30, [](P p) { return p.g * unary("cos", p.x); }),
    row("cos", "", Real, "math::cos({0})", 30, [](P p) { return -p.g * unary("sin", p.x); }),
    row("tan", "", Real, "math::tan({0})", 40, [](P p) { return p.g * (p.out * p.out + 1); }),
    row("tanh", "", Real, "math::tanh({0})", 16, [](P p) { return p.g * (1 - p.out * p.out); }),
    row("sigmoid", "", Real, "math::sigmoid({0})", 18, [](P p) { return p.g * p.out * (1 - p.out); }),
    row("erf", "", Real, "math::erf({0})", 25,
        [](P p) { return p.g * (2 * std::numbers::inv_sqrtpi) * unary("exp", -(p.x * p.x)); }),
    row("floor", "", Any, "math::floor({0})", 1),
    row("ceil", "", Any, "math::ceil({0})", 1),
    row("round", "", Any, "math::rint({0})", 1),
    row("trunc", "", Any, "math::trunc({0})", 1),

    row("equal", "eq", Compare, "{0} == {1}", 1),
    row("not_equal", "ne", Compare, "{0} != {1}", 1),
    row("less", "lt", Compare, "{0} < {1}", 1),
    row("less_equal", "le", Compare, "{0} <= {1}", 1),
    row("greater", "gt", Compare, "{0} > {1}", 1),
    row("greater_equal", "ge", Compare, "{0} >= {1}", 1),
    row("isnan", "", Compare, "{0} != {0}", 1),
    row("isinf", "", Compare, "math::is_infinite({0})", 1),
    row("isfinite", "", Compare, "math::subtract({0}, {0}) == 0", 2),

    row("logical_and", "", Logic, "{0} && {1}", 1),
    row("logical_or", "", Logic, "{0} || {1}", 1),
    row("logical_xor", "", Logic, "{0} != {1}", 1),
    row("logical_not", "", Logic, "!{0}", 1),
    row("bitwise_and", "and", Bits, "{0} & {1}", 1),
    row("bitwise_or", "or", Bits, "{0} | {1}", 1),
    row("bitwise_xor", "xor", Bits, "{0} ^ {1}", 1),
    row("bitwise_invert", "invert", Bits, "math::invert({0})", 1),
    row("bitwise_left_shift", "lshift", Integer, "math::shift_left({0}, {1})", 2),
    row("bitwise_right_shift", "rshift", Integer, "math::shift_right({0}, {1})", 2),
};
// clang-format on

}  // namespace

std::span<const ElementwiseOp> elementwise_ops() { return kTable; }

}  // namespace vj
