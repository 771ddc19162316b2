#include "runtime/steps.h"

#include <algorithm>

#include "codegen/emit.h"
#include "codegen/emit_stream.h"
#include "graph/print.h"
#include "ir/print.h"
#include "runtime/batches.h"

namespace vj {
namespace {

constexpr size_t kMaxListedOps = 1024;  // of a kernel, in the cache
constexpr int64_t kLargeArrayBytes = 8 << 20;

// A fault must reach the outputs that depend on it, and no others. `given` has the origins of a
// CallResult, or of each Product.
void find_origins(const Kernel& kernel, int value, Step::Output& output,
                  std::span<const Step::Output> given = {}) {
  std::vector<bool> needed(value + 1);
  needed[value] = true;
  for (int v = value; v >= 0; --v) {
    if (!needed[v]) continue;
    const Value& origin = kernel.values[v];
    if (origin.code == Opcode::Apply && origin.op->faults == Faults::InheritsFirst) {
      needed[origin.inputs.front()] = true;
      continue;
    }
    for (const int input : origin.inputs) needed[input] = true;
    if (origin.code == Opcode::Load) output.sources.push_back(origin.node);
    if (origin.code == Opcode::Check) output.checks.push_back(origin.node);
    if (origin.code != Opcode::CallResult && origin.code != Opcode::Product) continue;
    const Step::Output& own = given[origin.field];
    output.sources.insert(output.sources.end(), own.sources.begin(), own.sources.end());
    output.checks.insert(output.checks.end(), own.checks.begin(), own.checks.end());
  }
}

int64_t bytes_read(const Kernel& kernel, const Graph& graph) {
  std::map<int, int64_t> elements;
  for (const Value& value : kernel.values) {
    if (value.code == Opcode::Load)
      elements[value.node] += elements_reached(kernel.axes, value.address);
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
    if (value.code != Opcode::Load || !graph[value.node].is_input) continue;
    const bool agrees =
        value.address == store.address && size_of(value.dtype) == size_of(store.dtype);
    (agrees ? found : others).push_back(value.node);
  }
  std::erase_if(found, [&](int n) { return std::ranges::count(others, n) > 0; });
  return found;
}

}  // namespace

StepBuilder::StepBuilder(const Graph& graph, const Roles& roles, const Target& target,
                         bool explains)
    : graph_(graph), roles_(roles), target_(target), explains_(explains), aliased_(graph.size()) {
  for (int n = 0; n < std::ssize(graph); ++n) {
    strides_.push_back(graph[n].strides);
    if (graph[n].kind() == Kind::Result) results_[graph[n].inputs[0]].push_back(n);
  }
}

void StepBuilder::choose_direction(const Kernel& kernel, Schedule& schedule) {
  std::set<int> used;
  int64_t bytes = 0;
  bool follows = false;
  const auto note = [&](int n, const Address& address) {
    const int64_t reached = elements_reached(kernel.axes, address) * size_of(graph_[n].dtype);
    if (graph_[n].bytes() >= kLargeArrayBytes && used.insert(n).second) bytes += reached;
    follows |= last_used_.contains(n);
  };
  for (const Value& value : kernel.values) {
    if (value.code == Opcode::Load) note(value.node, value.address);
  }
  for (const Store& store : kernel.stores) note(store.node, store.address);
  if (bytes < kLargeArrayBytes) return;
  schedule.backwards = follows && !was_backwards_ && can_run_backwards(schedule, target_);
  was_backwards_ = schedule.backwards;
  last_used_ = std::move(used);
}

void StepBuilder::add_kernel(const Kernel& kernel, const Schedule& schedule, Launches launches,
                             std::span<const Step::Output> products) {
  add_launches(std::move(launches));
  step_.time += schedule.cost.time;
  add_work(kernel);
  const bool is_elementwise =
      kernel.is_elementwise() && schedule.layout != Template::Transpose && !schedule.peeled;
  for (const Store& store : kernel.stores) {
    const auto known = std::ranges::find(step_.outputs, store.node, &Step::Output::node);
    const bool is_new = known == step_.outputs.end();
    Step::Output& output = is_new ? add_output(store.node) : *known;
    find_origins(kernel, store.value, output, products);
    if (store.index >= 0) find_origins(kernel, store.index, output);
    // A repeated tail reads a vector again, and a later store or kernel may read the input.
    const bool is_safe = is_new && is_elementwise && schedule.tail == Tail::Masked;
    output.overwritable = is_safe ? read_in_place(kernel, store, graph_) : std::vector<int>();
    if (!is_new && roles_[store.node].in_parts() && has_base(graph_, graph_[store.node]))
      step_.bytes_written += point_count(kernel.axes) * size_of(store.dtype);
  }
  if (!explains_) return;
  if (schedule.clears_scratch)
    step_.descriptions.push_back({strf("clear {} bytes of scratch\n", schedule.scratch_bytes)});
  step_.descriptions.push_back({print(kernel), describe(schedule, kernel)});
}

Aliases StepBuilder::add_product(std::span<Step* const> calls, std::span<Step* const> makers,
                                 const Kernel& epilogue, const Schedule& schedule,
                                 Launches launches) {
  const ProductSchedule& product = schedule.product.value();
  std::vector<Step::Output> origins;
  std::set<int> operands;  // no output may replace one, since many blocks read its elements
  std::string ir;
  for (const Step* call : calls) {
    Step::Output& own = origins.emplace_back(call->outputs.front());
    const std::vector<int>& inputs = graph_[own.node].inputs;
    const bool is_first = call == calls.front();
    for (const int input : inputs) {
      // Two products have a view each of their left operand, and the first one's serves both.
      const int n = input == inputs.front() ? graph_[origins.front().node].inputs.front() : input;
      const Prologue* prologue = product.prologue_of(n);
      std::ranges::replace(own.sources, input, n);
      if (prologue == nullptr) {
        operands.insert(roles_[n].alias ? roles_[n].alias->base : n);
        if (is_first || n == input) step_.bytes_read += graph_[n].bytes();
        continue;
      }
      std::erase(own.sources, n);
      for (int s = 0; s < prologue->unrolled(); ++s)
        find_origins(prologue->kernel, prologue->kernel.stores[s].value, own);
      if (!is_first && n != input) continue;
      add_work(prologue->kernel);
      for (const Store& store : prologue->other_stores())
        find_origins(prologue->kernel, store.value, add_output(store.node));
      for (const Value& value : prologue->kernel.values) operands.insert(value.node);
      if (explains_ && prologue->saved_time > 0) ir += print(prologue->kernel);
    }
    if (explains_) ir += call->descriptions.front().ir;
  }
  add_kernel(epilogue, schedule, std::move(launches), origins);
  for (Step::Output& output : step_.outputs)
    std::erase_if(output.overwritable, [&](int n) { return operands.contains(n); });
  if (explains_) step_.descriptions.back().ir.insert(0, ir);
  Aliases displaced;
  for (Step* maker : makers) {
    for (Step* call : calls) {
      std::ranges::copy_if(call->aliases, std::back_inserter(displaced),
                           [&](const auto& view) { return step_.makes(view.second.base); });
      std::erase_if(call->aliases,
                    [&](const auto& view) { return maker->makes(view.second.base); });
    }
    take_over(*maker);
  }
  for (Step* call : calls) take_over(*call);
  return displaced;
}

void StepBuilder::add_sum_with(Step& call, const Kernel& sum, int addend) {
  const Store& store = sum.stores.front();
  Launch& launch = step_.launches.emplace_back(std::move(call.launches.front()));
  std::get<Gemm>(std::get<LibraryCall>(launch.routine)).adds = true;
  launch.arguments[2] = {Argument::Source::Buffer, store.node};
  launch.arguments.push_back({Argument::Source::Buffer, addend});
  step_.nodes = call.nodes;
  step_.nodes.insert(step_.nodes.end(), sum.nodes.begin(), sum.nodes.end());
  step_.bytes_read = call.bytes_read + graph_[store.node].bytes();
  Step::Output& output = add_output(store.node);
  output.sources = call.outputs.front().sources;
  const bool is_operand = std::ranges::any_of(output.sources, [&](int n) {
    return (roles_[n].alias ? roles_[n].alias->base : n) == addend;
  });
  output.sources.push_back(addend);
  if (graph_[addend].is_input && !is_operand) output.overwritable = {addend};
  if (explains_) step_.descriptions = {{call.descriptions.front().ir + print(sum)}};
  take_over(call);
}

void StepBuilder::take_over(Step& earlier) {
  std::ranges::copy(earlier.members, std::back_inserter(step_.members));
  std::ranges::copy(earlier.boundaries, std::back_inserter(step_.boundaries));
  earlier = {.aliases = std::move(earlier.aliases)};
}

void StepBuilder::finish_update(Donation donation, size_t first_part) {
  Step::Output& output = step_.outputs.front();
  output.donation = donation;
  const int donor = donation.donor;
  // A temporary is nearly always donated, so its copy is not counted.
  if (donor >= 0 && !graph_[donor].is_input) {
    step_.bytes_read -= output.bytes;
    step_.bytes_written -= output.bytes;
  }
  if (donor >= 0 && explains_)
    step_.descriptions.front().schedule.push_back({"skipped_if_donated", true});
  sort_unique(step_.nodes);
  join_launches(step_, first_part, target_);
}

void StepBuilder::add_call(int call) {
  const GraphNode& node = graph_[call];
  strides_[call] = row_major_strides(node.shape);
  Step::Output origins{};
  if (node.has_fault) step_.checks = origins.checks = {call};
  CallSite site = site_of(call, origins);
  if (node.op->faults == Faults::Tests)
    step_.test = {node.inputs[0], node.attributes.as<FaultTestAttributes>().ends_step,
                  std::exchange(origins.sources, {})};
  for (const int n : results_.try_emplace(call, 1, call).first->second) {
    strides_[n] = row_major_strides(graph_[n].shape);
    Step::Output& output = add_output(n);
    output.sources = origins.sources;
    output.checks = origins.checks;
  }
  add_launches(node.op->lower(site));
  step_.nodes = {call};
  if (explains_)
    step_.descriptions.resize(step_.launches.size(), {print_node(graph_, call) + '\n'});
}

CallSite StepBuilder::open_call(int call) {
  Step::Output unused{};
  return site_of(call, unused);
}

// A skipped tile checks nothing, but then no result depends on what it would have read.
void StepBuilder::add_stream(int call, const Kernel& kernel, const StreamSchedule& schedule,
                             Launches launches) {
  const Stream& stream = *graph_[call].stream;
  add_launches(std::move(launches));
  step_.time += schedule.time;
  const int64_t of_operands = step_.bytes_read;
  add_work(kernel);
  step_.bytes_read = of_operands;
  std::vector<Step::Output> products;
  for (const Stream::Source& source : stream.sources) {
    products.resize(products.size() + 2, {.sources = {source.left, source.right}});
    step_.nodes.push_back(source.node);
  }
  for (const Stream::Sink& sink : stream.sinks) {
    strides_[sink.node] = row_major_strides(graph_[sink.node].shape);
    Step::Output& output = add_output(sink.node);
    for (const Store& store : kernel.stores) {
      if (store.node == sink.node) find_origins(kernel, store.value, output, products);
    }
    if (sink.is_mix()) output.sources.push_back(sink.panel);
    step_.nodes.push_back(sink.node);
    if (sink.remainder < 0) continue;
    strides_[sink.remainder] = output.strides;
    const Step::Output first = output;
    Step::Output& second = add_output(sink.remainder);
    second.sources = first.sources, second.checks = first.checks;
  }
  sort_unique(step_.nodes);
  if (!explains_) return;
  for (const Launch& launch : step_.launches) {
    const std::string& header = std::get<KernelSource>(launch.routine).header;
    step_.descriptions.push_back(
        header == "stream" ? Step::Description{print(kernel, stream), describe(schedule, stream)}
                           : Step::Description{std::string(purpose_of(header))});
  }
}

void StepBuilder::add_loop(int call, Step loop) {
  loop.aliases = std::move(step_.aliases);
  step_ = std::move(loop);
  step_.nodes = {call};
  for (Step::Part& part : graph_[call].steps ? std::span(step_.parts) : std::span<Step::Part>())
    part.nodes = {call}, part.stored = {};
  if (graph_[call].steps && explains_)
    step_.parts.back().stored = map_to_vector(step_.outputs, &Step::Output::node);
  for (Step::Output& output : step_.outputs) {
    output.bytes = graph_[output.node].bytes();
    output.strides = strides_[output.node] = row_major_strides(graph_[output.node].shape);
  }
}

void StepBuilder::add_fusing_call(int call, const Kernel& prologue, const Kernel& epilogue,
                                  const CallSchedule& schedule, CallFunctor functor) {
  Step::Output result{};
  CallSite site = site_of(call, result);
  site.functor = std::move(functor);
  add_launches(graph_[call].op->lower(site));
  add_work(prologue);
  add_work(epilogue);
  const int input = static_cast<int>(prologue.values.size()) - 1;
  find_origins(prologue, input, result);
  for (const Store& store : epilogue.stores) {
    strides_[store.node] = row_major_strides(graph_[store.node].shape);
    find_origins(epilogue, store.value, add_output(store.node), {&result, 1});
  }
  if (!explains_) return;
  const std::string ir =
      strf("{}  yield %{} = v{}\n{}\n{}", print(prologue), graph_[call].inputs[0], input,
           print_node(graph_, call), print(epilogue));
  step_.descriptions.resize(step_.launches.size(), {ir, describe(schedule, prologue)});
}

Step StepBuilder::finish(const Group& group) {
  sort_unique(step_.checks);
  for (Step::Output& output : step_.outputs) {
    sort_unique(output.sources);
    sort_unique(output.checks);
  }
  std::ranges::copy(group.boundaries, std::back_inserter(step_.boundaries));
  std::erase_if(step_.boundaries, [&](const Boundary& b) {
    return std::ranges::count(step_.members, b.earlier) > 0;
  });
  step_.members.insert(step_.members.end(), group.roots.begin(), group.roots.end());
  std::vector<std::string> ops = op_names(graph_, step_);
  if (ops.size() > kMaxListedOps) ops.resize(kMaxListedOps);
  for (Launch& launch : step_.launches) {
    auto* source = std::get_if<KernelSource>(&launch.routine);
    if (source != nullptr && step_.repeats.empty() && source->ops.empty()) source->ops = ops;
  }
  return std::exchange(step_, {});
}

Step StepBuilder::remaining_aliases() {
  for (int n = 0; n < std::ssize(graph_); ++n) add_alias(n);
  return std::exchange(step_, {});
}

void StepBuilder::add_launches(Launches added) {
  for (Launch& launch : added.launches) step_.launches.push_back(std::move(launch));
  step_.scratch_bytes = std::max(step_.scratch_bytes, added.scratch_bytes);
}

void StepBuilder::add_work(const Kernel& kernel) {
  step_.nodes.insert(step_.nodes.end(), kernel.nodes.begin(), kernel.nodes.end());
  step_.bytes_read += bytes_read(kernel, graph_);
  for (const int n : kernel.nodes) {
    if (graph_[n].has_fault) step_.checks.push_back(n);
  }
}

Step::Output& StepBuilder::add_output(int n) {
  step_.bytes_written += graph_[n].bytes();
  return step_.outputs.emplace_back(Step::Output{n, graph_[n].bytes(), strides_[n], {}, {}});
}

void StepBuilder::add_alias(int n) {
  if (!roles_[n].alias || aliased_[n]) return;
  aliased_[n] = true;
  std::optional<Alias> alias = roles_[n].alias;
  if (alias->holds == Alias::Holds::InPositions) {
    alias->layout = compose(graph_[n].shape, alias->layout, graph_[alias->base].shape,
                            {0, strides_[alias->base]})
                        .value();
  }
  strides_[n] = alias->layout.strides;
  step_.aliases.emplace_back(n, *alias);
}

CallOperand StepBuilder::operand(int n) const {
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

// Notes the operands in the step, and as origins of `result`.
CallSite StepBuilder::site_of(int call, Step::Output& result) {
  const GraphNode& node = graph_[call];
  const Argument fault{Argument::Source::FaultRecord, call};
  CallSite site{*node.op, target_, node.attributes, {}, operand(call), fault};
  if (node.op->fuses) site.inputs.push_back(operand(node.inputs[0]));
  for (const int input : call_operands(node)) {
    add_alias(input);
    site.inputs.push_back(operand(input));
    if (is_scalar_constant(graph_[input])) continue;
    result.sources.push_back(input);
    step_.bytes_read += graph_[input].bytes();
  }
  if (const auto found = results_.find(call); found != results_.end()) {
    for (const int n : found->second)
      site.results[graph_[n].attributes.as<ResultAttributes>().index] = {Argument::Source::Buffer,
                                                                         n};
  }
  return site;
}

std::vector<std::string> op_names(const Graph& graph, const Step& step) {
  return op_names(map_to_vector(step.nodes, [&](int n) {
    const Stream::Sink* sink = sink_of(graph, n);
    return sink != nullptr ? sink->op : graph[n].op;
  }));
}

}  // namespace vj
