#include "schedule/cost.h"

#include <cmath>

#include "base/text.h"
#include "schedule/space.h"

namespace vj {
namespace {

constexpr double kLaunchTime = 2500;
constexpr double kTimeOfValue = 1.5;  // so that a longer kernel, which compiles later, must pay

constexpr int kMaxResidentThreads = 2048, kMaxResidentBlocks = 32, kMaxRegisters = 255;
constexpr double kCacheBytes = 24 << 20;
constexpr double kUsualPoints = 1 << 25, kUsualChunks = 16;
constexpr double kSpillInstructions = 8;

// For each multiprocessor and nanosecond.
constexpr double kMemoryRate = 22.7, kCacheRate = 40, kInstructionRate = 175;
constexpr double kRequestTime = 1.2, kLineTime = 0.3;  // of a warp's access, and of each line in it

// What a block waits for.
constexpr double kLatency = 700, kStartTime = 300, kBlockTime = 130, kShuffleTime = 15, kBarrierTime = 40;
constexpr double kClusterTime = 500, kInstructionTime = 2, kArrivalTime = 1200, kCacheLatency = 300;

// For each core and nanosecond.
constexpr double kCoreMemoryRate = 10, kCoreInstructionRate = 6;

// Memory, the cache and the arithmetic overlap, but not perfectly.
double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time;
  return std::cbrt(sum);
}

double vectors_of(const Kernel& kernel, const Schedule& s) {
  return s.layout == Template::Cell ? static_cast<double>(row_length(kernel.axes)) : s.vectors;
}

// A GPU runs blocks in waves, of as many as fit. A wave takes as long as its busiest resource, or
// as one of its blocks would take alone, whose waits nothing would then fill.
class GpuCost {
 public:
  GpuCost(const Kernel& kernel, const Schedule& s, const Tally& tally, int processors)
      : s_(s),
        tally_(tally),
        processors_(processors),
        points_(static_cast<double>(point_count(kernel.axes))),
        blocks_(static_cast<double>(s.blocks())),
        is_column_(s.layout == Template::Column),
        length_(static_cast<double>(row_length(kernel.axes)) * (is_column_ ? s.vector_width : 1)),
        vectors_(vectors_of(kernel, s)),
        held_(vectors_ * s.vector_width),
        group_(s.has_rows() ? s.threads_per_row : s.threads),
        totals_(tally.totals * (is_column_ ? s.vector_width : 1)),
        compile_time_(kTimeOfValue * static_cast<double>(kernel.values.size()) * (s.layout == Template::Cell ? 1 : std::sqrt(held_))) {
    const int needed = registers_needed(kernel, s, tally);
    const int most = most_registers(s);
    spilled_ = std::max(needed - most, 0);
    resident_ = std::max(blocks_that_fit(s.threads, std::min(needed, most)), 1);
  }

  Cost total() const {
    const double rows = s_.layout == Template::Rows ? std::ceil(points_ / length_ * group_ / (blocks_ * s_.threads)) : 1;
    const double chunks = std::ceil(length_ / (group_ * held_ * static_cast<double>(s_.splits)));
    const Block block = block_of(rows, chunks, points_ / blocks_);
    Cost cost{kLaunchTime + points_ * tally_.memory / kMemoryRate / processors_, kLaunchTime + compile_time_ + finishing_time()};
    cost.spills = spilled_ > 0;
    // A small space is taken for one block, so that the number of its rows does not choose the kernel.
    if (points_ < kLargeSpace) {
      cost.at_scale = cost.time += block.alone;
      return cost;
    }
    const double each = blocks_ / processors_, waves = std::floor(each / resident_);
    cost.time += waves * wave(block, resident_) + (each > waves * resident_ ? wave(block, each - waves * resident_) : 0);

    const bool grows = s_.strategy == Strategy::Split || s_.layout == Template::Rows;
    const Block usual = !grows ? block : s_.layout == Template::Rows ? block_of(kUsualChunks, 1, kUsualChunks * length_ * s_.threads / group_) : block_of(1, kUsualChunks, kUsualChunks * held_ * s_.threads);
    cost.at_scale = compile_time_ + kUsualPoints * wave(usual, resident_) / (resident_ * processors_ * usual.points);
    return cost;
  }

 private:
  // The time that a block keeps each resource of its multiprocessor busy.
  struct Block {
    double points;
    double memory, cache, issue, requests;
    double alone;
  };

  // Each of its threads takes so many rows, and so many chunks of each.
  Block block_of(double rows, double chunks, double points) const {
    const double in_warp = is_column_ ? std::max(kWarp * group_ / s_.threads, 1.0) : std::min<double>(group_, kWarp);
    const double steps = s_.has_rows() ? std::log2(is_column_ ? in_warp : group_) : 0;
    const double barriers = !s_.has_rows() || group_ <= in_warp ? 0 : is_column_ ? 2 * tally_.totals : tally_.reductions;
    const double scanning = tally_.scans * (3 * vectors_ * std::log2(in_warp) + 4 * steps);
    const double instructions =
        rows * chunks * (held_ * tally_.instructions + kSpillInstructions * spilled_ + scanning + 4) +
        rows * (tally_.row_instructions + totals_ * 2 * steps + barriers * 10 + (s_.peeled ? 30 : 0)) + 15;
    const double waits =
        kStartTime + rows * chunks * (tally_.trips * kLatency + tally_.scans * steps * kShuffleTime) +
        rows * (tally_.reductions * (steps * kShuffleTime + (s_.cluster() > 1 ? kClusterTime : 0)) + barriers * kBarrierTime) +
        (s_.strategy == Strategy::Split ? kCacheLatency : 0);

    const double live = std::min(blocks_, resident_ * processors_) * points * tally_.memory;
    const double missed = std::clamp(live / kCacheBytes - 0.5, 0.0, 1.0);
    const double run = !s_.has_rows() || s_.layout == Template::Cell || (!is_column_ && vectors_ * chunks == 1) ? INFINITY : (is_column_ ? s_.threads / group_ : group_) * s_.vector_width * tally_.narrowest;
    Block block{points,
                points * (tally_.memory + missed * tally_.reread) / kMemoryRate * (1 + 8 / run),
                points * tally_.cache / kCacheRate * (1 + 16 / run),
                instructions * s_.threads / kInstructionRate,
                points / kWarp * (tally_.requests * kRequestTime + std::max(tally_.lines, tally_.requests * rows_of_warp()) * kLineTime) +
                    rows * (tally_.row_requests + 2 * spilled_) * s_.threads / kWarp * kRequestTime};
    // Threads that wait for each other load at one time, and compute at another.
    const bool in_step = barriers > 0 && s_.strategy == Strategy::Persistent;
    block.alone = waits + std::max(instructions * kInstructionTime, in_step ? block.issue : 0) + (in_step ? block.cache : 0);
    return block;
  }

  // That lie in different lines.
  double rows_of_warp() const {
    if (s_.layout != Template::Row && s_.layout != Template::Rows) return 1;
    return kWarp / group_ * std::min(length_ * tally_.narrowest / 128, 1.0);
  }

  // Of so many blocks for each multiprocessor, on average.
  static double wave(const Block& block, double each) {
    const double busiest = std::ceil(each);
    return overlapped({std::max(each * block.memory, busiest * block.cache), busiest * block.issue,
                       busiest * block.requests, block.alone, each * kBlockTime});
  }

  // While one block adds up the totals of the others.
  double finishing_time() const {
    if (s_.layout == Template::Rows && points_ >= kLargeSpace)
      return std::ceil(std::log2(blocks_) / 4) * (kArrivalTime + 8 * kCacheLatency + 16 * 4 * length_ * tally_.cross_totals / kCacheRate);
    if (s_.strategy != Strategy::Split) return 0;
    const double together = 4 * totals_ <= kCollectedBytes ? 4 : 1;
    return kArrivalTime + std::ceil(static_cast<double>(s_.splits) / group_ / together) * kCacheLatency;
  }

  const Schedule& s_;
  const Tally& tally_;
  double processors_, points_, blocks_;
  bool is_column_;
  double length_;  // of the rows that a thread group takes together
  double vectors_, held_, group_, totals_;
  double compile_time_;
  double spilled_, resident_;
};

Cost estimate_on_cpu(const Kernel& kernel, const Tally& tally) {
  const auto points = static_cast<double>(point_count(kernel.axes));
  const auto rows = static_cast<double>(row_count(kernel.axes));
  const double memory = points * tally.memory / kCoreMemoryRate;
  const double groups = kernel.axes.back().in_row ? rows : rows / static_cast<double>(kernel.axes.back().size);
  const double instructions = points * tally.instructions + groups * tally.row_instructions + rows * tally.totals * 2;
  return {kLaunchTime + memory, kLaunchTime + overlapped({memory, instructions / kCoreInstructionRate}) +
                                    kTimeOfValue * static_cast<double>(kernel.values.size())};
}

}  // namespace

int registers_needed(const Kernel& kernel, const Schedule& s, const Tally& tally) {
  const double vectors = vectors_of(kernel, s) + (s.peeled ? 0.5 : 0);
  const double totals = tally.totals * (s.layout == Template::Column ? s.vector_width : 1);
  const double values = static_cast<double>(kernel.values.size()) * s.vector_width;
  return static_cast<int>(16 + vectors * (std::max(tally.loaded, tally.held) + tally.cross_totals * s.vector_width + tally.scans) +
                          totals + tally.row_values + tally.live * std::min(s.vector_width, 2) + values / 40);
}

int most_registers(const Schedule& s) {
  const int64_t warps = ceil_div(int64_t{s.threads} / kWarp * std::max(s.resident_blocks, 1), 4);
  return std::min<int>(kMaxRegisters, kProcessorRegisters / 4 / kWarp / warps / 8 * 8);
}

int blocks_that_fit(int threads, int registers) {
  // Each quarter of a multiprocessor has its own registers, and gives them out eight at a time.
  const int64_t warps = kProcessorRegisters / 4 / (kWarp * round_up(registers, 8)) * 4;
  const int64_t resident = std::min<int64_t>(warps * kWarp, kMaxResidentThreads);
  return static_cast<int>(std::min<int64_t>(resident / threads, kMaxResidentBlocks));
}

Cost estimate(const Kernel& kernel, const Schedule& schedule, const Tally& tally,
              const Target& target) {
  return target.is_cuda() ? GpuCost(kernel, schedule, tally, target.processors).total()
                          : estimate_on_cpu(kernel, tally);
}

}  // namespace vj
