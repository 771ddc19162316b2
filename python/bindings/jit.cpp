// The parts of vj.jit that touch the graph. varjit/_jit puts them together.
#include <pybind11/stl.h>

#include "base/flags.h"
#include "bindings/bindings.h"
#include "bindings/cycles.h"
#include "bindings/errors.h"
#include "bindings/recorder.h"
#include "bindings/trees.h"

namespace vj {
namespace {

// Makes Vars of other libraries' arrays, on the device of the first Var among them. Returns (the
// array's type, its place) for each.
py::tuple adopt_foreign(const py::list& arrays) {
  py::handle first_var;
  for (const py::handle array : arrays) {
    if (!first_var && as_var(array) != nullptr) first_var = array;
  }
  py::list adopted;
  std::unordered_map<PyObject*, py::handle> made;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const py::object array = arrays[i];
    if (as_var(array) != nullptr) continue;
    py::handle& known = made[array.ptr()];
    arrays[i] = known ? borrowed(known) : to_python(to_var(to_expr("jit", array, first_var)));
    known = arrays[i].ptr();
    adopted.append(py::make_tuple(py::type::handle_of(array), i));
  }
  return adopted;
}

// The modes and flags, and the types of the arguments' arrays.
py::bytes types_of(const FlatTree& flat) {
  SmallVector<int64_t, 64> words{grad_enabled | widen_floats << 1 | flags.lines << 2 |
                                 flags.check_nan << 3 | flags.tf32 << 4};
  const auto code = [](Device device) { return device.is_cuda() ? device.index : -1; };
  words.push_back(flags.device ? code(*flags.device) : -2);
  for (const py::handle array : flat.arrays) {
    const Var& var = to_self(array);
    words.push_back(static_cast<int64_t>(var->dtype) | static_cast<int64_t>(marking_of(var)) << 8 |
                    std::ssize(var->shape) << 16);
    words.push_back(code(var->device));
    words.append(var->shape.begin(), var->shape.end());
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t)};
}

// It only spreads recordings over the table: guards decide whether one fits.
size_t hash_of(const py::list& objects) {
  size_t total = 0;
  for (const py::handle object : objects) {
    const Py_hash_t hash = PyObject_Hash(object.ptr());
    if (hash == -1) forget_error();
    total = total * 1000003 + hash;
  }
  return total;
}

py::tuple split_arguments(py::handle args, py::handle kwargs) {
  const FlatTree flat = flatten_tree(py::make_tuple(args, kwargs), TreeUse::Arguments);
  const py::tuple adopted = adopt_foreign(flat.arrays);
  const py::tuple signature =
      py::make_tuple(flat.structure, adopted, types_of(flat), hash_of(flat.objects));
  return py::make_tuple(signature, flat.arrays, flat.floats, flat.objects);
}

}  // namespace

void bind_jit(py::module_& m) {
  m.def("_is_recording", [] { return is_recording; });
  m.def("_split_arguments", split_arguments);
  m.def("_node_id", [](const Var& var) { return var->id; });
  py::enum_<Replay::Refusal>(m, "_Refusal")
      .value("OTHER_VAR", Replay::Refusal::OtherVar)
      .value("OTHER_FLOAT", Replay::Refusal::OtherFloat)
      .value("GRADIENT", Replay::Refusal::Gradient);
  py::class_<Replay>(m, "_Replay", shown_to_collector<Replay>())
      .def("run", [](const Replay& self, const py::list& inputs,
                     const std::vector<double>& floats) { return self.run(inputs, floats); });
  py::class_<Recorder>(m, "_Recorder")
      .def(py::init())
      .def("start", &Recorder::start)
      .def("finish", &Recorder::finish)
      .def("stop", &Recorder::stop)
      .def("become_plain", &Recorder::become_plain)
      .def("survivors", [](const Recorder& self) { return self.survivors().size(); });
}

}  // namespace vj
