// Keeps a maximum from being compared with values that are computed again.
//
// A log-sum-exp, an argmax and a maximum's gradient look for the elements that equal it. A product
// or a sum may round in another way in another loop or evaluation, and then none would.
#pragma once

#include "schedule/blocks/region.h"

namespace vj {

class Extremes {
 public:
  Extremes(const Graph& graph, const LargeRegion& region);

  // Whether a smaller node is one of the sinks that may differ, or still shows its very bits.
  bool shows(int n) const { return shows_[n]; }
  // Whether a node would, if those of its inputs do.
  bool passes_on(int n, const std::vector<bool>& inputs) const;
  // Whether it changes little when such an input does.
  bool is_smooth(int n) const;

  // Those that may round differently, if they are all short enough to be written out in one order.
  const std::optional<std::set<int>>& short_sums() const { return short_sums_; }
  // One that is an output, which a later evaluation would compare with; or -1.
  int output() const { return output_; }

 private:
  const Graph& graph_;
  std::vector<bool> shows_;
  std::vector<bool> has_total_;  // it is computed from a sink that is a sum
  std::optional<std::set<int>> short_sums_ = std::set<int>();
  int output_ = -1;
};

}  // namespace vj
