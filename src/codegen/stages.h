// Orders the values that vary along a tile into sweeps, and each sweep into stages between scans.
#pragma once

#include "graph/graph.h"
#include "schedule/kernel.h"

namespace vj {

struct Stage {
  std::vector<int> values;       // loaded or computed, in order
  std::vector<int> collectives;  // the reductions and scans that it feeds
  std::vector<int> stores;       // by index
};

using Sweep = std::vector<Stage>;

struct Stages {
  std::vector<Sweep> sweeps;  // sweep i may use reductions of the sweeps before it
  std::vector<bool> held;     // by value: kept for a later stage rather than computed again
};

// If the tile is `resident`, values can be held from one sweep to the next.
Stages plan_stages(const Kernel& kernel, const Graph& graph, bool resident);

}  // namespace vj
