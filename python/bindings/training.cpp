// The private functions that vj.nn and vj.optim are built on: see ops/nn/training.h.
#include "ops/nn/training.h"

#include "autodiff/backward.h"
#include "backend/faults.h"
#include "base/flags.h"
#include "bindings/bindings.h"
#include "bindings/recorder.h"

namespace vj {
namespace {

Var faulted_among(py::handle xs, int64_t owner, bool ends_step) {
  const auto found = vars_in(xs);
  return to_var(faulted({found.begin(), found.end()}, owner, ends_step));
}

void assign_unless(py::handle state, const Var& skips, const Var& next) {
  Var& var = to_self(state);
  update(var, unless(skips.expr(), var.expr(), next.expr()));
}

SideUpdateLog& side_update_log() {
  Recorder* recorder = Recorder::current();
  return recorder != nullptr ? recorder->side_updates() : SideUpdateLog::of_process();
}

void update_on_the_side(py::handle state, py::handle value, const Var& result) {
  const Expr old = to_self(state).expr();
  state.attr("assign")(value);
  side_update_log().add(state, old, {&result.expr(), 1});
}

py::list undo_side_updates(const Var& skips, const Var& loss) {
  if (!loss->side_updates) return py::list();
  if (Recorder* recorder = Recorder::current())
    recorder->note_step(skips.expr(), loss->side_updates);
  return side_update_log().undo_where(skips.expr(), *loss->side_updates);
}

bool derives_from(const Var& x, py::handle sources) {
  return may_derive_from({&x.expr(), 1}, vars_in(sources));
}

bool is_held_untracked(uint64_t node_id) {
  bool found = false;
  Var::for_each_held([&](const Node& node) { found |= node.id == node_id && !node.tracked(); });
  return found;
}

}  // namespace

void bind_training(py::module_& m) {
  m.def("_faulted", faulted_among);
  m.def("_assign_unless", assign_unless);
  m.def("_raise_due_fault", [] {
    if (!is_recording) raise_due_fault();
  });
  m.def("_update_on_the_side", update_on_the_side);
  m.def("_undo_side_updates", undo_side_updates);
  m.def("_has_float16_gradient",
        [](const Var& loss) { return has_gradient_in(loss.expr(), DType::Float16); });
  m.def("_derives_from", derives_from);
  m.def("_is_tracked", [](const Var& x) { return x->tracked(); });
  m.def("_is_held_untracked", is_held_untracked);
  m.def("_has_only_lost_targets", [](const Var& x) { return has_only_lost_targets(x.expr()); });
}

}  // namespace vj
