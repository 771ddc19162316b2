// Evaluation, gradients and settings. The package gives them their faces.
#include <pybind11/stl.h>

#include "backend/compiler.h"
#include "base/flags.h"
#include "bindings/bindings.h"
#include "bindings/errors.h"
#include "bindings/recorder.h"
#include "bindings/trees.h"
#include "cache/kernels.h"
#include "graph/reachable.h"
#include "ops/transform/trace.h"
#include "runtime/evaluate.h"
#include "runtime/plan_cache.h"

namespace vj {
namespace {

using namespace py::literals;

// It ends every step of a program, so it takes its arguments straight from the interpreter.
PyObject* eval(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count) {
  return guarded([&] {
    SmallVector<Expr, 8> roots;
    for (PyObject* argument : std::span(arguments, count)) add_vars_in(argument, roots);
    Recorder* recorder = Recorder::current();
    recorder != nullptr ? recorder->note_eval() : evaluate(roots);
    return py::none();
  });
}

// No gradient passes through a node with an id up to `since`.
py::list gradients_since(py::handle outputs, py::handle seeds, py::handle targets, uint64_t since) {
  const SmallVector<Expr, 8> roots = vars_in(outputs);
  const auto flows = [&](const Edge& edge) {
    return edge.differentiable() && edge.user->id > since;
  };
  std::vector<Expr> stopped;
  const ScopeExit resume([&] {
    for (const Expr& node : stopped) node->stops_gradient = false;
  });
  for (Node* node : reachable(roots, flows)) {
    Node& stop = target_of(*node);
    if (stop.id <= since && !std::exchange(stop.stops_gradient, true)) stopped.emplace_back(&stop);
  }
  return to_vars(grad(roots, vars_in(seeds), vars_in(targets)));
}

py::list gradients(py::handle outputs, py::handle seeds, py::handle targets, uint64_t since) {
  if (since > 0) return gradients_since(outputs, seeds, targets, since);
  // This may end the recording, and so give the Vars other nodes.
  if (Recorder* recorder = Recorder::current())
    recorder->note_gradient(vars_in(outputs), vars_in(targets));
  Trace::note_gradient(vars_in(outputs), vars_in(targets));
  return to_vars(grad(vars_in(outputs), vars_in(seeds), vars_in(targets)));
}

void bind_settings(py::module_& m) {
  py::class_<Flags>(m, "Flags", "Settings of the process.")
      .def_property(
          "device", [](const Flags&) { return default_device(); },
          [](Flags& self, py::handle device) {
            self.device =
                device.is_none() ? std::nullopt : std::optional(to_device_name("flags", device));
          },
          "Where new Vars go. None restores the default: the GPU if there is one.")
      .def_readwrite("_device", &Flags::device)
      .def_readwrite("fuse", &Flags::fuse, "If false, each op is a kernel of its own.")
      .def_readwrite("lazy", &Flags::lazy, "If false, each op is evaluated at once.")
      .def_readwrite("log", &Flags::log, "If true, each compile is reported on standard error.")
      .def_readwrite("lines", &Flags::lines, "If true, each op records the line that made it.")
      .def_readwrite("tf32", &Flags::tf32,
                     "If true, a GPU may round the operands of new float32 products to TF32.")
      .def_readwrite(
          "check_nan", &Flags::check_nan,
          "If true, the first op to make a NaN or an infinity raises FloatingPointError.");
  m.attr("flags") = py::cast(&flags, py::return_value_policy::reference);
  m.def("_parse_device", parse_device);
  m.def(
      "_set_ranks",
      [](uint16_t schedule, uint16_t unrolling, std::optional<bool> streams,
         std::optional<int> blocks, bool fuses_loops) {
        flags.ranks = {schedule, unrolling, streams, blocks, fuses_loops};
      },
      py::arg("schedule") = 0, py::arg("unrolling") = 0, py::arg("streams") = py::none(),
      py::arg("blocks") = py::none(), py::arg("fuses_loops") = true);
  m.def("_limit_loaded_kernels", [](size_t most) { plan_limits.kernels = most; });
  m.def("_swap_grad_enabled", [](bool value) { return std::exchange(grad_enabled, value); });
  m.def("_swap_widen_floats", [](bool value) { return std::exchange(widen_floats, value); });
  m.def(
      "stats",
      [] {
        return py::dict(
            "compiles"_a = stats.compiles.load(), "disk_hits"_a = stats.disk_hits.load(),
            "launches"_a = stats.launches, "graph_launches"_a = stats.graph_launches,
            "plans"_a = stats.plans, "plan_hits"_a = stats.plan_hits, "reruns"_a = stats.reruns,
            "live_nodes"_a = stats.live_nodes, "live_bytes"_a = stats.live_bytes.load(),
            "peak_bytes"_a = stats.peak_bytes.load(), "reserved_bytes"_a = reserved_bytes(),
            "cached_plans"_a = cached_plan_count(), "loaded_kernels"_a = loaded_kernel_count());
      },
      "Counters of this process.");
  m.def(
      "reset_peak_bytes", [] { stats.peak_bytes = stats.live_bytes.load(); },
      "Starts stats()['peak_bytes'] anew, from the bytes in use now.");
}

}  // namespace

void bind_runtime(py::module_& m) {
  def_direct<eval>(
      m, "eval",
      "eval(*vars)\n--\n\n"
      "Launches the kernels for Vars, also in nested lists and dicts, without waiting for "
      "them.");
  m.def("synchronize", synchronize, "Waits for every kernel launched so far.");
  m.def("release_memory", release_memory,
        "Waits for each GPU, and gives back the memory that is kept for reuse.");
  m.def("has_cuda", has_cuda,
        "Whether there is a GPU to use. One that cannot be opened counts, and raises DeviceError\n"
        "when it is used, unless flags.device is the CPU. `varjit info` says why not.");
  m.def("_count_gpus", count_gpus);
  m.def("_describe_device",
        [](std::string_view name) { return backend_for(parse_device(name)).description(); });
  m.def("_describe_compiler",
        [](std::string_view name) { return compiler_for(parse_target(name)).identity(); });
  m.def("_grad", gradients, "outputs"_a, "seeds"_a, "targets"_a, "since"_a = 0);
  bind_settings(m);
  bind_training(m);
}

}  // namespace vj
