// The norms are composed of primitives, which the scheduler fuses. The gradients of RMSNorm and
// LayerNorm recompute the scale from x, which they must read anyway. BatchNorm's rows are too long
// for that, so it keeps its statistics.
#include <cmath>

#include "ops/reduce/moments.h"

namespace vj {
namespace {

// The rows of x, perhaps less their means, and the factor that normalises them. Unless their
// squares are sure to stay in range, rows are first scaled by their greatest magnitudes.
struct Rows {
  // `floor` is sqrt(eps), or null for no scaling.
  Rows(const Expr& x, const Expr& eps, const Expr& floor, bool centres,
       const Over& over = along(-1))
      : r("norm", x, over) {
    const Expr wide = cast(x, eps->dtype);
    if (floor) eps_scale = scale = scale_for(wide, r, floor);
    if (!centres) {
      values = offsets = scaled(wide, scale);
      factor = unary("rsqrt", mean(unary("square", values)) + scaled(scaled(eps, scale), scale));
      return;
    }
    // The mean of 16-bit numbers has digits to spare.
    const Deviations d(x, r, eps->dtype, {.scale = scale, .corrects = size_of(x->dtype) > 2});
    values = d.values(), offsets = d.offsets, centre = d.centre, drift = d.drift;
    variance = d.squares / d.count;
    // In a huge row of equal numbers, eps is all there is and must not underflow.
    if (scale)
      eps_scale = where(equal(variance, 0) & less(eps * scale * scale, 0x1p-100), 1, scale);
    factor = unary("rsqrt", variance + scaled(scaled(eps, eps_scale), eps_scale));
  }

  Expr mean(const Expr& x) const { return r.sum(x) / r.count; }

  Expr slope() const { return scaled(factor, eps_scale); }  // of the normalised row

  Reduction r;
  Expr scale, eps_scale, values, factor;
  Expr centre, variance;
  Expr offsets, drift;  // the values are their difference, which is known a pass later
};

// A node's inputs are x, eps, and then those of these that it has.
struct NormAttributes {
  bool has_floor, has_weight, has_bias;

  VJ_ATTRIBUTES(has_floor, has_weight, has_bias)
};

Exprs norm_gradient(const Backward& b, bool centres) {
  const auto [has_floor, has_weight, has_bias] = b.attributes<NormAttributes>();
  const size_t weight = has_floor ? 3 : 2;
  const DType dtype = b[1]->dtype;
  const Rows rows(b[0], b[1], has_floor ? b[2] : Expr{}, centres);
  const Expr seed = cast(b.seed, dtype);
  const Expr unit = rows.values * rows.factor;
  Expr g = has_weight ? seed * cast(b[weight], dtype) : seed;
  Expr overlap = rows.mean(g * rows.offsets);
  if (centres) {
    const Expr level = rows.mean(g);
    if (rows.drift) overlap = overlap - rows.drift * level;
    g = g - level;
  }
  Exprs gradients(weight);
  gradients[0] = (g - unit * (overlap * rows.factor)) * rows.slope();
  if (has_weight) gradients.push_back(seed * unit);
  if (has_bias) gradients.push_back(seed);
  return gradients;
}

constexpr Op kRmsNorm{"rms_norm", Kind::Composite,
                      [](const Backward& b) { return norm_gradient(b, false); }};
constexpr Op kLayerNorm{"layer_norm", Kind::Composite,
                        [](const Backward& b) { return norm_gradient(b, true); }};

enum BatchInput { kX, kWeight, kBias, kScale, kCentre, kDrift, kFactor, kSlope };

Exprs batch_norm_gradient(const Backward& b) {
  const Reduction r("batch_norm", b[kX], {b.attributes<ReduceAttributes>().axes, true});
  const Expr seed = cast(b.seed, b[kFactor]->dtype);
  const Expr unit = (cast(b[kX], seed->dtype) * b[kScale] - b[kCentre] - b[kDrift]) * b[kFactor];
  const Expr by_bias = r.sum(seed), by_weight = r.sum(seed * unit);
  return {(seed - by_bias / r.count - unit * (by_weight / r.count)) * (b[kSlope] * b[kWeight]),
          by_weight, by_bias};
}

constexpr Op kBatchNorm{"batch_norm", Kind::Composite, batch_norm_gradient};

// What Rows takes.
std::pair<Expr, Expr> eps_and_floor(const Expr& x, double eps, DType working) {
  return {full({}, eps, working, x->device),
          stays_in_range(x, 2, working) ? Expr{} : full({}, std::sqrt(eps), working, x->device)};
}

// The result's dtype, given that without this weight or bias, which may be null.
DType with_parameter(std::string_view op, std::string_view name, const Expr& x,
                     const Expr& parameter, DType dtype) {
  if (!parameter) return dtype;
  refuse_fp8(op, parameter->dtype);
  refuse_complex(op, parameter->dtype);
  if (parameter->shape != Shape{x->shape.back()}) {
    fail(ErrorKind::Value, "{}: {} has shape {}, but the last axis of x {} needs ({},)", op, name,
         to_string(parameter->shape), to_string(x->shape), x->shape.back());
  }
  return promote(op, dtype, parameter->dtype);
}

Expr normalized(const Op& op, const Expr& x, const Expr& weight, const Expr& bias, double eps) {
  if (x->shape.empty())
    fail(ErrorKind::Value, "{}: x needs at least one axis, got shape ()", op.name);
  check_eps(op.name, eps);
  DType dtype = with_parameter(op.name, "weight", x, weight, real_type(op.name, x->dtype));
  dtype = with_parameter(op.name, "bias", x, bias, dtype);
  const DType working = promote(op.name, arithmetic_type(dtype), exact_type(x->dtype));
  const auto [epsilon, floor] = eps_and_floor(x, eps, working);
  Exprs arguments;
  arguments.reserve(6);  // with the value that composite() adds
  for (const Expr* argument : {&x, &epsilon, &floor, &weight, &bias}) {
    if (*argument) arguments.push_back(*argument);
  }
  return composite(op, std::move(arguments), NormAttributes{bool{floor}, bool{weight}, bool{bias}},
                   [&, &epsilon = epsilon, &floor = floor] {
                     const Rows rows(x, epsilon, floor, &op == &kLayerNorm);
                     const Expr unit = rows.values * rows.factor;
                     const Expr y = weight ? unit * weight : unit;
                     return cast(bias ? y + bias : y, dtype);
                   });
}

}  // namespace

Expr layer_norm(const Expr& x, const Expr& weight, const Expr& bias, double eps) {
  return normalized(kLayerNorm, x, weight, bias, eps);
}

Expr rms_norm(const Expr& x, const Expr& weight, double eps) {
  return normalized(kRmsNorm, x, weight, {}, eps);
}

std::array<Expr, 3> batch_norm(const Expr& x, const Expr& weight, const Expr& bias, double eps) {
  check_eps("batch_norm", eps);
  Dims axes = all_axes(x->rank());
  axes.erase(axes.begin() + 1);
  const DType working = exact_type(x->dtype);
  const auto [epsilon, floor] = eps_and_floor(x, eps, working);
  const Rows rows(x, epsilon, floor, true, {axes, true});
  const auto given_or = [&](const Expr& given, double usual) {
    return given ? given : full({}, usual, working, x->device);
  };
  const Expr gain = given_or(weight, 1), shift = given_or(bias, 0), drift = given_or(rows.drift, 0);
  const Expr y = composite(
      kBatchNorm,
      {x, gain, shift, given_or(rows.scale, 1), rows.centre, drift, rows.factor, rows.slope()},
      ReduceAttributes{axes},
      [&] { return cast(rows.values * rows.factor * gain + shift, x->dtype); });
  return {y, flatten(unscaled(rows.centre + drift, rows.scale)),
          flatten(unscaled(unscaled(rows.variance, rows.scale), rows.scale))};
}

}  // namespace vj
