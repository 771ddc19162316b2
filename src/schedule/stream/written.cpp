#include "schedule/stream/written.h"

#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr Op kWholeProduct{.name = "matmul", .kind = Kind::Call, .algebra = Algebra::MatrixProduct};

bool is_range_scale(const Graph& graph, int n) {
  return graph[n].op->algebra == Algebra::RangeScale && !graph[n].is_input;
}

// False if the quotient goes anywhere but into mixes.
bool add_mixes_of(GraphEditor& editor, const Pairs& pairs, int n, std::set<int>& mixes) {
  const Graph& graph = editor.graph;
  if (graph[n].kind() == Kind::Call) return pairs.sinks.contains(*mixes.insert(n).first);
  return !graph[n].is_output && std::ranges::all_of(editor.users(n), [&](int user) {
    return (graph[user].kind() != Kind::Elementwise || graph[user].op->algebra == Algebra::Cast) &&
           !pairs.obstacles.contains(user) && add_mixes_of(editor, pairs, user, mixes);
  });
}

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

std::optional<std::set<int>> drop_range_scales(GraphEditor& editor, const Pairs& pairs) {
  const Graph& graph = editor.graph;
  std::set<int> mixes, users;
  for (const int n : pairs.values) {
    if (graph[n].op->algebra != Algebra::Divide || !is_range_scale(graph, graph[n].inputs[1]))
      continue;
    if (!add_mixes_of(editor, pairs, n, mixes)) return std::nullopt;
    const std::vector<int>& of_scale = editor.users(graph[n].inputs[1]);
    users.insert(of_scale.begin(), of_scale.end());
  }
  for (const int n : users) {
    const int input = graph[n].inputs[0];
    const bool divides = graph[n].op->algebra == Algebra::Divide;
    if (graph[input].dtype != graph[n].dtype || (divides && !pairs.values.contains(n)))
      return std::nullopt;
    editor.redefine(n, kReshape, {input});
  }
  return mixes;
}

}  // namespace vj
