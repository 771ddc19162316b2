// The gather primitive, and the ways to describe its indices.
#include <algorithm>

#include "ops/indexing/indices.h"

namespace vj {
namespace {

Exprs gather_gradient(const Backward& b) {
  return {deterministic_scatter_add(b.seed, GatherIndices::of(*b.output, 1, b.output->shape),
                                    b[0]->shape)};
}

constexpr Op kGather{"take", Kind::Gather, gather_gradient};
constexpr Op kWrap{"wrap_index", Kind::Elementwise, nullptr, "{0} < 0 ? {0} + {1} : {0}"};
// Input 0, made to depend on the others. A gather from a constant or a single row never reads its
// index, and would leave it unchecked.
constexpr Op kAfterCheck{"if_in_range", Kind::Elementwise, pass_on, "{0}", 0};

}  // namespace

GatherIndices GatherIndices::of(const Node& node, size_t first, const Shape& shape) {
  auto [axes, distinct] = node.attributes.as<GatherAttributes>();
  GatherIndices at{shape, std::move(axes), {}, distinct};
  for (const int64_t axis : at.axes) {
    if (axis == kIndexed) at.indices.push_back(node.inputs[first++].input);
  }
  return at;
}

GatherIndices indices_along(const Shape& shape, const Expr& indices, int axis) {
  GatherIndices at{shape, all_axes(shape.size()), {indices}, indices->shape[axis] == 1};
  at.shape[axis] = indices->shape[axis];
  at.axes[axis] = kIndexed;
  return at;
}

GatherIndices indices_by_arrays(std::string_view op, const Shape& shape, const Dims& indexed,
                                Exprs indices, int64_t place) {
  Shape common;
  for (const Expr& index : indices) {
    try {
      common = broadcast_shapes(op, common, index->shape);
    } catch (const Error& error) {
      throw Error(ErrorKind::Index, error.what());
    }
  }
  GatherIndices at{{}, {}, std::move(indices), element_count(common) == 1};
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (std::find(indexed.begin(), indexed.end(), d) != indexed.end()) {
      at.axes.push_back(kIndexed);
      continue;
    }
    const int64_t others = std::ssize(at.shape);
    at.axes.push_back(others + (others < place ? 0 : std::ssize(common)));
    at.shape.push_back(shape[d]);
  }
  const size_t after = at.shape.size() - place;
  at.shape.insert(at.shape.begin() + place, common.begin(), common.end());
  check_shape(op, at.shape);
  for (Expr& index : at.indices) {
    Shape padded = index->shape;
    padded.resize(padded.size() + after, 1);
    index = reshape(index, std::move(padded));
  }
  return at;
}

Expr checked_index(std::string_view op, const Expr& indices, const Shape& shape, int axis,
                   bool wrap) {
  if (indices->size() == 0) return full(indices->shape, false, DType::Int64, indices->device);
  if (!is_integer(indices->dtype))
    fail(ErrorKind::Type, "{}: indices must be integers, got {}", op, name_of(indices->dtype));
  const int64_t size = shape[axis];
  if (size == 0) fail(ErrorKind::Index, "{}: axis {} of {} is empty", op, axis, to_string(shape));
  Expr index = checked(
      cast(indices, DType::Int64), at_most(wrap ? -size : 0, indices) & less(indices, size),
      {ErrorKind::Index,
       strf("{}: index {{}} is out of range for axis {} of {}", op, axis, to_string(shape))});
  if (!wrap) return index;
  return make_node({&kWrap, DType::Int64, index->shape},
                   {index, full({}, size, DType::Int64, index->device)});
}

Expr gather(const Expr& x, const GatherIndices& at) {
  return make_node({&kGather, x->dtype, at.shape, at.attributes()}, chained({x}, at.indices));
}

Expr checked_gather(const Expr& x, const GatherIndices& at) {
  return make_node({&kAfterCheck, x->dtype, at.shape}, chained({gather(x, at)}, at.indices));
}

Expr gather(const Expr& x, const Expr& indices, int axis) {
  return gather(x, indices_along(x->shape, lay_along(indices, axis, x->rank()), axis));
}

}  // namespace vj
