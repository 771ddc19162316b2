#include "autodiff/backward.h"

#include <algorithm>

#include "base/flags.h"
#include "graph/history.h"
#include "graph/origin.h"
#include "graph/reachable.h"

namespace vj {
namespace {

void check_history(const std::vector<Expr>& nodes, std::span<const Expr> targets) {
  for (size_t t = 0; t < targets.size(); ++t) {
    const Node& target = *targets[t];
    if (!target.lost_user) continue;
    for (const Expr& node : nodes) {
      if (!may_have_lost(*node, target)) continue;
      if (target.lost_by_update) {
        fail(ErrorKind::Grad,
             "grad: a Var was updated in place and so became a new leaf, but its value may lead to "
             "target {} (shape {}). To keep that path, write x = x + y instead of x += y, or stack "
             "the parts; to drop it, update under no_grad()",
             t, to_string(target.shape));
      }
      fail(ErrorKind::Grad,
           "grad: the history of the result of {} was freed, but it may lead to target {} (shape "
           "{}). Set requires_grad = True on the target before using it. Otherwise history goes "
           "when a value is read, and when a very long pending graph is evaluated by itself",
           node->op->name, t, to_string(target.shape));
    }
  }
}

std::vector<Expr> targets_of(std::span<const Expr> held) {
  return map_to_vector(held, [](const Expr& node) { return Expr(&target_of(*node)); });
}

bool is_custom(const Expr& node) { return node->kind() == Kind::CustomGradient; }

// Gradients of the nodes that lie between the outputs and the targets.
class Tape {
 public:
  Tape(std::vector<Expr> nodes, std::span<const Expr> targets, const GradientAlgebra& algebra)
      : nodes_(std::move(nodes)), entries_(nodes_.size()), algebra_(algebra) {
    for (const Expr& target : targets) {
      if (Entry* entry = find(target)) entry->is_target = entry->leads_to_target = true;
    }
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (nodes_[i]->stops_gradient) continue;
      for (const Edge& edge : nodes_[i]->inputs) entries_[i].leads_to_target |= wanted(edge);
    }
  }

  // The `gradient` means nothing unless its `condition` holds.
  void accumulate(const Expr& node, const Expr& gradient, const Expr& condition = {}) {
    Entry* entry = find(node);
    if (entry == nullptr || !gradient) return;
    const Expr own = algebra_.condition_of(gradient), exists = algebra_.both_hold(condition, own);
    Expr part = algebra_.unbroadcast(gradient, node->shape);
    bool is_zeroed = !condition || condition.get() == own.get();
    if (!is_zeroed && own) part = algebra_.only_if(condition, part), is_zeroed = true;
    if (!entry->gradient && entry->partial.empty()) {
      entry->condition = exists;
    } else if (entry->condition.get() != exists.get()) {
      if (!entry->is_zeroed) entry->gradient = algebra_.only_if(entry->condition, total(*entry));
      if (!is_zeroed) part = algebra_.only_if(condition, part);
      entry->condition = algebra_.either_holds(entry->condition, exists);
      entry->is_zeroed = is_zeroed = true;
    }
    entry->is_zeroed &= is_zeroed;
    algebra_.is_partial(part) ? entry->partial.push_back(std::move(part))
                              : add(entry->gradient, part);
  }

  void run() {
    std::vector<bool> wants;
    for (size_t i = nodes_.size(); i-- > 0;) {
      const Expr& node = nodes_[i];
      Entry& entry = entries_[i];
      const ScopedMode differentiating(differentiated_node, node.get());
      if (total(entry)) entry.gradient = algebra_.finish(entry.gradient, node);
      const Expr seed = entry.is_target ? entry.gradient : std::move(entry.gradient);
      wants.clear();
      for (const Edge& edge : node->inputs) wants.push_back(wanted(edge) && !node->stops_gradient);
      if ((!seed && entry.seeds.empty()) || std::ranges::find(wants, true) == wants.end()) continue;
      if (node->kind() == Kind::Result) {
        hand_to_owner(*node, completed(entry, seed));
        continue;
      }
      const std::vector<Expr> gradients =
          node->op->gradient({node, seed, wants, std::exchange(entry.seeds, {})});
      for (size_t k = 0; k < gradients.size(); ++k) {
        if (!wants[k] || !gradients[k]) continue;
        const Expr& input = node->inputs[k].input;
        gradients[k]->is_result |= crosses_ops(*input, *node);
        algebra_.is_sparse_condition(entry.condition)
            ? accumulate(input, algebra_.keep_zeros(*node, seed, gradients[k]))
            : accumulate(input, gradients[k], entry.condition);
      }
    }
  }

  Expr gradient(const Expr& target) {
    const Entry* entry = find(target);
    if (entry == nullptr) return {};
    return completed(*entry, algebra_.finish(entry->gradient, target));
  }

 private:
  struct Entry {
    Expr gradient;
    std::vector<Expr> partial;
    std::vector<Expr> seeds;  // of its Results, each with its own condition
    Expr condition;           // under which any of those exists; null if always
    bool is_zeroed = true;    // the gradient is zero otherwise
    bool is_target = false;
    bool leads_to_target = false;
  };

  void add(Expr& total, const Expr& part) const {
    total = total ? algebra_.add(total, part) : part;
  }

  const Expr& total(Entry& entry) const {
    if (entry.partial.empty()) return entry.gradient;
    for (const Expr& part : algebra_.join(std::exchange(entry.partial, {})))
      add(entry.gradient, part);
    return entry.gradient;
  }

  Expr completed(const Entry& entry, const Expr& gradient) const {
    return (entry.is_zeroed ? algebra_.with_condition : algebra_.only_if)(entry.condition,
                                                                          gradient);
  }

  void hand_to_owner(const Node& result, const Expr& seed) {
    Entry& owner = *find(result.inputs[0].input);
    const Expr exists = algebra_.condition_of(seed);
    owner.condition = owner.seeds.empty() ? exists : algebra_.either_holds(owner.condition, exists);
    const auto number = static_cast<size_t>(result.attributes.as<ResultAttributes>().index);
    owner.seeds.resize(std::max(owner.seeds.size(), number + 1));
    add(owner.seeds[number], seed);
  }

  // By id rather than by Node::slot, which a rule's own traversal would overwrite.
  Entry* find(const Expr& node) {
    const auto at = std::ranges::lower_bound(nodes_, node->id, {}, &Node::id);
    return at != nodes_.end() && at->get() == node.get() ? &entries_[at - nodes_.begin()] : nullptr;
  }

  bool wanted(const Edge& edge) {
    const Entry* entry = edge.differentiable() ? find(edge.input) : nullptr;
    return entry != nullptr && entry->leads_to_target;
  }

  std::vector<Expr> nodes_;
  std::vector<Entry> entries_;
  const GradientAlgebra& algebra_;
};

}  // namespace

std::vector<Expr> ancestors(std::span<const Expr> outputs, std::span<const Expr> targets) {
  uint64_t oldest = UINT64_MAX;
  for (const Expr& target : targets) oldest = std::min(oldest, target->id);
  const std::vector<Node*> nodes = oldest_first(reachable(outputs, [&](const Edge& edge) {
    return edge.differentiable() && edge.input->id >= oldest;
  }));
  return {std::ranges::lower_bound(nodes, oldest, {}, &Node::id), nodes.end()};
}

bool may_derive_from(std::span<const Expr> nodes, std::span<const Expr> held) {
  const std::vector<Expr> targets = targets_of(held), found = ancestors(nodes, targets);
  const uint64_t is_target = next_visit();
  for (const Expr& node : held) node->visit = is_target;
  for (const Expr& target : targets) {
    target->visit = is_target;
    const auto lost = [&](const Expr& node) { return may_have_lost(*node, *target); };
    if (target->lost_user && std::ranges::any_of(found, lost)) return true;
  }
  for (const Expr& node : found) {
    if (node->is_moved && node->visit == is_target) continue;
    for (const Edge& edge : node->inputs) {
      if (edge.differentiable() && edge.input->visit == is_target) return true;
    }
  }
  return false;
}

std::vector<Expr> backward(std::span<const Expr> outputs, std::span<const Expr> seeds,
                           std::span<const Expr> held, const GradientAlgebra& algebra) {
  const std::vector<Expr> targets = targets_of(held);
  std::vector<Expr> nodes = ancestors(outputs, targets);
  check_history(nodes, targets);
  // A CustomGradient's rule may be a user's, and read values. That must not free the history still
  // to be walked.
  const std::span marked(targets.data(),
                         std::ranges::any_of(nodes, is_custom) ? targets.size() : 0);
  for (const Expr& target : marked) add_mark(*target);
  const ScopeExit unmark([&] {
    for (const Expr& target : marked) remove_mark(*target);
  });
  const ScopedMode mode(in_backward, true);
  Tape tape(std::move(nodes), targets, algebra);
  for (size_t i = 0; i < outputs.size(); ++i) tape.accumulate(outputs[i], seeds[i]);
  tape.run();
  return map_to_vector(targets, [&](const Expr& target) { return tape.gradient(target); });
}

}  // namespace vj
