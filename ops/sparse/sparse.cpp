// Arithmetic on sparse matrices. The gradient of each op is made of the others, over the same
// pattern, so gradients of any order cost no more than the entries.
#include "ops/sparse/sparse.h"

#include "ops/sparse/kernels.h"

namespace vj {
namespace {

// The pattern times dense[columns, n].
Expr multiply(const Pattern& pattern, const Expr& data, const Expr& dense);
// For each entry, the dot product of its rows of left[rows, n] and right[columns, n].
Expr sample(const Pattern& pattern, const Expr& left, const Expr& right);
// For each entry, its row's element of `x`.
Expr by_row(const Pattern& pattern, const Expr& x);

Exprs multiply_gradient(const Backward& b) {
  const Pattern pattern = Pattern::of(*b.output);
  return {b.wanted[0] ? sample(pattern, b.seed, conj(b[1])) : Expr(),
          b.wanted[1] ? multiply(pattern.transpose(), conj(b[0]), b.seed) : Expr()};
}

Exprs sample_gradient(const Backward& b) {
  const Pattern pattern = Pattern::of(*b.output);
  return {b.wanted[0] ? multiply(pattern, b.seed, conj(b[1])) : Expr(),
          b.wanted[1] ? multiply(pattern.transpose(), b.seed, conj(b[0])) : Expr()};
}

Exprs row_sums_gradient(const Backward& b) { return {by_row(Pattern::of(*b.output), b.seed)}; }

Exprs by_row_gradient(const Backward& b) { return {row_sums(Pattern::of(*b.output), b.seed)}; }

Exprs row_softmax_gradient(const Backward& b) {
  const Pattern pattern = Pattern::of(*b.output);
  const Expr y = widen(b.output);
  const Expr g = masked(pattern, widen(b.seed));
  return {y * (g - by_row(pattern, row_sums(pattern, g * y)))};
}

// One matrix takes the columns of all items at once.
std::vector<Mapped> map_multiply(const MappedCall& m) {
  if (!m.is_only_batched(1)) return map_composite(m);
  const Expr y = multiply(Pattern::of(m.node).with_parts(m[2].value, m[3].value), m[0].value,
                          fold_batch(m[1].value, 1));
  return {unfold_batch(y, m.size, 1)};
}

constexpr Op kSparseMatmul{.name = "sparse_matmul",
                           .kind = Kind::Composite,
                           .gradient = multiply_gradient,
                           .vmap = map_multiply};
constexpr Op kSampledMatmul{"sddmm", Kind::Composite, sample_gradient};
constexpr Op kRowSums{"sparse_sum", Kind::Composite, row_sums_gradient};
constexpr Op kByRow{"sparse_broadcast", Kind::Composite, by_row_gradient};
constexpr Op kRowSoftmax{"sparse_softmax", Kind::Composite, row_softmax_gradient};

DType product_type(std::string_view op, const Expr& a, const Expr& b) {
  refuse_fp8(op, a->dtype);
  refuse_fp8(op, b->dtype);
  return promote(op, a->dtype, b->dtype);
}

Expr multiply(const Pattern& pattern, const Expr& data, const Expr& dense) {
  const DType dtype = product_type("matmul", data, dense);
  return pattern.composite(kSparseMatmul, {data, dense}, [&] {
    if (pattern.is_empty() || dense->size() == 0)
      return pattern.checked_zeros({pattern.size(0), dense->shape[1]}, dtype);
    return multiply_lines(pattern.lines(0), data, dense, dtype);
  });
}

Expr sample(const Pattern& pattern, const Expr& left, const Expr& right) {
  const DType dtype = product_type("sddmm", left, right);
  return pattern.composite(kSampledMatmul, {left, right}, [&] {
    if (pattern.is_empty() || left->size() == 0)
      return pattern.checked_zeros({pattern.entries()}, dtype);
    if (left->shape[1] > 1) return dot_rows(pattern, cast(left, dtype), cast(right, dtype));
    const auto at = [&](const Expr& x, int axis) {
      return gather(flatten(x), pattern.coordinates(axis), 0);
    };
    return masked(pattern, at(left, 0) * at(right, 1));
  });
}

Expr by_row(const Pattern& pattern, const Expr& x) {
  return pattern.composite(kByRow, {x}, [&] {
    if (pattern.is_empty()) return pattern.checked_zeros({pattern.entries()}, x->dtype);
    const Expr rows = pattern.coordinates(0);
    return where(less(rows, pattern.size(0)), gather(x, rows, 0), false);
  });
}

// The matrix times the columns of `dense` along `axis`, which the result has in the same place.
Expr multiply_along(const Pattern& pattern, const Expr& data, const Expr& dense, int axis) {
  const Expr moved = move_axis(dense, axis, 0);
  Shape shape = moved->shape;
  shape[0] = 1;
  const Expr product =
      multiply(pattern, data, reshape(moved, {pattern.size(1), element_count(shape)}));
  shape[0] = pattern.size(0);
  return move_axis(reshape(product, std::move(shape)), 0, axis);
}

// The element of `factor` at each entry, or the one element of all of them.
Expr broadcast_to_entries(std::string_view op, const Pattern& pattern, const Expr& factor) {
  const Shape shape = pattern.shape();
  if (factor->rank() > 2 || broadcast_shapes(op, shape, factor->shape) != shape) {
    fail(ErrorKind::Value, "{}: cannot broadcast {} to a sparse {}", op, to_string(factor->shape),
         to_string(shape));
  }
  if (factor->size() == 1) return reshape(factor, {});
  if (factor->rank() == 1 || factor->shape[0] == 1)
    return by_row(pattern.transpose(), flatten(factor));
  return factor->shape[1] == 1 ? by_row(pattern, flatten(factor)) : at_entries(pattern, factor);
}

}  // namespace

Expr sparse_matmul(const Pattern& pattern, const Expr& data, const Expr& dense) {
  const int axis = std::max(static_cast<int>(dense->rank()) - 2, 0);
  if (dense->rank() == 0 || dense->shape[axis] != pattern.size(1)) {
    fail(ErrorKind::Value, "matmul: a sparse {0} needs ({1},) or (..., {1}, n) after it, got {2}",
         to_string(pattern.shape()), pattern.size(1), to_string(dense->shape));
  }
  check_same_device("matmul", data->device, dense->device);
  return multiply_along(pattern, data, dense, axis);
}

Expr sparse_rmatmul(const Pattern& pattern, const Expr& data, const Expr& dense) {
  if (dense->rank() == 0 || dense->shape.back() != pattern.size(0)) {
    fail(ErrorKind::Value, "matmul: a sparse {} needs (..., {}) before it, got {}",
         to_string(pattern.shape()), pattern.size(0), to_string(dense->shape));
  }
  check_same_device("matmul", dense->device, data->device);
  return multiply_along(pattern.transpose(), data, dense, static_cast<int>(dense->rank()) - 1);
}

Expr sampled_matmul(const Pattern& pattern, const Expr& a, const Expr& b) {
  if (a->rank() != 2 || b->rank() != 2 || a->shape[1] != b->shape[0] ||
      a->shape[0] != pattern.size(0) || b->shape[1] != pattern.size(1)) {
    fail(ErrorKind::Value, "sddmm: a sparse {} needs ({}, k) and (k, {}), got {} and {}",
         to_string(pattern.shape()), pattern.size(0), pattern.size(1), to_string(a->shape),
         to_string(b->shape));
  }
  check_same_device("sddmm", pattern.device(), a->device);
  check_same_device("sddmm", pattern.device(), b->device);
  return sample(pattern, a, permute(b, {1, 0}));
}

Expr masked(const Pattern& pattern, const Expr& data) {
  return where(pattern.is_stored(), data, false);
}

Expr row_sums(const Pattern& pattern, const Expr& data) {
  refuse_fp8("sum", data->dtype);
  const DType dtype = sum_type(data->dtype);
  return pattern.composite(kRowSums, {data}, [&] {
    if (pattern.is_empty()) return pattern.checked_zeros({pattern.size(0)}, dtype);
    return sum_lines(pattern.lines(0), data, dtype);
  });
}

Expr row_softmax(const Pattern& pattern, const Expr& data) {
  const DType dtype = real_type("softmax", data->dtype);
  return pattern.composite(kRowSoftmax, {data}, [&] {
    if (pattern.is_empty()) return pattern.checked_zeros(data->shape, dtype);
    const Lines lines = pattern.lines(0);
    const Expr rows = pattern.coordinates(0);
    const Expr wide = cast(data, arithmetic_type(dtype));
    const Expr weights = unary("exp", wide - gather(max_lines(lines, wide), rows, 0));
    const Expr totals = sum_lines(lines, weights, wide->dtype);
    return cast(where(less(rows, pattern.size(0)), weights / gather(totals, rows, 0), 0), dtype);
  });
}

// Both operands are made harmless at padding first, so that no NaN there can reach a gradient.
Expr scale_entries(std::string_view op, const Pattern& pattern, const Expr& data,
                   const Operand& factor) {
  if (!factor.array) return binary(op, data, factor);
  check_same_device(op, data->device, factor.array->device);
  const Expr by_entry =
      where(pattern.is_stored(), broadcast_to_entries(op, pattern, factor.array), true);
  return binary(op, masked(pattern, data), by_entry);
}

}  // namespace vj
