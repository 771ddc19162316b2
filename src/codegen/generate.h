// Writes the functor for a fused kernel, and instantiates a tile template with it.
#pragma once

#include "graph/graph.h"
#include "schedule/kernel.h"
#include "schedule/tiling.h"

namespace vj {

struct Generated {
  std::vector<Launch> launches;  // the kernel, after one that clears a chained scan's scratch
  int64_t scratch_bytes = 0;
};

Generated generate(const Kernel& kernel, const Tiling& tiling, const Graph& graph,
                   const Target& target);

// The ops among `nodes` that a reader would look for: views and constants are left out.
std::vector<std::string> op_names(const Graph& graph, const std::vector<int>& nodes);

}  // namespace vj
