#include "schedule/schedule.h"

#include <set>

#include "schedule/access.h"
#include "schedule/passes.h"
#include "schedule/tally.h"
#include "schedule/targets.h"

namespace vj {
namespace {

Template template_for(const Kernel& kernel) {
  if (kernel.residence == Residence::Thread) return Template::Cell;
  if (kernel.residence == Residence::Plane) return Template::Plane;
  if (kernel.count(Opcode::CrossRowReduce) > 0) return Template::Rows;
  if (kernel.is_elementwise()) return Template::Pointwise;
  return kernel.axes.back().in_row ? Template::Row : Template::Column;
}

// That of the last scan. Any other that differs runs against it.
Order order_for(const Kernel& kernel) {
  Order order = Order::Any;
  for (const Value& value : kernel.values) {
    if (value.code == Opcode::Scan) order = value.reverse ? Order::Backward : Order::Forward;
  }
  return order;
}

void stage_dense_cells(Schedule& schedule, const Kernel& kernel) {
  for (size_t v = 0; v < kernel.values.size(); ++v) {
    const Value& value = kernel.values[v];
    if (value.is_direct_load() && dense_row_length(kernel.axes, value.address))
      schedule.values[v].access = Access::Staged;
  }
  for (size_t s = 0; s < kernel.stores.size(); ++s) {
    if (dense_row_length(kernel.axes, kernel.stores[s].address))
      schedule.stores[s] = Access::Staged;
  }
}

// Whatever varies along the row, and has no access yet, moves in vectors.
void choose_vector_accesses(Schedule& schedule, const Kernel& kernel, const Target& target) {
  const Access contiguous = target.is_cuda() ? Access::Vector : Access::InPlace;
  const std::vector<Timing> timings = time_values(kernel);
  for (size_t v = 0; v < kernel.values.size(); ++v) {
    Access& access = schedule.values[v].access;
    if (kernel.values[v].window >= 0) access = Access::Window;
    if (!kernel.values[v].is_direct_load() || !timings[v].per_element || access != Access::Scalar)
      continue;
    const int64_t step = kernel.values[v].address.steps.back();
    access = step == 0 ? Access::Broadcast : step == 1 ? contiguous : Access::Strided;
  }
  for (size_t s = 0; s < kernel.stores.size(); ++s) {
    const Store& store = kernel.stores[s];
    if (store.monoid != nullptr || !(store.per_element || kernel.is_cross_row(store))) continue;
    const int64_t step = store.address.steps.back();
    schedule.stores[s] = step == 0 || step == 1 ? Access::Vector : Access::Strided;
  }
  for (const Window& window : schedule.interleaved) {
    for (const int s : window.members) schedule.stores[s] = Access::Window;
  }
}

// The memory in which blocks publish their totals.
int64_t scratch_bytes_for(const Schedule& schedule, const Kernel& kernel) {
  const int64_t rows = row_count(kernel.axes), width = schedule.vector_width;
  int64_t words = 0;
  for (const Value& value : kernel.values) {
    if (value.code == Opcode::CrossRowReduce)
      words += schedule.row_tiles * round_up(row_length(kernel.axes), width);
    if (value.code == Opcode::Reduce && schedule.strategy == Strategy::Split)
      words += kTotalWords * schedule.splits * rows;
    if (value.code == Opcode::Scan && schedule.strategy == Strategy::LookBack)
      words += look_back_nodes(schedule.splits) * rows * value.bytes() / kFlaggedBytes;
  }
  return words * kScratchWordBytes;
}

}  // namespace

const Prologue* ProductSchedule::prologue_of(int node) const {
  for (const auto& prologue : prologues) {
    if (prologue && prologue->node() == node) return prologue.get();
  }
  return nullptr;
}

void vectorise_scatters(Schedule& schedule, const Kernel& kernel, int width) {
  for (size_t s = 0; s < kernel.stores.size(); ++s) {
    const int index = kernel.stores[s].index;
    if (index >= 0 && std::ranges::count(indirect_vectors(kernel, width), index) > 0)
      schedule.stores[s] = Access::Vector;
  }
}

void complete_schedule(Schedule& schedule, const Kernel& kernel, const Target& target) {
  if (schedule.layout == Template::Cell) {
    stage_dense_cells(schedule, kernel);
  } else {
    choose_vector_accesses(schedule, kernel, target);
    choose_passes(schedule, kernel);
  }
  schedule.scratch_bytes = scratch_bytes_for(schedule, kernel);
  schedule.clears_scratch =
      target.is_cuda() && schedule.strategy == Strategy::LookBack && schedule.scratch_bytes > 0;
  schedule.work = work_of(kernel);
}

Schedule choose_schedule(Kernel& kernel, const Target& target, int rank) {
  Schedule schedule{.layout = template_for(kernel), .order = order_for(kernel)};
  schedule.values.resize(kernel.values.size());
  schedule.stores.resize(kernel.stores.size(), Access::Scalar);
  schedule.span = row_length(kernel.axes);
  target.is_cuda() ? schedule_for_cuda(schedule, kernel, target, rank)
                   : schedule_for_cpu(schedule, kernel, target);
  return schedule;
}

bool can_run_backwards(const Schedule& schedule, const Target& target) {
  return target.is_cuda() && schedule.order == Order::Any && schedule.has_vectors() &&
         schedule.layout != Template::Rows;
}

size_t count_arguments(const Kernel& kernel, const Schedule& schedule) {
  constexpr size_t kGeometryWords = 18;
  size_t words = kGeometryWords + 2 * kernel.axes.size() + 3 * schedule.windows.size();
  std::set<Address> patterns;
  const auto note = [&](Address address) {
    address.offset = 0;
    const size_t strides = address.steps.size() + address.indirections.size();
    if (patterns.insert(std::move(address)).second) words += strides;
  };
  for (const Value& value : kernel.values) {
    if (value.addressed()) note(value.address);
    if (value.code == Opcode::Quotient) words += 2;
    if (value.code == Opcode::Within || value.code == Opcode::BorderIndex) words += 2;
    if (value.code == Opcode::Position || value.code == Opcode::Clamp ||
        value.code == Opcode::Remainder)
      ++words;
    if (value.node >= 0 && value.window < 0) ++words;
  }
  for (const Store& store : kernel.stores) note(store.address);
  return words + kernel.stores.size();
}

CallSchedule choose_call_schedule(const Kernel& prologue, const Kernel& epilogue) {
  CallSchedule schedule{needs_wide_index(prologue) || needs_wide_index(epilogue)};
  // The prologue reads each element once, so the caches are left to the call's own operands.
  for (const Value& value : prologue.values) {
    const bool streams = value.is_direct_load() && value.address.steps.back() == 1;
    schedule.prologue.push_back({streams ? Access::Streaming : Access::Scalar});
  }
  schedule.epilogue.resize(epilogue.values.size());
  return schedule;
}

}  // namespace vj
