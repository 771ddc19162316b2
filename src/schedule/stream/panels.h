// The operands of a stream's products, as its kernel loads them: see graph/stream.h.
#pragma once

#include <map>

#include "graph/graph.h"

namespace vj {

// Whether a tensor map can describe a panel, if its start and strides are aligned.
bool is_loadable_panel(const Shape& shape, const Dims& strides);

// Adds each panel to the graph once, as a view of the deepest array that strides can reach. So
// heads need not be copied out from among positions, and all products share any copy.
class Panels {
 public:
  explicit Panels(Graph& graph) : graph_(graph) {}

  // For a stack of matrices whose rows are the positions, or else whose columns are.
  int of(int operand, bool is_transposed);

 private:
  Graph& graph_;
  std::map<std::tuple<int, Shape, Attributes>, int> added_;
};

}  // namespace vj
