// Follows a loop's axis from a node to its inputs and its users: see BlockAxis in graph/loop.h.
// `length` is that of the loop's axis.
#pragma once

#include <optional>

#include "graph/loop.h"

namespace vj {

// These two are of a view, whose input has an axis that spans `period` positions. The first gives
// its shape without the axes that move by whole periods. The second gives its map for an input with
// only `count` of that axis's positions.
Shape within_period(Shape shape, const Dims& strides, int64_t period);
Layout with_shorter_axis(Layout map, int64_t period, int64_t length, int64_t count);

// Whether it is an Algebra::KeyOrder, or a view of one. A block of that is the order of a block's
// keys, and no part of the whole order, so only a loop's body can give it.
bool is_key_order(const Graph& graph, int n);

// Whether it is of a kind that could be computed a block at a time.
bool has_blocks(const GraphNode& node);

// The blocks of an input that those of node `n` are computed from. Unset if they need others too.
std::optional<BlockAxis> input_axis(const Graph& graph, int n, size_t input, BlockAxis cut,
                                    int64_t length);

// The other way round: what node `n` can compute from those blocks of an input.
std::optional<BlockAxis> user_axis(const Graph& graph, int n, size_t input, BlockAxis cut,
                                   int64_t length);

// The elements from one position of the loop's axis to the next, in row-major order.
inline int64_t stride_of(const Shape& shape, BlockAxis cut) {
  return row_major_strides(shape)[cut.axis] * cut.inner;
}

// Where a View reads, or an Insert puts its one part, if that is a diagonal: one element in each
// position of the loop's axis, but each further along. The Layout has one stride.
std::optional<Layout> diagonal_of(const Graph& graph, int n, BlockAxis cut, int64_t length);

// The meaning of a block of `count` positions, given the blocks of its inputs. Not for an Iota or
// a diagonal, whose blocks depend on where they start.
NodeSpec block_of(const NodeSpec& node, BlockAxis cut, int64_t length, int64_t count);

// A block of a strided array, with three axes in the place of the one that is cut.
std::pair<Shape, Dims> strided_block(Shape shape, Dims strides, BlockAxis cut, int64_t length,
                                     int64_t count);

}  // namespace vj
