// The ops. Each checks its arguments, adds nodes to the graph and runs nothing. An op that would
// change nothing may return its argument.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "ops/elementwise/elementwise.h"

namespace vj {

// shape/creation.cpp
Expr full(Shape shape, const Scalar& value, DType dtype, Device device);
Expr full_of(Shape shape, const Operand& number, DType dtype, Device device);
Expr full_like(const Expr& x, const Scalar& value);
Expr iota(int64_t length, Device device);
// Whether it is sure to be 0, 1, 2 and so on, in row-major order.
bool is_iota(const Expr& x);
// Element i is map.offset + sum(i[d] * map.strides[d]), which the integer `dtype` must hold.
Expr affine(Shape shape, const Layout& map, DType dtype, Device device);

Expr arange(const Scalar& start, const Scalar& stop, const Scalar& step, DType dtype,
            Device device);

// elementwise/convert.cpp
Expr cast(const Expr& x, DType dtype);
Expr cast(std::string_view op, const Operand& x, DType dtype, Device device);
// The same bits, as a dtype of the same size that is not bool. It has no gradient.
Expr bitcast(const Expr& x, DType dtype);
Expr widen(const Expr& x);  // to the type that arithmetic on it is done in
Expr copy(const Expr& x);   // into dense memory of its own
Expr detach(const Expr& x);
Expr to_device(const Expr& x, Device device);
Expr where(const Expr& condition, const Operand& a, const Operand& b);
// where(kept, x, 0) for bools. The compiler sees no scalars, but knows that this is linear in x.
Expr zero_unless(const Expr& x, const Expr& kept);

// shape/views.cpp
Expr identity(const Expr& x);  // always a new node
Expr reshape(const Expr& x, Shape shape);
Expr flatten(const Expr& x);
// Shapes a vector to broadcast along one axis of an array of `rank` axes.
Expr lay_along(const Expr& vector, int axis, size_t rank);
Expr permute(const Expr& x, Dims axes);
Expr move_axis(const Expr& x, int64_t from, int64_t to);
Expr broadcast_to(const Expr& x, const Shape& shape);

// shape/slice.cpp
// One range for each axis, all in bounds.
Expr slice(const Expr& x, std::span<const Range> ranges);
Expr slice(const Expr& x, int axis, int64_t start, int64_t count);
// `x` with that slice replaced by `update`, which has the slice's shape.
Expr with_slice(const Expr& x, std::span<const Range> ranges, const Expr& update);
Expr concat(std::span<const Expr> parts, int64_t axis);
// Whether it is the gradient of a slice, which is mostly zeros; and fewer arrays with the sum
// of several of those, in time that is linear in their slices.
bool is_slice_gradient(const Expr& x);
std::vector<Expr> join_slice_gradients(std::span<const Expr> gradients);

// indexing/gather.cpp, for a vector of indices, which are clamped rather than checked. See also
// indexing/indices.h.
Expr gather(const Expr& x, const Expr& indices, int axis);

// indexing/take.cpp
Expr take(const Expr& x, const Expr& indices, int64_t axis);
Expr take_along_axis(Expr x, const Expr& indices, int64_t axis);
// The row-major positions of the nonzero elements. Unlike other ops it evaluates `x`, to count
// them.
Expr flat_nonzero(std::string_view op, const Expr& x);

// indexing/segment.cpp. Row i of `data` belongs to segment ids[i], of `count`.
Expr segment_sum(const Expr& data, const Expr& ids, int64_t count);
Expr segment_max(const Expr& data, const Expr& ids, int64_t count);
Expr segment_min(const Expr& data, const Expr& ids, int64_t count);
Expr segment_softmax(const Expr& data, const Expr& ids, int64_t count);

// reduce/reduce.cpp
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

// scan/scan.cpp
Expr cumsum(const Expr& x, int64_t axis, bool reverse = false, bool exclusive = false);
Expr cumprod(const Expr& x, int64_t axis, bool reverse, bool exclusive);
Expr cummax(const Expr& x, int64_t axis, bool reverse, bool exclusive);
Expr cummin(const Expr& x, int64_t axis, bool reverse, bool exclusive);
Expr logcumsumexp(const Expr& x, int64_t axis, bool reverse, bool exclusive);

// scan/associative_scan.cpp. `join` is called once, on placeholders for the earlier and the later
// elements.
using Join = std::function<std::vector<Expr>(const std::vector<Expr>&, const std::vector<Expr>&)>;
std::vector<Expr> associative_scan(const Join& join, std::vector<Expr> xs, int64_t axis,
                                   bool reverse);

// norm/softmax.cpp
Expr softmax(const Expr& x, int64_t axis);
Expr log_softmax(const Expr& x, int64_t axis);

// norm/norms.cpp; `weight` and `bias` may be null.
Expr layer_norm(const Expr& x, const Expr& weight, const Expr& bias, double eps);
// Over all axes but the second, which `weight` and `bias` must lie along. Gives the result, and
// each channel's mean and variance.
std::array<Expr, 3> batch_norm(const Expr& x, const Expr& weight, const Expr& bias, double eps);
Expr rms_norm(const Expr& x, const Expr& weight, double eps);

// nn/cross_entropy.cpp. The loss of each row of logits (..., classes), which are at least float32.
// The other two have shape (..., 1), and so has the result. It is 0 where `counted` is false.
Expr cross_entropy(const Expr& logits, const Expr& targets, const Expr& counted);

// sinkhorn/sinkhorn.cpp
Expr sinkhorn(const Expr& logits, int64_t iterations, double eps);

// products/matmul.cpp
// The gradient for a float32 product of 16-bit operands is rounded to 16 bits, so that the products
// that it enters use tensor cores. Float16 has less range than float32, so by default the gradient
// is first scaled to fit, which takes a pass over it.
enum class SeedRange : uint8_t { Scaled, Unscaled };

// Sums in the wider of `wanted` and the operands' dtype, and rounds once to `wanted`, which is by
// default theirs.
Expr matmul(const Expr& a, const Expr& b, std::optional<DType> wanted = std::nullopt,
            SeedRange range = SeedRange::Scaled);

// sort/sort.cpp. Sorts are stable, NaN is the greatest, and complex numbers go by their real parts
// first.
Expr sort(const Expr& x, int64_t axis, bool descending);
Expr argsort(const Expr& x, int64_t axis, bool descending);
Expr lexsort(const std::vector<Expr>& keys, int64_t axis);  // the last key decides first
std::pair<Expr, Expr> topk(const Expr& x, int64_t k, int64_t axis,
                           bool largest);  // and their indices
// The argsort of a vector of integers that all lie in [0, 2^bits). If it `is_for_sum`, only an
// Algebra::KeyedSum of those keys may read it.
Expr order_of(const Expr& keys, int bits, bool is_for_sum = false);
// For each probe, how many of the sorted elements are less; on the `right`, or equal.
Expr searchsorted(const Expr& sorted, const Expr& probes, bool right = false);

// distributed/collectives.cpp. `call` names the op in errors.
// The sum or mean of each array over all processes, in one collective. They share a dtype.
std::vector<Expr> sum_across(std::string_view call, const std::vector<Expr>& xs, bool averages);
Expr broadcast_from(const Expr& x, int64_t root);
Expr gather_across(std::string_view call, const Expr& x);  // along a new first axis

// grad.cpp. Null for a target that no output depends on. `absent` is for one that they do depend
// on, but that no rule gives a gradient.
enum class Absent : uint8_t { Zeros, Null };
std::vector<Expr> grad(std::span<const Expr> outputs, std::span<const Expr> seeds,
                       std::span<const Expr> targets, Absent absent = Absent::Zeros);

}  // namespace vj
