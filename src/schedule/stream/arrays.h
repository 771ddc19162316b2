// How a stream's tiles reach an array that has an element for each pair.
#pragma once

#include "schedule/stream/schedule.h"

namespace vj {

// Chooses what is tabulated and fetched of the values that a full tile `needs`, how many of those
// that are kept a thread stores at once, and the order of the matrices.
void choose_array_accesses(StreamSchedule& s, const Kernel& kernel, const std::vector<bool>& needs);

// For each pair, to compute the `roots`, if those values that are `settled` are known.
double tile_instructions(const StreamSchedule& s, const Kernel& kernel, std::span<const int> roots,
                         std::span<const int> settled);

}  // namespace vj
