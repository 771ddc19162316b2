// A graph whose nodes are defined anew, on trial. A change must keep the value of each node that
// stays in use. New nodes go at the end, so the numbers are no longer in order.
#pragma once

#include "graph/graph.h"

namespace vj {

class GraphEditor {
 public:
  explicit GraphEditor(Graph& given) : graph(given) {}

  Graph& graph;  // which may be added to

  GraphNode& change(int n);
  void redefine(int n, const Op& op, std::vector<int> inputs, Attributes attributes = {});

  // Of the changes that are on trial: their number, and taking back all but the first so many.
  size_t changes() const { return log_.size(); }
  void undo(size_t kept = 0);
  // Whether they leave alone all that `fix` was given.
  bool can_commit() const;
  void commit() { log_.clear(); }
  // A stream will be lowered from these as they are.
  void fix(const std::set<int>& nodes) { fixed_.insert(nodes.begin(), nodes.end()); }
  bool is_fixed(int n) const { return fixed_.contains(n); }

  // Only those that lead to an output count.
  const std::vector<int>& users(int n);
  bool is_used(int n) { return graph[n].is_output || !users(n).empty(); }
  // Each after those that it is computed from, and otherwise by number.
  std::vector<int> in_order(const std::set<int>& nodes);

 private:
  void refresh();

  std::vector<std::pair<int, GraphNode>> log_;
  std::set<int> fixed_;
  bool is_stale_ = true;
  std::vector<std::vector<int>> users_;
  std::vector<int> places_;
};

}  // namespace vj
