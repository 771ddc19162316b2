// The rewrite rules. Each looks at one node, whose inputs are already simplified, and leaves every
// element of every value exactly as it was.
//
// To add one, declare it here, write it in a file of this folder, list it in simplify.cpp, and test
// it in tests/compiler/test_simplify.py.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace vj {

class Rewriter;
using Rule = std::function<void(Rewriter& graph, int n)>;

// A graph under rewriting, with the counts of uses that rules depend on.
class Rewriter {
 public:
  explicit Rewriter(Graph graph);

  const GraphNode& operator[](int n) const { return graph_[n]; }
  int uses(int n) const { return uses_[n]; }
  // Whether it is a call's own view of an operand, which is laid out for that call alone.
  bool is_operand(int n) const { return is_operand_[n]; }
  // Whether it is the array beneath the left operand of a matrix product.
  bool is_left_factor(int n) const { return is_left_factor_[n]; }

  // Gives `n` another definition, whose inputs come before it.
  void redefine(int n, GraphNode node);
  // Makes the users of `n` use an earlier node of the same value. `n` must not be wanted.
  void replace(int n, int earlier);

  // Offers each node to each rule in turn, inputs first, and gives the graph that is left.
  Graph run(std::initializer_list<Rule> rules) &&;

 private:
  void drop_uses(std::vector<int> nodes);

  Graph graph_;
  // By node.
  std::vector<int> uses_;
  std::vector<int> replacements_;
  std::vector<bool> is_operand_, is_left_factor_;
};

// A Result of a scan over a tuple becomes that scan with a `field`. The scheduler can then store or
// drop each field by itself, and fields that share a kernel share the scan again.
void split_tuple_scan(Rewriter& graph, int n);

// A view of a view becomes one view, where strides can express that.
void merge_views(Rewriter& graph, int n);

// A float that is widened and cast back is itself. So a gradient's 16-bit seed is not copied.
void drop_round_trip_casts(Rewriter& graph, int n);

// A costly node that repeats an earlier one's op, attributes and inputs is replaced by it. This
// rule remembers the nodes that it has seen, so each graph needs its own.
Rule merge_common_subexpressions(size_t nodes);

}  // namespace vj
