// Why two groups are separate kernels, for vj.explain.
#pragma once

#include "graph/graph.h"

namespace vj {

enum class BoundaryReason : uint8_t {
  Unfused,     // flags.fuse is off
  AfterCall,   // the earlier one is a call or a scatter, whose result is only ever in memory
  BeforeCall,  // the later one is a call that takes this input from memory
  Axes,        // they reduce or scan along different axes
  Size,        // neither fits the other's space
  Positions,   // a value is wanted at another point than where it is computed
  Directions,  // scans run both ways
  LongRow,     // a row would take two passes, and is too long for one thread group
  Limit,       // on nodes, arrays, passes or state
  Detour,      // a third kernel must run between them
  Missed,      // nothing stands in the way, but the search did not try it
  Library,     // the earlier one is a product that would take longer with an epilogue
};

// All by node.
struct Boundary {
  int array;           // that the later group reads, and the earlier one writes or reads too
  int earlier, later;  // the roots that the reason is about
  BoundaryReason reason;
};

std::string_view name_of(BoundaryReason reason);
std::string describe(const Boundary& boundary, const Graph& graph);

}  // namespace vj
