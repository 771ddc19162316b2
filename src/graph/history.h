// When a node may forget its inputs.
//
// A node is tracked while a gradient can flow from it to a marked node that a Var holds. An
// evaluated node keeps its inputs exactly as long as one of them is tracked. Counts are updated
// forwards when a mark comes or goes, so the cost is that of the nodes affected.
//
// A node that forgets keeps the ids of the held nodes it came from, and those note that
// they lost a user. That is enough never to return a gradient with a path missing.
#pragma once

#include "graph/node.h"

namespace vj {

void add_mark(Node& node);
void remove_mark(Node& node);

// Gives a pending node its value, and frees the history that nothing needs.
void commit(Node& node, Array value);

// Whether the freed history of `node` could have led to `target`.
bool may_have_lost(const Node& node, const Node& target);

// Notes that `heir` is cut off from every target that `node` depends on.
void record_losses(Node& heir, const Node& node);

}  // namespace vj
