// A graph as text, one node to a line:
//
//     %3 = sum(%2) {axes=[1]} : float32[4, 1]
#pragma once

#include "graph/graph.h"

namespace vj {

std::string print_node(const Graph& graph, int n);

// The nodes that have not been removed, and then a line that names the outputs.
std::string print(const Graph& graph);

}  // namespace vj
