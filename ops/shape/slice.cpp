// Slicing, and the ops that put slices together.
#include <algorithm>
#include <map>

#include "ops/support.h"

namespace vj {
namespace {

// Parts that are interleaved more finely than this are first joined apart, if there are many.
constexpr int64_t kSectorBytes = 32;
constexpr size_t kMaxInterleaved = 32;
constexpr size_t kLayersTried = 16;  // for each slice

// An array, and the slice of a larger one that it fills.
struct Slab {
  Box slice;
  Expr value;
};

// Those that give `view` of an array of `shape`. The view must have elements.
Box ranges_of(const Node& view, const Shape& shape) {
  const Layout map = view_map(view);
  const Dims strides = row_major_strides(shape);
  Box ranges;
  ranges.reserve(shape.size());
  for (size_t d = 0; d < shape.size(); ++d)
    ranges.push_back(
        {map.offset / strides[d] % shape[d], map.strides[d] / strides[d], view.shape[d]});
  return ranges;
}

// With positive steps.
Slab forwards(Box ranges, const Expr& value) {
  Box flips = whole_of(value->shape);
  for (size_t d = 0; d < ranges.size(); ++d) {
    auto& [start, step, count] = ranges[d];
    if (count == 1) step = 1;
    if (step > 0) continue;
    flips[d] = {count - 1, -1, count};
    start += step * (count - 1);
    step = -step;
  }
  return {std::move(ranges), slice(value, flips)};
}

// `parts` must have elements and not overlap. Without a `base`, they must cover the result.
Expr insert(const Op& op, const Shape& shape, const Expr& base, std::span<const Slab> parts) {
  InsertAttributes attributes;
  Exprs inputs;
  int64_t covered = 0;
  for (const Slab& part : parts) covered += part.value->size();
  if (covered < element_count(shape)) {
    attributes.ranges = whole_of(shape);
    inputs.push_back(base);
  }
  for (const auto& [ranges, value] : parts) {
    attributes.ranges.insert(attributes.ranges.end(), ranges.begin(), ranges.end());
    inputs.push_back(value);
  }
  return make_node({&op, inputs.back()->dtype, shape, attributes}, inputs);
}

Exprs insert_gradient(const Backward& b);
Exprs slice_gradient(const Backward& b);

constexpr Op kSlice{"slice", Kind::View, slice_gradient};
constexpr Op kWithSlice{"set_slice", Kind::Insert, insert_gradient};
constexpr Op kInZeros{"set_slice", Kind::Insert, insert_gradient};  // of one part
constexpr Op kConcat{"concat", Kind::Insert, insert_gradient};

Exprs insert_gradient(const Backward& b) {
  Exprs gradients(b.wanted.size());
  const bool has_base = gradients.size() > 1 && b[0]->size() == b.output->size();
  std::vector<Slab> replaced;
  for (size_t i = has_base ? 1 : 0; i < gradients.size(); ++i) {
    Box ranges = slice_of(*b.output, i);
    if (b.wanted[i]) gradients[i] = slice(b.seed, ranges);
    if (has_base && b.wanted[0])
      replaced.push_back({std::move(ranges), full(b[i]->shape, 0.0, b.seed->dtype, b[i]->device)});
  }
  if (!replaced.empty()) gradients[0] = insert(kWithSlice, b.seed->shape, b.seed, replaced);
  return gradients;
}

Exprs slice_gradient(const Backward& b) {
  const Expr zeros = full(b[0]->shape, 0.0, b.seed->dtype, b.seed->device);
  if (b.seed->size() == 0) return {unchanged_by(zeros, {b.seed})};
  const Slab part = forwards(ranges_of(*b.output, b[0]->shape), b.seed);
  if (b.seed->size() == zeros->size()) return {part.value};
  return {insert(kInZeros, zeros->shape, zeros, {&part, 1})};
}

int64_t last_of(const Range& range) { return range.start + (range.count - 1) * range.step; }

bool lie_apart(const Range& a, const Range& b) {
  return last_of(a) < b.start || last_of(b) < a.start ||
         (a.step == b.step && (a.start - b.start) % a.step != 0);
}

// Slices that do not overlap, by their starts along one axis.
struct Layer {
  std::vector<Slab> parts;
  Dims reach;  // along that axis: the last element of each part, or of any before it

  bool try_adding(const Slab& part, size_t axis) {
    for (size_t i = parts.size(); i-- > 0 && reach[i] >= part.slice[axis].start;) {
      if (std::ranges::equal(parts[i].slice, part.slice, std::not_fn(lie_apart))) return false;
    }
    reach.push_back(std::max(last_of(part.slice[axis]), reach.empty() ? 0 : reach.back()));
    parts.push_back(part);
    return true;
  }
};

// Those of equal slices are added up.
std::vector<Slab> distinct_parts(std::span<const Expr> gradients) {
  std::vector<Slab> parts;
  std::map<Attributes, size_t> numbers;
  for (const Expr& gradient : gradients) {
    const Expr& value = gradient->inputs[1].input;
    const auto [at, is_new] = numbers.try_emplace(gradient->attributes, parts.size());
    if (is_new) parts.push_back({slice_of(*gradient, 1), value});
    if (!is_new) parts[at->second].value = widen(parts[at->second].value) + widen(value);
  }
  return parts;
}

}  // namespace

Expr slice(const Expr& x, std::span<const Range> ranges) {
  const auto is_whole = [](const Range& range, int64_t size) {
    return range.step == 1 && range.count == size;
  };
  if (std::ranges::equal(ranges, x->shape, is_whole)) return x;
  Shape shape;
  for (const Range& range : ranges) shape.push_back(range.count);
  auto [offset, strides] = slice_map(x->shape, ranges);
  return make_node(
      {&kSlice, x->dtype, std::move(shape), ViewAttributes{offset, std::move(strides)}}, {x});
}

Expr slice(const Expr& x, int axis, int64_t start, int64_t count) {
  Box ranges = whole_of(x->shape);
  ranges[axis] = {start, 1, count};
  return slice(x, ranges);
}

Expr with_slice(const Expr& x, std::span<const Range> ranges, const Expr& update) {
  if (update->size() == 0) return unchanged_by(x, {update});
  const Slab part = forwards({ranges.begin(), ranges.end()}, update);
  if (update->size() == x->size()) return unchanged_by(part.value, {x});
  return insert(kWithSlice, x->shape, x, {&part, 1});
}

// One that has a value or a Var is more than a gradient on its way, and may have lost its inputs.
bool is_slice_gradient(const Expr& x) {
  return x->op == &kInZeros && !x->evaluated() && x->holders == 0;
}

Exprs join_slice_gradients(std::span<const Expr> gradients) {
  if (gradients.size() == 1 || !std::ranges::all_of(gradients, is_slice_gradient))
    return {gradients.begin(), gradients.end()};
  std::vector<Slab> parts = distinct_parts(gradients);
  const Shape& shape = gradients.front()->shape;
  size_t axis = 0;  // the first along which they differ
  const auto agrees = [&](const Slab& part) { return part.slice[axis] == parts[0].slice[axis]; };
  while (axis + 1 < shape.size() && std::ranges::all_of(parts, agrees)) ++axis;
  std::ranges::stable_sort(parts, {}, [&](const Slab& part) { return part.slice[axis].start; });

  DType dtype = parts[0].value->dtype;
  std::vector<Layer> layers;
  for (const Slab& part : parts) {
    if (part.value->dtype != dtype) dtype = promote("grad", dtype, part.value->dtype);
    const auto takes = [&](Layer& layer) { return layer.try_adding(part, axis); };
    if (std::ranges::none_of(std::span(layers).last(std::min(layers.size(), kLayersTried)), takes))
      takes(layers.emplace_back());
  }
  const Expr zeros = full(shape, 0.0, dtype, gradients.front()->device);
  return map_to_vector(layers, [&](Layer& layer) {
    for (Slab& part : layer.parts) part.value = cast(part.value, dtype);
    return insert(kWithSlice, shape, zeros, layer.parts);
  });
}

Expr concat(std::span<const Expr> arrays, int64_t axis) {
  if (arrays.empty()) fail(ErrorKind::Value, "concat: needs at least one array");
  const Node& first = *arrays.front();
  const int along = normalize_axis("concat", axis, first.rank());
  DType dtype = first.dtype;
  Shape shape = first.shape;
  shape[along] = 0;
  for (const Expr& array : arrays) {
    Shape expected = first.shape;
    if (array->rank() == first.rank()) expected[along] = array->shape[along];
    if (array->shape != expected) {
      fail(ErrorKind::Value, "concat: shapes {} and {} may differ only on axis {}",
           to_string(first.shape), to_string(array->shape), along);
    }
    check_same_device("concat", first.device, array->device);
    dtype = promote("concat", dtype, array->dtype);
    shape[along] += array->shape[along];
    check_shape("concat", shape);
  }
  if (element_count(shape) == 0)
    return constant_of({arrays.begin(), arrays.end()}, shape, false, dtype);

  const int64_t run = row_major_strides(shape)[along] * shape[along] / std::ssize(arrays);
  if (along > 0 && arrays.size() > kMaxInterleaved && run * size_of(dtype) < kSectorBytes) {
    const auto in_front = [&](const Expr& array) { return move_axis(array, along, 0); };
    return move_axis(concat(map_to_vector(arrays, in_front), 0), 0, along);
  }
  std::vector<Slab> parts;
  Exprs empty;
  int64_t start = 0;
  for (const Expr& array : arrays) {
    Box ranges = whole_of(array->shape);
    ranges[along].start = std::exchange(start, start + array->shape[along]);
    array->size() > 0 ? parts.push_back({std::move(ranges), cast(array, dtype)})
                      : empty.push_back(array);
  }
  const Expr joined =
      parts.size() == 1 ? identity(parts[0].value) : insert(kConcat, shape, {}, parts);
  return empty.empty() ? joined : unchanged_by(joined, empty);
}

}  // namespace vj
