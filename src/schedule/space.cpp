#include "schedule/space.h"

#include <algorithm>
#include <set>

namespace vj {
namespace {

// The number of points from each axis on, back to the first row axis.
void add_suffix_sizes(const Axes& space, std::set<int64_t>& sizes) {
  int64_t points = point_count(space);
  bool inside = false;
  for (const Axis& axis : space) {
    inside |= axis.in_row;
    if (inside) sizes.insert(points);
    points /= axis.size;
  }
}

std::optional<Axes> common_cell(const Axes& a, const Axes& b) {
  std::set<int64_t> sizes;
  add_suffix_sizes(a, sizes);
  add_suffix_sizes(b, sizes);
  const int64_t length = *sizes.rbegin();
  if (length > kMaxCell && (length > kMaxPlane || point_count(a) < kLeastPlanes * length))
    return std::nullopt;
  Axes space;
  int64_t inner = 1;
  for (const int64_t size : sizes) {
    if (size % inner != 0) return std::nullopt;
    space.insert(space.begin(), {size / inner, true});
    inner = size;
  }
  if (point_count(a) > inner) space.insert(space.begin(), {point_count(a) / inner});
  return space;
}

// The axes of `space` that make up the row of `own`, if it is a refinement of that.
std::optional<AxisSet> row_axes_within(const Axes& own, const Axes& space) {
  AxisSet found = 0;
  size_t a = 0;
  for (const Axis& axis : own) {
    int64_t size = 1;
    for (; size < axis.size && a < space.size(); ++a) {
      size *= space[a].size;
      if (axis.in_row) found |= axis_bit(a);
    }
    if (size != axis.size) return std::nullopt;
  }
  return a == space.size() ? std::optional(found) : std::nullopt;
}

}  // namespace

Axes space_of(const Graph& graph, const Roles& roles, int root) {
  const GraphNode& node = graph[root];
  if (!runs_along_rows(node, roles[root])) return {{node.size()}};
  const Dims along = axes_of(node);
  const Shape& shape = graph[node.inputs[0]].shape;
  Axes axes;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (shape[d] == 1) continue;
    const bool in_row = std::ranges::count(along, d) > 0;
    if (axes.empty() || axes.back().in_row != in_row) axes.push_back({1, in_row});
    axes.back().size *= shape[d];
  }
  ensure(row_length(axes) > 1, "a reduction or scan over more than one element");
  return axes;
}

std::optional<Axes> common_space(const Axes& a, const Axes& b) {
  if (a == b) return a;
  const bool a_has_rows = row_length(a) > 1;
  if (a_has_rows != (row_length(b) > 1)) return a_has_rows ? a : b;
  if (!a_has_rows || point_count(a) != point_count(b)) return std::nullopt;
  if (std::optional<Axes> cell = common_cell(a, b)) return cell;
  if (a.size() != 2 || sizes_of(a) != sizes_of(b)) return std::nullopt;
  return a.back().in_row ? a : b;
}

bool has_contiguous_rows(const Axes& space) {
  return std::ranges::is_partitioned(space, [](const Axis& a) { return !a.in_row; });
}

std::optional<Placement> placement_in(const Graph& graph, const Roles& roles, int root,
                                      const Axes& space) {
  const GraphNode& node = graph[root];
  const AxisSet all = every_axis(space);
  if (runs_along_rows(node, roles[root])) {
    const std::optional<AxisSet> along = row_axes_within(space_of(graph, roles, root), space);
    if (!along) return std::nullopt;
    return Placement{all, node.kind() == Kind::Scan ? all : all & ~*along, *along};
  }
  AxisSet result = all;
  if (node.size() == row_count(space)) {
    result &= ~row_axes(space);
  } else if (node.size() != point_count(space)) {
    const int like = roles[root].follows;
    const auto along =
        like < 0 ? std::nullopt : row_axes_within(space_of(graph, roles, like), space);
    if (!along || (*along & ~row_axes(space)) != 0) return std::nullopt;
    result &= ~*along;
  }
  return Placement{result, result, 0};
}

}  // namespace vj
