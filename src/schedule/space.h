// The space that a kernel covers, and where each of its anchors lies in it.
//
// Most reductions and scans run along the whole tile. Two kinds do not: in a cell, a tile small
// enough for one thread, they may run along any of its axes; and a side reduction runs along the
// outer axes of a kernel whose tiles are rows.
#pragma once

#include "ir/address.h"
#include "schedule/anchors.h"

namespace vj {

inline constexpr int64_t kMaxCell = 64;  // elements that a thread holds in registers

// Smaller spaces are bound by latency, not by memory.
inline constexpr int64_t kLargeSpace = 1 << 18;

// The space that an anchor is computed over: its input's, for a reduction.
Axes space_of(const Graph& graph, const Roles& roles, int anchor);

// A space in which the anchors of both may have a place.
std::optional<Axes> common_space(const Axes& a, const Axes& b);

// Whether the tile axes are the last ones.
bool has_rows(const Axes& space);

struct Place {
  AxisSet walked;  // it is computed at each point of these axes
  AxisSet result;  // its value varies along these
  AxisSet along;   // it reduces or scans these
};

// Unset if it does not fit.
std::optional<Place> place_in(const Graph& graph, const Roles& roles, int anchor,
                              const Axes& space);

}  // namespace vj
