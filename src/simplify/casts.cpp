#include "simplify/rules.h"

namespace vj {
namespace {

bool is_float_cast(const GraphNode& node) {
  return node.kind() == Kind::Elementwise && node.op->algebra == Algebra::Cast &&
         is_float(node.dtype);
}

}  // namespace

// A cast to an 8-bit float would saturate an infinity.
void drop_round_trip_casts(Rewriter& graph, int n) {
  if (!is_float_cast(graph[n]) || graph[n].is_wanted() || size_of(graph[n].dtype) == 1) return;
  const GraphNode& wide = graph[graph[n].inputs[0]];
  if (is_float_cast(wide) && size_of(wide.dtype) > size_of(graph[n].dtype) &&
      graph[wide.inputs[0]].dtype == graph[n].dtype)
    graph.replace(n, wide.inputs[0]);
}

}  // namespace vj
