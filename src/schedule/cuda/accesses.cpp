// How each load and store of a GPU kernel reaches memory, beyond what its strides say.
#include <map>

#include "schedule/cuda/candidates.h"

namespace vj {
namespace {

constexpr int kStateVectorBytes = 64;  // a thread has several vectors of a user's states at once
// About what memory delivers in its latency. Several times as much is slower than none.
constexpr int kPrefetchBytes = 1 << 20;
// Of loads that share a pointer. Their distances are compiled in, so a few that are far apart, as
// two slices may be, keep their own.
constexpr size_t kLeastSharing = 4;
constexpr int64_t kMaxSharedDistance = 128;

void choose_tail_and_index(Schedule& s, const Kernel& kernel) {
  // Such as a convolution, whose space is far larger than its arrays.
  const bool only_totals = kernel.count(Opcode::Reduce) > 0 && s.layout != Template::Rows &&
                           !s.peeled && std::ranges::none_of(kernel.stores, &Store::per_element);
  if (only_totals) s.wide_index = needs_wide_index(kernel, false);
  if (!tail_touches_memory(kernel)) return;
  // A branch around each vector would keep its loads from being issued together with the others'.
  // It would also hide from the compiler that the states of a scan are never empty.
  const bool repeats = s.layout != Template::Transpose && !s.peeled && kernel.is_elementwise();
  const bool may_clamp = kernel.count(Opcode::Scan) > 0 || only_totals ||
                         s.layout == Template::Column || s.layout == Template::Transpose;
  s.tail = repeats                                         ? Tail::Repeated
           : may_clamp && kernel.count(Opcode::Check) == 0 ? Tail::Clamped
                                                           : Tail::Skipped;
}

void choose_windows(Schedule& s, const Kernel& kernel) {
  for (Window& window : s.windows) align_window(window, kernel, s.vector_width);
  for (const int v : choose_by_address(s.windows, kernel)) s.values[v].by_address = true;
  for (Window& window : s.interleaved) {
    align_interleaved_store(window, kernel, s.vector_width);
    const auto elements = static_cast<int>(window.step) * s.vector_width;
    const bool is_whole_warp =
        s.layout != Template::Transpose && s.tail != Tail::Skipped && !s.peeled;
    if (kernel.is_elementwise() && is_whole_warp && is_large(kernel) && elements > window.unit)
      s.staged_bytes = std::max(s.staged_bytes, elements * window.bytes);
  }
}

using Loads = std::map<int64_t, int>;  // by offset

void share_pointer(Schedule& s, const Kernel& kernel, const std::vector<Timing>& timings,
                   const Loads& loads) {
  const auto [start, leader] = *loads.begin();
  const Value& first = kernel.values[leader];
  if (loads.size() < (first.is_gather() ? 2 : kLeastSharing)) return;
  const int bytes = size_of(first.dtype);
  const bool is_scalar =
      s.values[leader].access == Access::Scalar &&
      (first.is_gather() || !timings[leader].per_element || first.address.steps.back() == 0);
  const bool is_dense = 2 * std::ssize(loads) > loads.rbegin()->first - start + 1;
  const int unit =
      is_scalar && is_dense ? largest_unit(first.address, bytes, first.alignment / bytes, 1) : 1;
  for (const auto& [offset, v] : loads) {
    s.values[v].origin = start & -int64_t{unit};
    s.values[v].unit = unit;
  }
}

// Such as the entries of a small matrix, or the fields of a gathered record.
void share_pointers(Schedule& s, const Kernel& kernel) {
  std::map<std::pair<int, Address>, Loads> neighbours;
  const std::vector<Timing> timings = time_values(kernel);
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Value& load = kernel.values[v];
    if (load.code != Opcode::Load || load.window >= 0 || !load.conditions().empty()) continue;
    neighbours[{load.node, {0, load.address.steps, load.address.indirections}}]
              [load.address.offset] = v;
  }
  for (const auto& [array, loads] : neighbours) {
    for (auto first = loads.begin(); first != loads.end();) {
      const auto end = loads.upper_bound(first->first + kMaxSharedDistance);
      share_pointer(s, kernel, timings, {std::exchange(first, end), end});
    }
  }
}

// Where a thread divides by one number several times.
void share_reciprocals(Schedule& s, const Kernel& kernel) {
  const std::vector<Timing> timings = time_values(kernel);
  std::map<int, std::vector<int>> quotients;  // by divisor
  for (int v = 0; v < std::ssize(kernel.values); ++v) {
    const Value& value = kernel.values[v];
    if (timings[v].per_element && value.is_float_division())
      quotients[value.inputs[1]].push_back(v);
  }
  for (const auto& [divisor, users] : quotients) {
    const size_t each = !timings[divisor].per_element ? kLeastSharing : s.vector_width;
    for (const int v : users) s.values[v].reciprocal = each * users.size() >= kLeastSharing;
  }
}

}  // namespace

Widths widths_of(const Kernel& kernel, const Schedule& schedule, bool splits_cached_loads) {
  const VectorAccesses accesses = vector_accesses(kernel);
  int64_t ideal =
      std::min<int64_t>(ideal_width(kernel, accesses, splits_cached_loads),
                        floor_pow2(kStateVectorBytes / std::max(state_bytes(kernel), 1)));
  for (const auto* windows : {&schedule.windows, &schedule.interleaved}) {
    for (const Window& window : *windows)
      ideal = std::min(
          ideal, floor_pow2(kVectorBytes / (window.bytes * std::max<int64_t>(window.step, 1))));
  }
  const auto width = static_cast<int>(ideal);
  return {width, aligned_width(kernel.axes, kernel.axes.size() - 1, accesses, width)};
}

void choose_accesses(Schedule& s, const Kernel& kernel) {
  for (const VectorAccess& access : s.peeled ? vector_accesses(kernel) : VectorAccesses()) {
    if (!is_in_phase(kernel.axes, access, s.vector_width))
      s.values[access.load].access = Access::Shifted;
  }
  choose_tail_and_index(s, kernel);
  choose_windows(s, kernel);
  if (s.vector_width > 1 && !s.peeled) {
    for (size_t v = 0; v < kernel.values.size(); ++v)
      s.values[v].uniform = is_uniform(kernel.values[v], kernel.axes, s.vector_width);
    for (const int v : indirect_vectors(kernel, s.vector_width)) {
      if (kernel.values[v].is_gather()) s.values[v].access = Access::Gathered;
    }
    vectorise_scatters(s, kernel, s.vector_width);
  }
  if (!is_large(kernel)) return;
  share_pointers(s, kernel);
  share_reciprocals(s, kernel);
}

// Blocks that stop loading while they wait for each other prefetch. The rest would be slowed.
void choose_early_and_late_loads(Schedule& s, const Kernel& kernel) {
  const VectorAccesses accesses = vector_accesses(kernel);
  for (const VectorAccess& access : accesses) {
    if (s.cluster() > 1 && access.is_load() && !access.streams()) s.values[access.load].late = true;
  }
  const int passes = count_passes(kernel);
  const bool looks_back = s.strategy == Strategy::LookBack && kernel.count(Opcode::Scan) > 0;
  const bool is_block = s.threads_per_row > kWarp;
  const bool held =
      s.layout == Template::Row && s.strategy == Strategy::Persistent && passes > 1 && is_block;
  // A block that takes many rows asks for its next one.
  const bool takes_turns = s.layout == Template::Rows && is_block && !s.peeled && passes > 2;
  if (!is_large(kernel) || !(looks_back || held || takes_turns) ||
      s.vector_width < widths_of(kernel, s, false).ideal)
    return;
  int bytes = 0;
  for (const VectorAccess& access : accesses) {
    if (!access.is_load() || !access.streams() || access.address->steps.back() != 1) continue;
    s.values[access.load].prefetched = true;
    bytes += access.bytes;
  }
  if (!takes_turns && bytes > 0)
    s.prefetch_distance =
        ceil_div(kPrefetchBytes, int64_t{s.threads} * s.vectors * s.vector_width * bytes);
}

}  // namespace vj
