// Means, deviations and vector norms that neither overflow nor cancel on the way.
#pragma once

#include "ops/reduce/scaling.h"

namespace vj {

// The deviations of x * scale from its mean, in two passes. The first finds a centre near the
// mean, and the scale can be found beside it. The second sums the offsets from the centre and their
// squares. The offsets' mean, the drift, is what rounding took from the centre (Chan, Golub and
// LeVeque's corrected two-pass algorithm). Where a GPU would read x from memory twice for that,
// all of these come from one pass.
struct Deviations {
  struct Options {
    Expr scale = {};
    Expr present = {};     // which elements count, or null for all; the others must be 0
    bool corrects = true;  // or else there is no drift
  };

  Deviations(const Expr& x, const Reduction& r, DType working, const Options& options);

  Expr values() const { return drift ? offsets - drift : offsets; }

  Expr count, centre, offsets, drift;
  Expr squares;  // the sum of those of values()

 private:
  void find_in_one_pass(const Expr& x, const Reduction& r, const Options& options);
};

// These leave out NaNs.
Expr nanmean(const Expr& x, const Over& over);
Expr nanvar(const Expr& x, const Over& over, double correction);
Expr nanstd(const Expr& x, const Over& over, double correction);

// sum(abs(x) ** p) ** (1 / p), for a finite p other than 0. Its gradient is 0 where x is.
Expr vector_norm(const Expr& x, const Over& over, double p);

}  // namespace vj
