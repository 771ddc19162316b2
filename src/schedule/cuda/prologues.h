// The ways in which a generated matrix product could compute an operand in its main loop.
//
// Its vectors may run along either axis. Where numbers are packed in words, a few neighbouring
// elements are unrolled, so that they share a load and need no test.
#pragma once

#include "ir/lower.h"
#include "schedule/schedule.h"

namespace vj {

inline constexpr int kMaxPiece = 32;                 // elements
inline constexpr int kMaxHoistedElements = 1 << 14;  // which shared memory then holds

// For the left or right operand `node`, from the arrays in `memory`. The quickest comes first.
// Their numbers of vectors are left to the main loop.
std::vector<Prologue> prologues_for(const Graph& graph, const Memory& memory, int node,
                                    bool is_left, double saved_time, const Target& target);

// The `kernel` that stores a small dense `array` by rows, such as a norm, as the prologue of the
// left operand `node`, which is that array. It makes its other stores too, and that one if it
// `is_kept`. Unset unless one block can hold all its rows.
std::optional<Prologue> hoisted_prologue(Kernel kernel, int array, int node, bool is_kept,
                                         double saved_time, const Target& target);

// A thread then takes so many elements at once.
std::shared_ptr<const Prologue> taking(Prologue prologue, int elements);

}  // namespace vj
