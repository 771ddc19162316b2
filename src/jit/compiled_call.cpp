#include "jit/compiled_call.h"

#include <algorithm>

#include "base/flags.h"
#include "graph/var.h"
#include "runtime/evaluate.h"
#include "runtime/node_frame.h"
#include "runtime/plan_cache.h"

namespace vj {
namespace {

// For each node of the graph. If the results' history has more edges, making the graph is quicker.
constexpr size_t kMaxHistoryEdges = 2;

constexpr Op kJitResult{"jit", Kind::Data};

// Whether only one Var and the call can see its memory, which starts with its first element.
bool can_donate(const Node& node) {
  const std::shared_ptr<Buffer>& buffer = node.value.buffer;
  return node.holders == 1 && node.references == 2 && buffer.use_count() == 1 &&
         buffer->can_hold_a_result_at(node.value.layout.offset);
}

bool updated_by_another_thread(const CallInputs& inputs) {
  return std::ranges::any_of(inputs.replaced, [&](int n) { return inputs.nodes[n]->holders == 0; });
}

void renumber(Signature& signature, const Provenance& provenance) {
  if (provenance.empty()) return;
  std::vector<int> numbers(signature.is_result.size());
  std::vector<bool> is_result;
  for (const int n : provenance) {
    if (n >= 0) numbers[n] = static_cast<int>(is_result.size());
    is_result.push_back(n >= 0 && signature.is_result[n]);
  }
  signature.is_result = std::move(is_result);
  for (auto& [result, input] : signature.updates) result = numbers[result], input = numbers[input];
}

}  // namespace

std::shared_ptr<CompiledCall> CompiledCall::compile(const CallInputs& inputs,
                                                    std::span<const Expr> results) {
  const std::vector<Expr> pending = needing_kernels(results);
  const Snapshot snapshot(pending);
  if (pending.empty() || !snapshot.transfers().empty() || is_watched(snapshot)) return nullptr;

  auto call = std::make_shared<CompiledCall>();
  call->device_ = results.front()->device;
  Numbers numbers;
  for (const Expr& node : inputs.nodes) numbers.emplace(node.get(), numbers.size());
  if (!call->describe_results(results, numbers, snapshot.nodes().size())) return nullptr;
  // Before compiling, which gives up the host's lock and so may see nodes gain values.
  Signature signature = call->bind(snapshot.nodes(), numbers, inputs);
  Graph graph = snapshot.graph();
  const auto executable = find_executable(snapshot, backend_for(call->device_));
  const Provenance& provenance = executable->provenance();
  renumber(graph, provenance);
  renumber(call->own_, provenance, -1);
  renumber(call->constants_, provenance);
  renumber(signature, provenance);
  call->executable_ = executable->specialize(graph, signature);
  return call->executable_ ? call : nullptr;
}

bool CompiledCall::describe_results(std::span<const Expr> results, Numbers& numbers,
                                    size_t graph_size) {
  std::vector<Expr> made;
  for (const Expr& node : results) {
    const bool is_input = numbers.contains(node.get());
    if (node->device != device_ || !(is_input || needs_kernels(node))) return false;
    if (!is_input) made.push_back(node);
  }
  std::ranges::sort(made, {}, &Node::id);

  size_t edges = 0;
  for (const Expr& node : made) {
    std::vector<int> history;
    walk_history({node.get()}, [&](const Node& input) {
      const auto known = numbers.find(&input);
      if (known != numbers.end()) history.push_back(known->second);
      return known == numbers.end();
    });
    edges += history.size();
    if (edges > kMaxHistoryEdges * graph_size) return false;
    new_results_.push_back({{&kJitResult, node->dtype, node->shape}, std::move(history)});
    numbers.emplace(node.get(), numbers.size());
  }
  for (const Expr& node : results) results_.push_back(numbers.at(node.get()));
  return true;
}

Signature CompiledCall::bind(std::span<const Expr> nodes, const Numbers& numbers,
                             const CallInputs& inputs) {
  Signature signature;
  std::vector<int> in_plan(numbers.size(), -1);
  for (int n = 0; n < std::ssize(nodes); ++n) {
    const auto known = numbers.find(nodes[n].get());
    const bool is_own = known != numbers.end();
    if (is_own) in_plan[known->second] = n;
    own_.push_back(is_own ? known->second : -1);
    CallFrame::Entry& entry = constants_.emplace_back();
    if (!is_own) fill_entry(entry, *nodes[n]);
    signature.is_result.push_back(is_own && !nodes[n]->evaluated());
  }
  auto update = results_.end() - std::ssize(inputs.replaced);
  for (const int old : inputs.replaced) {
    const int result = in_plan[*update++];
    if (result >= 0 && in_plan[old] >= 0 && inputs.nodes[old]->evaluated())
      signature.updates.emplace_back(result, in_plan[old]);
  }
  return signature;
}

std::optional<std::vector<Expr>> CompiledCall::run(const CallInputs& inputs) {
  std::optional<Executable::Memory> memory =
      executable_->reserve([&](int input) { return can_donate(*inputs.nodes[own_[input]]); });
  if (!memory || updated_by_another_thread(inputs)) return std::nullopt;

  std::vector<Expr> own = inputs.nodes;
  own.reserve(own.size() + new_results_.size());
  for (const auto& [spec, history] : new_results_) {
    SmallVector<Expr, 4> operands;
    for (const int node : history) operands.push_back(own[node]);
    own.push_back(make_unchecked(NodeSpec(spec), operands, device_, true));
  }
  std::vector<Expr> results, nodes(own_.size());
  results.reserve(results_.size());
  for (const int result : results_) results.emplace_back(own[result])->requested = true;
  // As Vars soon will. A result must note the others that its lost history led through.
  const std::vector<Var> holders(results.begin(), results.end());
  for (size_t n = 0; n < nodes.size(); ++n) {
    if (own_[n] >= 0) nodes[n] = own[own_[n]];
  }
  ++stats.plan_hits;
  ++stats.reruns;
  ++current_epoch;
  NodeFrame frame(executable_->plan(), nodes, constants_);
  executable_->run(frame, std::move(*memory));
  if (updated_by_another_thread(inputs)) return std::nullopt;
  return results;
}

}  // namespace vj
