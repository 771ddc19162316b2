#include "ops/reduce/moments.h"

#include <cmath>

#include "schedule/space.h"

namespace vj {
namespace {

// A scale after which no sum of the reduction's terms overflows.
double headroom(const Reduction& r) { return std::ldexp(0.5, -index_bits(r.count)); }

// A complex product would make a NaN of an infinite part.
Expr times(const Expr& x, double factor) {
  return is_complex(x->dtype) ? x / (1 / factor) : x * factor;
}

Expr squared_magnitude(const Expr& x) {
  return is_complex(x->dtype) ? unary("real", x * conj(x)) : unary("square", x);
}

// An array in which NaNs may be left out: they are then zeros that do not count.
struct Sample {
  Sample(const Expr& x, bool skips_nans) : values(x) {
    if (!skips_nans || !is_inexact(x->dtype)) return;
    present = equal(x, x);
    values = where(present, x, 0);
  }

  Expr values, present;
};

Expr count_of(const Expr& present, const Reduction& r, DType dtype, Device device) {
  if (!present) return full({}, r.count, dtype, device);
  return cast(r.sum(cast(present, index_type(r.count))), dtype);
}

constexpr Op kOnePassVariance{
    .name = "var", .kind = Kind::Reduce, .formula = "Variance", .state = {{}, kVarianceBytes}};
constexpr Op kOnePassDeviation{
    .name = "std", .kind = Kind::Reduce, .formula = "Deviation", .state = {{}, kVarianceBytes}};
constexpr Op kSumOfSquares{"sum_of_squares", Kind::Composite,
                           [](const Backward& b) { return Exprs{b[0] * (b.seed * 2)}; }};

// Whether its last axis is strided in the array that it comes from, as in a convolution's result.
bool is_permuted(const Expr& x) {
  constexpr int kMaxSteps = 8;
  const auto is_whole = [&](const Edge& edge) { return edge.input->shape == x->shape; };
  const Node* node = x.get();
  for (int step = 0; step < kMaxSteps && !node->evaluated(); ++step) {
    if (node->kind() == Kind::View && !node->keeps_positions())
      return std::ranges::count(view_map(*node).strides, 1) > 0 &&
             view_map(*node).strides.back() > 1;
    const auto inputs = node->value_inputs();
    const auto next = std::ranges::find_if(inputs, is_whole);
    if (next == inputs.end() || (!node->is_view() && node->kind() != Kind::Elementwise)) break;
    node = next->input.get();
  }
  return false;
}

// Whether a GPU would read each row from memory again for a second pass.
bool is_too_long_to_hold(const Expr& x, const Reduction& r) {
  constexpr int64_t kLongColumn = 1 << 11, kLeastSize = 1 << 22;
  return x->device.is_cuda() && x->dtype == DType::Float32 && x->size() >= kLeastSize &&
         r.count > kLongColumn &&
         (r.count > kMaxClusterRow || r.run <= Reduction::kShortRun ||
          (r.run < r.count && is_permuted(x)));
}

// It has no gradient. Measuring from one of the elements keeps a large mean from being rounded.
Expr variance_in_one_pass(const Expr& x, const Reduction& r) {
  const Expr offsets = x - slice(x, whole_of(r.kept));
  if (!r.has_short_runs(x)) return r.apply(kOnePassVariance, offsets);
  // The mean of the columns' variances, and the variance of their means.
  const Reduction columns("var", x, r.across_runs());
  const Expr means = mean(offsets, r.across_runs());
  return mean(columns.apply(kOnePassVariance, offsets) +
                  unary("square", means - mean(means, r.within_runs())),
              r.within_runs());
}

// Likewise its root, of offsets that are no more than half the greatest float.
Expr deviation_in_one_pass(const Expr& offsets, const Reduction& r) {
  if (!r.has_short_runs(offsets)) return r.apply(kOnePassDeviation, offsets);
  const Expr own = Reduction("std", offsets, r.across_runs()).apply(kOnePassDeviation, offsets);
  const Expr means = mean(offsets, r.across_runs());
  const Reduction runs("std", own, r.within_runs());
  const Expr apart = means - mean(means, r.within_runs());
  const Expr scale = scale_for(binary("maximum", own, unary("abs", apart)), runs);
  const Expr squares = unary("square", own * scale) + unary("square", apart * scale);
  return unscaled(unary("sqrt", runs.sum(squares) / runs.count), scale);
}

// The inputs are x and the count.
Exprs mean_gradient(const Backward& b) { return {broadcast_to(b.seed / b[1], b[0]->shape)}; }

constexpr Op kMean{"mean", Kind::Composite, mean_gradient};

// The argument of `node`, if that is still the plain op of this name.
Expr argument_of(const Expr& node, std::string_view op, size_t i) {
  const bool is_op =
      node && !node->evaluated() && node->kind() == Kind::Elementwise && node->op->name == op;
  return is_op && i < node->inputs.size() ? node->inputs[i].input : Expr{};
}

// If `y` is (x - mean(x)) ** 2, for a mean along the axes of `r`, its own mean. Otherwise null.
Expr as_variance(const Expr& y, const Reduction& r) {
  const Expr left = argument_of(y, "multiply", 0);
  const Expr centred = left && left.get() == argument_of(y, "multiply", 1).get()
                           ? left
                           : argument_of(y, "square", 0);
  const Expr x = argument_of(centred, "subtract", 0);
  Expr mean = argument_of(centred, "subtract", 1);
  if (!mean || centred->dtype != y->dtype || x->shape != y->shape) return {};
  Shape aligned = mean->shape;
  while (aligned.size() < r.kept.size()) aligned.insert(aligned.begin(), 1);
  while (mean->kind() == Kind::View && mean->keeps_positions() && !mean->evaluated())
    mean = Expr(mean->inputs[0].input);
  const bool matches = mean->op == &kMean && aligned == r.kept && mean->shape == r.kept &&
                       !mean->evaluated() && mean->inputs[0].input.get() == x.get() &&
                       mean->inputs[1].input->kind() == Kind::Constant;
  if (!matches) return {};
  // Finite numbers give a NaN only if their differences overflow. Others make one of the mean's.
  const Expr variance = variance_in_one_pass(x, r);
  const Expr infinity = full({}, INFINITY, x->dtype, x->device);
  return where(unary("isnan", variance), infinity, variance) + (mean - mean);
}

// A second sum, of scaled terms, stands in where the first overflows. Alone it would round tiny
// terms. The two do not depend on each other, so they share one pass.
Expr average(std::string_view op, const Expr& x, const Over& over, bool skips_nans) {
  const Reduction r(op, x, over);
  const Sample sample(x, skips_nans);
  const Expr wide = cast(sample.values, exact_type(x->dtype));
  const Expr count = count_of(sample.present, r, part_type(wide->dtype), x->device);
  const DType dtype = inexact_type(op, x->dtype);
  if (r.count <= 1 || stays_in_range(x, 1, wide->dtype))
    return r.finish(r.sum(wide) / count, dtype);
  const auto compute = [&] {
    if (Expr whole = is_too_long_to_hold(wide, r) && !skips_nans ? as_variance(wide, r) : Expr{})
      return whole;
    const Expr plain = r.sum(wide), small = r.sum(times(wide, headroom(r)));
    const Expr fits = unary("isfinite", plain);
    return where(fits, plain, small) / where(fits, count, count * headroom(r));
  };
  return r.finish(composite(kMean, {wide, count}, {}, compute), dtype);
}

// x - centre. A 64-bit integer is taken in two parts that a float64 holds exactly.
Expr offsets_from(const Expr& x, const Expr& wide, const Expr& centre) {
  if (is_inexact(x->dtype) || size_of(x->dtype) < 8) return wide - centre;
  const Expr low = x & 0x7ff;
  return cast(x - low, wide->dtype) - centre + low;
}

// The inputs are x, its scale, the centre, the drift, the degrees of freedom, and the scaled
// result, whose sums the rule thus need not repeat.
Exprs dispersion_gradient(const Backward& b, bool root) {
  const Expr slope = root ? divide_or_zero(1, b[4] * b[5]) : 2 / b[4] / b[1];
  return {(b[0] * b[1] - b[2] - b[3]) * slope * b.seed};
}

constexpr Op kVariance{"var", Kind::Composite,
                       [](const Backward& b) { return dispersion_gradient(b, false); }};
constexpr Op kDeviation{"std", Kind::Composite,
                        [](const Backward& b) { return dispersion_gradient(b, true); }};

Expr dispersion(std::string_view op, const Expr& x, const Over& over, double correction, bool root,
                bool skips_nans) {
  const Reduction r(op, x, over);
  const Sample sample(x, skips_nans);
  const DType working = exact_type(x->dtype), real = part_type(working);
  const Expr wide = cast(sample.values, working);
  const Expr scale = stays_in_range(x, 2, working) ? Expr{} : scale_for(wide, r);
  const Deviations d(sample.values, r, working, {scale, sample.present});
  const Expr freedom =
      sample.present
          ? binary("maximum", d.count - correction, 0)
          : full({}, std::max(static_cast<double>(r.count) - correction, 0.0), real, x->device);
  Expr spread = d.squares / freedom;
  if (root) {
    const Expr level = equal(spread, 0);  // where the root has no derivative
    spread = where(level, 0, unary("sqrt", where(level, 1, spread)));
  }
  const Expr y = composite(
      root ? kDeviation : kVariance,
      {wide, scale ? scale : full({}, 1.0, real, x->device), d.centre, d.drift, freedom, spread},
      {}, [&] { return unscaled(root ? spread : unscaled(spread, scale), scale); });
  return r.finish(y, part_type(inexact_type(op, x->dtype)));
}

// The inputs of both are x and a scale; and of the norm, the root too.
Exprs scaled_root_gradient(const Backward& b) {
  return {b[0] * b[1] * divide_or_zero(b.seed, b.output) * b[1]};
}

Exprs euclidean_gradient(const Backward& b) {
  return {b[0] * b[1] * divide_or_zero(1, b[2]) * b.seed};
}

constexpr Op kScaledRoot{"norm", Kind::Composite, scaled_root_gradient};
constexpr Op kEuclidean{"norm", Kind::Composite, euclidean_gradient};

// One pass sums the squares at three scales, of which one is sure to be in range (after Blue,
// "A Portable Fortran Program to Find the Euclidean Norm of a Vector", 1978).
Expr euclidean_norm(const Expr& x, const Reduction& r) {
  const bool single = x->dtype == DType::Float32;
  const double step = single ? 0x1p88 : 0x1p600, tiny = single ? 0x1p-64 : 0x1p-512;
  Expr scale = full({}, 1.0, x->dtype, x->device), total;
  {
    const ScopedMode mode(grad_enabled, false);
    const auto squares = [&](const Expr& y) { return r.sum(unary("square", y)); };
    total = squares(x);
    if (!stays_in_range(x, 2, x->dtype)) {
      // The floor is too low to matter in a sum that overflows. It keeps the squares normal, since
      // underflow is slow on a CPU.
      const Expr floored = binary("maximum", unary("abs", x), step * (single ? 0x1p-63 : 0x1p-511));
      const Expr over = unary("isinf", total), under = less(total, tiny);
      scale = where(over, 1 / step, where(under, step, scale));
      total = where(over, squares(floored * (1 / step)), where(under, squares(x * step), total));
    }
  }
  const Expr root = composite(kScaledRoot, {x, scale}, {}, [&] { return unary("sqrt", total); });
  return composite(kEuclidean, {x, scale, root}, {}, [&] { return root / scale; });
}

// The inputs are the magnitudes, their unit, p, and the factor that all the slopes share.
Exprs power_norm_gradient(const Backward& b) {
  const Expr flat = equal(b[0], 0) | equal(b[3], 0);
  return {where(flat, 0, binary("pow", where(flat, 1, b[0] / b[1]), b[2] - 1) * b[3] * b.seed)};
}

constexpr Op kPowerNorm{"norm", Kind::Composite, power_norm_gradient};

// In units of the magnitude that has the greatest term, which is then 1. Roots need no unit, and
// make much of ratios that would underflow.
Expr power_norm(const Expr& sizes, const Reduction& r, double p) {
  Expr unit = full({}, 1.0, sizes->dtype, sizes->device);
  if (std::abs(p) >= 1) {
    const Expr extreme = detach(p > 0 ? r.max(sizes) : -r.max(-sizes));
    unit = where(less(0, extreme) & unary("isfinite", extreme), extreme, unit);
  }
  const Expr power = full({}, p, sizes->dtype, sizes->device);
  const Expr total = r.sum(binary("pow", sizes / unit, power));
  const Expr zero = equal(total, 0), safe = where(zero, 1, total);
  const Expr root = where(zero, p > 0 ? 0 : HUGE_VAL, binary("pow", safe, 1 / power));
  return composite(kPowerNorm, {sizes, unit, power, root / safe}, {}, [&] { return root * unit; });
}

}  // namespace

Deviations::Deviations(const Expr& x, const Reduction& r, DType working, const Options& options)
    : count(count_of(options.present, r, part_type(working), x->device)) {
  const Expr wide = cast(x, working);
  if (!options.present && is_inexact(x->dtype) && is_too_long_to_hold(wide, r)) {
    find_in_one_pass(wide, r, options);
    return;
  }
  centre = options.scale ? r.sum(wide * headroom(r)) * options.scale / (count * headroom(r))
                         : r.sum(wide) / count;
  offsets = offsets_from(x, scaled(wide, options.scale), centre);
  if (options.present) offsets = where(options.present, offsets, 0);
  squares = r.sum(squared_magnitude(offsets));
  if (!options.corrects) return;
  drift = r.sum(offsets) / count;
  squares = binary("maximum", squares - squared_magnitude(drift) * count, 0);
}

// Measuring from one of the elements keeps a large mean from being rounded. Quarters of their
// differences cannot overflow.
void Deviations::find_in_one_pass(const Expr& x, const Reduction& r, const Options& options) {
  const Over over{r.axes, true};
  const auto mean_of = [&](const Expr& y) {
    return r.has_short_runs(y) ? mean(mean(y, r.across_runs()), r.within_runs()) : mean(y, over);
  };
  const Expr origin = detach(slice(x, whole_of(r.kept)));
  const Expr quarters = detach(x) * 0.25 - origin * 0.25;
  centre = scaled(mean_of(x), options.scale);
  offsets = scaled(x, options.scale) - centre;
  if (options.corrects) {  // unless the origin is further from the mean than 0 is
    const Expr rest = scaled(mean_of(quarters), options.scale) * 4, near = detach(centre);
    drift = where(less(unary("abs", rest), unary("abs", near)),
                  scaled(origin, options.scale) - near + rest, 0);
  }
  squares = composite(kSumOfSquares, {values()}, {}, [&] {
    return unary("square", scaled(deviation_in_one_pass(quarters, r), options.scale) * 4) * count;
  });
}

Expr mean(const Expr& x, const Over& over) { return average("mean", x, over, false); }

Expr nanmean(const Expr& x, const Over& over) { return average("nanmean", x, over, true); }

Expr variance(const Expr& x, const Over& over, double correction) {
  return dispersion("var", x, over, correction, false, false);
}

Expr deviation(const Expr& x, const Over& over, double correction) {
  return dispersion("std", x, over, correction, true, false);
}

Expr nanvar(const Expr& x, const Over& over, double correction) {
  return dispersion("nanvar", x, over, correction, false, true);
}

Expr nanstd(const Expr& x, const Over& over, double correction) {
  return dispersion("nanstd", x, over, correction, true, true);
}

Expr vector_norm(const Expr& x, const Over& over, double p) {
  const Reduction r("norm", x, over);
  const DType dtype = inexact_type("norm", x->dtype);
  // Undoing a root magnifies its rounding.
  const DType least = std::abs(p) < 1 ? DType::Float64 : DType::Float32;
  Expr wide = cast(x, promote("norm", dtype, least));
  if (p != 2 || is_complex(dtype)) wide = unary("abs", wide);
  return r.finish(p == 2 ? euclidean_norm(wide, r) : power_norm(wide, r, p), part_type(dtype));
}

}  // namespace vj
