// Slicing, and the ops that put slices together. Those select between clamped reads, so they fuse
// like any elementwise op.
#include <algorithm>

#include "ops/support.h"

namespace vj {
namespace {

void append(Dims& params, std::span<const Range> ranges) {
  for (const Range& range : ranges)
    params.insert(params.end(), {range.start, range.step, range.count});
}

// The ranges at the end of a node's params.
std::vector<Range> ranges_of(const Node& node) {
  std::vector<Range> ranges;
  for (auto at = node.params.end() - 3 * std::ssize(node.shape); at != node.params.end(); at += 3) {
    ranges.push_back({at[0], at[1], at[2]});
  }
  return ranges;
}

Exprs with_slice_gradient(const Backward& b) {
  const std::vector<Range> ranges = ranges_of(*b.output);
  const Expr part = slice(b.seed, ranges);
  return {b.wanted[0] ? with_slice(b.seed, ranges, full_like(part, 0.0)) : Expr{}, part};
}

Exprs slice_gradient(const Backward& b) {
  const Expr zeros = full(b[0]->shape, 0.0, b.seed->dtype, b.seed->device);
  return {with_slice(zeros, ranges_of(*b.output), b.seed)};
}

Exprs concat_gradient(const Backward& b) {
  const auto axis = static_cast<int>(b.output->params[0]);
  Exprs gradients(b.output->params[1]);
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
  NodeSpec spec{&kSlice, x->dtype, {}, {0}};
  for (size_t d = 0; d < ranges.size(); ++d) {
    spec.shape.push_back(ranges[d].count);
    spec.params[0] += ranges[d].start * strides[d];
    spec.params.push_back(ranges[d].step * strides[d]);
  }
  append(spec.params, ranges);
  return make_node(std::move(spec), {x});
}

Expr slice(const Expr& x, int axis, int64_t start, int64_t count) {
  return slice_along(x, axis, {start, 1, count});
}

Expr with_slice(const Expr& x, std::span<const Range> ranges, const Expr& update) {
  Dims params;
  append(params, ranges);
  return composite(kWithSlice, {x, update}, std::move(params), [&] {
    if (update->size() == 0) return x;
    Expr spread = update;
    Expr inside;
    for (int axis = 0; axis < std::ssize(ranges); ++axis) {
      const auto [start, step, count] = ranges[axis];
      if (count == x->shape[axis]) {  // forwards or backwards, and so its own inverse
        spread = slice_along(spread, axis, ranges[axis]);
        continue;
      }
      const Expr distance = iota(x->shape[axis], x->device) - start;
      const Expr index = step == 1 ? distance : binary("floor_divide", distance, step);
      Expr hit = at_most(0, index) & less(index, count);
      if (step != 1) hit = hit & equal(index * step, distance);
      hit = lay_along(hit, axis, x->rank());
      inside = inside ? inside & hit : hit;
      if (count > 1) spread = gather(spread, index, axis);
    }
    return inside ? where(inside, spread, x) : spread;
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
  return composite(kConcat, {parts.begin(), parts.end()}, {along, std::ssize(parts)}, [&] {
    Exprs filled;
    for (const Expr& part : parts) {
      if (part->size() > 0) filled.push_back(cast(part, dtype));
    }
    return filled.empty() ? full(shape, false, dtype, first.device) : join_parts(filled, along);
  });
}

}  // namespace vj
