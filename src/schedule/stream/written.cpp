#include "schedule/stream/written.h"

#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr Op kWholeProduct{.name = "matmul", .kind = Kind::Call, .algebra = Algebra::MatrixProduct};
constexpr Op kScaledMix{.name = "matmul", .kind = Kind::Call, .algebra = Algebra::MatrixProduct};

bool is_range_scale(const Graph& graph, int n) {
  return graph[n].op->algebra == Algebra::RangeScale && !graph[n].is_input;
}

// Copies a product, and the views, casts and padding that lead to it from a quotient by a scale.
class Unscaler {
 public:
  Unscaler(Graph& graph, const Pairs& pairs, int scale)
      : graph_(graph), pairs_(pairs), scale_(scale) {}

  // -1 if it is anything else.
  int without_scale(int n) {
    if (const auto known = copies_.find(n); known != copies_.end()) return known->second;
    const GraphNode given = graph_[n];
    if (given.op->algebra == Algebra::Divide && pairs_.holds(n) && given.inputs[1] == scale_)
      return graph_[given.inputs[0]].dtype == given.dtype ? given.inputs[0] : -1;
    const bool is_mix = given.kind() == Kind::Call && pairs_.sinks.contains(n);
    const auto own =
        std::ranges::find_if(given.inputs, [&](int input) { return pairs_.holds(input); });
    const bool passes_on = pairs_.holds(n) && (given.is_view() || given.kind() == Kind::Insert ||
                                               given.op->algebra == Algebra::Cast);
    const int input = (is_mix || passes_on) && own != given.inputs.end() ? without_scale(*own) : -1;
    if (input < 0) return -1;
    GraphNode copy{static_cast<const NodeSpec&>(given), given.inputs};
    copy.inputs[own - given.inputs.begin()] = input;
    copy.is_gradient = given.is_gradient;
    if (is_mix) copy.op = &kScaledMix;
    graph_.push_back(std::move(copy));
    return copies_[n] = static_cast<int>(graph_.size()) - 1;
  }

 private:
  Graph& graph_;
  const Pairs& pairs_;
  int scale_;
  std::map<int, int> copies_;
};

}  // namespace

std::map<int, GraphNode> restore_products(Graph& graph) {
  const auto is_factor = [&](int n) {
    return graph[n].op->algebra == Algebra::LeftFactor ||
           graph[n].op->algebra == Algebra::RightFactor || graph[n].is_input;
  };
  std::map<int, GraphNode> written;
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (graph[n].op->algebra != Algebra::WrittenProduct || graph[n].is_input) continue;
    const std::set<int> below = nodes_below(graph, {n}, is_factor).arrays;
    std::vector<int> factors(below.begin(), below.end());
    const auto algebra = [&](int factor) { return graph[factor].op->algebra; };
    std::ranges::sort(factors, {}, algebra);
    if (map_to_vector(factors, algebra) != std::vector{Algebra::LeftFactor, Algebra::RightFactor} ||
        graph[factors[0]].dtype != graph[factors[1]].dtype)
      continue;
    written.emplace(n, graph[n]);
    graph[n].op = &kWholeProduct, graph[n].inputs = std::move(factors);
  }
  return written;
}

void write_out_piece(GraphEditor& editor, int n) {
  Graph& graph = editor.graph;
  if (graph[n].op != &kWholeProduct) return;
  const int terms = add_terms(graph, n);
  const int sum = graph[terms].shape[2] == 1 ? terms : add_sum(graph, terms, {2});
  editor.redefine(n, kCast, {add_node(graph, kReshape, graph[sum].dtype, graph[n].shape, {sum})});
}

void replace_range_scales(GraphEditor& editor, const Pairs& pairs) {
  Graph& graph = editor.graph;
  for (const int n : pairs.values) {
    if (graph[n].op->algebra != Algebra::Divide || !is_range_scale(graph, graph[n].inputs[1]))
      continue;
    Unscaler unscaler(graph, pairs, graph[n].inputs[1]);
    for (const int user : std::vector(editor.users(graph[n].inputs[1]))) {
      const int product = graph[user].inputs[0];
      if (graph[user].op->algebra != Algebra::Multiply || graph[product].kind() != Kind::Call)
        continue;
      if (const int mix = unscaler.without_scale(product); mix >= 0)
        editor.redefine(user, kReshape, {mix});
    }
  }
}

bool is_scaled_mix(const GraphNode& node) { return node.op == &kScaledMix; }

}  // namespace vj
