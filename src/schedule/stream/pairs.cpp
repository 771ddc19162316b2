#include "schedule/stream/pairs.h"

#include "common/stream/sizes.h"
#include "schedule/stream/ops.h"

namespace vj {
namespace {

bool is_narrow_product(const Graph& graph, const GraphNode& node) {
  return node.kind() == Kind::Call && node.op->algebra == Algebra::MatrixProduct &&
         size_of(graph[node.inputs[0]].dtype) == 2;
}

bool fits_a_panel(int64_t features) {
  return features > 0 && features <= kMaxFeatures && features % kFeatureUnit == 0;
}

bool passes_pairs_on(const GraphNode& node) {
  return node.is_view() || node.kind() == Kind::Elementwise;
}

class PairFinder {
 public:
  PairFinder(const Graph& graph, const Users& users, int source)
      : graph_(graph), users_(users), size_(graph[source].size()) {
    const Shape& shape = graph[source].shape;
    found_.size = size_, found_.line = shape[0] * std::max(shape[1], shape[2]);
    add(found_.sources, source);
  }

  std::optional<Pairs> run() && {
    while (!unvisited_.empty()) {
      const int n = unvisited_.back();
      unvisited_.pop_back();
      if (graph_[n].is_output || found_.values.size() > kMaxPairNodes) return std::nullopt;
      for (const int user : users_[n]) {
        if (!add_user(user)) return std::nullopt;
      }
      if (graph_[n].kind() == Kind::Elementwise) look_for_sources(n);
    }
    const auto is_sink = [&](int n) { return found_.sinks.contains(n); };
    if (found_.sinks.size() > kMaxSinks || std::ranges::any_of(found_.sources, is_sink) ||
        !std::ranges::all_of(found_.sinks, [&](int n) { return suits_a_sink(graph_[n]); }))
      return std::nullopt;
    return std::move(found_);
  }

 private:
  void add(std::set<int>& nodes, int n) {
    if (nodes.insert(n).second) unvisited_.push_back(n);
  }

  // An Insert may pad an operand, which a view then cuts out again.
  bool add_user(int user) {
    const GraphNode& node = graph_[user];
    if (node.kind() == Kind::Reduce || is_narrow_product(graph_, node)) {
      found_.sinks.insert(user);
      return true;
    }
    add(found_.values, user);
    return node.kind() == Kind::Insert ? node.size() < 2 * size_
                                       : passes_pairs_on(node) && node.size() == size_;
  }

  void look_for_sources(int n) {
    for (const int input : graph_[n].inputs) {
      if (graph_[input].size() != size_ || found_.holds(input) || seen_.size() > kMaxPairNodes ||
          !seen_.insert(input).second)
        continue;
      if (could_be_source(graph_, input)) add(found_.sources, input);
      if (passes_pairs_on(graph_[input])) look_for_sources(input);
    }
  }

  bool suits_a_sink(const GraphNode& node) const {
    if (node.kind() == Kind::Reduce) return is_streamed_monoid(*node.op);
    const bool is_left = found_.holds(node.inputs[0]);
    return is_left != found_.holds(node.inputs[1]) && fits_a_panel(node.shape[is_left ? 2 : 1]);
  }

  const Graph& graph_;
  const Users& users_;
  int64_t size_;
  Pairs found_;
  std::vector<int> unvisited_;
  std::set<int> seen_;  // in the search for other sources
};

}  // namespace

bool could_be_source(const Graph& graph, int n) {
  const GraphNode& node = graph[n];
  return is_narrow_product(graph, node) && fits_a_panel(graph[node.inputs[0]].shape[2]) &&
         node.size() > 0 &&
         node.shape[0] * std::max(node.shape[1], node.shape[2]) <= kMaxProductCount;
}

std::optional<Pairs> find_pairs(const Graph& graph, const Users& users, int source) {
  return PairFinder(graph, users, source).run();
}

}  // namespace vj
