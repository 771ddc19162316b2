#include "schedule/stream/find.h"

#include "base/host.h"
#include "graph/verify.h"
#include "schedule/cost.h"
#include "schedule/cuda/product_cost.h"
#include "schedule/stream/divide.h"
#include "schedule/stream/ops.h"
#include "schedule/stream/points.h"
#include "schedule/stream/totals.h"

namespace vj {
namespace {

constexpr Op kStream{.name = "stream",
                     .kind = Kind::Call,
                     .accepts = is_loadable_panel,
                     .needs_alignment = true,
                     .multi_output = true};
constexpr Op kSink{"result", Kind::Result};

constexpr int64_t kLeastPairs = 1 << 20;  // fewer are not worth compiling for
constexpr int64_t kLeastPointPairs = 1 << 22, kLeastFusedPairs = 1 << 25;
constexpr int64_t kMostStoredPairs = int64_t{1} << 31;  // more might not fit in memory
constexpr int64_t kWorthMemory = 4;  // times as long, that it may then take; or as many, any time
constexpr double kEpilogueTime = 0.087, kTermTime = 0.00045;  // of a multiprocessor, for each pair
constexpr double kBytesOfPair = 6, kPassStartTime = 3000;     // of each kernel between two products

// The pairs for each element of the operands.
double expansion_of(const Graph& graph, int n) {
  const GraphNode& node = graph[n];
  return static_cast<double>(node.size()) /
         static_cast<double>(graph[node.inputs[0]].size() + graph[node.inputs[1]].size());
}

// Whether a generated product could reduce them all as it goes: see schedule/cuda/products.h.
bool is_epilogue(const Graph& graph, const Pairs& pairs, size_t streams) {
  const auto is_first_pass = [&](int n) {
    return graph[n].kind() == Kind::Reduce &&
           (pairs.sinks.size() == 1 || graph[n].op->algebra == Algebra::Sum);
  };
  return streams == 1 && pairs.sources.size() == 1 && graph[*pairs.sources.begin()].shape[0] == 1 &&
         std::ranges::all_of(pairs.sinks, is_first_pass);
}

// Products take the elementwise ops as epilogues.
double time_if_stored(const Graph& graph, const Pairs& pairs, size_t streams,
                      const Target& target) {
  if (is_epilogue(graph, pairs, streams)) {
    const auto terms = static_cast<double>(
        round_up(graph[graph[*pairs.sources.begin()].inputs[0]].shape[2], kBoxSide));
    return kPassStartTime + static_cast<double>(pairs.size) / target.processors *
                                std::max(kEpilogueTime, terms * kTermTime);
  }
  double time = 0;
  size_t mixes = 0;
  for (const std::set<int>* nodes : {&pairs.sources, &pairs.sinks}) {
    for (const int n : *nodes) {
      const GraphNode& node = graph[n];
      if (node.kind() != Kind::Call) continue;
      const GraphNode& left = graph[node.inputs[0]];
      const int64_t m = node.shape[1], k = left.shape[2],
                    columns = round_up(node.shape[2], kFeatureUnit);
      time += library_time({left.dtype,
                            node.dtype,
                            node.shape[0],
                            m,
                            columns,
                            k,
                            {false, k, m * k},
                            {false, columns, k * columns}},
                           target);
      mixes += nodes == &pairs.sinks ? 1 : 0;
    }
  }
  if (mixes == pairs.sinks.size()) return time;
  const double bytes = kBytesOfPair * static_cast<double>(pairs.size);
  const double kernels = streams > 2 ? 2 : 1;
  return time + kernels * (kPassStartTime + bytes / kMemoryRate / target.processors);
}

class StreamFinder {
 public:
  StreamFinder(Graph& graph, const Target& target, std::optional<bool> is_forced)
      : graph_(graph),
        target_(target),
        is_forced_(is_forced.has_value()),
        given_(graph.size()),
        users_(graph.size()),
        panels_(graph) {
    for (int n = 0; n < std::ssize(graph); ++n) note_uses(n);
  }

  void try_source(int source) {
    if (tried_.contains(source) || !could_be_source(graph_, source)) return;
    if (std::optional<Pairs> pairs = find_pairs(graph_, users_, source))
      try_pairs(*pairs, [&] { return derive_totals(graph_, users_, *pairs, panels_); });
  }

  void try_points(int seed) {
    if (tried_.contains(seed) || !makes_point_pairs(graph_, seed)) return;
    if (std::optional<Pairs> pairs = find_point_pairs(graph_, users_, seed))
      try_pairs(*pairs, [&] { return write_as_row_sums(graph_, *pairs); });
  }

  Provenance finish() && {
    if (calls_ == 0) {
      graph_.resize(given_);
      return {};
    }
    mark_streamed();
    const std::vector<int> order = sorted();
    std::vector<int> numbers(graph_.size(), -1);
    for (int n = 0; n < std::ssize(order); ++n) numbers[order[n]] = n;
    renumber(graph_, order);
    for (GraphNode& node : graph_) {
      for (int& input : node.inputs) input = numbers[input];
      if (node.stream) node.stream = renumbered(*node.stream, numbers);
    }
    verify(graph_);
    Provenance provenance;
    for (const int given : order) {
      const auto n = static_cast<int>(provenance.size());
      const Stream::Sink* sink = sink_of(graph_, n);
      const bool stays_pending = sink != nullptr && is_extreme(*sink->op) && !graph_[n].is_output;
      provenance.push_back(given < static_cast<int>(given_) && !stays_pending ? given : -1);
    }
    return provenance;
  }

 private:
  void note_uses(int n) {
    users_.resize(graph_.size());
    for (const int input : graph_[n].inputs) users_[input].push_back(n);
  }

  // `rewrite` may change the graph and the pairs, and returns the nodes as they were.
  template <class F>
  void try_pairs(const Pairs& pairs, F rewrite) {
    tried_.insert(pairs.sources.begin(), pairs.sources.end());
    tried_.insert(pairs.values.begin(), pairs.values.end());
    if (pairs.sinks.empty() || has_extreme_to_keep(pairs)) return;
    const Pairs given = pairs;
    const size_t first_new = graph_.size();
    std::map<int, GraphNode> replaced = rewrite();
    const auto streams = divide_among_streams(pairs, graph_, panels_, target_);
    if (!streams || !pays(given, *streams)) {
      for (auto& [n, node] : replaced) graph_[n] = std::move(node);
      return;
    }
    for (const TimedStream& each : *streams) add_call(each.stream);
    for (size_t n = first_new; n < graph_.size(); ++n) note_uses(static_cast<int>(n));
    for (const auto& [n, node] : replaced) note_uses(n);
  }

  // The gradient of a maximum looks for the pairs that equal it. Those may differ by a rounding in
  // another evaluation, which must therefore find the maximum again.
  bool has_extreme_to_keep(const Pairs& pairs) const {
    return std::ranges::any_of(
        pairs.sinks, [&](int n) { return graph_[n].is_output && is_extreme(*graph_[n].op); });
  }

  // Otherwise an ordinary kernel could fuse these pairs of points, if less well.
  bool would_be_stored(const Pairs& pairs) const {
    const auto is = [&](Kind kind) {
      return [this, kind](int n) { return graph_[n].kind() == kind; };
    };
    return pairs.sinks.size() > 1 || std::ranges::any_of(pairs.sinks, is(Kind::Call)) ||
           std::ranges::any_of(pairs.values, is(Kind::Call));
  }

  bool pays(const Pairs& pairs, const std::vector<TimedStream>& streams) const {
    double time = 0;
    for (const TimedStream& each : streams) time += each.time;
    if (pairs.sources.empty())
      return is_forced_ ||
             pairs.size >= (would_be_stored(pairs) ? kLeastPointPairs : kLeastFusedPairs);
    const bool is_vast =
        pairs.size > kMostStoredPairs && !is_epilogue(graph_, pairs, streams.size());
    return is_forced_ || (is_vast && pairs.size > kWorthMemory * kMostStoredPairs) ||
           time < (is_vast ? kWorthMemory : 1) *
                      time_if_stored(graph_, pairs, streams.size(), target_);
  }

  void add_call(const Stream& stream) {
    GraphNode call{{&kStream, DType::Bool, {}}, stream.panels()};
    for (const int panel : call.inputs) note_uses(panel);  // it may be an earlier attempt's
    call.inputs.insert(call.inputs.end(), stream.loaded.begin(), stream.loaded.end());
    call.stream = std::make_shared<Stream>(stream);
    const auto n = static_cast<int>(graph_.size());
    graph_.push_back(std::move(call));
    for (int64_t i = 0; i < std::ssize(stream.sinks); ++i) {
      for (const int result : {stream.sinks[i].node, stream.sinks[i].remainder}) {
        if (result < 0) continue;
        GraphNode& node = graph_[result];
        node.op = &kSink, node.attributes = ResultAttributes{i}, node.inputs = {n};
      }
    }
    ++calls_;
  }

  // All that no output needs any more. A stream stores each of its sinks, for a later gradient.
  void mark_streamed() {
    std::vector<int> left;
    for (int n = 0; n < std::ssize(graph_); ++n) {
      GraphNode& node = graph_[n];
      node.is_streamed = !node.is_input && !node.is_removed;
      if (node.is_output) left.push_back(n);
    }
    while (!left.empty()) {
      GraphNode& node = graph_[left.back()];
      left.pop_back();
      if (!std::exchange(node.is_streamed, false)) continue;
      left.insert(left.end(), node.inputs.begin(), node.inputs.end());
      for (size_t s = 0; node.stream && s < node.stream->sinks.size(); ++s) {
        const Stream::Sink& sink = node.stream->sinks[s];
        left.insert(left.end(), {sink.node, sink.remainder < 0 ? sink.node : sink.remainder});
      }
    }
  }

  // The given nodes in their order, each put off until its inputs are there. A new node comes as
  // soon as it can.
  std::vector<int> sorted() const {
    std::vector<int> roots;
    for (int n = 0; n < std::ssize(graph_); ++n) {
      if (n < static_cast<int>(given_) || !graph_[n].is_streamed) roots.push_back(n);
      for (size_t s = 0; graph_[n].stream && s < graph_[n].stream->sinks.size(); ++s)
        roots.push_back(graph_[n].stream->sinks[s].term);
    }
    const std::set<int> kept = nodes_below(graph_, roots, [](int) { return false; }).inlined;
    Users users(graph_.size());
    std::vector<size_t> missing(graph_.size());
    std::set<std::pair<int, int>> ready;
    const auto note = [&](int n) {
      if (missing[n] > 0) return;
      const bool is_new = n >= static_cast<int>(given_);
      ready.emplace(graph_[n].stream ? graph_[n].stream->sinks.front().node : is_new ? -1 : n, n);
    };
    for (const int n : kept) {
      for (const int input : graph_[n].inputs) users[input].push_back(n);
      missing[n] = graph_[n].inputs.size();
      note(n);
    }
    std::vector<int> order;
    while (!ready.empty()) {
      order.push_back(ready.extract(ready.begin()).value().second);
      for (const int user : users[order.back()]) --missing[user], note(user);
    }
    ensure(std::ranges::all_of(missing, std::logical_not()), "streams that make no cycle");
    return order;
  }

  static std::shared_ptr<Stream> renumbered(Stream stream, const std::vector<int>& numbers) {
    const auto change = [&](auto&... nodes) {
      ((nodes = nodes < 0 ? nodes : numbers[nodes]), ...);
    };
    for (Stream::Source& source : stream.sources) change(source.node, source.left, source.right);
    for (Stream::Sink& sink : stream.sinks)
      change(sink.node, sink.term, sink.panel, sink.remainder);
    for (int& n : stream.loaded) change(n);
    return std::make_shared<Stream>(std::move(stream));
  }

  Graph& graph_;
  const Target& target_;
  bool is_forced_;
  size_t given_;  // nodes
  Users users_;
  Panels panels_;
  std::set<int> tried_;
  int calls_ = 0;
};

}  // namespace

// Attention's scores come before its projections, which could be sources too.
Provenance find_streams(Graph& graph, const Target& target, PlanOptions options) {
  const std::optional<bool> is_forced = options.ranks.streams;
  if (!options.fuse || !target.is_cuda() || is_forced == false) return {};
  std::vector<int> sources, seeds;
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (!is_forced && graph[n].size() < kLeastPairs) continue;
    if (target.has_wgmma() && could_be_source(graph, n) &&
        (is_forced || expansion_of(graph, n) >= 0.5))
      sources.push_back(n);
    if (makes_point_pairs(graph, n)) seeds.push_back(n);
  }
  if (sources.empty() && seeds.empty()) return {};
  std::ranges::stable_sort(sources, std::greater(), [&](int n) { return expansion_of(graph, n); });
  StreamFinder finder(graph, target, is_forced);
  for (const int source : sources) {
    host.poll();
    finder.try_source(source);
  }
  for (const int seed : seeds) {
    host.poll();
    finder.try_points(seed);
  }
  return std::move(finder).finish();
}

std::optional<Graph> without_streamed(const Graph& graph) {
  if (std::ranges::none_of(graph, &GraphNode::is_streamed)) return std::nullopt;
  return map_to_vector(
      graph, [](const GraphNode& node) { return node.is_streamed ? removed_node() : node; });
}

}  // namespace vj
