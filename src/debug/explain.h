// What an evaluation would run, with all that a person may ask about it.
#pragma once

#include "graph/origin.h"
#include "runtime/evaluate.h"
#include "runtime/plan.h"
#include "runtime/rewrite.h"
#include "simplify/simplify.h"

namespace vj {

// A pending graph as it was at one moment. It refers to no node, so it pins no memory.
struct Explanation {
  Explanation(const Snapshot& snapshot, Target chosen)
      : target(std::move(chosen)),
        graph(simplify(snapshot.graph())),
        origins(map_to_vector(snapshot.nodes(), &Node::origin)) {
    renumber(origins, avoid_temporaries(graph, target, options));
  }

  Plan plan() const { return make_plan(graph, target, options); }

  Target target;
  PlanOptions options{.explains = true};
  Graph graph;
  std::vector<const Origin*> origins;  // by node; null where none was recorded
};

// Of evaluating `roots`, which must be on one device.
inline Explanation explain(std::span<const Expr> roots, const Target& target) {
  return {Snapshot(needing_kernels(roots)), target};
}

}  // namespace vj
