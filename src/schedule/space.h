// The space that a kernel covers, and where each of its fusion roots lies in it.
//
// Most reductions and scans run along the whole row. Two kinds do not. In a cell, which is a row
// small enough for one thread, or in a plane, they may run along any of its axes. And a kernel with
// contiguous rows may also reduce across them.
#pragma once

#include "ir/lower.h"
#include "schedule/roots.h"

namespace vj {

inline constexpr int64_t kMaxCell = 64;             // elements that a thread holds in registers
inline constexpr int64_t kMaxClusterRow = 1 << 18;  // likewise, a cluster of blocks

// A block takes a row that is longer than a cell, as a plane, if there are enough to fill a GPU.
inline constexpr int64_t kMaxPlane = 1 << 14, kLeastPlanes = 256;
inline constexpr int64_t kShortAxis = 8;  // is best unrolled

inline bool is_large(const Kernel& kernel) {
  return std::max(point_count(kernel.axes), kernel.points_before_unrolling) >= kLargeSpace;
}

// The space that a root is computed over: its input's, for a reduction.
Axes space_of(const Graph& graph, const Roles& roles, int root);

// A space in which the roots of both may have a place.
std::optional<Axes> common_space(const Axes& a, const Axes& b);

// Whether the rows' axes are the last ones.
bool has_contiguous_rows(const Axes& space);

// Unset if the root does not fit.
std::optional<Placement> placement_in(const Graph& graph, const Roles& roles, int root,
                                      const Axes& space);

}  // namespace vj
