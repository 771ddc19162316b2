// DType and Device. Each equals, and hashes like, its name.
#include "base/gpu.h"
#include "bindings/bindings.h"

namespace vj {

void bind_types(py::module_& m) {
  py::class_<DTypeInfo>(m, "DType", "The type of a Var's elements.")
      .def_readonly("name", &DTypeInfo::name)
      .def_readonly("itemsize", &DTypeInfo::bytes)
      .def_property_readonly("is_float", [](const DTypeInfo& self) { return is_float(self.dtype); })
      .def_property_readonly("is_complex",
                             [](const DTypeInfo& self) { return is_complex(self.dtype); })
      .def_property_readonly(
          "dtype", [](const DTypeInfo& self) { return numpy_dtype(self.dtype); },
          "NumPy's dtype, which lets NumPy take this one in its place.")
      .def_property_readonly(
          "kind", [](const DTypeInfo& self) { return "biufc"[static_cast<size_t>(self.category)]; },
          "NumPy's letter for it.")
      .def(
          "__call__",
          [](py::handle self, py::handle data) {
            return py::module_::import("varjit").attr("asarray")(data, self);
          },
          "asarray(data, self).")
      .def("__eq__",
           [](const DTypeInfo& self, py::handle other) { return as_dtype(other) == self.dtype; })
      .def("__hash__", [](const DTypeInfo& self) { return py::hash(py::str(self.name)); })
      .def("__str__", [](const DTypeInfo& self) { return self.name; })
      .def("__reduce__", [](const DTypeInfo& self) { return self.name; })
      .def("__repr__", [](const DTypeInfo& self) { return strf("varjit.{}", self.name); });
  for (const DTypeInfo& row : kDTypes) m.attr(py::str(row.name)) = from_dtype(row.dtype);
  m.def("_dtype_of", [](OpName op, py::handle dtype) { return from_dtype(to_dtype(op, dtype)); });

  m.def("_result_type",
        [](OpName op, py::handle first, const py::list& dtypes, const py::list& numbers) {
          DType result = to_dtype(op, first);
          for (const py::handle dtype : dtypes) result = promote(op, result, to_dtype(op, dtype));
          for (const py::handle number : numbers)
            result = result_type(result, to_operand(op, number).scalar);
          return from_dtype(result);
        });

  py::class_<Device>(m, "Device", "Where a Var's value lives.")
      .def_property_readonly("type", [](Device self) { return self.is_cuda() ? "cuda" : "cpu"; })
      .def_readonly("index", &Device::index)
      .def("__eq__",
           [](Device self, py::handle other) {
             if (py::isinstance<Device>(other)) return self == other.cast<Device>();
             return other.equal(py::str(to_string(self))) ||
                    (self == Device{DeviceKind::Cuda, own_gpu} && other.equal(py::str("cuda")));
           })
      .def("__hash__", [](Device self) { return py::hash(py::str(to_string(self))); })
      .def("__str__", [](Device self) { return to_string(self); })
      .def("__reduce__",
           [](Device self) {
             return py::make_tuple(py::type::of(py::str()), py::make_tuple(to_string(self)));
           })
      .def("__repr__", [](Device self) { return strf("Device('{}')", to_string(self)); });
}

}  // namespace vj
