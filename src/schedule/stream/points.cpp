#include "schedule/stream/points.h"

#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr int64_t kMaxInPair = kMaxUnrolledAxis;  // elements
constexpr int64_t kLeastSide = 2 * kMaxInPair;    // rows or columns

bool is_wide_product(const GraphNode& node) {
  return is_matrix_product(node) && is_float(node.dtype) && size_of(node.dtype) >= 4;
}

bool is_shallow_product(const Graph& graph, int n) {
  const GraphNode& node = graph[n];
  return is_wide_product(node) && graph[node.inputs[0]].dtype == node.dtype &&
         graph[node.inputs[0]].shape[2] <= kMaxInPair &&
         std::min(node.shape[1], node.shape[2]) >= kLeastSide;
}

// Of the largest input, before any view broadcasts it.
int64_t line_of(const Graph& graph, int n) {
  int64_t most = 0;
  for (int input : graph[n].inputs) {
    int64_t size = graph[input].size();
    for (; graph[input].is_view(); size = std::min(size, graph[input].size()))
      input = graph[input].inputs[0];
    most = std::max(most, size);
  }
  return most;
}

// The axes of a term that a stream writes out: the last short ones that make up a pair's elements.
std::optional<AxisSet> axes_within_pair(const Axes& axes, int64_t pairs) {
  if (point_count(axes) % pairs != 0) return std::nullopt;
  int64_t left = point_count(axes) / pairs;
  AxisSet found = 0;
  for (size_t a = axes.size(); a-- > 0;) {
    if (axes[a].size <= kMaxInPair && left % axes[a].size == 0)
      left /= axes[a].size, found |= axis_bit(a);
  }
  return left == 1 ? std::optional(found) : std::nullopt;
}

// Those that any load moves along, if it moves along `columns`.
AxisSet axes_beside(const Kernel& kernel, AxisSet columns) {
  std::vector<AxisSet> moves;
  AxisSet found = 0;
  for (const Value& value : kernel.values) {
    AxisSet own = value.addressed() ? moving_axes(value.address) : 0;
    for (const int input : value.inputs) own |= moves[input];
    moves.push_back(own);
    if (value.code == Opcode::Load && (own & columns) != 0) found |= own;
  }
  return found;
}

}  // namespace

bool is_short_reduction(const Graph& graph, int n) {
  const GraphNode& node = graph[n];
  return node.kind() == Kind::Reduce && node.op->state.bytes == 0 &&
         graph[node.inputs[0]].size() <= kMaxInPair * node.size();
}

bool makes_point_pairs(const Graph& graph, int n) {
  const GraphNode& node = graph[n];
  if (node.kind() != Kind::Elementwise) return is_shallow_product(graph, n) && node.size() > 0;
  const int64_t line = line_of(graph, n);
  return line >= kLeastSide && line <= kMaxProductCount && node.size() >= kLeastSide * line;
}

std::optional<Pairs> find_point_pairs(GraphEditor& editor, int seed) {
  const Graph& graph = editor.graph;
  Pairs found{.values = {seed}, .size = graph[seed].size(), .line = line_of(graph, seed)};
  const int64_t size = found.size;
  for (std::vector<int> left{seed}; !left.empty();) {
    const int n = left.back();
    left.pop_back();
    const GraphNode& node = graph[n];
    if (found.values.size() > kMaxPointNodes || node.size() > size * kMaxInPair ||
        node.size() * kMaxInPair < size)
      return std::nullopt;
    found.size = std::min(found.size, node.size());
    for (const int user : editor.users(n)) {
      if (graph[user].is_view() || graph[user].kind() == Kind::Elementwise ||
          is_short_reduction(graph, user)) {
        if (found.values.insert(user).second) left.push_back(user);
      } else {
        found.sinks.insert(user);
      }
    }
  }
  const auto suits = [&](int n) {
    const GraphNode& node = graph[n];
    if (node.kind() == Kind::Reduce) return is_streamed_monoid(*node.op);
    if (!is_wide_product(node) || graph[node.inputs[0]].dtype != node.dtype) return false;
    const bool is_left = found.holds(node.inputs[0]);
    return is_left != found.holds(node.inputs[1]) && node.shape[is_left ? 2 : 1] <= kMaxInPair &&
           node.size() > 0;
  };
  const auto is_output = [&](int n) { return graph[n].is_output; };
  if (!std::ranges::all_of(found.sinks, suits) || std::ranges::any_of(found.values, is_output))
    found.sinks.clear();
  return found.sinks.size() <= kMaxPointSinks ? std::optional(std::move(found)) : std::nullopt;
}

void write_as_row_sums(GraphEditor& editor, Pairs& pairs) {
  Graph& graph = editor.graph;
  const auto is_small = [&](int n) {
    return graph[n].size() < pairs.size ||
           (graph[n].kind() == Kind::Call && !is_shallow_product(graph, n));
  };
  const NodesBelow below = nodes_below(graph, {pairs.values.begin(), pairs.values.end()}, is_small);
  for (const int n : below.inlined) {
    if (!is_shallow_product(graph, n)) continue;
    const int terms = add_terms(graph, n);
    editor.redefine(n, kReshape, {add_sum(graph, terms, {2})});
  }
  for (const int n : std::set(pairs.sinks)) {
    if (graph[n].kind() == Kind::Call) {
      pairs.values.insert(pairs.terms[n] = add_terms(graph, n));
      continue;
    }
    const int term = graph[n].inputs[0];
    const Dims axes = axes_of(graph[n]);
    const auto is_long = [&](int64_t axis) { return graph[term].shape[axis] > kMaxInPair; };
    if (graph[n].op->algebra != Algebra::Sum || std::ranges::count_if(axes, is_long) < 2 ||
        graph[term].size() / graph[n].size() <= kMaxInPair * pairs.line)
      continue;
    const Dims inner(std::find_if(axes.rbegin(), axes.rend(), is_long).base() - 1, axes.end());
    split_sum(editor, pairs, n, inner);
  }
}

std::optional<Stream::Sizes> place_point_sink(Stream::Sink& sink, const Kernel& term,
                                              int64_t pairs) {
  const Axes& axes = term.axes;
  const std::optional<AxisSet> within = axes_within_pair(axes, pairs);
  if (!within) return std::nullopt;
  const AxisSet all = every_axis(axes), kept = all & ~row_axes(axes);
  const AxisSet columns = row_axes(axes) & ~*within;
  const AxisSet batch = kept & ~*within & axes_beside(term, columns),
                rows = kept & ~(*within | batch);
  const Dims of_term = row_major_address(axes, all).steps,
             of_result = row_major_address(axes, kept).steps;
  for (const AxisSet part : {batch, rows, columns}) {
    for (size_t a = 0; a < axes.size(); ++a) {
      if ((part & axis_bit(a)) == 0) continue;
      sink.sizes.push_back(axes[a].size);
      sink.term_strides.push_back(of_term[a]);
      sink.result_strides.push_back(of_result[a]);
    }
  }
  for (size_t a = 0; a < axes.size(); ++a) {
    if ((*within & axis_bit(a)) == 0) continue;
    std::vector<Stream::Sink::Element> more;
    for (const auto [in_term, in_result] : sink.elements) {
      for (int64_t i = 0; i < axes[a].size; ++i)
        more.push_back({in_term + i * of_term[a], in_result + i * of_result[a]});
    }
    sink.elements = std::move(more);
  }
  const Stream::Sizes sizes{point_count(axes, batch), point_count(axes, rows),
                            point_count(axes, columns)};
  if (std::min(sizes.rows, sizes.columns) < kLeastSide ||
      std::max(sizes.batch * sizes.rows, sizes.columns) > kMaxProductCount)
    return std::nullopt;
  return sizes;
}

}  // namespace vj
