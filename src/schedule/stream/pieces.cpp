#include "schedule/stream/pieces.h"

#include "schedule/blocks/axes.h"
#include "schedule/stream/ops.h"

namespace vj {
namespace {

constexpr size_t kMaxCutPieces = 4;
constexpr int kMaxStepsFromTotal = 16;
constexpr Op kSlice{"slice", Kind::View}, kConcat{"concat", Kind::Insert};

// The positions of an axis that a view reads, given their `stride` and `length`.
Range range_read(const GraphNode& view, int64_t stride, int64_t length) {
  const Layout map = view_map(view);
  const int64_t period = stride * length;
  const Shape within = within_period(view.shape, map.strides, period);
  const auto [first, count] = extent_of(within, {map.offset % period, map.strides});
  if (first < 0 || first + count > period) return {0, 1, length};
  return {first / stride, 1, (first + count - 1) / stride + 1 - first / stride};
}

// Of an input of an Insert, if it has all of the other axes.
std::optional<Range> range_written(const GraphNode& insert, size_t input, int axis) {
  const Box box = slice_of(insert, input);
  for (int d = 0; d < std::ssize(box); ++d) {
    if (d == axis ? box[d].step != 1 : box[d].count != insert.shape[d]) return std::nullopt;
  }
  return box[axis];
}

class Cutter {
 public:
  Cutter(GraphEditor& editor, int whole, int axis)
      : editor_(editor),
        graph_(editor.graph),
        size_(graph_[whole].size()),
        length_(graph_[whole].shape[axis]),
        bounds_{0, length_} {
    reach(whole, {axis});
  }

  std::vector<int> run(const Pairs& pairs) && {
    while (!unvisited_.empty()) {
      const int n = unvisited_.back();
      unvisited_.pop_back();
      if (graph_[n].is_output || region_.size() > kMaxPairNodes || !visit_inputs(n) ||
          !std::ranges::all_of(editor_.users(n), [&](int user) { return visit_user(n, user); }))
        return {};
    }
    for (auto end = std::next(bounds_.begin()); end != bounds_.end(); ++end)
      pieces_.push_back({*std::prev(end), 1, *end - *std::prev(end)});
    if (pieces_.size() < 2 || pieces_.size() > kMaxCutPieces) return {};

    std::map<int, GraphNode> defined;
    for (const auto& [n, cut] : exits_) defined.emplace(n, cut.is_summed ? total(n) : joined(n));
    for (const int n : slices_) defined.emplace(n, slice_of_piece(n));
    if (has_failed_) return {};
    for (auto& [n, node] : defined)
      editor_.redefine(n, *node.op, std::move(node.inputs), std::move(node.attributes));
    std::ranges::copy_if(pairs.sources, std::back_inserter(sources_),
                         [&](int n) { return !region_.contains(n); });
    std::ranges::stable_sort(sources_, std::greater(), [&](int n) { return graph_[n].size(); });
    return sources_;
  }

 private:
  bool can_copy(int n) const {
    const GraphNode& node = graph_[n];
    return has_blocks(node) && !node.has_fault && !node.inputs.empty() &&
           node.kind() != Kind::Gather && node.kind() != Kind::Scan &&
           (node.kind() != Kind::Call || is_matrix_product(node));
  }

  bool is_along(int n, BlockAxis cut) const {
    const GraphNode& node = graph_[n];
    return node.kind() == Kind::Insert &&
           graph_[node.inputs.back()].shape[cut.axis] != node.shape[cut.axis];
  }

  bool reach(int n, BlockAxis cut) {
    const auto [at, is_new] = region_.try_emplace(n, cut);
    if (is_new) unvisited_.push_back(n);
    return at->second == cut;
  }

  void add_bounds(Range range) { bounds_.insert({range.start, range.start + range.count}); }

  bool visit_inputs(int n) {
    const GraphNode& node = graph_[n];
    const BlockAxis cut = region_.at(n);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const int input = node.inputs[i];
      std::optional<BlockAxis> own = cut;
      if (is_along(n, cut)) {
        const std::optional<Range> range = range_written(node, i, cut.axis);
        if (!range || node.shape[cut.axis] != length_) return false;
        add_bounds(*range);
        if (range->count < length_) continue;
      } else {
        own = input_axis(graph_, n, i, cut, length_);
      }
      if (!own) return false;
      if (node.kind() != Kind::Call && own->is_cut() && graph_[input].size() >= size_ &&
          can_copy(input) && !reach(input, *own))
        return false;
    }
    return true;
  }

  bool visit_user(int n, int user) {
    const GraphNode& node = graph_[user];
    const BlockAxis cut = region_.at(n);
    if (node.is_view()) {
      const Range range = range_read(node, stride_of(graph_[n].shape, cut), length_);
      if (range.count < length_) return add_bounds(range), slices_.insert(user), true;
    }
    if (!can_copy(user) || (is_extreme(*node.op) && node.is_output)) return false;
    const size_t input = std::ranges::find(node.inputs, n) - node.inputs.begin();
    const std::optional<BlockAxis> own = user_axis(graph_, user, input, cut, length_);
    if (!own) return false;
    if (node.kind() != Kind::Call && node.kind() != Kind::Reduce) return reach(user, *own);
    return exits_.try_emplace(user, *own).first->second == *own;
  }

  // Whether it is, or is a few steps from, a node that has pieces of its own.
  bool follows_exit(int n, int& steps_left) const {
    const GraphNode& node = graph_[n];
    return exits_.contains(n) ||
           ((node.is_view() || node.kind() == Kind::Elementwise) && can_copy(n) &&
            --steps_left >= 0 && std::ranges::any_of(node.inputs, [&](int input) {
              return follows_exit(input, steps_left);
            }));
  }

  int add(NodeSpec spec, std::vector<int> inputs, bool is_gradient = false) {
    graph_.push_back({std::move(spec), std::move(inputs)});
    graph_.back().is_gradient = is_gradient;
    return static_cast<int>(graph_.size()) - 1;
  }

  int reshaped(int n, Shape shape) {
    return add_node(graph_, kReshape, graph_[n].dtype, std::move(shape), {n});
  }

  int sliced(int n, BlockAxis cut, Range range) {
    Shape shape = graph_[n].shape;
    const int64_t offset = range.start * stride_of(shape, cut);
    const auto [sizes, strides] =
        strided_block(shape, row_major_strides(shape), cut, length_, range.count);
    shape[cut.axis] = shape[cut.axis] / length_ * range.count;
    return reshaped(add({&kSlice, graph_[n].dtype, sizes, ViewAttributes{offset, strides}}, {n}),
                    shape);
  }

  int part_of_insert(int n, BlockAxis cut, size_t p) {
    const GraphNode node = graph_[n];
    const auto [start, step, count] = pieces_[p];
    for (size_t i = node.inputs.size(); i-- > 0;) {
      const Range range = range_written(node, i, cut.axis).value();
      if (range == pieces_[p]) return node.inputs[i];
      if (range.count == length_) return piece(node.inputs[i], cut, p);
      if (range.start < start + count && start < range.start + range.count) break;
    }
    has_failed_ = true;
    return sliced(n, cut, pieces_[p]);
  }

  // From the pieces of its inputs. Unset if it needs more of them.
  std::optional<int> computed(int n, BlockAxis cut, size_t p) {
    const GraphNode node = graph_[n];
    std::vector<int> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<BlockAxis> own = input_axis(graph_, n, i, cut, length_);
      if (!own) return std::nullopt;
      const int input = inputs.emplace_back(piece(node.inputs[i], *own, p));
      if (node.kind() == Kind::Call) inputs.back() = reshaped(input, graph_[input].shape);
    }
    NodeSpec spec = block_of(node, cut, length_, pieces_[p].count);
    if (node.kind() == Kind::Call && cut.is_summed && size_of(spec.dtype) == 2)
      spec.dtype = DType::Float32;
    if (node.kind() == Kind::Reduce && graph_[inputs[0]].size() == spec.size())
      return reshaped(inputs[0], spec.shape);
    const int made = add(std::move(spec), std::move(inputs), node.is_gradient);
    if (region_.contains(n) && could_be_source(graph_, made)) sources_.push_back(made);
    return made;
  }

  int piece(int n, BlockAxis cut, size_t p) {
    if (cut.axis < 0) return n;
    if (const auto known = made_.find({n, cut, p}); known != made_.end()) return known->second;
    int steps_left = kMaxStepsFromTotal;
    std::optional<int> made;
    if (region_.contains(n) && is_along(n, cut)) {
      made = part_of_insert(n, cut, p);
    } else if (region_.contains(n) || follows_exit(n, steps_left)) {
      made = computed(n, cut, p);
    }
    has_failed_ |= !made && cut.is_summed;
    return made_[{n, cut, p}] = made ? *made : cut.is_summed ? n : sliced(n, cut, pieces_[p]);
  }

  // These three give a node's new definition.
  GraphNode total(int n) {
    const Op& op = joining_op(*graph_[n].op);
    int whole = piece(n, exits_.at(n), 0);
    for (size_t p = 1; p < pieces_.size(); ++p) {
      const int part = piece(n, exits_.at(n), p);
      whole = add_node(graph_, op, graph_[part].dtype, graph_[n].shape, {whole, part});
    }
    return graph_[whole];
  }

  GraphNode joined(int n) {
    const BlockAxis cut = exits_.at(n);
    const int64_t inner = stride_of(graph_[n].shape, cut),
                  outer = graph_[n].size() / inner / length_;
    InsertAttributes slices;
    std::vector<int> parts;
    for (size_t p = 0; p < pieces_.size(); ++p) {
      parts.push_back(reshaped(piece(n, cut, p), {outer, pieces_[p].count, inner}));
      slices.ranges.insert(slices.ranges.end(), {{0, 1, outer}, pieces_[p], {0, 1, inner}});
    }
    const int whole = add({&kConcat, graph_[n].dtype, {outer, length_, inner}, slices}, parts);
    return {{&kReshape, graph_[n].dtype, graph_[n].shape}, {whole}};
  }

  GraphNode slice_of_piece(int n) {
    GraphNode view = graph_[n];
    const BlockAxis cut = region_.at(view.inputs[0]);
    const int64_t stride = stride_of(graph_[view.inputs[0]].shape, cut), period = stride * length_;
    const Range range = range_read(view, stride, length_);
    const size_t p = std::ranges::find(pieces_, range) - pieces_.begin();
    if (p == pieces_.size()) return has_failed_ = true, view;
    Layout map = with_shorter_axis(view_map(view), period, length_, range.count);
    map.offset -= range.start * stride;
    view.inputs = {piece(view.inputs[0], cut, p)};
    const bool is_all =
        view.size() == graph_[view.inputs[0]].size() && is_row_major(view.shape, map.strides);
    view.attributes = is_all ? Attributes() : ViewAttributes{map.offset, map.strides};
    return view;
  }

  GraphEditor& editor_;
  Graph& graph_;
  int64_t size_, length_;  // of the whole, and of the axis that is cut
  std::set<int64_t> bounds_;
  std::vector<Range> pieces_;
  // The nodes that go, and those that are put together again from their pieces.
  std::map<int, BlockAxis> region_, exits_;
  std::set<int> slices_;  // which each read one piece
  std::vector<int> unvisited_, sources_;
  std::map<std::tuple<int, BlockAxis, size_t>, int> made_;
  bool has_failed_ = false;
};

}  // namespace

std::vector<int> cut_into_pieces(GraphEditor& editor, const Pairs& pairs) {
  const Graph& graph = editor.graph;
  for (const auto& [user, needed] : pairs.obstacles) {
    const int whole = graph[user].kind() == Kind::Insert ? user : needed;
    const GraphNode& node = graph[whole];
    const Dims strides = row_major_strides(node.shape);
    for (int d = 0; d < std::ssize(node.shape); ++d) {
      const bool is_cut =
          node.kind() == Kind::Insert
              ? graph[node.inputs.back()].shape[d] != node.shape[d]
              : graph[user].is_view() && user != needed &&
                    range_read(graph[user], strides[d], node.shape[d]).count < node.shape[d];
      if (is_cut) return Cutter(editor, whole, d).run(pairs);
    }
  }
  return {};
}

}  // namespace vj
