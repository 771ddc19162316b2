#include "schedule/stream/divide.h"

#include <cmath>

#include "ir/lower.h"
#include "schedule/stream/inputs.h"
#include "schedule/stream/ops.h"
#include "schedule/stream/points.h"
#include "schedule/stream/written.h"

namespace vj {
namespace {

constexpr double kTimeOfStoredByte = 0.15;  // of a multiprocessor, with its arithmetic
constexpr size_t kMaxJoinsTried = 6;        // for a sink: with the latest streams
constexpr double kLeastSaving = 0.1;  // of the shorter of two streams, since one is a longer kernel

class SinkDivider {
 public:
  SinkDivider(const Pairs& pairs, const Graph& graph, Panels& panels, const Target& target,
              bool stores_shared)
      : pairs_(pairs),
        graph_(graph),
        panels_(panels),
        target_(target),
        inputs_(pairs, graph, panels, stores_shared) {}

  std::variant<std::vector<TimedStream>, int> run(const std::vector<int>& sinks) {
    for (const int n : sinks) {
      const std::optional<Stream> alone = pairs_.sources.empty()           ? for_points(n)
                                          : graph_[n].kind() == Kind::Call ? for_mix(n)
                                                                           : for_reduction(n);
      if (!alone || !add(*alone)) return n;
    }
    for (const int n : inputs_.stores_shared() ? inputs_.shared() : std::set<int>()) {
      streams_.front().time +=
          kTimeOfStoredByte * static_cast<double>(graph_[n].bytes()) / target_.processors;
    }
    return std::move(streams_);
  }

  bool could_store_shared() const { return !inputs_.shared().empty(); }

 private:
  // Otherwise its extremes are taken to be the peaks of softmaxes. All its streams must agree on
  // that, since one may look for the scores that tie with another's peak.
  bool has_exact_scores() const {
    const auto count = [&](const std::set<int>& nodes, Algebra algebra) {
      return std::ranges::count(nodes, algebra, [&](int n) { return graph_[n].op->algebra; });
    };
    const auto is_small = [&](int n) { return graph_[n].size() <= kElementsOfLine * pairs_.line; };
    const auto compares = [&](int n) {
      return !is_float(graph_[n].dtype) && std::ranges::any_of(graph_[n].inputs, [&](int input) {
        return is_float(graph_[input].dtype) && (pairs_.holds(input) || !is_small(input));
      });
    };
    const std::set<int> of_pairs =
        pairs_.sources.empty()
            ? nodes_below(graph_, {pairs_.values.begin(), pairs_.values.end()}, is_small).inlined
            : pairs_.values;
    std::set<int> shifted;
    for (const int n : pairs_.values) {
      const Algebra algebra = graph_[n].op->algebra;
      if (algebra == Algebra::Subtract || algebra == Algebra::Gap)
        shifted.insert(graph_[n].inputs[0]);
    }
    const auto peaks = std::ranges::count_if(pairs_.sinks, [&](int n) {
      return graph_[n].op->algebra == Algebra::Max && shifted.contains(graph_[n].inputs[0]);
    });
    return count(pairs_.sinks, Algebra::Min) > 0 ||
           count(pairs_.sinks, Algebra::Max) >
               std::min(count(pairs_.values, Algebra::Exp), std::max<int64_t>(peaks, 1)) ||
           std::ranges::any_of(of_pairs, compares);
  }

  // Whether it has float32 products, and each of those does.
  bool allows_tf32() const {
    std::set<bool> choices;
    for (const std::set<int>* nodes : {&pairs_.sources, &pairs_.sinks}) {
      for (const int n : *nodes) {
        if (graph_[n].kind() == Kind::Call && size_of(graph_[graph_[n].inputs[0]].dtype) == 4)
          choices.insert(graph_[n].attributes.as<ProductAttributes>().tf32);
      }
    }
    return choices == std::set{true};
  }

  Stream stream_of(Stream::Sizes sizes, Stream::Sink sink) const {
    Shape axes;
    for (const int64_t size : {sizes.batch, sizes.rows, sizes.columns}) {
      if (size > 1) axes.push_back(size);
    }
    return {sizes, std::move(axes), {}, {std::move(sink)}, {}, has_exact_scores_, allows_tf32_};
  }

  std::optional<Stream> for_mix(int n) const {
    const bool is_right = pairs_.holds(graph_[n].inputs[1]);
    const int term = graph_[n].inputs[is_right ? 1 : 0], other = graph_[n].inputs[is_right ? 0 : 1];
    Shape sizes = graph_[term].shape;
    Dims strides = row_major_strides(sizes);
    if (is_right) std::swap(sizes[1], sizes[2]), std::swap(strides[1], strides[2]);
    const int panel = panels_.of(other, is_right);
    const auto remainder = pairs_.remainders.find(n);
    return stream_of({sizes[0], sizes[1], sizes[2]},
                     {n,
                      graph_[n].op,
                      term,
                      sizes,
                      strides,
                      {},
                      panel,
                      is_right,
                      remainder == pairs_.remainders.end() ? -1 : remainder->second,
                      is_scaled_mix(graph_[n])});
  }

  // The kernel that would store a sink's term, which is to be reduced along these `axes`.
  std::optional<Kernel> lower_term(const Stream::Sink& sink, const Dims& axes) const {
    Stream probe{.sinks = {sink}};
    if (!inputs_.find_inputs(probe)) return std::nullopt;
    const std::vector<bool> has_array = array_flags(graph_, probe);
    return lower_along(graph_, {has_array}, sink.term, axes);
  }

  std::optional<Stream> for_points(int n) const {
    const bool is_product = pairs_.terms.contains(n);
    Stream::Sink sink{n, is_product ? &kSum : graph_[n].op,
                      is_product ? pairs_.terms.at(n) : graph_[n].inputs[0]};
    const std::optional<Kernel> term = lower_term(sink, is_product ? Dims{2} : axes_of(graph_[n]));
    const auto sizes = term ? place_point_sink(sink, *term, pairs_.size) : std::nullopt;
    return sizes ? std::optional(stream_of(*sizes, std::move(sink))) : std::nullopt;
  }

  // Its axes are put in the order that a source has them, whatever views lie between. A sink that
  // is kept reduces no axis.
  std::optional<Stream> for_reduction(int n) const {
    Stream::Sink sink{n, graph_[n].op, graph_[n].inputs[0]};
    if (sink.is_prefixes()) sink.term = pairs_.scans.at(n);
    const std::optional<Kernel> term =
        graph_[sink.term].size() == pairs_.size
            ? lower_term(sink, sink.is_kept() ? Dims()
                                              : axes_of(graph_[sink.is_prefixes() ? sink.term : n]))
            : std::nullopt;
    if (!term) return std::nullopt;
    const Kernel& kernel = *term;
    const auto read = std::ranges::find_if(kernel.values, [&](const Value& value) {
      return value.is_direct_load() && pairs_.sources.contains(value.node);
    });
    if (read == kernel.values.end()) return std::nullopt;
    Dims order = all_axes(kernel.axes.size());
    std::ranges::sort(order, {}, [&](int64_t a) {
      return std::tuple(kernel.axes[a].in_row, -read->address.steps[a], a);
    });
    const AxisSet all = every_axis(kernel.axes);
    const Address of_term = row_major_address(kernel.axes, all);
    const Address of_result = row_major_address(kernel.axes, all & ~row_axes(kernel.axes));
    for (const int64_t a : order) {
      sink.sizes.push_back(kernel.axes[a].size);
      sink.term_strides.push_back(of_term.steps[a]);
      sink.result_strides.push_back(of_result.steps[a]);
    }
    const Shape& shape = graph_[read->node].shape;
    const int64_t batch = shape[0];
    if (sink.is_kept()) return stream_of({batch, shape[1], shape[2]}, std::move(sink));
    const int64_t columns = row_length(kernel.axes), rows = pairs_.size / columns;
    if (rows % batch != 0) return std::nullopt;
    return stream_of({batch, rows / batch, columns}, std::move(sink));
  }

  std::optional<TimedStream> timed(Stream stream) const {
    if (stream.sizes.columns == 1 || !inputs_.find_inputs(stream)) return std::nullopt;
    std::set<DType> narrow;
    for (const int panel : stream.panels()) narrow.insert(graph_[panel].dtype);
    narrow.erase(DType::Float32);
    if (stream.is_of_points() != pairs_.sources.empty() || narrow.size() > 1) return std::nullopt;
    const std::vector<bool> has_array = array_flags(graph_, stream);
    const Kernel kernel = lower_stream(graph_, {has_array}, stream);
    const auto schedule = schedule_stream(kernel, stream, graph_, target_, 0);
    if (!schedule) return std::nullopt;
    stream.axes = sizes_of(kernel.axes);
    return TimedStream{std::move(stream), schedule->time, schedule->mask.has_value()};
  }

  static std::vector<int> inputs_of(const Stream& stream) {
    std::vector<int> inputs = stream.panels();
    inputs.insert(inputs.end(), stream.loaded.begin(), stream.loaded.end());
    return inputs;
  }

  // Whether it would read what can only be computed after it. A sink waits for all of its stream.
  bool waits_for_itself(const Stream& stream) const {
    std::vector<bool> seen(graph_.size());
    for (std::vector<int> left = inputs_of(stream); !left.empty();) {
      const int n = left.back();
      left.pop_back();
      if (seen[n]) continue;
      seen[n] = true;
      std::vector<int> of_stream;
      if (pairs_.sinks.contains(n)) {
        if (stream.sink(n) != nullptr) return true;
        for (const TimedStream& other : streams_) {
          if (other.stream.sink(n) != nullptr) of_stream = inputs_of(other.stream);
        }
      }
      left.insert(left.end(), of_stream.begin(), of_stream.end());
      left.insert(left.end(), graph_[n].inputs.begin(), graph_[n].inputs.end());
    }
    return false;
  }

  // To the stream with which it saves most, if any.
  bool add(const Stream& given) {
    std::optional<TimedStream> best = timed(given);
    if (!best) return false;
    const double alone = best->time;
    double least = alone;
    TimedStream* joined = nullptr;
    const size_t first = streams_.size() - std::min(streams_.size(), kMaxJoinsTried);
    for (TimedStream& other : std::span(streams_).subspan(first)) {
      if (other.stream.sizes != given.sizes) continue;
      Stream both = other.stream;
      both.sinks.push_back(given.sinks.front());
      std::optional<TimedStream> found = timed(std::move(both));
      if (!found ||
          found->time - other.time >=
              std::min(least, alone - kLeastSaving * std::min(alone, other.time)) ||
          waits_for_itself(found->stream))
        continue;
      least = found->time - other.time, best = std::move(found), joined = &other;
    }
    (joined != nullptr ? *joined : streams_.emplace_back()) = std::move(*best);
    return true;
  }

  const Pairs& pairs_;
  const Graph& graph_;
  Panels& panels_;
  const Target& target_;
  StreamInputs inputs_;
  bool has_exact_scores_ = has_exact_scores(), allows_tf32_ = allows_tf32();
  std::vector<TimedStream> streams_;
};

// By the most sinks that lie on one path to each. Those that could share a stream are then close.
void sort_by_depth(std::vector<int>& sinks, const Pairs& pairs, GraphEditor& editor) {
  const Graph& graph = editor.graph;
  std::vector<int> depths(graph.size());
  for (const int n :
       editor.in_order(nodes_below(graph, sinks, [](int) { return false; }).inlined)) {
    for (const int input : graph[n].inputs) depths[n] = std::max(depths[n], depths[input]);
    depths[n] += pairs.sinks.contains(n) ? 1 : 0;
  }
  std::ranges::stable_sort(sinks, {}, [&](int n) { return depths[n]; });
}

}  // namespace

std::variant<std::vector<TimedStream>, int> divide_among_streams(const Pairs& pairs,
                                                                 GraphEditor& editor,
                                                                 Panels& panels,
                                                                 const Target& target) {
  std::vector<int> sinks = editor.in_order(pairs.sinks);
  if (sinks.size() > kMaxJoinsTried && pairs.sources.empty()) sort_by_depth(sinks, pairs, editor);
  SinkDivider inlining(pairs, editor.graph, panels, target, false);
  auto first = inlining.run(sinks);
  if (!inlining.could_store_shared()) return first;
  auto second = SinkDivider(pairs, editor.graph, panels, target, true).run(sinks);
  const auto time = [](const auto& divided) {
    return divided.index() == 0 ? total_time(std::get<0>(divided)) : HUGE_VAL;
  };
  return time(second) < time(first) ? second : first;
}

std::vector<bool> array_flags(const Graph& graph, const Stream& stream) {
  std::vector<bool> flags(graph.size());
  for (const int n : stream.loaded) flags[n] = true;
  for (const Stream::Source& source : stream.sources) flags[source.node] = true;
  for (const Stream::Sink& sink : stream.sinks) flags[sink.node] = true;
  return flags;
}

}  // namespace vj
