// Reductions over the rows that share an id. All are reproducible.
#include "ops/picks.h"

namespace vj {
namespace {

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
    picks =
        picks_along(shape, lay_along(checked_index(op, ids, shape, 0, false), 0, shape.size()), 0);
  }

  Expr extreme(Combine how, const Expr& data) const {
    const Scalar identity = how == Combine::Max ? lowest(data->dtype) : highest(data->dtype);
    return scatter(how, full(shape, identity, data->dtype, data->device), picks, data);
  }

  Shape shape;  // of the result
  Picks picks;
};

Expr segment_extreme(std::string_view op, Combine how, const Expr& data, const Expr& ids,
                     int64_t count) {
  refuse_complex(op, data->dtype);
  return Segments(op, data, ids, count).extreme(how, data);
}

}  // namespace

Expr segment_sum(const Expr& data, const Expr& ids, int64_t count) {
  const Segments segments("segment_sum", data, ids, count);
  const DType dtype = is_inexact(data->dtype) ? data->dtype : total_type(data->dtype);
  return cast(spread(cast(data, dtype), segments.picks, segments.shape), dtype);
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
  const Expr wide = cast(data, arithmetic_type(dtype));
  const Expr peaks = detach(segments.extreme(Combine::Max, wide));
  const Expr weights = unary("exp", wide - gather(peaks, segments.picks));
  return cast(weights / gather(spread(weights, segments.picks, segments.shape), segments.picks),
              dtype);
}

}  // namespace vj
