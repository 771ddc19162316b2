// Sparse matrices in compressed rows.
#pragma once

#include "graph/node.h"

namespace vj {

// Where a matrix's entries lie. All but `indices` and `indptr` is derived from them lazily, and
// once evaluated is kept for as long as the pattern is.
struct Pattern {
  Pattern(Expr indices, Expr indptr, const Shape& shape);

  Shape shape;
  Expr indices, indptr;
  Expr rows, columns;  // of each entry, checked; shape[0] and shape[1] for padding
  // The transpose: its entry e is this pattern's entry order[e].
  Expr order, transposed_indices, transposed_indptr;
  // The last data that a transposed product used, by its node's id, and in the transpose's order.
  mutable uint64_t last_data = 0;
  mutable Expr transposed_data;
};

// The matrix with values `data`, or its transpose, times a vector or matrix.
Expr sparse_matmul(const Pattern& pattern, const Expr& data, const Expr& dense, bool transpose);

}  // namespace vj
