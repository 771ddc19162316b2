// Lowers a part of the graph to a kernel.
//
// Every node between the given roots and the arrays in memory is inlined: views and gathers become
// addresses, and the rest become values. Equal values are made once. The kernel's axes are those of
// the given space, split wherever that keeps an address affine.
//
// An unrolled axis is no axis of the kernel. Its roots are lowered once for each of its
// coordinates, so they share what they load and compute, and the parts of a concatenation need no
// test.
#pragma once

#include <span>

#include "graph/graph.h"
#include "ir/kernel.h"

namespace vj {

// Where a node lies in a space.
struct Placement {
  AxisSet computed;  // it is computed at each point of these axes
  AxisSet result;    // its value varies along these
  AxisSet along;     // it reduces or scans these
};

// Loops, of which one thread takes some neighbouring steps at once.
struct Nest {
  Axes axes;
  Dims unrolled = {};  // how many, by axis. Each divides its axis's size. Empty for none

  int64_t factor(size_t axis) const { return unrolled.empty() ? 1 : unrolled[axis]; }
  Axes loops() const;  // that are left; some may have one step
};

// Nodes over one space, which use each other only at the point being computed.
struct Statements {
  struct Root {
    int node;
    Placement placement;
    bool stored;  // in row-major order
  };

  Nest nest;                // of a row's axes, either all are unrolled or none
  std::vector<Root> roots;  // in the graph's order
};

// What one kernel must compute. The loops of each part go through the points of `nest` in
// row-major order, and those that have rows have the same ones. A part computes again whatever it
// needs of another.
struct Region {
  Nest nest;
  std::vector<Statements> parts;
  Residence residence = Residence::Any;
  bool has_border_indices = false;  // with which it reads rolls and paddings: see ir/borders.h
};

// What a kernel finds in memory. Both are by node.
struct Memory {
  const std::vector<bool>& has_array;
  std::span<const Dims> strides = {};  // without these, loads address row-major positions
};

Kernel lower(const Graph& graph, const Memory& memory, const Region& region);

// Likewise, but unset as soon as it has more values than that, or if the parts' axes do not line
// up, so that a store's address would need a division.
std::optional<Kernel> lower_within(const Graph& graph, const Memory& memory, const Region& region,
                                   size_t most_values);

// The kernel that writes one input of an Insert to its place, or the first of a Scatter.
Kernel lower_input(const Graph& graph, const Memory& memory, int node, size_t input);

// The kernel that writes the part of `node` that one input of `insert` covers. They are of one
// size.
Kernel lower_part(const Graph& graph, const Memory& memory, int node, int insert, size_t input);

// The kernel that then updates a Scatter.
Kernel lower_scatter_updates(const Graph& graph, const Memory& memory, int scatter);

// As a root, a call that fuses stands for its result. This is its prologue, which computes its
// first input as the last of the values, and stores nothing.
Kernel lower_prologue(const Graph& graph, const Memory& memory, int call);

// The kernel that would store a stack of matrices densely, or else their transposes. Each of its
// points has so many neighbouring elements, which must divide a line.
Kernel lower_matrices(const Graph& graph, const Memory& memory, int node, bool transposes,
                      int64_t unrolled);

// The kernel of a stream, whose axes number its matrices, its rows and then its columns. Each sink
// has a store for each element of a row's result, which for a mix is of its weights and has a
// `monoid`. A Product's `field` is twice its source's number, plus 1 if it is transposed. A source
// or sink that is wanted at another pair or row is a Load. A Scan names its prefixes as its `node`.
// Its `field` is a ScanSide.
Kernel lower_stream(const Graph& graph, const Memory& memory, const Stream& stream);

// The kernel that would store `node`, with a loop for each of its axes. Those `in_row` stay apart.
Kernel lower_along(const Graph& graph, const Memory& memory, int node, const Dims& in_row);

// The dtype that an elementwise node casts its inputs to, if any.
std::optional<DType> computed_in(const NodeSpec& node);

}  // namespace vj
