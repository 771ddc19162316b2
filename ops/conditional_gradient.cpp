#include "ops/conditional_gradient.h"

#include "ops/transform/vmap.h"

namespace vj {
namespace {

Exprs gate_seed(const Backward& b) { return {only_if(b[1], b.seed)}; }

template <Expr (*Gate)(const Expr& x, const Expr& condition)>
std::vector<Mapped> map_gate(const MappedCall& m) {
  const bool is_shared = !m[1].is_batched && m[1].value->rank() == 0;
  return {Gate(m.stacked(0), is_shared ? m[1].value : m.broadcastable(1, m.node.rank()))};
}

Expr zeroed(const Expr& x, const Expr& condition) { return only_if(condition, x); }

constexpr Op kOnlyIf{
    .name = "where", .kind = Kind::Composite, .gradient = gate_seed, .vmap = map_gate<zeroed>};
constexpr Op kGated{
    .name = "cond", .kind = Kind::Composite, .gradient = gate_seed, .vmap = map_gate<gated>};
constexpr Op kSparseGradient{
    .name = "copy",
    .kind = Kind::Composite,
    .gradient = [](const Backward& b) { return Exprs{as_sparse(b.seed)}; },
    .vmap = [](const MappedCall& m) { return std::vector<Mapped>{as_sparse(m[0].value)}; }};

bool is_negation_of(const Node& a, const Node& b) {
  return a.op->algebra == Algebra::Not && !a.inputs.empty() && a.inputs[0].input.get() == &b;
}

template <class F>
Expr marked(const Expr& condition, const Expr& gradient, F value) {
  const Expr both = both_hold(condition, condition_of(gradient));
  if (!is_sparse_condition(both)) return composite(kOnlyIf, {gradient, both}, {}, value);
  return as_sparse(is_sparse_condition(condition) ? gradient : value());
}

bool has_constant_slope(const Node& node) {
  constexpr std::array kPlainSlopes{Algebra::Identity, Algebra::Cast, Algebra::Add,
                                    Algebra::Subtract, Algebra::Gap,  Algebra::Negate,
                                    Algebra::Where,    Algebra::Sum};
  return std::ranges::count(kPlainSlopes, node.op->algebra) > 0;
}

}  // namespace

// The condition is an array if it has been mapped.
Expr only_if(const Expr& condition, const Expr& gradient) {
  if (!condition) return gradient;
  const auto value = [&] { return where(condition, gradient, 0); };
  if (condition->rank() > 0 && !is_sparse_condition(condition)) return as_sparse(value());
  return marked(condition, gradient, value);
}

Expr with_condition(const Expr& condition, const Expr& gradient) {
  return condition ? marked(condition, gradient, [&] { return gradient; }) : gradient;
}

Expr as_sparse(const Expr& x) {
  if (x->op == &kSparseGradient || !is_inexact(x->dtype)) return x;
  return composite(kSparseGradient, {x}, {}, [&] { return x; });
}

// A sparse gradient stands for its own.
Expr condition_of(const Expr& gradient) {
  if (gradient->op == &kSparseGradient) return gradient;
  return gradient->op == &kOnlyIf && !gradient->inputs.empty() ? gradient->inputs[1].input : Expr{};
}

bool is_sparse_condition(const Expr& condition) {
  return condition && condition->op == &kSparseGradient;
}

Expr keep_zeros(const Node& node, const Expr& seed, const Expr& gradient) {
  const Kind kind = node.kind();
  if ((kind != Kind::Elementwise && kind != Kind::Reduce && kind != Kind::Composite) ||
      has_constant_slope(node) || gradient.get() == seed.get() || condition_of(gradient) ||
      seed->rank() > gradient->rank())
    return as_sparse(gradient);
  Shape shape = seed->shape;  // a composite may have dropped last axes
  shape.resize(gradient->rank(), 1);
  const auto spans = [](int64_t own, int64_t size) { return own == size || own == 1; };
  if (!std::ranges::equal(shape, gradient->shape, spans)) return as_sparse(gradient);
  return as_sparse(where(equal(reshape(seed, shape), 0) & unary("isnan", gradient), 0, gradient));
}

Expr gated(const Expr& x, const Expr& condition) {
  const bool is_literal = x->kind() == Kind::Constant && !x->is_result;
  if (!grad_enabled || !is_inexact(x->dtype) || is_literal) return x;
  return composite(kGated, {x, condition}, {}, [&] { return x; });
}

Expr negation(const Expr& condition) {
  const bool is_negated = condition->op->algebra == Algebra::Not && !condition->inputs.empty() &&
                          condition->inputs[0].input->dtype == DType::Bool;
  return is_negated ? condition->inputs[0].input : unary("logical_not", condition);
}

Expr either_holds(const Expr& a, const Expr& b) {
  if (!a || !b || is_negation_of(*a, *b) || is_negation_of(*b, *a)) return {};
  if (is_sparse_condition(a) || a.get() == b.get()) return a;
  return is_sparse_condition(b) ? b : binary("logical_or", a, b);
}

Expr both_hold(const Expr& a, const Expr& b) {
  if (!a || !b) return a ? a : b;
  if (is_sparse_condition(a) || a.get() == b.get()) return a;
  return is_sparse_condition(b) ? b : a & b;
}

}  // namespace vj
