// The ops on sparse matrices. `data` has a value for each of the pattern's entries. What is stored
// at padding alters no result, and gets a zero gradient.
#pragma once

#include <optional>

#include "ops/sparse/pattern.h"

namespace vj {

// sparse.cpp

// The matrix times a vector, a matrix or a stack of matrices, and one of those times the matrix.
Expr sparse_matmul(const Pattern& pattern, const Expr& data, const Expr& dense);
Expr sparse_rmatmul(const Pattern& pattern, const Expr& data, const Expr& dense);
// The elements of a @ b at the entries.
Expr sampled_matmul(const Pattern& pattern, const Expr& a, const Expr& b);

Expr masked(const Pattern& pattern, const Expr& data);  // with zeros at padding
Expr row_sums(const Pattern& pattern, const Expr& data);
Expr row_softmax(const Pattern& pattern, const Expr& data);
// `data` times or over `factor`, which broadcasts to the matrix.
Expr scale_entries(std::string_view op, const Pattern& pattern, const Expr& data,
                   const Operand& factor);

// convert.cpp

struct SparseParts {
  Expr data, first, second;  // as Pattern takes them
};

Expr to_dense(const Pattern& pattern, const Expr& data);
Expr at_entries(const Pattern& pattern, const Expr& dense);

// The nonzero elements by rows, padded to `entries`. Without that it evaluates `x`, to count them.
SparseParts from_dense(const Expr& x, Pattern::Format format, std::optional<int64_t> entries,
                       DType index_dtype);

// Both keep the number of entries. Compressing coordinates sorts each row, and adds up duplicates.
SparseParts to_coordinates(const Pattern& pattern, const Expr& data);
SparseParts to_compressed_rows(const Pattern& pattern, const Expr& data);

}  // namespace vj
