// The parts of vj.jit that touch the graph. varjit/_jit.py puts them together.
#include <pybind11/stl.h>

#include "base/flags.h"
#include "bindings/bindings.h"
#include "bindings/recorder.h"
#include "bindings/trees.h"

namespace vj {
namespace {

// Makes Vars of other libraries' arrays, on the device of the first Var among them.
void adopt_foreign(const py::list& arrays) {
  py::handle first_var;
  for (const py::handle array : arrays) {
    if (!first_var && as_var(array) != nullptr) first_var = array;
  }
  for (size_t i = 0; i < arrays.size(); ++i) {
    const py::object array = arrays[i];
    if (as_var(array) == nullptr) arrays[i] = to_python(to_var(to_expr("jit", array, first_var)));
  }
}

// All that a recording depends on in the arguments' arrays and in the modes and flags.
py::bytes signature_of(const py::list& arrays) {
  SmallVector<int64_t, 64> words{grad_enabled | widen_floats << 1 | flags.lines << 2 |
                                 flags.check_nan << 3};
  const auto code = [](Device device) { return device.is_cuda() ? device.index : -1; };
  words.push_back(flags.device ? code(*flags.device) : -2);
  for (const py::handle array : arrays) {
    const Var& var = to_self(array);
    words.push_back(static_cast<int64_t>(var->dtype) | static_cast<int64_t>(marking_of(var)) << 8 |
                    std::ssize(var->shape) << 16);
    words.push_back(code(var->device));
    words.append(var->shape.begin(), var->shape.end());
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)};
}

}  // namespace

void bind_jit(py::module_& m) {
  m.def("_is_recording", [] { return is_recording; });
  m.def("_flatten", flatten_tree);
  m.def("_unflatten", unflatten_tree);
  m.def("_signature", [](const py::list& arrays) {
    adopt_foreign(arrays);
    return signature_of(arrays);
  });
  py::class_<Replay>(m, "_Replay")
      .def("closed_over", &Replay::closed_over)
      .def("run", [](const Replay& self, const py::list& inputs,
                     const std::vector<double>& floats) { return self.run(inputs, floats); });
  py::class_<Recorder>(m, "_Recorder")
      .def(py::init())
      .def("start", &Recorder::start)
      .def("finish", &Recorder::finish)
      .def("stop", &Recorder::stop)
      .def("survivors", [](const Recorder& self) { return self.survivors(); });
}

}  // namespace vj
