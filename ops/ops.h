// The ops. Each checks its arguments, adds nodes to the graph and runs nothing. An op that would
// change nothing may return its argument.
#pragma once

#include <optional>
#include <span>

#include "ops/elementwise.h"

namespace vj {

// creation.cpp
Expr full(Shape shape, const Scalar& value, DType dtype, Device device);
Expr full_of(Shape shape, const Operand& number, DType dtype, Device device);
Expr full_like(const Expr& x, const Scalar& value);
Expr iota(int64_t length, Device device);

Expr arange(const Scalar& start, const Scalar& stop, const Scalar& step, DType dtype,
            Device device);

// convert.cpp
Expr cast(const Expr& x, DType dtype);
Expr cast(std::string_view op, const Operand& x, DType dtype, Device device);
Expr widen(const Expr& x);  // to the type that arithmetic on it is done in
Expr copy(const Expr& x);   // into dense memory of its own
Expr detach(const Expr& x);
Expr to_device(const Expr& x, Device device);
Expr where(const Expr& condition, const Operand& a, const Operand& b);

// views.cpp
Expr identity(const Expr& x);  // always a new node
Expr reshape(const Expr& x, Shape shape);
Expr flatten(const Expr& x);
// Shapes a vector to broadcast along one axis of an array of `rank` axes.
Expr lay_along(const Expr& vector, int axis, size_t rank);
Expr permute(const Expr& x, Dims axes);
Expr move_axis(const Expr& x, int64_t from, int64_t to);
Expr broadcast_to(const Expr& x, const Shape& shape);

// slice.cpp
struct Range {
  int64_t start, step, count;
};
// One range for each axis, all in bounds.
Expr slice(const Expr& x, std::span<const Range> ranges);
Expr slice(const Expr& x, int axis, int64_t start, int64_t count);
// `x` with that slice replaced by `update`, which has the slice's shape.
Expr with_slice(const Expr& x, std::span<const Range> ranges, const Expr& update);
Expr concat(std::span<const Expr> parts, int64_t axis);

// take.cpp
Expr take(const Expr& x, const Expr& indices, int64_t axis);
// Likewise for a vector of indices, which are clamped rather than checked.
Expr gather(const Expr& x, const Expr& indices, int axis);

// reduce.cpp
struct Over {
  std::optional<Dims> axes;  // unset: all of them
  bool keepdims = false;
};
inline Over along(int64_t axis) { return {Dims{axis}, true}; }

Expr sum(const Expr& x, const Over& over);
Expr prod(const Expr& x, const Over& over);
Expr max(const Expr& x, const Over& over);
Expr min(const Expr& x, const Over& over);
Expr absmax(const Expr& x, const Over& over);
Expr any(const Expr& x, const Over& over);
Expr all(const Expr& x, const Over& over);
Expr argmax(const Expr& x, const Over& over);
Expr argmin(const Expr& x, const Over& over);
Expr mean(const Expr& x, const Over& over);
Expr variance(const Expr& x, const Over& over, double correction);
Expr deviation(const Expr& x, const Over& over, double correction);
Expr logsumexp(const Expr& x, const Over& over);

// cumsum.cpp
Expr cumsum(const Expr& x, int64_t axis, bool reverse = false, bool exclusive = false);

// softmax.cpp
Expr softmax(const Expr& x, int64_t axis);
Expr log_softmax(const Expr& x, int64_t axis);

// rms_norm.cpp; `weight` may be null.
Expr rms_norm(const Expr& x, const Expr& weight, double eps);

// sinkhorn.cpp
Expr sinkhorn(const Expr& logits, int64_t iterations, double eps);

// matmul.cpp
Expr matmul(const Expr& a, const Expr& b);

// sort.cpp, for vectors of integers.
// The stable order of keys that all lie in [0, 2^bits).
Expr argsort(const Expr& keys, int bits);
// For each probe, how many of the sorted keys are less.
Expr lower_bound(const Expr& keys, const Expr& probes);

// grad.cpp. Null for a target that no output depends on.
std::vector<Expr> grad(std::span<const Expr> outputs, std::span<const Expr> seeds,
                       std::span<const Expr> targets);

}  // namespace vj
