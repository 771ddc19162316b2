#include "schedule/stream/panels.h"

#include "ir/address.h"

namespace vj {
namespace {

constexpr Op kPanel{"panel", Kind::View};
constexpr int64_t kMaxStride = int64_t{1} << 39;  // in elements

struct Descent {
  int base;
  Layout layout;
  int64_t inner = 0;  // matrices of the batch, with which it might have gone further
};

// Takes a layout over the positions of a node down through its views.
Descent descend(const Graph& graph, const Shape& shape, Descent at) {
  const Axes axes = map_to_vector(shape, [](int64_t size) { return Axis{size}; });
  while (graph[at.base].is_view() || graph[at.base].is_input) {
    const GraphNode& node = graph[at.base];
    const Composed next = compose({at.layout.offset, at.layout.strides}, axes, node.shape,
                                  node.is_input ? Layout{0, node.strides} : view_map(node));
    if (next.remedy && next.remedy->axis == 1) at.inner = next.remedy->inner;
    if (!next.address || node.is_input) break;
    at = {node.inputs[0], {next.address->offset, next.address->steps}};
  }
  return at;
}

}  // namespace

bool is_loadable_panel(const Shape& shape, const Dims& strides) {
  for (size_t d = 0; d < 3; ++d) {
    const bool repeats = d < 2 && strides[d] == 0;
    if (shape[d] > 1 && !repeats && (strides[d] < shape[3] || strides[d] >= kMaxStride))
      return false;
  }
  return strides[3] == 1;
}

int Panels::of(int operand, bool is_transposed) {
  const Shape matrices = graph_[operand].shape;
  const int64_t batch = matrices[0], rows = matrices[1], columns = matrices[2];
  Shape shape;
  const auto with_inner = [&](int64_t inner) {
    shape = {batch / inner, inner, rows, columns};
    Dims strides = row_major_strides(shape);
    if (is_transposed) std::swap(shape[2], shape[3]), std::swap(strides[2], strides[3]);
    return descend(graph_, shape, {operand, {0, strides}});
  };
  Descent found = with_inner(batch);
  if (found.inner > 0) found = with_inner(found.inner);

  GraphNode view{{&kPanel, graph_[operand].dtype, shape,
                  ViewAttributes{found.layout.offset, found.layout.strides}},
                 {found.base}};
  const auto [at, is_new] = added_.try_emplace({found.base, shape, view.attributes}, graph_.size());
  if (is_new) graph_.push_back(std::move(view));
  return at->second;
}

}  // namespace vj
