// Schedules for the CPU, where a thread group is one thread and a vector is a strip. Nothing here
// depends on the number of cores, and so neither does the order of a sum.
#include <algorithm>

#include "schedule/access.h"
#include "schedule/cost.h"
#include "schedule/space.h"
#include "schedule/targets.h"

namespace vj {
namespace {

constexpr int kStrip = 1024;  // elements; a few such strips stay in L1, and each fills a page
constexpr int kNarrowStrip = 256, kTinyStrip = 32;  // of columns, which each have totals to clear
// A row up to this long is one strip, so that what one pass computes is there for the next.
constexpr int64_t kLongestHeldStrip = 1 << 14;
constexpr int64_t kStackBytes = 1 << 20;  // for held strips; a thread may have only twice that

constexpr int64_t kFewStores = 8, kManyStores = 32;  // each has a strip
constexpr int kLeastRepeated = 8;                    // instructions, for which columns are tried
constexpr double kWorthColumns = 0.8;                // of the time in memory's own order
constexpr int64_t kValuesOfPoint = 32;               // a point with more counts as several

constexpr int kTransposeSide = 64;  // of a transpose's tile, which then stays in L1
constexpr int64_t kLeastTransposeSide = 8;

constexpr int64_t kCpuSpan = 1 << 14;    // elements in a block worth giving to a thread
constexpr int64_t kLeastSpanSteps = 64;  // or adding up the spans' totals would be much of the work
constexpr int64_t kCpuTasks = 64;        // what long rows are split into
constexpr int64_t kEnoughTasks = 8;      // where having more would cost extra work

// For each element of a strip, in the copies that windows may need.
int64_t guarded_bytes(const Schedule& schedule) {
  int64_t bytes = 0;
  for (const Window& window : schedule.windows)
    bytes += window.is_bounded ? window.step * window.bytes : 0;
  return bytes;
}

// Predicated loads and 64-bit comparisons would keep a loop from vectorising.
void guard_by_strips(Schedule& schedule, const Kernel& kernel) {
  for (Window& window : schedule.windows) {
    guard_window(window, kernel, kStrip);
    window.is_bounded |= !window.conditions.empty();
  }
  for (size_t v = 0; v < kernel.values.size(); ++v) {
    const Value& value = kernel.values[v];
    schedule.values[v].interval = value.code == Opcode::Within && value.inputs.empty() &&
                                  (value.address.steps.back() & ~1) == 0;
  }
}

class CpuScheduler {
 public:
  CpuScheduler(Schedule& schedule, Kernel& kernel)
      : s_(schedule),
        kernel_(kernel),
        rows_(row_count(kernel.axes)),
        length_(row_length(kernel.axes)),
        inner_(kernel.axes.back().size),
        guarded_bytes_(guarded_bytes(schedule)),
        strip_(std::min(std::ssize(kernel.stores) > kManyStores  ? kTinyStrip
                        : std::ssize(kernel.stores) > kFewStores ? kNarrowStrip
                                                                 : kStrip,
                        static_cast<int>(floor_pow2(kStackBytes / (guarded_bytes_ + 1))))),
        scans_(kernel.count(Opcode::Scan)),
        rereads_(count_passes(kernel) > 1) {}

  bool try_transpose() {
    if (length_ < kCpuSpan || strip_ < kStrip || !s_.interleaved.empty() || guarded_bytes_ > 0)
      return false;
    const VectorAccesses accesses = vector_accesses(kernel_);
    const VectorAccesses transposed = find_transposed_loads(kernel_, accesses, kLeastTransposeSide);
    if (transposed.empty()) return false;
    for (const VectorAccess& access : transposed)
      s_.values[access.load].access = Access::Transposed;
    const int64_t height = kernel_.axes[kernel_.axes.size() - 2].size;
    s_.layout = Template::Transpose;
    s_.vector_width = kTransposeSide;
    s_.span = height;
    s_.splits = length_ / (height * inner_) * ceil_div(height, kTransposeSide) *
                ceil_div(inner_, kTransposeSide);
    return true;
  }

  void schedule_pointwise() {
    const int64_t share = floor_pow2(std::ssize(kernel_.values) / kValuesOfPoint);
    s_.vector_width = strip_;
    s_.span = std::max<int64_t>(kCpuSpan / share, strip_);
    s_.splits = ceil_div(length_, s_.span);
  }

  // One block, since two updates may be to one element.
  void schedule_scatter() {
    s_.vector_width = kStrip;
    s_.span = length_;
    vectorise_scatters(s_, kernel_, 1);
  }

  void schedule_rows() {
    s_.vector_width = strip_;
    s_.row_tiles = rows_;
    const int64_t whole = std::max<int64_t>(ceil_pow2(length_), kStrip);
    if (rereads_ && inner_ == length_ && whole <= kLongestHeldStrip &&
        whole * most_held_bytes() <= kStackBytes) {
      s_.vector_width = static_cast<int>(whole);
      s_.strategy = Strategy::Persistent;
    }
    split(kCpuSpan);
  }

  void schedule_columns() {
    const bool shares_out = scans_ == 0 || rows_ >= kEnoughTasks * kStrip;
    const bool wide = inner_ > kNarrowStrip && shares_out && !rereads_ && strip_ == kStrip;
    s_.vector_width =
        wide ? kStrip : std::min(inner_ > kTinyStrip ? kNarrowStrip : kTinyStrip, strip_);
    s_.row_tiles = rows_ / inner_ * ceil_div(inner_, s_.vector_width);
    split(std::max(kCpuSpan / std::min<int64_t>(inner_, s_.vector_width), kLeastSpanSteps));
  }

 private:
  // For each element of a row, if every value that varies along it were held.
  int64_t most_held_bytes() const {
    const std::vector<Timing> timings = time_values(kernel_);
    int64_t bytes = guarded_bytes_;
    for (size_t v = 0; v < timings.size(); ++v) {
      const Value& value = kernel_.values[v];
      if (timings[v].per_element || value.code == Opcode::Reduce) bytes += value.bytes();
    }
    for (const Store& store : kernel_.stores) bytes += size_of(kernel_.values[store.value].dtype);
    return bytes;
  }

  // Splits rows into spans of whole chunks. A scan then reads its input twice, so it must gain more
  // to pay.
  void split(int64_t chunk) {
    const bool lone_scan = scans_ == 1 && kernel_.count(Opcode::Reduce) == 0;
    if (rereads_ || (scans_ > 0 && !(lone_scan && 2 * s_.row_tiles < kEnoughTasks))) return;
    const int64_t chunks = ceil_div(length_, chunk);
    const int64_t spans = std::min(kCpuTasks / s_.row_tiles, chunks / 2);
    if (spans < (lone_scan ? kEnoughTasks : 2)) return;
    s_.strategy = lone_scan ? Strategy::LookBack : Strategy::Split;
    s_.span = ceil_div(chunks, spans) * chunk;
    s_.splits = ceil_div(length_, s_.span) * (lone_scan ? kCpuScanPhases : 1);
  }

  Schedule& s_;
  Kernel& kernel_;
  int64_t rows_, length_, inner_, guarded_bytes_;
  int strip_;
  int scans_;
  bool rereads_;  // it takes more than one pass
};

void arrange(Schedule& schedule, Kernel& kernel) {
  if (schedule.layout == Template::Cell) {
    schedule.row_tiles = schedule.span = row_count(kernel.axes);
    return;
  }
  schedule.windows = find_windows(kernel, false);
  schedule.interleaved = find_interleaved_stores(kernel, false);
  guard_by_strips(schedule, kernel);
  CpuScheduler scheduler(schedule, kernel);
  schedule.strategy = Strategy::Loop;
  if (schedule.layout == Template::Row) return scheduler.schedule_rows();
  if (schedule.layout == Template::Column) return scheduler.schedule_columns();
  if (kernel.count(Opcode::ScatterIndex) > 0) return scheduler.schedule_scatter();
  if (!scheduler.try_transpose()) scheduler.schedule_pointwise();
}

void build(Schedule& schedule, Kernel& kernel, const Target& target) {
  arrange(schedule, kernel);
  complete_schedule(schedule, kernel, target);
  schedule.cost = estimate(kernel, schedule, tally_of(kernel, schedule, false), target);
}

// Whether much that it computes stays the same along this axis, but not along the last.
bool repeats_along(const Kernel& kernel, size_t axis) {
  const std::vector<AxisSet> varying = varying_axes(kernel);
  int repeated = 0;
  for (size_t v = 0; v < varying.size(); ++v) {
    if ((varying[v] & axis_bit(axis)) == 0 && (varying[v] & axis_bit(kernel.axes.size() - 1)) != 0)
      repeated += instructions_of(kernel.values[v], {});
  }
  return repeated >= kLeastRepeated;
}

}  // namespace

// An elementwise kernel may also go down columns, and then computes once what stays the same there.
void schedule_for_cpu(Schedule& schedule, Kernel& kernel, const Target& target) {
  const bool has_choices = schedule.layout == Template::Pointwise &&
                           kernel.count(Opcode::ScatterIndex) == 0 && is_large(kernel);
  const Schedule plain = schedule;
  const Kernel given = has_choices ? kernel : Kernel{};
  build(schedule, kernel, target);
  double limit = kWorthColumns * schedule.cost.time;
  for (size_t axis = 0; axis + 1 < given.axes.size(); ++axis) {
    if (!repeats_along(given, axis)) continue;
    Kernel turned = given;
    for (size_t a = 0; a < turned.axes.size(); ++a) turned.axes[a].in_row = a == axis;
    Schedule columns = plain;
    columns.layout = Template::Column;
    columns.span = row_length(turned.axes);
    build(columns, turned, target);
    if (columns.cost.time >= limit) continue;
    limit = columns.cost.time;
    schedule = std::move(columns);
    kernel = std::move(turned);
  }
}

}  // namespace vj
