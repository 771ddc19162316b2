// A directed acyclic graph whose vertices can be merged, kept in topological order throughout
// (after Pearce and Kelly, "A dynamic topological sort algorithm for directed acyclic graphs").
#pragma once

#include <set>
#include <vector>

namespace vj {

class MergeableDag {
 public:
  explicit MergeableDag(int vertices);

  // `from` must be the smaller number, and no merge may have happened yet.
  void connect(int from, int to);

  // Folds `gone` into `kept`, unless that could close a cycle.
  bool merge(int kept, int gone);
  bool can_merge(int a, int b) const { return !order_for_merging(a, b).empty(); }

  int position(int vertex) const { return vertices_[vertex].position; }

 private:
  struct Vertex {
    int position;
    std::set<int> before, after;
  };

  // The vertices whose positions change, in their new order. None if they cannot merge.
  std::vector<int> order_for_merging(int kept, int gone) const;
  bool collect_between(int start, int end, std::set<int> Vertex::*neighbours,
                       std::vector<int>& found) const;

  std::vector<Vertex> vertices_;
};

}  // namespace vj
