// Sorting and searching.
#include "bindings/bindings.h"
#include "bindings/errors.h"

namespace vj {
namespace {

using namespace py::literals;

Var searched(py::handle sorted, py::handle probes, py::handle side, py::handle sorter) {
  const OpName op = "searchsorted";
  const std::string word = py::isinstance<py::str>(side) ? side.cast<std::string>() : "";
  const bool right = word == "right";
  if (!right && word != "left")
    fail(ErrorKind::Value, "{}: side must be 'left' or 'right', got {}", op, brief(side));
  const py::object beside = as_var(sorted) != nullptr && as_var(probes) != nullptr
                                ? py::none()
                                : py::module_::import("varjit._array.conversion")
                                      .attr("comparison_leader")(sorted, probes);
  Expr keys = to_expr(op, sorted, beside);
  if (!sorter.is_none()) {
    const Expr order = to_expr(op, sorter, sorted);
    if (order->shape != keys->shape) {
      fail(ErrorKind::Value, "{}: sorter must have the shape {} of x, got {}", op,
           to_string(keys->shape), to_string(order->shape));
    }
    keys = take_along_axis(keys, order, 0);
  }
  const Operand given = to_operand(op, probes, beside);
  if (given.array) return to_var(searchsorted(keys, given.array, right));
  const bool suits = kind_of(default_dtype(given.scalar)) <= kind_of(keys->dtype) &&
                     holds(keys->dtype, given.scalar);
  const DType own =
      std::holds_alternative<double>(given.scalar) ? DType::Float64 : default_dtype(given.scalar);
  return to_var(
      searchsorted(keys, cast(op, given, suits ? keys->dtype : own, keys->device), right));
}

Var lexsorted(py::handle keys, py::handle axis) {
  const OpName op = "lexsort";
  py::object each = borrowed(keys);
  if (!is_sequence(keys)) {
    const Expr stacked = to_expr(op, keys);
    if (stacked->rank() < 2) {
      fail(ErrorKind::Value, "{}: an array of keys needs at least two axes, got shape {}", op,
           to_string(stacked->shape));
    }
    each = py::tuple(to_python(to_var(stacked)));
  }
  return to_var(lexsort(to_exprs(op, each), to_integer(op, "axis", axis)));
}

}  // namespace

void bind_sorting(py::module_& m, VarClass& var) {
  const auto sorter = [](const char* op, Expr (*order)(const Expr&, int64_t, bool)) {
    return [=](py::handle x, py::handle axis, py::handle descending, py::handle /*stable*/,
               py::handle /*kind*/) {
      const auto [array, along] = with_axis_or_flat(op, to_expr(op, x), axis);
      return to_var(order(array, along, to_flag(op, "descending", descending)));
    };
  };
  m.def("sort", sorter("sort", sort), "x"_a, "axis"_a = -1, py::kw_only(), "descending"_a = false,
        "stable"_a = true, "kind"_a = py::none(),
        "The elements in order along an axis. NaN is the greatest, and complex numbers go by their "
        "real\nparts first.");
  def_both(m, var, "argsort", sorter("argsort", argsort), "axis"_a = -1, py::kw_only(),
           "descending"_a = false, "stable"_a = true, "kind"_a = py::none(),
           "The indices that sort along an axis. Equal elements always keep their order.");
  m.def("lexsort", lexsorted, "keys"_a, "axis"_a = -1,
        "The indices that sort along an axis by several keys, of which the last decides first.\n\n"
        "`keys` is a list or tuple of arrays of one shape, or an array whose first axis counts "
        "them.");
  m.def("_topk", [](py::handle x, py::handle k, py::handle axis, py::handle largest) {
    const OpName op = "topk";
    const auto [values, indices] =
        topk(to_expr(op, x), to_integer(op, "k", k), to_integer(op, "axis", axis),
             to_flag(op, "largest", largest));
    return py::make_tuple(to_python(to_var(values)), to_python(to_var(indices)));
  });
  def_both(m, var, "searchsorted", searched, "values"_a, "side"_a = "left", "sorter"_a = py::none(),
           "For each value, the first index (or with side='right' the last) at which it could go "
           "into the\nsorted vector x. A `sorter` holds the indices that sort x.");
}

}  // namespace vj
