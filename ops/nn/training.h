// What an optimiser needs in order to skip a step on the device, and to know its loss's graph.
#pragma once

#include <memory>
#include <vector>

#include "graph/node.h"

namespace vj {

// A bool: whether a kernel that one of `xs` derives from has raised a fault. It can be read even if
// so, and the fault is deferred for `owner`: see backend/faults.h.
Expr faulted(const std::vector<Expr>& xs, int64_t owner, bool ends_step);

// `old` where `skips`, and otherwise `next`. It carries only the faults of `old`, so those of the
// others must have been passed to `faulted`. It has no gradient.
Expr unless(const Expr& skips, const Expr& old, const Expr& next);

// An update of state that a forward pass made on the side, such as BatchNorm's averages.
struct SideUpdate {
  std::shared_ptr<const void> state;  // as the host names it
  Expr old;
};

// `result`, whose history now tells of `update`.
Expr with_side_update(const Expr& result, SideUpdate update);

// Those that the history of `loss` tells of, the oldest last. Each is given only once.
std::vector<SideUpdate> take_side_updates(const Expr& loss);

// The states that were updated on the way to `results`, where no marked Var leads to the update.
// Evaluating the results frees the history that tells of these.
std::vector<std::shared_ptr<const void>> untracked_side_updates(std::span<const Expr> results);

// The id of the newest node in the history of `loss` whose own history is freed, or 0.
uint64_t newest_without_history(const Expr& loss);

// Whether a gradient of `loss` for a marked Var passes through a value of `dtype`.
bool has_gradient_in(const Expr& loss, DType dtype);

// Whether `x` was computed from marked Vars, all of which have since been dropped.
bool has_only_lost_targets(const Expr& x);

}  // namespace vj
