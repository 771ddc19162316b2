#pragma once

#include "ops/support.h"

namespace vj {

// A scan's attributes, with the operations on arrays that follow its direction.
struct ScanAxis : ScanAttributes {
  ScanAxis() = default;
  ScanAxis(int along, bool reversed, bool excluding) : ScanAttributes{along, reversed, excluding} {}

  ScanAxis back() const { return {axis, !reverse, exclusive}; }
  ScanAxis with(bool excluding) const { return {axis, reverse, excluding}; }

  Expr sum(const Expr& x) const { return cumsum(x, axis, reverse, exclusive); }

  // All but the last `steps` elements.
  Expr head(const Expr& x, int64_t steps) const {
    return slice(x, axis, reverse ? steps : 0, x->shape[axis] - steps);
  }

  // Whether an element is among the first `steps`.
  Expr is_early(const Expr& x, int64_t steps) const {
    const int64_t length = x->shape[axis];
    const Expr place = lay_along(iota(length, x->device), axis, x->rank());
    return reverse ? at_most(length - steps, place) : less(place, steps);
  }

  // Each element replaced by the one `steps` before it, or by `fill`.
  Expr delay(const Expr& x, int64_t steps, const Scalar& fill) const {
    Shape shape = x->shape;
    shape[axis] = steps;
    const Expr rest = head(x, steps), gap = full(std::move(shape), fill, x->dtype, x->device);
    return concat(reverse ? Exprs{rest, gap} : Exprs{gap, rest}, axis);
  }

  // The seed that the inclusive scan of the same input would have had.
  Expr inclusive_seed(const Expr& seed) const {
    return exclusive ? back().delay(seed, 1, false) : seed;
  }

  // Likewise, but the first elements stay.
  Expr lag(const Expr& x, int64_t steps) const {
    const Expr first = head(x, x->shape[axis] - steps), rest = head(x, steps);
    return concat(reverse ? Exprs{rest, first} : Exprs{first, rest}, axis);
  }
};

}  // namespace vj
