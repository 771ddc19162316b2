#include "ops/reduce/product_gradient.h"

#include <algorithm>

namespace vj {
namespace {

// mantissa * 2 ** exponent. The exponent is a whole float, so its range has no practical limit.
// That of 0 is far below any other.
struct Extended {
  Expr mantissa, exponent;

  // With a mantissa near 1.
  static Extended of(const Expr& x) { return {unary("mantissa", x), unary("exponent", x)}; }
  static Extended of(const Expr& x, const Expr& exponent) {
    return {unary("mantissa", x), unary("exponent", x) + exponent};
  }

  // 0 where `weight` is, even beside a factor that is not finite: an unused result passes nothing.
  Extended weighted(const Extended& weight) const {
    return {where(equal(weight.mantissa, 0), 0, mantissa * weight.mantissa),
            exponent + weight.exponent};
  }

  Extended times(const Extended& other) const {
    return of(mantissa * other.mantissa, exponent + other.exponent);
  }

  Extended plus(const Extended& other) const {
    const Expr top = binary("maximum", exponent, other.exponent);
    return of(binary("ldexp", mantissa, exponent - top) +
                  binary("ldexp", other.mantissa, other.exponent - top),
              top);
  }

  Expr value() const { return binary("ldexp", mantissa, exponent); }
};

// The product of the factors that the scan meets before each.
Extended products_before(const Expr& x, const ScanAxis& direction) {
  const auto join = [](const Exprs& earlier, const Exprs& later) {
    const Extended both = Extended{earlier[0], earlier[1]}.times({later[0], later[1]});
    return Exprs{both.mantissa, both.exponent};
  };
  const Extended factors = Extended::of(direction.delay(x, 1, true));
  const Exprs found = associative_scan(join, {factors.mantissa, factors.exponent}, direction.axis,
                                       direction.reverse);
  return {found[0], found[1]};
}

// Solves total[i] = seed[i] + x[i + 1] * total[i + 1], where i + 1 is next in the scan's direction.
Extended totals_onwards(const Expr& x, const Expr& seed, const ScanAxis& direction) {
  const auto join = [](const Exprs& later, const Exprs& own) {
    const Extended factor{own[0], own[1]};
    const Extended product = factor.times({later[0], later[1]});
    const Extended total = factor.weighted({later[2], later[3]}).plus({own[2], own[3]});
    return Exprs{product.mantissa, product.exponent, total.mantissa, total.exponent};
  };
  const Extended next = Extended::of(direction.back().delay(x, 1, true)), own = Extended::of(seed);
  const Exprs found =
      associative_scan(join, {next.mantissa, next.exponent, own.mantissa, own.exponent},
                       direction.axis, !direction.reverse);
  return {found[2], found[3]};
}

// Higher derivatives come from forms that take a logarithmic number of plain multiplications.
Exprs second_gradient(const Backward& b, const std::function<Expr(const Expr&)>& product) {
  const DType dtype = b[0]->dtype;
  const auto wide = [&](const Exprs& x) {
    return cast(product(cast(x[0], product_type(dtype))), dtype);
  };
  const auto first = [&](const Exprs& x) { return differentiate(wide, {x[0]}, x[1]).front(); };
  return differentiate(first, {b[0], b[1]}, b.seed);
}

Expr product_by_halving(Expr x, const Dims& axes) {
  for (const int64_t along : axes) {
    const auto axis = static_cast<int>(along);
    while (x->shape[axis] > 1) {
      const int64_t half = x->shape[axis] / 2;
      Exprs parts{slice(x, axis, 0, half) * slice(x, axis, half, half)};
      if (x->shape[axis] % 2 != 0) parts.push_back(slice(x, axis, 2 * half, 1));
      x = concat(parts, axis);
    }
  }
  return x;
}

Expr products_by_doubling(Expr x, const ScanAxis& direction) {
  if (direction.exclusive) x = direction.delay(x, 1, true);
  for (int64_t steps = 1; steps < x->shape[direction.axis]; steps *= 2)
    x = x * direction.delay(x, steps, true);
  return x;
}

Exprs product_second_gradient(const Backward& b) {
  return second_gradient(b, [&](const Expr& x) {
    return product_by_halving(x, b.attributes<ReduceAttributes>().axes);
  });
}

Exprs running_second_gradient(const Backward& b) {
  return second_gradient(
      b, [&](const Expr& x) { return products_by_doubling(x, b.attributes<ScanAxis>()); });
}

constexpr Op kProductGradient{"prod_gradient", Kind::Composite, product_second_gradient};
constexpr Op kRunningGradient{"cumprod_gradient", Kind::Composite, running_second_gradient};

}  // namespace

Expr product_gradient(const Expr& x, const Expr& seed, const Dims& axes) {
  return composite(kProductGradient, {x, seed}, ReduceAttributes{axes}, [&] {
    if (x->size() == 0) return x;
    // The axes are brought together, in the place of the first.
    Dims order = all_axes(x->rank()), back(x->rank());
    const auto axis = static_cast<int>(axes.front());
    std::stable_partition(order.begin() + axis, order.end(),
                          [&](int64_t d) { return std::ranges::binary_search(axes, d); });
    for (int64_t d = 0; d < std::ssize(order); ++d) back[order[d]] = d;
    const Expr moved = permute(conj(x), order), weight = permute(seed, order);
    Shape merged = weight->shape;
    merged[axis] = x->size() / seed->size();
    const Expr factors = reshape(moved, std::move(merged));
    const ScanAxis direction{axis, false, false};
    const Extended others =
        products_before(factors, direction).times(products_before(factors, direction.back()));
    return permute(reshape(others.weighted(Extended::of(weight)).value(), moved->shape), back);
  });
}

Expr running_product_gradient(const Expr& x, const Expr& seed, const ScanAxis& direction) {
  return composite(kRunningGradient, {x, seed}, direction, [&] {
    const Expr factors = conj(x);
    const Expr inclusive = direction.inclusive_seed(seed);
    return products_before(factors, direction)
        .weighted(totals_onwards(factors, inclusive, direction))
        .value();
  });
}

}  // namespace vj
