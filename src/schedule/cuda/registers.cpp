#include "schedule/cuda/registers.h"

#include <cmath>

#include "schedule/access.h"

namespace vj {
namespace {

constexpr int kMaxResidentBlocks = 32;

// What a thread has at once.
struct Holding {
  double vectors, totals, values;
  double prefixes = 0, carries = 0;  // of scans: for each vector, and once

  Holding(const Kernel& kernel, const Schedule& s, const Tally& tally)
      : vectors(vectors_of(kernel, s) + (s.peeled ? 0.5 : 0)),
        totals(tally.totals * (s.layout == Template::Column ? s.vector_width : 1)),
        values(static_cast<double>(kernel.values.size()) * s.vector_width) {
    const bool is_column = s.layout == Template::Column;
    if (tally.scans == 0) return;
    prefixes = is_column ? 0 : tally.scans * (state_bytes(kernel) > 0 ? 2 : 1);
    carries = is_column ? 2.5 * tally.scans * s.vector_width + 6 : 0;
    if (s.strategy == Strategy::LookBack)
      carries += (s.peeled ? 10 : 4) + 2 * polled_words(s, tally);
  }
};

}  // namespace

double vectors_of(const Kernel& kernel, const Schedule& schedule) {
  return schedule.has_vectors()
             ? schedule.vectors
             : static_cast<double>(row_length(kernel.axes)) / schedule.threads_per_row;
}

int polled_words(const Schedule& schedule, const Tally& tally) {
  const int rows = schedule.layout == Template::Column ? schedule.vector_width : 1;
  return static_cast<int>(ceil_div(kLookBackRadix, schedule.threads_per_row)) * rows * tally.scans;
}

int registers_needed(const Kernel& kernel, const Schedule& schedule, const Tally& tally) {
  const auto [vectors, totals, values, prefixes, carries] = Holding(kernel, schedule, tally);
  const int width = schedule.vector_width;
  const bool splits_columns =
      schedule.strategy == Strategy::Split && schedule.layout == Template::Column;
  const double each =
      std::max(tally.loaded, tally.held) + 1.25 * tally.cross_totals * width + prefixes;
  return static_cast<int>((splits_columns ? 22 : 16) + vectors * each + totals + carries +
                          tally.row_values + tally.live * std::min(width, 2) + values / 40);
}

int likely_registers(const Kernel& kernel, const Schedule& schedule, const Tally& tally) {
  if (!schedule.has_vectors()) return registers_needed(kernel, schedule, tally);
  const auto [vectors, totals, values, prefixes, carries] = Holding(kernel, schedule, tally);
  const double each =
      0.44 + 0.34 * std::max(tally.loaded, tally.held) + 0.24 * tally.held + 0.73 * prefixes;
  const double overlapping = 0.65 * std::sqrt(vectors * schedule.vector_width * tally.instructions);
  return static_cast<int>((schedule.peeled ? 21 : 14) + vectors * each + 0.34 * totals +
                          0.7 * carries + 0.63 * tally.row_values + 0.3 * tally.live + values / 57 +
                          overlapping);
}

int most_registers(const Schedule& schedule) {
  const int64_t warps =
      ceil_div(int64_t{schedule.threads} / kWarp * std::max(schedule.resident_blocks, 1), 4);
  return static_cast<int>(
      std::min<int64_t>(kMaxRegisters, kProcessorRegisters / 4 / kWarp / warps / 8 * 8));
}

int blocks_that_fit(int threads, int registers) {
  // Each quarter of a multiprocessor has its own registers, and gives them out eight at a time.
  const int64_t warps = kProcessorRegisters / 4 / (kWarp * round_up(registers, 8)) * 4;
  const int64_t resident = std::min<int64_t>(warps * kWarp, kMaxResidentThreads);
  return static_cast<int>(std::min<int64_t>(resident / threads, kMaxResidentBlocks));
}

}  // namespace vj
