// Improves a partition by the costs of its large kernels, each unrolled as well as it can be.
//
// The partition joins only what is used at the point where it is computed. This goes further, by
// two moves that recompute instead: an array is no longer stored, and each kernel that read it
// computes what it needs; or two kernels that use one array become one. Unrolling often shares all
// that would be repeated, as within a small matrix or among the taps of a stencil.
#pragma once

#include "schedule/partition.h"

namespace vj {

// Roots that were `required` to be stored stay so. It gives a group that it changes a region, which
// is its candidate of that `rank`.
void regroup(std::vector<Group>& groups, const Graph& graph, Roles& roles,
             const std::vector<bool>& required, const Target& target, PlanOptions options);

}  // namespace vj
