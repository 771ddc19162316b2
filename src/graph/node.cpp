#include "graph/node.h"

#include <algorithm>

#include "base/flags.h"

namespace vj {
namespace {

void link(Edge& edge) {
  Node& input = *edge.input;
  edge.next = std::exchange(input.users, &edge);
  edge.link = &input.users;
  if (edge.next != nullptr) edge.next->link = &edge.next;
  if (input.tracked()) ++edge.user->tracked_inputs;
}

void unlink(Edge& edge) {
  if (!edge.differentiable()) return;
  *edge.link = edge.next;
  if (edge.next != nullptr) edge.next->link = edge.link;
  edge.link = nullptr;
}

}  // namespace

Expr make_node(NodeSpec spec, std::vector<Expr> inputs) {
  const Device device = inputs.front()->device;
  for (const Expr& input : inputs) check_same_device(spec.op->name, device, input->device);
  return make_node(std::move(spec), std::move(inputs), device);
}

Expr make_node(NodeSpec spec, std::vector<Expr> inputs, Device device) {
  static uint64_t last_id = 0;
  check_shape(spec.op->name, spec.shape);
  Expr node(new Node{std::move(spec), device, ++last_id});
  ++stats.live_nodes;
  node->is_gradient = in_backward;
  node->epoch = current_epoch;

  const bool differentiable =
      grad_enabled && node->op->gradient != nullptr && is_float(node->dtype);
  const size_t arguments = inputs.size() - (node->kind() == Kind::Composite ? 1 : 0);
  node->inputs.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    Edge& edge = node->inputs[i];
    edge.input = std::move(inputs[i]);
    edge.user = node.get();
    if (const Node& input = *edge.input; !input.evaluated()) {
      node->depth = std::max(node->depth, input.depth + 1);
      node->epochs = std::max(node->epochs, input.epochs + (input.epoch == current_epoch ? 0 : 1));
    }
    if (differentiable && i < arguments && is_float(edge.input->dtype)) link(edge);
  }
  return node;
}

Expr make_data(DType dtype, Shape shape, Device device, Array value) {
  static constexpr Op kData{"data", Kind::Data};
  Expr node = make_node({&kData, dtype, std::move(shape)}, {}, device);
  node->value = std::move(value);
  return node;
}

void drop_inputs(Node& node, size_t first) {
  // Freeing a shared buffer runs its owner's code, so the node is made consistent before that.
  std::vector<Expr> dropped;
  dropped.reserve(node.inputs.size() - first);
  while (node.inputs.size() > first) {
    unlink(node.inputs.back());
    dropped.push_back(std::move(node.inputs.back().input));
    node.inputs.pop_back();
  }
}

uint64_t next_visit() {
  static uint64_t last = 0;
  return ++last;
}

void destroy(Node* node) noexcept {
  thread_local std::vector<Node*>* doomed = nullptr;
  for (Edge& edge : node->inputs) unlink(edge);
  --stats.live_nodes;
  if (doomed != nullptr) {
    doomed->push_back(node);
    return;
  }
  std::vector<Node*> queue;
  doomed = &queue;
  delete node;
  while (!queue.empty()) {
    const Node* next = queue.back();
    queue.pop_back();
    delete next;
  }
  doomed = nullptr;
}

}  // namespace vj
