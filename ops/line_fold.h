// The kernels that fold each line of a sparse matrix. They have no gradients: see ops/sparse.h.
#pragma once

#include "ops/pattern.h"

namespace vj {

// `data` has a value for each entry, in the order that they are stored. No argument may be empty.

// For each line, the sum of its values times the rows of `dense` that their minors name.
Expr multiply_lines(const Lines& lines, const Expr& data, const Expr& dense, DType dtype);
Expr sum_lines(const Lines& lines, const Expr& data, DType dtype);
Expr max_lines(const Lines& lines, const Expr& data);

}  // namespace vj
