#include "schedule/loops/sinking.h"

#include "graph/reorder.h"
#include "graph/step_loop.h"
#include "ir/kernel.h"
#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr int64_t kLeastSunkGrowth = 8;  // over each array that it comes from
constexpr size_t kMaxSunkNodes = 256;
// From so many elements on, a GPU computes a pair of so many instructions as soon as it loads one.
constexpr int64_t kLeastStreamedElements = 1 << 22, kMaxQuickInstructions = 96;

// The nodes that compute `root` from small arrays, and those arrays. Unset if there are none such.
std::optional<NodesBelow> expansion_to(const Graph& graph, int root) {
  const auto is_small = [&](int n) {
    return graph[n].kind() == Kind::Constant
               ? graph[n].shape.empty()
               : graph[n].size() * kLeastSunkGrowth <= graph[root].size();
  };
  const auto can_repeat = [&](int n) {
    const GraphNode& node = graph[n];
    const Kind kind = node.kind();
    return !node.has_fault && (node.is_view() || kind == Kind::Elementwise || kind == Kind::Iota ||
                               kind == Kind::Reduce || is_matrix_product(node));
  };
  NodesBelow below = nodes_below(graph, {root}, is_small);
  if (below.inlined.size() > kMaxSunkNodes || !std::ranges::all_of(below.inlined, can_repeat))
    return std::nullopt;
  return below;
}

// Whether it is quick to compute, and no product of the library would need it stored at each step.
bool suits_points(const Graph& graph, int root, const NodesBelow& below, const Graph& body) {
  const int64_t size = graph[root].size();
  int64_t instructions = 0;
  for (const int n : below.inlined) {
    const GraphNode& node = graph[n];
    const int64_t each =
        is_matrix_product(node)
            ? graph[node.inputs[0]].shape[2] * kMaxQuickInstructions / (2 * kMaxUnrolledAxis)
        : node.is_view() ? 0
                         : node.op->cost;
    instructions += each * ceil_div(node.size(), size);
  }
  const auto needs_it_stored = [&](const GraphNode& node) {
    const auto is_as_large = [&](int input) { return body[input].size() >= size; };
    return node.kind() == Kind::Call && std::ranges::any_of(node.inputs, is_as_large);
  };
  return instructions <= kMaxQuickInstructions && std::ranges::none_of(body, needs_it_stored);
}

// The new nodes go in front of the body's own, and their arrays take the place of the operand.
void sink_read(Graph& graph, int call, size_t read, const NodesBelow& below) {
  StepLoop loop = *graph[call].steps;
  const int root = graph[call].inputs[loop.operand_of_read(read)];
  Graph front;
  std::map<int, int> numbers;
  std::vector<StepLoop::Read> reads;
  std::vector<int> operands;
  for (const int n : below.arrays) {
    const GraphNode array = graph[n];
    reads.push_back({static_cast<int>(front.size()), false});
    front.push_back({array, {}, true, row_major_strides(array.shape)});
    const bool is_scalar = array.kind() == Kind::Constant && array.shape.empty();
    numbers[n] = is_scalar
                     ? reads.back().node
                     : add_node(front, kReshape, array.dtype, array.shape, {reads.back().node});
    operands.push_back(is_scalar ? n : add_node(graph, kReshape, array.dtype, array.shape, {n}));
  }
  for (const int n : below.inlined) {
    numbers[n] = static_cast<int>(front.size());
    front.push_back(
        {graph[n], map_to_vector(graph[n].inputs, [&](int x) { return numbers.at(x); })});
    front.back().is_gradient = graph[n].is_gradient;
  }

  const auto shift = [&](int& n) { n += n < 0 ? 0 : static_cast<int>(front.size()); };
  for (GraphNode& node : loop.body) std::ranges::for_each(node.inputs, shift);
  for (StepLoop::Carry& carry : loop.carries) shift(carry.before), shift(carry.after);
  for (StepLoop::Read& other : loop.reads) shift(other.node);
  std::ranges::for_each(loop.rows, shift), std::ranges::for_each(loop.checks, shift);
  loop.body.insert(loop.body.begin(), front.begin(), front.end());
  GraphNode& replaced = loop.body[loop.reads[read].node];
  replaced = {{&kReshape, replaced.dtype, replaced.shape}, {numbers.at(root)}};

  std::vector<int>& inputs = graph[call].inputs;
  const auto at = static_cast<std::ptrdiff_t>(read);
  const auto operand = inputs.begin() + static_cast<std::ptrdiff_t>(loop.operand_of_read(read));
  inputs.insert(inputs.erase(operand), operands.begin(), operands.end());
  loop.reads.insert(loop.reads.erase(loop.reads.begin() + at), reads.begin(), reads.end());
  graph[call].steps = std::make_shared<const StepLoop>(std::move(loop));
}

}  // namespace

Provenance sink_into_loops(Graph& graph, int64_t most_bytes, bool streams_points) {
  const size_t given = graph.size();
  std::set<int> sunk;
  for (int call = 0; call < static_cast<int>(given); ++call) {
    for (size_t r = graph[call].steps ? graph[call].steps->reads.size() : 0; r-- > 0;) {
      const StepLoop& loop = *graph[call].steps;
      const int operand = graph[call].inputs[loop.operand_of_read(r)];
      const bool is_huge = graph[operand].bytes() > most_bytes;
      if (loop.reads[r].is_sliced || loop.reads[r].node < 0 ||
          !(is_huge || (streams_points && graph[operand].size() >= kLeastStreamedElements)))
        continue;
      const std::optional<NodesBelow> below = expansion_to(graph, operand);
      if (!below || !(is_huge || suits_points(graph, operand, *below, loop.body))) continue;
      sink_read(graph, call, r, *below);
      sunk.insert(below->inlined.begin(), below->inlined.end());
    }
  }
  if (sunk.empty()) return {};
  std::vector<int> roots;
  for (int n = 0; n < std::ssize(graph); ++n) {
    if (graph[n].is_output || !sunk.contains(n)) roots.push_back(n);
  }
  const std::set<int> needed = nodes_below(graph, roots, [](int) { return false; }).inlined;
  for (const int n : sunk) {
    if (!needed.contains(n)) graph[n] = removed_node();
  }
  Provenance provenance = reorder(graph, given);
  for (int& n : provenance) n = n < static_cast<int>(given) ? n : -1;
  return provenance;
}

}  // namespace vj
