#include "simplify/simplify.h"

#include <array>

#include "graph/verify.h"
#include "simplify/rules.h"

namespace vj {
namespace {

// In the order that they are tried on each node.
constexpr std::array kRules{split_tuple_scan, merge_views, merge_common_subexpression};

}  // namespace

Graph simplify(Graph graph) {
  Graph simplified = Rewriter(std::move(graph)).run([](Rewriter& rewriter, int n) {
    for (const auto rule : kRules) {
      if (!rewriter[n].is_input && !rewriter[n].is_removed) rule(rewriter, n);
    }
  });
  verify(simplified);
  return simplified;
}

}  // namespace vj
