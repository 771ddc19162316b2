#include "runtime/plan.h"

#include <algorithm>
#include <map>

#include "base/host.h"
#include "codegen/functors.h"
#include "codegen/generate.h"
#include "runtime/hoist.h"
#include "schedule/arrange.h"
#include "schedule/tiling.h"
#include "schedule/trace.h"

namespace vj {
namespace {

int64_t bytes_of(const GraphNode& node) { return node.size() * size_of(node.dtype); }

void sort_unique(std::vector<int>& nodes) {
  std::sort(nodes.begin(), nodes.end());
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
}

// A fault must reach the outputs that depend on it, and no others.
void find_origins(const Kernel& kernel, const Graph& graph, int value, Step::Output& output,
                  const Step::Output& given = {}) {
  std::vector<bool> needed(value + 1);
  needed[value] = true;
  for (int v = value; v >= 0; --v) {
    if (!needed[v]) continue;
    const Value& origin = kernel.values[v];
    if (origin.code == Value::Code::Apply &&
        graph[origin.node].op->faults == Faults::InheritsFirst) {
      needed[origin.inputs.front()] = true;
      continue;
    }
    for (const int input : origin.inputs) needed[input] = true;
    if (origin.code == Value::Code::Load) output.sources.push_back(origin.node);
    if (origin.code == Value::Code::Check) output.checks.push_back(origin.node);
    if (origin.code != Value::Code::Given) continue;
    output.sources.insert(output.sources.end(), given.sources.begin(), given.sources.end());
    output.checks.insert(output.checks.end(), given.checks.begin(), given.checks.end());
  }
  sort_unique(output.sources);
  sort_unique(output.checks);
}

int64_t bytes_read(const Kernel& kernel, const Graph& graph) {
  std::map<int, int64_t> elements;
  for (const Value& value : kernel.values) {
    if (value.code != Value::Code::Load) continue;
    int64_t count = 1;
    for (size_t a = 0; a < kernel.axes.size(); ++a) {
      if (value.address.steps[a] != 0 || !value.is_direct_load()) count *= kernel.axes[a].size;
    }
    elements[value.node] += count;
  }
  int64_t bytes = 0;
  for (const auto& [node, count] : elements) {
    bytes += std::min(count, graph[node].size()) * size_of(graph[node].dtype);
  }
  return bytes;
}

// The inputs that the kernel reads only at the addresses that `store` writes.
std::vector<int> read_in_place(const Kernel& kernel, const Store& store, const Graph& graph) {
  std::vector<int> found, others;
  for (const Value& value : kernel.values) {
    if (value.code != Value::Code::Load || !graph[value.node].is_input) continue;
    const bool agrees =
        value.address == store.address && size_of(value.dtype) == size_of(graph[store.node].dtype);
    (agrees ? found : others).push_back(value.node);
  }
  std::erase_if(found, [&](int n) { return std::ranges::count(others, n) > 0; });
  return found;
}

// Lowers groups in the order that they run, since each decides the layout of what it stores.
class Lowering {
 public:
  Lowering(const Graph& graph, const Roles& roles, const Target& target)
      : graph_(graph), roles_(roles), target_(target), aliased_(graph.size()) {
    for (int n = 0; n < std::ssize(graph); ++n) {
      strides_.push_back(graph[n].strides);
      if (graph[n].kind() == Kind::Result) results_[graph[n].inputs[0]].push_back(n);
    }
  }

  Step lower(const Group& group) {
    const auto call =
        std::ranges::find(group.members, Kind::Call, [&](int n) { return graph_[n].kind(); });
    Step step = call == group.members.end() ? lower_fused(group)
                : graph_[*call].op->fuses   ? lower_fusing_call(*call, group)
                                            : lower_call(*call);
    step.members = group.members;
    step.boundaries = group.boundaries;
    for (Launch& launch : step.launches) {
      if (auto* source = std::get_if<KernelSource>(&launch.routine))
        source->ops = op_names(graph_, step.nodes);
    }
    return step;
  }

  Step alias_outputs() {
    Step step;
    for (int n = 0; n < std::ssize(graph_); ++n) add_alias(step, n);
    return step;
  }

 private:
  Step lower_fused(const Group& group) {
    Step step;
    Kernel kernel = trace(graph_, roles_, group.members, group.space, strides_);
    kernel.form = group.form;
    add_kernel(step, std::move(kernel));
    if (const int first = group.members.front(); graph_[first].kind() == Kind::Scatter)
      add_kernel(step, trace_updates(graph_, roles_, first, strides_));
    sort_unique(step.checks);
    return step;
  }

  void add_kernel(Step& step, Kernel kernel) {
    arrange(kernel, graph_, roles_, strides_);
    const Tiling tiling = choose_tiling(kernel, graph_, target_);
    add_launches(step, generate(kernel, tiling, graph_, target_));
    describe(step, kernel);
    for (const Store& store : kernel.stores) {
      const bool updates = store.place >= 0;
      Step::Output& output = updates ? step.outputs.front() : add_output(step, store.node);
      find_origins(kernel, graph_, store.value, output);
      if (updates) find_origins(kernel, graph_, store.place, output);
      // A guarded kernel computes its last pack again, and a scatter's second one reads too.
      if (tiling.layout == Tiling::Template::Pointwise && !tiling.guarded &&
          graph_[store.node].kind() != Kind::Scatter)
        output.overwritable = read_in_place(kernel, store, graph_);
    }
  }

  void describe(Step& step, const Kernel& kernel) const {
    step.nodes.insert(step.nodes.end(), kernel.nodes.begin(), kernel.nodes.end());
    step.bytes_read += bytes_read(kernel, graph_);
    for (const int n : kernel.nodes) {
      if (graph_[n].has_fault) step.checks.push_back(n);
    }
  }

  static void add_launches(Step& step, Launches added) {
    for (Launch& launch : added.launches) step.launches.push_back(std::move(launch));
    step.scratch_bytes = std::max(step.scratch_bytes, added.scratch_bytes);
  }

  // Notes the operands in `step`, and as origins of `result`.
  CallSite site_of(int call, Step& step, Step::Output& result) {
    const GraphNode& node = graph_[call];
    CallSite site{*node.op, target_,       node.attributes,
                  {},       operand(call), {Argument::Source::FaultRecord, call}};
    if (node.op->fuses) site.inputs.push_back(operand(node.inputs[0]));
    for (const int input : call_operands(node)) {
      add_alias(step, input);
      site.inputs.push_back(operand(input));
      if (is_scalar_constant(graph_[input])) continue;
      result.sources.push_back(input);
      step.bytes_read += bytes_of(graph_[input]);
    }
    return site;
  }

  Step lower_call(int call) {
    const GraphNode& node = graph_[call];
    Step step;
    strides_[call] = row_major_strides(node.shape);
    Step::Output origins{};
    if (node.has_fault) step.checks = origins.checks = {call};
    CallSite site = site_of(call, step, origins);
    if (node.op->faults == Faults::Tests)
      step.test = {node.inputs[0], node.attributes.as<FaultTestAttributes>().ends_step,
                   std::exchange(origins.sources, {})};
    for (const int n : results_.try_emplace(call, 1, call).first->second) {
      strides_[n] = row_major_strides(graph_[n].shape);
      Step::Output& output = add_output(step, n);
      output.sources = origins.sources;
      output.checks = origins.checks;
      if (n != call)
        site.results[graph_[n].attributes.as<ResultAttributes>().index] = {Argument::Source::Buffer,
                                                                           n};
    }
    add_launches(step, node.op->lower(site));
    step.nodes = {call};
    return step;
  }

  Step lower_fusing_call(int call, const Group& group) {
    const Kernel input = trace_fused_input(graph_, roles_, call, strides_);
    const Kernel users = trace(graph_, roles_, group.members, group.space, strides_);
    Step step;
    Step::Output result{};
    CallSite site = site_of(call, step, result);
    site.functor = write_call_functor(input, users, graph_);
    add_launches(step, graph_[call].op->lower(site));
    describe(step, input);
    describe(step, users);
    sort_unique(step.checks);
    find_origins(input, graph_, static_cast<int>(input.values.size()) - 1, result);
    for (const Store& store : users.stores) {
      strides_[store.node] = row_major_strides(graph_[store.node].shape);
      find_origins(users, graph_, store.value, add_output(step, store.node), result);
    }
    return step;
  }

  Step::Output& add_output(Step& step, int n) const {
    step.bytes_written += bytes_of(graph_[n]);
    return step.outputs.emplace_back(Step::Output{n, bytes_of(graph_[n]), strides_[n], {}, {}});
  }

  void add_alias(Step& step, int n) {
    const std::optional<Alias>& alias = roles_[n].alias;
    if (!alias || aliased_[n]) return;
    aliased_[n] = true;
    strides_[n] = alias->layout.strides;
    step.aliases.emplace_back(n, *alias);
  }

  CallOperand operand(int n) const {
    const GraphNode& node = graph_[n];
    int alignment = node.alignment;
    if (const std::optional<Alias>& alias = roles_[n].alias) {
      const int64_t steps =
          alias->layout.offset * size_of(node.dtype) | graph_[alias->base].alignment;
      alignment = 1 << std::countr_zero(static_cast<uint64_t>(steps));
    }
    const auto source =
        is_scalar_constant(node) ? Argument::Source::Constant : Argument::Source::Buffer;
    return {{source, n}, node.dtype, node.shape, strides_[n], alignment};
  }

  const Graph& graph_;
  const Roles& roles_;
  const Target& target_;
  std::vector<Dims> strides_;  // by node, once it is in memory
  std::vector<bool> aliased_;
  std::map<int, std::vector<int>> results_;  // by call: the nodes that it gives values to
};

// Lets go of each node after the last step that names it.
void plan_releases(Plan& plan, size_t nodes) {
  std::vector<int> last_step(nodes, -1);
  for (int s = 0; s < std::ssize(plan.steps); ++s) {
    const Step& step = plan.steps[s];
    for (const auto& [view, alias] : step.aliases) last_step[view] = last_step[alias.base] = s;
    for (const Launch& launch : step.launches) {
      for (const Argument& argument : launch.arguments) {
        if (argument.node >= 0) last_step[argument.node] = s;
      }
    }
  }
  for (int n = 0; n < std::ssize(last_step); ++n) {
    (last_step[n] < 0 ? plan.inlined : plan.steps[last_step[n]].released).push_back(n);
  }
}

}  // namespace

Plan make_plan(const Graph& graph, const Target& target, PlanOptions options) {
  Roles roles = choose_anchors(graph, options.fuse);
  const std::vector<Group> groups = partition(graph, roles, target, options);
  Lowering lowering(graph, roles, target);
  Plan plan;
  for (const Group& group : groups) {
    host.poll();
    plan.steps.push_back(lowering.lower(group));
  }
  if (Step last = lowering.alias_outputs(); !last.aliases.empty())
    plan.steps.push_back(std::move(last));
  plan_releases(plan, graph.size());
  return hoist_freeing_steps(std::move(plan), graph);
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
