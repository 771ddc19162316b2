#include "ops/nn/training.h"

#include <algorithm>

#include "backend/faults.h"
#include "ops/support.h"

namespace vj {
namespace {

Launches lower_faulted(const CallSite& site) {
  Launch launch =
      each_item(site, "faults", "faulted", strf("AnyRaised<{}>", FaultTest::kWords - 1), 1);
  launch.arguments = {site.output.argument};
  for (int64_t word = 0; std::cmp_less(word, FaultTest::kWords); ++word)
    launch.arguments.push_back({Argument::Source::FaultTest, -1, word});
  // The kernel reads no operand, but naming them makes it run after them.
  for (const CallOperand& input : site.inputs) launch.arguments.push_back(input.argument);
  return launch;
}

constexpr Op kFaulted{.name = "faulted",
                      .kind = Kind::Call,
                      .lower = lower_faulted,
                      .accepts = [](const Shape&, const Dims&) { return true; },
                      .faults = Faults::Tests};
constexpr Op kUnless{.name = "where",
                     .kind = Kind::Elementwise,
                     .formula = "math::where({1}, {0}, {2})",
                     .faults = Faults::InheritsFirst};
constexpr Op kSideUpdate{"copy", Kind::Composite, pass_on};

bool has_made_side_updates = false;

// Calls visit(node) once for each of `roots`, and for each node that `follows(edge)` leads to.
template <class Follows, class Visit>
void walk_history(std::span<const Expr> roots, Follows follows, Visit visit) {
  const uint64_t mark = next_visit();
  std::vector<Node*> stack;
  for (const Expr& root : roots) {
    if (std::exchange(root->visit, mark) != mark) stack.push_back(root.get());
  }
  while (!stack.empty()) {
    Node& node = *stack.back();
    stack.pop_back();
    visit(node);
    for (const Edge& edge : node.inputs) {
      if (follows(edge) && std::exchange(edge.input->visit, mark) != mark)
        stack.push_back(edge.input.get());
    }
  }
}

bool every_edge(const Edge& /*edge*/) { return true; }

}  // namespace

Expr faulted(const Exprs& xs, int64_t owner, bool ends_step) {
  const ScopedMode mode(grad_enabled, false);
  Exprs inputs{full({}, owner, DType::Int64, xs.at(0)->device)};
  inputs.insert(inputs.end(), xs.begin(), xs.end());
  return call({&kFaulted, DType::Bool, {}, FaultTestAttributes{ends_step}}, std::move(inputs));
}

Expr unless(const Expr& skips, const Expr& old, const Expr& next) {
  ensure(skips->dtype == DType::Bool && next->shape == old->shape &&
             (skips->shape.empty() || skips->shape == old->shape),
         "an update of the state's shape");
  return make_node({&kUnless, old->dtype, old->shape}, {old, skips, cast(next, old->dtype)});
}

Expr with_side_update(const Expr& result, SideUpdate update) {
  has_made_side_updates = true;
  Expr node = composite(kSideUpdate, {result, detach(update.old)}, {}, [&] { return result; });
  node->attachment = std::move(update.state);
  return node;
}

std::vector<SideUpdate> take_side_updates(const Expr& loss) {
  if (!has_made_side_updates) return {};
  std::vector<Node*> nodes;
  walk_history({&loss, 1}, every_edge, [&](Node& node) {
    if (node.op == &kSideUpdate && node.attachment && !node.inputs.empty()) nodes.push_back(&node);
  });
  std::ranges::sort(nodes, std::greater(), &Node::id);
  std::vector<SideUpdate> updates;
  updates.reserve(nodes.size());
  for (Node* node : nodes) updates.push_back({std::move(node->attachment), node->inputs[1].input});
  return updates;
}

std::vector<std::shared_ptr<const void>> untracked_side_updates(std::span<const Expr> results) {
  std::vector<std::shared_ptr<const void>> states;
  if (!has_made_side_updates) return states;
  walk_history(results, every_edge, [&](const Node& node) {
    if (node.op == &kSideUpdate && node.attachment && !node.tracked())
      states.push_back(node.attachment);
  });
  return states;
}

uint64_t newest_without_history(const Expr& loss) {
  uint64_t newest = 0;
  walk_history({&loss, 1}, every_edge, [&](const Node& node) {
    const bool is_upload = node.kind() == Kind::Data && !node.requested && node.computed == 0;
    if (node.evaluated() && node.inputs.empty() && !is_upload) newest = std::max(newest, node.id);
  });
  return newest;
}

bool has_gradient_in(const Expr& loss, DType dtype) {
  bool found = false;
  walk_history(
      {&loss, 1},
      [&](const Edge& edge) { return !found && edge.differentiable() && edge.input->tracked(); },
      [&](const Node& node) { found |= node.dtype == dtype; });
  return found;
}

bool has_only_lost_targets(const Expr& x) {
  if (x->tracked()) return false;
  Marked marked = Marked::Never;
  walk_history(
      {&x, 1},
      [&](const Edge& edge) { return marked != Marked::ByKeptVar && edge.differentiable(); },
      [&](const Node& node) {
        marked = std::max(marked, node.is_gradient ? Marked::ByKeptVar : node.marked);
      });
  return marked == Marked::ByLostVar;
}

}  // namespace vj
