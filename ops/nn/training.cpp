#include "ops/nn/training.h"

#include <algorithm>

#include "backend/faults.h"
#include "graph/reachable.h"
#include "ops/transform/vmap.h"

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
                      .faults = Faults::Tests,
                      .vmap = refuse_to_map};
constexpr Op kUnless{.name = "where",
                     .kind = Kind::Elementwise,
                     .formula = "math::where({1}, {0}, {2})",
                     .faults = Faults::InheritsFirst};

}  // namespace

Expr faulted(const Exprs& xs, int64_t owner, bool ends_step) {
  const ScopedMode mode(grad_enabled, false);
  Exprs inputs = chained({full({}, owner, DType::Int64, xs.at(0)->device)}, xs);
  Expr test = call({&kFaulted, DType::Bool, {}, FaultTestAttributes{ends_step}}, std::move(inputs));
  test->side_updates = nullptr;
  return test;
}

Expr unless(const Expr& skips, const Expr& old, const Expr& next) {
  ensure(skips->dtype == DType::Bool && next->shape == old->shape &&
             (skips->shape.empty() || skips->shape == old->shape),
         "an update of the state's shape");
  Expr state = make_node({&kUnless, old->dtype, old->shape}, {old, skips, cast(next, old->dtype)});
  state->side_updates = nullptr;
  return state;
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
