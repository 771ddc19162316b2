// An array is retained when its last Var has gone but other nodes still use it. This notices when
// such arrays pile up: when more and more are made and dropped, while earlier ones stay alive.
// Arrays that were all there at once, as the weights of a step are, make no pile.
#pragma once

#include "graph/node.h"

namespace vj {

inline constexpr int64_t kPileBytes = int64_t{8} << 20;
// With fewer, it is one computation over large inputs, which should stay fused.
inline constexpr int kPileArrays = 4;

inline bool retained_arrays_pile_up = false;

// Sets the node's `retained_since` to last_node_id(), unless it is small.
void note_retained(Node& node);
void forget_retained(const Node& node);  // as it is destroyed

// What is retained now no longer counts towards a pile.
void start_new_pile();

}  // namespace vj
