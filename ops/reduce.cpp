// Reductions. Four monoids are primitive; the rest is composed, and fuses into one kernel.
#include <algorithm>

#include "ops/support.h"

namespace vj {
namespace {

// Checked axes, and the shapes that follow from them.
struct Reduction {
  Reduction(std::string_view op, const Expr& x, const Over& over) : kept(x->shape) {
    refuse_fp8(op, x->dtype);
    axes = over.axes ? normalize_axes(op, *over.axes, x->rank()) : all_axes(x->rank());
    std::sort(axes.begin(), axes.end());
    for (const int64_t axis : axes) count *= std::exchange(kept[axis], 1);
    for (int64_t d = 0; d < std::ssize(kept); ++d) {
      if (over.keepdims || !std::binary_search(axes.begin(), axes.end(), d))
        result.push_back(kept[d]);
    }
  }

  // `x` must be in a type that the monoid accumulates in. Keeps the axes.
  Expr apply(const Op& monoid, const Expr& x, const Scalar& identity = false) const {
    if (count == 0) return constant_of({x}, kept, identity, x->dtype);
    return count == 1 ? x : make_node({&monoid, x->dtype, kept, axes}, {x});
  }

  Expr finish(const Expr& y, DType dtype) const { return reshape(cast(y, dtype), result); }

  Dims axes;
  Shape kept, result;
  int64_t count = 1;  // of the elements that each result stands for
};

Over same_axes(const Backward& b) { return {b.output->params, true}; }

Exprs extreme_gradient(const Backward& b) {
  const Expr winners = reaches(b[0], b.output);
  return {where(winners, b.seed / sum(winners, same_axes(b)), 0)};
}

// Multiplies the halves of each axis together until one element is left.
Expr product_tree(Expr x, const Dims& axes) {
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

// Dividing the product by each factor would fail at zeros, and wherever the product underflows.
Exprs product_gradient(const Backward& b) {
  return differentiate([&](const Exprs& x) { return product_tree(x[0], b.output->params); }, {b[0]},
                       b.seed);
}

constexpr Op kSum{"sum", Kind::Reduce,
                  [](const Backward& b) { return Exprs{broadcast_to(b.seed, b[0]->shape)}; },
                  "Sum"};
constexpr Op kProduct{"prod", Kind::Reduce, product_gradient, "Product"};
constexpr Op kMax{"max", Kind::Reduce, extreme_gradient, "Max"};
constexpr Op kMin{"min", Kind::Reduce, extreme_gradient, "Min"};

Expr total(const Op& monoid, const Expr& x, const Over& over, const Scalar& identity) {
  const Reduction r(monoid.name, x, over);
  const Expr y = r.apply(monoid, cast(x, total_type(x->dtype)), identity);
  return r.finish(y, is_float(x->dtype) ? x->dtype : y->dtype);
}

Expr extreme(std::string_view op, const Op& monoid, const Expr& x, const Reduction& r) {
  refuse_complex(op, x->dtype);
  if (r.count == 0) {
    fail(ErrorKind::Value, "{}: axes {} of {} hold no element", op, to_string(r.axes),
         to_string(x->shape));
  }
  return r.apply(monoid, cast(x, word_type(x->dtype)));
}

Expr first_extreme(std::string_view op, const Op& monoid, const Expr& x, const Over& over) {
  const Reduction r(op, x, over);
  const ScopedMode mode(grad_enabled, false);
  Shape tile(x->rank(), 1);
  for (const int64_t axis : r.axes) tile[axis] = x->shape[axis];
  const DType dtype = index_type(r.count);
  const Expr index = cast(reshape(iota(r.count, x->device), tile), dtype);
  const Expr winners = reaches(x, extreme(op, monoid, x, r));
  return r.finish(r.apply(kMin, where(winners, index, r.count)), DType::Int64);
}

Expr dispersion(std::string_view op, const Expr& x, const Over& over, double correction,
                bool root) {
  const Reduction r(op, x, over);
  const DType dtype = inexact_type(op, x->dtype);
  const Expr wide = cast(x, arithmetic_type(dtype));
  const Expr centred = wide - r.apply(kSum, wide) / r.count;
  const Expr squares =
      is_complex(dtype) ? unary("real", centred * conj(centred)) : unary("square", centred);
  const Expr y = r.apply(kSum, squares) / std::max(static_cast<double>(r.count) - correction, 0.0);
  return r.finish(root ? unary("sqrt", y) : y, part_type(dtype));
}

}  // namespace

Expr sum(const Expr& x, const Over& over) { return total(kSum, x, over, false); }

Expr prod(const Expr& x, const Over& over) { return total(kProduct, x, over, true); }

Expr max(const Expr& x, const Over& over) {
  const Reduction r("max", x, over);
  return r.finish(extreme("max", kMax, x, r), x->dtype);
}

Expr min(const Expr& x, const Over& over) {
  const Reduction r("min", x, over);
  return r.finish(extreme("min", kMin, x, r), x->dtype);
}

Expr absmax(const Expr& x, const Over& over) {
  const Reduction r("absmax", x, over);
  return r.finish(extreme("absmax", kMax, unary("abs", widen(x)), r), part_type(x->dtype));
}

Expr any(const Expr& x, const Over& over) {
  const Reduction r("any", x, over);
  return r.finish(r.apply(kMax, cast(cast(x, DType::Bool), DType::Int32), false), DType::Bool);
}

Expr all(const Expr& x, const Over& over) {
  const Reduction r("all", x, over);
  return r.finish(r.apply(kMin, cast(cast(x, DType::Bool), DType::Int32), true), DType::Bool);
}

Expr argmax(const Expr& x, const Over& over) { return first_extreme("argmax", kMax, x, over); }

Expr argmin(const Expr& x, const Over& over) { return first_extreme("argmin", kMin, x, over); }

Expr mean(const Expr& x, const Over& over) {
  const Reduction r("mean", x, over);
  const DType dtype = inexact_type("mean", x->dtype);
  return r.finish(r.apply(kSum, cast(x, arithmetic_type(dtype))) / r.count, dtype);
}

Expr variance(const Expr& x, const Over& over, double correction) {
  return dispersion("var", x, over, correction, false);
}

Expr deviation(const Expr& x, const Over& over, double correction) {
  return dispersion("std", x, over, correction, true);
}

Expr logsumexp(const Expr& x, const Over& over) {
  const Reduction r("logsumexp", x, over);
  const DType dtype = real_type("logsumexp", x->dtype);
  const Expr wide = cast(x, arithmetic_type(dtype));
  const Expr peak = detach(r.apply(kMax, wide));
  const Expr shift = where(unary("isfinite", peak), peak, 0);
  return r.finish(unary("log", r.apply(kSum, unary("exp", wide - shift))) + shift, dtype);
}

}  // namespace vj
