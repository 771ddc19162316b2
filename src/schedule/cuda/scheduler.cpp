#include "schedule/cuda/scheduler.h"

#include "schedule/space.h"

namespace vj {
namespace {

constexpr int kBytesInFlight = 64;  // for each thread
// Loads that are broadcast along a short axis add little traffic, but take registers.
constexpr int kFewVisits = 8;
constexpr int kMaxLoadedBytes = 256;
constexpr int kStateVectorBytes = 64;  // a thread has several vectors of a user's states at once
// About what memory delivers in its latency. Several times as much is slower than none.
constexpr int kPrefetchBytes = 1 << 20;

constexpr int kMinPeeledRow = 65;
constexpr int kMinPeeledPoints = 256;  // a shorter last axis is better merged with the others
constexpr int kEdgeElements = 4;       // the edges of a peeled row take the registers of this many

constexpr int kSplitBelow = 6;      // blocks for each multiprocessor: with fewer, rows are split
constexpr int kMinSplitChunks = 2;  // of a block

// A block that waits for others needs neighbours to keep memory busy, so its registers are bounded.
constexpr int kLookBackResident = 4;
constexpr int kLookBackRegisters = 32;  // beside those for the elements that a thread holds

}  // namespace

CudaScheduler::CudaScheduler(Schedule& schedule, Kernel& kernel, const Target& target)
    : s_(schedule),
      kernel_(kernel),
      target_(target),
      state_bytes_(state_bytes(kernel)),
      scans_(kernel.count(Opcode::Scan) > 0),
      reduces_(kernel.count(Opcode::Reduce) > 0),
      rereads_(count_passes(kernel) > 1),
      large_(point_count(kernel.axes) >= kLargeSpace) {
  schedule.threads = kThreads;
  schedule.wide_index = needs_wide_index(kernel);
  choose_vector_width();
}

// No access is wider than 16 bytes for each thread, unless it is so for one element.
void CudaScheduler::choose_vector_width() {
  accesses_ = vector_accesses(kernel_);
  ideal_width_ = std::min<int>(ideal_width(kernel_, accesses_),
                               floor_pow2(kStateVectorBytes / std::max(state_bytes_, 1)));
  element_bytes_ = loaded_bytes_ = 0;
  for (const VectorAccess& access : accesses_) {
    if (access.is_load() && access.streams()) element_bytes_ += access.bytes;
    if (access.is_load() && access.visits(kernel_.axes) <= kFewVisits)
      loaded_bytes_ += access.bytes;
  }
  for (const Window& window : s_.windows) {
    const int bytes = window.bytes * static_cast<int>(window.step);
    element_bytes_ += bytes;
    loaded_bytes_ +=
        window.bytes * static_cast<int>(std::max(window.step, std::ssize(window.members)));
  }
  for (const auto* windows : {&s_.windows, &s_.interleaved}) {
    for (const Window& window : *windows) {
      const int64_t bytes = window.bytes * std::max<int64_t>(window.step, 1);
      ideal_width_ = std::min<int>(ideal_width_, floor_pow2(kVectorBytes / bytes));
    }
  }
  element_bytes_ = std::max({element_bytes_, state_bytes_ - size_of(kStateFlag), 2});
  const int aligned = aligned_width(kernel_.axes, kernel_.axes.size() - 1, accesses_, ideal_width_);
  s_.vector_width = aligned == ideal_width_ || large_ ? aligned : 1;
}

void CudaScheduler::find_neighbours() {
  s_.windows = find_windows(kernel_, true);
  s_.interleaved = find_interleaved_stores(kernel_);
  if (!s_.windows.empty() || !s_.interleaved.empty()) choose_vector_width();
}

void CudaScheduler::run() {
  if (s_.layout == Template::Cell || (s_.layout == Template::Row && large_ && has_short_rows()))
    return schedule_cells();
  find_neighbours();
  schedule_vectors();
  for (Window& window : s_.windows) align_window(window, kernel_, s_.vector_width);
  for (Window& window : s_.interleaved) {
    align_interleaved_store(window, kernel_, s_.vector_width);
    const auto elements = static_cast<int>(window.step) * s_.vector_width;
    if (s_.layout == Template::Pointwise && large_ && elements > window.unit)
      s_.staged_bytes = std::max(s_.staged_bytes, elements * window.bytes);
  }
  choose_tail_and_index();
  if (large_) choose_prefetches();
  if (s_.vector_width > 1) vectorise_indirect_accesses();
}

void CudaScheduler::schedule_vectors() {
  if (s_.layout == Template::Column) return schedule_columns();
  if (s_.layout == Template::Pointwise && try_transpose()) return;
  try_peeling();
  if (s_.layout == Template::Pointwise) return schedule_pointwise();
  if (s_.layout == Template::Rows) return hold_cross_row_totals();
  if (rereads_ || kernel_.residence == Residence::Block) return hold_rows();
  stream_rows();
}

// A pointwise kernel becomes a kernel of rows, so that each has its own edges.
void CudaScheduler::try_peeling() {
  Axes& axes = kernel_.axes;
  const bool points = s_.layout == Template::Pointwise;
  const bool suits = points ? axes.back().size >= kMinPeeledPoints
                            : axes.back().size == length() && length() >= kMinPeeledRow;
  if (!large_ || s_.vector_width == ideal_width_ || !suits || !s_.windows.empty() ||
      !allows_peeling(kernel_, accesses_, ideal_width_))
    return;
  s_.peeled = true;
  s_.vector_width = ideal_width_;
  for (const VectorAccess& access : accesses_) {
    if (!is_in_phase(axes, access, ideal_width_)) s_.values[access.load].access = Access::Shifted;
  }
  if (!points) return;
  s_.layout = Template::Row;
  for (size_t a = 0; a + 1 < axes.size(); ++a) axes[a].in_row = false;
}

void CudaScheduler::choose_tail_and_index() {
  // Such as a convolution, whose space is far larger than its arrays.
  const bool only_totals = reduces_ && s_.layout != Template::Rows && !s_.peeled &&
                           std::ranges::none_of(kernel_.stores, &Store::per_element);
  if (only_totals) s_.wide_index = needs_wide_index(kernel_, false);
  if (!tail_touches_memory(kernel_)) return;
  // A branch around each vector would keep its loads from being issued together with the others'.
  // It would also hide from the compiler that the states of a scan are never empty.
  const bool clamps = s_.layout == Template::Pointwise ||
                      ((scans_ || only_totals) && kernel_.count(Opcode::Check) == 0);
  s_.tail = clamps ? Tail::Clamped : Tail::Skipped;
}

// Only for blocks that stop loading while they wait for each other. The rest would be slowed.
void CudaScheduler::choose_prefetches() {
  const bool looks_back = s_.strategy == Strategy::LookBack && scans_;
  const bool held = s_.layout == Template::Row && s_.strategy == Strategy::Persistent && rereads_ &&
                    s_.threads_per_row > kWarp;
  // A block that takes many rows asks for its next one.
  const bool takes_turns = s_.layout == Template::Rows && s_.threads_per_row > kWarp &&
                           !s_.peeled && count_passes(kernel_) > 2;
  if (!(looks_back || held || takes_turns) || s_.vector_width < ideal_width_) return;
  for (const VectorAccess& access : accesses_) {
    if (access.is_load() && access.streams() && access.address->steps.back() == 1)
      s_.values[access.load].prefetched = true;
  }
  if (takes_turns) return;
  s_.prefetch_distance =
      ceil_div(kPrefetchBytes, int64_t{s_.threads} * s_.vectors * vector_bytes());
}

void CudaScheduler::vectorise_indirect_accesses() {
  for (const int v : indirect_vectors(kernel_, s_.vector_width)) {
    if (kernel_.values[v].is_gather()) s_.values[v].access = Access::Gathered;
  }
  vectorise_scatters(s_, kernel_, s_.vector_width);
}

int CudaScheduler::vectors_for(int bytes, int most) const {
  return static_cast<int>(std::min<int64_t>(floor_pow2(bytes / vector_bytes()), most));
}

int CudaScheduler::vectors_in_flight(int most) const {
  const int64_t fitting =
      floor_pow2(kMaxLoadedBytes / std::max(loaded_bytes_ * s_.vector_width, 1));
  return std::min(vectors_for(kBytesInFlight, most), static_cast<int>(fitting));
}

int CudaScheduler::registers_for(int bytes_each) const {
  return (s_.vectors * s_.vector_width + (s_.peeled ? kEdgeElements : 0)) * bytes_each / 4;
}

// Asks for as many blocks on a multiprocessor as should fit without spilling, up to `most`.
void CudaScheduler::set_resident_blocks(int registers, int most) {
  s_.resident_blocks = std::clamp(kProcessorRegisters / (s_.threads * registers), 1, most);
}

// Shares each row's chunks between blocks, until those fill the device.
void CudaScheduler::try_splitting(int64_t chunks, int64_t blocks_each) {
  const int64_t enough = std::min<int64_t>(kCounterCount, kSplitBelow * target_.processors);
  if (scans_ || rereads_ || s_.row_tiles >= enough) return;
  const int64_t splits =
      std::min(blocks_each * target_.processors / s_.row_tiles, chunks / kMinSplitChunks);
  if (splits < 2) return;
  s_.strategy = Strategy::Split;
  s_.splits = ceil_div(chunks, ceil_div(chunks, splits));
}

void CudaScheduler::look_back(int64_t chunks) {
  s_.strategy = Strategy::LookBack;
  s_.splits = chunks;
  if (!scans_) return;
  // A thread of a Column kernel also has a prefix, a total and a carry for each of its rows.
  const int totals = s_.layout == Template::Column ? 3 * s_.vector_width : 0;
  const int bytes = bytes_held_in_scans(kernel_);
  const int states = (s_.vectors + 3) * state_bytes_;  // with a prefix for each vector
  set_resident_blocks(registers_for(bytes) + (totals * bytes + states) / 4 + kLookBackRegisters,
                      kLookBackResident);
}

void schedule_for_cuda(Schedule& schedule, Kernel& kernel, const Target& target) {
  CudaScheduler(schedule, kernel, target).run();
}

}  // namespace vj
