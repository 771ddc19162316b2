#include "schedule/blocks/extremes.h"

#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr int64_t kMostWrittenTerms = 32;

bool depends_on_order(const GraphNode& node) {
  const Kind kind = node.kind();
  return (kind == Kind::Call || kind == Kind::Reduce || kind == Kind::Scan) &&
         is_inexact(node.dtype) && !is_extreme(*node.op);
}

bool is_short_sum(const Graph& graph, const GraphNode& node) {
  return node.kind() == Kind::Reduce && node.op->algebra == Algebra::Sum &&
         axes_of(node).size() == 1 &&
         graph[node.inputs[0]].size() <= kMostWrittenTerms * node.size();
}

bool is_pointwise(const GraphNode& node) {
  return node.is_view() || node.kind() == Kind::Elementwise;
}

}  // namespace

Extremes::Extremes(const Graph& graph, const LargeRegion& region)
    : graph_(graph), shows_(graph.size()), has_total_(graph.size()) {
  const auto is_outside = [&](int n) { return !region.values.contains(n); };
  for (const int sink : region.sinks) {
    if (graph[sink].kind() != Kind::Reduce) continue;
    has_total_[sink] = graph[sink].op->algebra == Algebra::Sum;
    if (!is_extreme(*graph[sink].op) || !is_float(graph[sink].dtype)) continue;
    for (const int n : nodes_below(graph, {sink}, is_outside).inlined) {
      if (!depends_on_order(graph[n])) continue;
      shows_[sink] = true;
      if (graph[sink].is_output) output_ = sink;
      if (!is_short_sum(graph, graph[n])) short_sums_.reset();
      if (short_sums_) short_sums_->insert(n);
    }
  }
  for (int n = 0; n < std::ssize(graph); ++n) {
    const GraphNode& node = graph[n];
    if (!is_pointwise(node) || !is_outside(n) || region.sinks.contains(n)) continue;
    has_total_[n] = std::ranges::any_of(node.inputs, [&](int i) -> bool { return has_total_[i]; });
    shows_[n] = passes_on(n, map_to_vector(node.inputs, [&](int i) { return shows(i); }));
  }
}

// No element equals an exponential of the extreme, or its sum with a total.
bool Extremes::passes_on(int n, const std::vector<bool>& inputs) const {
  const GraphNode& node = graph_[n];
  const Algebra algebra = node.op->algebra;
  if (node.kind() == Kind::Reduce || node.kind() == Kind::Call || algebra == Algebra::Exp)
    return false;
  const bool adds = algebra == Algebra::Add || algebra == Algebra::Subtract;
  bool shows = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (adds && !inputs[i] && has_total_[node.inputs[i]]) return false;
    shows |= inputs[i];
  }
  return shows;
}

bool Extremes::is_smooth(int n) const {
  const GraphNode& node = graph_[n];
  if (node.kind() != Kind::Elementwise) return true;
  constexpr std::array kSmooth{Algebra::Identity, Algebra::Cast, Algebra::Add,
                               Algebra::Subtract, Algebra::Gap,  Algebra::Negate,
                               Algebra::Multiply, Algebra::Term, Algebra::Divide,
                               Algebra::Quotient, Algebra::Exp,  Algebra::Where};
  return is_inexact(node.dtype) && std::ranges::count(kSmooth, node.op->algebra) > 0;
}

}  // namespace vj
