// scan, while_loop and cond, for varjit/_transforms/loops.py, which checks the arguments and what
// the functions return. Those take and give lists of Vars.
#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "ops/loops/control.h"

namespace vj {
namespace {

auto on_lists(const char* op, const py::function& f) {
  return [op, &f](const auto&... lists) { return to_exprs(op, f(to_vars(lists)...)); };
}

}  // namespace

void bind_loops(py::module_& m) {
  m.def("_scan_loop", [](const py::function& f, py::handle init, py::handle xs, int64_t length,
                         bool reverse, bool checkpoints) {
    return to_vars(scan_loop("scan", on_lists("scan", f), to_exprs("scan", init),
                             to_exprs("scan", xs), length, reverse, checkpoints));
  });
  m.def("_while_loop", [](const py::function& holds, const py::function& step, py::handle init,
                          std::optional<int64_t> max_steps) {
    const char* op = "while_loop";
    return to_vars(while_loop([&](const Exprs& xs) { return to_expr(op, holds(to_vars(xs))); },
                              on_lists(op, step), to_exprs(op, init), max_steps));
  });
  m.def("_cond", [](const Var& pred, const py::function& if_true, const py::function& if_false) {
    return to_vars(cond(pred.expr(), on_lists("cond", if_true), on_lists("cond", if_false)));
  });
}

}  // namespace vj
