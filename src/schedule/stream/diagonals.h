// Finds the values of pairs that are the same along each diagonal, as a bias for each distance is.
// A small kernel puts those in a table, so a pair pays one load for them, however costly they are.
#pragma once

#include "schedule/stream/values.h"

namespace vj {

// Of those that are `needed`, the ones that pay for a table. Rows are counted along their last
// axis.
std::vector<int> find_diagonals(const Kernel& kernel, const StreamValues& values,
                                const std::vector<bool>& needed, std::span<const int> roots);

inline constexpr double kDiagonalInstructions = 3;  // for each pair, to load one

// The last of the rows' axes.
inline size_t last_row_axis(const StreamValues& values) { return std::bit_width(values.rows) - 1; }

}  // namespace vj
