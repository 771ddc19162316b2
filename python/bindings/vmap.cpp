// vj.vmap, for varjit/_transforms/vmap.py, which checks the arguments.
#include "ops/transform/vmap.h"

#include "autodiff/backward.h"
#include "bindings/bindings.h"
#include "ops/custom/custom_gradient.h"
#include "ops/transform/trace.h"

namespace vj {
namespace {

// `f` takes a list with an item of each array, and returns a list of Vars. This gives each of those
// for the whole batch, and whether it has a batch axis.
py::list map_function(const py::function& f, py::handle arrays, int64_t size) {
  Batches batches;
  Exprs results;
  {
    const Trace trace("vmap");
    const Exprs items = map_to_vector(to_exprs("vmap", arrays),
                                      [&](const Expr& x) { return add_item(batches, x); });
    // jit gives each Var another node if it stops recording on the way: see Recorder::become_plain.
    const auto held = map_to_vector(batches, [](const auto& batch) {
      return std::pair(to_python(Var(batch.first)), to_python(Var(batch.second)));
    });
    results = to_exprs("vmap", f(to_vars(items)));
    batches = map_to_vector(held, [](const auto& batch) {
      return std::pair(to_self(batch.first).expr(), to_self(batch.second).expr());
    });
    add_indices(batches, trace, size);
  }
  py::list found;
  for (const auto& [value, is_batched] : map_nodes(results, batches, size))
    found.append(py::make_tuple(to_python(to_var(value)), is_batched));
  return found;
}

bool passes_user_rule(py::handle outputs, py::handle targets) {
  return std::ranges::any_of(
      ancestors(to_exprs("jacobian", outputs), to_exprs("jacobian", targets)),
      [](const Expr& node) { return has_user_rule(*node); });
}

}  // namespace

void bind_vmap(py::module_& m) {
  m.def("_vmap", map_function);
  m.def("_passes_user_rule", passes_user_rule);
}

}  // namespace vj
