#include "schedule/blocks/axes.h"

#include "schedule/stream/ops.h"

namespace vj {
namespace {

BlockAxis through_broadcast(const Shape& input, const Shape& shape, BlockAxis cut) {
  const auto axis = static_cast<int>(cut.axis - std::ssize(shape) + std::ssize(input));
  return axis < 0 || input[axis] == 1 ? BlockAxis{} : BlockAxis{axis, cut.inner};
}

std::optional<BlockAxis> axis_of_stride(const Shape& shape, int64_t stride, int64_t length) {
  const Dims dense = row_major_strides(shape);
  for (int d = 0; d < std::ssize(shape); ++d) {
    if (stride % dense[d] == 0 && shape[d] * dense[d] % (stride * length) == 0)
      return BlockAxis{d, stride / dense[d]};
  }
  return std::nullopt;
}

// The view's other axes must move either within one position of the loop's axis, or by all of them.
std::optional<BlockAxis> through_view(const NodeSpec& view, const Shape& input, BlockAxis cut,
                                      int64_t length) {
  const Layout map = view_map(view);
  const int64_t stride = map.strides[cut.axis] * cut.inner, period = stride * length;
  if (stride == 0) return BlockAxis{};
  if (stride < 0) return std::nullopt;
  Shape within = within_period(view.shape, map.strides, period);
  within[cut.axis] = cut.inner;
  const Extent reached = extent_of(within, {map.offset % period, map.strides});
  if (reached.first < 0 || reached.first + reached.count > stride) return std::nullopt;
  return axis_of_stride(input, stride, length);
}

std::optional<BlockAxis> through_gather(const NodeSpec& gather, const Shape& array, BlockAxis cut) {
  const Dims axes = gather.attributes.as<GatherAttributes>().axes;
  const auto count = std::ranges::count(axes, cut.axis);
  if (count == 0) return BlockAxis{};
  const auto axis = static_cast<int>(std::ranges::find(axes, cut.axis) - axes.begin());
  if (count > 1 || array[axis] != gather.shape[cut.axis]) return std::nullopt;
  return BlockAxis{axis, cut.inner};
}

bool runs_along(const NodeSpec& node, int axis) {
  return std::ranges::count(axes_of(node), axis) > 0;
}

bool is_call_of(const GraphNode& node, Algebra algebra) {
  return node.kind() == Kind::Call && node.op->algebra == algebra;
}

}  // namespace

bool is_key_order(const Graph& graph, int n) {
  while (graph[n].is_view()) n = graph[n].inputs[0];
  return is_call_of(graph[n], Algebra::KeyOrder);
}

bool has_blocks(const GraphNode& node) {
  if (node.is_removed || node.is_streamed || node.size() == 0) return false;
  switch (node.kind()) {
    case Kind::Constant:
    case Kind::Iota:
    case Kind::Elementwise:
    case Kind::Check:
    case Kind::View:
    case Kind::Composite:
    case Kind::Gather:
    case Kind::Insert:
      return true;
    case Kind::Reduce:
    case Kind::Scan:
      return !node.op->multi_output || node.field >= 0;
    default:
      return is_matrix_product(node) || is_call_of(node, Algebra::KeyedSum) ||
             is_call_of(node, Algebra::KeyOrder);
  }
}

// A View takes its input by rows.
std::optional<Layout> diagonal_of(const Graph& graph, int n, BlockAxis cut, int64_t length) {
  const GraphNode& node = graph[n];
  if (!cut.is_cut()) return std::nullopt;
  Layout map;
  int64_t stride = cut.inner;  // of the loop's axis, in the whole array
  if (node.kind() == Kind::View && node.size() == length &&
      graph[node.inputs[0]].size() % length == 0) {
    map = view_map(node);
    map.strides = {map.strides[cut.axis]};
    stride = graph[node.inputs[0]].size() / length;
  } else if (node.kind() == Kind::Insert && node.shape.size() == 1 && node.inputs.size() == 2 &&
             has_base(graph, node) && graph[node.inputs[1]].size() == length) {
    map = slice_map(node.shape, slice_of(node, 1));
  } else {
    return std::nullopt;
  }
  const int64_t period = stride * length, skew = map.strides[0] % period - stride;
  if (skew < 0 || map.strides[0] == stride || map.offset % period + skew * (length - 1) >= stride)
    return std::nullopt;
  return map;
}

std::optional<BlockAxis> input_axis(const Graph& graph, int n, size_t input, BlockAxis cut,
                                    int64_t length) {
  const GraphNode& node = graph[n];
  const Shape& shape = graph[node.inputs[input]].shape;
  if (cut.axis < 0) return cut;
  if (is_call_of(node, Algebra::KeyOrder)) return cut;
  if (is_call_of(node, Algebra::KeyedSum)) {
    if (!cut.is_summed || !is_key_order(graph, node.inputs[1])) return std::nullopt;
    return BlockAxis{0, cut.inner};
  }
  if (cut.is_summed) return BlockAxis{input == 0 ? cut.axis : 1, cut.inner};
  if (diagonal_of(graph, n, cut, length)) {
    if (node.kind() == Kind::Insert) return input == 0 ? cut : BlockAxis{0};
    return axis_of_stride(shape, element_count(shape) / length, length);
  }
  switch (node.kind()) {
    case Kind::View:
    case Kind::Composite:
      return through_view(node, shape, cut, length);
    case Kind::Gather:
      if (input == 0) return through_gather(node, shape, cut);
      break;
    case Kind::Insert:
      if (shape[cut.axis] != node.shape[cut.axis]) return std::nullopt;
      break;
    case Kind::Reduce:
    case Kind::Scan:
      if (runs_along(node, cut.axis)) return std::nullopt;
      break;
    case Kind::Call:
      return cut.axis == (input == 0 ? 2 : 1) ? BlockAxis{} : cut;
    default:
      break;
  }
  return through_broadcast(shape, node.shape, cut);
}

std::optional<BlockAxis> user_axis(const Graph& graph, int n, size_t input, BlockAxis cut,
                                   int64_t length) {
  const GraphNode& node = graph[n];
  if (is_matrix_product(node) && cut.axis == (input == 0 ? 2 : 1))
    return BlockAxis{2, cut.inner, true};
  if (node.kind() == Kind::Call && !is_matrix_product(node)) {
    const bool sums =
        is_call_of(node, Algebra::KeyedSum) && input == 2 && cut.axis == 0 && cut.inner > 1;
    return sums ? std::optional(BlockAxis{0, cut.inner, true}) : std::nullopt;
  }
  if (node.kind() == Kind::Reduce && runs_along(node, cut.axis)) {
    if (!is_streamed_monoid(*node.op) || node.op->state.bytes > 0) return std::nullopt;
    return BlockAxis{cut.axis, cut.inner, true};
  }
  for (int d = 0; d < std::ssize(node.shape); ++d) {
    BlockAxis own{d, cut.inner};
    if (node.is_view()) {
      const int64_t step = view_map(node).strides[d];
      own.inner = step > 0 ? ceil_div(stride_of(graph[node.inputs[0]].shape, cut), step) : 0;
    }
    if (own.inner > 0 && node.shape[d] / length % own.inner == 0 && node.shape[d] % length == 0 &&
        input_axis(graph, n, input, own, length) == cut)
      return own;
  }
  return std::nullopt;
}

Shape within_period(Shape shape, const Dims& strides, int64_t period) {
  for (size_t d = 0; d < shape.size(); ++d) {
    if (strides[d] % period == 0) shape[d] = 1;
  }
  return shape;
}

Layout with_shorter_axis(Layout map, int64_t period, int64_t length, int64_t count) {
  for (int64_t& stride : map.strides) {
    if (stride % period == 0) stride = stride / length * count;
  }
  const int64_t within = map.offset % period;
  map.offset = (map.offset - within) / length * count + within;
  return map;
}

NodeSpec block_of(const NodeSpec& node, BlockAxis cut, int64_t length, int64_t count) {
  NodeSpec block = node;
  if (!cut.is_cut()) return block;
  const int64_t size = block.shape[cut.axis] = node.shape[cut.axis] / length * count;
  if (node.op->kind == Kind::View && !node.keeps_positions()) {
    Layout map = view_map(node);
    const int64_t period = map.strides[cut.axis] * cut.inner * length;
    if (period == 0) return block;
    map = with_shorter_axis(map, period, length, count);
    block.attributes = ViewAttributes{map.offset, map.strides};
  } else if (node.op->kind == Kind::Insert) {
    auto slices = node.attributes.as<InsertAttributes>();
    for (size_t i = cut.axis; i < slices.ranges.size(); i += node.shape.size())
      slices.ranges[i].count = size;
    block.attributes = slices;
  }
  return block;
}

std::pair<Shape, Dims> strided_block(Shape shape, Dims strides, BlockAxis cut, int64_t length,
                                     int64_t count) {
  if (!cut.is_cut()) return {shape, strides};
  const int64_t outer = std::exchange(shape[cut.axis], cut.inner) / cut.inner / length;
  const int64_t stride = strides[cut.axis] * cut.inner;
  shape.insert(shape.begin() + cut.axis, {outer, count});
  strides.insert(strides.begin() + cut.axis, {stride * length, stride});
  return {shape, strides};
}

}  // namespace vj
