#include "ops/reduce/scaling.h"

namespace vj {
namespace {

constexpr int kSizeBits = 48;  // of more elements than any array has
constexpr int kMaxDepth = 4;   // of the nodes that are looked through

// A bound on |log2| of the finite elements that are not 0.
int exponent_bound(const Node& x, int depth) {
  const DType part = part_type(x.dtype);
  const int own = !is_float(part)          ? 8 * size_of(part)
                  : part == DType::Float16 ? 24
                  : part == DType::Float64 ? 1074
                                           : 149;
  if (depth == 0 || x.inputs.empty() || is_complex(x.dtype)) return own;
  const auto of = [&](size_t i) { return exponent_bound(*x.inputs[i].input, depth - 1); };
  const std::string_view op = x.kind() == Kind::Elementwise ? x.op->name : "";
  if (x.kind() == Kind::View || (op == "cast" && is_float(x.dtype))) return std::min(own, of(0));
  if (op == "square") return std::min(own, 2 * of(0));
  return op == "multiply" ? std::min(own, of(0) + of(1)) : own;
}

}  // namespace

DType exact_type(DType dtype) {
  if (is_inexact(dtype)) return arithmetic_type(dtype);
  return size_of(dtype) >= 4 ? DType::Float64 : default_float();
}

bool stays_in_range(const Expr& x, int power, DType working) {
  const int limit = part_type(working) == DType::Float64 ? 1022 : 126;
  return power * exponent_bound(*x, kMaxDepth) + kSizeBits <= limit;
}

Expr scale_for(const Expr& x, const Reduction& r, const Expr& floor) {
  const ScopedMode mode(grad_enabled, false);
  const Expr peak = r.max(unary("abs", x));
  return unary("unit_scale", floor ? binary("maximum", peak, floor) : peak);
}

Expr divide_or_zero(const Operand& x, const Expr& divisor) {
  const Expr zero = equal(divisor, 0);
  return where(zero, 0, x / where(zero, 1, divisor));
}

Expr below_peak(const Expr& x, const Expr& peak, DType working) {
  if (is_inexact(x->dtype)) return cast(x, working) - peak;
  return -cast(cast(peak, DType::UInt64) - cast(x, DType::UInt64), working);
}

}  // namespace vj
