// The schedule in which each thread holds whole rows.
#include "schedule/cuda/scheduler.h"
#include "schedule/space.h"

namespace vj {
namespace {

constexpr int kMaxShortRow = 64;    // that a thread is given, if a warp could take it too
constexpr int kCellBytes = 48;      // that a thread should read, in several cells if need be
constexpr int kMaxCellBytes = 256;  // likewise at most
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

// Whether a row would leave the threads of a warp too little each.
bool CudaScheduler::has_short_rows() const {
  // A thread would read such a row an element at a time, far from its neighbours.
  const auto gathers_rows = [](const Value& value) {
    return value.is_gather() && value.address.steps.back() != 0;
  };
  return has_contiguous_rows(kernel_.axes) && std::ranges::none_of(kernel_.values, gathers_rows) &&
         length() <= kMaxShortRow && length() * element_bytes_ <= kMaxCellBytes &&
         length() * std::ssize(kernel_.values) <= kMaxCellValues && has_dense_rows(kernel_);
}

void CudaScheduler::schedule_cells() {
  kernel_.residence = Residence::Thread;
  s_.layout = Template::Cell;
  s_.span = rows();
  s_.vector_width = 1;
  const bool one_outer_axis = !kernel_.axes[0].in_row && kernel_.axes[1].in_row;
  if (large_ && one_outer_axis && kernel_.count(Opcode::Check) == 0 && has_dense_rows(kernel_)) {
    const int64_t most = std::min(kMaxCell, kMaxCellValues / std::ssize(kernel_.values)) / length();
    s_.rows_per_thread = static_cast<int>(
        std::min(ceil_pow2(ceil_div(kCellBytes, length() * element_bytes_)), floor_pow2(most)));
  }
  if (s_.rows_per_thread > 1) join_cells(kernel_, s_.rows_per_thread);

  int widest = 8;
  for (size_t v = 0; v < kernel_.values.size(); ++v) {
    const Value& value = kernel_.values[v];
    widest = std::max(widest, size_of(value.dtype));
    if (value.is_direct_load()) s_.staged_bytes = std::max(s_.staged_bytes, size_of(value.dtype));
    s_.values[v].reciprocal = value.code == Opcode::Apply && value.op->algebra == Algebra::Divide &&
                              value.dtype == DType::Float32 && value.computed_in == value.dtype;
  }
  for (const Store& store : kernel_.stores)
    s_.staged_bytes = std::max(s_.staged_bytes, size_of(store.dtype));
  s_.threads = item_threads(length() * widest);
  s_.row_tiles = ceil_div(rows(), s_.threads);
}

}  // namespace vj
