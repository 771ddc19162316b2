#include "graph/history.h"

#include <algorithm>

#include "graph/memo.h"

namespace vj {
namespace {

// So many updates, or steps, may always be parts of one loss.
constexpr int64_t kMaxParts = 4;
// What further updates may add to a history. A pending node holds no array.
constexpr int64_t kMaxAddedNodes = 1 << 16, kMaxAddedBytes = int64_t{2} << 30;
constexpr int64_t kMaxUpdatesPerMeasure = 64;

void forget_inputs(Node& node) {
  record_losses(node, node);
  drop_inputs(node);
}

// Tells the users of `start` that it became tracked (+1) or untracked (-1), and so on from them.
// Returns the evaluated nodes left with no tracked input.
std::vector<Expr> spread_tracking(Node& start, int change) {
  std::vector<Expr> untracked;
  std::vector<Node*> stack{&start};
  while (!stack.empty()) {
    const Node* node = stack.back();
    stack.pop_back();
    for (const Edge* edge = node->users; edge != nullptr; edge = edge->next) {
      Node& user = *edge->user;
      const bool was_tracked = user.tracked();
      user.tracked_inputs += change;
      if (user.tracked() != was_tracked) stack.push_back(&user);
      if (user.tracked_inputs == 0 && user.evaluated() && !user.is_moved)
        untracked.emplace_back(&user);
    }
  }
  return untracked;
}

}  // namespace

void record_losses(Node& heir, const Node& node) {
  if (&heir != &node) heir.lost.add(node.lost);
  walk_history({&node}, [&](Node& input) {
    heir.lost.add(input.lost);
    heir.marked = std::max(heir.marked, input.marked);
    if (input.holders > 0) {
      input.lost_user = true;
      heir.lost.add(input.id);
    }
    return true;
  });
}

void record_cut(Node& leaf, std::span<const Expr> values, uint64_t meant) {
  const auto meet = [&](Node& node) {
    // It stands for a Var that is older than all that jit records, and that has history of its own.
    const bool is_placeholder = node.kind() == Kind::Data && !node.evaluated();
    if (is_placeholder ? meant > 0 : node.id <= meant) return false;
    leaf.lost.add(node.lost, meant);
    if (node.holders > 0 || is_placeholder) {
      node.lost_user = node.lost_by_update = true;
      leaf.lost.add(node.id);
    }
    return true;
  };
  SmallVector<const Node*, 32> met;
  for (const Expr& value : values) {
    if (meet(*value)) met.push_back(value.get());
  }
  walk_history(std::move(met), meet);
}

void add_mark(Node& held) {
  Node& node = target_of(held);
  const bool was_tracked = node.tracked();
  ++node.marks;
  if (!was_tracked) spread_tracking(node, +1);
}

void remove_mark(Node& held) {
  Node& node = target_of(held);
  --node.marks;
  if (node.tracked()) return;
  std::vector<Expr> untracked = spread_tracking(node, -1);
  // Oldest first, so that each walk in forget_inputs stops at the nodes already done.
  std::ranges::sort(untracked, {}, &Node::id);
  for (const Expr& user : untracked) forget_inputs(*user);
}

void commit(Node& node, Array value) {
  if (node.evaluated()) return;  // another thread got there first
  if (node.op->memoised) hold_memoised(node);
  node.value = std::move(value);
  if (node.tracked_inputs == 0) {
    forget_inputs(node);
  } else if (node.kind() == Kind::Composite) {
    drop_inputs(node, node.inputs.size() - 1);
  }
}

void cut_history(Node& node) {
  if (node.kind() == Kind::Result) return;  // which follows its owner
  unlink_inputs(node);
  if (std::exchange(node.tracked_inputs, 0) > 0 && !node.tracked()) spread_tracking(node, -1);
}

// A measure walks the whole history, so they come further and further apart.
bool UpdatePolicy::has_grown_too_large(const Node& value) {
  if (++updates_ <= kMaxParts || updates_ < next_measure_) return false;
  next_measure_ = updates_ + std::min(updates_ / 4, kMaxUpdatesPerMeasure);
  Size size;
  if (value.tracked_inputs > 0) {
    walk_history({&value}, [&](const Node& node) {
      ++size.nodes;
      if (node.evaluated() && node.kind() != Kind::View) size.bytes += node.bytes();
      return node.tracked_inputs > 0;
    });
  }
  if (updates_ == kMaxParts + 1) start_ = size;
  return size.nodes - start_.nodes > kMaxAddedNodes || size.bytes - start_.bytes > kMaxAddedBytes;
}

UpdatePolicy::Verdict UpdatePolicy::on_update(const Node& old, const Node& value, bool is_target) {
  if (std::exchange(last_gradients_, gradients_) != gradients_) ++steps_;
  const bool was_leaf = old.tracked_inputs == 0;
  if (is_target && (was_leaf || steps_ > 0)) return Verdict::Step;
  if (was_leaf) updates_ = next_measure_ = 0;
  is_total_ = is_total_ || (!was_leaf && steps_ > kMaxParts) || has_grown_too_large(value);
  return is_total_ ? Verdict::Total : Verdict::Keep;
}

bool may_have_lost(const Node& node, const Node& target) {
  return target.lost_user && node.lost.contains(target.id);
}

}  // namespace vj
