// Values whose gradient comes from a user's rule.
#pragma once

#include "ops/support.h"

namespace vj {

struct CustomRule {
  std::string name;
  // The gradient for each argument, from a seed for each value. Null is zero in both.
  std::function<Exprs(const Exprs& seeds, const Exprs& arguments, const Exprs& saved)> pull;
};

// `saved` are kept in the graph for the rule, and not by it, so that they are freed and replayed
// like any input. A gradient that the rule cannot give is a GradError: that for an array which the
// values use but which is older than the arguments, or a second one through data from the host.
Exprs with_gradient(CustomRule rule, Exprs arguments, Exprs saved, const Exprs& values);

}  // namespace vj
