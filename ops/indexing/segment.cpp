// Reductions over the rows that share an id. All are reproducible.
#include "ops/indexing/indices.h"
#include "ops/reduce/scaling.h"

namespace vj {
namespace {

struct SegmentAttributes {
  int64_t count;

  VJ_ATTRIBUTES(count)
};

struct Segments {
  Segments(std::string_view op, const Expr& data, const Expr& ids, int64_t count)
      : shape(data->shape) {
    refuse_fp8(op, data->dtype);
    check_same_device(op, data->device, ids->device);
    if (shape.empty() || ids->shape != Shape{shape[0]}) {
      fail(ErrorKind::Value, "{}: needs an id for each row of the data, got shapes {} and {}", op,
           to_string(data->shape), to_string(ids->shape));
    }
    shape[0] = count;
    check_shape(op, shape);
    at = indices_along(shape, lay_along(checked_index(op, ids, shape, 0, false), 0, shape.size()),
                       0);
  }

  Expr extreme(Combine how, const Expr& data) const {
    const Scalar identity = how == Combine::Max ? lowest(data->dtype) : highest(data->dtype);
    return scatter(how, full(shape, identity, data->dtype, data->device), at, data);
  }

  Shape shape;  // of the result
  GatherIndices at;
};

Expr segment_extreme(std::string_view op, Combine how, const Expr& data, const Expr& ids,
                     int64_t count) {
  refuse_complex(op, data->dtype);
  return Segments(op, data, ids, count).extreme(how, data);
}

// y * (g - sum(g * y)). That cancels for an element that is nearly certain, whose gradient comes
// from sums over the others instead. So one pass takes three sums: of g * y, and over the others
// of g * y and of y.
Exprs segment_softmax_gradient(const Backward& b) {
  const Expr &y = b.output, &g = b.seed, &ids = b[1];
  constexpr double kLeading = 0.75;  // which at most one element of a segment exceeds
  Shape shape = y->shape;
  const auto last = static_cast<int>(shape.size());
  shape.push_back(1);
  const Expr which = iota(3, y->device), weights = reshape(y, shape);
  const Expr terms = where(less(which, 2), reshape(g, shape), 1) *
                     where(less(0, which) & less(kLeading, weights), 0, weights);
  const Expr sums =
      gather(segment_sum(terms, ids, b.attributes<SegmentAttributes>().count), ids, 0);
  const auto total = [&](int64_t k) { return reshape(slice(sums, last, k, 1), y->shape); };
  return {y * where(less(kLeading, y), g * total(2) - total(1), g - total(0))};
}

constexpr Op kSegmentSoftmax{"segment_softmax", Kind::Composite, segment_softmax_gradient};

}  // namespace

Expr segment_sum(const Expr& data, const Expr& ids, int64_t count) {
  const Segments segments("segment_sum", data, ids, count);
  const DType dtype = sum_type(data->dtype);
  return cast(deterministic_scatter_add(cast(data, dtype), segments.at, segments.shape), dtype);
}

Expr segment_max(const Expr& data, const Expr& ids, int64_t count) {
  return segment_extreme("segment_max", Combine::Max, data, ids, count);
}
Expr segment_min(const Expr& data, const Expr& ids, int64_t count) {
  return segment_extreme("segment_min", Combine::Min, data, ids, count);
}

Expr segment_softmax(const Expr& data, const Expr& ids, int64_t count) {
  const Segments segments("segment_softmax", data, ids, count);
  const DType dtype = real_type("segment_softmax", data->dtype);
  const Expr wide = cast(data, word_type(data->dtype));
  const auto compute = [&] {
    const Expr peaks = gather(segments.extreme(Combine::Max, wide), segments.at);
    const Expr weights = unary("exp", below_peak(wide, peaks, arithmetic_type(dtype)));
    return weights /
           gather(deterministic_scatter_add(weights, segments.at, segments.shape), segments.at);
  };
  return cast(composite(kSegmentSoftmax, {wide, ids}, SegmentAttributes{count}, compute), dtype);
}

}  // namespace vj
