// The gather primitive, and the ways to describe its indices.
#include <algorithm>

#include "ops/indexing/indices.h"
#include "ops/transform/vmap.h"

namespace vj {
namespace {

Exprs gather_gradient(const Backward& b) {
  return {deterministic_scatter_add(b.seed, GatherIndices::of(*b.output, 1, b.output->shape),
                                    b[0]->shape)};
}

constexpr Op kGather{"take", Kind::Gather, gather_gradient};
constexpr Op kWrap{"wrap_index", Kind::Elementwise, nullptr, "math::wrap_index({0}, {1})", 1};
constexpr Op kCheckIndex{"check_index", Kind::Check, nullptr, "IndexChecker"};
// Input 0, made to depend on the others. A gather from a constant or a single row never reads its
// index, and would leave it unchecked.
constexpr Op kAfterCheck{.name = "if_in_range",
                         .kind = Kind::Elementwise,
                         .gradient = pass_on,
                         .formula = "{0}",
                         .cost = 0,
                         .algebra = Algebra::Identity};

// An index that only counts, as in x[arange(n), labels], tells its elements apart. If it counts
// through a whole axis, that axis needs no index.
void use_iotas(GatherIndices& at, const Shape& shape, int64_t count) {
  int64_t told_apart = 1;
  auto index = at.indices.end();
  for (size_t d = shape.size(); d-- > 0;) {
    if (at.axes[d] != kIndexed) continue;
    const Shape& own = (*--index)->shape;
    const int64_t size = (*index)->size(), found = std::ranges::find(own, size) - own.begin();
    const int64_t axis = std::ssize(at.shape) - std::ssize(own) + found;
    if (size < 2 || size > shape[d] || !is_iota(*index)) continue;
    at.distinct |= size == count;
    if (size < shape[d] || found == std::ssize(own) || at.indices.size() == 1 ||
        std::ranges::count(at.axes, axis) > 0)
      continue;
    at.axes[d] = axis;
    index = at.indices.erase(index);
    told_apart *= size;
  }
  at.distinct |= told_apart == count;
}

}  // namespace

GatherIndices GatherIndices::of(const Node& node, size_t first, const Shape& shape) {
  auto [axes, distinct] = node.attributes.as<GatherAttributes>();
  GatherIndices at{shape, std::move(axes), {}, distinct};
  for (const int64_t axis : at.axes) {
    if (axis == kIndexed) at.indices.push_back(node.inputs[first++].input);
  }
  return at;
}

GatherIndices GatherIndices::of(const MappedCall& m, size_t first, const Shape& shape,
                                bool batched) {
  const auto [axes, distinct] = m.attributes<GatherAttributes>();
  GatherIndices at{concatenated({{m.size}, shape}), {}, {}, distinct && batched};
  if (batched) at.axes.push_back(0);
  for (const int64_t axis : axes) {
    at.axes.push_back(axis == kIndexed ? kIndexed : axis + 1);
    if (axis == kIndexed) at.indices.push_back(m.broadcastable(first++, shape.size()));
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
  use_iotas(at, shape, element_count(common));
  return at;
}

Expr checked_index(std::string_view op, const Expr& indices, const Shape& shape, int axis,
                   bool wrap) {
  if (indices->size() == 0) return full(indices->shape, false, DType::Int64, indices->device);
  if (!is_integer(indices->dtype))
    fail(ErrorKind::Type, "{}: indices must be integers, got {}", op, name_of(indices->dtype));
  const int64_t size = shape[axis];
  if (size == 0) fail(ErrorKind::Index, "{}: axis {} of {} is empty", op, axis, to_string(shape));
  if (is_iota(indices) && indices->size() <= size) return indices;
  const bool is_narrow = size_of(indices->dtype) < 4 || indices->dtype == DType::Int32;
  const DType dtype = is_narrow ? index_type(size) : DType::Int64;
  const Expr given = cast(indices, dtype), limit = full({}, size, dtype, given->device);
  const bool may_wrap = wrap && info(indices->dtype).category != Category::Unsigned;
  const Expr index = may_wrap ? make_node({&kWrap, dtype, given->shape}, {given, limit}) : given;
  return checked(kCheckIndex, index, limit,
                 {ErrorKind::Index, strf("{}: index {{}} is out of range for axis {} of {}", op,
                                         axis, to_string(shape))});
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
