#include "graph/graph.h"

#include <algorithm>

#include "graph/step_loop.h"

namespace vj {
namespace {

bool in_memory(const Node& node) {
  return node.evaluated() || node.kind() == Kind::Transfer || node.kind() == Kind::Collective ||
         node.kind() == Kind::Data;
}

[[gnu::always_inline]] inline std::span<const Edge> operands(const Node& node) {
  return in_memory(node) ? std::span<const Edge>() : node.value_inputs();
}

// Such as a learning rate, which is no work to repeat.
bool is_constant(const Node& node) {
  const bool renames = node.kind() == Kind::View && !node.inputs[0].input->evaluated();
  return (renames ? *node.inputs[0].input : node).kind() == Kind::Constant;
}

// Whether anything else refers to the one part of an Insert, which a snapshot has already taken.
bool shares_part(const Node& insert) {
  const Node* base = insert.inputs[0].input.get();
  for (const Node* node = insert.inputs[1].input.get();
       node != base && !in_memory(*node) && !is_constant(*node);
       node = node->inputs[0].input.get()) {
    if (node->references > 2) return true;
    if (node->kind() != Kind::View) break;
  }
  return false;
}

// Only such a one could be computed and not stored.
bool is_large_call(const Node& node) {
  return node.device.is_cuda() && node.inputs.size() > 1 &&
         may_take_epilogue(*node.op, *node.inputs[1].input, node.size());
}

const Dims& details_of(const Node& node) {
  return in_memory(node) ? node.value.layout.strides : node.attributes.words();
}

int alignment_of(const Node& node) {
  if (!node.evaluated()) return 16;
  return 1 << std::countr_zero(reinterpret_cast<uintptr_t>(node.first_element()) | 16);
}

}  // namespace

Snapshot::Snapshot(std::span<const Expr> roots) {
  struct Frame {
    Node* node;
    std::span<const Edge> left;  // the operands that are still to be reached
  };
  SmallVector<Frame, kUsualNodes> stack;
  const uint64_t visit = next_visit();
  const auto reach = [&](Node& node) {
    if (std::exchange(node.visit, visit) == visit) return;
    const std::span<const Edge> left = operands(node);
    left.empty() ? add(node) : stack.push_back({&node, left});
  };
  for (const Expr& root : roots) {
    reach(*root);
    while (!stack.empty()) {
      Frame& top = stack.back();
      if (top.left.empty()) {
        add(*top.node);
        stack.pop_back();
      } else {
        reach(*std::exchange(top.left, top.left.subspan(1)).front().input);
      }
    }
    if (!in_memory(*root)) roles_[root->slot] |= kOutput;
  }
  if (has_results_) add_other_results(visit);
  if (std::ranges::any_of(roles_, [](uint8_t role) { return (role & kRecurs) != 0; }))
    cut_recurrences();
  if (has_large_calls_) find_calls_needed_later(visit);
}

// A call runs once, so each Result that is still in use gets its value then.
void Snapshot::add_other_results(uint64_t visit) {
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if (nodes_[i]->kind() != Kind::Call || !nodes_[i]->op->multi_output) continue;
    for (const Edge* edge = nodes_[i]->users; edge != nullptr; edge = edge->next) {
      Node& user = *edge->user;
      if (std::exchange(user.visit, visit) != visit) add(user);
      roles_[user.slot] |= kOutput;
    }
  }
}

// State may also be read a step late, when its Var has moved on and only pending nodes refer to it.
void Snapshot::cut_recurrences() {
  std::vector<int> references(nodes_.size(), 1);  // from within this snapshot
  for (const int input : inputs_) ++references[input];
  for (size_t i = 0; i < nodes_.size(); ++i) {
    if ((roles_[i] & kRecurs) != 0 && nodes_[i]->references > references[i] &&
        !nodes_[i]->is_operand)
      roles_[i] |= kWantedAgain;
  }
}

// A Var or a node elsewhere may lead to one through nodes that stay pending. So may a backward pass
// that is yet to come.
void Snapshot::find_calls_needed_later(uint64_t visit) {
  const bool is_forward =
      std::ranges::none_of(roles_, [](uint8_t role) { return (role & kGradient) != 0; });
  std::vector<int> references(nodes_.size(), 1);  // from within, by nodes that will let go
  for (size_t i = nodes_.size(); i-- > 0;) {
    const Node& node = *nodes_[i];
    if (in_memory(node)) continue;
    const bool is_needed = (roles_[i] & kOutput) == 0 && node.references > references[i];
    if (is_large_call(node) && (is_needed || (is_forward && node.tracked())))
      roles_[i] |= kNeededLater;
    if (is_needed && node.kind() != Kind::Call) continue;
    for (const Edge& edge : node.inputs) {
      if (edge.input->visit == visit) ++references[edge.input->slot];
    }
  }
}

void Snapshot::add(Node& node) {
  node.slot = static_cast<int>(nodes_.size());
  nodes_.emplace_back(&node);
  key_words_ += 2 + node.shape.size() + details_of(node).size();
  uint8_t role = 0;
  if (!in_memory(node)) {
    // Without this rule, state that is only ever read through a fused user (an optimiser's
    // momentum) would be recomputed from its first step at every step.
    if (node.computed > 0) role |= kRepeatsWork;
    if (node.computed > 1) role |= kRecurs;
    for (const Edge& edge : operands(node)) {
      inputs_.push_back(edge.input->slot);
      role |= roles_[edge.input->slot] & (kRepeatsWork | kRecurs);
    }
    if (node.holders > 0 && is_constant(node)) role = 0;
    if (node.marks > 0 || (node.holders > 0 && role != 0)) role |= kWantedAgain;
    if (node.op->memoised) role |= kOutput;
    if (node.is_gradient) role |= kGradient;
    has_large_calls_ |= is_large_call(node);
    if (node.kind() == Kind::Insert && node.inputs.size() == 2 && shares_part(node))
      role |= kSharesPart;
    has_results_ |= node.kind() == Kind::Result;
  } else if (!node.evaluated()) {
    transfers_.emplace_back(&node);
  }
  roles_.push_back(role);
}

Snapshot::Key Snapshot::key() const {
  Key key;
  key.resize_for_overwrite(key_words_ + (inputs_.size() + 1) / 2);
  int64_t* word = key.data();
  *word++ = std::ssize(nodes_);
  for (size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = *nodes_[i];
    const Dims& details = details_of(node);
    *word++ = in_memory(node) ? alignment_of(node) : reinterpret_cast<intptr_t>(node.op);
    *word++ = static_cast<int64_t>(node.dtype) |
              (roles_[i] & (kOutput | kWantedAgain | kGradient | kSharesPart | kNeededLater)) << 8 |
              std::ssize(node.shape) << 16 | std::ssize(details) << 24 |
              std::ssize(operands(node)) << 40;
    for (const int64_t size : node.shape) *word++ = size;
    for (const int64_t detail : details) *word++ = detail;
  }
  if (inputs_.size() % 2 != 0) key.back() = 0;
  std::memcpy(word, inputs_.data(), inputs_.size() * sizeof(int));
  return key;
}

Graph Snapshot::graph() const {
  Graph graph;
  graph.reserve(nodes_.size());
  auto next_input = inputs_.begin();
  for (size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = *nodes_[i];
    GraphNode& copy = graph.emplace_back(GraphNode{static_cast<const NodeSpec&>(node)});
    copy.inputs.assign(next_input, next_input + std::ssize(operands(node)));
    next_input += std::ssize(copy.inputs);
    copy.is_output = (roles_[i] & kOutput) != 0;
    copy.wanted_again = (roles_[i] & kWantedAgain) != 0;
    copy.is_gradient = (roles_[i] & kGradient) != 0;
    copy.is_needed_later = (roles_[i] & kNeededLater) != 0;
    copy.shares_part = (roles_[i] & kSharesPart) != 0;
    copy.is_input = in_memory(node);
    copy.has_fault = !copy.is_input && node.fault != nullptr;
    if (node.attributes.holds<StepLoopAttributes>())
      copy.steps = std::static_pointer_cast<const StepLoop>(node.attachment);
    if (copy.is_input) {
      copy.strides = node.evaluated() ? node.value.layout.strides : row_major_strides(node.shape);
      copy.alignment = alignment_of(node);
    }
  }
  return graph;
}

}  // namespace vj
