// Cuts pairs into pieces where they are concatenated or sliced, so that each piece has products of
// its own.
//
// A softmax over scores and one more logit becomes a softmax over the scores, whose totals take in
// that logit. Two halves of a stack of softmaxes become two stacks.
#pragma once

#include "schedule/stream/pairs.h"

namespace vj {

// Returns the pieces' sources, the largest first. Empty if there is nothing to cut, or it cannot
// be.
std::vector<int> cut_into_pieces(GraphEditor& editor, const Pairs& pairs);

}  // namespace vj
