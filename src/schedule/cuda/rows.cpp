#include "schedule/cuda/scheduler.h"

namespace vj {
namespace {

constexpr int kSmallBlock = 128;      // for rows that a warp or less holds
constexpr int kMinBlockBytes = 4096;  // with less, starting blocks takes longer than moving it
constexpr int kHeldBytes = 128;       // of a row in a thread, and at most twice as many
constexpr int kMaxCluster = 8;
constexpr int kManyTotals = 12;
constexpr int kMinRowsToBlock = 4;  // or totals across rows would be more traffic than the rows

// These count blocks or rows for each multiprocessor.
constexpr int kRowSplitBlocks = 64;
constexpr int kLookBackBelow = 16;  // with fewer rows, blocks share each scan
constexpr int kClusterResident = 3;
constexpr int kMaxResident = 32;

// What a thread needs beside the registers for the elements that it holds.
constexpr int kClusterRegisters = 16, kLateRegisters = 16, kCrossRowRegisters = 40;
constexpr int kSpareBytes = 4;  // of weights for each element, which those leave room for

}  // namespace

// Enough threads for each to hold about the usual number of vectors.
int64_t CudaScheduler::usual_threads_per_row() const {
  const int64_t vectors = row_vectors();
  return std::max(ceil_pow2(ceil_div(vectors, usual_vectors() * 3 / 2)),
                  std::min<int64_t>(ceil_pow2(vectors), kMinRowThreads));
}

void CudaScheduler::set_threads(int64_t per_row, int64_t per_block) {
  s_.threads_per_row = static_cast<int>(per_row);
  s_.threads = static_cast<int>(per_block);
  s_.vectors = static_cast<int>(ceil_div(row_vectors(), per_row));
  s_.row_tiles = ceil_div(rows(), std::max<int64_t>(per_block / per_row, 1));
}

void CudaScheduler::set_threads_per_row(int64_t per_row) {
  if (per_row > kWarp) return set_threads(per_row, per_row);
  int moved = 0;
  for (const VectorAccess& access : accesses_) moved += access.streams() ? access.bytes : 0;
  const int64_t enough = large_ ? kMinBlockBytes * per_row / (length() * std::max(moved, 2)) : 1;
  set_threads(per_row, std::clamp<int64_t>(ceil_pow2(enough), kSmallBlock, kMaxRowThreads));
}

// Elements are held as they were loaded, or widened once. A shifted vector takes the registers of
// two until it is aligned.
int CudaScheduler::cluster_registers() const {
  int bytes = 0;
  for (const VectorAccess& access : accesses_) {
    const bool shifted = s_.peeled && !is_in_phase(kernel_.axes, access, ideal_width_);
    if (access.is_load() && access.streams()) bytes += access.bytes * (shifted ? 2 : 1);
  }
  return registers_for(std::max(bytes, 4)) + kClusterRegisters +
         (std::ranges::none_of(s_.values, &ValueSchedule::late) ? 0 : kLateRegisters);
}

// Rows that take several passes stay in the registers of a warp, a block or a cluster.
void CudaScheduler::hold_rows() {
  const int64_t vectors = row_vectors();
  const int held = vectors_for(kHeldBytes, kHeldElements / s_.vector_width);
  // A block prefetches, so its threads can hold half as much, which compiles faster.
  const bool halves =
      usual_threads_per_row() > kWarp && ceil_div(vectors, usual_threads_per_row()) % 2 == 0;
  const int64_t usual = usual_threads_per_row() * (halves ? 2 : 1);
  const int64_t per_row =
      std::max(std::min<int64_t>(usual, kThreads), ceil_pow2(ceil_div(vectors, held)));
  set_threads_per_row(std::min<int64_t>(per_row, kMaxRowThreads));
  if (per_row <= kMaxRowThreads || kernel_.residence != Residence::Any) return;

  // Combining totals across a cluster is slow, so its threads hold more.
  const int blocks = target_.has_clusters() ? kMaxCluster : 1;
  const int most = vectors_for(kHeldBytes, 2 * kHeldElements / s_.vector_width);
  if (vectors > int64_t{blocks} * kMaxRowThreads * held * 2) {
    s_.strategy = Strategy::Loop;
    s_.vectors = usual_vectors();
  } else if (blocks > 1) {
    for (const VectorAccess& access : accesses_) {
      if (access.is_load() && !access.streams()) s_.values[access.load].late = true;
    }
    set_threads(std::min<int64_t>(ceil_pow2(ceil_div(vectors, most)), blocks * kThreads), kThreads);
    if (cluster_registers() > kProcessorRegisters / kMaxRowThreads)
      set_threads(blocks * kMaxRowThreads, kMaxRowThreads);
    set_resident_blocks(cluster_registers(), kClusterResident);
  }
}

void CudaScheduler::hold_cross_row_totals() {
  const int64_t least = s_.peeled ? kWarp : 1;
  const int64_t per_row = std::clamp<int64_t>(usual_threads_per_row(), least, kMaxRowThreads);
  set_threads(per_row, std::max<int64_t>(per_row, kWarp));
  int bytes = element_bytes_;
  for (const Value& value : kernel_.values)
    bytes += value.code == Opcode::CrossRowReduce ? size_of(value.dtype) : 0;
  int weights = 0;
  for (const VectorAccess& access : accesses_)
    weights += access.is_load() && !access.streams() ? access.bytes : 0;
  bytes += std::max(weights - kSpareBytes, 0);
  const int totals = 2 * std::max(kernel_.count(Opcode::Reduce) - 2, 0);
  set_resident_blocks(registers_for(bytes) + totals + kCrossRowRegisters, kMaxResident);
  // Each quarter of a multiprocessor has its own registers, and holds whole warps.
  s_.resident_blocks -= s_.resident_blocks % std::max(4 * kWarp / s_.threads, 1);
  s_.resident_blocks = std::max(s_.resident_blocks, 1);
  s_.row_tiles = std::min<int64_t>(ceil_div(s_.row_tiles, kMinRowsToBlock),
                                   int64_t{s_.resident_blocks} * target_.processors);
  if (s_.peeled)
    s_.row_tiles = std::max<int64_t>(s_.row_tiles / s_.vector_width, 1) * s_.vector_width;
}

// Rows that take one pass.
void CudaScheduler::stream_rows() {
  // A lone row's length is its array's size, which should not choose the kernel.
  const bool lone = rows() == 1;
  // Each total is combined across the group, so with many the group is one warp.
  if (kernel_.count(Opcode::Reduce) >= kManyTotals && !scans_ && !s_.peeled &&
      rows() >= int64_t{kLookBackBelow} * target_.processors && usual_threads_per_row() > kWarp) {
    set_threads(kWarp, kSmallBlock);
    s_.vectors = usual_vectors();
    s_.strategy = Strategy::Loop;
    return;
  }
  if (!lone && usual_threads_per_row() <= kMaxRowThreads)
    return set_threads_per_row(usual_threads_per_row());
  set_threads_per_row(kThreads);

  const bool few = rows() < int64_t{kLookBackBelow} * target_.processors;
  const bool looks_back = scans_ && !reduces_ && few && s_.vectors > 2 * look_back_vectors();
  const int usual = looks_back ? look_back_vectors() : usual_vectors();
  const int64_t even = std::max((s_.vectors + usual / 2) / usual, 1);  // chunks of equal size
  s_.vectors = lone ? usual : static_cast<int>(ceil_div(s_.vectors, even));
  const int64_t chunks = ceil_div(row_vectors(), int64_t{kThreads} * s_.vectors);
  if (looks_back || (!scans_ && !reduces_)) {
    look_back(chunks);
  } else {
    s_.strategy = Strategy::Loop;
    try_splitting(chunks, kRowSplitBlocks);
  }
}

}  // namespace vj
