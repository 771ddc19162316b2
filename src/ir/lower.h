// Lowers a part of the graph to a kernel.
//
// Every node between the given roots and the arrays in memory is inlined: views and gathers become
// addresses, and the rest become values. Equal values are made once. The kernel's axes are those of
// the given space, split wherever that keeps an address affine.
#pragma once

#include <span>

#include "graph/graph.h"
#include "ir/kernel.h"

namespace vj {

// Where a node lies in a kernel's space.
struct Placement {
  AxisSet computed;  // it is computed at each point of these axes
  AxisSet result;    // its value varies along these
  AxisSet along;     // it reduces or scans these
};

// The nodes that one kernel must compute. They use each other only at the point being computed.
struct Region {
  struct Root {
    int node;
    Placement placement;
    bool stored;  // in row-major order
  };

  Axes space;
  std::vector<Root> roots;  // in the graph's order
  Residence residence = Residence::Any;
};

// What a kernel finds in memory. Both are by node.
struct Memory {
  const std::vector<bool>& has_array;
  std::span<const Dims> strides = {};  // without these, loads address row-major positions
};

Kernel lower(const Graph& graph, const Memory& memory, Region region);

// As a root, a Scatter is only a copy of its first input. This is the kernel that then updates it.
Kernel lower_scatter_updates(const Graph& graph, const Memory& memory, int scatter);

// As a root, a call that fuses stands for its result. This is its prologue, which computes its
// first input as the last of the values, and stores nothing.
Kernel lower_prologue(const Graph& graph, const Memory& memory, int call);

// The dtype that an elementwise node casts its inputs to, if any.
std::optional<DType> computed_in(const NodeSpec& node);

}  // namespace vj
