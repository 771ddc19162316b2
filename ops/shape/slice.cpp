// Slicing, and the ops that put slices together. Those select between clamped reads, so they fuse
// like any elementwise op.
#include <algorithm>

#include "ops/support.h"

namespace vj {
namespace {

struct WithSliceAttributes {
  std::vector<Range> ranges;

  VJ_ATTRIBUTES(ranges)
};

struct ConcatAttributes {
  int axis;
  size_t parts;

  VJ_ATTRIBUTES(axis, parts)
};

// Those that give `view` of an array of `shape`. The view must have elements.
std::vector<Range> ranges_of(const Node& view, const Shape& shape) {
  const Layout map = view_map(view);
  const Dims strides = row_major_strides(shape);
  std::vector<Range> ranges;
  ranges.reserve(shape.size());
  for (size_t d = 0; d < shape.size(); ++d)
    ranges.push_back(
        {map.offset / strides[d] % shape[d], map.strides[d] / strides[d], view.shape[d]});
  return ranges;
}

Exprs with_slice_gradient(const Backward& b) {
  const std::vector<Range> ranges = b.attributes<WithSliceAttributes>().ranges;
  const Expr part = slice(b.seed, ranges);
  return {b.wanted[0] ? with_slice(b.seed, ranges, full_like(part, 0.0)) : Expr{}, part};
}

Exprs slice_gradient(const Backward& b) {
  const Expr zeros = full(b[0]->shape, 0.0, b.seed->dtype, b.seed->device);
  if (b.seed->size() == 0) return {unchanged_by(zeros, {b.seed})};
  return {with_slice(zeros, ranges_of(*b.output, b[0]->shape), b.seed)};
}

Exprs concat_gradient(const Backward& b) {
  const auto [axis, parts] = b.attributes<ConcatAttributes>();
  Exprs gradients(parts);
  int64_t start = 0;
  for (size_t i = 0; i < gradients.size(); start += b[i++]->shape[axis]) {
    if (b.wanted[i]) gradients[i] = slice(b.seed, axis, start, b[i]->shape[axis]);
  }
  return gradients;
}

constexpr Op kSlice{"slice", Kind::View, slice_gradient};
constexpr Op kWithSlice{"set_slice", Kind::Composite, with_slice_gradient};
constexpr Op kConcat{"concat", Kind::Composite, concat_gradient};

Expr slice_along(const Expr& x, int axis, Range range) {
  std::vector<Range> ranges;
  for (const int64_t size : x->shape) ranges.push_back({0, 1, size});
  ranges[axis] = range;
  return slice(x, ranges);
}

// By halves, so that many parts cost a logarithm rather than a factor.
Expr join_parts(std::span<const Expr> parts, int axis) {
  if (parts.size() == 1) return parts.front();
  const Expr left = join_parts(parts.first(parts.size() / 2), axis);
  const Expr right = join_parts(parts.subspan(parts.size() / 2), axis);
  const int64_t border = left->shape[axis];
  const Expr index = iota(border + right->shape[axis], left->device);
  return where(less(lay_along(index, axis, left->rank()), border), gather(left, index, axis),
               gather(right, index - border, axis));
}

}  // namespace

Expr slice(const Expr& x, std::span<const Range> ranges) {
  const auto is_whole = [](const Range& range, int64_t size) {
    return range.step == 1 && range.count == size;
  };
  if (std::ranges::equal(ranges, x->shape, is_whole)) return x;
  const Dims strides = row_major_strides(x->shape);
  Shape shape;
  ViewAttributes map{};
  for (size_t d = 0; d < ranges.size(); ++d) {
    shape.push_back(ranges[d].count);
    map.offset += ranges[d].start * strides[d];
    map.strides.push_back(ranges[d].step * strides[d]);
  }
  return make_node({&kSlice, x->dtype, std::move(shape), map}, {x});
}

Expr slice(const Expr& x, int axis, int64_t start, int64_t count) {
  return slice_along(x, axis, {start, 1, count});
}

Expr with_slice(const Expr& x, std::span<const Range> ranges, const Expr& update) {
  return composite(
      kWithSlice, {x, update}, WithSliceAttributes{{ranges.begin(), ranges.end()}}, [&] {
        if (update->size() == 0) return x;
        Expr expanded = update;
        Expr inside;
        for (int axis = 0; axis < std::ssize(ranges); ++axis) {
          const auto [start, step, count] = ranges[axis];
          if (count == x->shape[axis]) {  // forwards or backwards, and so its own inverse
            expanded = slice_along(expanded, axis, ranges[axis]);
            continue;
          }
          const Expr distance = iota(x->shape[axis], x->device) - start;
          const Expr index = step == 1 ? distance : binary("floor_divide", distance, step);
          Expr hit = at_most(0, index) & less(index, count);
          if (step != 1) hit = hit & equal(index * step, distance);
          hit = lay_along(hit, axis, x->rank());
          inside = inside ? inside & hit : hit;
          if (count > 1) expanded = gather(expanded, index, axis);
        }
        return inside ? where(inside, expanded, x) : expanded;
      });
}

Expr concat(std::span<const Expr> parts, int64_t axis) {
  if (parts.empty()) fail(ErrorKind::Value, "concat: needs at least one array");
  const Node& first = *parts.front();
  const int along = normalize_axis("concat", axis, first.rank());
  DType dtype = first.dtype;
  Shape shape = first.shape;
  shape[along] = 0;
  for (const Expr& part : parts) {
    Shape expected = first.shape;
    if (part->rank() == first.rank()) expected[along] = part->shape[along];
    if (part->shape != expected) {
      fail(ErrorKind::Value, "concat: shapes {} and {} may differ only on axis {}",
           to_string(first.shape), to_string(part->shape), along);
    }
    check_same_device("concat", first.device, part->device);
    dtype = promote("concat", dtype, part->dtype);
    shape[along] += part->shape[along];
    check_shape("concat", shape);
  }
  return composite(
      kConcat, {parts.begin(), parts.end()}, ConcatAttributes{along, parts.size()}, [&] {
        Exprs filled;
        for (const Expr& part : parts) {
          if (part->size() > 0) filled.push_back(cast(part, dtype));
        }
        return filled.empty() ? full(shape, false, dtype, first.device) : join_parts(filled, along);
      });
}

}  // namespace vj
