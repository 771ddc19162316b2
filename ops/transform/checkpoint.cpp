#include "ops/transform/checkpoint.h"

#include <map>
#include <set>

#include "graph/reachable.h"
#include "graph/subgraph.h"
#include "ops/multi_output.h"
#include "ops/recording.h"

namespace vj {
namespace {

constexpr int kLeastSamplerCost = 60;  // in instructions

using NodeSet = std::set<const Node*>;

// The attachment. The subgraph's inputs are the node's, and it shares no other.
struct Recomputation {
  Subgraph graph;
  std::vector<bool> is_delayed;  // by input: it goes through a barrier
  bool has_calls;
};

// Input 0, but not before input 1 is known. The compiler takes it for a new value, so what is
// computed from it is neither merged with the forward pass nor run early.
constexpr Op kBarrier{"barrier", Kind::Elementwise, pass_on, "{0}"};

// A seed of x's shape is awaited element by element, which keeps no kernels apart. One element of
// another seed does, so that is only for a function that has calls, and so several kernels anyway.
Expr behind_barrier(const Expr& x, const Exprs& seeds, bool has_calls) {
  const auto fit = [&](const Expr& seed) {
    return std::tuple(seed->device == x->device, seed->shape == x->shape, seed->size());
  };
  Expr awaited = detach(std::ranges::max(seeds, {}, fit));
  if (awaited->device != x->device || awaited->size() == 0) {
    awaited = detach(x);
  } else if (awaited->shape != x->shape) {
    const Box first(awaited->rank(), Range{0, 1, 1});
    awaited = has_calls ? reshape(slice(awaited, first), {}) : detach(x);
  }
  return make_node({&kBarrier, x->dtype, x->shape}, {x, awaited});
}

void mark_recomputed(const Exprs& roots, uint64_t last_older_id) {
  const auto is_new = [&](const Node& node) { return node.id > last_older_id; };
  for (Node* node : reachable(roots, [&](const Edge& edge) { return is_new(*edge.user); }))
    node->is_recomputed |= is_new(*node) && !node->op->memoised;
}

Exprs checkpoint_gradient(const Backward& b) {
  const auto& recomputation = *static_cast<const Recomputation*>(b.output->attachment.get());
  const uint64_t last_older_id = last_node_id();
  Exprs seeds, targets, inputs = inputs_between(*b.output, 0, b.output->inputs.size());
  std::ranges::copy_if(b.seeds, std::back_inserter(seeds), &Expr::get);
  for (size_t i = 0; i < inputs.size(); ++i) {
    // One input may derive from another, so each target is a new node.
    const ScopedMode mode(grad_enabled, true);
    if (recomputation.is_delayed[i]) {
      inputs[i] = behind_barrier(inputs[i], seeds, recomputation.has_calls);
    } else if (b.wanted[i]) {
      inputs[i] = identity(inputs[i]);
    }
    if (b.wanted[i]) targets.push_back(inputs[i]);
  }

  Exprs values = recomputation.graph.instantiate(std::move(inputs));
  Exprs outputs;
  for (size_t k = 0; k < b.seeds.size(); ++k) {
    if (b.seeds[k]) outputs.push_back(values[k]);
  }
  const Exprs found = grad(outputs, seeds, targets, Absent::Null);
  // A tracked gradient keeps its history, which must hold no arrays either.
  std::ranges::copy_if(found, std::back_inserter(values),
                       [](const Expr& gradient) { return gradient && gradient->tracked(); });
  mark_recomputed(values, last_older_id);

  auto next = found.begin();
  Exprs gradients;
  for (const bool is_wanted : b.wanted) gradients.push_back(is_wanted ? *next++ : Expr{});
  return gradients;
}

constexpr MultiOutputOp kCheckpoint = multi_output_op("checkpoint", checkpoint_gradient);

// Whether a copy of it would have the same value and the same gradients.
bool can_be_made_again(const Node& node) {
  return !node.evaluated() && node.kind() != Kind::Data && node.kind() != Kind::Collective &&
         !node.op->memoised && node.op->faults != Faults::Tests && node.marks == 0 &&
         !node.stops_gradient && node.lost.empty();
}

// The nodes that a function has made for its results, and those that they start from.
struct CheckpointedNodes {
  std::vector<Node*> inner;  // the oldest first
  NodeSet is_inner;
  Exprs sources;
};

CheckpointedNodes nodes_behind(const Exprs& values, uint64_t last_older_id) {
  NodeSet results, variables;
  for (const Expr& value : values) results.insert(value.get());
  if (recording != nullptr) {
    const Exprs& all = recording->nodes;
    for (auto at = std::ranges::upper_bound(all, last_older_id, {}, &Node::id); at != all.end();)
      variables.insert(at++->get());
  }
  const auto is_inner = [&](const Node& node) {
    return node.id > last_older_id && can_be_made_again(node) && !variables.contains(&node) &&
           (node.holders == 0 || results.contains(&node));
  };
  CheckpointedNodes found;
  const auto follows = [&](const Edge& edge) { return is_inner(*edge.user); };
  for (Node* node : oldest_first(reachable(values, follows))) {
    if (is_inner(*node)) {
      found.inner.push_back(node);
      found.is_inner.insert(node);
    } else {
      found.sources.emplace_back(node);
    }
  }
  return found;
}

// Enough nodes for all that is computed from floats, and each random number, to derive from one of
// them. A barrier may cost a copy, so these are few: arrays like a result, or else small ones.
NodeSet sources_to_delay(const CheckpointedNodes& nodes, const Exprs& values) {
  const auto cost = [&](const Node* source) {
    const bool is_like_result = std::ranges::count(values, source->shape, &Node::shape) > 0;
    return std::pair(!is_like_result, source->size());
  };
  NodeSet delayed, late;
  for (const Node* node : nodes.inner) {
    std::vector<const Node*> candidates;
    bool is_late = false;
    for (const Edge& edge : node->value_inputs()) {
      const Node* input = edge.input.get();
      while (nodes.is_inner.contains(input) && input->is_view())
        input = input->inputs.back().input.get();
      is_late |= late.contains(input) || delayed.contains(input);
      const bool may_be_delayed =
          input->kind() == Kind::Constant
              ? node->kind() == Kind::Elementwise && node->op->cost >= kLeastSamplerCost &&
                    input->dtype == DType::UInt64
              : is_inexact(input->dtype) && !nodes.is_inner.contains(input) &&
                    node->kind() != Kind::Gather;
      if (may_be_delayed) candidates.push_back(input);
    }
    if (node->is_view() || (!is_late && candidates.empty())) continue;
    if (!is_late) delayed.insert(std::ranges::min(candidates, {}, cost));
    late.insert(node);
  }
  return delayed;
}

// Those that a gradient for one of `values` flows to.
NodeSet reached_by_gradients(const CheckpointedNodes& nodes, const Exprs& values) {
  const std::vector<Node*> reached = reachable(values, [&](const Edge& edge) {
    return edge.differentiable() && nodes.is_inner.contains(edge.user);
  });
  return {reached.begin(), reached.end()};
}

// With its history, a node would keep its inputs after it is evaluated. One that the function has
// also used for something else must keep it. `known` are the references that the caller has.
void cut_inner_history(std::span<Node* const> inner, std::map<const Node*, int> known) {
  for (size_t i = inner.size(); i-- > 0;) {
    Node& node = *inner[i];
    if (node.references > known[&node]) continue;
    cut_history(node);
    for (const Edge& edge : node.inputs) ++known[edge.input.get()];
  }
}

}  // namespace

void checkpoint(std::span<Var* const> results, uint64_t last_older_id) {
  if (!grad_enabled) return;
  std::vector<Var*> vars;
  Exprs values;
  std::map<const Node*, int> references;  // by the Var and by `values`
  for (Var* var : results) {
    const Node& node = *var->expr();
    if (node.id <= last_older_id || !can_be_made_again(node) || node.holders > 1 ||
        std::ranges::none_of(node.inputs, &Edge::differentiable) ||
        !references.try_emplace(&node, 2).second)
      continue;
    vars.push_back(var);
    values.push_back(var->expr());
  }

  const CheckpointedNodes nodes = nodes_behind(values, last_older_id);
  const NodeSet reached = reached_by_gradients(nodes, values);
  const NodeSet delayed = sources_to_delay(nodes, values);
  MultiOutputCall call;
  for (const Expr& source : nodes.sources)
    (reached.contains(source.get()) ? call.arguments : call.saved).push_back(source);
  if (call.arguments.empty()) return;
  for (Node* node : nodes.inner) {
    if (delayed.contains(node)) call.saved.emplace_back(node);  // a random stream
  }
  if (std::ranges::count(reached, DType::Float16, &Node::dtype) > 0) call.dtype = DType::Float16;
  const Exprs inputs = chained(call.arguments, call.saved);
  call.attachment = std::make_shared<const Recomputation>(Recomputation{
      {inputs, values, 0},
      map_to_vector(inputs, [&](const Expr& input) { return delayed.contains(input.get()); }),
      std::ranges::count(nodes.inner, Kind::Call, &Node::kind) > 0});

  cut_inner_history(nodes.inner, std::move(references));
  values = multi_output(kCheckpoint, std::move(call), std::move(values));
  for (size_t k = 0; k < vars.size(); ++k) {
    values[k]->is_result = true;
    vars[k]->rebind(values[k]);
  }
}

}  // namespace vj
