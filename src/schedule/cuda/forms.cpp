// The templates and vectors that a kernel could have.
#include "schedule/cuda/candidates.h"

namespace vj {
namespace {

constexpr int kMinPeeledRow = 65;
constexpr int kMinElementwiseRow = 128;  // a shorter last axis is better merged with the others
constexpr size_t kLongKernel = 64;       // in values
constexpr size_t kMaxRearrangedValues = 200;  // a thread takes one vector of a longer kernel

// An elementwise kernel may be one long row. Or a thread may keep to one axis, and then has what
// does not change along it for all its vectors: the last axis as a row, or another as a column.
void arrange(const Form& form, Schedule& schedule, Kernel& kernel) {
  schedule.layout = form.layout;
  for (int a = 0; form.axis >= 0 && a < std::ssize(kernel.axes); ++a)
    kernel.axes[a].in_row = a == form.axis;
  schedule.windows = find_windows(kernel, true);
  schedule.interleaved = find_interleaved_stores(kernel, true);
}

// Along which a gathered or clamped index may change.
AxisSet axes_of_indices(const Kernel& kernel) {
  const std::vector<AxisSet> varying = varying_axes(kernel);
  AxisSet found = 0;
  for (size_t v = 0; v < varying.size(); ++v)
    found |= kernel.values[v].code == Opcode::Clamp ? varying[v] : 0;
  return kernel.count(Opcode::ScatterIndex) > 0 ? every_axis(kernel.axes) : found;
}

bool can_peel(const Kernel& kernel, const Schedule& schedule, int width) {
  const int64_t length = row_length(kernel.axes);
  return (schedule.layout == Template::Row || schedule.layout == Template::Rows) &&
         kernel.axes.back().size == length && length >= kMinPeeledRow && schedule.windows.empty() &&
         allows_peeling(kernel, vector_accesses(kernel), width);
}

void add_vector_forms(std::vector<Form>& forms, Form form, Kernel kernel, Schedule schedule) {
  arrange(form, schedule, kernel);
  const auto [ideal, aligned] = widths_of(kernel, schedule, false);
  const bool scans = kernel.count(Opcode::Scan) > 0, rereads = count_passes(kernel) > 1;
  const auto add = [&](int width, bool peeled) {
    form.vector_width = width;
    form.peeled = peeled;
    const bool must_hold = kernel.residence == Residence::Block;
    for (const bool holds : {true, false}) {
      form.holds_rows = holds;
      if (holds ? rereads || must_hold : !must_hold) forms.push_back(form);
    }
  };
  if (!is_large(kernel)) return add(aligned == ideal ? ideal : 1, false);
  const bool peels = aligned < ideal && can_peel(kernel, schedule, ideal);
  if (peels) add(ideal, true);
  if (peels && scans) return;
  // With one axis, a row is the same as the whole.
  if (form.layout == Template::Row && form.axis == 0) return;
  add(aligned, false);
  if (scans) {  // a user's states take many registers for each column
    const bool has_states = form.layout == Template::Column && state_bytes(kernel) > 0;
    for (int width = aligned / 2; has_states && width > 0; width /= 2) add(width, false);
    return;
  }
  if (const int wider = widths_of(kernel, schedule, true).aligned; wider > aligned)
    add(wider, false);
  // Narrower vectors need fewer registers.
  const bool is_heavy = (form.layout == Template::Column && kernel.count(Opcode::Reduce) != 1) ||
                        kernel.count(Opcode::Clamp) > 0 || !schedule.windows.empty() ||
                        kernel.values.size() > kLongKernel;
  if (aligned > 1 && is_heavy) add(aligned / 2, false);
  if (aligned > 2 && form.axis >= 0 && kernel.count(Opcode::Clamp) > 0 &&
      indirect_vectors(kernel, aligned).empty())
    add(1, false);
}

}  // namespace

std::vector<Form> forms_of(const Kernel& kernel, const Schedule& plain) {
  if (plain.layout == Template::Cell) return cell_forms(kernel);
  if (plain.layout == Template::Plane) return plane_forms(kernel);
  std::vector<Form> forms;
  if (plain.layout == Template::Row && is_large(kernel) && could_be_cells(kernel))
    forms = cell_forms(kernel);
  const bool has_choices = plain.layout == Template::Pointwise && is_large(kernel);
  if (has_choices) {
    Kernel turned = kernel;
    Schedule schedule = plain;
    arrange({Template::Pointwise}, schedule, turned);
    if (try_transpose(schedule, turned)) return {{Template::Transpose}};
  }
  add_vector_forms(forms, {plain.layout}, kernel, plain);
  if (!has_choices) return forms;
  const int last = static_cast<int>(kernel.axes.size()) - 1;
  if (kernel.axes.back().size >= kMinElementwiseRow)
    add_vector_forms(forms, {Template::Row, last}, kernel, plain);
  if (kernel.values.size() > kMaxRearrangedValues) return forms;
  // Neighbours often gather from near each other, so their order is kept, but for an axis along
  // which no index changes.
  const AxisSet indexed = axes_of_indices(kernel);
  for (int a = 0; a < last; ++a) {
    if ((indexed & axis_bit(a)) == 0) add_vector_forms(forms, {Template::Column, a}, kernel, plain);
  }
  return forms;
}

void apply(const Form& form, Schedule& schedule, Kernel& kernel) {
  schedule.wide_index = needs_wide_index(kernel);
  if (form.layout == Template::Cell) return schedule_cells(form, schedule, kernel);
  if (form.layout == Template::Plane) return schedule_planes(form, schedule, kernel);
  arrange(form, schedule, kernel);
  if (form.layout == Template::Transpose) {
    try_transpose(schedule, kernel);
    return;
  }
  schedule.vector_width = form.vector_width;
  schedule.peeled = form.peeled;
  schedule.strategy =
      form.holds_rows || !schedule.has_rows() ? Strategy::Persistent : Strategy::Loop;
}

}  // namespace vj
