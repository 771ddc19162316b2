#include "simplify/rules.h"

namespace vj {

void split_tuple_scan(Rewriter& graph, int n) {
  if (graph[n].kind() != Kind::Result) return;
  const GraphNode& scan = graph[graph[n].inputs[0]];
  if (scan.kind() != Kind::Scan) return;
  GraphNode field = graph[n];
  field.field = static_cast<int>(field.attributes.as<ResultAttributes>().index);
  field.op = scan.op;
  field.attributes = scan.attributes;
  field.inputs = scan.inputs;
  graph.redefine(n, std::move(field));
}

}  // namespace vj
