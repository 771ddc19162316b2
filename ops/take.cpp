// Gathering along an axis. The gradient sorts the indices and adds each run in order, so it is
// reproducible.
#include "ops/sparse.h"
#include "ops/support.h"

namespace vj {
namespace {

constexpr Op kScatterAdd{
    "take_gradient", Kind::Composite, [](const Backward& b) {
      return Exprs{gather(b.seed, b[1], static_cast<int>(b.output->params[0]))};
    }};

Exprs gather_gradient(const Backward& b) {
  const int64_t axis = b.output->params[0];
  const int64_t size = b[0]->shape[axis];
  if (b.seed->size() == 0) return {};
  return {composite(kScatterAdd, {b.seed, b[1]}, {axis}, [&] {
    const Expr keys = binary("minimum", binary("maximum", cast(b[1], DType::Int64), 0), size - 1);
    const Groups groups = group_by(keys, size);
    const Expr rows = move_axis(b.seed, axis, 0);
    const Expr ones = full(keys->shape, 1.0, rows->dtype, rows->device);
    const Expr sums =
        csr_product(ones, groups.order, groups.starts, reshape(rows, {keys->size(), -1}));
    Shape shape = rows->shape;
    shape[0] = size;
    return move_axis(reshape(sums, shape), 0, axis);
  })};
}

constexpr Op kGather{"take", Kind::Gather, gather_gradient};

// Input 0, made to depend on input 1. A gather from a constant or a single row never reads its
// index, and would leave it unchecked.
constexpr Op kAfterCheck{"if_in_range", Kind::Elementwise, pass_on, "{0}", 0};

}  // namespace

Expr gather(const Expr& x, const Expr& indices, int axis) {
  Shape shape = x->shape;
  shape[axis] = indices->size();
  return make_node({&kGather, x->dtype, std::move(shape), {axis}}, {x, indices});
}

Expr take(const Expr& x, const Expr& indices, int64_t axis) {
  const int along = normalize_axis("take", axis, x->rank());
  const int64_t size = x->shape[along];
  if (!is_integer(indices->dtype) && indices->size() > 0) {
    fail(ErrorKind::Type, "take: indices must be integers, got {}", name_of(indices->dtype));
  }
  if (size == 0 && indices->size() > 0) {
    fail(ErrorKind::Index, "take: axis {} of {} is empty", along, to_string(x->shape));
  }
  const Expr given = flatten(indices->size() > 0 ? indices : cast(indices, DType::Int64));
  const Expr index = checked(
      cast(given, DType::Int64), at_most(-size, given) & less(given, size),
      {ErrorKind::Index,
       strf("take: index {{}} is out of range for axis {} of {}", along, to_string(x->shape))});
  Shape shape = x->shape;
  shape.insert(shape.erase(shape.begin() + along), indices->shape.begin(), indices->shape.end());
  const Expr picked = gather(x, where(less(index, 0), index + size, index), along);
  const Expr spread = lay_along(index, along, x->rank());
  return reshape(make_node({&kAfterCheck, x->dtype, picked->shape}, {picked, spread}),
                 std::move(shape));
}

}  // namespace vj
