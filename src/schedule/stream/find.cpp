#include "schedule/stream/find.h"

#include "base/host.h"
#include "graph/reorder.h"
#include "graph/verify.h"
#include "schedule/stream/distribute.h"
#include "schedule/stream/ops.h"
#include "schedule/stream/payoff.h"
#include "schedule/stream/pieces.h"
#include "schedule/stream/points.h"
#include "schedule/stream/scans.h"
#include "schedule/stream/totals.h"
#include "schedule/stream/written.h"

namespace vj {
namespace {

constexpr Op kStream{.name = "stream",
                     .kind = Kind::Call,
                     .accepts = is_loadable_panel,
                     .needs_alignment = true,
                     .multi_output = true};
constexpr Op kSink{"result", Kind::Result};

// Fewer are not worth compiling for, unless a few rows meet the second so many elements of keys.
constexpr int64_t kLeastPairs = 1 << 20, kLeastKeyElements = 1 << 18;
constexpr int64_t kMaxKeptBytes = int64_t{2} << 30;
constexpr size_t kMaxRefused = 4;  // sinks

// The pairs for each element of the operands.
double expansion_of(const Graph& graph, int n) {
  const GraphNode& node = graph[n];
  return static_cast<double>(node.size()) /
         static_cast<double>(graph[node.inputs[0]].size() + graph[node.inputs[1]].size());
}

bool is_worth_trying(const Graph& graph, int source) {
  const GraphNode& node = graph[source];
  const int64_t keys = std::max(graph[node.inputs[0]].size(), graph[node.inputs[1]].size());
  return (node.size() >= kLeastPairs && expansion_of(graph, source) >= 0.5) ||
         (keys >= kLeastKeyElements && std::min(node.shape[1], node.shape[2]) <= kTileRows);
}

class StreamFinder {
 public:
  StreamFinder(Graph& graph, const Target& target, bool is_forced, int64_t most_kept)
      : graph_(graph),
        target_(target),
        is_forced_(is_forced),
        most_kept_(most_kept),
        given_(graph.size()),
        editor_(graph),
        panels_(graph) {
    for (int n = 0; n < std::ssize(graph); ++n) {
      if (graph[n].kind() == Kind::Reduce && is_extreme(*graph[n].op)) extremes_.insert(n);
    }
  }

  // Attention's scores come before its projections, which could be sources too.
  void try_sources() {
    std::vector<int> sources;
    for (int n = 0; target_.has_mma_sync() && n < std::ssize(graph_); ++n) {
      if (could_be_source(graph_, n) && (is_forced_ || is_worth_trying(graph_, n)))
        sources.push_back(n);
    }
    std::ranges::stable_sort(sources, std::greater(),
                             [&](int n) { return expansion_of(graph_, n); });
    for (size_t i = 0; i < sources.size(); ++i) {
      host.poll();
      const int source = sources[i];
      if (tried_.contains(source) || !could_be_source(graph_, source) || !editor_.is_used(source))
        continue;
      std::optional<Pairs> pairs = find_pairs(editor_, source, {});
      if (!pairs) continue;
      replace_range_scales(editor_, *pairs);
      const size_t uncut = editor_.changes();
      if (uncut > 0) pairs = find_pairs(editor_, source, {});
      const std::vector<int> pieces = pairs ? cut_into_pieces(editor_, *pairs) : std::vector<int>();
      if (!pieces.empty() && try_source(pieces.front(), find_pairs(editor_, pieces.front(), {}))) {
        sources.insert(sources.begin() + static_cast<std::ptrdiff_t>(i) + 1, pieces.begin(),
                       pieces.end());
        continue;
      }
      editor_.undo(uncut);
      if (!try_source(source, std::move(pairs))) editor_.undo();
    }
  }

  void try_points() {
    put_back([&](int n) { return std::min(graph_[n].shape[1], graph_[n].shape[2]) == 1; });
    tried_.clear();
    for (int n = 0; n < static_cast<int>(given_); ++n) {
      if ((!is_forced_ && graph_[n].size() < kLeastPairs) || tried_.contains(n) ||
          !makes_point_pairs(graph_, n) || !editor_.is_used(n))
        continue;
      host.poll();
      if (!try_seed(n)) editor_.undo();
    }
  }

  Provenance finish() && {
    put_back([](int) { return true; });
    for (auto n = static_cast<int>(given_); calls_ > 0 && n < std::ssize(graph_); ++n) {
      if (!editor_.is_fixed(n)) write_out_piece(editor_, n);
    }
    if (calls_ == 0) {
      graph_.resize(given_);
      return {};
    }
    mark_streamed();
    const std::vector<int> order = reorder(graph_, given_);
    verify(graph_);
    Provenance provenance;
    for (const int given : order) {
      const bool stays_pending =
          extremes_.contains(given) && graph_[provenance.size()].kind() != Kind::Reduce;
      provenance.push_back(given < static_cast<int>(given_) && !stays_pending ? given : -1);
    }
    return provenance;
  }

 private:
  // Written products, unless a stream has taken them.
  template <class F>
  void put_back(F is_chosen) {
    std::vector<int> chosen;
    for (const auto& [n, node] : written_) {
      if (graph_[n].kind() == Kind::Call && !editor_.is_fixed(n) && is_chosen(n))
        chosen.push_back(n);
    }
    for (const int n : chosen) editor_.change(n) = std::move(written_.extract(n).mapped());
    editor_.commit();
  }

  // Both leave their changes to be undone, if they fail.
  bool try_source(int source, std::optional<Pairs> pairs) {
    const size_t earlier = editor_.changes();
    for (std::set<int> refused; pairs; pairs = find_pairs(editor_, source, refused)) {
      note_tried(*pairs);
      if (pairs->sinks.empty() || has_extreme_to_keep(*pairs)) return false;
      split_wide_sums(editor_, *pairs);
      if (!keep_needed_values(editor_, *pairs, most_kept_)) return false;
      const Pairs given = *pairs;
      derive_totals(editor_, *pairs, panels_);
      add_prefixes(editor_, *pairs);
      auto divided = divide_among_streams(*pairs, editor_, panels_, target_);
      const int* sink = std::get_if<int>(&divided);
      if (sink == nullptr) {
        std::vector<TimedStream>& streams = std::get<0>(divided);
        return choose_stored_prefixes(graph_, *pairs, streams) <= most_kept_ / 2 &&
               add_calls(given, streams);
      }
      const int refusal = pairs->scans.contains(*sink) ? pairs->scans.at(*sink) : *sink;
      if (graph_[*sink].kind() != Kind::Reduce || !refused.insert(refusal).second ||
          refused.size() > kMaxRefused)
        return false;
      editor_.undo(earlier);
    }
    return false;
  }

  bool try_seed(int seed, bool is_distributed = false) {
    std::optional<Pairs> pairs = find_point_pairs(editor_, seed);
    if (!pairs) return false;
    note_tried(*pairs);
    if (pairs->sinks.empty() || has_extreme_to_keep(*pairs)) return false;
    const Pairs given = *pairs;
    write_as_row_sums(editor_, *pairs);
    const auto divided = divide_among_streams(*pairs, editor_, panels_, target_);
    if (divided.index() == 0) return add_calls(given, std::get<0>(divided));
    if (is_distributed) return false;
    editor_.undo();
    for (const int sink : given.sinks) is_distributed |= distribute_sink(editor_, given, sink);
    return is_distributed && try_seed(seed, true);
  }

  void note_tried(const Pairs& pairs) {
    tried_.insert(pairs.sources.begin(), pairs.sources.end());
    tried_.insert(pairs.values.begin(), pairs.values.end());
  }

  bool add_calls(const Pairs& pairs, const std::vector<TimedStream>& streams) {
    if (!is_forced_ && !streams_pay(graph_, pairs, streams, target_)) return false;
    for (const TimedStream& each : streams) add_call(each.stream);
    if (!editor_.can_commit()) return false;
    for (auto n = static_cast<int>(given_); n < std::ssize(graph_); ++n) {
      if (is_scaled_mix(graph_[n]) && editor_.is_used(n)) return false;
    }
    editor_.commit();
    for (const TimedStream& each : streams) {
      const std::vector<bool> is_array = array_flags(graph_, each.stream);
      std::vector<int> terms;
      for (const Stream::Sink& sink : each.stream.sinks) {
        if (!is_array[sink.term]) terms.push_back(sink.term);
      }
      editor_.fix(nodes_below(graph_, terms, [&](int n) { return is_array[n]; }).inlined);
      for (const Stream::Source& source : each.stream.sources) editor_.fix({source.node});
    }
    calls_ += static_cast<int>(streams.size());
    return true;
  }

  // The gradient of a maximum looks for the pairs that equal it. Those may differ by a rounding in
  // another evaluation, which must therefore find the maximum again.
  bool has_extreme_to_keep(const Pairs& pairs) const {
    return std::ranges::any_of(
        pairs.sinks, [&](int n) { return graph_[n].is_output && is_extreme(*graph_[n].op); });
  }

  void add_call(const Stream& stream) {
    GraphNode call{{&kStream, DType::Bool, {}}, stream.panels()};
    call.inputs.insert(call.inputs.end(), stream.loaded.begin(), stream.loaded.end());
    call.stream = std::make_shared<Stream>(stream);
    const auto n = static_cast<int>(graph_.size());
    graph_.push_back(std::move(call));
    for (int64_t i = 0; i < std::ssize(stream.sinks); ++i) {
      for (const int result : {stream.sinks[i].node, stream.sinks[i].remainder}) {
        if (result >= 0) editor_.redefine(result, kSink, {n}, ResultAttributes{i});
      }
    }
  }

  // All that no output needs any more. What no stream needs either is removed. A stream stores each
  // of its sinks, for a later gradient.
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
    std::vector<int> roots;
    for (int n = 0; n < std::ssize(graph_); ++n) {
      if (!graph_[n].is_streamed || editor_.is_fixed(n)) roots.push_back(n);
    }
    const std::set<int> kept = nodes_below(graph_, roots, [](int) { return false; }).inlined;
    for (int n = 0; n < std::ssize(graph_); ++n) {
      if (!kept.contains(n)) graph_[n] = removed_node();
    }
  }

  Graph& graph_;
  const Target& target_;
  bool is_forced_;
  int64_t most_kept_;  // bytes
  size_t given_;       // nodes
  GraphEditor editor_;
  Panels panels_;
  std::map<int, GraphNode> written_ = restore_products(graph_);
  std::set<int> tried_;
  std::set<int> extremes_;  // which get no value from a stream: see has_extreme_to_keep
  int calls_ = 0;
};

}  // namespace

Provenance find_streams(Graph& graph, const Target& target, PlanOptions options, bool is_body) {
  if (!options.fuse || !target.is_cuda() || options.ranks.streams == false) return {};
  const Ranks& ranks = options.ranks;
  const int64_t most_kept = is_body || ranks.blocks == 0 ? INT64_MAX
                            : ranks.blocks               ? *ranks.blocks
                                                         : kMaxKeptBytes;
  StreamFinder finder(graph, target, ranks.streams.has_value(), most_kept);
  finder.try_sources();
  if (!is_body) finder.try_points();
  return std::move(finder).finish();
}

std::optional<Graph> without_streamed(const Graph& graph) {
  if (std::ranges::none_of(graph, &GraphNode::is_streamed)) return std::nullopt;
  return map_to_vector(
      graph, [](const GraphNode& node) { return node.is_streamed ? removed_node() : node; });
}

}  // namespace vj
