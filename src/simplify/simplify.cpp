#include "simplify/simplify.h"

#include <numeric>

#include "graph/verify.h"
#include "simplify/rules.h"

namespace vj {

Graph simplify(Graph graph) {
  // In the order that they are tried on each node.
  const std::initializer_list<Rule> rules = {split_tuple_scan, merge_views, drop_round_trip_casts,
                                             merge_common_subexpressions(graph.size())};
  Graph simplified = Rewriter(std::move(graph)).run(rules);
  verify(simplified);
  return simplified;
}

Rewriter::Rewriter(Graph graph)
    : graph_(std::move(graph)),
      uses_(graph_.size()),
      replacements_(graph_.size()),
      is_operand_(graph_.size()),
      is_left_factor_(graph_.size()) {
  std::iota(replacements_.begin(), replacements_.end(), 0);
  std::vector<int> beneath;  // by node, the first below it that is no view
  for (const GraphNode& node : graph_) {
    beneath.push_back(node.is_view() && !node.is_input ? beneath[node.inputs.front()]
                                                       : static_cast<int>(beneath.size()));
    for (const int input : node.inputs) ++uses_[input];
    if (node.kind() != Kind::Call) continue;
    if (node.op->is_product && !node.is_input) is_left_factor_[beneath[node.inputs.front()]] = true;
    for (const int operand : call_operands(node)) is_operand_[operand] = graph_[operand].is_view();
  }
}

void Rewriter::redefine(int n, GraphNode node) {
  for (const int input : node.inputs) ++uses_[input];
  drop_uses(std::exchange(graph_[n], std::move(node)).inputs);
}

void Rewriter::replace(int n, int earlier) {
  ensure(earlier < n && !graph_[n].is_wanted(), "to replace an unwanted node by an earlier one");
  replacements_[n] = earlier;
  uses_[earlier] += std::exchange(uses_[n], 1);
  drop_uses({n});
}

// Removes each node that loses its last use, and so on from its inputs.
void Rewriter::drop_uses(std::vector<int> nodes) {
  while (!nodes.empty()) {
    const int n = nodes.back();
    nodes.pop_back();
    if (--uses_[n] > 0 || graph_[n].is_input || graph_[n].is_output) continue;
    nodes.insert(nodes.end(), graph_[n].inputs.begin(), graph_[n].inputs.end());
    graph_[n] = removed_node();
  }
}

Graph Rewriter::run(std::initializer_list<Rule> rules) && {
  for (int n = 0; n < std::ssize(graph_); ++n) {
    for (int& input : graph_[n].inputs) input = replacements_[input];
    for (const Rule& rule : rules) {
      if (!graph_[n].is_input && !graph_[n].is_removed) rule(*this, n);
    }
  }
  return std::move(graph_);
}

}  // namespace vj
