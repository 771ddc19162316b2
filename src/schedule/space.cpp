#include "schedule/space.h"

#include <algorithm>
#include <set>

namespace vj {
namespace {

int64_t points_in(const Axes& space) { return element_count(sizes_of(space)); }

// The number of points from each axis on, back to the first tile axis.
void add_cuts(const Axes& space, std::set<int64_t>& cuts) {
  int64_t points = points_in(space);
  bool inside = false;
  for (const Axis& axis : space) {
    inside |= axis.tile;
    if (inside) cuts.insert(points);
    points /= axis.size;
  }
}

std::optional<Axes> common_cell(const Axes& a, const Axes& b) {
  std::set<int64_t> cuts;
  add_cuts(a, cuts);
  add_cuts(b, cuts);
  if (*cuts.rbegin() > kMaxCell) return std::nullopt;
  Axes space;
  int64_t inner = 1;
  for (const int64_t cut : cuts) {
    if (cut % inner != 0) return std::nullopt;
    space.insert(space.begin(), {cut / inner, true});
    inner = cut;
  }
  if (points_in(a) > inner) space.insert(space.begin(), {points_in(a) / inner});
  return space;
}

// The axes of `space` that make up the tile of `own`, if it is a refinement of that.
std::optional<AxisSet> tile_within(const Axes& own, const Axes& space) {
  AxisSet found = 0;
  size_t a = 0;
  for (const Axis& axis : own) {
    int64_t size = 1;
    for (; size < axis.size && a < space.size(); ++a) {
      size *= space[a].size;
      if (axis.tile) found |= axis_bit(a);
    }
    if (size != axis.size) return std::nullopt;
  }
  return a == space.size() ? std::optional(found) : std::nullopt;
}

}  // namespace

Axes space_of(const Graph& graph, const Roles& roles, int anchor) {
  const GraphNode& node = graph[anchor];
  if (!is_collective(node, roles[anchor])) return {{node.size()}};
  const Dims along = axes_of(node);
  const Shape& shape = graph[node.inputs[0]].shape;
  Axes axes;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (shape[d] == 1) continue;
    const bool tile = std::ranges::count(along, d) > 0;
    if (axes.empty() || axes.back().tile != tile) axes.push_back({1, tile});
    axes.back().size *= shape[d];
  }
  ensure(tile_length(axes) > 1, "a reduction or scan over more than one element");
  return axes;
}

std::optional<Axes> common_space(const Axes& a, const Axes& b) {
  if (a == b) return a;
  const bool a_tiled = tile_length(a) > 1;
  if (a_tiled != (tile_length(b) > 1)) return a_tiled ? a : b;
  if (!a_tiled || points_in(a) != points_in(b)) return std::nullopt;
  if (std::optional<Axes> cell = common_cell(a, b)) return cell;
  if (a.size() != 2 || sizes_of(a) != sizes_of(b)) return std::nullopt;
  return a.back().tile ? a : b;
}

bool has_rows(const Axes& space) {
  return std::is_partitioned(space.begin(), space.end(), [](const Axis& a) { return !a.tile; });
}

std::optional<Place> place_in(const Graph& graph, const Roles& roles, int anchor,
                              const Axes& space) {
  const GraphNode& node = graph[anchor];
  const AxisSet all = every_axis(space);
  if (is_collective(node, roles[anchor])) {
    const std::optional<AxisSet> along = tile_within(space_of(graph, roles, anchor), space);
    if (!along) return std::nullopt;
    return Place{all, node.kind() == Kind::Scan ? all : all & ~*along, *along};
  }
  AxisSet result = all;
  if (node.size() == outer_count(space)) {
    result &= ~tile_axes(space);
  } else if (node.size() != points_in(space)) {
    const int like = roles[anchor].follows;
    const auto along = like < 0 ? std::nullopt : tile_within(space_of(graph, roles, like), space);
    if (!along || (*along & ~tile_axes(space)) != 0) return std::nullopt;
    result &= ~*along;
  }
  return Place{result, result, 0};
}

}  // namespace vj
