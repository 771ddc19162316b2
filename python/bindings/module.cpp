// The extension module. The package exports each name that does not start with an underscore.
#include "bindings/bindings.h"
#include "bindings/errors.h"
#include "ops/debug/check_nan.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

// pybind11's defaults would make an object with nothing in it, or abort.
void forbid_blank_objects(const py::handle& type) {
  const auto name = type.attr("__name__").cast<std::string>();
  const py::dict members = type.attr("__dict__");
  if (!members.contains("__reduce__")) {
    type.attr("__reduce__") = py::cpp_function(
        [name](py::handle) { fail(ErrorKind::Type, "pickle: cannot store a {}", name); },
        py::is_method(type));
  }
  if (name.starts_with('_')) return;
  type.attr(
      "__new__") = py::staticmethod(py::cpp_function([name](const py::args&, const py::kwargs&) {
    fail(ErrorKind::Type, "{}: cannot be made directly; use functions such as vj.asarray", name);
  }));
}

}  // namespace
}  // namespace vj

PYBIND11_MODULE(_core, m) {
  using namespace vj;
  install_host();
  nan_checker = check_for_nans;
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const Error& error) {
      set_python_error(error);
    }
  });

  VarClass var(m, operator_slots());
  bind_types(m);
  bind_var(var);
  bind_indexing(m, var);
  bind_updates(m);
  bind_in_place(m);
  bind_sorting(m, var);
  bind_elementwise(m, var);
  bind_creation(m);
  bind_shapes(m, var);
  bind_math(m, var);
  bind_products(m, var);
  bind_linalg(m);
  bind_meta_ops(m, var);
  bind_custom_ops(m);
  bind_vmap(m);
  bind_checkpoint(m);
  bind_loops(m);
  bind_sparse(m);
  bind_distributed(m);
  bind_dlpack(m, var);
  bind_cuda_interface(m);
  bind_runtime(m);
  bind_trees(m);
  bind_jit(m);
  bind_guards(m);
  bind_tracer(m);
  bind_cache(m);
  bind_plans(m);
  for (const char* name : {"Var", "DType", "Device", "Flags", "_Pattern", "_Explanation",
                           "_Profile", "_Recorder", "_Replay", "_Guards", "_Sites", "_Tracer"})
    forbid_blank_objects(m.attr(name));
  describe_wrong_calls(m);
}
