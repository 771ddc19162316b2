// The schedule in which a block takes a row, and reduces it along any of its axes. Each stage is
// one loop over some of them, and each pass waits for the one before.
#include <cmath>
#include <map>

#include "schedule/cuda/candidates.h"

namespace vj {
namespace {

constexpr int kTermsOfThread = 4;  // at least, if a total has so many
constexpr double kSharedWork =
    0.65;  // of a step's instructions are left, once its loop is unrolled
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

std::vector<Form> plane_forms(const Kernel& kernel) {
  std::vector<Form> forms;
  for (int threads = kWarp; threads <= std::min<int64_t>(row_length(kernel.axes), kMaxThreads);
       threads *= 2)
    forms.push_back({.layout = Template::Plane, .threads = threads});
  return forms;
}

void schedule_planes(const Form& form, Schedule& schedule, const Kernel& kernel) {
  schedule.threads = schedule.threads_per_row = form.threads;
  schedule.row_tiles = schedule.span = row_count(kernel.axes);
  PlaneScheduler(schedule, kernel).run();
}

Tally tally_of_plane(const Kernel& kernel, const Schedule& s) {
  const auto length = static_cast<double>(row_length(kernel.axes));
  Tally tally{.trips = 1};
  std::map<int, double> arrays;
  for (const Pass& pass : s.passes) {
    for (const Stage& stage : pass) {
      const int64_t terms = point_count(kernel.axes, stage.along),
                    threads = point_count(kernel.axes, stage.axes) * stage.group;
      const auto steps = static_cast<double>(ceil_div(terms, stage.group));
      const double warps = static_cast<double>(round_up(threads, kWarp));
      auto accesses = static_cast<double>(stage.stores.size());
      double each =
          std::popcount(stage.axes | stage.along) + static_cast<double>(stage.accumulators.size());
      for (const int v : stage.values) {
        const Value& value = kernel.values[v];
        each += instructions_of(value, s.values[v]);
        for (const int input : value.inputs) each += s.values[input].held ? 1 : 0;
        if (value.code != Opcode::Load) continue;
        const double bytes =
            static_cast<double>(value.array_bytes) / static_cast<double>(point_count(kernel.axes));
        ++accesses;
        if (!arrays.try_emplace(value.node, bytes).second) tally.reread += bytes;
      }
      for (const int store : stage.stores)
        tally.memory += size_of(kernel.stores[store].dtype) * static_cast<double>(threads) / length;
      const double finishing =
          2 * std::log2(stage.group) * static_cast<double>(stage.accumulators.size());
      const double instructions = steps * (kSharedWork * each + 1.5 * accesses) + finishing + 8;
      tally.instructions += instructions * warps / length;
      tally.requests += steps * accesses * warps / length;
      tally.idling += instructions * (std::ceil(warps / s.threads) - warps / s.threads);
      tally.live = std::max(tally.live, static_cast<int>(8 * accesses));
    }
  }
  for (const auto& [node, bytes] : arrays) tally.memory += bytes;
  tally.cache = tally.memory;
  tally.reductions = static_cast<int>(s.passes.size()) - 1;
  return tally;
}

}  // namespace vj
