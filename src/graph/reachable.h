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

// The scheduler copies a longer chain of views.
inline constexpr int kMaxViewChain = 256;

// The evaluated node whose elements `node` would have, by way of nodes that `keep_elements` of
// their last input. Null if there is none within `most_steps`.
template <class Keeps>
const Node* evaluated_source(const Node& node, Keeps keep_elements,
                             int most_steps = kMaxViewChain) {
  const Node* at = &node;
  for (; !at->evaluated() && most_steps > 0 && keep_elements(*at); --most_steps)
    at = at->inputs.back().input.get();
  return at->evaluated() ? at : nullptr;
}

// Inputs then come before their users.
inline std::vector<Node*> oldest_first(std::vector<Node*> nodes) {
  std::ranges::sort(nodes, {}, &Node::id);
  return nodes;
}

}  // namespace vj
