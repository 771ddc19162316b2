#include "schedule/stream/candidates.h"

namespace vj {
namespace {

constexpr int kStaticSharedBytes = 48 << 10, kMaxRowRegisters = 96;
constexpr double kMaxPointInstructions = 1200;  // instructions, which are written out
constexpr int64_t kWantedBlocks = 8, kLeastSpan = 1024,
                  kMaxPointSplits = 256;  // the first for each multiprocessor

// For each multiprocessor and nanosecond.
constexpr double kPointRate = 200;
constexpr double kPointStartTime = 4000, kJoinTime = 500;
constexpr double kLoopInstructions = 1;  // for each column, beside the loads of its values

}  // namespace

std::vector<StreamSchedule> point_candidates(StreamSchedule s, const Kernel& kernel,
                                             const Stream& stream, const Target& target) {
  const auto [batch, rows, columns] = stream.sizes;
  s.staged = staged_values(kernel, s.values, terms_of(kernel));
  const auto column_bytes =
      static_cast<int>(round_up(struct_bytes(kernel, s.staged) + 1, kVectorBytes));
  const double instructions =
      pair_instructions(kernel, s.values, values_below(kernel, terms_of(kernel))) +
      static_cast<double>(kernel.stores.size());
  const int registers = row_values(kernel, s.values) + s.state_bytes / 2;

  std::vector<StreamSchedule> candidates;
  for (const int each : {4, 2, 1}) {
    if (kPointWarps * kWarp * (each * s.state_bytes + column_bytes) > kStaticSharedBytes ||
        (each > 1 && (each * registers > kMaxRowRegisters ||
                      each * kPointGroup * instructions > kMaxPointInstructions)))
      continue;
    const int64_t tasks = batch * ceil_div(rows, each * kWarp);
    const int64_t wanted = std::min({ceil_div(kWantedBlocks * target.processors, tasks),
                                     ceil_div(columns, kLeastSpan), kMaxPointSplits});
    s.rows_per_thread = each;
    s.span = round_up(ceil_div(columns, tasks > kCounterCount ? 1 : wanted), kPointWarps * kWarp);
    s.splits = ceil_div(columns, s.span), s.blocks = tasks * s.splits;
    const double of_column =
        each * instructions + kLoopInstructions + static_cast<double>(column_bytes) / kVectorBytes;
    const double of_block =
        static_cast<double>(std::min(s.span, columns)) * kWarp * of_column / kPointRate;
    s.time = kPointStartTime +
             static_cast<double>(ceil_div(s.blocks, target.processors)) * (kJoinTime + of_block);
    candidates.push_back(s);
  }
  return candidates;
}

}  // namespace vj
