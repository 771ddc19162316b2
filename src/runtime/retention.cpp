#include "runtime/retention.h"

#include <algorithm>

#include "graph/reachable.h"
#include "graph/var.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

constexpr int64_t kLeastShrinking = 4;
// Past both, history that leads to no marked Var is given up. A loss summed over chunks has fewer.
constexpr int64_t kMaxHistoryBytes = int64_t{64} << 20, kMaxHistoryArrays = 48;

// After a search that finds nothing, the next waits for a node to be made for so many that it saw.
constexpr uint64_t kVisitsPerNode = 4, kVarsPerNode = 64;
uint64_t next_search_id = 0;

// `nodes` and all below them, down to those with values. Oldest first; each one's slot is its
// place.
std::vector<Node*> graph_below(std::vector<Node*> nodes) {
  nodes = oldest_first(reachable(nodes, [](const Edge& edge) { return !edge.user->evaluated(); }));
  for (size_t n = 0; n < nodes.size(); ++n) nodes[n]->slot = static_cast<int>(n);
  return nodes;
}

struct Measure {
  // Of the arrays that it reaches past no Var. The totals have each array for its first
  // user only.
  int64_t bytes = 0, arrays = 0, largest = 0;
  bool has_history = false;  // that a gradient may need
  bool must_wait = false;    // for a placeholder, or a collective, which all ranks must run alike
};

// The array that lost its Var last is left out, as ops on it may still be coming.
std::vector<Measure> measure(std::span<Node* const> nodes) {
  uint64_t latest = 0;
  for (const Node* node : nodes) latest = std::max(latest, node->retained_since);
  std::vector<Measure> measures(nodes.size());
  std::vector<bool> is_counted(nodes.size());
  for (const Node* node : nodes) {
    Measure& own = measures[node->slot];
    if (node->evaluated()) {
      if (node->holders == 0 && node->retained_since < latest &&
          node->value.buffer.use_count() == 1)
        own = {node->bytes(), 1, node->bytes()};
      own.has_history = !node->inputs.empty();
      continue;
    }
    own.must_wait = node->kind() == Kind::Collective || node->kind() == Kind::Data;
    for (const Edge& edge : node->inputs) {
      const Node& input = *edge.input;
      const Measure& below = measures[input.slot];
      own.must_wait |= below.must_wait;
      own.has_history |=
          edge.differentiable() && (input.holders > 0 || input.tracked() || below.has_history);
      if (input.holders > 0) continue;
      own.largest = std::max(own.largest, below.largest);
      if (is_counted[input.slot]) continue;
      is_counted[input.slot] = true;
      own.bytes += below.bytes;
      own.arrays += below.arrays;
    }
  }
  return measures;
}

std::vector<Expr> results_to_evaluate() {
  std::vector<Node*> pending;
  size_t vars = 0;
  Var::for_each_held([&](Node& node) {
    ++vars;
    if (!node.evaluated()) pending.push_back(&node);
  });
  const std::vector<Node*> nodes = graph_below(std::move(pending));
  const std::vector<Measure> measures = measure(nodes);
  std::vector<Expr> results;
  int64_t bytes = 0, arrays = 0;
  for (Node* node : nodes) {
    const Measure& kept = measures[node->slot];
    if (node->holders == 0 || node->evaluated() || kept.must_wait) continue;
    const bool is_too_long = kept.bytes > kMaxHistoryBytes && kept.arrays > kMaxHistoryArrays;
    if (kept.has_history && (node->tracked() || !is_too_long)) continue;
    if (kept.largest == 0 || kLeastShrinking * node->bytes() > std::max(kept.bytes, kept.largest))
      continue;
    results.emplace_back(node);
    bytes += kept.bytes;
    arrays += kept.arrays;
  }
  if (2 * bytes >= kPileBytes && arrays >= kPileArrays) return results;
  next_search_id = last_node_id() + nodes.size() / kVisitsPerNode + vars / kVarsPerNode;
  return {};
}

// Nodes of the same values, whose evaluation leaves each node that has history pending.
std::vector<Expr> set_apart(std::span<const Expr> results) {
  const std::vector<Node*> nodes = graph_below(map_to_vector(results, &Expr::get));
  const std::vector<Measure> measures = measure(nodes);
  std::vector<Expr> copies;
  copies.reserve(nodes.size());
  for (Node* node : nodes) {
    copies.emplace_back(node);
    if (node->evaluated()) continue;
    SmallVector<Expr, 4> inputs;
    bool is_copied = measures[node->slot].has_history;
    for (const Edge& edge : node->inputs)
      is_copied |= inputs.emplace_back(copies[edge.input->slot]).get() != edge.input.get();
    if (!is_copied) continue;
    copies.back() = make_copy(*node, *node, inputs, node->device);
    copies.back()->attachment = node->attachment;
  }
  return map_to_vector(results, [&](const Expr& result) { return copies[result->slot]; });
}

}  // namespace

void release_retained() {
  if (last_node_id() < next_search_id) return;
  start_new_pile();
  const std::vector<Expr> results = results_to_evaluate(), apart = set_apart(results);
  // Other pending graphs must not age by this, since they would then be evaluated too.
  const ScopedMode same_epoch(current_epoch, current_epoch);
  try {
    evaluate(apart);
  } catch (const Error& error) {
    // Any other belongs to a result, and comes again when that is read.
    if (error.kind() == ErrorKind::Device) throw;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (apart[i]->evaluated()) commit(*results[i], apart[i]->value);
  }
}

}  // namespace vj
