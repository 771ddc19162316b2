// A set of ids in constant space. Past a few separate runs it may hold more than was added.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/small_vector.h"

namespace vj {

class IdSet {
 public:
  bool empty() const { return runs_.empty(); }

  bool contains(uint64_t id) const {
    return std::any_of(runs_.begin(), runs_.end(),
                       [&](Run run) { return run.first <= id && id <= run.last; });
  }

  void add(uint64_t id) { add({id, id}); }

  void add(const IdSet& other, uint64_t above = 0) {
    for (const Run run : other.runs_) {
      if (run.last > above) add({std::max(run.first, above + 1), run.last});
    }
  }

 private:
  static constexpr size_t kMaxRuns = 16;

  struct Run {
    uint64_t first, last;
  };

  void add(Run run) {
    if (runs_.empty()) return runs_.push_back(run);
    const auto begin =
        std::find_if(runs_.begin(), runs_.end(), [&](Run r) { return r.last + 1 >= run.first; });
    auto end = begin;
    for (; end != runs_.end() && end->first <= run.last + 1; ++end) {
      run = {std::min(run.first, end->first), std::max(run.last, end->last)};
    }
    if (begin != end) {
      *begin = run;
      runs_.erase(begin + 1, end);
      return;
    }
    runs_.insert(begin, run);
    if (runs_.size() > kMaxRuns) close_smallest_gap();
  }

  void close_smallest_gap() {
    const auto gap = [](auto at) { return at[1].first - at->last; };
    auto best = runs_.begin();
    for (auto at = best; at + 1 != runs_.end(); ++at) best = gap(at) < gap(best) ? at : best;
    best->last = best[1].last;
    runs_.erase(best + 1);
  }

  SmallVector<Run, 2> runs_;  // in order, with gaps between them
};

}  // namespace vj
