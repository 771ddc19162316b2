// The schedule in which each thread holds whole rows.
#include "schedule/cuda/candidates.h"

namespace vj {
namespace {

constexpr int kMaxCellBytes = 256;  // that a thread reads, of one cell or of several
constexpr int kMaxCellValues = 4096;

// Whether every array that moves from row to row is dense.
bool has_dense_rows(const Kernel& kernel) {
  const AxisSet outer = ~row_axes(kernel.axes);
  const auto dense = [&](const Address& address) {
    return (moving_axes(address) & outer) == 0 || dense_row_length(kernel.axes, address);
  };
  const auto loads_densely = [&](const Value& value) {
    return value.code != Opcode::Load || (value.conditions().empty() && dense(value.address));
  };
  // A staged store may reach past its end.
  const auto stores_densely = [&](const Store& store) {
    return kernel.is_sole(store) && dense(store.address);
  };
  return std::ranges::all_of(kernel.values, loads_densely) &&
         std::ranges::all_of(kernel.stores, stores_densely);
}

bool fits_thread(const Kernel& kernel, int64_t elements) {
  return elements <= kMaxCell && elements * streamed_bytes(kernel) <= kMaxCellBytes &&
         elements * std::ssize(kernel.values) <= kMaxCellValues;
}

// Makes `count` neighbouring cells one, by an axis of the row that nothing runs along.
void join_cells(Kernel& kernel, int count) {
  Axes& axes = kernel.axes;
  axes[0].size = ceil_div(axes[0].size, count);
  axes.insert(axes.begin() + 1, {count, true});
  for (Address* address : kernel.addresses())
    address->steps.insert(address->steps.begin(), address->steps[0] * count);
  for (Value& value : kernel.values) value.kept_axes = value.kept_axes << 1 | axis_bit(1);
}

}  // namespace

bool could_be_cells(const Kernel& kernel) {
  // A thread would read such a row an element at a time, far from its neighbours.
  const auto gathers_rows = [](const Value& value) {
    return value.is_gather() && value.address.steps.back() != 0;
  };
  return has_contiguous_rows(kernel.axes) && std::ranges::none_of(kernel.values, gathers_rows) &&
         fits_thread(kernel, row_length(kernel.axes)) && has_dense_rows(kernel);
}

std::vector<Form> cell_forms(const Kernel& kernel) {
  std::vector<Form> forms{{Template::Cell}};
  const bool one_outer_axis = !kernel.axes[0].in_row && kernel.axes[1].in_row;
  if (!is_large(kernel) || !one_outer_axis || kernel.count(Opcode::Check) > 0 ||
      !has_dense_rows(kernel))
    return forms;
  for (int rows = 2; fits_thread(kernel, rows * row_length(kernel.axes)); rows *= 2)
    forms.push_back({.layout = Template::Cell, .rows_per_thread = rows});
  return forms;
}

void schedule_cells(const Form& form, Schedule& s, Kernel& kernel) {
  kernel.residence = Residence::Thread;
  s.layout = Template::Cell;
  s.span = row_count(kernel.axes);
  s.vector_width = 1;
  s.rows_per_thread = form.rows_per_thread;
  if (s.rows_per_thread > 1) join_cells(kernel, s.rows_per_thread);

  int widest = 8;
  for (size_t v = 0; v < kernel.values.size(); ++v) {
    const Value& value = kernel.values[v];
    widest = std::max(widest, size_of(value.dtype));
    if (value.is_direct_load()) s.staged_bytes = std::max(s.staged_bytes, size_of(value.dtype));
    s.values[v].reciprocal = value.is_float_division() && value.dtype == DType::Float32;
  }
  for (const Store& store : kernel.stores)
    s.staged_bytes = std::max(s.staged_bytes, size_of(store.dtype));
  s.threads = item_threads(row_length(kernel.axes) * widest);
  s.row_tiles = ceil_div(row_count(kernel.axes), s.threads);
}

}  // namespace vj
