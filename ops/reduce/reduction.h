#pragma once

#include <algorithm>

#include "ops/support.h"

namespace vj {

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
      run = kept[d] == 1 ? run * x->shape[d] : 1;
    }
  }

  // `x` must be in a type that the monoid accumulates in. These keep the axes.
  Expr apply(const Op& monoid, const Expr& x, const Scalar& identity = false) const {
    if (count == 0) return constant_of({x}, kept, identity, x->dtype);
    return count == 1 ? x : make_node({&monoid, x->dtype, kept, ReduceAttributes{axes}}, {x});
  }
  Expr sum(const Expr& x) const;
  Expr max(const Expr& x) const;  // of no element, 0. Its gradient is not wanted

  // A long row of short runs, such as a group of channels in each pixel, would be read a few bytes
  // at a time. It is better reduced across the runs first, as columns, and then within one.
  static constexpr int64_t kShortRun = 32;
  bool has_short_runs(const Expr& x) const;
  Over across_runs() const { return {Dims(axes.begin(), first_of_run()), true}; }
  Over within_runs() const { return {Dims(first_of_run(), axes.end()), true}; }
  const int64_t* first_of_run() const;

  Expr finish(const Expr& y, DType dtype) const { return reshape(cast(y, dtype), result); }

  Dims axes;
  Shape kept, result;
  int64_t count = 1;  // of the elements that each result stands for
  int64_t run = 1;    // how many of those lie side by side
};

}  // namespace vj
