// A Var's attributes, and the ways to read its value.
#include <pybind11/numpy.h>

#include <cmath>

#include "bindings/bindings.h"
#include "bindings/loans.h"
#include "ops/recording.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

py::array to_numpy(const Var& var) {
  Expr node = var.expr();
  evaluate_for_reader(node);
  // A sparse slice is cheaper to compact on the device.
  if (node->device.is_cuda() && extent_of(*node).count > 2 * node->size())
    node = evaluated_copy(node);
  const py::dtype dtype = numpy_dtype(node->dtype);
  const Layout layout = node->value.layout;
  if (node->size() == 0 || is_row_major(node->shape, layout.strides)) {
    py::array array(dtype, node->shape);
    download(*node, array.mutable_data());
    return array;
  }
  const Extent extent = extent_of(*node);
  py::array staging(dtype, Dims{node->device.is_cuda() ? extent.count : 0});
  const char* first = node->first_element();
  if (node->device.is_cuda()) {
    download(*node, staging.mutable_data());
    first = static_cast<const char*>(staging.data()) +
            (layout.offset - extent.first) * dtype.itemsize();
  }
  Dims strides = layout.strides;
  for (int64_t& stride : strides) stride *= dtype.itemsize();
  return py::array(dtype, node->shape, strides, first, staging).attr("copy")();
}

py::object item(OpName op, const Var& var) {
  if (var->size() != 1) {
    fail(ErrorKind::Value, "{}: needs exactly one element, but the shape is {}", op,
         to_string(var->shape));
  }
  return to_numpy(var).attr("item")();
}

py::object as_numpy(const Var& var, py::handle dtype, py::handle copy) {
  if (copy.ptr() == Py_False)
    fail(ErrorKind::Value, "asarray: a Var cannot be read without a copy");
  const py::object array = to_numpy(var);
  return dtype.is_none() ? array : array.attr("astype")(dtype);
}

Var duplicate(const Var& var) {
  return to_var(snapshot(var.marked() ? detach(var.expr()) : var.expr()), var.marked());
}

// Whether a number of a higher kind loses nothing in `dtype`, as 0 does in bool.
bool is_kept_whole(const Operand& value, DType dtype) {
  if (value.array || is_complex(value.scalar)) return false;
  return property_of(value, [=](const Scalar& scalar) {
    const double number = to_double(scalar);
    return dtype == DType::Bool ? number == 0 || number == 1 : number == std::trunc(number);
  });
}

py::object assign(py::handle self, py::handle value) {
  Var& var = to_self(self);
  const Operand given = to_assigned("assign", value, self);  // runs Python, which may rebind `var`
  update(var, conform("assign", given, *var.expr(), var->shape));
  return borrowed(self);
}

}  // namespace

Expr conform(OpName op, const Operand& value, const Node& x, const Shape& shape) {
  const DType given = value.array ? value.array->dtype : default_dtype(value.scalar);
  if (kind_of(given) > kind_of(x.dtype) && !is_kept_whole(value, x.dtype)) {
    fail(ErrorKind::Type, "{}: cannot put {} values in a Var of {}; cast them with astype", op,
         name_of(given), name_of(x.dtype));
  }
  Expr array = cast(op, value, x.dtype, x.device);
  while (array->rank() > shape.size() && array->shape.front() == 1)
    array = reshape(array, {array->shape.begin() + 1, array->shape.end()});
  check_same_device(op, x.device, array->device);
  if (broadcast_shapes(op, array->shape, shape) != shape) {
    fail(ErrorKind::Value, "{}: cannot put values of shape {} in the place of {}", op,
         to_string(array->shape), to_string(shape));
  }
  return broadcast_to(array, shape);
}

void bind_var(VarClass& var) {
  var.def_property_readonly(
         "shape", [](const Var& x) { return from_dims(x->shape); }, "The size of each axis.")
      .def_property_readonly(
          "ndim", [](const Var& x) { return x->rank(); }, "The number of axes.")
      .def_property_readonly(
          "size", [](const Var& x) { return x->size(); }, "The number of elements.")
      .def_property_readonly(
          "dtype", [](const Var& x) { return from_dtype(x->dtype); }, "The type of the elements.")
      .def_property_readonly(
          "device", [](const Var& x) { return x->device; }, "Where the value lives.")
      .def_property(
          "requires_grad", [](const Var& x) { return x.marked(); }, set_requires_grad,
          "Whether this Var stays a gradient target when values are read.")
      .def("assign", assign, py::arg("value"),
           "Makes this Var hold `value`, in its own shape and dtype.")
      .def("numpy", to_numpy, "The value, as a new NumPy array.")
      .def_property_readonly(
          "data",
          [](const Var& x) {
            py::array array = to_numpy(x);
            array.attr("setflags")(py::arg("write") = false);
            return array;
          },
          "The value, as a read-only NumPy array.")
      .def(
          "tolist", [](const Var& x) { return to_numpy(x).attr("tolist")(); },
          "The value, as nested lists.")
      .def(
          "item", [](const Var& x) { return item("item", x); },
          "The only element, as a Python number.")
      .def("__array__", as_numpy, py::arg("dtype") = py::none(), py::arg("copy") = py::none())
      .def("__bool__", [](const Var& x) { return py::bool_(item("bool", x)); })
      .def("__int__", [](const Var& x) { return py::int_(item("int", x)); })
      .def("__float__", [](const Var& x) { return py::float_(item("float", x)); })
      .def("__format__",
           [](py::handle self, const py::str& spec) -> py::object {
             return py::len(spec) == 0 ? py::str(self)
                                       : item("format", to_self(self)).attr("__format__")(spec);
           })
      .def("__index__",
           [](const Var& x) {
             if (!is_integer(x->dtype) || x->rank() > 0)
               fail(ErrorKind::Type, "index: needs an integer of shape (), got {} of shape {}",
                    name_of(x->dtype), to_string(x->shape));
             return item("index", x);
           })
      .def("__complex__",
           [](const Var& x) {
             return py::module_::import("builtins").attr("complex")(item("complex", x));
           })
      .def("__copy__", duplicate)
      .def("__deepcopy__", [](const Var& x, py::handle /*memo*/) { return duplicate(x); })
      .def("__hash__", [](py::handle self) { return std::hash<const void*>{}(self.ptr()); })
      .def("__len__", [](const Var& x) {
        if (x->shape.empty()) fail(ErrorKind::Type, "len: a Var of shape () has no length");
        return x->shape.front();
      });
}

}  // namespace vj
