// What an optimiser needs in order to skip a step on the device, and to know its loss's graph.
#pragma once

#include <vector>

#include "graph/node.h"

namespace vj {

// A bool: whether a kernel that one of `xs` derives from has raised a fault. It can be read even if
// so, and the fault is deferred for `owner`: see backend/faults.h.
Expr faulted(const std::vector<Expr>& xs, int64_t owner, bool ends_step);

// `old` where `skips`, and otherwise `next`. It carries only the faults of `old`, so those of the
// others must have been passed to `faulted`. It has no gradient, and carries no side updates.
Expr unless(const Expr& skips, const Expr& old, const Expr& next);

// Whether a gradient of `loss` for a marked Var passes through a value of `dtype`.
bool has_gradient_in(const Expr& loss, DType dtype);

// Whether `x` was computed from marked Vars, all of which have since been dropped.
bool has_only_lost_targets(const Expr& x);

}  // namespace vj
