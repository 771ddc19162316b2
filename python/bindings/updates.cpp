// In-place syntax: see update() in convert.h, and varjit/_array/in_place.py.
#include "base/flags.h"
#include "bindings/bindings.h"
#include "bindings/loans.h"
#include "ops/transform/trace.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

// An update from a gradient is meant to cut off all that came before the gradient.
void record_update(Node& leaf, const Expr& value) {
  if (grad_enabled) record_cut(leaf, {&value, 1}, value->last_gradient());
}

// For the Jittor layer: the leaf that an update of `old` to `x` makes, or None. A total is not
// meant to cut off anything, and stays a gradient if it is one.
py::object new_leaf(UpdatePolicy& policy, const Var& old, const Var& x, bool is_target) {
  const auto verdict = policy.on_update(target_of(*old.expr()), *x.expr(), is_target);
  if (verdict == UpdatePolicy::Verdict::Keep) return py::none();
  const Expr leaf = detach(x.expr());
  if (verdict == UpdatePolicy::Verdict::Total) {
    record_cut(*leaf, {&x.expr(), 1}, 0);
    leaf->gradient_below = x->last_gradient();
  } else {
    record_update(*leaf, x.expr());
  }
  return to_python(to_var(leaf));
}

// Whether it only selects from another Var, or did so from an array that it has forgotten.
bool is_part(const Var& x) {
  for (const Node* node = x.expr().get();;) {
    const std::string_view name = node->op->name;
    const bool selects = node->is_view() || node->kind() == Kind::Gather || name == "if_in_range" ||
                         name == "real" || name == "imag";
    if (!selects) return false;
    if (node->inputs.empty()) return true;
    node = (node->is_view() ? node->inputs.back() : node->inputs.front()).input.get();
    if (node->holders > 0) return true;
  }
}

}  // namespace

void update(Var& var, const Expr& given) {
  if (const Trace* trace = Trace::innermost(); trace && var.birth() <= trace->last_older_id()) {
    fail(ErrorKind::Jit,
         "{}: the function updates a Var of shape {} from outside it, but its Python runs only "
         "once. Return the new value instead. A layer with running statistics needs eval()",
         trace->name(), to_string(var->shape));
  }
  Expr value = apart_from_loans(given);
  if (is_shared(value)) value = copy(value);
  if (var.is_leaf()) {
    const Expr leaf = detach(value);
    var.rebind(leaf);
    record_update(*leaf, value);
  } else {
    var.rebind(unheld(value));
  }
  var.expr()->is_result = true;
  evaluate_if_due(var.expr());
}

void bind_updates(py::module_& m) {
  py::class_<UpdatePolicy>(m, "_UpdatePolicy").def(py::init()).def("new_leaf", new_leaf);
  m.def("_count_gradient", UpdatePolicy::count_gradient);
  m.def("_is_leaf", [](const Var& x) { return x.is_leaf(); });
  m.def("_stop_gradient", [](const Var& x) { target_of(*x.expr()).stops_gradient = true; });
  m.def("_is_part", is_part);
}

}  // namespace vj
