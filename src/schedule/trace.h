// Turns a group of anchors into kernel IR, by inlining everything that lies between anchors.
#pragma once

#include <span>

#include "schedule/anchors.h"
#include "schedule/kernel.h"

namespace vj {

// `members` are in the graph's order, and use each other only at the point being computed. Those
// that `roles` marks as stored get a row-major store. The result's axes are `space`, cut wherever
// that keeps an address affine. Loads address memory through `strides`, by node; where there are
// none they address row-major positions.
Kernel trace(const Graph& graph, const Roles& roles, std::span<const int> members, Axes space,
             std::span<const Dims> strides = {});

// As a member, a Scatter stands for its first input alone. This is the kernel that then updates it.
Kernel trace_updates(const Graph& graph, const Roles& roles, int scatter,
                     std::span<const Dims> strides = {});

// As a member, a call that fuses stands for its result. This computes its first input, as the last
// of the values, and stores nothing.
Kernel trace_fused_input(const Graph& graph, const Roles& roles, int call,
                         std::span<const Dims> strides = {});

}  // namespace vj
