// Finds the large nodes that are joined to one, and the smaller ones that they lead to.
#pragma once

#include "graph/graph.h"

namespace vj {

using Users = std::vector<std::vector<int>>;  // by node

// So many times smaller than a node, another is no longer of its size.
inline constexpr int64_t kSmaller = 4;

// All by node.
struct LargeRegion {
  // Those that would be stored, and what is computed from them. Only `sinks` use these from
  // outside.
  std::set<int> values;
  // The other large nodes below those, such as masks and broadcasts. Any graph may compute them.
  std::set<int> cheap;
  std::set<int> sinks;
  int obstacle = -1;  // a value that is an output, or a user of one that needs all of it
  int64_t bytes_read = 0, bytes_written = 0;

  bool holds(int n) const { return values.contains(n) || cheap.contains(n); }
  int64_t bytes_moved() const { return bytes_read + bytes_written; }
};

// Each reads and writes less than the next, and has more nodes. None goes past a product to a
// smaller array, so they stay within one layer of a network.
std::vector<LargeRegion> regions_around(const Graph& graph, const Users& users, int seed);

}  // namespace vj
