#include "schedule/stream/distribute.h"

#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr size_t kMaxPath = 24;  // nodes between a sink and the sum

struct PathStep {
  int node;
  size_t input;
};

bool is_sum_of_gradients(const Graph& graph, const Pairs& pairs, int n) {
  const GraphNode& node = graph[n];
  return node.is_gradient && node.op->algebra == Algebra::Add &&
         std::ranges::all_of(node.inputs, [&](int input) {
           return pairs.holds(input) && graph[input].shape == node.shape &&
                  graph[input].dtype == node.dtype;
         });
}

// How many of its first inputs it is linear in, each by itself.
size_t linear_inputs(const GraphNode& node) {
  if (!is_float(node.dtype)) return 0;
  switch (node.op->algebra) {
    case Algebra::Multiply:
    case Algebra::Term:
    case Algebra::MatrixProduct:
      return 2;
    case Algebra::Divide:
    case Algebra::Quotient:
    case Algebra::Negate:
    case Algebra::Cast:
    case Algebra::Sum:
      return 1;
    default:
      return node.is_view() ? 1 : 0;
  }
}

// Extends a `path` of linear nodes from n down to a sum, if there is one.
bool find_path(const Graph& graph, const Pairs& pairs, int n, std::vector<PathStep>& path,
               std::set<int>& seen) {
  if (path.size() == kMaxPath || !seen.insert(n).second) return false;
  for (size_t i = 0; i < linear_inputs(graph[n]); ++i) {
    const int input = graph[n].inputs[i];
    if (!pairs.holds(input)) continue;
    path.push_back({n, i});
    if (is_sum_of_gradients(graph, pairs, input) || find_path(graph, pairs, input, path, seen))
      return true;
    path.pop_back();
  }
  return false;
}

}  // namespace

bool distribute_sink(GraphEditor& editor, const Pairs& pairs, int sink) {
  Graph& graph = editor.graph;
  std::vector<PathStep> path;
  if (std::set<int> seen; !find_path(graph, pairs, sink, path, seen)) return false;
  std::vector<int> parts;
  for (std::vector<int> left{graph[path.back().node].inputs[path.back().input]}; !left.empty();) {
    int n = left.back();
    left.pop_back();
    if (parts.size() > kMaxPointSinks) return false;
    if (is_sum_of_gradients(graph, pairs, n)) {
      left.insert(left.end(), graph[n].inputs.rbegin(), graph[n].inputs.rend());
      continue;
    }
    for (auto step = path.rbegin(); step != path.rend(); ++step) {
      GraphNode copy = graph[step->node];
      copy.inputs[step->input] = std::exchange(n, static_cast<int>(graph.size()));
      copy.is_output = copy.wanted_again = false;
      graph.push_back(std::move(copy));
    }
    parts.push_back(n);
  }
  const DType dtype = graph[sink].dtype;
  int total = parts.front();
  for (const int part : std::span(parts).subspan(1))
    total = add_node(graph, kAdd, dtype, graph[sink].shape, {total, part});
  editor.redefine(sink, kReshape, {total});
  return true;
}

}  // namespace vj
