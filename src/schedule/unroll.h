// Chooses which loops of a kernel each thread unrolls, by the cost of some candidates.
//
// Unrolling a short axis lets vectors run along a long one, resolves a concatenation along it, and
// shares what does not depend on it. Unrolling a few steps of a long axis shares a stencil's taps.
#pragma once

#include <cmath>
#include <map>

#include "ir/lower.h"
#include "schedule/roots.h"
#include "schedule/schedule.h"

namespace vj {

inline constexpr int64_t kMaxUnrolledRow = 64;

class Unroller {
 public:
  struct Choice {
    Region region;
    double time;
  };

  // `has_array` is by node, and may change between calls. Choices have the time of the cheapest
  // candidate, and the region of the one of this `rank`.
  Unroller(const Graph& graph, const Roles& roles, const Target& target,
           const std::vector<bool>& has_array, int rank);

  // The quickest way to run `parts`, which have nothing unrolled, as one kernel. Unset if there is
  // none. Only a lone part can have a `residence`.
  std::optional<Choice> choose(std::vector<Statements> parts, Residence residence);

  // Notes the layouts that this kernel gives its arrays, on which later kernels' costs depend.
  void commit(const Region& region);

 private:
  // What each part unrolls by itself.
  enum class Start : uint8_t { Nothing, Rows, Both, ShortAxes };

  struct Candidate {
    Start start = Start::Nothing;
    Nest nest = {};
    Cost cost = {0, INFINITY};
    bool has_border_indices = false;
  };

  size_t most_values() const;
  std::optional<Kernel> lowered(const Region& region) const;
  Cost cost_of(Kernel kernel);
  std::vector<Candidate> search(const std::vector<Statements>& parts, Residence residence,
                                bool has_borders);
  Candidate try_starts(const std::vector<Statements>& parts, Residence residence,
                       bool has_border_indices, Candidate best, std::vector<Candidate>& candidates);
  Candidate climb(Region region, const Kernel& kernel, std::vector<Candidate>& candidates);
  static std::optional<Region> region_from(std::vector<Statements> parts, Residence residence,
                                           Start start);

  const Graph& graph_;
  const Roles& roles_;
  const Target& target_;
  const std::vector<bool>& has_array_;
  std::vector<Dims> strides_, scratch_strides_;  // by node
  int rank_;
  std::map<Dims, std::vector<Candidate>> known_;  // by the structure of the parts' own kernels
};

}  // namespace vj
