// Finds pairs that come from no tensor core: those of a broadcast, such as x[:, None] - y, or of a
// product with a few terms. A pair may have a few elements, such as the coordinates of a
// difference, which a stream writes out one by one.
#pragma once

#include "ir/kernel.h"
#include "schedule/stream/pairs.h"

namespace vj {

// Whether it has far more elements than each of its inputs.
bool makes_point_pairs(const Graph& graph, int n);

// Those that are joined to `seed`. Unset if they are too many. They have no sinks if anything
// needs all of them.
std::optional<Pairs> find_point_pairs(GraphEditor& editor, int seed);

// Writes their products as sums of terms, and a sum of whole matrices as one of rows' sums.
void write_as_row_sums(GraphEditor& editor, Pairs& pairs);

// Whether a stream writes out its terms.
bool is_short_reduction(const Graph& graph, int n);

// Completes a sink, given the kernel that would store its term, and gives the stream's sizes. Rows
// are the axes along which no load of a column moves. Unset if there are too few.
std::optional<Stream::Sizes> place_point_sink(Stream::Sink& sink, const Kernel& term,
                                              int64_t pairs);

}  // namespace vj
