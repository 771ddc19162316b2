// The compiler's passes, in order. Each one's header gives its contract.
#include "runtime/plan.h"

#include <algorithm>
#include <numeric>

#include "base/host.h"
#include "codegen/emit.h"
#include "ir/lower.h"
#include "runtime/hoist.h"
#include "runtime/steps.h"
#include "schedule/loop_order.h"

namespace vj {
namespace {

struct GroupCompiler {
  const Graph& graph;
  const Roles& roles;
  const Target& target;
  StepBuilder steps;
  std::vector<bool> is_root = root_flags(roles);

  Step compile(const Group& group) {
    const Memory memory{is_root, steps.strides()};
    const auto call =
        std::ranges::find(group.roots, Kind::Call, [&](int n) { return graph[n].kind(); });
    if (call == group.roots.end()) {
      compile_kernel(lower(graph, memory, region_of(graph, roles, group)));
      if (const int first = group.roots.front(); graph[first].kind() == Kind::Scatter)
        compile_kernel(lower_scatter_updates(graph, memory, first));
    } else if (graph[*call].op->fuses) {
      compile_fusing_call(*call, lower_prologue(graph, memory, *call),
                          lower(graph, memory, region_of(graph, roles, group)));
    } else {
      steps.add_call(*call);
    }
    return steps.finish(group);
  }

  void compile_kernel(Kernel kernel) {
    order_loops(kernel, graph, roles, steps.strides());
    const Schedule schedule = choose_schedule(kernel, target);
    steps.add_kernel(kernel, schedule, emit(kernel, schedule, target));
  }

  void compile_fusing_call(int call, const Kernel& prologue, const Kernel& epilogue) {
    const CallSchedule schedule = choose_call_schedule(prologue, epilogue);
    steps.add_fusing_call(call, prologue, epilogue, schedule,
                          emit_call_functor(prologue, epilogue, schedule));
  }
};

// Lets go of each node after the last step that names it.
void plan_releases(Plan& plan, size_t nodes) {
  std::vector<int> last_step(nodes, -1);
  for (int s = 0; s < std::ssize(plan.steps); ++s)
    for_each_named(plan.steps[s], [&](int n) { last_step[n] = s; });
  for (int n = 0; n < std::ssize(last_step); ++n) {
    (last_step[n] < 0 ? plan.inlined : plan.steps[last_step[n]].released).push_back(n);
  }
}

}  // namespace

Plan make_plan(const Graph& graph, const Target& target, PlanOptions options) {
  Roles roles = choose_fusion_roots(graph, options.fuse);
  const std::vector<Group> groups = partition(graph, roles, target, options);

  Plan plan;
  GroupCompiler compiler{graph, roles, target, {graph, roles, target, options.explains}};
  for (const Group& group : groups) {
    host.poll();
    plan.steps.push_back(compiler.compile(group));
  }
  if (Step last = compiler.steps.remaining_aliases(); !last.aliases.empty())
    plan.steps.push_back(std::move(last));

  hoist_freeing_steps(plan, graph);
  plan_releases(plan, graph.size());
  return plan;
}

std::vector<int> bases_of(const Plan& plan, size_t nodes) {
  std::vector<int> base(nodes);
  std::iota(base.begin(), base.end(), 0);
  for (const Step& step : plan.steps) {
    for (const auto& [view, alias] : step.aliases) base[view] = base[alias.base];
  }
  return base;
}

std::vector<const KernelSource*> kernel_sources(const Plan& plan) {
  std::vector<const KernelSource*> sources;
  for (const Step& step : plan.steps) {
    for (const Launch& launch : step.launches) {
      if (const auto* source = std::get_if<KernelSource>(&launch.routine))
        sources.push_back(source);
    }
  }
  return sources;
}

}  // namespace vj
