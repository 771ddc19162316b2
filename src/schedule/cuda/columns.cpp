#include "schedule/cuda/scheduler.h"

namespace vj {
namespace {

// Blocks for each multiprocessor. Fewer than for rows, since each publishes a total for every
// column.
constexpr int kColumnSplitBlocks = 4;
constexpr int kSlowColumnChunks = 8;  // each waits for memory, so even a small space is split
constexpr int kTwoLevelChunks = kLookBackRadix * kLookBackRadix;  // more need a third level
constexpr int kFullWavesPercent = 70;                             // of the device, on average

// These lie side by side in a block.
constexpr int kColumnThreads = 32;
constexpr int kStateThreads = 16;      // in a scan of a user's states
constexpr int kUnalignedColumns = 64;  // so that neighbouring blocks share few sectors

constexpr int kHeldColumnBytes = 160;  // in a thread, and at most twice as many
constexpr int kNarrowestTile = 64;     // bytes

constexpr int kStateRegisters = 24;  // beside those for the elements that a thread holds

}  // namespace

int64_t CudaScheduler::column_chunks() const {
  return ceil_div(length(), int64_t{s_.threads_per_row} * s_.vectors);
}

// Up to `most`, but fewer if the last block would leave many idle.
int64_t CudaScheduler::threads_across(int64_t most) const {
  const int64_t columns = rows() / s_.vector_width;
  int64_t across = std::min(ceil_pow2(columns), most);
  while (across > kMinRowThreads && round_up(columns, across) * 2 > columns * 3) across /= 2;
  return across;
}

void CudaScheduler::set_across(int64_t across) {
  s_.threads_per_row = static_cast<int>(s_.threads / across);
  s_.row_tiles = ceil_div(rows() / s_.vector_width, across);
}

bool CudaScheduler::fills_waves() const {
  const int64_t wave = int64_t{s_.resident_blocks} * target_.processors;
  return s_.row_tiles * 100 >= round_up(s_.row_tiles, wave) * kFullWavesPercent;
}

// Rows that take several passes stay in a block's registers if they can. The block is as wide as
// leaves its threads room for that, and at least a sector or two.
bool CudaScheduler::try_holding_columns() {
  int bytes = 0;  // of a vector in registers, where narrow elements are widened
  for (const VectorAccess& access : accesses_) {
    if (access.is_load() && access.streams()) bytes += std::max(access.bytes, 4) * s_.vector_width;
  }
  for (const Window& window : s_.windows)
    bytes += std::max(window.bytes, 4) * s_.vector_width * static_cast<int>(window.members.size());
  const int64_t least = std::max<int64_t>(kNarrowestTile / std::max(bytes, 4), 2);
  for (const int most_bytes : {kHeldColumnBytes, 2 * kHeldColumnBytes}) {
    for (int64_t across = threads_across(kThreads); across >= least; across /= 2) {
      const int64_t vectors = ceil_div(length(), kThreads / across);
      const bool is_wide =
          across * vector_bytes() >= kHeldColumnBytes / 2 && across >= kMinRowThreads;
      if (vectors * std::max(bytes, 4) > most_bytes || (!is_wide && most_bytes == kHeldColumnBytes))
        continue;
      set_across(across);
      s_.vectors = static_cast<int>(vectors);
      s_.strategy = Strategy::Persistent;
      return true;
    }
  }
  return false;
}

void CudaScheduler::schedule_columns() {
  if (rereads_ && large_ && !scans_ && try_holding_columns()) return;
  const int64_t columns = rows() / s_.vector_width;
  s_.vectors = usual_vectors();
  // With one thread for each column, no totals have to be combined.
  const bool plenty = columns >= int64_t{kThreads} * 2 * target_.processors;
  set_across(plenty || length() <= int64_t{4} * s_.vectors ? kThreads
                                                           : threads_across(kColumnThreads));
  const int64_t chunks = column_chunks();
  s_.strategy = rereads_ && chunks == 1 ? Strategy::Persistent : Strategy::Loop;
  if (scans_ && !reduces_ && large_ && s_.threads_per_row > 1 && chunks > 2) {
    if (state_bytes_ > 0) return scan_states_down_columns();
    set_across(threads_across(
        s_.vector_width == ideal_width_ ? kMinRowThreads : kUnalignedColumns / s_.vector_width));
    s_.vectors = look_back_vectors();
    if (s_.threads_per_row < kThreads / kWarp) {  // a wide tile gains more from many blocks
      s_.vectors = std::min(s_.vectors, kMaxVectorsInFlight);
    } else if (column_chunks() > kTwoLevelChunks) {
      s_.vectors *= 2;
    }
    look_back(column_chunks());
  } else if (large_ || chunks >= kSlowColumnChunks) {
    try_splitting(chunks, kColumnSplitBlocks);
  }
}

// Combining a user's states between threads is costly, so a thread takes many steps of few columns.
// Looking back is costly too, so a block scans its columns alone if that keeps the device full.
void CudaScheduler::scan_states_down_columns() {
  const bool aligned = s_.vector_width == ideal_width_;
  const auto fit = [&](int vector_width, int across, int most_blocks) {
    ideal_width_ = s_.vector_width = std::min(s_.vector_width, vector_width);
    set_across(threads_across(across));
    const int totals = 3 * s_.vector_width * state_bytes_ / 4;
    set_resident_blocks(registers_for(bytes_held_in_scans(kernel_)) + totals + kStateRegisters,
                        most_blocks);
  };
  const int steps = std::min<int>(floor_pow2(kLookBackBytes / element_bytes_), kMaxVectorsInFlight);
  s_.vectors = std::max(steps / std::min(s_.vector_width, 2), 1);
  fit(2, kStateThreads, 2);
  if (aligned && fills_waves()) return;

  const bool narrow =
      std::ranges::any_of(accesses_, [](const VectorAccess& a) { return a.bytes < 4; });
  s_.vectors = steps;
  if (!aligned && !narrow) {  // a wide tile shares fewer sectors with its neighbours
    s_.threads = kMaxRowThreads;
    fit(1, kUnalignedColumns, 1);
    if (fills_waves()) return;
    s_.threads = kThreads;
  }
  fit(narrow && !tail_touches_memory(kernel_) ? 2 : 1, aligned ? kStateThreads : kWarp,
      aligned ? 3 : 2);
  s_.strategy = Strategy::LookBack;
  s_.splits = column_chunks();
}

}  // namespace vj
