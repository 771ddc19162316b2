#include "graph/subgraph.h"

#include <algorithm>

#include "graph/memo.h"

namespace vj {

Subgraph::Subgraph(std::span<const Expr> inputs, std::span<const Expr> results,
                   uint64_t last_shared_id) {
  const uint64_t visit = next_visit();
  for (const Expr& input : inputs) input->visit = visit;
  std::vector<Node*> copied;
  const auto reach = [&](const Expr& node) {
    if (std::exchange(node->visit, visit) == visit) return;
    node->id <= last_shared_id ? shared_.push_back(node) : copied.push_back(node.get());
  };
  for (const Expr& result : results) reach(result);
  for (size_t done = 0; done < copied.size();) {
    for (const Edge& edge : copied[done++]->inputs) reach(edge.input);
  }
  std::sort(copied.begin(), copied.end(),
            [](const Node* a, const Node* b) { return a->id < b->id; });

  int count = 0;
  for (const Expr& node : inputs) node->slot = count++;
  for (const Expr& node : shared_) node->slot = count++;
  for (Node* node : copied) {
    node->slot = count++;
    Copy copy{static_cast<const NodeSpec&>(*node),
              node->device,
              {},
              node->bits,
              node->fault,
              node->attachment,
              node->value,
              node->evaluated() ? node->identity : nullptr,
              node->origin,
              false,
              node->is_operand,
              node->is_gradient,
              node->is_result,
              node->is_checked};
    if (node->evaluated() && !node->value.buffer->shared) node->value.buffer->read_only = true;
    for (const Edge& edge : node->inputs) {
      copy.inputs.push_back(edge.input->slot);
      copy.differentiable |= edge.differentiable();
    }
    looks_up_ |= node->op->memoised;
    copies_.push_back(std::move(copy));
  }
  for (const Expr& result : results) results_.push_back(result->slot);
}

std::vector<Expr> Subgraph::instantiate(std::vector<Expr> inputs) const {
  std::vector<Expr> nodes = std::move(inputs);
  nodes.reserve(nodes.size() + shared_.size() + copies_.size());
  nodes.insert(nodes.end(), shared_.begin(), shared_.end());
  for (const Copy& copy : copies_) {
    SmallVector<Expr, 4> operands;
    for (const int input : copy.inputs) operands.push_back(nodes[input]);
    const bool is_memoised = copy.spec.op->memoised && !operands.empty();
    if (is_memoised) {
      const std::span<const Expr> sources(operands.data(), operands.size() - 1);
      if (Expr known = recall(*copy.spec.op, sources, copy.spec.attributes)) {
        nodes.push_back(std::move(known));
        continue;
      }
    }
    Node& node = *nodes.emplace_back(
        make_unchecked(NodeSpec(copy.spec), operands, copy.device, copy.differentiable));
    node.bits = copy.bits;
    node.fault = copy.fault;
    node.attachment = copy.attachment;
    node.value = copy.value;
    node.is_operand = copy.is_operand;
    node.is_gradient = copy.is_gradient;
    node.is_result = copy.is_result;
    node.is_checked = copy.is_checked;
    node.identity = copy.identity;
    node.origin = copy.origin;
    if (is_memoised) remember(node);
  }
  std::vector<Expr> results;
  results.reserve(results_.size());
  for (const int result : results_) results.push_back(nodes[result]);
  return results;
}

Expr make_placeholder(const Node& like) {
  static constexpr Op kPlaceholder{"placeholder", Kind::Data};
  return make_node({&kPlaceholder, like.dtype, like.shape}, {}, like.device);
}

}  // namespace vj
