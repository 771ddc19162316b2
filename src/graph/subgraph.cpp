#include "graph/subgraph.h"

#include <algorithm>

#include "graph/memo.h"
#include "graph/reachable.h"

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

  int count = 0;
  for (const Expr& node : inputs) node->slot = count++;
  for (const Expr& node : shared_) node->slot = count++;
  for (Node* node : oldest_first(std::move(copied))) {
    node->slot = count++;
    Copy copy{.spec = *node,
              .details = *node,
              .device = node->device,
              .attachment = node->attachment,
              .value = node->value,
              .identity = node->evaluated() ? node->identity : nullptr,
              .is_gradient = node->is_gradient};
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
        make_copy(copy.spec, copy.details, operands, copy.device, copy.differentiable));
    node.attachment = copy.attachment;
    node.value = copy.value;
    node.identity = copy.identity;
    node.is_gradient = copy.is_gradient;
    if (is_memoised) remember(node);
  }
  return items_at(nodes, results_);
}

Expr make_placeholder(DType dtype, Shape shape, Device device) {
  static constexpr Op kPlaceholder{"placeholder", Kind::Data};
  return make_node({&kPlaceholder, dtype, std::move(shape)}, {}, device);
}

}  // namespace vj
