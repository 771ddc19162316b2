#pragma once

#include <algorithm>

#include "graph/node.h"

namespace vj {

// Once each, the roots and the nodes that they lead to by the edges that `follows` accepts.
template <class Roots, class Follows>
std::vector<Node*> reachable(const Roots& roots, Follows follows) {
  const uint64_t visit = next_visit();
  std::vector<Node*> nodes;
  const auto reach = [&](Node& node) {
    if (std::exchange(node.visit, visit) != visit) nodes.push_back(&node);
  };
  for (const auto& root : roots) reach(*root);
  for (size_t done = 0; done < nodes.size();) {
    for (const Edge& edge : nodes[done++]->inputs) {
      if (follows(edge)) reach(*edge.input);
    }
  }
  return nodes;
}

// Inputs then come before their users.
inline std::vector<Node*> oldest_first(std::vector<Node*> nodes) {
  std::ranges::sort(nodes, {}, &Node::id);
  return nodes;
}

}  // namespace vj
