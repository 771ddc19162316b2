#include "runtime/hoist.h"

#include <set>

namespace vj {
namespace {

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

  std::vector<int> choose() && {
    for (int next = 0; next < std::ssize(tasks_); ++next) {
      if (!tasks_[next].done) schedule(next);
      while (!candidates_.empty()) {
        const int s = candidates_.extract(candidates_.begin()).value();
        if (!tasks_[s].done && tasks_[s].awaited.empty() && pays_for_itself(s)) schedule(s);
      }
    }
    return std::move(order_);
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
    for (const int follower : tasks_[s].followers) {
      tasks_[follower].awaited.erase(s);
      candidates_.insert(follower);
    }
    for (const int n : tasks_[s].reads) {
      std::set<int>& readers = temporaries_[n].readers;
      readers.erase(s);
      if (readers.size() == 1) candidates_.insert(*readers.begin());
    }
  }

  std::vector<Task> tasks_;             // by step
  std::vector<Temporary> temporaries_;  // by node
  std::set<int> candidates_;            // steps that may have become worth hoisting
  std::vector<int> order_;
};

}  // namespace

void hoist_freeing_steps(Plan& plan, const Graph& graph) {
  const std::vector<int> order = StepOrder(plan, graph).choose();
  plan.steps = map_to_vector(order, [&](int s) { return std::move(plan.steps[s]); });
}

}  // namespace vj
