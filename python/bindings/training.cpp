#include "bindings/training.h"

#include "autodiff/backward.h"
#include "backend/faults.h"
#include "base/flags.h"
#include "bindings/bindings.h"
#include "ops/nn/training.h"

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

Var note_side_update(const Var& result, py::handle state) {
  auto reference = std::make_shared<const py::weakref>(state);
  return to_var(with_side_update(result.expr(), {std::move(reference), to_self(state).expr()}));
}

py::object state_of(const std::shared_ptr<const void>& reference) {
  return (*static_cast<const py::weakref*>(reference.get()))();
}

py::list side_updates(const Var& loss) {
  py::list pairs;
  for (const auto& [reference, old] : take_side_updates(loss.expr())) {
    const py::object state = state_of(reference);
    if (!state.is_none()) pairs.append(py::make_tuple(state, to_python(to_var(old))));
  }
  return pairs;
}

bool derives_from(const Var& x, py::handle sources) {
  const auto found = vars_in(sources);
  return may_derive_from({&x.expr(), 1}, std::vector<Expr>(found.begin(), found.end()));
}

bool is_held_untracked(uint64_t node_id) {
  bool found = false;
  Var::for_each_held([&](const Node& node) { found |= node.id == node_id && !node.tracked(); });
  return found;
}

}  // namespace

std::vector<py::object> states_updated_untracked(std::span<const Expr> results) {
  std::vector<py::object> states;
  for (const auto& reference : untracked_side_updates(results))
    states.push_back(state_of(reference));
  return states;
}

void note_untracked_update(py::handle state, const Expr& old, uint64_t last_older_id) {
  const py::object note = py::module_::import("varjit._running").attr("note_untracked");
  note(state, to_python(to_var(detach(old))), last_older_id);
}

void bind_training(py::module_& m) {
  m.def("_newest_without_history", [](const Var& x) { return newest_without_history(x.expr()); });
  m.def("_faulted", faulted_among);
  m.def("_assign_unless", assign_unless);
  m.def("_raise_due_fault", [] {
    if (!is_recording) raise_due_fault();
  });
  m.def("_note_side_update", note_side_update);
  m.def("_take_side_updates", side_updates);
  m.def("_has_float16_gradient",
        [](const Var& loss) { return has_gradient_in(loss.expr(), DType::Float16); });
  m.def("_derives_from", derives_from);
  m.def("_is_tracked", [](const Var& x) { return x->tracked(); });
  m.def("_is_held_untracked", is_held_untracked);
  m.def("_has_only_lost_targets", [](const Var& x) { return has_only_lost_targets(x.expr()); });
}

}  // namespace vj
