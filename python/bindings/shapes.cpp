// Ops that rearrange elements.
#include <algorithm>

#include "bindings/bindings.h"

namespace vj {
namespace {

using namespace py::literals;

// x.reshape(2, 3) or x.reshape((2, 3)).
py::object spread_or_packed(const py::args& args) {
  return args.size() == 1 ? py::object(args[0]) : py::object(args);
}

Var reshaped(py::handle x, py::handle shape) {
  return to_var(reshape(to_expr("reshape", x), to_dims("reshape", "shape", shape)));
}

Var with_axes(py::handle x, py::handle axes) {
  const Expr array = to_expr("permute", x);
  if (!axes.is_none()) return to_var(permute(array, to_dims("permute", "axes", axes)));
  const Dims forwards = all_axes(array->rank());
  return to_var(permute(array, {forwards.rbegin(), forwards.rend()}));
}

Var swapped(py::handle x, py::handle first, py::handle second) {
  const Expr array = to_expr("swapaxes", x);
  const auto axis = [&](py::handle given) {
    return normalize_axis("swapaxes", to_integer("swapaxes", "axis", given), array->rank());
  };
  Dims axes = all_axes(array->rank());
  std::swap(axes[axis(first)], axes[axis(second)]);
  return to_var(permute(array, std::move(axes)));
}

Expr with_new_axes(OpName op, const Expr& x, const Dims& axes) {
  Dims added = normalize_axes(op, axes, x->rank() + axes.size());
  std::sort(added.begin(), added.end());
  Shape shape = x->shape;
  for (const int64_t axis : added) shape.insert(shape.begin() + axis, 1);
  return reshape(x, std::move(shape));
}

Var squeezed(py::handle x, py::handle axes) {
  const Expr array = to_expr("squeeze", x);
  Shape shape = array->shape;
  constexpr int64_t kGone = -1;
  if (axes.is_none()) std::replace(shape.begin(), shape.end(), int64_t{1}, kGone);
  for (const int64_t axis : axes.is_none() ? Dims{} : to_dims("squeeze", "axis", axes)) {
    if (std::exchange(shape[normalize_axis("squeeze", axis, shape.size())], kGone) != 1) {
      fail(ErrorKind::Value, "squeeze: axis {} of {} must have size 1 and be named once", axis,
           to_string(array->shape));
    }
  }
  shape.erase(std::remove(shape.begin(), shape.end(), kGone), shape.end());
  return to_var(reshape(array, std::move(shape)));
}

Var joined(py::handle arrays, py::handle axis) {
  const std::vector<Expr> parts = to_exprs("concat", arrays);
  if (!axis.is_none()) return to_var(concat(parts, to_integer("concat", "axis", axis)));
  return to_var(concat(map_to_vector(parts, flatten), 0));
}

Var stacked(py::handle arrays, py::handle axis) {
  const std::vector<Expr> given = to_exprs("stack", arrays);
  if (given.empty()) fail(ErrorKind::Value, "stack: needs at least one array");
  const int64_t along = to_integer("stack", "axis", axis);
  std::vector<Expr> parts;
  for (const Expr& part : given) {
    if (part->shape != given.front()->shape) {
      fail(ErrorKind::Value, "stack: shapes must be equal, got {} and {}",
           to_string(given.front()->shape), to_string(part->shape));
    }
    parts.push_back(with_new_axes("stack", part, {along}));
  }
  return to_var(concat(parts, along));
}

Var expanded(py::handle x, py::handle axes) {
  const OpName op = "expand_dims";
  const Expr array = to_expr(op, x);
  return to_var(with_new_axes(op, array, to_dims(op, "axis", axes)));
}

// What the package's own functions take their arguments with.
void bind_checks(py::module_& m) {
  m.def(
      "_operand",
      [](OpName op, py::handle x, py::handle beside) {
        return as_var(x) != nullptr ? borrowed(x) : to_python(to_var(to_expr(op, x, beside)));
      },
      "op"_a, "x"_a, "beside"_a = py::none());
  m.def("_integer", to_integer);
  m.def("_integers", [](OpName op, std::string_view name, py::handle given) {
    return from_dims(to_dims(op, name, given));
  });
  m.def("_axis", [](OpName op, py::handle axis, size_t rank) {
    return normalize_axis(op, to_integer(op, "axis", axis), rank);
  });
  m.def("_axes", [](OpName op, py::handle axes, size_t rank) {
    return from_dims(normalize_axes(op, to_dims(op, "axis", axes), rank));
  });
  m.def("_broadcast", [](OpName op, const py::args& shapes) {
    Shape common;
    for (const py::handle shape : shapes)
      common = broadcast_shapes(op, common, to_shape(op, shape));
    return from_dims(common);
  });
}

}  // namespace

void bind_shapes(py::module_& m, VarClass& var) {
  bind_checks(m);
  const char* reshaping = "The same elements in another shape, one of whose sizes may be -1.";
  const char* permuting = "Reorders the axes; by default, reverses them.";
  // Vars are values, so nothing could tell a copy from a view.
  m.def(
      "reshape",
      [](py::handle x, py::handle shape, py::handle /*copy*/) { return reshaped(x, shape); }, "x"_a,
      "shape"_a, py::kw_only(), "copy"_a = py::none(), reshaping);
  var.def(
      "reshape",
      [](py::handle x, const py::args& shape) { return reshaped(x, spread_or_packed(shape)); },
      reshaping);
  for (const char* name : {"permute", "permute_dims", "transpose"}) {
    m.def(name, with_axes, "x"_a, "axes"_a = py::none(), permuting);
  }
  for (const char* name : {"permute", "transpose"}) {
    var.def(
        name,
        [](py::handle x, const py::args& axes) {
          return with_axes(x, axes.empty() ? py::none() : spread_or_packed(axes));
        },
        permuting);
  }
  var.def_property_readonly(
      "T", [](py::handle x) { return with_axes(x, py::none()); }, "With its axes reversed.");
  var.def_property_readonly(
      "mT", [](py::handle x) { return swapped(x, py::int_(-1), py::int_(-2)); },
      "With its last two axes swapped.");
  def_both(m, var, "swapaxes", swapped, "axis1"_a, "axis2"_a, "Swaps two axes.");
  def_both(m, var, "squeeze", squeezed, "axis"_a = py::none(), "Removes axes of size 1.");
  def_both(
      m, var, "flatten", [](py::handle x) { return to_var(flatten(to_expr("flatten", x))); },
      "The elements as a vector, in row-major order.");
  def_both(m, var, "expand_dims", expanded, "axis"_a = 0,
           "Inserts axes of size 1, at these places of the result.");
  def_both(
      m, var, "broadcast_to",
      [](py::handle x, py::handle shape) {
        return to_var(
            broadcast_to(to_expr("broadcast_to", x), to_dims("broadcast_to", "shape", shape)));
      },
      "shape"_a, "Repeats x along new axes and those of size 1, with no copy.");
  m.def("concat", joined, "arrays"_a, "axis"_a = 0, "Joins arrays along an existing axis.");
  m.def("stack", stacked, "arrays"_a, "axis"_a = 0, "Joins arrays along a new axis.");
}

}  // namespace vj
