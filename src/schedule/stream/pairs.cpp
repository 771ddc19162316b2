#include "schedule/stream/pairs.h"

#include "common/stream/sizes.h"
#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr int64_t kLeastBlockedRepeats = 8;
constexpr int64_t kLeastWideFeatures = 16;  // fewer in float32 make a stream of points

bool is_streamed_product(const Graph& graph, const GraphNode& node) {
  return is_matrix_product(node) && is_float(node.dtype) &&
         size_of(graph[node.inputs[0]].dtype) <= 4;
}

bool fits_a_panel(int64_t features) {
  return features > 0 && features <= kMaxFeatures && features % kFeatureUnit == 0;
}

bool passes_pairs_on(const GraphNode& node) {
  return node.is_view() || node.kind() == Kind::Elementwise;
}

bool is_streamed_scan(const GraphNode& node) {
  return node.op->algebra == Algebra::RunningSum && node.dtype == DType::Float32;
}

class PairFinder {
 public:
  PairFinder(GraphEditor& editor, int source, const std::set<int>& refused)
      : editor_(editor), graph_(editor.graph), refused_(refused), size_(graph_[source].size()) {
    const Shape& shape = graph_[source].shape;
    found_.size = size_, found_.line = shape[0] * std::max(shape[1], shape[2]);
    add(found_.sources, source);
  }

  std::optional<Pairs> run() && {
    while (!unvisited_.empty()) {
      const int n = unvisited_.back();
      unvisited_.pop_back();
      if (found_.values.size() > kMaxPairNodes) return std::nullopt;
      if (graph_[n].is_output) found_.obstacles[n] = n;
      for (const int user : editor_.users(n)) {
        if (!add_user(user)) found_.obstacles[user] = n;
      }
      if (graph_[n].kind() == Kind::Elementwise) look_for_sources(n);
    }
    for (const int n : std::set(found_.sinks)) {
      if (found_.sources.contains(n)) return std::nullopt;
      if (suits_a_sink(graph_[n]) && !refused_.contains(n)) continue;
      found_.sinks.erase(n);
      found_.obstacles[n] = graph_[n].inputs[found_.holds(graph_[n].inputs[0]) ? 0 : 1];
    }
    return found_.sinks.size() <= kMaxSinks ? std::optional(std::move(found_)) : std::nullopt;
  }

 private:
  void add(std::set<int>& nodes, int n) {
    if (nodes.insert(n).second) unvisited_.push_back(n);
  }

  // An Insert may pad an operand, which a view then cuts out again.
  bool add_user(int user) {
    const GraphNode& node = graph_[user];
    if (node.kind() == Kind::Reduce || is_streamed_product(graph_, node)) {
      found_.sinks.insert(user);
      return true;
    }
    const bool follows =
        node.kind() == Kind::Insert
            ? node.size() < 2 * size_
            : (passes_pairs_on(node) || (is_streamed_scan(node) && !refused_.contains(user))) &&
                  node.size() == size_;
    if (follows) add(found_.values, user);
    return follows;
  }

  void look_for_sources(int n) {
    for (const int input : graph_[n].inputs) {
      if (graph_[input].size() != size_ || found_.holds(input) || seen_.size() > kMaxPairNodes ||
          !seen_.insert(input).second)
        continue;
      if (could_be_source(graph_, input)) add(found_.sources, input);
      if (passes_pairs_on(graph_[input]) || is_streamed_scan(graph_[input]))
        look_for_sources(input);
    }
  }

  bool suits_a_sink(const GraphNode& node) const {
    if (node.kind() == Kind::Reduce)
      return is_streamed_monoid(*node.op) && node.size() <= kElementsOfLine * found_.line;
    const bool is_left = found_.holds(node.inputs[0]);
    return is_left != found_.holds(node.inputs[1]) && fits_a_panel(node.shape[is_left ? 2 : 1]);
  }

  GraphEditor& editor_;
  const Graph& graph_;
  const std::set<int>& refused_;
  int64_t size_;
  Pairs found_;
  std::vector<int> unvisited_;
  std::set<int> seen_;  // in the search for other sources
};

// Of what is left of a node once it has been summed, as a bias's or a table's gradient is.
int64_t summed_size(GraphEditor& editor, int n, int steps_left = 16) {
  const GraphNode& node = editor.graph[n];
  if (node.op->algebra == Algebra::KeyedSum) return node.size();
  if (node.kind() != Kind::Reduce && !passes_pairs_on(node)) return INT64_MAX;
  const bool goes_on = steps_left > 0 && !node.is_output && editor.users(n).size() == 1;
  return std::min(node.size(), goes_on
                                   ? summed_size(editor, editor.users(n).front(), steps_left - 1)
                                   : INT64_MAX);
}

// What need not be computed with the pairs: a view or a wider copy that leads to no sink.
void drop_idle_values(GraphEditor& editor, Pairs& pairs) {
  const Graph& graph = editor.graph;
  const std::vector<int> order = editor.in_order(pairs.values);
  for (auto n = order.rbegin(); n != order.rend(); ++n) {
    const GraphNode& node = graph[*n];
    const bool widens = node.op->algebra == Algebra::Cast &&
                        size_of(node.dtype) > size_of(graph[node.inputs[0]].dtype);
    if ((node.kind() != Kind::Elementwise || widens) &&
        std::ranges::none_of(editor.users(*n), [&](int user) {
          return pairs.values.contains(user) || pairs.sinks.contains(user);
        }))
      pairs.values.erase(*n);
  }
}

}  // namespace

bool could_be_source(const Graph& graph, int n) {
  const GraphNode& node = graph[n];
  if (!is_streamed_product(graph, node)) return false;
  const GraphNode& left = graph[node.inputs[0]];
  return fits_a_panel(left.shape[2]) && node.size() > 0 &&
         (size_of(left.dtype) == 2 || left.shape[2] >= kLeastWideFeatures) &&
         node.shape[0] * std::max(node.shape[1], node.shape[2]) <= kMaxProductCount;
}

std::optional<Pairs> find_pairs(GraphEditor& editor, int source, const std::set<int>& refused) {
  return PairFinder(editor, source, refused).run();
}

void split_sum(GraphEditor& editor, Pairs& pairs, int sink, const Dims& first) {
  const GraphNode node = editor.graph[sink];
  const int inner = add_sum(editor.graph, node.inputs[0], first);
  editor.redefine(sink, *node.op, {inner}, node.attributes);
  pairs.sinks.erase(sink), pairs.sinks.insert(inner);
}

void split_wide_sums(GraphEditor& editor, Pairs& pairs) {
  Graph& graph = editor.graph;
  const int64_t rows = graph[*pairs.sources.begin()].shape[1],
                columns = graph[*pairs.sources.begin()].shape[2];
  for (const int n : std::set(pairs.sinks)) {
    const GraphNode node = graph[n];
    if (node.op->algebra != Algebra::Sum) continue;
    const int term = node.inputs[0];
    const int64_t terms = graph[term].size() / node.size();
    const Dims axes = axes_of(node);
    const auto side = std::find_if(axes.rbegin(), axes.rend(), [&](int64_t axis) {
      const int64_t size = graph[term].shape[axis];
      return size > 1 && (size == rows || size == columns);
    });
    if (terms == rows || terms == columns || side == axes.rend()) continue;
    split_sum(editor, pairs, n, {*side});
  }
}

bool keep_needed_values(GraphEditor& editor, Pairs& pairs, int64_t most_bytes) {
  if (pairs.obstacles.empty()) return true;
  Graph& graph = editor.graph;
  const auto is_weight = [&](int n) {
    return graph[n].op->algebra == Algebra::Exp || graph[n].op->algebra == Algebra::Sigmoid;
  };
  if (std::ranges::none_of(pairs.values, is_weight) ||
      std::ranges::count(pairs.sinks, Kind::Call, [&](int n) { return graph[n].kind(); }) == 0)
    return false;
  const NodesBelow below = nodes_below(graph, {pairs.values.begin(), pairs.values.end()},
                                       [&](int n) { return graph[n].size() < pairs.size; });
  for (const auto& [user, needed] : pairs.obstacles) {
    const bool is_better_in_blocks = graph[needed].bytes() > most_bytes &&
                                     summed_size(editor, user) <= pairs.size / kLeastBlockedRepeats;
    if (is_better_in_blocks || (user != needed && below.inlined.contains(user))) return false;
  }
  drop_idle_values(editor, pairs);
  const auto is_own = [&](int n) { return pairs.values.contains(n) || pairs.sinks.contains(n); };
  std::vector<int> kept;
  for (const std::set<int>* nodes : {&pairs.sources, &pairs.values}) {
    std::ranges::copy_if(*nodes, std::back_inserter(kept), [&](int n) {
      return graph[n].is_output || !std::ranges::all_of(editor.users(n), is_own);
    });
  }
  // The node stays for the obstacles, and the pairs get a copy.
  for (const int n : kept) {
    const std::vector<int> users = editor.users(n);
    const auto copy = static_cast<int>(graph.size());
    graph.push_back(GraphNode(graph[n]));
    graph[copy].is_output = graph[copy].wanted_again = false;
    for (const int user : users) {
      if (is_own(user)) std::ranges::replace(editor.change(user).inputs, n, copy);
    }
    std::set<int>& nodes = pairs.sources.contains(n) ? pairs.sources : pairs.values;
    nodes.erase(n), nodes.insert(copy);
    editor.redefine(n, kReshape, {copy});
    const auto needs_it = [&](const auto& obstacle) {
      return nodes_below(graph, {obstacle.first},
                         [&](int x) { return graph[x].size() != pairs.size || is_own(x); })
          .inlined.contains(n);
    };
    if (const auto obstacle = std::ranges::find_if(pairs.obstacles, needs_it);
        obstacle != pairs.obstacles.end())
      graph[n].kept_for = obstacle->first;
  }
  pairs.sinks.insert(kept.begin(), kept.end());
  return true;
}

}  // namespace vj
