// Nodes whose gradient rule is the map of another node's.
#pragma once

#include "ops/transform/vmap.h"

namespace vj {

// A Composite of the mapped arguments, with this batched value.
Expr mapped_composite(const MappedCall& m, const Expr& value);

// A CustomGradient, all of whose Results are batched.
Expr mapped_owner(const MappedCall& m);

}  // namespace vj
