// Scans with a user's function, and their derived gradient.
//
// With y[i] = join(y[i - 1], x[i]), the whole gradient of y[i] is its seed plus J[i + 1]' times
// that of y[i + 1], where J is join's Jacobian for its left argument. That is a linear recurrence,
// which is solved for one set of mutually dependent real numbers at a time. For h = a * h + b, the
// only such set that a seed reaches is h itself.
#include <map>

#include "ops/multi_output.h"
#include "ops/scan/combiner.h"

namespace vj {
namespace {

constexpr size_t kMaxScanned = 32;  // arrays
constexpr size_t kMaxCoupled = 8;   // real numbers, whose recurrence costs their cube

// Null stands for zero in all of these.
Expr plus(const Expr& x, const Expr& y) { return x && y ? x + y : x ? x : y; }

// A real number of the state: a field, or a part of a complex one.
struct Channel {
  size_t field;
  bool imaginary;

  Expr of(const Exprs& fields) const {
    const Expr& x = fields[field];
    return x && is_complex(x->dtype) ? unary(imaginary ? "imag" : "real", x) : x;
  }
};

class Adjoints {
 public:
  // `joined` is join(left, ...).
  Adjoints(const Exprs& left, const Exprs& joined, const Exprs& seeds) : left_(left) {
    for (size_t f = 0; f < left.size(); ++f) {
      if (is_inexact(left[f]->dtype)) channels_.push_back({f, false});
      if (is_complex(left[f]->dtype)) channels_.push_back({f, true});
    }
    for (const Channel& row : channels_) {
      const Expr& output = joined[row.field];
      const Expr unit = full_like(output, row.imaginary ? Scalar(std::complex(0.0, 1.0)) : 1.0);
      const Exprs slopes = grad({&output, 1}, {&unit, 1}, left);
      jacobian_.push_back(map_to_vector(channels_, [&](Channel c) { return c.of(slopes); }));
      totals_.push_back(row.of(seeds));
    }
  }

  // The whole gradient of each field.
  Exprs solve(const ScanAxis& back) && {
    for (const auto& [sources, coupled] : coupled_sets()) solve(coupled, back);
    Exprs fields(left_.size());
    for (size_t c = 0; c < channels_.size(); ++c) {
      if (!totals_[c]) continue;
      const auto [field, imaginary] = channels_[c];
      const Expr part = imaginary ? binary("complex", 0.0, totals_[c]) : totals_[c];
      fields[field] = plus(fields[field], cast(part, left_[field]->dtype));
    }
    return fields;
  }

 private:
  // By the channels that reach them. Each comes after those that pass gradient to it.
  std::map<uint64_t, std::vector<size_t>> coupled_sets() const {
    const size_t n = channels_.size();
    std::vector<uint64_t> sources(n);  // a bit for each channel that reaches this one
    for (size_t c = 0; c < n; ++c) {
      for (size_t r = 0; r < n; ++r) sources[c] |= uint64_t{r == c || jacobian_[r][c]} << r;
    }
    for (size_t via = 0; via < n; ++via) {
      for (uint64_t& found : sources) found |= (found >> via & 1) != 0 ? sources[via] : 0;
    }
    std::map<uint64_t, std::vector<size_t>> by_sources;  // a subset is a smaller number
    for (size_t c = 0; c < n; ++c) by_sources[sources[c]].push_back(c);
    return by_sources;
  }

  void solve(const std::vector<size_t>& coupled, const ScanAxis& back) {
    Exprs matrix, passed;
    for (const size_t c : coupled) {
      Expr& sum = passed.emplace_back();
      for (size_t r = 0; r < channels_.size(); ++r) {
        if (jacobian_[r][c] && totals_[r]) sum = plus(sum, jacobian_[r][c] * totals_[r]);
      }
      for (const size_t r : coupled) matrix.push_back(jacobian_[r][c]);
    }
    const auto known = std::ranges::find_if(passed, [](const Expr& x) { return bool{x}; });
    if (known == passed.end()) return;
    if (coupled.size() > kMaxCoupled) {
      fail(ErrorKind::Grad,
           "associative_scan: combine couples {} real numbers, and the limit for a gradient is {}",
           coupled.size(), kMaxCoupled);
    }
    if (matrix.size() == 1 && !matrix[0]) {
      passed[0] = back.delay(passed[0], 1, 0.0);
    } else {
      const Expr zero = full_like(*known, 0.0);
      for (Expr& entry : matrix) entry = entry ? entry : zero;
      for (Expr& entry : passed) entry = entry ? entry : zero;
      passed = linear_recurrence(matrix, passed, back);
    }
    for (size_t i = 0; i < coupled.size(); ++i)
      totals_[coupled[i]] = plus(totals_[coupled[i]], passed[i]);
  }

  const Exprs& left_;
  std::vector<Channel> channels_;
  std::vector<Exprs> jacobian_;
  Exprs totals_;
};

// The arguments are the scanned arrays, then the parameters.
Exprs associative_gradient(const Backward& b) {
  const ScanAxis direction = b.attributes<ScanAxis>();
  const Exprs values = saved_of(b), arguments = arguments_of(b);
  const auto count = std::ssize(values);
  Exprs inputs, seeds;
  for (int64_t k = 0; k < count; ++k) {
    inputs.push_back(direction.lag(result_of(b, k, values[k]), 1));
    seeds.push_back(seed_of(b, k));
  }
  const Exprs left = inputs;
  // The first result is the first element itself. Its place repeats the first real join, since one
  // that never happened might have infinite slopes.
  const Expr first = direction.is_early(values.front(), 1);
  const int64_t second = direction.reverse ? first->shape[direction.axis] - 2 : 1;
  for (const Expr& x : arguments) {
    const bool scanned = std::ssize(inputs) < 2 * count;
    inputs.push_back(scanned ? where(first, detach(slice(x, direction.axis, second, 1)), x)
                             : identity(x));
  }
  const Exprs joined = static_cast<const Combiner*>(b.output->attachment.get())->apply(inputs);
  const Exprs totals = Adjoints(left, joined, seeds).solve(direction.back());

  Exprs outputs, whole, later;
  for (int64_t k = 0; k < count; ++k) {
    if (!totals[k]) continue;
    outputs.push_back(joined[k]);
    whole.push_back(totals[k]);
    later.push_back(where(first, 0, totals[k]));
  }
  Exprs gradients = grad(outputs, whole, std::span(inputs).subspan(count, count));
  const auto or_zero = [](const Expr& x) { return x ? Operand(x) : Operand(0); };
  for (int64_t k = 0; k < count; ++k) {
    if (totals[k].get() != gradients[k].get())
      gradients[k] = where(first, or_zero(totals[k]), or_zero(gradients[k]));
  }
  return chained(std::move(gradients), grad(outputs, later, std::span(inputs).subspan(2 * count)));
}

constexpr MultiOutputOp kAssociativeScan =
    multi_output_op("associative_scan", associative_gradient);

}  // namespace

Exprs associative_scan(const Join& join, Exprs xs, int64_t axis, bool reverse) {
  const std::string_view op = kAssociativeScan.name;
  if (xs.empty() || xs.size() > kMaxScanned)
    fail(ErrorKind::Value, "{}: xs must hold 1 to {} arrays, got {}", op, kMaxScanned, xs.size());
  Shape shape;
  const std::vector<DType> dtypes = map_to_vector(xs, &Node::dtype);
  for (const Expr& x : xs) {
    refuse_fp8(op, x->dtype);
    check_same_device(op, xs.front()->device, x->device);
    shape = broadcast_shapes(op, shape, x->shape);
  }
  const ScanAxis direction{normalize_axis(op, axis, shape.size()), reverse, false};
  for (Expr& x : xs) x = broadcast_to(widen(x), shape);

  const auto checked_join = [&](const Exprs& left, const Exprs& right) {
    Exprs results = join(left, right);
    for (size_t k = 0; k < results.size(); ++k) {
      const Node& result = *results[k];
      check_same_device(op, left[k]->device, result.device);
      if (arithmetic_type(result.dtype) != left[k]->dtype) {
        fail(ErrorKind::Type, "{}: combine must give array {} its dtype {}, got {}; cast xs first",
             op, k, name_of(dtypes[k]), name_of(result.dtype));
      }
      if (result.size() != 1 && result.shape != shape) {
        fail(ErrorKind::Value, "{}: combine must give array {} its shape {}, got {}", op, k,
             to_string(shape), to_string(result.shape));
      }
      results[k] = broadcast_to(widen(results[k]), shape);
    }
    return results;
  };
  Exprs parameters;
  const auto combiner =
      std::make_shared<const Combiner>(checked_join, xs, direction.axis, parameters);
  if (shape[direction.axis] > 1 && element_count(shape) > 0) {
    const Exprs values = combiner->scan(xs, parameters, direction);
    xs = multi_output(kAssociativeScan, {chained(xs, parameters), values, direction, combiner},
                      values);
  } else if (!parameters.empty()) {
    for (Expr& x : xs) x = unchanged_by(x, parameters);
  }
  for (size_t k = 0; k < xs.size(); ++k) xs[k] = cast(xs[k], dtypes[k]);
  return xs;
}

}  // namespace vj
