// Ops that only rearrange.
#include <algorithm>

#include "ops/support.h"

namespace vj {
namespace {

// The input's axes are the output's in falling order of stride. An axis of size 1 has the stride of
// the one before it.
Exprs permute_gradient(const Backward& b) {
  if (b.seed->size() == 0) return {reshape(b.seed, b[0]->shape)};
  const Dims strides = view_map(*b.output).strides;
  Dims inverse = all_axes(strides.size());
  std::ranges::sort(inverse, {},
                    [&](int64_t d) { return std::tuple(-strides[d], -b.output->shape[d], d); });
  return {permute(b.seed, std::move(inverse))};
}

constexpr Op kReshape{"reshape", Kind::View,
                      [](const Backward& b) { return Exprs{reshape(b.seed, b[0]->shape)}; }};
constexpr Op kPermute{"permute", Kind::View, permute_gradient};
constexpr Op kBroadcast{"broadcast", Kind::View, pass_on};

}  // namespace

Expr identity(const Expr& x) { return make_node({&kReshape, x->dtype, x->shape}, {x}); }

Expr reshape(const Expr& x, Shape shape) {
  if (shape == x->shape) return x;
  const auto unknown = std::find(shape.begin(), shape.end(), -1);
  const bool infers = unknown != shape.end();
  if (infers) *unknown = 1;
  check_shape("reshape", shape);
  const int64_t known = element_count(shape);
  if (infers ? known == 0 || x->size() % known != 0 : known != x->size()) {
    if (infers) *unknown = -1;
    fail(ErrorKind::Value, "reshape: cannot arrange the {} elements of {} as {}", x->size(),
         to_string(x->shape), to_string(shape));
  }
  if (infers) *unknown = x->size() / known;
  return make_node({&kReshape, x->dtype, std::move(shape)}, {x});
}

Expr flatten(const Expr& x) { return reshape(x, {x->size()}); }

Expr lay_along(const Expr& vector, int axis, size_t rank) {
  Shape shape(rank, 1);
  shape[axis] = vector->size();
  return reshape(vector, std::move(shape));
}

Expr permute(const Expr& x, Dims axes) {
  const Dims given = axes;
  for (int64_t& axis : axes) axis = normalize_axis("permute", axis, x->rank());
  const Dims all = all_axes(x->rank());
  if (!std::is_permutation(axes.begin(), axes.end(), all.begin(), all.end())) {
    fail(ErrorKind::Value, "permute: axes {} must name each axis of {} once", to_string(given),
         to_string(x->shape));
  }
  if (axes == all) return x;
  const Dims strides = row_major_strides(x->shape);
  Shape shape;
  ViewAttributes map{};
  for (const int64_t axis : axes) {
    shape.push_back(x->shape[axis]);
    map.strides.push_back(strides[axis]);
  }
  return make_node({&kPermute, x->dtype, std::move(shape), map}, {x});
}

Expr move_axis(const Expr& x, int64_t from, int64_t to) {
  from = normalize_axis("moveaxis", from, x->rank());
  to = normalize_axis("moveaxis", to, x->rank());
  Dims axes = all_axes(x->rank());
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return permute(x, std::move(axes));
}

Expr broadcast_to(const Expr& x, const Shape& shape) {
  if (shape == x->shape) return x;
  check_shape("broadcast_to", shape);
  if (broadcast_shapes("broadcast_to", x->shape, shape) != shape) {
    fail(ErrorKind::Value, "broadcast_to: cannot broadcast {} to {}", to_string(x->shape),
         to_string(shape));
  }
  return make_node(
      {&kBroadcast, x->dtype, shape, ViewAttributes{0, broadcast_strides(x->shape, shape)}}, {x});
}

}  // namespace vj
