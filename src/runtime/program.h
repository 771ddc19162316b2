// A Program is a plan with its routines loaded. A repeated graph only finds one and runs it.
#pragma once

#include "backend/backend.h"
#include "runtime/plan.h"

namespace vj {

struct Program {
  Plan plan;
  std::vector<std::shared_ptr<Routine>> routines;  // one for each launch, in order
  std::unique_ptr<Series> series;                  // may be null
  // With a series, by node: whether its array outlived the last run.
  mutable std::vector<bool> lasting;
};

Plan plan_of(const Snapshot& snapshot, const Target& target);

// From the plan cache, or else planned, compiled and added to it.
std::shared_ptr<const Program> find_program(const Snapshot& snapshot, Backend& backend);

// `nodes` are those of a snapshot with the program's key. Each step's outputs are committed before
// its inputs are let go, so after a failure the graph is still whole.
void run_program(const Program& program, Backend& backend, std::span<Expr> nodes);

}  // namespace vj
