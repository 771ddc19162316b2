#include "schedule/cost.h"

#include <cmath>
#include <map>

namespace vj {
namespace {

constexpr double kLaunchTime = 2500;
constexpr double kTimeOfValue = 1.5;  // so that a longer kernel, which compiles later, must pay

constexpr int kSectorBytes = 32;
constexpr int64_t kNearBytes = 64 << 10, kCachedBytes = 8 << 20;  // that L1 and L2 would keep

// For each multiprocessor and nanosecond.
constexpr double kMemoryRate = 22.7, kCacheRate = 40, kInstructionRate = 175;
constexpr double kRequestTime = 1.2, kLineTime = 0.3;  // of a warp's access, and of each line in it
constexpr double kLatency = 700;
constexpr double kValuesForRegister = 24;  // in an unrolled kernel, on average
constexpr int kMaxResidentThreads = 2048, kBaseRegisters = 32, kMaxRegisters = 224;

// For each core and nanosecond.
constexpr double kCoreMemoryRate = 10, kCoreInstructionRate = 6;
constexpr double kCoreLanes = 8;

int instructions_of(const Value& value) {
  const int wide = size_of(value.computed_in.value_or(value.dtype)) > 4 ? 2 : 1;
  switch (value.code) {
    case Opcode::Constant:
    case Opcode::Load:
      return 0;
    case Opcode::Apply:
      return value.op->cost * wide;
    case Opcode::Coordinate:
      return 7;
    case Opcode::Position:
    case Opcode::Within:
    case Opcode::Clamp:
      return 3;
    default:
      return wide;
  }
}

// Sums over a kernel's values and stores, for each point of its space.
class Tally {
 public:
  Tally(const Kernel& kernel, const Schedule& schedule, const Graph& graph, bool is_gpu)
      : kernel_(kernel),
        s_(schedule),
        graph_(graph),
        is_gpu_(is_gpu),
        points_(static_cast<double>(point_count(kernel.axes))),
        width_(static_cast<double>(std::min<int64_t>(s_.vector_width, kernel.axes.back().size))) {
    const std::vector<Timing> timings = time_values(kernel);
    std::vector<bool> varies;  // within a vector
    for (size_t v = 0; v < timings.size(); ++v) {
      const Value& value = kernel.values[v];
      varies.push_back((value.addressed() && value.address.steps.back() != 0) ||
                       std::ranges::any_of(value.inputs, [&](int input) { return varies[input]; }));
      const double often = !timings[v].per_element ? rows_per_point() : varies[v] ? 1 : 1 / width_;
      instructions += instructions_of(value) * (varies[v] ? often / lanes() : often);
      if (value.code == Opcode::Load) add_load(value, s_.values[v].access, often, varies[v]);
    }
    for (const Window& window : s_.windows) add_window(window);
    for (size_t s = 0; s < kernel.stores.size(); ++s) add_store(kernel.stores[s], s_.stores[s]);
    instructions += (is_gpu ? 4.0 : 12.0) * static_cast<double>(kernel.axes.size()) / width_;
    for (const auto& [node, traffic] : arrays_) {
      memory += std::min(traffic.bytes, static_cast<double>(graph[node].bytes()) / points_) *
                traffic.rereads;
    }
  }

  double memory = 0, cache = 0;  // bytes from main memory, and from L2
  double instructions = 0;
  double requests = 0, lines = 0;  // in L1, by each warp
  double loaded = 0;               // bytes that a thread holds for each vector

 private:
  struct Traffic {
    double bytes = 0, rereads = 1;
  };

  double lanes() const {
    return is_gpu_ ? 1 : s_.layout == Template::Cell ? 2 : std::min(kCoreLanes, width_);
  }

  // How often a thread starts on a row.
  double rows_per_point() const {
    return s_.threads_per_row / static_cast<double>(row_length(kernel_.axes));
  }

  // One access of `bytes` by each thread, so many for each point. Neighbours are `apart` bytes
  // apart.
  void add_access(double often, double bytes, double apart) {
    instructions += 3 * often;
    requests += often;
    lines += often * std::max(bytes / 2, std::min(apart / 4, 32.0));
  }

  // The mean distance between neighbouring threads, some of which go on along the axis before.
  double spacing(const Address& address, double along_last, double bytes) const {
    const double threads = static_cast<double>(kernel_.axes.back().size) / width_;
    if (kernel_.axes.size() < 2 || threads >= kWarp || s_.layout == Template::Cell)
      return along_last;
    const double jump = std::abs(static_cast<double>(address.steps.end()[-2])) * bytes;
    return std::max(along_last, std::min(jump, 4.0 * kSectorBytes) / threads);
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

  void add_array(const Value& load) {
    const Address& address = load.address;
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
    traffic.bytes += reached * static_cast<double>(nearest * bytes) / points_;
    traffic.rereads = std::max(traffic.rereads, rereads);
  }

  bool is_near(int node) const { return graph_[node].bytes() <= kNearBytes; }

  void add_load(const Value& load, Access access, double often, bool varies) {
    add_array(load);
    const double bytes = size_of(load.dtype), vector = bytes * width_;
    if (bytes < 4) instructions += often / lanes();
    if (access == Access::Window) return;
    const double step = std::abs(static_cast<double>(load.address.steps.back()));
    double moved = varies ? bytes : 0;
    if (access == Access::Scalar || access == Access::Strided || access == Access::Broadcast) {
      const bool is_random = varies && !load.address.indirections.empty();
      const bool is_masked = !is_gpu_ && !is_random && step == 1;
      add_access(is_masked ? often / lanes() : often, bytes,
                 is_random ? 4 * kSectorBytes : spacing(load.address, step * vector, bytes));
      if (varies) moved = is_random ? kSectorBytes : bytes_moved(load.address, size_of(load.dtype));
      loaded += load.is_direct_load() ? 4 * often * width_ : 0;
    } else {
      add_access((access == Access::Shifted ? 2 : 1) / width_, vector,
                 spacing(load.address, vector, bytes));
      if (access == Access::Transposed || access == Access::Staged) instructions += 4 / lanes();
      loaded += std::max(vector, 4.0);
    }
    if (!is_near(load.node)) cache += moved * (varies ? often : 1);
  }

  void add_window(const Window& window) {
    const double step = static_cast<double>(window.step) * window.bytes;
    const auto members = static_cast<double>(window.members.size());
    if (!is_gpu_) {
      instructions += members * std::min(2.0, step / lanes());
      return;
    }
    const double units = std::popcount(window.units), unit = window.unit * window.bytes;
    add_access(units / width_, unit, step * width_);
    instructions += (window.is_bounded ? 2 * units + 3 : 3) / width_;
    loaded += units * std::max(unit, 4.0);
    if (!is_near(kernel_.values[window.members.front()].node))
      cache += std::min(step, members * kSectorBytes);
  }

  void add_store(const Store& store, Access access) {
    const double bytes = size_of(store.dtype);
    const double often = store.per_element ? 1 : 1 / static_cast<double>(row_length(kernel_.axes));
    memory += bytes * often;
    if (access == Access::Strided) {
      const double step = static_cast<double>(store.address.steps.back()) * bytes;
      add_access(1, bytes, step * width_);
      cache += std::min<double>(step * width_, kSectorBytes);
      return;
    }
    const bool is_whole = access == Access::Window || !store.per_element;
    const double apart = is_whole ? 0 : spacing(store.address, bytes * width_, bytes);
    add_access(access == Access::Window ? bytes / kVectorBytes : often / width_, bytes * width_,
               apart);
    if (apart > bytes * width_)
      cache += kSectorBytes / static_cast<double>(kernel_.axes.back().size);
    if (access == Access::Window) instructions += is_gpu_ ? bytes : 1;
    cache += bytes * often;
  }

  const Kernel& kernel_;
  const Schedule& s_;
  const Graph& graph_;
  bool is_gpu_;
  double points_, width_;
  std::map<int, Traffic> arrays_;
};

// Memory, the cache and the arithmetic overlap, but not perfectly.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time;
  return std::cbrt(sum);
}

Cost estimate_on_gpu(const Kernel& kernel, const Schedule& s, const Tally& tally, int processors) {
  const auto points = static_cast<double>(point_count(kernel.axes));
  const double threads = static_cast<double>(s.blocks()) * s.threads;
  const double totals = kernel.count(Opcode::Reduce);
  const double held = s.layout == Template::Cell ? static_cast<double>(row_length(kernel.axes))
                                                 : static_cast<double>(s.vectors) * s.vector_width;
  const double chunks = std::ceil(points / (threads * held));
  const double values = static_cast<double>(kernel.values.size()) * s.vector_width;
  const double registers = kBaseRegisters + totals + tally.loaded * s.vectors / 4 +
                           (s.windows.empty() ? 0 : values / kValuesForRegister);
  if (registers > std::min(kMaxRegisters, kProcessorRegisters / s.threads)) return {0, INFINITY};

  const double combining = totals * (2 * std::log2(s.threads_per_row) + 1);
  const double instructions = threads * (chunks * held * tally.instructions + combining + 20);
  const double resident = std::min<double>(kMaxResidentThreads, kProcessorRegisters / registers);
  const double each = points / processors, memory = each * tally.memory / kMemoryRate;
  return {kLaunchTime + memory,
          kLaunchTime +
              overlapped({std::max(memory, each * tally.cache / kCacheRate),
                          instructions / processors / kInstructionRate,
                          each / kWarp * (tally.requests * kRequestTime + tally.lines * kLineTime),
                          std::ceil(threads / processors / resident) * chunks * kLatency})};
}

Cost estimate_on_cpu(const Kernel& kernel, const Tally& tally) {
  const auto points = static_cast<double>(point_count(kernel.axes));
  const double totals = static_cast<double>(row_count(kernel.axes)) * kernel.count(Opcode::Reduce);
  const double memory = points * tally.memory / kCoreMemoryRate;
  const double instructions = points * tally.instructions + totals * 2;
  return {kLaunchTime + memory,
          kLaunchTime + overlapped({memory, instructions / kCoreInstructionRate})};
}

}  // namespace

Cost estimate(const Kernel& kernel, const Schedule& schedule, const Graph& graph,
              const Target& target) {
  const Tally tally(kernel, schedule, graph, target.is_cuda());
  Cost cost = target.is_cuda() ? estimate_on_gpu(kernel, schedule, tally, target.processors)
                               : estimate_on_cpu(kernel, tally);
  cost.time += kTimeOfValue * static_cast<double>(kernel.values.size());
  return cost;
}

}  // namespace vj
