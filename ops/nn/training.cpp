#include "ops/nn/training.h"

#include <algorithm>

#include "backend/faults.h"
#include "graph/reachable.h"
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

std::vector<Node*> whole_history(std::span<const Expr> roots) {
  return reachable(roots, [](const Edge&) { return true; });
}

// The side updates that have not been taken.
std::vector<Node*> side_updates_below(std::span<const Expr> roots) {
  if (!has_made_side_updates) return {};
  std::vector<Node*> nodes = whole_history(roots);
  std::erase_if(nodes, [](const Node* node) {
    return node->op != &kSideUpdate || !node->attachment || node->inputs.empty();
  });
  return nodes;
}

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
  std::vector<SideUpdate> updates;
  for (Node* node : oldest_first(side_updates_below({&loss, 1})))
    updates.push_back({std::move(node->attachment), node->inputs[1].input});
  std::ranges::reverse(updates);
  return updates;
}

std::vector<std::shared_ptr<const void>> untracked_side_updates(std::span<const Expr> results) {
  std::vector<std::shared_ptr<const void>> states;
  for (const Node* node : side_updates_below(results)) {
    if (!node->tracked()) states.push_back(node->attachment);
  }
  return states;
}

uint64_t newest_without_history(const Expr& loss) {
  uint64_t newest = 0;
  for (const Node* node : whole_history({&loss, 1})) {
    const bool is_upload = node->kind() == Kind::Data && !node->requested && node->computed == 0;
    if (node->evaluated() && node->inputs.empty() && !is_upload)
      newest = std::max(newest, node->id);
  }
  return newest;
}

bool has_gradient_in(const Expr& loss, DType dtype) {
  const auto flows = [](const Edge& edge) {
    return edge.differentiable() && edge.input->tracked();
  };
  return std::ranges::count(reachable(std::span(&loss, 1), flows), dtype, &Node::dtype) > 0;
}

bool has_only_lost_targets(const Expr& x) {
  if (x->tracked()) return false;
  Marked marked = Marked::Never;
  for (const Node* node : reachable(std::span(&x, 1), std::mem_fn(&Edge::differentiable)))
    marked = std::max(marked, node->is_gradient ? Marked::ByKeptVar : node->marked);
  return marked == Marked::ByLostVar;
}

}  // namespace vj
