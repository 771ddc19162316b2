// Gathers and scatters. Both pair the elements of one array with indexed elements of another, so
// each is the other's gradient.
#pragma once

#include "ops/support.h"

namespace vj {

struct GatherIndices {
  Shape shape;            // of the gathered elements
  Dims axes;              // as in GatherAttributes
  Exprs indices;          // for each kIndexed; they broadcast to `shape`, and are clamped
  bool distinct = false;  // no element is indexed twice

  // A node's attributes, and back. `first` is the input that its indices start at.
  GatherAttributes attributes() const { return {axes, distinct}; }
  static GatherIndices of(const Node& node, size_t first, const Shape& shape);
  // Likewise for a batch of such nodes, which index one array unless it is `batched` too.
  static GatherIndices of(const MappedCall& m, size_t first, const Shape& shape, bool batched);
};

// `indices` has the rank of `shape`, and on each axis but `axis` its size or 1.
GatherIndices indices_along(const Shape& shape, const Expr& indices, int axis);
// NumPy's: the indices broadcast together, and their axes go in at `place` among the others.
GatherIndices indices_by_arrays(std::string_view op, const Shape& shape, const Dims& indexed,
                                Exprs indices, int64_t place);

// As int32 or int64, with negative indices counted from the end if they `wrap`. Reading what
// derives from one that is out of range raises IndexError.
Expr checked_index(std::string_view op, const Expr& indices, const Shape& shape, int axis,
                   bool wrap = true);

// gather.cpp
Expr gather(const Expr& x, const GatherIndices& at);
// Likewise, but every index is read, and so checked, even if the result does not depend on it.
Expr checked_gather(const Expr& x, const GatherIndices& at);

// take.cpp. As for take_along_axis, but a vector of indices selects whole slices.
GatherIndices indices_to_update(std::string_view op, const Expr& x, const Expr& indices,
                                int64_t axis);

// scatter.cpp. `updates` has the shape of `at`, and the dtype of `x`.
enum class Combine : uint8_t { Add, Max, Min, Set };
// Where an element is set twice, the last update stays.
Expr scatter(Combine how, const Expr& x, const GatherIndices& at, const Expr& updates);
// Adds only where `keep` holds. Its gradient takes no notice of that.
Expr add_where(const Expr& x, const GatherIndices& at, const Expr& updates, const Expr& keep);
// Sets distinct elements, and only where `keep` holds.
Expr set_where(const Expr& x, const GatherIndices& at, const Expr& updates, const Expr& keep);

// scatter_add.cpp
// An array of `shape` in which each element is the sum of its updates, always added in one order.
// 16-bit floats may come out as float32.
Expr deterministic_scatter_add(const Expr& updates, const GatherIndices& at, const Shape& shape);

// Likewise the product, or 1 where there are none.
Expr deterministic_scatter_multiply(const Expr& updates, const GatherIndices& at,
                                    const Shape& shape);

// The gathered elements as whole rows of a matrix, whose columns are the axes that no index varies
// along.
struct GatheredRows {
  GatheredRows(const GatherIndices& at, const Shape& shape);

  // The gathered elements as a row for each key, and an array from all its rows.
  Expr as_rows(const Expr& gathered) const;
  Expr from_rows(const Expr& rows, const Shape& shape) const;
  // The keys as a vector, and the order that sorts it.
  std::pair<Expr, Expr> ordered_keys(bool is_for_sum = false) const;  // see order_of

  Expr keys;          // the row that each index selects
  int64_t count = 1;  // of the matrix's rows
  int64_t width = 1;
  Dims gathered_order, array_order;  // the axes of each, with the columns' last
};

}  // namespace vj
