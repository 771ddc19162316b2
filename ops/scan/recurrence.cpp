// Linear recurrences, which the gradient of every associative scan comes down to. The gradient of
// one is another of the same size, so higher derivatives need no larger state.
#include "ops/multi_output.h"
#include "ops/scan/combiner.h"

namespace vj {
namespace {

Exprs recurrence_gradient(const Backward& b) {
  const Exprs values = saved_of(b);
  const size_t n = values.size();
  Exprs transposed, seeds;
  for (size_t r = 0; r < n; ++r) {
    for (size_t c = 0; c < n; ++c) transposed.push_back(b[c * n + r]);
    seeds.push_back(seed_of(b, r) ? seed_of(b, r) : full_like(values[r], 0.0));
  }
  const Exprs by_v = linear_recurrence(transposed, seeds, b.attributes<ScanAxis>().back());
  Exprs gradients;
  for (const Expr& row : by_v) {
    for (int64_t c = 0; c < std::ssize(values); ++c)
      gradients.push_back(row * result_of(b, c, values[c]));
  }
  return chained(std::move(gradients), by_v);
}

constexpr MultiOutputOp kRecurrence = multi_output_op("linear_recurrence", recurrence_gradient);

// The affine map `x`, and then `y`. Each is its matrix, row by row, and its vector.
Exprs compose_maps(size_t n, const Exprs& x, const Exprs& y) {
  const auto row_times = [&](size_t row, size_t first, size_t step) {
    Expr total = y[row * n] * x[first];
    for (size_t i = 1; i < n; ++i) total = total + y[row * n + i] * x[first + i * step];
    return total;
  };
  Exprs both;
  for (size_t i = 0; i < n * n; ++i) both.push_back(row_times(i / n, i % n, n));
  for (size_t r = 0; r < n; ++r) both.push_back(row_times(r, n * n, 1) + y[n * n + r]);
  return both;
}

}  // namespace

Exprs linear_recurrence(const Exprs& m, const Exprs& v, const ScanAxis& direction) {
  Exprs maps = chained(m, v), none;
  DType dtype = DType::Float32;
  for (const Expr& x : maps) dtype = promote(kRecurrence.name, dtype, x->dtype);
  for (Expr& x : maps) x = cast(x, dtype);
  const Combiner combiner(
      [&](const Exprs& x, const Exprs& y) { return compose_maps(v.size(), x, y); }, maps,
      direction.axis, none);
  const Exprs scanned = combiner.scan(maps, none, direction.with(true));
  const Exprs values(scanned.begin() + std::ssize(m), scanned.end());
  return multi_output(kRecurrence, {std::move(maps), values, direction}, values);
}

}  // namespace vj
