#include "jit/inputs.h"

#include "autodiff/backward.h"
#include "graph/reachable.h"
#include "runtime/evaluate.h"

namespace vj {

bool InputGradient::passes_between(std::span<const Expr> inputs) const {
  return may_derive_from(items_at(inputs, reached), items_at(inputs, targets));
}

void evaluate_slices(std::span<const Expr> inputs) {
  constexpr int kMaxViews = 8;
  const auto is_view = [](const Node& x) { return x.kind() == Kind::View; };
  std::vector<Expr> slices;
  for (const Expr& node : inputs) {
    if (node->evaluated()) continue;
    const Node* base = evaluated_source(*node, is_view, kMaxViews);
    if (base != nullptr && node->size() < base->size()) slices.push_back(node);
  }
  if (!slices.empty()) evaluate(slices);
}

}  // namespace vj
