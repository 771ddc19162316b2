// A gradient that exists only if a condition holds, as that of a branch's operand does.
//
// One that does not exist is no zero: an infinite derivative cannot make it a NaN. Python's own
// loops and branches behave so, since they build no path at all. A condition is a scalar, and a
// null one always holds.
//
// Under vmap the items differ, and no rule knows which elements are whose. Such a gradient is
// *sparse*: each of its zeros is taken not to exist.
#pragma once

#include "graph/node.h"

namespace vj {

// `gradient`, or zeros unless the condition holds. The second is for one that has those already.
Expr only_if(const Expr& condition, const Expr& gradient);
Expr with_condition(const Expr& condition, const Expr& gradient);

// `x`, which is sparse if it is a gradient, and whose own gradient is.
Expr as_sparse(const Expr& x);

// The condition that one of those three gave it.
Expr condition_of(const Expr& gradient);
bool is_sparse_condition(const Expr& condition);

// What the rule of `node` gives for a sparse `seed`, without the NaNs that its zeros have made.
Expr keep_zeros(const Node& node, const Expr& seed, const Expr& gradient);

// `x`, with a gradient only if the condition holds.
Expr gated(const Expr& x, const Expr& condition);

Expr negation(const Expr& condition);
Expr either_holds(const Expr& a, const Expr& b);
Expr both_hold(const Expr& a, const Expr& b);

}  // namespace vj
