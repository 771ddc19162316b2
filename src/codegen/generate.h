// Writes the functor for a fused kernel, and instantiates a tile template with it.
#pragma once

#include "graph/graph.h"
#include "schedule/kernel.h"
#include "schedule/tiling.h"

namespace vj {

Launches generate(const Kernel& kernel, const Tiling& tiling, const Graph& graph,
                  const Target& target);

// The ops among `nodes` that a reader would look for: views and constants are left out.
std::vector<std::string> op_names(const Graph& graph, const std::vector<int>& nodes);

// What follows the template in a kernel's name: its weightiest ops.
std::string name_suffix(const Graph& graph, std::vector<int> nodes);

}  // namespace vj
