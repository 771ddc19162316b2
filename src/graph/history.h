// When a node may forget its inputs, and when an update in place ends a history.
//
// A node is tracked while a gradient can flow from it to a marked node that a Var holds. An
// evaluated node keeps its inputs exactly as long as one of them is tracked. Counts are updated
// forwards when a mark comes or goes, so the cost is that of the nodes affected.
//
// A node that forgets keeps the ids of the held nodes it came from, and those note that
// they lost a user. That is enough never to return a gradient with a path missing.
#pragma once

#include "graph/node.h"

namespace vj {

// A Var that moves to other memory holds a node that `is_moved`. That keeps the first as its input
// for good, and the first stays the target, since earlier results lead to it.
inline Node& target_of(Node& node) { return node.is_moved ? *node.inputs[0].input : node; }

void add_mark(Node& held);
void remove_mark(Node& held);

// Calls `meet` once for each node that a gradient would flow to from `nodes`, and goes on past it
// if that returns true.
template <class Meet>
void walk_history(SmallVector<const Node*, 32> nodes, Meet meet) {
  const uint64_t visit = next_visit();
  while (!nodes.empty()) {
    const Node* user = nodes.back();
    nodes.pop_back();
    for (const Edge& edge : user->inputs) {
      Node& input = *edge.input;
      if (edge.differentiable() && std::exchange(input.visit, visit) != visit && meet(input))
        nodes.push_back(&input);
    }
  }
}

// Gives a pending node its value, and frees the history that nothing needs.
void commit(Node& node, Array value);

// Makes a pending node as if it had been made under no_grad. No gradient may be able to reach it.
void cut_history(Node& node);

// Whether the freed history of `node` could have led to `target`.
bool may_have_lost(const Node& node, const Node& target);

// Notes that `heir` is cut off from every target that `node` depends on.
void record_losses(Node& heir, const Node& node);

// Notes that an update has cut `leaf` off from `values` and the targets that they depend on, but
// for those up to the id `meant`.
void record_cut(Node& leaf, std::span<const Expr> values, uint64_t meant);

// Decides whether the updates in place of one marked Var keep its history, for a host that marks
// every Var. An update may be an optimiser's step, part of a running total, or part of a loss. The
// first two must let go of their history, and the last must keep it.
//
// It counts calls of grad, never launches. With no such call, it lets go only of a history that has
// come to hold very many nodes or very much memory.
class UpdatePolicy {
 public:
  enum class Verdict : uint8_t {
    Keep,
    Step,   // a new leaf, by the rule for any marked leaf
    Total,  // a new leaf, whose history was not meant to end
  };

  static void count_gradient() { ++gradients_; }

  // `is_target` says whether a gradient has been taken for the Var.
  Verdict on_update(const Node& old, const Node& value, bool is_target);

 private:
  struct Size {
    int64_t nodes = 0, bytes = 0;
  };

  bool has_grown_too_large(const Node& value);

  static inline uint64_t gradients_ = 0;

  uint64_t last_gradients_ = gradients_;
  int64_t steps_ = 0;    // updates with a call of grad since the one before
  int64_t updates_ = 0;  // since the Var was last a leaf
  int64_t next_measure_ = 0;
  Size start_;  // of its history, after the first few of those
  bool is_total_ = false;
};

}  // namespace vj
