// The queue of Collective nodes that have not run.
//
// Processes make these nodes in one order, but may read them in any, or drop them. So each stays
// queued until it has run, and whenever one is needed, all of them run in the order of their
// making.
#pragma once

#include <span>

#include "backend/world.h"
#include "graph/node.h"

namespace vj {

// The attachment of a Collective node.
struct CollectiveSpec {
  Collective::Pattern pattern;
  int root;
  std::string description;       // in the user's terms; equal in processes that agree
  Expr (*densify)(const Expr&);  // for an input whose elements turn out to lie apart
};

void queue_collective(Expr node);

// Empties the queue. Inputs that wait for no collective are evaluated together, so that they share
// their work, and with them those of `roots` that wait for none.
void run_collectives(std::span<const Expr> roots = {});

// Likewise, if the queue has grown long or old, as it does when no result is ever read.
void run_collectives_if_due();

// The inputs of the collectives that evaluating `roots` would run.
std::vector<Expr> collectives_for(std::span<const Expr> roots);

}  // namespace vj
