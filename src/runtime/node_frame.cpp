#include "runtime/node_frame.h"

#include <algorithm>
#include <map>

#include "graph/history.h"

namespace vj {
namespace {

// Of the references to `old`, those that go once `heir` lets go of its inputs.
int references_through(const Node& heir, const Node& old) {
  int count = 0;
  SmallVector<const Node*, 8> going{&heir};
  std::map<const Node*, int> lost;  // by each node that has several
  while (!going.empty()) {
    const Node* node = going.back();
    going.pop_back();
    for (const Edge& edge : node->inputs) {
      const Node* input = edge.input.get();
      if (input == &old) {
        ++count;
      } else if (!input->evaluated() &&
                 (input->references == 1 || ++lost[input] == input->references)) {
        going.push_back(input);
      }
    }
  }
  return count;
}

}  // namespace

NodeFrame::NodeFrame(const Plan& plan, std::span<Expr> nodes, std::span<const Entry> constants)
    : plan_(plan), nodes_(nodes) {
  entries.resize(nodes.size());
  for (size_t n = 0; n < nodes.size(); ++n) {
    if (!nodes[n]) {
      if (!constants.empty()) entries[n] = constants[n];
      continue;
    }
    Node& node = *nodes[n];
    fill_entry(entries[n], node);
    node.computed = std::min(node.computed + 1, 2);
    takes_gradient_ |= node.is_gradient && !node.evaluated() && node.tracked();
  }
  takes_gradient_ &= constants.empty();  // or else the caller has only the nodes that it wants
  if (takes_gradient_) find_wanted(plan);
}

// Marks the nodes whose values something outside this evaluation may ask for.
void NodeFrame::find_wanted(const Plan& plan) {
  const uint64_t visit = next_visit();
  for (size_t n = 0; n < nodes_.size(); ++n) {
    if (!nodes_[n]) continue;
    nodes_[n]->visit = visit;
    nodes_[n]->slot = static_cast<int>(n);
  }
  const auto each_input = [&](int n, auto f) {
    if (!nodes_[n]) return;
    for (const Edge& edge : nodes_[n]->inputs) {
      if (edge.input->visit == visit) f(edge.input->slot);
    }
  };
  std::vector<int> references(nodes_.size(), 1);  // from within
  for (int n = 0; n < std::ssize(nodes_); ++n) each_input(n, [&](int i) { ++references[i]; });
  wanted_.resize(nodes_.size());
  for (size_t n = 0; n < nodes_.size(); ++n)
    wanted_[n] = nodes_[n] && nodes_[n]->references > references[n];
  for (auto n = plan.inlined.rbegin(); n != plan.inlined.rend(); ++n) {
    if (wanted_[*n]) each_input(*n, [&](int i) { wanted_[i] = true; });
  }
}

// History would pin a gradient's intermediate values, and those that it has just used, for the
// sake of another gradient that is rarely taken. They are left pending instead, and so freed
// after their last reader. A forward value that does get computed again is kept, unless it is one
// of a chain of updates, which would each have to be copied.
bool NodeFrame::is_left_pending(int n) const {
  const Node& node = *nodes_[n];
  if (node.holders > 0 || node.requested) return false;
  if (node.is_recomputed) return true;
  if (!node.tracked()) return false;
  return node.is_gradient || std::ranges::binary_search(plan_.donors, n) ||
         (takes_gradient_ && !wanted_[n] && node.computed == 1);
}

void NodeFrame::computed(int node, const Dims& strides) {
  if (!nodes_[node] || is_left_pending(node)) return;
  commit(*nodes_[node], {entries[node].buffer, {entries[node].offset, strides}});
}

// A node with a value must be about to die: only `node` leads to it, and will let go.
bool NodeFrame::can_donate(int donor, int node) const {
  const auto& [buffer, offset, bits, fault] = entries[donor];
  if (!buffer->can_hold_a_result_at(offset)) return false;
  if (!nodes_[donor] || !nodes_[donor]->evaluated()) return buffer.use_count() == 1;
  const Node& old = *nodes_[donor];
  const Node& heir = *nodes_[node];
  if (heir.evaluated() || heir.tracked_inputs > 0 || is_left_pending(node)) return false;
  return buffer.use_count() == 2 && old.references == 1 + references_through(heir, old);
}

void NodeFrame::released(std::span<const int> nodes) {
  for (const int n : nodes) nodes_[n] = {};
}

}  // namespace vj
