// The schedules of scans in which blocks may look back: those of a few long rows, and those down
// columns. Such blocks wait for each other, which the costs do not cover.
#include "schedule/cuda/candidates.h"

namespace vj {
namespace {

constexpr int kLookBackBelow = 16;  // rows for each multiprocessor: with fewer, blocks share each
constexpr int kLookBackBytes = 128,
              kLookBackElements = 32;             // of a thread: long chunks look back less often
constexpr int kLoopBytes = 64, kMaxVectors = 16;  // of a thread, in flight

// A block that waits for others needs neighbours to keep memory busy, so its registers are bounded.
constexpr int kLookBackResident = 4;
constexpr int kLookBackRegisters = 32,
              kStateRegisters = 24;  // beside those for the elements that a thread holds
constexpr int kEdgeElements = 4;     // the edges of a peeled row take the registers of this many

constexpr int kTwoLevelChunks = kLookBackRadix * kLookBackRadix;  // more need a third level
constexpr int kFullWavesPercent = 70;                             // of the device, on average

// These lie side by side in a block.
constexpr int kLineThreads = 8;        // which fill a 128-byte line
constexpr int kStateThreads = 16;      // in a scan of a user's states
constexpr int kUnalignedColumns = 64;  // so that neighbouring blocks share few sectors

// Streamed in for each point of the space.
int element_bytes(const Kernel& kernel, const Schedule& schedule) {
  int bytes = streamed_bytes(kernel);
  for (const Window& window : schedule.windows) {
    const bool is_shifted = !kernel.values[window.members.front()].conditions().empty();
    bytes += is_shifted ? 0 : window.bytes * static_cast<int>(window.step);
  }
  return std::max({bytes, state_bytes(kernel) - size_of(kStateFlag), 2});
}

int look_back_vectors(const Kernel& kernel, const Schedule& s) {
  const int elements =
      std::min<int>(floor_pow2(kLookBackBytes / element_bytes(kernel, s)), kLookBackElements);
  return std::max(elements / s.vector_width, 1);
}

class ScanScheduler {
 public:
  ScanScheduler(Schedule& schedule, const Kernel& kernel, const Target& target)
      : s_(schedule),
        kernel_(kernel),
        target_(target),
        rows_(row_count(kernel.axes)),
        length_(row_length(kernel.axes)),
        element_bytes_(element_bytes(kernel, schedule)),
        state_bytes_(state_bytes(kernel)),
        is_aligned_(schedule.vector_width == widths_of(kernel, schedule, false).ideal) {
    s_.threads = kThreads;
  }

  // In chunks of equal size, unless it is a lone row, whose length should not choose the kernel.
  void schedule_rows() {
    const int64_t usual = look_back_vectors(kernel_, s_),
                  each = ceil_div(length_ / s_.vector_width, kThreads);
    s_.threads_per_row = kThreads;
    s_.row_tiles = rows_;
    s_.vectors = static_cast<int>(rows_ == 1 ? usual : ceil_div(each, (each + usual / 2) / usual));
    look_back(ceil_div(each, s_.vectors));
  }

  void schedule_columns() {
    const int in_flight =
        static_cast<int>(floor_pow2(kLoopBytes / (element_bytes_ * s_.vector_width)));
    s_.vectors = std::min(in_flight, is_large(kernel_) ? kMaxVectors : 4);
    // With one thread for each column, no totals have to be combined.
    const bool plenty = rows_ / s_.vector_width >= int64_t{kThreads} * 2 * target_.processors;
    set_across(plenty || length_ <= int64_t{4} * s_.vectors ? kThreads : threads_across(kWarp));
    s_.strategy =
        count_passes(kernel_) > 1 && chunks() == 1 ? Strategy::Persistent : Strategy::Loop;
    if (kernel_.count(Opcode::Reduce) > 0 || !is_large(kernel_) || s_.threads_per_row == 1 ||
        chunks() <= 2)
      return;
    if (state_bytes_ > 0) return scan_states_down_columns();
    set_across(threads_across(is_aligned_ ? kLineThreads : kUnalignedColumns / s_.vector_width));
    s_.vectors = look_back_vectors(kernel_, s_);
    if (s_.threads_per_row < kThreads / kWarp) {  // a wide tile gains more from many blocks
      s_.vectors = std::min(s_.vectors, kMaxVectors);
    } else if (chunks() > kTwoLevelChunks) {
      s_.vectors *= 2;
    }
    look_back(chunks());
  }

 private:
  int64_t chunks() const { return ceil_div(length_, int64_t{s_.threads_per_row} * s_.vectors); }

  // Up to `most`, but fewer if the last block would leave many idle.
  int64_t threads_across(int64_t most) const {
    const int64_t columns = rows_ / s_.vector_width;
    int64_t across = std::min(ceil_pow2(columns), most);
    while (across > kLineThreads && round_up(columns, across) * 2 > columns * 3) across /= 2;
    return across;
  }

  void set_across(int64_t across) {
    s_.threads_per_row = static_cast<int>(s_.threads / across);
    while (across > 1 && !fits_shared_memory(s_, kernel_)) across /= 2, s_.threads_per_row *= 2;
    s_.row_tiles = ceil_div(rows_ / s_.vector_width, across);
  }

  // Asks for as many blocks on a multiprocessor as should fit without spilling, up to `most`.
  void set_resident_blocks(int other_registers, int most) {
    const int elements = s_.vectors * s_.vector_width + (s_.peeled ? kEdgeElements : 0);
    const int registers = elements * bytes_held_in_scans(kernel_) / 4 + other_registers;
    s_.resident_blocks = std::clamp(kProcessorRegisters / (s_.threads * registers), 1, most);
  }

  void look_back(int64_t splits) {
    s_.strategy = Strategy::LookBack;
    s_.splits = splits;
    // A thread of a Column kernel also has a prefix, a total and a carry for each of its rows.
    const int totals = s_.layout == Template::Column ? 3 * s_.vector_width : 0;
    const int states = (s_.vectors + 3) * state_bytes_;  // with a prefix for each vector
    set_resident_blocks((totals * bytes_held_in_scans(kernel_) + states) / 4 + kLookBackRegisters,
                        kLookBackResident);
  }

  bool fills_waves() const {
    const int64_t wave = int64_t{s_.resident_blocks} * target_.processors;
    return s_.row_tiles * 100 >= round_up(s_.row_tiles, wave) * kFullWavesPercent;
  }

  // Combining a user's states between threads is costly, so a thread takes many steps of few
  // columns. Looking back is costly too, so a block scans its columns alone if that keeps the
  // device full.
  void scan_states_down_columns() {
    const auto fit = [&](int vector_width, int across, int most_blocks) {
      s_.vector_width = std::min(s_.vector_width, vector_width);
      set_across(threads_across(across));
      set_resident_blocks(3 * s_.vector_width * state_bytes_ / 4 + kStateRegisters, most_blocks);
    };
    const int steps = std::min<int>(floor_pow2(kLookBackBytes / element_bytes_), kMaxVectors);
    s_.vectors = std::max(steps / std::min(s_.vector_width, 2), 1);
    fit(2, kStateThreads, 2);
    if (is_aligned_ && fills_waves()) return;

    const bool narrow = std::ranges::any_of(vector_accesses(kernel_),
                                            [](const VectorAccess& a) { return a.bytes < 4; });
    s_.vectors = steps;
    if (!is_aligned_ && !narrow) {  // a wide tile shares fewer sectors with its neighbours
      s_.threads = 2 * kThreads;
      fit(1, kUnalignedColumns, 1);
      if (fills_waves()) return;
      s_.threads = kThreads;
    }
    fit(narrow && !tail_touches_memory(kernel_) ? 2 : 1, is_aligned_ ? kStateThreads : kWarp,
        is_aligned_ ? 3 : 2);
    s_.strategy = Strategy::LookBack;
    s_.splits = chunks();
  }

  Schedule& s_;
  const Kernel& kernel_;
  const Target& target_;
  int64_t rows_, length_;
  int element_bytes_, state_bytes_;
  bool is_aligned_;
};

}  // namespace

bool is_long_scan(const Kernel& kernel, const Schedule& s, const Target& target) {
  if (kernel.count(Opcode::Scan) == 0 || s.layout == Template::Cell) return false;
  if (s.layout == Template::Column) return true;
  const int64_t rows = row_count(kernel.axes), vectors = row_length(kernel.axes) / s.vector_width;
  return kernel.count(Opcode::Reduce) == 0 && kernel.residence == Residence::Any &&
         rows < int64_t{kLookBackBelow} * target.processors &&
         vectors > 2 * kThreads * look_back_vectors(kernel, s);
}

void schedule_long_scan(Schedule& schedule, const Kernel& kernel, const Target& target) {
  ScanScheduler scheduler(schedule, kernel, target);
  schedule.layout == Template::Column ? scheduler.schedule_columns() : scheduler.schedule_rows();
}

}  // namespace vj
