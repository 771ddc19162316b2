#include "jit/inputs.h"

#include "autodiff/backward.h"
#include "runtime/evaluate.h"

namespace vj {

bool InputGradient::passes_between(std::span<const Expr> inputs) const {
  const auto pick = [&](const std::vector<int>& numbers) {
    std::vector<Expr> picked;
    picked.reserve(numbers.size());
    for (const int number : numbers) picked.push_back(inputs[number]);
    return picked;
  };
  return may_derive_from(pick(reached), pick(targets));
}

void evaluate_slices(std::span<const Expr> inputs) {
  constexpr int kMaxViews = 8;
  std::vector<Expr> slices;
  for (const Expr& node : inputs) {
    const Node* base = node.get();
    for (int i = 0; i < kMaxViews && !base->evaluated() && base->kind() == Kind::View; ++i)
      base = base->inputs[0].input.get();
    if (!node->evaluated() && base->evaluated() && node->size() < base->size())
      slices.push_back(node);
  }
  if (!slices.empty()) evaluate(slices);
}

}  // namespace vj
