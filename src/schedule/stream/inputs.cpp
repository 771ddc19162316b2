#include "schedule/stream/inputs.h"

#include "schedule/stream/points.h"

namespace vj {
namespace {

constexpr int kMaxSmallNodes = 24;   // of an expression that is computed again, and not loaded
constexpr size_t kMaxInlined = 400;  // nodes
constexpr size_t kMaxLoaded = 16;    // arrays
constexpr int64_t kMaxSharedArrayBytes = 256 << 20;
constexpr int kLeastStoredCost = 16;

}  // namespace

bool StreamInputs::is_quick(int n, int& nodes_left) const {
  const GraphNode& node = graph_[n];
  if (node.dtype == DType::Float64 && !pairs_.sources.empty()) return false;  // see may_make_calls
  if (node.kind() == Kind::Constant || node.kind() == Kind::Iota) return true;
  if (node.is_input) return !pairs_.sources.empty() && is_integer(node.dtype);
  if (node.kind() == Kind::Reduce) return pairs_.sinks.contains(n);
  return (node.is_view() || node.kind() == Kind::Elementwise) && --nodes_left >= 0 &&
         std::ranges::all_of(node.inputs, [&](int input) { return is_quick(input, nodes_left); });
}

bool StreamInputs::follows_total(const Stream& stream, int n, int& nodes_left) const {
  const GraphNode& node = graph_[n];
  if (pairs_.sinks.contains(n)) return node.kind() == Kind::Reduce && stream.sink(n) != nullptr;
  return (node.is_view() || node.kind() == Kind::Elementwise || is_short_reduction(graph_, n)) &&
         node.dtype != DType::Float64 && --nodes_left >= 0 &&
         std::ranges::any_of(node.inputs,
                             [&](int input) { return follows_total(stream, input, nodes_left); });
}

bool StreamInputs::could_be_stored(int n) const {
  const GraphNode& node = graph_[n];
  const int64_t least = kElementsOfLine * pairs_.line;
  if (pairs_.sources.empty() || !is_float(node.dtype) || node.size() <= least ||
      2 * node.size() > pairs_.size || node.bytes() > kMaxSharedArrayBytes)
    return false;
  if (node.is_view())
    return !node.keeps_positions() && node.size() == graph_[node.inputs[0]].size();
  if (node.kind() != Kind::Gather &&
      (node.kind() != Kind::Elementwise || node.op->algebra == Algebra::Cast))
    return false;
  int cost = 0;
  for (const int below :
       nodes_below(graph_, {n}, [&](int x) { return graph_[x].size() <= least; }).inlined)
    cost += graph_[below].kind() == Kind::Gather ? kLeastStoredCost
            : graph_[below].is_view()            ? 0
                                                 : graph_[below].op->cost;
  return cost >= kLeastStoredCost;
}

bool StreamInputs::is_inlined(const Stream& stream, int n) const {
  const GraphNode& node = graph_[n];
  const Kind kind = node.kind();
  if (node.is_input || pairs_.sinks.contains(n)) return false;
  if (pairs_.values.contains(n)) return true;
  if (could_be_stored(n)) {
    shared_.insert(n);
    if (stores_shared_) return false;
  }
  if (node.is_view()) return true;
  if (int steps_left = kMaxSmallNodes; follows_total(stream, n, steps_left)) return true;
  if (kind == Kind::Reduce)
    return pairs_.sources.empty() && node.size() >= pairs_.size && is_short_reduction(graph_, n);
  const bool can = kind == Kind::Elementwise || kind == Kind::Gather || kind == Kind::Check ||
                   kind == Kind::Insert;
  int nodes_left = kMaxSmallNodes;
  return (can && node.size() > kElementsOfLine * pairs_.line && node.inputs.size() <= kMaxLoaded) ||
         is_quick(n, nodes_left);
}

bool StreamInputs::find_inputs(Stream& stream) const {
  std::vector<int> terms;
  std::set<int> arrays;
  for (const Stream::Sink& sink : stream.sinks) {
    if (pairs_.sources.contains(sink.term)) arrays.insert(sink.term);
    if (pairs_.values.contains(sink.term)) terms.push_back(sink.term);
  }
  NodesBelow below = nodes_below(graph_, terms, [&](int n) { return !is_inlined(stream, n); });
  arrays.merge(below.arrays);
  stream.sources.clear(), stream.loaded.clear();
  for (const int n : arrays) {
    if (pairs_.sources.contains(n)) {
      const int left = graph_[n].inputs[0], right = graph_[n].inputs[1];
      stream.sources.push_back({n, panels_.of(left, false), panels_.of(right, true)});
    } else if (stream.sink(n) == nullptr) {
      stream.loaded.push_back(n);
    }
  }
  return below.inlined.size() <= kMaxInlined && stream.loaded.size() <= kMaxLoaded;
}

}  // namespace vj
