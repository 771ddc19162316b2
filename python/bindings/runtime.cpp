// Evaluation, gradients, plans, settings and the cache. The package gives them their faces.
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "backend/compiler.h"
#include "base/flags.h"
#include "bindings/bindings.h"
#include "cache/kernels.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

using namespace py::literals;

// Vars in nested lists, tuples and dicts. Anything else has nothing to evaluate.
void collect(py::handle tree, std::vector<Expr>& found, int depth = 1) {
  if (const Var* var = as_var(tree)) return found.push_back(var->expr());
  const bool is_dict = PyDict_Check(tree.ptr());
  if (!is_dict && !PyList_Check(tree.ptr()) && !PyTuple_Check(tree.ptr())) return;
  constexpr int kMaxNesting = 100;
  if (depth > kMaxNesting)
    fail(ErrorKind::Value, "eval: containers nest more than {} deep", kMaxNesting);
  for (const py::handle item :
       is_dict ? tree.attr("values")() : py::reinterpret_borrow<py::object>(tree))
    collect(item, found, depth + 1);
}

std::vector<Expr> vars_in(py::handle tree) {
  std::vector<Expr> found;
  collect(tree, found);
  return found;
}

py::list gradients(py::handle outputs, py::handle seeds, py::handle targets) {
  py::list found;
  for (Expr& gradient : grad(vars_in(outputs), vars_in(seeds), vars_in(targets))) {
    found.append(gradient ? py::cast(to_var(std::move(gradient))) : py::none());
  }
  return found;
}

struct Explanation {
  Target target;
  Plan plan;
};

Explanation explained(py::handle tree, std::optional<std::string_view> target) {
  const std::vector<Expr> roots = vars_in(tree);
  if (roots.empty()) fail(ErrorKind::Type, "explain: needs at least one Var");
  for (const Expr& root : roots) {
    if (root->device == roots.front()->device) continue;
    fail(ErrorKind::Value, "explain: Vars are on both {} and {}", to_string(roots.front()->device),
         to_string(root->device));
  }
  const Target chosen =
      target ? parse_target(*target) : backend_for(roots.front()->device).target();
  return {chosen, explain(roots, chosen)};
}

py::dict describe(const Step& step, const Launch& launch) {
  const auto* source = std::get_if<KernelSource>(&launch.routine);
  py::dict kernel(
      "ops"_a = py::tuple(py::cast(step.ops)), "blocks"_a = launch.blocks,
      "threads"_a = launch.threads,
      "bytes"_a = step.bytes_read + (&launch == &step.launches.back() ? step.bytes_written : 0));
  if (source != nullptr)
    return py::dict(**kernel, "name"_a = source->name, "template"_a = source->header,
                    "source"_a = source->text);
  const Gemm& gemm = std::get<Gemm>(launch.routine);
  return py::dict(
      **kernel, "name"_a = "gemm", "template"_a = "blas",
      "source"_a = strf("// A library call: {} x ({}, {}) @ ({}, {}) in {}\n", gemm.batch, gemm.m,
                        gemm.k, gemm.k, gemm.n, name_of(gemm.dtype)));
}

void bind_plans(py::module_& m) {
  py::class_<Explanation>(m, "_Explanation")
      .def(py::init(&explained))
      .def_property_readonly("target", [](const Explanation& self) { return self.target.arch; })
      .def("kernels",
           [](const Explanation& self) {
             py::list kernels;
             for (const Step& step : self.plan.steps) {
               for (const Launch& launch : step.launches) kernels.append(describe(step, launch));
             }
             return kernels;
           })
      .def("compile", [](const Explanation& self) {
        py::list binaries;
        for (const std::string& binary : build_kernels(self.target, kernel_sources(self.plan)))
          binaries.append(py::bytes(binary));
        return binaries;
      });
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
      .def_readwrite("log", &Flags::log, "If true, each compile is reported on standard error.");
  m.attr("flags") = py::cast(&flags, py::return_value_policy::reference);
  m.def("_parse_device", parse_device);
  m.def("_swap_grad_enabled", [](bool value) { return std::exchange(grad_enabled, value); });
  m.def("_swap_widen_floats", [](bool value) { return std::exchange(widen_floats, value); });
  m.def(
      "stats",
      [] {
        return py::dict("compiles"_a = stats.compiles.load(),
                        "disk_hits"_a = stats.disk_hits.load(), "launches"_a = stats.launches,
                        "plans"_a = stats.plans, "plan_hits"_a = stats.plan_hits,
                        "live_nodes"_a = stats.live_nodes, "live_bytes"_a = stats.live_bytes.load(),
                        "peak_bytes"_a = stats.peak_bytes.load());
      },
      "Counters of this process.");
}

void bind_cache(py::module_& m) {
  m.def("_open_cache", [](const std::filesystem::path& folder, int64_t capacity) {
    disk_cache.emplace(folder, capacity);
  });
  m.def("_cache_folder", [] { return disk_cache.value().folder(); });
  m.def("_cache_keys", [] { return disk_cache.value().keys(); });
  m.def("_cache_clear", [] { return disk_cache.value().clear(); });
  m.def("_cache_read", [](const std::string& key) -> py::object {
    const std::optional<CacheEntry> entry = disk_cache.value().read(key);
    if (!entry) return py::none();
    return py::dict("key"_a = entry->key, "name"_a = entry->name, "target"_a = entry->target,
                    "source"_a = entry->source, "bytes"_a = entry->binary.size());
  });
}

}  // namespace

void bind_runtime(py::module_& m) {
  m.def(
      "eval", [](const py::args& vars) { evaluate(vars_in(vars)); },
      "Launches the kernels for Vars, also in nested lists and dicts, without waiting for them.");
  m.def("synchronize", synchronize, "Waits for every kernel launched so far.");
  m.def("has_cuda", has_cuda, "Whether a GPU can be used. `varjit info` says why not.");
  m.def("_describe_device",
        [](std::string_view name) { return backend_for(parse_device(name)).description(); });
  m.def("_describe_compiler",
        [](std::string_view name) { return compiler_for(parse_target(name)).identity(); });
  m.def("_grad", gradients);
  bind_plans(m);
  bind_settings(m);
  bind_cache(m);
}

}  // namespace vj
