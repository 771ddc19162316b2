#include "runtime/epilogues.h"

#include "codegen/emit.h"
#include "schedule/loop_order.h"

namespace vj {

EpilogueFuser::EpilogueFuser(const Graph& graph, const Roles& roles,
                             const std::vector<Group>& groups, const Target& target,
                             PlanOptions options, StepBuilder& steps)
    : graph_(graph),
      roles_(roles),
      target_(target),
      options_(options),
      steps_(steps),
      has_array_(array_flags(graph, roles)),
      uses_(graph.size()) {
  for (const Group& group : groups) {
    for (const int n : std::set(group.reads.begin(), group.reads.end())) ++uses_[n];
  }
  for (size_t n = 0; n < graph.size(); ++n) {
    if (graph[n].is_wanted() || graph[n].is_needed_later) ++uses_[n];
    if (const std::optional<Alias>& alias = roles[n].alias) ++uses_[alias->base];
  }
}

// The latest product is tried first, since its operands have waited least.
bool EpilogueFuser::try_fusing(const Group& group, Plan& plan) {
  if (group.parts.size() != 1 || group.residence != Residence::Any) return false;
  return std::any_of(group.reads.rbegin(), group.reads.rend(),
                     [&](int n) { return unread_.contains(n) && try_with(n, group, plan); });
}

std::optional<FusedProduct> EpilogueFuser::schedule(Kernel epilogue, const Gemm& gemm,
                                                    double time_alone) const {
  epilogue.ops = map_to_vector(epilogue.nodes, [&](int n) { return graph_[n].op; });
  return choose_product_schedule(epilogue, gemm, time_alone, target_, options_.ranks.schedule);
}

bool EpilogueFuser::try_with(int product, const Group& group, Plan& plan) {
  Step& call = plan.steps[unread_.at(product)];
  const Launch& launch = call.launches.front();
  const Gemm& gemm = *launch.gemm();
  const Region region{{group.parts.front().nest.axes}, group.parts};
  Kernel kernel = lower(graph_, {has_array_, steps_.strides()}, region);
  order_loops(kernel, graph_, roles_, steps_.strides());
  if (!make_epilogue(kernel, product, gemm, uses_[product] > 1)) return false;
  const std::optional<FusedProduct> fused = schedule(std::move(kernel), gemm, group.time);
  if (!fused) {
    declined_.push_back(product);
    return false;
  }
  const auto& [epilogue, schedule] = *fused;
  plan.time += group.time + schedule.cost.time - schedule.product.value().unfused_time;
  steps_.add_product(call, epilogue, schedule,
                     emit_product(epilogue, schedule, target_, launch.arguments));
  unread_.erase(product);
  return true;
}

void EpilogueFuser::leave_unfused(int product, Plan& plan) {
  Step& call = plan.steps[unread_.extract(product).mapped()];
  Launch& launch = call.launches.front();
  const Gemm& gemm = *launch.gemm();
  const std::optional<FusedProduct> plain = schedule(plain_epilogue(product, gemm), gemm, 0);
  if (!plain) return;
  launch = emit_product(plain->kernel, plain->schedule, target_, launch.arguments).launches.front();
  std::get<KernelSource>(launch.routine).ops = op_names(graph_, call);
  if (options_.explains)
    call.descriptions.front().schedule = describe(plain->schedule, plain->kernel);
}

void EpilogueFuser::finish(Plan& plan) {
  while (!unread_.empty()) leave_unfused(unread_.begin()->first, plan);
}

void EpilogueFuser::note_last_step(Plan& plan) {
  Step& step = plan.steps.back();
  for (Boundary& boundary : step.boundaries) {
    if (std::ranges::count(declined_, boundary.earlier) > 0)
      boundary.reason = BoundaryReason::Library;
  }
  declined_.clear();
  for_each_named(step, [&](int n) {
    if (unread_.contains(n)) leave_unfused(n, plan);
  });
  const Gemm* gemm = step.launches.size() == 1 ? step.launches.front().gemm() : nullptr;
  if (gemm != nullptr && can_generate(*gemm, target_))
    unread_[step.outputs.front().node] = plan.steps.size() - 1;
}

}  // namespace vj
