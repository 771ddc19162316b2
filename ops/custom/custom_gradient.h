// Values whose gradient comes from a user's rule.
#pragma once

#include "ops/support.h"

namespace vj {

// While one lasts, the float arrays that this thread gives to the host are added to it, and not to
// one that it is nested in. What is computed from them there has no history.
class HostReads {
 public:
  HostReads();

  Exprs nodes;

 private:
  ScopedMode<HostReads*> innermost_;
};

void note_read(const Expr& node);

struct CustomRule {
  std::string name;
  // The gradient for each argument, from a seed for each value. Null is zero in both.
  std::function<Exprs(const Exprs& seeds, const Exprs& arguments, const Exprs& saved)> pull;
  bool keeps_numbers = false;  // that may have been computed on the host along with the values
  bool has_read = false;       // the arguments, to compute those; set by with_gradient
};

// The rule in the attachment of a node of this op. Null if it is not one that has a rule.
const CustomRule* custom_rule_in(const Op& op, const void* attachment);

// Whether a gradient passes through a user's rule there, perhaps a mapped one.
bool has_user_rule(const Node& node);

// `saved` are kept in the graph for the rule, and not by it, so that they are freed and replayed
// like any input. `read` were given to the host to compute the values. A gradient that the rule
// cannot give is a GradError: that for an array which the values use but which is older than the
// arguments, or a second one through the host.
Exprs with_gradient(CustomRule rule, Exprs arguments, Exprs saved, const Exprs& values,
                    const Exprs& read);

}  // namespace vj
