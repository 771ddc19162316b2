// The kernels of sparse arithmetic. They have no gradients: see ops/sparse/sparse.h. No argument
// may be empty, and `data` has a value for each entry, in the order that they are stored.
#pragma once

#include "ops/sparse/pattern.h"
#include "ops/transform/vmap.h"

namespace vj {

// lines.cpp

// For each line, the sum of its values times the rows of `dense` that their minors name.
Expr multiply_lines(const Lines& lines, const Expr& data, const Expr& dense, DType dtype);
Expr sum_lines(const Lines& lines, const Expr& data, DType dtype);
Expr max_lines(const Lines& lines, const Expr& data);

// dots.cpp

// For each entry, the dot product of its rows of `left` and `right`, which have one dtype.
Expr dot_rows(const Pattern& pattern, const Expr& left, const Expr& right);

// What both use.

constexpr Op fusing(std::string_view name, Launches (*lower)(const CallSite&), VmapRule vmap) {
  constexpr int kCost = 100;  // too much ever to be computed twice
  return {
      .name = name, .kind = Kind::Call, .cost = kCost, .lower = lower, .fuses = true, .vmap = vmap};
}

// Each item's vector of indices, plus `step` times the item's number.
inline Expr shifted_by_item(const MappedCall& m, const Expr& indices, int64_t step) {
  return cast(indices, DType::Int64) + lay_along(iota(m.size, m.node.device), 0, 2) * step;
}

inline DType folded_type(DType result) {
  return result == DType::Bool ? DType::Int64 : word_type(result);
}

// How many elements of a dense matrix's row a GPU's thread can load at once.
inline int64_t dense_vector(const CallOperand& dense, DType total) {
  const int64_t bytes = dense.shape[1] * size_of(dense.dtype) | dense.alignment;
  return std::clamp<int64_t>((bytes & -bytes) / size_of(dense.dtype), 1, 32 / size_of(total));
}

// The type that can count the matrix in vectors of that many.
inline std::string_view vector_counter(const CallOperand& dense, int64_t vector) {
  return element_count(dense.shape) / vector <= UINT32_MAX ? "u32" : "u64";
}

// The kernel `instance` from `header`, whose Args end with those of the site's functor.
Launch fusing_launch(const CallSite& site, const std::string& header, std::string_view instance,
                     std::vector<Argument> arguments);

}  // namespace vj
