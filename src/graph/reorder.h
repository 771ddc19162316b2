// Puts a graph in order again, after a pass has added nodes at its end.
#pragma once

#include "graph/graph.h"

namespace vj {

// The first `given` nodes keep their order, but each is put off until its inputs are there. A new
// node comes as soon as it can, but a stream waits for the turn of its first sink, and one that is
// removed is dropped. Returns the number that each had before.
std::vector<int> reorder(Graph& graph, size_t given);

// That of two rewrites, one after the other.
Provenance chain(Provenance first, const Provenance& second);

}  // namespace vj
