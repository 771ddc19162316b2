#include "schedule/passes.h"

#include <algorithm>

namespace vj {
namespace {

constexpr int kMaxRepeatedCost = 8;  // instructions that are cheaper than a register
constexpr int kTestedTogether = 8;   // quotients

class PassPlanner {
 public:
  PassPlanner(Schedule& schedule, const Kernel& kernel)
      : schedule_(schedule),
        kernel_(kernel),
        persistent_(schedule.strategy == Strategy::Persistent),
        timings_(time_values(kernel)),
        ready_(kernel.values.size()) {
    for (const Value& value : kernel.values) {
      int cost = value.code == Opcode::Apply ? value.op->cost : 1;
      for (const int input : value.inputs) cost += timings_[input].per_element ? costs_[input] : 0;
      if (value.code == Opcode::Load) cost = value.is_direct_load() ? 0 : kMaxRepeatedCost + 1;
      costs_.push_back(value.code == Opcode::Scan ? 0 : std::min(cost, kMaxRepeatedCost + 1));
    }
  }

  void run() {
    for (int pass = 0; pass < count_passes(kernel_); ++pass) {
      if (!persistent_) std::fill(ready_.begin(), ready_.end(), false);
      Pass stages = results_of(pass);
      add_scans(stages);
      for (Stage& stage : stages) fill(stage);
      std::erase_if(stages,
                    [](const Stage& s) { return s.accumulators.empty() && s.stores.empty(); });
      schedule_.passes.push_back(std::move(stages));
    }
    hoist_loads();
    for (Pass& pass : schedule_.passes) {
      for (Stage& stage : pass) {
        stage.defers_stores = should_defer_stores(stage);
        if (std::ranges::any_of(stage.values, [&](int v) { return is_estimated(v); }))
          add_breaks(stage);
      }
    }
  }

 private:
  // Arrays that are read once are all asked for at the start, so that their latencies overlap.
  void hoist_loads() {
    Stage* first = nullptr;
    for (Pass& pass : schedule_.passes) {
      if (!persistent_) first = nullptr;
      for (Stage& stage : pass) {
        if (first == nullptr) first = &stage;
        if (first == &stage) continue;
        const auto streamed =
            std::stable_partition(stage.values.begin(), stage.values.end(), [&](int v) {
              const Value& value = kernel_.values[v];
              return !value.is_direct_load() ||
                     moving_axes(value.address) != every_axis(kernel_.axes);
            });
        first->values.insert(first->values.end(), streamed, stage.values.end());
        stage.values.erase(streamed, stage.values.end());
      }
    }
  }

  // The reductions and stores of a pass, each in the first stage that can compute it.
  Pass results_of(int pass) const {
    Pass stages(kernel_.count(Opcode::Scan) + 1);
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      const Value& value = kernel_.values[v];
      if (value.code != Opcode::Reduce && value.code != Opcode::CrossRowReduce) continue;
      const Timing& fed = timings_[value.inputs[0]];
      if (fed.pass == pass) stages[fed.stage].accumulators.push_back(v);
    }
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) {
      const Timing& timing = timings_[kernel_.stores[s].value];
      if (kernel_.stores[s].per_element && timing.pass == pass)
        stages[timing.stage].stores.push_back(s);
    }
    return stages;
  }

  bool can_hold(int v) const {
    const Opcode code = kernel_.values[v].code;
    return code == Opcode::Load || code == Opcode::Scan || costs_[v] > kMaxRepeatedCost;
  }

  // What `stage` reads, directly or through values that it must compute itself.
  std::vector<bool> needed_by(const Stage& stage) const {
    std::vector<bool> needed(kernel_.values.size());
    for (const int v : stage.accumulators) needed[kernel_.values[v].inputs[0]] = true;
    for (const int s : stage.stores) {
      const Store& store = kernel_.stores[s];
      needed[store.value] = true;
      if (store.index >= 0) needed[store.index] = true;
    }
    for (size_t v = needed.size(); v-- > 0;) {
      needed[v] = needed[v] && timings_[v].per_element;
      if (!needed[v] || ready_[v] || kernel_.values[v].code == Opcode::Scan) continue;
      for (const int input : kernel_.values[v].inputs) needed[input] = true;
    }
    return needed;
  }

  void add_scans(Pass& stages) const {
    for (size_t stage = stages.size(); stage-- > 1;) {
      const std::vector<bool> needed = needed_by(stages[stage]);
      for (int v = 0; v < std::ssize(needed); ++v) {
        if (!needed[v] || ready_[v] || kernel_.values[v].code != Opcode::Scan) continue;
        std::vector<int>& fed = stages[timings_[v].stage - 1].accumulators;
        if (std::ranges::find(fed, v) == fed.end()) fed.push_back(v);
      }
    }
  }

  void fill(Stage& stage) {
    const std::vector<bool> needed = needed_by(stage);
    for (int v = 0; v < std::ssize(needed); ++v) {
      if (!needed[v]) continue;
      if (ready_[v] || kernel_.values[v].is_direct_load()) schedule_.values[v].held = true;
      if (!ready_[v]) stage.values.push_back(v);
      ready_[v] = can_hold(v);
    }
    for (const int v : stage.accumulators) {
      if (kernel_.values[v].code == Opcode::Scan) ready_[v] = schedule_.values[v].held = true;
    }
  }

  bool is_estimated(int v) const { return schedule_.values[v].reciprocal; }

  // What uses an estimated quotient waits until a few of those have been tested together.
  void add_breaks(Stage& stage) {
    std::vector<int> ordered, waiting, loops(kernel_.values.size(), -1);
    std::vector<bool> is_unsure(kernel_.values.size());
    int estimates = 0;
    std::vector<int> left(stage.values.rbegin(), stage.values.rend());
    while (!left.empty()) {
      const int v = left.back();
      left.pop_back();
      const bool waits = std::ranges::any_of(kernel_.values[v].inputs,
                                             [&](int input) { return is_unsure[input]; });
      is_unsure[v] = waits || is_estimated(v);
      (waits ? waiting : ordered).push_back(v);
      if (!waits) loops[v] = static_cast<int>(stage.breaks.size());
      if (!waits && is_estimated(v)) estimates += schedule_.vector_width;
      if (estimates < (left.empty() ? 1 : kTestedTogether)) continue;
      stage.breaks.push_back(ordered.size());
      left.insert(left.end(), waiting.rbegin(), waiting.rend());
      waiting.clear();
      std::fill(is_unsure.begin(), is_unsure.end(), false);
      estimates = 0;
    }
    stage.values = std::move(ordered);
    for (const int v : stage.values) {
      schedule_.values[v].outlives_loop |= is_estimated(v);
      for (const int input : kernel_.values[v].inputs)
        schedule_.values[input].outlives_loop |=
            loops[input] >= 0 && (is_estimated(v) || loops[input] < loops[v]);
    }
  }

  // The compiler cannot issue a load ahead of a store, which might alias it. So where loads stand
  // among the arithmetic, with no branch between vectors, the stores wait until the end.
  bool should_defer_stores(const Stage& stage) const {
    return kernel_.count(Opcode::ScatterIndex) == 0 &&
           std::ranges::any_of(stage.values, [&](int v) {
             return schedule_.values[v].late ||
                    (kernel_.values[v].is_gather() &&
                     (schedule_.tail == Tail::Clamped || schedule_.tail == Tail::Repeated));
           });
  }

  Schedule& schedule_;
  const Kernel& kernel_;
  bool persistent_;
  std::vector<Timing> timings_;
  std::vector<int> costs_;   // of computing a value again from loads and scans
  std::vector<bool> ready_;  // an earlier stage can provide it
};

}  // namespace

void choose_passes(Schedule& schedule, const Kernel& kernel) {
  PassPlanner(schedule, kernel).run();
}

}  // namespace vj
