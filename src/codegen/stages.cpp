#include "codegen/stages.h"

#include <algorithm>

namespace vj {
namespace {

using Code = Value::Code;

constexpr int kMaxRepeatedCost = 8;  // instructions that are cheaper than a register

class StagePlanner {
 public:
  StagePlanner(const Kernel& kernel, const Graph& graph)
      : kernel_(kernel), timings_(time_values(kernel)), ready_(kernel.values.size()) {
    stages_.held.resize(kernel.values.size());
    for (const Value& value : kernel.values) {
      int cost = value.code == Code::Apply ? graph[value.node].op->cost : 1;
      for (const int input : value.inputs) cost += timings_[input].full ? costs_[input] : 0;
      if (value.code == Code::Load) cost = value.is_direct_load() ? 0 : kMaxRepeatedCost + 1;
      costs_.push_back(value.code == Code::Scan ? 0 : std::min(cost, kMaxRepeatedCost + 1));
    }
  }

  Stages run(bool resident) && {
    for (int sweep = 0; sweep < count_sweeps(kernel_); ++sweep) {
      if (!resident) std::fill(ready_.begin(), ready_.end(), false);
      Sweep stages = roots_of(sweep);
      add_scans(stages);
      for (Stage& stage : stages) fill(stage);
      std::erase_if(stages,
                    [](const Stage& s) { return s.collectives.empty() && s.stores.empty(); });
      stages_.sweeps.push_back(std::move(stages));
    }
    hoist_loads(resident);
    return std::move(stages_);
  }

 private:
  // Arrays that are read once are all asked for at the start, so that their latencies overlap.
  void hoist_loads(bool resident) {
    Stage* first = nullptr;
    for (Sweep& sweep : stages_.sweeps) {
      if (!resident) first = nullptr;
      for (Stage& stage : sweep) {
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

  Sweep roots_of(int sweep) const {
    Sweep stages(kernel_.count(Code::Scan) + 1);
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      const Value& value = kernel_.values[v];
      if (value.code != Code::Reduce && value.code != Code::Side) continue;
      const Timing& fed = timings_[value.inputs[0]];
      if (fed.sweep == sweep) stages[fed.level].collectives.push_back(v);
    }
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) {
      const Timing& timing = timings_[kernel_.stores[s].value];
      if (kernel_.stores[s].full && timing.sweep == sweep) stages[timing.level].stores.push_back(s);
    }
    return stages;
  }

  bool can_hold(int v) const {
    const Code code = kernel_.values[v].code;
    return code == Code::Load || code == Code::Scan || costs_[v] > kMaxRepeatedCost;
  }

  // What `stage` reads, directly or through values that it must compute itself.
  std::vector<bool> needed_by(const Stage& stage) const {
    std::vector<bool> needed(kernel_.values.size());
    for (const int v : stage.collectives) needed[kernel_.values[v].inputs[0]] = true;
    for (const int s : stage.stores) {
      const Store& store = kernel_.stores[s];
      needed[store.value] = true;
      if (store.place >= 0) needed[store.place] = true;
    }
    for (size_t v = needed.size(); v-- > 0;) {
      needed[v] = needed[v] && timings_[v].full;
      if (!needed[v] || ready_[v] || kernel_.values[v].code == Code::Scan) continue;
      for (const int input : kernel_.values[v].inputs) needed[input] = true;
    }
    return needed;
  }

  void add_scans(Sweep& stages) const {
    for (size_t level = stages.size(); level-- > 1;) {
      const std::vector<bool> needed = needed_by(stages[level]);
      for (int v = 0; v < std::ssize(needed); ++v) {
        if (!needed[v] || ready_[v] || kernel_.values[v].code != Code::Scan) continue;
        std::vector<int>& fed = stages[timings_[v].level - 1].collectives;
        if (std::find(fed.begin(), fed.end(), v) == fed.end()) fed.push_back(v);
      }
    }
  }

  void fill(Stage& stage) {
    const std::vector<bool> needed = needed_by(stage);
    for (int v = 0; v < std::ssize(needed); ++v) {
      if (!needed[v]) continue;
      if (ready_[v] || kernel_.values[v].is_direct_load()) stages_.held[v] = true;
      if (!ready_[v]) stage.values.push_back(v);
      ready_[v] = can_hold(v);
    }
    for (const int v : stage.collectives) {
      if (kernel_.values[v].code == Code::Scan) ready_[v] = stages_.held[v] = true;
    }
  }

  const Kernel& kernel_;
  std::vector<Timing> timings_;
  std::vector<int> costs_;   // of computing a value again from loads and scans
  std::vector<bool> ready_;  // an earlier stage can provide it
  Stages stages_;
};

}  // namespace

Stages plan_stages(const Kernel& kernel, const Graph& graph, bool resident) {
  return StagePlanner(kernel, graph).run(resident);
}

}  // namespace vj
