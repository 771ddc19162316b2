// Whether two groups of fusion roots can be one kernel. schedule/partition.h chooses which to try.
//
// They can if they fit one space, each value that passes between them is used at the point (or in
// the row) where it is computed, and the kernel stays within the limits on its size.
#pragma once

#include <set>
#include <variant>

#include "ir/lower.h"
#include "schedule/boundary.h"
#include "schedule/roots.h"

namespace vj {

struct Group {
  std::vector<int> roots;  // in the graph's order; a Call is alone unless it fuses
  Axes space;
  Residence residence = Residence::Any;
  int passes = 1;
  std::vector<int> reads = {};            // the arrays of other groups, and the graph's inputs
  std::optional<Region> region = {};      // from schedule/regroup.h, in place of the space
  std::vector<Boundary> boundaries = {};  // with earlier groups, if asked for
  // Also from there: the same work with nothing unrolled, and the region's estimate.
  std::vector<Statements> parts = {};
  double time = 0;
};

Region region_of(const Graph& graph, const Roles& roles, const Group& group);

// How a root reads another, as it goes through its own space in row-major order.
struct Use {
  int producer;
  bool affine;
  std::vector<StridedDim> pattern;
  int64_t offset = 0;  // of its first element

  auto operator<=>(const Use&) const = default;
};

class FusionRules {
 public:
  FusionRules(const Graph& graph, const Roles& roles, const Target& target);

  // The roots that `root` reads.
  const std::vector<Use>& uses(int root) const { return uses_[root]; }

  // The two as one kernel, or the first obstacle to that. Other kernels are not considered.
  std::variant<Group, BoundaryReason> merge(const Group& first, const Group& second);

 private:
  // What a group would need as one kernel.
  struct Footprint {
    int nodes = 0, passes = 0, reductions = 0, scans = 0, calls = 0;
    bool forward = false, backward = false;    // the directions of its scans
    bool partial = false;                      // something runs along only a part of the row
    bool reads_rows = true;                    // no array is read across its layout
    int cross_row_bytes = 0, state_bytes = 0;  // for each element
    int64_t total_bytes = 0;                   // of all its reductions, for each row
    std::set<int> read, written;
  };

  bool is_used_in_place(int consumer, const Use& use, const Axes& space) const;
  bool reads_across(const Use& use) const;
  bool needs_no_split(const Axes& space, const Footprint& footprint) const;
  int64_t streamed_bytes(const Axes& space, const Footprint& footprint) const;
  bool suits_a_plane(const Axes& space, const Footprint& footprint) const;
  bool fits_a_block(const Axes& space, const Footprint& footprint) const;
  std::variant<Footprint, BoundaryReason> measure(const Group& group);
  std::variant<Residence, BoundaryReason> residence_of(const Axes& space,
                                                       const Footprint& footprint) const;

  const Graph& graph_;
  const Roles& roles_;
  const Target& target_;
  // These are by node. The last two are measure()'s, for the group that it was last given.
  std::vector<std::vector<Use>> uses_;
  std::vector<int> passes_;  // that finish before it is known
  std::vector<Placement> placements_;
};

}  // namespace vj
