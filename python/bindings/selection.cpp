#include "bindings/selection.h"

#include <pybind11/numpy.h>

#include "runtime/evaluate.h"

namespace vj {
namespace {

Range range_of(py::handle slice, int64_t size) {
  Py_ssize_t start = 0, stop = 0, step = 0;
  if (PySlice_Unpack(slice.ptr(), &start, &stop, &step) < 0) throw py::error_already_set();
  const int64_t count = PySlice_AdjustIndices(size, &start, &stop, step);
  return {count == 0 ? 0 : start, count > 1 ? step : 1, count};
}

bool is_basic(py::handle item) {
  return item.is_none() || item.ptr() == Py_Ellipsis || PySlice_Check(item.ptr());
}

// Null for an item that is not an array or a bool.
Expr as_index_array(OpName op, py::handle item, py::handle self) {
  if (is_basic(item) || PyLong_CheckExact(item.ptr())) return {};
  if (as_var(item) != nullptr) return to_expr(op, item);
  const std::optional<Scalar> number = as_scalar(op, item);
  const bool is_array = number ? std::holds_alternative<bool>(*number) : is_operand(item);
  return is_array ? to_expr(op, item, self) : Expr{};
}

[[noreturn]] void out_of_range(OpName op, const std::string& index, size_t axis,
                               const Shape& shape) {
  fail(ErrorKind::Index, "{}: index {} is out of range for axis {} of {}", op, index, axis,
       to_string(shape));
}

}  // namespace

Selection::Selection(std::string_view op_, py::handle self, const Shape& shape, py::handle key)
    : op(op_), source(shape) {
  const py::tuple items = PyTuple_Check(key.ptr()) ? py::reinterpret_borrow<py::tuple>(key)
                                                   : py::tuple(py::make_tuple(key));
  SmallVector<Expr, 6> arrays;
  int64_t unnamed = std::ssize(source), ellipses = 0;
  for (const py::handle item : items) {
    const Expr& array = arrays.emplace_back(as_index_array(op, item, self));
    if (item.ptr() == Py_Ellipsis) {
      ++ellipses;
    } else if (!item.is_none()) {
      unnamed -= array && array->dtype == DType::Bool ? std::ssize(array->shape) : 1;
    }
  }
  if (ellipses > 1) fail(ErrorKind::Index, "{}: at most one ellipsis is allowed", op);
  if (unnamed < 0) {
    fail(ErrorKind::Index, "{}: {} axes are indexed, but the shape is {}", op,
         std::ssize(source) - unnamed, to_string(source));
  }

  int runs = 0;  // of adjacent ints and arrays
  bool in_run = false;
  const Expr* array = arrays.begin();
  for (const py::handle item : items) {
    // The indexes' axes take their place, unless a slice parts them. Then they come first.
    if (!std::exchange(in_run, !is_basic(item)) && in_run)
      place = ++runs == 1 ? std::ssize(view) : 0;
    if (const Expr& given = *array++) {
      const bool hosted =
          is_sequence(item) || PyBool_Check(item.ptr()) || py::isinstance<py::array>(item);
      pick_many({given, hosted ? py::object(py::array::ensure(item)) : py::object(),
                 std::ssize(view), static_cast<int>(ranges.size())});
    } else if (item.is_none()) {
      view.push_back(1);
    } else if (item.ptr() == Py_Ellipsis) {
      for (int64_t i = 0; i < unnamed; ++i) keep({0, 1, next_size()});
    } else if (PySlice_Check(item.ptr())) {
      keep(range_of(item, next_size()));
    } else {
      pick_one(to_integer(op, "an index", item));
    }
  }
  while (ranges.size() < source.size()) keep({0, 1, next_size()});
}

void Selection::keep(Range range) {
  ranges.push_back(range);
  view.push_back(range.count);
}

void Selection::pick_one(int64_t index) {
  if (index < -next_size() || index >= next_size())
    out_of_range(op, std::to_string(index), ranges.size(), source);
  ranges.push_back({index < 0 ? index + next_size() : index, 1, 1});
}

void Selection::pick_many(Index index) {
  if (index.array->dtype != DType::Bool) {
    keep({0, 1, next_size()});
  } else {
    for (const int64_t size : index.array->shape) {
      if (size != next_size()) {
        fail(ErrorKind::Index, "{}: a mask of shape {} does not match {} from axis {} on", op,
             to_string(index.array->shape), to_string(source), index.source_axis);
      }
      ranges.push_back({0, 1, size});
    }
    view.push_back(index.array->size());
    index.array = flatten(index.array);
  }
  indexes.push_back(std::move(index));
}

GatherIndices Selection::gather_indices() const {
  Dims axes;
  Exprs arrays;
  for (const Index& index : indexes) {
    axes.push_back(index.axis);
    if (index.array->dtype != DType::Bool) {
      arrays.push_back(checked_index(op, index.array, source, index.source_axis));
    } else if (index.on_host) {
      const py::array_t<int64_t, py::array::c_style> positions(
          py::module_::import("numpy").attr("flatnonzero")(index.on_host));
      arrays.push_back(
          upload(DType::Int64, {positions.size()}, index.array->device, positions.data()));
    } else {
      arrays.push_back(flat_nonzero(op, index.array));
    }
  }
  GatherIndices at = indices_by_arrays(op, view, axes, std::move(arrays), place);
  at.distinct |= is_one_mask();
  return at;
}

void Selection::check_host_indexes() const {
  for (const Index& index : indexes) {
    if (!index.on_host || !is_integer(index.array->dtype) || index.array->size() == 0) continue;
    const int64_t size = source[index.source_axis];
    for (const char* end : {"min", "max"}) {
      const py::int_ extreme(index.on_host.attr(end)());
      if (extreme < py::int_(-size) || extreme >= py::int_(size))
        out_of_range(op, py::str(extreme), index.source_axis, source);
    }
  }
}

}  // namespace vj
