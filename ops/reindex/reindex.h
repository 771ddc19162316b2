// Jittor's meta-operators. One map pairs each element of an array `y` with at most one of an array
// `x`: reindex reads through it, and reindex_reduce, its adjoint, combines through it.
#pragma once

#include "ops/reindex/index_space.h"

namespace vj {

// The map as a user gives it.
struct IndexTexts {
  std::vector<std::string> indexes, overflow_conditions;
  Exprs extras;
};

Expr reindex(const Expr& x, const Shape& shape, const IndexTexts& texts,
             const Operand& overflow_value);

// `how` is "add", "multiply", "maximum" or "minimum".
Expr reindex_reduce(const Expr& y, std::string_view how, const Shape& shape,
                    const IndexTexts& texts);

// For each axis of an array, its index at each point of a space.
using AffineIndices = std::vector<Layout>;

// Those into input 0, if `node` is a pending reindex by affine indices that reads 0 outside it.
std::optional<AffineIndices> affine_indices(const Node& node);
// Such a reindex to `shape`, and its adjoint. Neither has a gradient, and no array is empty.
Expr read_affine(const Expr& x, const AffineIndices& indices, const Shape& shape);
Expr add_affine(const Expr& y, const AffineIndices& indices, const Shape& shape);

// preimages.cpp. For affine `indices`, or their digits, into `shape`, the elements of `y` that each
// of its elements is paired with, along further axes, and `fill` where there are fewer. Null if
// that would be mostly `fill`, or the indices are any others. The axes of `shape` may come out
// longer.
Expr preimages(const Expr& y, Terms indices, const Shape& shape, const Expr& fill);

}  // namespace vj
