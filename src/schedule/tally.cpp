#include "schedule/tally.h"

#include <cmath>
#include <map>
#include <set>

namespace vj {
namespace {

constexpr int64_t kNearBytes = 64 << 10, kCachedBytes = 8 << 20;  // that L1 and L2 would keep
// A block's gathers use most of so small a table, and each warp reaches this share of it.
constexpr double kLocalBytes = 4 << 10, kLocalSpread = 0.3;
constexpr double kResampledRows = 6;  // that a warp's gathers fall in
constexpr double kCoreLanes = 8, kGatheredCacheBytes = 32 << 20;
// In lines that L1 has: of one that it lacks, and of a sector that a store writes only a part of.
constexpr double kMissedLineCost = 2, kPartialWriteCost = 10;

int words_of(const Value& value) { return std::max(value.bytes() / 4, 1); }

class Counter {
 public:
  Counter(const Kernel& kernel, const Schedule& schedule, bool is_gpu)
      : kernel_(kernel),
        s_(schedule),
        is_gpu_(is_gpu),
        timings_(time_values(kernel)),
        points_(static_cast<double>(point_count(kernel.axes))),
        width_(static_cast<double>(std::min<int64_t>(s_.vector_width, kernel.axes.back().size))) {
    for (size_t v = 0; v < kernel.values.size(); ++v) {
      const Value& value = kernel.values[v];
      const bool moves =
          value.addressed() && value.address.steps.back() != 0 && !s_.values[v].uniform;
      varies_.push_back(
          moves || (value.code == Opcode::Reduce && s_.layout == Template::Column) ||
          (value.code != Opcode::Reduce &&
           std::ranges::any_of(value.inputs, [&](int input) { return varies_[input]; })));
      counts_.push_back(
          (moves && value.code == Opcode::Position) ||
          (value.code != Opcode::Load &&
           std::ranges::any_of(value.inputs, [&](int input) { return counts_[input]; })));
    }
  }

  Tally run() && {
    const std::vector<int> repeats = count_repeats();
    for (int v = 0; v < std::ssize(kernel_.values); ++v) add_value(v, repeats[v]);
    for (const Window& window : s_.windows) add_window(window, repeats[window.members.front()]);
    for (size_t s = 0; s < kernel_.stores.size(); ++s) add_store(kernel_.stores[s], s_.stores[s]);
    add_coordinates();
    for (const auto& [node, traffic] : arrays_) {
      const double bytes = std::min(traffic.bytes, traffic.whole / points_ + traffic.missed);
      t_.memory += bytes * traffic.rereads;
      t_.reread += bytes * (traffic.passes - 1);
    }
    if (is_gpu_) add_registers();
    return t_;
  }

 private:
  struct Traffic {
    double whole = 0, bytes = 0, missed = 0, rereads = 1;
    int passes = 1;
  };

  double lanes() const {
    return is_gpu_ ? 1 : s_.layout == Template::Cell ? 2 : std::min(kCoreLanes, width_);
  }

  // The compiler shares what a persistent row computes in several stages.
  std::vector<int> count_repeats() const {
    std::vector<int> repeats(kernel_.values.size());
    for (const Pass& pass : s_.passes) {
      for (const Stage& stage : pass) {
        for (const int v : stage.values) repeats[v] += s_.strategy == Strategy::Persistent ? 0 : 1;
      }
    }
    for (int& count : repeats) count = std::max(count, 1);
    return repeats;
  }

  void add_value(int v, int repeats) {
    const Value& value = kernel_.values[v];
    const int instructions = instructions_of(value, s_.values[v]);
    if (value.code == Opcode::Reduce) t_.totals += words_of(value);
    if (value.code == Opcode::Scan) t_.scans += words_of(value);
    if (value.code == Opcode::CrossRowReduce) t_.cross_totals += words_of(value);
    if (value.code == Opcode::Load) add_array(v, repeats);
    if (value.code == Opcode::Reduce || timings_[v].per_element) {
      const bool varies = varies_[v] || value.reduces_or_scans();
      const double often = repeats * (varies ? 1 : 1 / width_);
      t_.instructions += instructions * (varies ? often / lanes() : often);
      if (value.code == Opcode::Load) add_load(v, often);
    } else if (value.code != Opcode::Constant) {
      const double times = varies_[v] ? width_ / lanes() : 1;
      const double loads = value.code == Opcode::Load ? times / s_.values[v].unit : 0;
      t_.row_instructions += instructions * times + 3 * loads;
      t_.row_requests += loads;
    }
  }

  // A thread's vectors lie at constant distances only in a row of one contiguous axis.
  bool has_constant_distances() const {
    return kernel_.axes.back().size == row_length(kernel_.axes) && kernel_.axes.back().in_row;
  }

  void add_coordinates() {
    if (!is_gpu_) {
      t_.instructions += 12.0 * static_cast<double>(kernel_.axes.size()) / width_;
      return;
    }
    const int inner = s_.layout == Template::Transpose ? 1 : std::popcount(row_axes(kernel_.axes));
    const auto outer = static_cast<int>(kernel_.axes.size()) - inner;
    const auto trips =
        static_cast<double>(s_.strategy == Strategy::Persistent ? 1 : s_.passes.size());
    t_.instructions += trips * (2 + 5 * (inner - 1)) / width_;
    t_.row_instructions += 5 * outer;
    for (const Dims& steps : patterns_) {
      const AxisSet moving = moving_axes({0, steps});
      if (!has_constant_distances())
        t_.instructions += std::popcount(moving & row_axes(kernel_.axes)) / width_;
      t_.row_instructions += std::popcount(moving & ~row_axes(kernel_.axes));
    }
  }

  // One access of `bytes` by each thread, so many for each point. Neighbours are `apart` bytes
  // apart.
  void add_access(const Address& address, double often, double bytes, double apart,
                  bool shares_pointer = false) {
    const bool is_cheap =
        shares_pointer || (has_constant_distances() && address.indirections.empty());
    t_.instructions += (is_gpu_ && is_cheap ? 1.5 : 3) * often;
    t_.row_instructions += is_gpu_ && !shares_pointer && is_cheap ? 2 : 0;
    t_.requests += often;
    t_.lines += often * std::max(bytes / 2, std::min(apart / 4, 32.0));
    patterns_.insert(address.steps);
  }

  // The mean distance between neighbouring threads, some of which go on along the axis before.
  double spacing(const Address& address, double along_last, double bytes) const {
    const double threads = static_cast<double>(kernel_.axes.back().size) / width_;
    if (kernel_.axes.size() < 2 || threads >= kWarp || s_.layout == Template::Cell)
      return along_last;
    const double jump = std::abs(static_cast<double>(address.steps.end()[-2])) * bytes;
    return std::max(along_last, std::min<double>(jump, kLineBytes) / threads);
  }

  // Of the sectors that an element's own access brings in, and that nothing nearby uses.
  double bytes_moved(const Address& address, int bytes) const {
    int64_t nearest = kSectorBytes / bytes, inside = 1;
    for (size_t a = kernel_.axes.size(); a-- > 0 && inside * kSectorBytes <= kNearBytes;) {
      if (address.steps[a] != 0) nearest = std::min(nearest, std::abs(address.steps[a]));
      inside *= kernel_.axes[a].size;
    }
    return static_cast<double>(nearest * bytes);
  }

  void add_array(int v, int passes) {
    const Value& load = kernel_.values[v];
    const Address address = interior_address(kernel_, load.address);
    const int bytes = size_of(load.dtype);
    int64_t nearest = kSectorBytes / bytes, inside = bytes;
    double rereads = 1;
    for (size_t a = kernel_.axes.size(); a-- > 0;) {
      const int64_t size = kernel_.axes[a].size, step = std::abs(address.steps[a]);
      if (step != 0) nearest = std::min(nearest, step), inside *= size;
      if (step == 0 && inside > kCachedBytes) rereads *= static_cast<double>(size);
    }
    Traffic& traffic = arrays_[load.node];
    const auto reached = static_cast<double>(elements_reached(kernel_.axes, address));
    traffic.whole = static_cast<double>(load.array_bytes);
    traffic.bytes += reached * static_cast<double>(nearest * bytes) / points_;
    // Gathered rows come in any order, so most of a large array has left L2 before its next use.
    if (!address.indirections.empty() && (nearest == 1 || s_.values[v].unit > 1))
      traffic.missed +=
          reached * bytes / points_ * std::max(1 - kGatheredCacheBytes / traffic.whole, 0.0);
    traffic.rereads = std::max(traffic.rereads, rereads);
    traffic.passes = std::max(traffic.passes, passes);
    if (2 * reached > points_) t_.narrowest = std::min(t_.narrowest, bytes);
  }

  // How the threads of a warp lie apart by their indices.
  struct Spread {
    double apart = 0;    // in bytes
    double sectors = 0;  // that each brings into L1 for itself alone
  };

  Spread spread_of(const Address& address, double bytes) const {
    double reach = 0;
    bool varies = false;
    for (const auto [index, extent, step] : address.indirections) {
      // Indices that are worked out from the coordinates, as in a resampling, stay near each other.
      const bool is_digit = kernel_.values[index].code != Opcode::Clamp;
      if (counts_[index] && step == 1) return {(is_digit ? 1 : kResampledRows) * width_ * bytes};
      reach += static_cast<double>(extent * std::abs(step)) * bytes;
      varies |= varies_[index];
    }
    // Neighbours with the same indices share a sector, and a warp reaches no more than its indices.
    const double sharing =
        varies || std::abs(address.steps.back()) != 1
            ? 1
            : std::min(static_cast<double>(kernel_.axes.back().size), kSectorBytes / bytes);
    if (reach <= kLocalBytes) return {kLocalSpread * reach / kWarp / sharing};
    return {kLineBytes / sharing, 1 / sharing};
  }

  void add_load(int v, double often) {
    const Value& load = kernel_.values[v];
    const Access access = s_.values[v].access;
    const double bytes = size_of(load.dtype), vector = bytes * width_;
    if (access == Access::Window && s_.windows[load.window].loaded_into >= 0) return;
    if (bytes < 4) t_.instructions += often / lanes();
    if (access == Access::Window) return;
    const Address interior = interior_address(kernel_, load.address);
    const double step = std::abs(static_cast<double>(interior.steps.back()));
    const bool shares = s_.values[v].origin.has_value(), is_near = load.array_bytes <= kNearBytes;
    double moved = varies_[v] ? bytes : 0;
    if (access == Access::Scalar || access == Access::Strided || access == Access::Broadcast) {
      const auto [apart, sectors] = varies_[v] ? spread_of(interior, bytes) : Spread{};
      const bool is_masked = !is_gpu_ && apart == 0 && load.address.steps.back() == 1;
      const double unit = s_.values[v].unit;
      if (!is_near) t_.lines += often / unit * kWarp * kMissedLineCost * sectors;
      add_access(load.address, (is_masked ? often / lanes() : often) / unit, bytes * unit,
                 std::max(apart, spacing(interior, step * vector, bytes)), shares);
      if (varies_[v])
        moved = (apart > 0 ? std::max(kSectorBytes * sectors, bytes)
                           : bytes_moved(interior, size_of(load.dtype))) /
                unit;
      // What a border index reaches along the last axis, the neighbouring threads load too.
      if (interior.steps.back() != load.address.steps.back()) moved = 0;
    } else if (access == Access::Transposed && is_gpu_) {
      add_access(load.address, often / s_.down_width, bytes * s_.down_width, 0);
      t_.instructions += 2 + 4.0 / s_.down_width;
      t_.requests += 0.4;
    } else {
      const double loads = access == Access::Shifted || vector > kVectorBytes ? 2 : 1;
      const double vectors = varies_[v] ? often / width_ : often;
      add_access(load.address, (is_gpu_ ? loads : 1) * vectors, vector,
                 spacing(load.address, vector, bytes), shares);
      if (access == Access::Transposed || access == Access::Staged) t_.instructions += 4 / lanes();
      if (access == Access::Shifted) t_.instructions += 16 / width_;
    }
    if (!is_near) t_.cache += moved * (varies_[v] ? often : 1);
  }

  void add_window(const Window& window, int repeats) {
    const Value& first = kernel_.values[window.members.front()];
    const double step = static_cast<double>(window.step) * window.bytes;
    const auto members = static_cast<double>(window.members.size());
    if (!is_gpu_) {
      t_.instructions += members * std::min(2.0, step / lanes());
      return;
    }
    if (window.loaded_into >= 0) {
      t_.instructions += repeats * 4 / width_;
      patterns_.insert(first.address.steps);
      return;
    }
    const double units = std::popcount(window.units), unit = window.unit * window.bytes;
    add_access(first.address, repeats * units / width_, unit, step * width_, true);
    t_.instructions += repeats * (window.is_bounded ? 3 * units + 5 : 4) / width_;
    if (first.array_bytes > kNearBytes)
      t_.cache += repeats * std::min(step, members * kSectorBytes);
  }

  void add_partial_writes(double often, double apart) {
    t_.lines += often * std::min<double>(std::abs(apart), kSectorBytes) * kWarp / kSectorBytes *
                kPartialWriteCost;
  }

  void add_store(const Store& store, Access access) {
    const double bytes = size_of(store.dtype);
    const double often =
        store.per_element
            ? 1
            : 1 / static_cast<double>(kernel_.is_cross_row(store) ? row_count(kernel_.axes)
                                                                  : row_length(kernel_.axes));
    t_.memory += bytes * often;
    if (store.per_element) t_.narrowest = std::min(t_.narrowest, size_of(store.dtype));
    if (access == Access::Strided) {
      const double step = static_cast<double>(store.address.steps.back()) * bytes;
      add_access(store.address, often, bytes, step * width_);
      add_partial_writes(often, step * width_);
      return;
    }
    if (!store.per_element && !kernel_.is_cross_row(store) && access != Access::Window) {
      const AxisSet outer = every_axis(kernel_.axes) & ~row_axes(kernel_.axes);
      const int64_t step = outer == 0 ? 1 : store.address.steps[std::bit_width(outer) - 1];
      if (step > 1) add_partial_writes(often, static_cast<double>(step) * bytes);
    }
    const bool is_whole = access == Access::Window || !store.per_element;
    const double apart = is_whole ? 0 : spacing(store.address, bytes * width_, bytes);
    add_access(store.address, access == Access::Window ? bytes / kVectorBytes : often / width_,
               bytes * width_, apart);
    if (apart > bytes * width_)
      t_.cache += kSectorBytes / static_cast<double>(kernel_.axes.back().size);
    if (access == Access::Window) t_.instructions += is_gpu_ ? bytes : 1;
    t_.cache += bytes * often;
  }

  // For one vector.
  double registers_of(int v) const {
    const Value& value = kernel_.values[v];
    const Access access = s_.values[v].access;
    if (access == Access::Transposed)
      return width_ * std::max(value.bytes() / 4.0, 1.0 / s_.down_width);
    if (access == Access::Vector || access == Access::Shifted || access == Access::Staged)
      return std::max(width_ * value.bytes() / 4, 1.0);
    const int flags = value.code == Opcode::Scan && value.state_bytes() > 0 ? 1 : 0;  // constants
    return (words_of(value) - flags) * (varies_[v] || value.code == Opcode::Scan ? width_ : 1);
  }

  // The most values that are still needed at any place in a stage, but for its direct loads.
  int most_live(const Stage& stage) const {
    std::vector<bool> is_live(kernel_.values.size());
    int live = 0, most = 0;
    for (auto v = stage.values.rbegin(); v != stage.values.rend(); ++v) {
      if (is_live[*v]) live -= words_of(kernel_.values[*v]);
      for (const int input : kernel_.values[*v].inputs) {
        const Value& value = kernel_.values[input];
        if (is_live[input] || !timings_[input].per_element || value.is_direct_load() ||
            value.window >= 0)
          continue;
        is_live[input] = true;
        live += words_of(value);
      }
      most = std::max(most, live);
    }
    return most;
  }

  void add_stage(const Stage& stage) {
    double loaded = 0;
    std::set<int> windows;
    std::map<int, int> depths;  // of gathers, one through another
    int depth = 0;
    for (const int v : stage.values) {
      const Value& value = kernel_.values[v];
      if (value.code == Opcode::Load && value.window < 0)
        loaded += registers_of(v) * (s_.values[v].access == Access::Shifted ? 2 : 1);
      if (value.window >= 0 && s_.windows[value.window].loaded_into < 0)
        windows.insert(value.window);
      int own = 0;
      for (const int input : value.inputs) {
        const bool is_row_index = value.is_gather() && !timings_[input].per_element &&
                                  kernel_.values[input].code != Opcode::BorderIndex;
        own = std::max(own, is_row_index ? 1 : depths[input]);
      }
      depth = std::max(depth, depths[v] = own + (value.code == Opcode::Load ? 1 : 0));
    }
    for (const int w : windows) {
      const Window& window = s_.windows[w];
      loaded += std::popcount(window.units) * std::max(window.unit * window.bytes / 4, 1);
    }
    t_.loaded = std::max(t_.loaded, loaded);
    t_.live = std::max(t_.live, most_live(stage));
    t_.trips = s_.strategy == Strategy::Persistent ? std::max(t_.trips, depth) : t_.trips + depth;
  }

  // A value stays from the first stage that computes it to the last that computes one of its users.
  void add_registers() {
    std::vector<int> first(kernel_.values.size(), -1), last(first);
    int number = 0;
    for (const Pass& pass : s_.passes) {
      if (s_.strategy != Strategy::Persistent) std::fill(first.begin(), first.end(), -1);
      bool reduces = false;
      for (const Stage& stage : pass) {
        add_stage(stage);
        for (const std::vector<int>* values : {&stage.values, &stage.accumulators}) {
          for (const int v : *values) {
            if (first[v] >= 0) continue;
            first[v] = number;
            for (const int input : kernel_.values[v].inputs) last[input] = number;
            reduces |= kernel_.values[v].code == Opcode::Reduce;
          }
        }
        for (const int s : stage.stores) last[kernel_.stores[s].value] = number;
        ++number;
      }
      t_.reductions += reduces ? 1 : 0;
    }
    std::vector<double> held(number + 1);
    for (int v = 0; v < std::ssize(first); ++v) {
      if (kernel_.values[v].code == Opcode::Constant || last[v] < 0) continue;
      if (!timings_[v].per_element) t_.row_values += static_cast<int>(registers_of(v));
      for (int stage = first[v]; timings_[v].per_element && stage >= 0 && stage < last[v]; ++stage)
        held[stage] += registers_of(v);
    }
    t_.held = std::ranges::max(held);
    if (s_.layout != Template::Cell) return;
    t_.trips = 1;
    for (int v = 0; v < std::ssize(first); ++v)
      t_.loaded += kernel_.values[v].is_direct_load() && timings_[v].per_element ? 1 : 0;
  }

  const Kernel& kernel_;
  const Schedule& s_;
  bool is_gpu_;
  std::vector<Timing> timings_;
  std::vector<bool> varies_;  // within a vector
  std::vector<bool> counts_;  // it is worked out from the place along the last axis
  double points_, width_;
  std::map<int, Traffic> arrays_;
  std::set<Dims> patterns_;  // the steps of accesses
  Tally t_;
};

}  // namespace

int instructions_of(const Value& value, const ValueSchedule& schedule) {
  const int wide = size_of(value.computed_in.value_or(value.dtype)) > 4 ? 2 : 1;
  switch (value.code) {
    case Opcode::Constant:
    case Opcode::Load:
    case Opcode::Tuple:
      return 0;
    case Opcode::Apply:
      return value.op->cost * wide +
             (value.op->algebra == Algebra::Divide && !schedule.reciprocal ? 3 : 0);
    case Opcode::Select:
      return schedule.by_address ? 0 : wide;
    case Opcode::Remainder:
      return 1;
    case Opcode::Quotient:
    case Opcode::Position:
    case Opcode::Within:
    case Opcode::Clamp:
    case Opcode::BorderIndex:
      return 3;
    case Opcode::Check:
      return 2 * wide * wide;
    case Opcode::Reduce:
      return value.state_bytes() > 0 ? 10 : wide;
    case Opcode::Scan:
      return (value.state_bytes() > 0 ? 4 : 2) * words_of(value);
    default:
      return wide;
  }
}

int64_t work_of(const Kernel& kernel) {
  int64_t each = 0;
  for (const Value& value : kernel.values) each += std::max(instructions_of(value, {}), 1);
  return each * std::min(point_count(kernel.axes), INT64_MAX / 1024 / std::max<int64_t>(each, 1));
}

Tally tally_of(const Kernel& kernel, const Schedule& schedule, bool is_gpu) {
  return Counter(kernel, schedule, is_gpu).run();
}

}  // namespace vj
