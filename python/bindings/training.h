// The private functions that vj.nn and vj.optim are built on: see ops/nn/training.h.
#pragma once

#include "bindings/convert.h"

namespace vj {

// The Vars that untracked_side_updates() finds.
std::vector<py::object> states_updated_untracked(std::span<const Expr> results);

// Tells varjit._running of such an update, whose nodes came after `last_older_id`.
void note_untracked_update(py::handle state, const Expr& old, uint64_t last_older_id);

void bind_training(py::module_& m);

}  // namespace vj
