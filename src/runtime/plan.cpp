// The compiler's passes, in order. Each one's header gives its contract.
#include "runtime/plan.h"

#include <algorithm>
#include <numeric>

#include "base/host.h"
#include "codegen/emit.h"
#include "codegen/emit_stream.h"
#include "ir/lower.h"
#include "runtime/batches.h"
#include "runtime/block_loops.h"
#include "runtime/hoist.h"
#include "runtime/product_fusion.h"
#include "runtime/step_loops.h"
#include "runtime/steps.h"
#include "schedule/loop_order.h"
#include "schedule/parts.h"
#include "schedule/space.h"
#include "schedule/stream/divide.h"
#include "schedule/stream/find.h"
#include "schedule/tally.h"

namespace vj {
namespace {

constexpr double kWorthInlining = 0.9;  // of the time without, since such kernels are long

// Of some launches, among which are the `repeats`. One with a condition counts as having
// `unknown_rounds`.
template <class F>
double sum_over_rounds(const Step& step, const std::vector<Step::Repeat>& repeats, size_t first,
                       size_t end, double unknown_rounds, F of_launch) {
  double total = 0;
  const auto add_up_to = [&](size_t last) {
    for (; first < last; ++first)
      total += static_cast<double>(std::invoke(of_launch, step.launches[first]));
  };
  for (const Step::Repeat& repeat : repeats) {
    add_up_to(repeat.first);
    first += repeat.count;
    total += (repeat.goes_on ? unknown_rounds : static_cast<double>(repeat.rounds)) *
             sum_over_rounds(step, repeat.inner, repeat.first, first, unknown_rounds, of_launch);
  }
  add_up_to(end);
  return total;
}

// The array that the first kernel copies as it lies, if the others could update that instead.
Donation donation_for(std::span<const Kernel> kernels, const Graph& graph, const Target& target) {
  const Value& load = kernels.front().values.front();
  const Store& store = kernels.front().stores.front();
  if (kernels.front().values.size() != 1 || !load.is_direct_load() ||
      load.address != store.address || graph[load.node].size() != graph[store.node].size())
    return {};
  Donation donation{load.node};
  for (const Kernel& part : kernels.subspan(1)) {
    const Op* monoid = part.stores.front().monoid;
    const bool reads = std::ranges::count(part.values, load.node, &Value::node) > 0;
    const SelfRead read = self_read(part, load.node, graph[store.node].shape);
    if (reads && (kernels.size() > 2 || monoid != nullptr || read == SelfRead::Across)) return {};
    donation.runs_once |=
        read == SelfRead::InPlace || (monoid != nullptr && monoid->algebra != Algebra::Idempotent);
    if (donation.runs_once && !can_run_uninterrupted(work_of(part), target)) return {};
  }
  return donation;
}

struct GroupCompiler {
  const Graph &graph, &whole;  // the second still has the nodes that are streamed
  const Roles& roles;
  const Target& target;
  PlanOptions options;
  StepBuilder steps;
  std::vector<bool> has_array = array_flags(graph, roles);
  double time = 0;

  Step compile(const Group& group) {
    const Memory memory{has_array, steps.strides()};
    const auto call =
        std::ranges::find(group.roots, Kind::Call, [&](int n) { return graph[n].kind(); });
    const int first = group.roots.front();
    if (graph[first].kind() == Kind::Scatter || roles[first].in_parts()) {
      compile_update(first, memory);
    } else if (call == group.roots.end()) {
      compile_kernel(lower(graph, memory, region_of(graph, roles, group)));
    } else if (graph[*call].stream) {
      compile_stream(*call);
    } else if (graph[*call].loop || graph[*call].steps) {
      compile_loop(*call);
    } else if (graph[*call].op->fuses) {
      compile_fusing_call(*call, lower_prologue(graph, memory, *call),
                          lower(graph, memory, region_of(graph, roles, group)));
    } else {
      steps.add_call(*call);
    }
    return steps.finish(group);
  }

  // It reads the array beneath all its views. Only that is sure to be stored by now.
  Step compile_copy(int view) {
    const Group group{{view}, space_of(graph, roles, view)};
    std::vector<int> skipped;
    for (int n = view; graph[n].is_view(); n = graph[n].inputs[0]) {
      if (has_array[n]) skipped.push_back(n);
      has_array[n] = false;
    }
    Step step = compile(group);
    for (const int n : skipped) has_array[n] = true;
    return step;
  }

  // A Scatter, or what is written in parts.
  void compile_update(int n, const Memory& memory) {
    const GraphNode& node = graph[n];
    const int insert = roles[n].insert;
    std::vector<Kernel> kernels;
    if (insert < 0)
      kernels = {lower_input(graph, memory, n, 0), lower_scatter_updates(graph, memory, n)};
    for (size_t i = 0; insert >= 0 && i < graph[insert].inputs.size(); ++i)
      kernels.push_back(insert == n ? lower_input(graph, memory, n, i)
                                    : lower_part(graph, memory, n, insert, i));
    const bool copies = has_base(graph, node);
    const Donation donation = copies ? donation_for(kernels, graph, target) : Donation{};
    for (Kernel& kernel : kernels) compile_kernel(std::move(kernel));
    steps.finish_update(donation, copies ? 1 : 0);
  }

  void compile_kernel(Kernel kernel) {
    order_loops(kernel, graph, roles, steps.strides());
    Schedule schedule = choose_schedule(kernel, target, options.ranks.schedule);
    time += schedule.cost.time;
    steps.choose_direction(kernel, schedule);
    steps.add_kernel(kernel, schedule, emit(kernel, schedule, target));
  }

  void compile_stream(int call) {
    const Stream& stream = *graph[call].stream;
    const CallSite site = steps.open_call(call);
    const std::vector<bool> is_loaded = array_flags(whole, stream);
    const Kernel kernel = lower_stream(whole, {is_loaded, steps.strides()}, stream);
    const StreamSchedule schedule =
        schedule_stream(kernel, stream, whole, target, options.ranks.schedule).value();
    time += schedule.time;
    steps.add_stream(call, kernel, schedule, emit_stream(kernel, stream, schedule, site.inputs));
  }

  void compile_loop(int call) {
    const CallSite site = steps.open_call(call);
    const GraphNode& node = graph[call];
    Step loop = node.loop ? plan_loop(*node.loop, site.inputs, site.results, target, options)
                          : plan_loop(*node.steps, site.inputs, site.results, target, options);
    time += loop.time;
    steps.add_loop(call, std::move(loop));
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
  for (int s = 0; s < std::ssize(plan.steps); ++s) {
    for (Step::Output& output : plan.steps[s].outputs) {
      int& donor = output.donation.donor;
      if (donor >= 0 && last_step[donor] != s) donor = -1;
      if (donor >= 0) plan.donors.push_back(donor);
    }
  }
  sort_unique(plan.donors);
}

// The operands of a group's call whose aliases do not hold. Each becomes a root.
std::vector<int> copies_before(const Group& group, const Graph& graph, Roles& roles,
                               const std::vector<Dims>& strides) {
  std::vector<int> copies;
  for (const int root : group.roots) {
    if (graph[root].kind() != Kind::Call) continue;
    for (const int operand : call_operands(graph[root])) {
      std::optional<Alias>& alias = roles[operand].alias;
      if (!alias || alias->holds != Alias::Holds::IfPreferred ||
          strides[alias->base] == roles[alias->base].preferred)
        continue;
      alias.reset();
      store(roles[operand], true);
      copies.push_back(operand);
    }
  }
  return copies;
}

Plan plan_with(Roles roles, const Graph& graph, const Graph& whole, const Target& target,
               PlanOptions options) {
  const std::vector<Group> groups = partition(graph, roles, target, options);

  Plan plan;
  GroupCompiler compiler{graph,  whole,   roles,
                         target, options, {whole, roles, target, options.explains}};
  ProductFuser fuser(graph, roles, groups, target, options, compiler.steps);
  for (const Group& group : groups) {
    host.poll();
    for (const int operand : copies_before(group, graph, roles, compiler.steps.strides())) {
      plan.steps.push_back(compiler.compile_copy(operand));
      fuser.note_last_step(plan);
    }
    plan.steps.push_back(fuser.try_fusing(group, plan) ? compiler.steps.finish(group)
                                                       : compiler.compile(group));
    fuser.note_last_step(plan, &group);
  }
  fuser.finish(plan);
  if (Step last = compiler.steps.remaining_aliases(); !last.aliases.empty())
    plan.steps.push_back(std::move(last));

  hoist_freeing_steps(plan, graph);
  if (options.fuse) join_small_steps(plan, target);
  plan_releases(plan, graph.size());
  plan.time += compiler.time;
  return plan;
}

}  // namespace

// Whether an Insert is better written in parts, or its parts stored, depends on how its neighbours
// would be unrolled and joined. So a graph with such a choice is planned both ways.
Plan make_plan(const Graph& whole, const Target& target, PlanOptions options) {
  const std::optional<Graph> unstreamed = without_streamed(whole);
  const Graph& graph = unstreamed ? *unstreamed : whole;
  Roles usual =
      choose_fusion_roots(graph, target, options.fuse ? Inlining::Usual : Inlining::Nothing);
  const auto is_large_insert = [](const GraphNode& node) {
    return node.kind() == Kind::Insert && node.size() >= kLargeSpace;
  };
  if (!options.fuse || std::ranges::none_of(graph, is_large_insert))
    return plan_with(std::move(usual), graph, whole, target, options);
  const Roles inlined = choose_fusion_roots(graph, target, Inlining::Inserts);
  const auto choice = [](const Role& role) { return std::pair(role.is_root, role.insert); };
  if (std::ranges::equal(usual, inlined, {}, choice, choice))
    return plan_with(std::move(usual), graph, whole, target, options);

  PlanOptions cheapest = options;
  cheapest.ranks = {};
  Plan first = plan_with(usual, graph, whole, target, cheapest);
  Plan second = plan_with(inlined, graph, whole, target, cheapest);
  const bool inlines = second.time < kWorthInlining * first.time;
  if (options.ranks != Ranks{})
    return plan_with(inlines ? inlined : usual, graph, whole, target, options);
  return inlines ? std::move(second) : std::move(first);
}

int64_t Step::work() const {
  const double total = sum_over_rounds(*this, repeats, copies_donor() ? 1 : 0, launches.size(),
                                       kMostWork, &Launch::work);
  return static_cast<int64_t>(std::min(total, kMostWork));
}

int64_t Step::launch_count() const {
  const double total =
      sum_over_rounds(*this, repeats, 0, launches.size(), 1, [](const Launch&) { return 1; });
  return static_cast<int64_t>(std::min(total, kMostWork));
}

std::vector<Step::Part> parts_of(const Graph& graph, const Step& step) {
  if (!step.parts.empty()) return step.parts;
  return {{.launches = step.launches.size(),
           .ops = op_names(graph, step),
           .nodes = step.nodes,
           .stored = map_to_vector(step.outputs, &Step::Output::node),
           .bytes_read = step.bytes_read,
           .bytes_written = step.bytes_written}};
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
