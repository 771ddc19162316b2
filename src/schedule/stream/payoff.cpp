#include "schedule/stream/payoff.h"

#include <cmath>

#include "schedule/cost.h"
#include "schedule/cuda/product_cost.h"
#include "schedule/stream/candidates.h"

namespace vj {
namespace {

constexpr int64_t kLeastPointPairs = 1 << 22, kLeastFusedPairs = 1 << 25;
constexpr int64_t kMostStoredPairs = int64_t{1} << 31;  // more might not fit in memory
constexpr int64_t kWorthMemory = 4;  // times as long, that it may then take; or as many, any time
constexpr int64_t kManyPairs = 1 << 26;
constexpr double kWorthSomeMemory = 1.35;                     // likewise
constexpr double kEpilogueTime = 0.087, kTermTime = 0.00045;  // of a multiprocessor, for each pair
// Of each kernel between two products, which also writes an operand.
constexpr int64_t kBytesOfPair = 4;
constexpr double kPassStartTime = 3000;

bool has_scan(const Graph& graph, const Pairs& pairs) {
  return std::ranges::any_of(pairs.values, [&](int n) { return graph[n].kind() == Kind::Scan; });
}

// Whether a generated product could reduce them all as it goes: see schedule/cuda/products.h.
bool is_epilogue(const Graph& graph, const Pairs& pairs, size_t streams) {
  const auto is_first_pass = [&](int n) {
    return graph[n].kind() == Kind::Reduce &&
           (pairs.sinks.size() == 1 || graph[n].op->algebra == Algebra::Sum);
  };
  const GraphNode& source = graph[*pairs.sources.begin()];
  return streams == 1 && pairs.sources.size() == 1 && source.shape[0] == 1 &&
         size_of(graph[source.inputs[0]].dtype) == 2 &&
         std::ranges::all_of(pairs.sinks, is_first_pass) && !has_scan(graph, pairs);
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
                            {false, columns, k * columns},
                            Grouping::None,
                            1,
                            node.attributes.as<ProductAttributes>().tf32},
                           target);
      mixes += nodes == &pairs.sinks ? 1 : 0;
    }
  }
  const auto is_array = [&](int n) {
    return graph[n].size() <= kElementsOfLine * pairs.line || graph[n].kind() == Kind::Call;
  };
  double instructions = 0;
  for (const int n :
       nodes_below(graph, {pairs.values.begin(), pairs.values.end()}, is_array).inlined) {
    if (graph[n].kind() == Kind::Elementwise)
      instructions += static_cast<double>(graph[n].op->cost * graph[n].size());
  }
  const double arithmetic = instructions / kPairRate / target.processors;
  if (mixes == pairs.sinks.size() && !has_scan(graph, pairs)) return std::hypot(time, arithmetic);
  const int element_bytes = size_of(graph[graph[*pairs.sources.begin()].inputs[0]].dtype);
  const auto bytes = static_cast<double>((kBytesOfPair + element_bytes) * pairs.size);
  const double kernels = streams > 2 ? 2 : 1;
  return time +
         std::max(kernels * (kPassStartTime + bytes / kMemoryRate / target.processors), arithmetic);
}

// Otherwise an ordinary kernel could fuse these pairs of points, if less well.
bool would_be_stored(const Graph& graph, const Pairs& pairs) {
  const auto is_call = [&](int n) { return graph[n].kind() == Kind::Call; };
  return pairs.sinks.size() > 1 || std::ranges::any_of(pairs.sinks, is_call) ||
         std::ranges::any_of(pairs.values, is_call);
}

}  // namespace

bool streams_pay(const Graph& graph, const Pairs& pairs, const std::vector<TimedStream>& streams,
                 const Target& target) {
  if (pairs.sources.empty())
    return pairs.size >= (would_be_stored(graph, pairs) ? kLeastPointPairs : kLeastFusedPairs);
  // How little of a cache is filled is not known yet, and stored scores would read all of it.
  if (streams.size() == 1 && streams[0].is_masked && streams[0].stream.sizes.rows < kTileRows)
    return true;
  const bool is_vast = pairs.size > kMostStoredPairs && !is_epilogue(graph, pairs, streams.size());
  return (is_vast && pairs.size > kWorthMemory * kMostStoredPairs) ||
         total_time(streams) < (is_vast                    ? kWorthMemory
                                : pairs.size >= kManyPairs ? kWorthSomeMemory
                                                           : 1) *
                                   time_if_stored(graph, pairs, streams.size(), target);
}

}  // namespace vj
