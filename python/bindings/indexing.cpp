// x[key]: ints, slices, None and an ellipsis, and at most one array of integers.
#include "bindings/bindings.h"

namespace vj {
namespace {

struct Selection {
  std::vector<Range> ranges;  // by axis of x
  Shape shape;                // after slicing; the axis that `indices` selects from is still whole
  Expr indices;
  int axis = 0;               // of `shape`, for `indices`
  bool indices_lead = false;  // NumPy moves them to the front if a slice parts them from an int
};

Range range_of(py::handle slice, int64_t size) {
  Py_ssize_t start = 0, stop = 0, step = 0;
  if (PySlice_Unpack(slice.ptr(), &start, &stop, &step) < 0) throw py::error_already_set();
  const int64_t count = PySlice_AdjustIndices(size, &start, &stop, step);
  return {count == 0 ? 0 : start, count > 1 ? step : 1, count};
}

Selection select(py::handle self, const Shape& shape, py::handle key) {
  const py::tuple items = PyTuple_Check(key.ptr()) ? py::reinterpret_borrow<py::tuple>(key)
                                                   : py::tuple(py::make_tuple(key));
  int64_t unnamed = std::ssize(shape), ellipses = 0;
  for (const py::handle item : items) {
    if (item.ptr() == Py_Ellipsis) {
      ++ellipses;
    } else if (!item.is_none()) {
      --unnamed;
    }
  }
  if (ellipses > 1) fail(ErrorKind::Index, "index: at most one ellipsis is allowed");
  if (unnamed < 0) {
    fail(ErrorKind::Index, "index: {} axes are indexed, but the shape is {}",
         std::ssize(shape) - unnamed, to_string(shape));
  }

  Selection selection;
  const auto next_size = [&] { return shape[selection.ranges.size()]; };
  const auto keep = [&](Range range) {
    selection.ranges.push_back(range);
    selection.shape.push_back(range.count);
  };
  int runs = 0;  // of adjacent ints and arrays
  bool in_run = false;
  for (const py::handle item : items) {
    const bool picks = !item.is_none() && item.ptr() != Py_Ellipsis && !PySlice_Check(item.ptr());
    if (!std::exchange(in_run, picks) && picks) ++runs;
    if (item.is_none()) {
      selection.shape.push_back(1);
    } else if (item.ptr() == Py_Ellipsis) {
      for (int64_t i = 0; i < unnamed; ++i) keep({0, 1, next_size()});
    } else if (!picks) {
      keep(range_of(item, next_size()));
    } else if (as_var(item) == nullptr && (!is_operand(item) || as_scalar("index", item))) {
      const int64_t index = to_integer("index", "an index", item);
      if (index < -next_size() || index >= next_size()) {
        fail(ErrorKind::Index, "index: {} is out of range for axis {} of {}", index,
             selection.ranges.size(), to_string(shape));
      }
      selection.ranges.push_back({index < 0 ? index + next_size() : index, 1, 1});
    } else if (selection.indices) {
      fail(ErrorKind::Index, "index: at most one array is allowed among the indices");
    } else {
      selection.indices = to_expr("index", item, self);
      selection.axis = static_cast<int>(selection.shape.size());
      keep({0, 1, next_size()});
    }
  }
  while (selection.ranges.size() < shape.size()) keep({0, 1, next_size()});
  selection.indices_lead = runs > 1;
  return selection;
}

Var get_item(py::handle self, py::handle key) {
  const Expr x = to_self(self).expr();
  const Selection selection = select(self, x->shape, key);
  const Expr part = reshape(slice(x, selection.ranges), selection.shape);
  if (!selection.indices) return to_var(part);
  if (!selection.indices_lead) return to_var(take(part, selection.indices, selection.axis));
  return to_var(take(move_axis(part, selection.axis, 0), selection.indices, 0));
}

void set_item(py::handle self, py::handle key, py::handle value) {
  Var& x = to_self(self);
  const Shape shape = x->shape;  // a copy, since selecting runs Python, which may rebind `x`
  const Selection selection = select(self, shape, key);
  if (selection.indices) {
    fail(ErrorKind::Index,
         "setitem: takes ints and slices, not arrays; select with vj.where instead");
  }
  const Operand given = to_operand("setitem", value, self);
  Shape counts;
  for (const Range& range : selection.ranges) counts.push_back(range.count);
  const Expr part = reshape(conform("setitem", given, *x.expr(), selection.shape), counts);
  update(x, with_slice(x.expr(), selection.ranges, part));
}

}  // namespace

void bind_indexing(VarClass& var) {
  var.def("__getitem__", get_item)
      .def("__setitem__", set_item)
      .def("__iter__", [](py::handle self) {
        const py::module_ builtins = py::module_::import("builtins");
        return builtins.attr("map")(self.attr("__getitem__"),
                                    builtins.attr("range")(py::len(self)));
      });
}

}  // namespace vj
