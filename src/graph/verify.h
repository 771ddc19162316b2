#pragma once

#include "graph/graph.h"

namespace vj {

// Checks that each node has the inputs, attributes, shape and dtype that its Kind asks for. Throws
// an internal error that prints the first that does not, so that a faulty op or rewrite rule is
// found before it gives a wrong result.
void verify(const Graph& graph);

}  // namespace vj
