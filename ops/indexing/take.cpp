// The ops that read and update an array through checked indices.
#include "ops/indexing/indices.h"
#include "runtime/evaluate.h"

namespace vj {
namespace {

// Broadcasts `x` to fit the indices, on the axes other than `axis`.
GatherIndices fit_along(std::string_view op, Expr& x, const Expr& indices, int axis) {
  Shape shape = x->shape;
  bool fits = indices->rank() == x->rank();
  for (int d = 0; fits && d < std::ssize(shape); ++d) {
    if (d == axis || indices->shape[d] == 1) continue;
    if (shape[d] == 1) shape[d] = indices->shape[d];
    fits = shape[d] == indices->shape[d];
  }
  if (!fits) {
    fail(ErrorKind::Value,
         "{}: indices {} must have as many axes as x {}, and broadcast with it on all but axis {}",
         op, to_string(indices->shape), to_string(x->shape), axis);
  }
  const Expr index = checked_index(op, indices, x->shape, axis);
  x = broadcast_to(x, shape);
  return indices_along(shape, index, axis);
}

}  // namespace

Expr take(const Expr& x, const Expr& indices, int64_t axis) {
  const int along = normalize_axis("take", axis, x->rank());
  const Expr index = checked_index("take", indices, x->shape, along);
  return checked_gather(x, indices_by_arrays("take", x->shape, {along}, {index}, along));
}

Expr take_along_axis(Expr x, const Expr& indices, int64_t axis) {
  constexpr std::string_view kOp = "take_along_axis";
  const GatherIndices at = fit_along(kOp, x, indices, normalize_axis(kOp, axis, x->rank()));
  return checked_gather(x, at);
}

GatherIndices indices_to_update(std::string_view op, const Expr& x, const Expr& indices,
                                int64_t axis) {
  const int along = normalize_axis(op, axis, x->rank());
  Expr fitted = x;
  GatherIndices at = fit_along(
      op, fitted, indices->rank() == 1 ? lay_along(indices, along, x->rank()) : indices, along);
  if (fitted->shape != x->shape) {
    fail(ErrorKind::Value, "{}: indices {} are larger than x {} on an axis other than {}", op,
         to_string(indices->shape), to_string(x->shape), along);
  }
  return at;
}

Expr flat_nonzero(std::string_view op, const Expr& x) {
  if (is_recording) {
    fail(ErrorKind::Jit,
         "{}: the result's shape depends on values, which {} cannot replay. Select with vj.where, "
         "or call it outside",
         op, traced_by.empty() ? "jit" : traced_by);
  }
  const Expr mask = flatten(cast(x, DType::Bool));
  const int64_t size = mask->size();
  if (size == 0) return iota(0, x->device);
  const Expr ranks = cast(cumsum(mask, 0), index_type(size));
  const Expr total = cast(slice(ranks, 0, size - 1, 1), DType::Int64);
  evaluate(Exprs{mask, ranks, total});
  evaluate_checked(total);
  const auto count = read_scalar<int64_t>(total);
  if (count == 0) return iota(0, x->device);
  return set_where(full({count}, false, DType::Int64, x->device), {{size}, {kIndexed}, {ranks - 1}},
                   iota(size, x->device), mask);
}

}  // namespace vj
