// Plans and profiles as plain data. varjit/_debug/explain.py and varjit/_debug/profile.py give them
// their faces.
#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "cache/kernels.h"
#include "debug/profile.h"
#include "graph/print.h"
#include "runtime/collectives.h"

namespace vj {
namespace {

using namespace py::literals;

struct Explained {
  explicit Explained(Explanation given) : explanation(std::move(given)), plan(explanation.plan()) {}

  Explanation explanation;
  Plan plan;
};

Explained explained(py::handle tree, std::optional<std::string_view> target) {
  const auto roots = vars_in(tree);
  if (roots.empty()) fail(ErrorKind::Type, "explain: needs at least one Var");
  for (const Expr& root : roots) check_same_device("explain", roots.front()->device, root->device);
  const Target chosen =
      target ? parse_target(*target) : backend_for(roots.front()->device).target();
  std::vector<Expr> all = collectives_for(roots);
  std::erase_if(all, [&](const Expr& node) { return node->device != roots.front()->device; });
  all.insert(all.end(), roots.begin(), roots.end());
  return Explained(explain(all, chosen));
}

py::object from_line(const Line& line) {
  if (line.number == 0) return py::none();
  return py::make_tuple(from_text(line.file), line.number, from_text(line.function));
}

py::list nodes_of(const Explained& self) {
  py::list nodes;
  for (size_t n = 0; n < self.explanation.graph.size(); ++n) {
    const GraphNode& node = self.explanation.graph[n];
    const Origin* origin = self.explanation.origins[n];
    const bool is_gradient = origin != nullptr && !origin->gradient_of.empty();
    nodes.append(py::dict(
        "name"_a = node.is_input ? "input" : name_of(self.explanation.graph, static_cast<int>(n)),
        "dtype"_a = from_dtype(node.dtype), "shape"_a = from_dims(node.shape),
        "inputs"_a = py::tuple(py::cast(node.inputs)), "is_output"_a = node.is_output,
        "is_free"_a = node.kind() == Kind::View || node.kind() == Kind::Constant,
        "kept_for"_a = node.kept_for < 0 ? std::nullopt : std::optional(node.kept_for),
        "line"_a = origin == nullptr ? py::none() : from_line(origin->line),
        "gradient_of"_a = is_gradient ? py::cast(origin->gradient_of) : py::none()));
  }
  return nodes;
}

py::dict from_decisions(const std::vector<Decision>& decisions) {
  py::dict schedule;
  for (const auto& [name, value] : decisions) {
    const py::object given = py::cast(value);
    schedule[py::str(name)] = py::isinstance<py::list>(given) ? py::tuple(given) : given;
  }
  return schedule;
}

// A library call does `batch` products of (m, k) and (k, n), or as much work as those.
py::dict sizes_of(const Gemm& gemm) {
  return py::dict(**from_decisions(describe(gemm)),
                  "transposed"_a = py::make_tuple(gemm.a.transposed, gemm.b.transposed));
}

py::dict sizes_of(const Convolution& c) {
  constexpr std::array<const char*, 3> kComputed{"input_gradient", "weight_gradient", "output"};
  return py::dict("dtype"_a = name_of(c.dtype), "batch"_a = c.groups, "m"_a = c.positions(),
                  "n"_a = c.filters, "k"_a = c.depth(), "computes"_a = kComputed[c.computes]);
}

py::dict sizes_of(const MatrixRoutine& r) {
  return py::dict("dtype"_a = name_of(r.dtype), "batch"_a = r.batch, "rows"_a = r.m,
                  "columns"_a = r.n);
}

py::dict sizes_of(const FourierTransform& t) {
  return py::dict("dtype"_a = name_of(t.dtype), "batch"_a = t.batch,
                  "sizes"_a = py::tuple(py::cast(std::vector(t.sizes.begin(), t.sizes.end()))));
}

py::dict from_launch(const Launch& launch, const Step::Description& description) {
  const py::dict grid("blocks"_a = launch.blocks, "threads"_a = launch.threads);
  const py::dict shared(**grid, "ir"_a = description.ir);
  if (const auto* source = std::get_if<KernelSource>(&launch.routine)) {
    const py::dict schedule("template"_a = source->header, **grid,
                            **from_decisions(description.schedule));
    if (!source->instance.empty()) schedule["instance"] = source->instance;
    return py::dict(**shared, "name"_a = source->name, "template"_a = source->header,
                    "source"_a = source->text, "schedule"_a = schedule);
  }
  const auto& call = std::get<LibraryCall>(launch.routine);
  const py::dict sizes = std::visit([](const auto& product) { return sizes_of(product); }, call);
  const py::str source(strf("// A library call: {{batch}} x {} in {{dtype}}\n",
                            sizes.contains("k")      ? "({m}, {k}) @ ({k}, {n})"
                            : sizes.contains("rows") ? "({rows}, {columns})"
                                                     : "{sizes}"));
  return py::dict(**shared, "name"_a = name_of(call), "template"_a = "blas",
                  "schedule"_a = py::dict("template"_a = "blas", **sizes),
                  "source"_a = source.format(**sizes));
}

// Each step of a loop's body is shown as one of its own.
py::list steps_of(const Explained& self) {
  const Graph& graph = self.explanation.graph;
  py::list steps;
  for (const Step& step : self.plan.steps) {
    if (step.launches.empty()) continue;
    size_t next = 0;
    for (const Step::Part& part : parts_of(graph, step)) {
      py::list launches, boundaries;
      for (const Boundary& boundary : next == 0 ? step.boundaries : std::vector<Boundary>()) {
        boundaries.append(py::make_tuple(boundary.array, boundary.earlier, name_of(boundary.reason),
                                         describe(boundary, graph)));
      }
      for (const size_t end = next + part.launches; next < end; ++next)
        launches.append(from_launch(step.launches[next], step.descriptions[next]));
      steps.append(py::dict("launches"_a = launches, "ops"_a = part.ops, "nodes"_a = part.nodes,
                            "members"_a = step.members, "stored"_a = part.stored,
                            "boundaries"_a = boundaries, "bytes_read"_a = part.bytes_read,
                            "bytes_written"_a = part.bytes_written, "rounds"_a = part.rounds,
                            "is_conditional"_a = part.is_conditional));
    }
  }
  return steps;
}

py::list summaries_of(const Profile& profile) {
  const auto from_total = [](const Profile::Total& total) {
    return py::make_tuple(total.calls, total.seconds);
  };
  py::list summaries;
  for (const Profile::Summary& summary : profile.summaries) {
    const Evaluated& evaluated = *summary.evaluated;
    summaries.append(py::make_tuple(Explained(evaluated.explanation), evaluated.device,
                                    from_line(evaluated.trigger), from_total(summary.host),
                                    map_to_vector(summary.launches, from_total)));
  }
  return summaries;
}

py::list spans_of(const Profile& profile) {
  py::list spans;
  for (const auto& [summary, launch, thread, time] : profile.spans)
    spans.append(py::make_tuple(summary, launch, thread, time.start, time.seconds));
  return spans;
}

}  // namespace

void bind_plans(py::module_& m) {
  py::class_<Explained>(m, "_Explanation")
      .def(py::init(&explained))
      .def_property_readonly("target",
                             [](const Explained& self) { return self.explanation.target.arch; })
      .def("text", [](const Explained& self) { return print(self.explanation.graph); })
      .def("nodes", nodes_of)
      .def("steps", steps_of)
      .def("compile", [](const Explained& self) {
        return map_to_vector(build_kernels(self.explanation.target, kernel_sources(self.plan)),
                             [](const std::string& binary) { return py::bytes(binary); });
      });
  py::class_<Profile, std::shared_ptr<Profile>>(m, "_Profile")
      .def(py::init())
      .def("start", &Profile::start)
      .def("stop", &Profile::stop)
      .def("summaries", summaries_of)
      .def("spans", spans_of)
      .def_readonly("dropped_spans", &Profile::dropped_spans);
  m.def("_copy_rate", [](Device device) { return backend_for(device).stopwatch().copy_rate(); });
}

}  // namespace vj
