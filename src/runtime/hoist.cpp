#include "runtime/hoist.h"

#include <numeric>
#include <set>

namespace vj {
namespace {

constexpr int64_t kLeastReorderedPeak = 1 << 20;

class StepOrder {
 public:
  StepOrder(const Plan& plan, const Graph& graph)
      : tasks_(plan.steps.size()), temporaries_(graph.size()) {
    const std::vector<int> base = bases_of(plan, graph.size());
    std::vector<int> maker(graph.size(), -1);
    for (int s = 0; s < std::ssize(tasks_); ++s) {
      const Step& step = plan.steps[s];
      for (const Step::Output& output : step.outputs) {
        maker[output.node] = s;
        temporaries_[output.node].bytes = output.bytes;
        tasks_[s].allocated += output.bytes;
      }
      for (const auto& [view, alias] : step.aliases) maker[view] = s;
      for_each_named(step, [&](int n) {
        if (graph[n].is_wanted()) temporaries_[base[n]].bytes = 0;
        if (maker[n] < 0 || maker[n] == s) return;
        tasks_[s].awaited.insert(maker[n]);
        tasks_[maker[n]].followers.insert(s);
        tasks_[s].reads.insert(base[n]);
        temporaries_[base[n]].readers.insert(s);
      });
    }
  }

  // Each step just after those that it waits for, the one with the longest chain first. A running
  // sum then takes each term as it is made, in whatever order the terms were written.
  std::vector<int> depth_first() const {
    std::vector<int> depths, stack, order;
    for (int s = 0; s < std::ssize(tasks_); ++s) {
      int& depth = depths.emplace_back();
      for (const int other : tasks_[s].awaited) depth = std::max(depth, depths[other] + 1);
      if (tasks_[s].followers.empty()) stack.push_back(s);
    }
    std::ranges::stable_sort(stack, {}, [&](int s) { return tasks_[s].allocated; });
    std::vector<uint8_t> visits(tasks_.size());
    while (!stack.empty()) {
      const int s = stack.back();
      if (visits[s] > 0) {
        if (std::exchange(visits[s], 2) == 1) order.push_back(s);
        stack.pop_back();
        continue;
      }
      visits[s] = 1;
      const auto first =
          stack.insert(stack.end(), tasks_[s].awaited.rbegin(), tasks_[s].awaited.rend());
      std::stable_sort(first, stack.end(), [&](int a, int b) { return depths[a] < depths[b]; });
    }
    return order;
  }

  struct Choice {
    std::vector<int> order;
    int64_t peak;  // of the bytes that it allocates
  };

  // Close to an order in which the steps can run.
  Choice choose(const std::vector<int>& given) && {
    for (const int next : given) {
      if (!tasks_[next].done) schedule(next);
      while (!candidates_.empty()) {
        const int s = candidates_.extract(candidates_.begin()).value();
        if (!tasks_[s].done && tasks_[s].awaited.empty() && pays_for_itself(s)) schedule(s);
      }
    }
    return {std::move(order_), peak_};
  }

 private:
  struct Task {
    std::set<int> awaited, followers;  // steps
    std::set<int> reads;               // nodes
    int64_t allocated = 0;
    bool done = false;
  };

  struct Temporary {
    int64_t bytes = 0;      // 0 for a node that is no such array
    std::set<int> readers;  // that are not done
  };

  bool pays_for_itself(int s) const {
    int64_t freed = 0;
    for (const int n : tasks_[s].reads) {
      if (temporaries_[n].readers.size() == 1) freed += temporaries_[n].bytes;
    }
    return freed > 0 && freed >= tasks_[s].allocated;
  }

  void schedule(int s) {
    tasks_[s].done = true;
    order_.push_back(s);
    peak_ = std::max(peak_, live_ += tasks_[s].allocated);
    for (const int follower : tasks_[s].followers) {
      tasks_[follower].awaited.erase(s);
      candidates_.insert(follower);
    }
    for (const int n : tasks_[s].reads) {
      std::set<int>& readers = temporaries_[n].readers;
      readers.erase(s);
      if (readers.empty()) live_ -= temporaries_[n].bytes;
      if (readers.size() == 1) candidates_.insert(*readers.begin());
    }
  }

  std::vector<Task> tasks_;             // by step
  std::vector<Temporary> temporaries_;  // by node
  std::set<int> candidates_;            // steps that may have become worth hoisting
  std::vector<int> order_;
  int64_t live_ = 0, peak_ = 0;
};

}  // namespace

void hoist_freeing_steps(Plan& plan, const Graph& graph) {
  StepOrder steps(plan, graph);
  std::vector<int> written(plan.steps.size());
  std::iota(written.begin(), written.end(), 0);
  StepOrder::Choice best = StepOrder(steps).choose(written);
  if (best.peak > kLeastReorderedPeak) {
    const std::vector<int> order = steps.depth_first();
    StepOrder::Choice other = std::move(steps).choose(order);
    if (other.peak * 4 < best.peak * 3) best = std::move(other);
  }
  plan.steps = map_to_vector(best.order, [&](int s) { return std::move(plan.steps[s]); });
}

}  // namespace vj
