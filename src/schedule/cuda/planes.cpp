// The schedule in which a block takes a row, and reduces it along any of its axes. Each stage is
// one loop over some of them, and each pass waits for the one before.
#include <map>

#include "schedule/cuda/candidates.h"

namespace vj {
namespace {

constexpr int kPointsOfThread = 12;  // so that the planes of a multiprocessor fit its L1 cache
constexpr int kTermsOfThread = 4;    // at least, if a total has so many
constexpr int kSectorThreads = 8;
constexpr int64_t kMaxHeldPlaneBytes = 8 << 10;

class PlaneScheduler {
 public:
  PlaneScheduler(Schedule& schedule, const Kernel& kernel)
      : s_(schedule),
        kernel_(kernel),
        row_(row_axes(kernel.axes)),
        varying_(varying_axes(kernel)) {}

  void run() {
    hold_values();
    std::vector<int> ready;  // by value: the first pass that can use it
    for (int v = 0; v < std::ssize(kernel_.values); ++v) {
      const Value& value = kernel_.values[v];
      int pass = 0;
      for (const int input : value.inputs) pass = std::max(pass, ready[input]);
      ready.push_back(pass + (s_.values[v].held ? 1 : 0));
      if (value.code == Opcode::Reduce) {
        stage_for(pass, varying_[v], row_ & ~value.kept_axes).accumulators.push_back(v);
      } else if (s_.values[v].held) {
        stage_for(pass, varying_[v], 0).values.push_back(v);
      }
    }
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) {
      const Store& store = kernel_.stores[s];
      stage_for(ready[store.value], moving_axes(store.address) & row_, 0).stores.push_back(s);
    }
    for (Pass& pass : s_.passes) {
      for (Stage& stage : pass) fill(stage);
    }
  }

 private:
  // Totals, and what is computed from them for fewer points than it is used at.
  void hold_values() {
    int64_t bytes = 0;
    for (size_t v = 0; v < kernel_.values.size(); ++v) {
      const Value& value = kernel_.values[v];
      s_.values[v].held = value.code == Opcode::Reduce;
      s_.values[v].prefetched =
          value.is_direct_load() &&
          dense_row_length(kernel_.axes, value.address) == row_length(kernel_.axes);
      for (const int input : value.inputs) {
        if (kernel_.values[input].code != Opcode::Apply || varying_[input] == row_ ||
            s_.values[input].held ||
            (varying_[input] == varying_[v] && value.code != Opcode::Reduce))
          continue;
        bytes += point_count(kernel_.axes, varying_[input]) * kernel_.values[input].bytes();
        s_.values[input].held = bytes <= kMaxHeldPlaneBytes;
      }
    }
  }

  Stage& stage_for(size_t number, AxisSet axes, AxisSet along) {
    s_.passes.resize(std::max(s_.passes.size(), number + 1));
    Pass& pass = s_.passes[number];
    const auto found = std::ranges::find_if(
        pass, [&](const Stage& stage) { return stage.axes == axes && stage.along == along; });
    if (found != pass.end()) return *found;
    // Across a strided axis, neighbouring threads take neighbouring totals, a sector of them at
    // least.
    const bool is_inner = (along & axis_bit(kernel_.axes.size() - 1)) != 0;
    const int64_t enough = ceil_pow2(ceil_div(s_.threads, point_count(kernel_.axes, axes)));
    const int64_t most = floor_pow2(point_count(kernel_.axes, along) / kTermsOfThread);
    const int64_t group = is_inner ? std::min<int64_t>(most, kWarp)
                                   : std::min<int64_t>({most, enough, kWarp / kSectorThreads});
    return pass.emplace_back(Stage{.axes = axes, .along = along, .group = static_cast<int>(group)});
  }

  // With all that its results need, down to what earlier passes hold.
  void fill(Stage& stage) const {
    std::vector<bool> needed(kernel_.values.size());
    const auto need = [&](int v) { needed[v] = needed[v] || !s_.values[v].held; };
    for (const int v : stage.values) needed[v] = true;
    for (const int v : stage.accumulators) need(kernel_.values[v].inputs[0]);
    for (const int s : stage.stores) need(kernel_.stores[s].value);
    stage.values.clear();
    for (int v = static_cast<int>(needed.size()); v-- > 0;) {
      if (!needed[v] || kernel_.values[v].code == Opcode::Constant) continue;
      stage.values.push_back(v);
      std::ranges::for_each(kernel_.values[v].inputs, need);
    }
    std::ranges::reverse(stage.values);
  }

  Schedule& s_;
  const Kernel& kernel_;
  AxisSet row_;
  std::vector<AxisSet> varying_;
};

}  // namespace

void schedule_planes(Schedule& schedule, const Kernel& kernel) {
  const int64_t threads = ceil_pow2(row_length(kernel.axes) / kPointsOfThread);
  schedule.threads = static_cast<int>(std::clamp<int64_t>(threads, kThreads / 4, 4 * kThreads));
  schedule.threads_per_row = schedule.threads;
  schedule.row_tiles = schedule.span = row_count(kernel.axes);
  schedule.wide_index = needs_wide_index(kernel);
  PlaneScheduler(schedule, kernel).run();
}

}  // namespace vj
