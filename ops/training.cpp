#include "ops/training.h"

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

// Calls visit(node) once for `root`, and for each node that `follows(edge)` leads to.
template <class Follows, class Visit>
void walk_history(Node& root, Follows follows, Visit visit) {
  const uint64_t mark = root.visit = next_visit();
  for (std::vector<Node*> stack{&root}; !stack.empty();) {
    Node& node = *stack.back();
    stack.pop_back();
    visit(node);
    for (const Edge& edge : node.inputs) {
      if (follows(edge) && std::exchange(edge.input->visit, mark) != mark)
        stack.push_back(edge.input.get());
    }
  }
}

}  // namespace

Expr faulted(const Exprs& xs, int64_t owner, bool ends_step) {
  const ScopedMode mode(grad_enabled, false);
  Exprs inputs{full({}, owner, DType::Int64, xs.at(0)->device)};
  inputs.insert(inputs.end(), xs.begin(), xs.end());
  return call({&kFaulted, DType::Bool, {}, {ends_step ? 1 : 0}}, std::move(inputs));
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
  walk_history(
      *loss, [](const Edge&) { return true; },
      [&](Node& node) {
        if (node.op == &kSideUpdate && node.attachment && !node.inputs.empty())
          nodes.push_back(&node);
      });
  std::ranges::sort(nodes, std::greater(), &Node::id);
  std::vector<SideUpdate> updates;
  updates.reserve(nodes.size());
  for (Node* node : nodes) updates.push_back({std::move(node->attachment), node->inputs[1].input});
  return updates;
}

bool has_gradient_in(const Expr& loss, DType dtype) {
  bool found = false;
  walk_history(
      *loss,
      [&](const Edge& edge) { return !found && edge.differentiable() && edge.input->tracked(); },
      [&](const Node& node) { found |= node.dtype == dtype; });
  return found;
}

bool has_only_lost_targets(const Expr& x) {
  if (x->tracked()) return false;
  Marked marked = Marked::Never;
  walk_history(
      *x, [&](const Edge& edge) { return marked != Marked::ByKeptVar && edge.differentiable(); },
      [&](const Node& node) {
        marked = std::max(marked, node.is_gradient ? Marked::ByKeptVar : node.marked);
      });
  return marked == Marked::ByLostVar;
}

}  // namespace vj
