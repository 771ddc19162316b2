#include "debug/explain.h"

#include <algorithm>

#include "runtime/evaluate.h"
#include "simplify/simplify.h"

namespace vj {

Explanation::Explanation(const Snapshot& snapshot, Target chosen)
    : target(std::move(chosen)), graph(simplify(snapshot.graph())) {
  origins.reserve(graph.size());
  for (const Expr& node : snapshot.nodes()) origins.push_back(node->origin);
}

Explanation explain(std::span<const Expr> roots, const Target& target) {
  std::vector<Expr> pending;
  std::copy_if(roots.begin(), roots.end(), std::back_inserter(pending), needs_kernels);
  return {Snapshot(pending), target};
}

}  // namespace vj
