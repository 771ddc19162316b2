#include "schedule/blocks/body.h"

#include "graph/verify.h"
#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr Op kLoopCall{.name = "loop",
                       .kind = Kind::Call,
                       .accepts = [](const Shape&, const Dims&) { return true; },
                       .multi_output = true};
constexpr Op kLoopResult{"result", Kind::Result};
constexpr Op kJoinedBlocks{"blocks", Kind::View};
constexpr Op kBlockView{"view", Kind::View};
constexpr Op kBlockOffset{"offset", Kind::Constant};
constexpr Op kBlockIota{"iota", Kind::Iota};
constexpr Op kBlockGather{"take", Kind::Gather};
constexpr Op kBlockEqual = added_op("equal", "{0} == {1}", Algebra::Opaque);
constexpr Op kBlockWhere = added_op("where", "math::where({0}, {1}, {2})", Algebra::Where);
constexpr Op kBlockCopy = added_op("copy", "{0}", Algebra::Identity);

int add_view(Graph& graph, int n, Shape shape, std::optional<Layout> map = {}) {
  const int view =
      add_node(graph, map ? kBlockView : kReshape, graph[n].dtype, std::move(shape), {n});
  if (map) graph[view].attributes = ViewAttributes{map->offset, map->strides};
  return view;
}

int add_cast(Graph& graph, int n, DType dtype) {
  if (graph[n].dtype == dtype) return n;
  const int cast = add_node(graph, kCast, dtype, graph[n].shape, {n});
  graph[cast].attributes = {};
  return cast;
}

// Swaps the first two axes of (a, b, inner).
int add_swap(Graph& graph, int n, int64_t a, int64_t b, int64_t inner) {
  if (a == 1 || b == 1) return n;
  return add_view(graph, n, {b, a, inner}, Layout{0, {inner, b * inner, 1}});
}

// A product's total is rounded once, after the loop.
DType stored_type(const GraphNode& node, BlockAxis cut) {
  return cut.is_summed && is_matrix_product(node) ? arithmetic_type(node.dtype) : node.dtype;
}

class BodyWriter {
 public:
  BodyWriter(const Graph& outer, const Sweep& sweep, const std::set<int>& written_out,
             std::vector<int>& operands, int64_t count)
      : outer_(outer),
        sweep_(sweep),
        written_out_(written_out),
        operands_(operands),
        count_(count) {}

  Loop::Body write(int64_t first_block, int64_t rounds, bool adds) && {
    body_.first_block = first_block, body_.rounds = rounds;
    for (const Piece& piece : sweep_.pieces()) {
      const bool is_read = sweep_.recipe(piece).is_read;
      const int n = numbers_[piece] = is_read ? read(piece) : compute(piece);
      body_.origins.resize(graph_.size(), -1);
      if (body_.origins[n] < 0) body_.origins[n] = piece.node;
    }
    for (const Piece& sink : sweep_.sinks) {
      body_.writes.push_back(sink.cut.is_summed ? write_total(sink, adds) : write_block(sink));
      graph_[body_.writes.back().node].is_output = true;
      body_.origins.resize(graph_.size(), sink.node);
    }
    verify(graph_);
    return std::move(body_);
  }

 private:
  Shape shape_of(const Piece& piece) const {
    Shape shape = outer_[piece.node].shape;
    if (piece.cut.is_cut()) shape[piece.cut.axis] = shape[piece.cut.axis] / sweep_.length * count_;
    return shape;
  }

  int add_input(DType dtype, const Shape& shape) {
    const int n = add_node(graph_, kBlockView, dtype, shape, {});
    graph_[n].is_input = true;
    graph_[n].strides = row_major_strides(shape);
    return n;
  }

  int read(const Piece& piece) {
    const GraphNode& node = outer_[piece.node];
    const size_t operand = std::ranges::find(operands_, piece.node) - operands_.begin();
    if (operand == operands_.size()) operands_.push_back(piece.node);
    const Dims strides = row_major_strides(node.shape);
    const int n = add_input(
        node.dtype, strided_block(node.shape, strides, piece.cut, sweep_.length, count_).first);
    body_.reads.push_back({n, operand, piece.cut});
    return piece.cut.is_cut() ? add_view(graph_, n, shape_of(piece)) : n;
  }

  int compute(const Piece& piece) {
    const GraphNode& node = outer_[piece.node];
    if (node.kind() == Kind::Iota && piece.cut.is_cut()) {
      const int numbers = add_block_numbers(node.shape, view_map(node), piece.cut);
      return add_view(graph_, add_cast(graph_, numbers, node.dtype), shape_of(piece));
    }
    GraphNode block{block_of(node, piece.cut, sweep_.length, count_)};
    block.dtype = stored_type(node, piece.cut);
    block.has_fault = node.has_fault, block.is_gradient = node.is_gradient;
    block.field = node.field;
    for (const Piece& input : sweep_.recipe(piece).inputs) {
      const int n = numbers_.at(input);
      block.inputs.push_back(node.kind() == Kind::Call ? add_view(graph_, n, graph_[n].shape) : n);
    }
    if (const std::optional<Layout> map = diagonal_of(outer_, piece.node, piece.cut, sweep_.length))
      return node.is_view() ? read_diagonal(block, *map)
                            : write_diagonal(piece, block.inputs, *map);
    if (written_out_.contains(piece.node)) return write_out(block);
    const bool has_one_term = piece.cut.is_summed && node.kind() == Kind::Reduce &&
                              graph_[block.inputs[0]].size() == block.size();
    if (has_one_term) return add_node(graph_, kBlockCopy, block.dtype, block.shape, block.inputs);
    graph_.push_back(std::move(block));
    return static_cast<int>(graph_.size()) - 1;
  }

  // Numbers in this `layout`, which go up by `stride` with the block's first position.
  int add_numbers(const Shape& shape, const Layout& layout, int64_t stride) {
    const int n = add_node(graph_, kBlockIota, DType::Int64, shape, {});
    graph_[n].attributes = ViewAttributes{layout.offset, layout.strides};
    if (stride == 0) return n;
    body_.offsets.push_back({add_node(graph_, kBlockOffset, DType::Int64, {}, {}), stride});
    return add_node(graph_, kAdd, DType::Int64, shape, {n, body_.offsets.back().node});
  }

  // The block of an Iota of this shape and map, with three axes in the place of the one that is
  // cut.
  int add_block_numbers(const Shape& whole, const Layout& map, BlockAxis cut) {
    const auto [shape, strides] = strided_block(whole, map.strides, cut, sweep_.length, count_);
    return add_numbers(shape, {map.offset, strides}, strides[cut.axis + 1]);
  }

  int read_diagonal(const GraphNode& view, const Layout& map) {
    const int rows = view.inputs[0];
    const int64_t size = graph_[rows].size(), skew = map.strides[0] - size / count_;
    const int places = add_numbers({count_}, map, skew);
    const int n = add_node(graph_, kBlockGather, view.dtype, {count_},
                           {add_view(graph_, rows, {size}), places});
    graph_[n].attributes = GatherAttributes{{kIndexed}, true};
    return add_view(graph_, n, view.shape);
  }

  int write_diagonal(const Piece& piece, const std::vector<int>& inputs, const Layout& map) {
    const GraphNode& node = outer_[piece.node];
    const int positions = add_block_numbers(node.shape, {0, {1}}, piece.cut);
    const int places = add_numbers({count_, 1}, {map.offset, {map.strides[0], 0}}, map.strides[0]);
    const Shape shape = graph_[positions].shape;
    const int is_there = add_node(graph_, kBlockEqual, DType::Int64, shape, {positions, places});
    graph_[is_there].dtype = DType::Bool;
    const int n = add_node(
        graph_, kBlockWhere, node.dtype, shape,
        {is_there, add_view(graph_, inputs[1], {count_, 1}), add_view(graph_, inputs[0], shape)});
    graph_[n].attributes = {};
    return add_view(graph_, n, shape_of(piece));
  }

  int write_out(const GraphNode& sum) {
    const Shape whole = graph_[sum.inputs[0]].shape;
    const Dims strides = row_major_strides(whole);
    const int64_t axis = axes_of(sum).front();
    int total = -1;
    for (int64_t i = 0; i < whole[axis]; ++i) {
      const int term =
          add_view(graph_, sum.inputs[0], sum.shape, Layout{i * strides[axis], strides});
      total = i == 0 ? term : add_node(graph_, kAdd, sum.dtype, sum.shape, {total, term});
    }
    return total;
  }

  // An array of one axis can only be laid out in one way. A view would have no memory of its own.
  Loop::Body::Write write_block(const Piece& sink) {
    int n = numbers_.at(sink);
    if (graph_[n].is_view())
      n = add_node(graph_, kBlockCopy, graph_[n].dtype, graph_[n].shape, {n});
    const int64_t size = graph_[n].size(), inner = stride_of(graph_[n].shape, sink.cut);
    return {add_view(graph_, add_swap(graph_, n, size / inner / count_, count_, inner), {size})};
  }

  Loop::Body::Write write_total(const Piece& sink, bool adds) {
    int n = numbers_.at(sink), before = -1;
    const NodeSpec part = graph_[n];
    if (adds) {
      before = add_input(part.dtype, part.shape);
      n = add_node(graph_, joining_op(*outer_[sink.node].op), part.dtype, part.shape, {before, n});
    }
    return {add_view(graph_, n, {part.size()}), before};
  }

  const Graph& outer_;
  const Sweep& sweep_;
  const std::set<int>& written_out_;
  std::vector<int>& operands_;
  int64_t count_;  // of the block's positions
  Loop::Body body_{};
  Graph& graph_ = body_.graph;
  std::map<Piece, int> numbers_;
};

}  // namespace

// A short block lies last, so that all start at a multiple of the others' size.
WrittenLoop write_loop(const Graph& graph, const Sweep& sweep, int64_t block,
                       const std::set<int>& written_out) {
  WrittenLoop written{{sweep.length, block,
                       map_to_vector(sweep.sinks, [](const Piece& s) { return s.cut.is_summed; })},
                      {}};
  const auto add_body = [&](int64_t count, int64_t first_block, int64_t rounds, bool adds) {
    written.loop.bodies.push_back(BodyWriter(graph, sweep, written_out, written.operands, count)
                                      .write(first_block, rounds, adds));
  };
  int64_t blocks = ceil_div(sweep.length, block);
  if (sweep.length % block != 0 || std::ranges::count(written.loop.is_total, true) > 0) {
    --blocks;
    add_body(sweep.length - blocks * block, blocks, 1, false);
  }
  add_body(block, 0, blocks, true);
  return written;
}

void add_loop(Graph& graph, const Sweep& sweep, WrittenLoop written) {
  for (int& n : written.operands) n = add_view(graph, n, graph[n].shape);
  const int call = add_node(graph, kLoopCall, DType::Bool, {}, written.operands);
  graph[call].loop = std::make_shared<Loop>(std::move(written.loop));
  for (int64_t i = 0; i < std::ssize(sweep.sinks); ++i) {
    const auto& [sink, cut] = sweep.sinks[i];
    const GraphNode node = graph[sink];
    const int64_t inner = cut.is_summed ? 1 : stride_of(node.shape, cut);
    const int64_t outer = cut.is_summed ? 1 : node.size() / inner / sweep.length;
    int n = add_node(graph, kLoopResult, stored_type(node, cut),
                     outer == 1 ? node.shape : Shape{sweep.length, outer, inner}, {call});
    graph[n].attributes = ResultAttributes{i};
    n = add_cast(graph, add_swap(graph, n, sweep.length, outer, inner), node.dtype);
    GraphNode& joined = graph[sink];
    joined.op = &kJoinedBlocks, joined.attributes = {}, joined.inputs = {n};
    joined.field = -1, joined.is_needed_later = false;
  }
}

}  // namespace vj
