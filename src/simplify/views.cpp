#include "ir/address.h"
#include "simplify/rules.h"

namespace vj {

// An inner view that others use stays, since it may be the one copy that serves several calls. So
// does what a call's operand is a view of, which may be the only layout that the call accepts.
void merge_views(Rewriter& graph, int n) {
  if (graph[n].kind() != Kind::View || graph[n].size() == 0) return;
  const int inner = graph[n].inputs[0];
  if (graph[inner].kind() != Kind::View || graph.uses(inner) > 1 || graph[inner].is_wanted() ||
      graph.is_operand(inner) || graph.is_operand(n))
    return;
  GraphNode merged = graph[n];
  merged.inputs = graph[inner].inputs;
  if (!graph[inner].keeps_positions()) {
    std::optional<Layout> map =
        compose(merged.shape, view_map(merged), graph[inner].shape, view_map(graph[inner]));
    if (!map) return;
    if (merged.keeps_positions()) merged.op = graph[inner].op;  // a better name than "reshape"
    merged.attributes = ViewAttributes{map->offset, std::move(map->strides)};
  }
  graph.redefine(n, std::move(merged));
}

}  // namespace vj
